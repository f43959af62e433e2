//! A delete manifest acts once, on an upgrade, and only on what is its release's to delete.

use serde_json::{Value, json};

use crate::{
    cluster::{held_inventory::HeldInventory, world::World},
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
        assert!(w.api.is_intact(container));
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

#[test]
fn it_has_had_its_turn_even_if_its_kind_was_not_served() {
    let w = World::new();
    let (base, widget) = (w.marker("base"), w.widget("w", json!({})));
    w.rollout("1", &[&base]);
    w.rollout("2", &[&base, &widget.deleting()]);
    w.api.install_crd(&w.widget_crd());
    w.api.create_as("user", &widget);
    w.rollout("3", &[&base, &widget.deleting()]);
    assert!(w.api.exists(&widget));
}

#[test]
fn one_that_waits_ends_when_a_release_takes_the_object_again() {
    let w = World::new();
    let (base, map, user) = (
        w.marker("base"),
        w.marker("map"),
        w.locked(w.deployment("user"), "map").with(json!({"spec": {"replicas": 0}})),
    );
    w.api.create_as("team", &user);
    w.rollout("1", &[&base, &map]);
    w.release().begin("2", &[&[&base, &map.deleting()]]).ready().retains(&map, "still uses it");
    w.release().begin("3", &[&[&base, &map, &w.gate()]]).waits_for(&["/gate: 0 of 1"]);
    w.api.delete(&user);
    w.release().request("2").ready().retains(&map, "adopted");
}

#[test]
fn it_spares_what_holds_an_object_that_is_marked_or_that_another_release_leaves_unmanaged() {
    let w = World::new();
    let [first, second] = ["a", "b"].map(|name| Objects { ns: format!("{}-{name}", w.ns) });
    let (spaces, definition, parent) =
        ([namespace(&first.ns), namespace(&second.ns)], w.widget_crd(), w.marker("parent"));
    let all = [&spaces[0], &spaces[1], &definition, &parent];
    w.rollout("1", &all);
    let marked =
        [first.claim("data"), w.widget("w", json!({})), w.marker("child").owned_by(&w.api.get(&parent))];
    marked
        .iter()
        .for_each(|object| drop(w.api.create_as("team", &object.annotated("mainstay.dev/keep", "true"))));
    let other = w.release_named(&format!("{}-other", w.ns));
    other.begin("1", &[&[&second.marker("theirs")]]).ready();
    other.set(json!({"overrides": [{"group": "", "kind": "ConfigMap", "namespace": second.ns, "name": "theirs", "unmanaged": true}]})).ready();

    let release = w.release();
    release
        .begin("2", &[&all.map(With::deleting).each_ref()])
        .ready()
        .retains(&spaces[1], "/theirs of ClusterVersion");
    for (container, object) in [&spaces[0], &definition, &parent].into_iter().zip(&marked) {
        release.retains(container, &format!("{}, which is marked to keep", name(object)));
    }
}

#[test]
fn a_controller_waits_for_a_resource_that_goes_in_a_later_stage() {
    let w = World::new();
    let (controller, widget) = (w.deployment("controller"), w.widget("w", json!({})));
    w.rollout("1", &[&w.widget_crd(), &controller, &widget]);
    w.api.patch_as("its-controller", &widget, &json!({"metadata": {"finalizers": ["example.com/clean-up"]}}));
    let release = w.release();
    release.begin("2", &[&[&w.widget_crd(), &controller.deleting()], &[&widget.deleting()]]);
    release.retains(&widget, "example.com/clean-up").retains(&controller, "has finished finalizing");
    w.api.patch_as("its-controller", &widget, &json!({"metadata": {"finalizers": null}}));
    release.ready().prunes(&controller);
}

#[test]
fn a_crash_after_the_deletion_does_not_make_it_act_on_a_new_object() {
    let mut w = World::disposable();
    let (base, map) = (w.marker("base"), w.marker("map"));
    w.rollout("1", &[&base, &map]);
    let (api, doomed) = (w.api.clone(), map.clone());
    let inventory = HeldInventory::when(&w, move || !api.exists(&doomed));
    w.release().begin("2", &[&[&base, &map.deleting()]]);
    inventory.await_held();
    w.kill();
    drop(inventory);
    w.api.create_as("user", &map);
    w.start(&[]);
    w.release().ready();
    assert!(w.api.exists(&map));
}

#[test]
fn it_does_not_act_while_the_release_that_supersedes_it_is_being_stored() {
    let w = World::disposable();
    let (base, controller, widget) = (w.marker("base"), w.deployment("controller"), w.widget("w", json!({})));
    w.rollout("1", &[&base, &w.widget_crd(), &controller, &widget]);
    let uid = w.api.uid(&controller);
    w.api.patch_as("its-controller", &widget, &json!({"metadata": {"finalizers": ["example.com/clean-up"]}}));
    let release = w.release();
    release.begin("2", &[&[&base, &w.widget_crd(), &controller.deleting(), &widget.deleting()]]);
    release.retains(&widget, "example.com/clean-up").waits_for(&["/controller: it goes once"]);

    let inventory = HeldInventory::when(&w, || true);
    release.begin("3", &[&[&base, &w.widget_crd(), &controller]]);
    inventory.await_held();
    w.api.patch_as("its-controller", &widget, &json!({"metadata": {"finalizers": null}}));
    // A change to the object ends the delete manifest's wait.
    w.edit(&controller, json!({"metadata": {"labels": {"team": "a"}}}));
    w.restores(&base, json!({"data": {"key": "edited"}}));
    w.settle();
    assert_eq!(w.api.get(&controller)["metadata"]["uid"], uid);
    drop(inventory);
    release.ready();
}
