//! PostgresSidecars on a real API server. The test plays CloudNativePG and the kubelet.

use mainstay::util::json::Json;
use serde_json::{Value, json};

use super::{Client, PLUGIN, instance, start};
use crate::{
    cluster::world::World,
    objects::{Objects, With, cluster_object, crd},
    offline::admit::{admit, mutated},
    support::{
        api::{collection, path},
        control_plane::ControlPlane,
        eventually,
    },
};

const ASSIGNMENT: &str = "mainstay.dev/sidecars";
const FAILURE: &str = "mainstay.dev/sidecars-failed";

fn definition(name: &str, container: Value) -> Value {
    let container = json!({"name": "agent", "image": "agent:1"}).with(container);
    cluster_object("mainstay.dev/v1alpha1", "PostgresSidecar", name)
        .with(json!({"spec": {"containers": [container], "rollout": {"settleSeconds": 0}}}))
}

fn naming(objects: &Objects, names: &str) -> Value {
    let plugins = json!([{"name": PLUGIN, "parameters": {"sidecars": names}}]);
    objects
        .object("postgresql.cnpg.io/v1", "Cluster", "orders")
        .with(json!({"spec": {"instances": 2, "plugins": plugins}}))
}

fn assignment(cluster: &Value) -> Value {
    serde_json::from_str(cluster["metadata"]["annotations"][ASSIGNMENT].text()).unwrap_or_default()
}

/// A healthy Cluster of two instances that runs `agent:1`.
struct Database {
    w: World,
    plugin: Client,
    cluster: Value,
}

impl Database {
    fn start() -> Self {
        let mut w = World::confined_on(ControlPlane::start());
        w.api.install_crd(&crd("postgresql.cnpg.io", "Cluster", "clusters", "Namespaced"));
        w.api.create_as("admin", &definition("agent", json!({})));
        w.api.create_as("setup", &w.account("default"));
        w.kubectl(&format!("label namespace {} pod-security.kubernetes.io/enforce=restricted", w.ns));
        let (plugin, cluster) = (start(&mut w, &[]), naming(&w, "agent"));
        eventually("the hook is in force", || {
            let (_, stored) =
                w.api.call("POST", &format!("{}?dryRun=All", collection(&cluster)), "json", &cluster);
            assignment(&stored).is_object()
        });
        w.api.apply_as("gitops", &cluster);
        let database = Self { w, plugin, cluster };
        ["orders-1", "orders-2"].into_iter().for_each(|name| drop(database.create_pod(name, None)));
        let status = json!({"phase": "Cluster in healthy state", "instanceNames": ["orders-1", "orders-2"], "currentPrimary": "orders-1", "targetPrimary": "orders-1"});
        database.w.api.set_status(&database.cluster, status);
        database.reports("True", &[]);
        database
    }

    fn live(&self) -> Value {
        self.w.api.get(&self.cluster)
    }

    /// Replaces the pod as CloudNativePG would. Its sidecar waits for that reason, or else runs. Answers its image.
    fn create_pod(&self, name: &str, waiting: Option<&str>) -> Value {
        let built = instance(&self.w)
            .with(json!({"metadata": {"name": name, "labels": {"cnpg.io/cluster": "orders"}}}));
        let pod = self.plugin.replay(&self.live(), &built);
        self.w.api.call("DELETE", &path(&pod), "json", &Value::Null);
        self.w.api.create_as("cnpg", &pod.annotated("cnpg.io/podSpec", &pod["spec"].to_string()));
        let state = waiting.map_or(json!({"running": {}}), |reason| json!({"waiting": {"reason": reason}}));
        let sidecar = json!({"name": "agent", "ready": waiting.is_none(), "state": state});
        let ready = json!({"type": "Ready", "status": if waiting.is_none() { "True" } else { "False" }, "lastTransitionTime": "2020-01-01T00:00:00Z"});
        self.w.api.set_status(&pod, json!({"conditions": [ready], "containerStatuses": [sidecar]}));
        pod["spec"]["containers"][2]["image"].clone()
    }

    fn define(&self, container: Value) {
        self.w.api.apply_as("admin", &definition("agent", container));
    }

    fn await_trial(&self) {
        eventually("a trial starts", || {
            assignment(&self.live())["trial"]["instances"] == json!(["orders-2"])
        });
    }

    #[track_caller]
    fn reports(&self, status: &str, texts: &[&str]) {
        self.w.condition(&definition("agent", json!({})), "Ready", status, texts);
    }
}

