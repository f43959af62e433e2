//! A delete manifest acts once, on an upgrade, and only on what is its release's to delete.

use serde_json::{Value, json};

use crate::{
    cluster::world::World,
    objects::{Objects, With, name, namespace},
    support::eventually,
};

#[test]
fn a_delete_manifest_acts_once_in_its_stage_of_an_upgrade() {
    let mut w = World::new();
    let (foreign, held) = (w.marker("foreign"), w.marker("held"));
    let deleting = |object: &Value| object.annotated("release.openshift.io/delete", "true");
    w.api.create_as("user", &foreign);
    w.rollout("1", &[&held, &deleting(&foreign)]);
    assert!(w.api.exists(&foreign), "an install deletes nothing");

    let doomed = [&foreign, &held, &w.marker("absent"), &w.widget("unserved", json!({}))].map(deleting);
    w.release().begin("2", &[&[&w.gate()], &doomed.each_ref()]).waits_for(&["/gate: 0 of 1"]);
    w.recreates(&held);
    w.api.create_as("setup", &w.marker("key"));
    w.release().ready().announces(&["Deleted ConfigMap", "2-stage.yaml:1"]);
    assert!(!w.api.exists(&foreign) && !w.api.exists(&held));

    w.api.create_as("user", &foreign);
    w.start(&[]);
    w.settle();
    assert!(w.api.exists(&foreign));
}

#[test]
fn it_waits_for_a_completed_release_and_does_not_act_again_in_a_later_one() {
    let mut w = World::new();
    let (legacy, later) = (w.marker("legacy"), w.marker("later"));
    let [first, second] = [legacy.deleting(), later.deleting()];
    w.api.create_as("user", &legacy);
    w.release().begin("1", &[&[&first, &second, &w.gate()]]).waits_for(&["/gate: 0 of 1"]);
    w.release().removing("2").begin("2", &[&[&first, &second, &w.marker("map")]]).ready();
    // The install found nothing under this name, so the manifest is not about this object.
    w.api.create_as("user", &later);
    assert!(w.api.exists(&legacy));
    w.release()
        .begin("3", &[&[&first, &second, &w.gate()]])
        .waits_for(&["2 of 3 objects ready; waiting for Deployment"]);
    assert!(!w.api.exists(&legacy));

    w.api.create_as("user", &legacy);
    w.start(&[]);
    w.rollout("4", &[&first, &second, &w.marker("map")]);
    w.release().request("v4.0").ready();
    assert_eq!(w.release().history()[..2], ["4 Completed", "3 Partial"]);
    assert!(w.api.exists(&legacy) && w.api.exists(&later));
}

#[test]
fn it_does_not_act_on_the_way_back_nor_in_the_upgrade_after_that() {
    let w = World::new();
    let inside = Objects { ns: format!("{}-data", w.ns) };
    let (base, space, claim) = (w.marker("base"), namespace(&inside.ns), inside.claim("db"));
    w.rollout("1", &[&base, &space]);
    w.release().begin("2", &[&[&base, &space.deleting()]]).ready().prunes(&space);
    w.rollout("3", &[&base, &space, &claim]);
    w.says("rollback", 0, &["Cluster version is 2"]);
    w.rollout("2.1", &[&base, &space.deleting()]);
    w.release().retains(&space, "holds data").retains(&claim, "holds data");
    // Once a release has held the object again, a delete manifest means that one.
    w.rollout("4", &[&base, &space]);
    w.release().begin("5", &[&[&base, &space.deleting()]]).ready().prunes(&space).prunes(&claim);
}

#[test]
fn it_spares_another_releases_objects_and_what_contains_them() {
    let w = World::new();
    let (inside, other) = (Objects { ns: format!("{}-shared", w.ns) }, format!("{}-other", w.ns));
    let (space, definition, parent) = (namespace(&inside.ns), w.widget_crd(), w.marker("parent"));
    let (theirs, kept, widget, child) =
        (w.marker("theirs"), inside.claim("kept"), w.widget("w", json!({})), w.claim("child"));
    w.rollout("1", &[&space, &definition, &parent]);
    w.release_named(&other).begin("1", &[&[&theirs, &kept, &widget, &child]]).ready();
    w.release_named(&other).begin("2", &[&[&theirs, &widget, &child]]).ready().retains(&kept, "holds data");
    w.api.patch_as("operator", &child, &json!({}).owned_by(&w.api.get(&parent)));

    let release = w.release();
    release.publish("2", &[&[&space, &definition, &parent, &theirs].map(With::deleting).each_ref()]);
    w.says(&format!("plan {} --to 2", w.ns), 0, &["Plan: no changes, 4 kept"]);
    release.request("2").ready().retains(&theirs, &format!("belongs to ClusterVersion {other}"));
    for (container, content) in [(&space, &kept), (&definition, &widget), (&parent, &child)] {
        release.retains(container, &format!("{} of ClusterVersion {other}", name(content)));
        assert!(w.api.get(container)["metadata"]["deletionTimestamp"].is_null());
    }
}

#[test]
fn a_controller_waits_for_the_resource_that_is_deleted_beside_it() {
    let w = World::new();
    let (controller, widget, map) =
        (w.locked(w.deployment("controller"), "key"), w.widget("w", json!({})), w.marker("key"));
    w.rollout("1", &[&w.widget_crd(), &controller, &widget, &map]);
    w.api.patch_as("its-controller", &widget, &json!({"metadata": {"finalizers": ["example.com/clean-up"]}}));
    let release = w.release();
    release.begin("2", &[&[&w.widget_crd(), &controller.deleting(), &widget.deleting(), &map.deleting()]]);
    release.waits_for(&[&format!("/controller: it goes once {} has finished", name(&widget))]);
    eventually("the resource is being deleted", || {
        w.api.get(&widget)["metadata"]["deletionTimestamp"].is_string()
    });
    release.retains(&map, "still uses it").retains(&widget, "example.com/clean-up");
    assert!(w.api.exists(&controller));
    w.api.patch_as("its-controller", &widget, &json!({"metadata": {"finalizers": null}}));
    release.ready().prunes(&controller).prunes(&widget).prunes(&map);
}
