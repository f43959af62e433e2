//! Upstream's own manifests, unedited, from the folder that MAINSTAY_REAL_DATA names.

use std::path::PathBuf;

use mainstay::util::json::Json;
use serde_json::{Value, json};

use super::{
    releases::{
        channels::Upstream,
        gates::check_cluster_operator,
        kinds::extensions::{check_openshift_cluster_version, check_security_context_constraints},
    },
    servers::{Https, Prometheus},
    subnets::{backends, cce},
    webhook::server::{place_pods, try_pod},
    world::World,
};
use crate::{
    objects::{Objects, With},
    support::{eventually, operator::mainstay},
};

fn data(path: &str) -> PathBuf {
    std::path::absolute(std::env::var("MAINSTAY_REAL_DATA").expect("MAINSTAY_REAL_DATA is set"))
        .unwrap()
        .join(path)
}

/// Installs the older version, upgrades to the newer, and checks that the operator then goes silent.
/// `meanwhile` does what the add-on's own pods would do, had they run.
fn check_add_on<T>(
    name: &str,
    versions: [&str; 2],
    objects: i64,
    meanwhile: impl FnOnce(&World) -> T,
) -> World {
    let w = World::disposable();
    std::os::unix::fs::symlink(data("addons").join(name), w.scratch.path.join(name)).unwrap();
    let release = w.release_named(name);
    release.request(versions[0]).reaches("ReleaseAccepted", "True", &[]);
    let _running = meanwhile(&w);
    release.ready().request(versions[1]).ready();
    assert_eq!(release.history(), [1, 0].map(|index| format!("{} Completed", versions[index])));
    assert_eq!(
        release.status()["stages"],
        json!([{"name": "last", "started": true, "ready": objects, "total": objects}])
    );
    w.settle();
    // Some seconds after a CRD has changed, the server ends the watches of its kind, which is then listed again.
    eventually("the operator is silent", || {
        let requests = w.requests_during(|| std::thread::sleep(std::time::Duration::from_secs(5)));
        assert!(requests.iter().all(|request| request.starts_with("list ")), "{requests:?}");
        requests.is_empty()
    });
    assert_eq!(w.repairs(), 0.0, "{:?}", release.events());
    w
}

/// Binds port 443 on a loopback address, which takes root or `net.ipv4.ip_unprivileged_port_start=0`.
fn serve_metrics_api(w: &World, namespace: &str, name: &str) -> Https {
    let service = Objects { ns: namespace.into() }.service(name);
    eventually("the Service exists", || w.api.exists(&service));
    Https::aggregated_api(&w.api.get(&service))
}

#[test]
fn every_add_on_has_a_test() {
    let mut found: Vec<_> =
        data("addons").read_dir().unwrap().map(|entry| entry.unwrap().file_name()).collect();
    found.sort();
    assert_eq!(
        found,
        ["calico", "cloudnative-pg", "gateway-api", "ingress-nginx", "kube-prometheus", "metrics-server"]
    );
}

#[test]
fn calico() {
    let w = check_add_on("calico", ["v3.31.7", "v3.32.1"], 38, |_| ());
    let retained = w.release_named("calico").status()["retained"].take();
    assert!(
        retained.items().len() == 2
            && retained.items().iter().all(|crd| crd.text().contains("adminnetworkpolicies")),
        "{retained}"
    );
}

#[test]
fn cloudnative_pg() {
    check_add_on("cloudnative-pg", ["1.29.2", "1.30.0"], 26, |_| ());
}

#[test]
fn gateway_api() {
    let w = check_add_on("gateway-api", ["v1.4.1", "v1.5.1"], 10, |_| ());
    // The newer release ships a policy that refuses the older CRDs.
    w.says(
        "plan --to v1.4.1",
        0,
        &["cannot be checked yet", "safe-upgrades", "pruned   ValidatingAdmissionPolicy "],
    );
    w.says("rollback", 0, &["Cluster version is v1.4.1"]);
    assert!(is_gateway_api_old(&w));
}

fn is_gateway_api_old(w: &World) -> bool {
    let gateways = w
        .api
        .read("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/gateways.gateway.networking.k8s.io");
    gateways["metadata"]["annotations"]["gateway.networking.k8s.io/bundle-version"] == "v1.4.1"
        && w.kubectl("get validatingadmissionpolicies,validatingadmissionpolicybindings -o name").is_empty()
}

