//! Each hook, called over one TLS connection with an object whose longest list has so many items.

use mainstay::{api::object_id::split_api_version, util::json::Json};
use serde_json::{Value, json};

use super::{median, report, rpcs};
use crate::{
    admission,
    rig::Rig,
    support::{
        objects::{Objects, With, cluster_object},
        operator::Operator,
        webhook::{Caller, POD_HOOK, ca_bundle},
    },
    table::Table,
};

pub const SIZES: [usize; 3] = [2, 100, 1000];
pub const CALLS: usize = 101;

pub fn variables(size: usize) -> Value {
    (0..size).map(|n| json!({"name": format!("SETTING_{n}"), "value": "some ordinary value"})).collect()
}

fn objects() -> Objects {
    Objects { ns: "default".into() }
}

fn pod(size: usize) -> Value {
    let mut pod = admission::pod(0);
    pod["spec"]["containers"][0]["env"] = variables(size);
    pod
}

fn table_of_spreads(size: usize) -> Value {
    let names: Vec<String> = (0..size).map(|n| format!("entry-{n}")).collect();
    objects().table("table", &names.iter().map(|name| (name.as_str(), "a")).collect::<Vec<_>>())
}

fn deployment(size: usize) -> Value {
    objects().deployment("web").with_container(json!({"env": variables(size)}))
}

fn cluster_version(size: usize) -> Value {
    let checks: Value = (0..size.min(20))
        .map(|n| json!({"name": format!("c{n}"), "promql": "sum(rate(errors[5m])) < 1"}))
        .collect();
    let overrides: Value =
        (0..size).map(|n| json!({"kind": "ConfigMap", "name": format!("m{n}"), "unmanaged": true})).collect();
    let spec = json!({"desiredUpdate": {"version": "1.0.0"}, "overrides": overrides, "soak": {"seconds": 60, "checks": checks}});
    cluster_object("mainstay.dev/v1alpha1", "ClusterVersion", "platform").with(json!({"spec": spec}))
}

fn propagation_policy(size: usize) -> Value {
    let selectors: Value = (0..size)
        .map(|n| json!({"apiVersion": "apps/v1", "kind": "Deployment", "namespace": "default", "name": format!("d{n}")}))
        .collect();
    let policy = objects().object("policy.karmada.io/v1alpha1", "PropagationPolicy", "policy");
    let id = json!({"propagationpolicy.karmada.io/permanent-id": "id"});
    policy
        .with(json!({"metadata": {"labels": id}, "spec": {"resourceSelectors": selectors, "placement": {}}}))
}

fn override_policy(size: usize) -> Value {
    let rule = |n: usize| json!({"overriders": {"plaintext": [{"path": format!("/metadata/labels/l{n}"), "operator": "add", "value": "v"}]}});
    let policy = objects().object("policy.karmada.io/v1alpha1", "OverridePolicy", "policy");
    policy.with(json!({"spec": {"overrideRules": (0..size).map(rule).collect::<Value>()}}))
}

fn rancher_cluster(size: usize) -> Value {
    let spec =
        json!({"kubernetesVersion": "v1.31.4+rke2r1", "rkeConfig": {}, "agentEnvVars": variables(size)});
    let metadata = json!({"annotations": {"field.cattle.io/creatorId": "ada"}});
    objects()
        .object("provisioning.cattle.io/v1", "Cluster", "shop")
        .with(json!({"metadata": metadata, "spec": spec}))
}

fn review(object: &Value) -> String {
    let (group, version) = split_api_version(object["apiVersion"].text());
    let request = json!({
        "uid": "uid", "kind": {"group": group, "version": version, "kind": object["kind"]}, "operation": "CREATE",
        "namespace": object["metadata"]["namespace"].text(), "userInfo": {"username": "ada"}, "object": object,
    });
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}).to_string()
}

type Sample = fn(usize) -> Value;

const HOOKS: &[(&str, Sample)] = &[
    (POD_HOOK, pod),
    ("/validating-pod-subnet-topology-spread", table_of_spreads),
    ("/validating-release-guard", deployment),
    ("/validating-cluster-versions", cluster_version),
    ("/mutate-propagationpolicy", propagation_policy),
    ("/validate-propagationpolicy", propagation_policy),
    ("/mutate-overridepolicy", override_policy),
    ("/validate-overridepolicy", override_policy),
    ("/v1/webhook/mutation/clusters.provisioning.cattle.io", rancher_cluster),
    ("/v1/webhook/validation/clusters.provisioning.cattle.io", rancher_cluster),
    ("/mutate-cnpg-cluster", rpcs::cluster),
    ("/validate-cnpg-cluster", rpcs::cluster),
];

pub fn measure(table: &mut Table, rig: &Rig, operator: &Operator) {
    admission::create_spreads(rig, operator, 1);
    let mut caller = Caller::connect(operator.webhook_port, &ca_bundle(&rig.plane.api)).unwrap();
    for (path, sample) in HOOKS {
        let times = SIZES.map(|size| {
            let body = review(&sample(size));
            median(CALLS, || {
                let (_, answer) = caller.post(path, &body);
                assert_eq!(answer["response"]["allowed"], true, "{path}, {size}: {answer}");
            })
        });
        report(table, &format!("`{path}`"), SIZES, "items", times);
    }
}