#[test]
fn an_edit_is_tried_on_a_replica_and_withdrawn_if_it_fails() {
    let database = Database::start();
    let w = &database.w;
    database.define(json!({"terminationMessagePolicy": "Sometimes"}));
    database.reports("False", &["orders-2 would be refused", "terminationMessagePolicy: Unsupported value"]);
    assert!(assignment(&database.live())["trial"].is_null());

    database.define(json!({"image": "agent:2"}));
    database.await_trial();
    assert_eq!(database.create_pod("orders-1", None), "agent:1");
    assert_eq!(database.create_pod("orders-2", Some("ImagePullBackOff")), "agent:2");
    database.reports("False", &["The rollout has stopped", "orders-2: container agent: ImagePullBackOff"]);
    eventually("the stuck replica is deleted", || !w.api.exists(&w.pod("orders-2")));
    assert_eq!(database.create_pod("orders-2", None), "agent:1");

    w.kubectl(&format!("annotate -n {} clusters.postgresql.cnpg.io orders {FAILURE}-", w.ns));
    database.await_trial();
    assert_eq!(database.create_pod("orders-2", None), "agent:2");
    eventually("the trial has passed", || assignment(&database.live())["trial"].is_null());
    assert_eq!(database.create_pod("orders-1", None), "agent:2");
    database.reports("True", &[]);
}

#[test]
fn an_instance_without_a_pod_is_not_given_what_would_be_refused() {
    let database = Database::start();
    database.w.api.delete(&database.w.pod("orders-2"));
    database.define(json!({"terminationMessagePolicy": "Sometimes"}));
    database.reports("False", &["orders-2 would be refused", "terminationMessagePolicy: Unsupported value"]);
    assert!(assignment(&database.live())["trial"].is_null());
}

#[test]
fn an_unreachable_plugin_is_turned_off_for_as_long_as_a_failover_takes() {
    let database = Database::start();
    let (w, before) = (&database.w, database.live());
    let recorded: Value =
        serde_json::from_str(include_str!("../../../data/recorded/cnpg-plugin-away.json")).unwrap();
    w.api.delete(&w.pod("orders-1"));
    w.api.set_status(&database.cluster, recorded);
    eventually("the entry is off", || database.live()["spec"]["plugins"][0]["enabled"] == false);
    assert_eq!(database.live()["metadata"]["annotations"]["cnpg.io/reconcilePodSpec"], "disabled");

    w.api.set_status(&database.cluster, json!({"currentPrimary": "orders-2", "targetPrimary": "orders-2"}));
    w.api.patch_as(
        "cnpg",
        &w.pod("orders-2"),
        &json!({"metadata": {"labels": {"cnpg.io/instanceRole": "primary"}}}),
    );
    let entry = before["spec"]["plugins"][0].with(json!({"enabled": true}));
    eventually("the entry is on again", || database.live()["spec"]["plugins"] == json!([entry]));
    assert_eq!(database.live()["metadata"]["annotations"], before["metadata"]["annotations"]);
}

/// As when a Cluster drops its `cnpg.io/podPatch` and names a definition in the same edit.
#[test]
fn a_clash_with_a_container_that_is_on_its_way_out_ends_with_its_pod() {
    let database = Database::start();
    let (api, pod) = (&database.w.api, database.w.pod("orders-2"));
    let mut spec = api.get(&pod)["spec"].take();
    spec.append(&["containers"], json!({"name": "moved", "image": "moved:1"}));
    api.patch_as("cnpg", &pod, &json!({"metadata": {"annotations": {"cnpg.io/podSpec": spec.to_string()}}}));
    database.define(json!({"name": "moved"}));
    database.reports("False", &["already has a container named \"moved\""]);
    database.create_pod("orders-2", None);
    database.await_trial();
}