#[test]
fn gateway_api_rolls_back_by_itself_past_its_own_policy() {
    let w = World::disposable();
    let release = w.release();
    release.write(
        "v1.5.1",
        "2-stuck.yaml",
        w.deployment("web").with_container(json!({"image": "broken"})).to_string(),
    );
    release.write("v1.4.1", "2-other.yaml", w.marker("other").to_string());
    for version in ["v1.4.1", "v1.5.1"] {
        std::os::unix::fs::symlink(
            data("addons/gateway-api").join(version),
            w.scratch.path.join(&w.ns).join(version).join("1-api"),
        )
        .unwrap();
    }
    release.request("v1.4.1").ready().request("v1.5.1").waits_for(&["stage 2"]);
    let old = read("addons/gateway-api/v1.4.1/gateway.networking.k8s.io_gateways.yaml");
    eventually("the policy is enforced", || {
        let url = format!("{}?dryRun=All&force=true&fieldManager=test", crate::support::api::path(&old));
        w.api.call("PATCH", &url, "apply-patch+yaml", &old).1["message"].text().contains("safe-upgrades")
    });
    release.set(json!({"autoRollback": true, "progressDeadlineSeconds": 1}));
    eventually("it is back", || {
        release.history() == ["v1.4.1 Completed", "v1.5.1 Partial", "v1.4.1 Completed"]
    });
    // The API server enforces a deleted policy for about as long as this deadline, so a retry may do the write.
    eventually("the definitions are back", || is_gateway_api_old(&w));
}

#[test]
fn openshifts_update_graphs() {
    let graph = |name: &str| {
        serde_json::from_slice(&std::fs::read(data(&format!("openshift/graphs/{name}.json"))).unwrap())
            .unwrap()
    };
    let prometheus = Prometheus::holding(
        "cluster_infrastructure_provider{type=\"AWS\"} 1\ncluster_proxy_enabled{type=\"https\"} 1\n",
    );
    let w = World::with_flags(&[&prometheus.flag()]);
    for (name, channel, version, available, verdict) in [
        ("stable-4.7_amd64", "stable-4.7", "4.7.0", 45, json!(["4.7.4", 1, "True", "NotExposedToRisks"])),
        (
            "stable-4.7_amd64",
            "stable-4.7",
            "4.6.15",
            39,
            json!(["4.7.4", 3, "False", "AuthOAuthProxyLeakedConnections"]),
        ),
        ("candidate-4.12_multi", "candidate-4.12", "4.12.0-rc.1", 3, json!([null, 0, null, null])),
    ] {
        let (upstream, release) = (Upstream::serve(graph(name)), w.release_named(&format!("v{version}")));
        release
            .begin(version, &[&[&w.marker(version)]])
            .set(json!({"upstream": upstream.url, "channel": channel}));
        let status = release.reaches("RetrievedUpdates", "True", &[]).status();
        let (update, recommended) =
            (&status["conditionalUpdates"][0], &status["conditionalUpdates"][0]["conditions"][0]);
        assert_eq!(status["availableUpdates"].items().len(), available, "{version}");
        assert_eq!(
            json!([
                update["release"]["version"],
                update["risks"].items().len(),
                recommended["status"],
                recommended["reason"]
            ]),
            verdict
        );
        if version == "4.6.15" {
            let distant = status["routes"][0]["version"].text();
            w.says(
                &format!("upgrade v4.6.15 --to {distant}"),
                1,
                &["the route is 4.", &format!(" -> {distant}")],
            );
        }
    }
}

#[test]
fn ingress_nginx() {
    let w = check_add_on("ingress-nginx", ["v1.14.5", "v1.15.1"], 19, |w| {
        w.release_named("ingress-nginx").waits_for(&["18 of 19 objects ready; waiting for Deployment"]);
        w.api.create_as(
            "kube-webhook-certgen",
            &Objects { ns: "ingress-nginx".into() }.secret("ingress-nginx-admission", json!({})),
        );
    });
    assert_eq!(w.applies("created") + w.applies("replaced"), 21.0, "each Job runs once for each version");
}

#[test]
fn kube_prometheus() {
    check_add_on("kube-prometheus", ["v0.17.0", "v0.18.0"], 131, |w| {
        serve_metrics_api(w, "monitoring", "prometheus-adapter")
    });
}

#[test]
fn metrics_server() {
    check_add_on("metrics-server", ["v0.8.1", "v0.9.0"], 9, |w| {
        serve_metrics_api(w, "kube-system", "metrics-server")
    });
}

#[test]
fn openshifts_own_definitions() {
    let definition = |name: &str| read(&format!("openshift/crds/{name}.crd.yaml"));
    check_security_context_constraints(&World::disposable(), &definition("securitycontextconstraints"));
    check_openshift_cluster_version(&World::disposable(), &definition("clusterversions"));
    check_cluster_operator(&World::disposable(), &definition("clusteroperators"));
}

#[test]
fn cvo_payloads() {
    for (payload, flag, texts) in [
        ("payloadtest", "--objects", &["Test file-json", "OK: 4 objects in 2 stages"][..]),
        ("payloadtest", "--profile=exclude-test", &["select no object"]),
        ("paralleltest", "--objects", &["in 2 stages"]),
        ("featuregatetest", "--objects", &["needs feature gate ExperimentalFeature on", "OK: 2 objects"]),
        (
            "featuregatetest",
            "--feature-gates=ExperimentalFeature,LegacyFeature",
            &["needs feature gate LegacyFeature off"],
        ),
        ("payload-unknown-template", "--objects", &["0000_50_unknown-field.yaml:9: unknown template action"]),
    ] {
        let output = mainstay(
            "unused".as_ref(),
            &["release", "lint", data("openshift/payloads").join(payload).to_str().unwrap(), flag],
        );
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(texts.iter().all(|text| said.contains(text)), "{payload}: {said}");
    }
}

