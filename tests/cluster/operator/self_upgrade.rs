//! What keeps a new mainstay that would not work from replacing the old one. `tests/nodes/` has the real pods.

use serde_json::{Value, json};

use crate::{
    cluster::world::World,
    objects::{Objects, With},
    support::{eventually, operator::Operator},
};

#[test]
fn a_release_that_no_mainstay_could_take_back_is_refused() {
    let mut w = World::new();
    w.start(&[&format!("--namespace={}", w.ns)]);
    let release = w.release();
    let publish = |version: &str, namespace: &str, values: Value| {
        let values = json!({"releaseVolume": {"emptyDir": {"medium": "Memory"}}}).with(values);
        let chart =
            w.helm_in(namespace, "template -s templates/rbac.yaml -s templates/deployment.yaml", values);
        // With a Service, the operator would register its hooks at pods that do not run.
        let documents: Vec<&str> =
            chart.split("\n---").filter(|text| !text.contains("\nkind: Service\n")).collect();
        release.write(version, "mainstay.yaml", documents.join("\n---"))
    };
    publish("1", &w.ns, json!({})).request("1").reaches("ReleaseAccepted", "True", &[]);
    eventually("it is installed", || w.api.exists(&w.deployment("mainstay")));
    for (version, namespace, values, expected) in [
        ("2", &*w.ns, json!({"modules": ["subnets"]}), "without the releases module"),
        ("3", "elsewhere", json!({}), "ClusterRoleBinding mainstay-releases: mainstay would lose the rights"),
        ("4", &w.ns, json!({"hostNetwork": true, "replicas": 1}), "every old replica would stop"),
        ("5", &w.ns, json!({"releaseVolume": null}), "lack the release folder"),
    ] {
        publish(version, namespace, values)
            .set(json!({"desiredUpdate": {"version": version, "force": true}}));
        release.refused(&[expected]);
    }
    w.says(&format!("plan --to 2 --namespace {}", w.ns), 1, &["waive SelfUpgrade"]);
    assert_eq!(w.api.get(&w.deployment("mainstay"))["metadata"]["generation"], 1);

    publish("6", &w.ns, json!({"image": {"tag": "next"}, "modules": ["releases"]}));
    release.request("6").reaches("ReleaseAccepted", "True", &[]);
    publish("7", &w.ns, json!({"releaseVolume": null}));
    release.set(
        json!({"desiredUpdate": {"version": "7"}, "waivers": [{"version": "7", "checks": ["SelfUpgrade"]}]}),
    );
    assert_eq!(
        release.reaches("ReleaseAccepted", "True", &[]).status()["history"][0]["waived"],
        json!(["SelfUpgrade"])
    );

    w.kill();
    w.kubectl(&format!("delete clusterroles,clusterrolebindings -l mainstay.dev/release={}", w.ns));
}

#[test]
fn a_standby_that_cannot_read_an_inventory_is_not_ready() {
    let w = World::new();
    eventually("the first replica leads", || w.operator().leads());
    let head = Objects { ns: "mainstay-system".into() }.secret(&format!("inventory-{}", w.ns), json!({}));
    w.api.create_as("mainstay", &head.annotated("mainstay.dev/format", "2"));
    w.release().request("1");
    let kubeconfig = w.plane().operator_kubeconfig(w.plane().port);
    let standby = Operator::launch(&kubeconfig, &w.scratch.path, w.scratch.path.join(".standby"), &[]);
    eventually("it says why", || {
        let (code, why) = standby.http("/readyz");
        assert_eq!(code, 503);
        why.contains("needs a newer mainstay")
    });
    w.api.delete(&w.release().object);
    standby.ready();
}