#[test]
fn no_manifest_and_no_outage_takes_a_clusters_copy_away() {
    let mut database = Database::start();
    let exported = database.live()["metadata"]["annotations"][ASSIGNMENT].take();
    database.define(json!({"image": "agent:2"}));
    database.await_trial();
    let (kept, cluster, api) =
        (assignment(&database.live()), database.cluster.clone(), database.w.api.clone());
    let replace = || {
        let version = api.get(&cluster)["metadata"]["resourceVersion"].take();
        api.call(
            "PUT",
            &path(&cluster),
            "json",
            &cluster.with(json!({"metadata": {"resourceVersion": version}})),
        )
    };
    assert_eq!(assignment(&api.apply_as("gitops", &cluster.annotated(ASSIGNMENT, exported.text()))), kept);
    assert_eq!(assignment(&api.apply_as("gitops", &cluster)), kept);
    assert_eq!(assignment(&replace().1), kept);

    api.delete(&definition("agent", json!({})));
    eventually("the Cluster's owner is told", || {
        database
            .w
            .kubectl(&format!("get events -n {}", database.w.ns))
            .contains("no valid PostgresSidecar named agent")
    });
    assert_eq!(database.create_pod("orders-2", None), "agent:1");

    database.w.kill();
    let kept = assignment(&database.live());
    assert_eq!(assignment(&api.apply_as("gitops", &cluster.with(json!({"spec": {"instances": 3}})))), kept);
    assert_eq!(replace().0, 500);
}

#[test]
fn a_release_that_holds_the_cluster_leaves_its_copy_alone() {
    let mut w = World::on(ControlPlane::start());
    w.api.install_crd(&crd("postgresql.cnpg.io", "Cluster", "clusters", "Namespaced"));
    w.start(&["--enable=releases,cnpg", "--webhook-url=$WEBHOOK"]);
    let cluster = naming(&w, "agent");
    for (version, image) in [("1.0.0", "agent:1"), ("1.1.0", "agent:2")] {
        // The release waits for the rollout, and this Cluster never gets a pod.
        let impatient = json!({"spec": {"rollout": {"progressDeadlineSeconds": 1}}});
        w.rollout(version, &[&definition("agent", json!({"image": image})).with(impatient), &cluster]);
        eventually("it has the copy", || assignment(&w.api.get(&cluster)).to_string().contains(image));
    }
    w.settle();
    assert_eq!(w.repairs(), 0.0);
}

#[test]
fn admit_checks_definitions_and_what_a_cluster_names() {
    let shop = Objects { ns: "shop".into() };
    let state = [
        definition("a", json!({})),
        definition("b", json!({"name": "other"})),
        definition("twin", json!({})),
        definition(
            "typo",
            json!({"volumeMounts": [{"name": "tbs-a", "mountPath": "/a"}, {"name": "pgdta", "mountPath": "/b"}]}),
        ),
    ];
    let probed = admit(&definition("a", json!({"readinessProbe": {"tcpSocket": {"port": 1}}})), &[], &[]);
    assert!(probed["message"].text().starts_with("spec.containers[0].readinessProbe: "), "{probed}");

    let cluster = naming(&shop, "a, b");
    let created = mutated(&cluster, &state, &[]);
    assert_eq!(created["spec"], cluster["spec"]);
    assert_eq!(assignment(&created)["sidecars"]["b"]["containers"], state[1]["spec"]["containers"]);
    // A restored Cluster may come back before its definitions do.
    assert_eq!(mutated(&created, &[], &[]), created);
    for (names, field, said) in [
        ("a,twin", "message", "a container named \\\"agent\\\", which PostgresSidecar twin needs"),
        ("typo", "message", r#"mounts \"pgdta\", and the pod has no such volume"#),
        ("a b", "message", "parameters.sidecars: must be names"),
        ("a,b,c,d,e,f,g,h,i", "message", "more than 8"),
        ("a,absent", "warnings", "waits for a valid PostgresSidecar named absent"),
    ] {
        let result = admit(&naming(&shop, names), &state, &[]);
        assert!(
            result[field].to_string().contains(said) && result["allowed"] == (field == "warnings"),
            "{result}"
        );
    }

    let running = format!("old={}", super::cluster(&shop));
    let update = |spec: Value| admit(&cluster.with(json!({"spec": spec})), &state, &[&running]);
    assert_eq!(assignment(&update(json!({}))["object"])["sidecars"], json!({}));
    let archived = json!([cluster["spec"]["plugins"][0], {"name": "archiver", "isWALArchiver": true}]);
    for (spec, said) in [
        (json!({}), "unless spec.primaryUpdateMethod is switchover"),
        (json!({"instances": 1}), "the only instance"),
        (json!({"primaryUpdateMethod": "switchover", "plugins": archived}), "beside a WAL archiver"),
        (json!({"primaryUpdateMethod": "switchover"}), "[]"),
    ] {
        let result = update(spec);
        assert!(result["allowed"] == true && result["warnings"].to_string().contains(said), "{result}");
    }
}