fn read(path: &str) -> Value {
    serde_saphyr::from_str(&std::fs::read_to_string(data(path)).unwrap()).unwrap()
}

fn cni_definition(name: &str) -> Value {
    let folder = match name.split_once('.').unwrap().1 {
        "cce.io" => "cce-v1alpha1",
        "cce.baidubce.com" => "cce-v2",
        _ => "cni",
    };
    read(&format!("subnets/{folder}/{name}.yaml"))
}

#[test]
fn pools_of_calico() {
    backends::check_calico(cni_definition, "crd.projectcalico.org");
}

#[test]
fn pools_of_cilium() {
    backends::check_cilium(cni_definition);
}

#[test]
fn pools_of_kube_ovn() {
    backends::check_kube_ovn(cni_definition);
}

#[test]
fn pools_of_spiderpool() {
    backends::check_spiderpool(cni_definition);
}

#[test]
fn subnets_of_cce() {
    cce::check_cce(cni_definition);
}

#[test]
fn switching_over_from_cce() {
    cce::drivers::check_v1(cni_definition);
    cce::drivers::check_v2(cni_definition);
}

#[test]
fn cces_examples_work_with_only_their_api_version_changed() {
    let (w, cloud, _server) = cce::start_signed(cni_definition);
    for (id, zone, third) in [
        ("sbn-xcee24pjj0p1", "f", 100),
        ("sbn-e8rk4zxn2ys6", "c", 101),
        ("sbn-mxxvp4gfdjyv", "c", 78),
        ("sbn-s985prieeicc", "f", 79),
    ] {
        cloud.lock().add(id, zone, &format!("192.168.{third}.0/24"), 200);
        w.api.create_as(
            "kubelet",
            &crate::support::kubelet::node(id, Some(&format!("zone{}", zone.to_uppercase()))),
        );
    }
    let kubectl = |command: &str| {
        String::from_utf8(w.plane().kubectl(&command.split(' ').collect::<Vec<_>>()).stdout).unwrap()
    };
    let apply = |names: &[&str]| {
        for name in names {
            let text = std::fs::read_to_string(data(&format!("subnets/examples/{name}.yaml"))).unwrap();
            let file = w
                .scratch
                .write("example.yaml", text.replace("apiVersion: cce.io/", "apiVersion: mainstay.dev/"));
            assert!(kubectl(&format!("apply -f {}", file.display())).contains("created"), "{name}");
        }
    };
    let column = |name: &str| {
        kubectl(&format!("get podsubnettopologyspreads.mainstay.dev -o jsonpath={{.items[*].status.{name}}}"))
    };
    apply(&["default_psts", "fixed-ip-pstt", "munual-ip-pstt"]);
    eventually("all four are ready", || column("conditions[0].status") == "True True True True");
    apply(&["elastic-deploy", "normal-sts", "fixip-sts", "fixip-sts-ttl", "manual-deploy"]);
    eventually("each has its pods", || column("podAffectedCount") == "33 3 3 5");
    let mirror =
        w.api.get(&cce::mirror_of(&Objects { ns: "default".into() }.spread("fixed-ip-psts-test", &[])));
    assert_eq!(mirror["spec"]["subnets"]["sbn-mxxvp4gfdjyv"]["releaseStrategy"], "Never");
    w.settle();
}

/// Here because it too binds port 443.
#[test]
fn the_webhook_is_reached_through_its_service() {
    let mut w = World::disposable();
    let service = w.api.create_as(
        "user",
        &Objects { ns: "mainstay-system".into() }
            .service("mainstay")
            .with(json!({"spec": {"ports": [{"port": 443}]}})),
    );
    w.start(&[&format!("--webhook-addr={}:443", service["spec"]["clusterIP"].text())]);
    place_pods(&w);
    assert_eq!(try_pod(&w, &w.pod("p")), (201, true));
}

#[test]
fn karmadas_definitions_and_samples() {
    let w = crate::cluster::integrations::karmada::check_through_the_api_server(|plural| {
        read(&format!("karmada/crds/policy.karmada.io_{plural}.yaml"))
    });
    for sample in data("karmada/samples").read_dir().unwrap() {
        let path = sample.unwrap().path();
        let stored = w.kubectl(&format!("create -n default --dry-run=server -o json -f {}", path.display()));
        assert!(stored.contains("karmada.io/permanent-id"), "{stored}");
    }
}

#[test]
fn ranchers_definitions() {
    crate::cluster::integrations::rancher::check_through_the_api_server(
        ["provisioning.cattle.io_clusters", "rke.cattle.io_etcdsnapshots"]
            .map(|name| read(&format!("rancher/{name}.yaml"))),
    );
}

#[test]
fn cloudnative_pgs_definition_cluster_and_pod() {
    let [definition, cluster, pod] =
        ["postgresql.cnpg.io_clusters.yaml", "cluster-with-plugins.yaml", "instance-pod.json"]
            .map(|name| read(&format!("cnpg/{name}")));
    crate::cluster::integrations::cnpg::check_with_the_api_server(&definition, &cluster, &pod);
}
