//! Karmada's policies, through the API server.

use mainstay::util::json::Json;
use serde_json::{Value, json};

use crate::{
    cluster::world::World,
    objects::{With, crd, crd_version},
    offline::cases::{KARMADA, named},
    support::{api::collection, control_plane::ControlPlane, eventually},
};

/// As against a Karmada API server: none of mainstay's CRDs, and Karmada's arriving later.
pub fn check_through_the_api_server(definition: fn(&str) -> Value) -> World {
    let mut w = World::confined_on(ControlPlane::start());
    w.kubectl("delete crds --all");
    w.start(&["--enable=karmada,rancher,cnpg", "--webhook-url=$WEBHOOK"]);
    assert!(!w.operator().process.log().contains("WARN"), "{}", w.operator().process.log());
    for (plural, case) in [
        ("clusterpropagationpolicies", "cpp-create-minimal-without-placement"),
        ("propagationpolicies", "pp-create-minimal-without-placement"),
    ] {
        w.api.install_crd(&definition(plural));
        let mut policy = named(KARMADA, case)["object"].take();
        policy
            .remove_at("/metadata", "namespace")
            .into_iter()
            .for_each(|_| policy.set(&["metadata", "namespace"], w.ns.as_str().into()));
        let create = |policy: &Value| {
            w.api.call("POST", &format!("{}?dryRun=All", collection(policy)), "json", policy)
        };
        let bad = policy.with(json!({"spec": {"placement": {"spreadConstraints": [{"spreadByField": "zone", "minGroups": -1}]}}}));
        eventually("the hooks are in force", || create(&bad).0 == 403);
        assert!(create(&bad).1["message"].text().contains("spec.placement.spreadConstraints[0]: "));
        let stored = w.api.create_as("user", &policy);
        assert_ne!(
            stored["metadata"]["labels"],
            create(&policy.with(json!({"metadata": {"name": "other"}}))).1["metadata"]["labels"]
        );
        assert_eq!(stored["metadata"]["finalizers"].items().len(), 1);
        assert_eq!(stored["spec"]["resourceSelectors"][0]["namespace"], policy["metadata"]["namespace"]);
    }
    w
}

#[test]
fn policies_are_admitted_and_an_invalid_one_can_still_be_deleted() {
    let mut w = check_through_the_api_server(|plural| {
        let (kind, scope) = if plural.starts_with("cluster") {
            ("ClusterPropagationPolicy", "Cluster")
        } else {
            ("PropagationPolicy", "Namespaced")
        };
        crd("policy.karmada.io", kind, plural, scope)
            .with(json!({"spec": {"versions": [crd_version("v1alpha1", true)]}}))
    });
    let invalid = named(KARMADA, "cpp-update-terminating-invalid-spec-blocks-finalizer-removal")["oldObject"]
        .with(json!({"metadata": {"name": "invalid", "deletionTimestamp": null}}));
    w.start(&["--enable=cnpg", "--webhook-url=$WEBHOOK"]);
    eventually("it is stored while the module is off", || {
        w.api.call("POST", &collection(&invalid), "json", &invalid).0 == 201
    });
    w.start(&["--enable=karmada", "--webhook-url=$WEBHOOK"]);
    w.api.delete(&invalid);
    let touch = format!("{}?dryRun=All", crate::support::api::path(&invalid));
    eventually("other changes are judged", || {
        w.api.call("PATCH", &touch, "merge-patch+json", &json!({"spec": {"priority": 7}})).0 == 403
    });
    // A Go client's update also drops and adds zero values.
    w.kill();
    w.edit(&invalid, json!({"metadata": {"finalizers": null}, "spec": {"association": false}}));
    assert!(!w.api.exists(&invalid));
}
