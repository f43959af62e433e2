//! What goes when a release drops it, and what stays.

use mainstay::util::json::Json;
use serde_json::{Value, json};

use crate::{
    cluster::world::World,
    objects::{Objects, With, cluster_object, crd, namespace},
    support::{control_plane::ControlPlane, eventually},
};

#[test]
fn objects_that_hold_data_are_kept_until_deletion_is_asked_for() {
    let w = World::new();
    let kept = [
        w.widget_crd(),
        namespace(&format!("{}-own", w.ns)),
        w.claim("claim"),
        w.marker("pinned").annotated("mainstay.dev/keep", "true"),
    ];
    let (plain, stays) = (w.marker("plain"), w.marker("stays"));
    w.rollout("1", &kept.iter().chain([&plain, &stays]).collect::<Vec<_>>());
    let stray = w.marker("stray").with(json!({"metadata": {"labels": {"mainstay.dev/release": w.ns}}}));
    w.api.create_as("copier", &stray);

    let release = w.release();
    release.begin("2", &[&[&stays, &w.locked(w.deployment("web"), "key")]]).waits_for(&["/web: 0 of 1"]);
    w.settle();
    assert!(w.api.exists(&plain), "pruned before the release was healthy");
    w.api.create_as("setup", &w.marker("key"));
    release.ready().announces(&["Pruned ConfigMap"]).announces(&["Retained", "PersistentVolumeClaim"]);
    assert!(!w.api.exists(&plain) && w.api.exists(&stray));
    assert!(kept.iter().all(|object| w.api.is_intact(object)));
    assert_eq!(release.status()["retained"].items().len(), 4);

    let doomed = [&kept[0], &kept[2]]
        .map(|object| object.with(json!({"spec": null})).annotated("mainstay.dev/delete", "true"));
    release.removing("3");
    w.rollout("3", &[&stays, &doomed[0], &doomed[1]]);
    eventually("they are gone", || !w.api.exists(&kept[0]) && !w.api.exists(&kept[2]));
    eventually("only the others are listed", || release.status()["retained"].items().len() == 2);
    release.retains(&kept[1], "holds data").retains(&kept[3], "marked to keep");
}

#[test]
fn deleting_the_cluster_version_leaves_everything_running() {
    let w = World::new();
    let web = w.deployment("web");
    w.rollout("1", &[&web]);
    let uid = w.api.uid(&web);
    w.kubectl(&format!("delete clusterversion {} --cascade=foreground", w.ns));
    w.writes_nothing(|| drop(w.kubectl("set env deploy/web FREE=1")));
    assert_eq!(w.api.uid(&web), uid);
    // Its successor starts with no inventory, so it cannot prune what it never had.
    w.rollout("2", &[&w.marker("other")]);
    assert_eq!(w.api.uid(&web), uid);
}

#[test]
fn a_prune_target_whose_kind_is_gone_counts_as_gone() {
    let w = World::new();
    w.api.install_crd(&w.widget_crd());
    w.rollout("1", &[&w.widget("w", json!({})), &w.marker("map")]);
    w.kubectl(&format!("delete crd widgets.{}", w.group()));
    w.release().reaches("Ready", "False", &["Widget"]);
    w.rollout("2", &[&w.marker("map")]);
}

#[test]
fn a_group_that_does_not_answer_is_not_taken_for_gone() {
    let w = World::disposable();
    w.api.install_crd(&w.widget_crd());
    let widget = w.widget("w", json!({}));
    w.rollout("1", &[&widget, &w.marker("map")]);
    // An APIService with no backend, in place of the one that the CRD gets by itself.
    let api = cluster_object("apiregistration.k8s.io/v1", "APIService", &format!("v1.{}", w.group()));
    let unmanaged = json!({"labels": {"kube-aggregator.kubernetes.io/automanaged": null}});
    w.edit(&api, json!({"metadata": unmanaged, "spec": {"service": {"namespace": w.ns, "name": "absent", "port": 443}}}));
    eventually("the group is down", || {
        w.api.call("GET", &format!("/apis/{}/v1", w.group()), "json", &Value::Null).0 == 503
    });

    w.release().begin("2", &[&[&w.marker("map"), &w.marker("new")]]).reaches(
        "Failing",
        "True",
        &["Widget", "cannot be pruned"],
    );
    assert!(w.api.exists(&w.marker("new")));
    w.api.delete(&api);
    w.release().ready();
    assert!(!w.api.exists(&widget));
}

#[test]
fn a_resource_with_a_finalizer_is_pruned_before_its_controller() {
    let mut w = World::new();
    let (controller, widget) = (w.deployment("controller"), w.widget("w", json!({})));
    w.rollout("1", &[&w.widget_crd(), &controller, &widget]);
    w.api.patch_as("its-controller", &widget, &json!({"metadata": {"finalizers": ["example.com/clean-up"]}}));
    w.release().removing("2").begin("2", &[&[&w.widget_crd()]]);
    eventually("the resource is being deleted", || {
        w.api.get(&widget)["metadata"]["deletionTimestamp"].is_string()
    });
    w.release().waits_for(&["/w: is deleted and waits for its finalizers"]);
    w.start(&[]);
    w.settle();
    assert!(w.api.exists(&controller));
    w.api.patch_as("its-controller", &widget, &json!({"metadata": {"finalizers": null}}));
    w.release().ready();
    assert!(!w.api.exists(&controller));
}

#[test]
fn an_object_keeps_its_uid_across_versions_files_and_groups() {
    let w = World::new();
    let spec = json!({"maxReplicas": 3, "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "none"}});
    let autoscaler = w.object("autoscaling/v1", "HorizontalPodAutoscaler", "web").with(json!({"spec": spec}));
    // Events are served by two groups.
    let about = json!({"kind": "Pod", "namespace": w.ns, "name": "p"});
    let event = w.object("v1", "Event", "e").with(json!({"involvedObject": about}));
    let regrouped = w.object("events.k8s.io/v1", "Event", "e").with(json!({"regarding": about}));
    w.rollout("1", &[&autoscaler, &event]);
    let uids = [&autoscaler, &event].map(|object| w.api.uid(object));
    let moved = autoscaler.with(json!({"apiVersion": "autoscaling/v2"}));
    w.release().begin("2", &[&[&regrouped], &[&moved]]).ready();
    assert_eq!([&autoscaler, &event].map(|object| w.api.uid(object)), uids);
    w.restores(&moved, json!({"spec": {"maxReplicas": 9, "minReplicas": 2}}));
}

#[test]
fn two_claims_are_an_error_and_a_handover_keeps_the_object() {
    let mut w = World::new();
    let (map, other) = (w.marker("map"), format!("{}-other", w.ns));
    w.rollout("1", &[&map]);
    let uid = w.api.uid(&map);
    let names = format!("belongs to ClusterVersion {}, so ClusterVersion {other} cannot", w.ns);
    w.release_named(&other)
        .begin("1", &[&[&w.config_map("map", json!({"key": "theirs"}))]])
        .refused(&["OwnershipConflict", &names]);
    w.start(&[]);
    w.settle();
    assert_eq!(w.api.get(&map)["data"]["key"], "value");

    w.rollout("2", &[&w.marker("replacement")]);
    w.release_named(&other).ready();
    let live = w.api.get(&map);
    assert_eq!(
        json!([
            live["metadata"]["uid"],
            live["metadata"]["labels"]["mainstay.dev/release"],
            live["data"]["key"]
        ]),
        json!([uid, other, "theirs"])
    );
}

#[test]
fn a_new_leader_repairs_nothing_dropped_until_it_knows_who_has_taken_it() {
    let mut w = World::new();
    let (handed, dropped, other) = (w.marker("handed"), w.marker("dropped"), format!("{}-other", w.ns));
    w.rollout("1", &[&handed, &dropped]);
    w.release().begin("2", &[&[&w.gate()]]).waits_for(&["Working towards 2"]);
    w.release_named(&other).begin("1", &[&[&w.config_map("handed", json!({"key": "theirs"}))]]).ready();
    let head = Objects { ns: "mainstay-system".into() }.secret(&format!("inventory-{other}"), json!({}));
    w.kill();
    w.edit(&head, json!({}).annotated("mainstay.dev/format", "2"));
    w.api.delete(&dropped);
    w.start(&[]);
    w.release_named(&other).refused(&["needs a newer mainstay"]);
    w.settle();
    assert_eq!(w.api.get(&handed)["data"]["key"], "theirs");

    w.edit(&head, json!({}).annotated("mainstay.dev/format", "1"));
    eventually("what nobody has taken is repaired", || w.api.exists(&dropped));
    assert_eq!(w.api.get(&handed)["data"]["key"], "theirs");
}

#[test]
fn a_rollback_takes_back_nothing_that_was_handed_over_whichever_inventory_is_read_first() {
    let mut w = World::new();
    let (handed, other) = (w.marker("handed"), format!("{}-other", w.ns));
    w.rollout("1", &[&handed]);
    w.release().begin("2", &[&[&w.gate()]]).waits_for(&["Working towards 2"]);
    w.release_named(&other).begin("1", &[&[&w.config_map("handed", json!({"key": "theirs"}))]]).ready();
    w.release().set(json!({"autoRollback": true, "progressDeadlineSeconds": 1})).refused(&["RolledBack"]);
    let head = Objects { ns: "mainstay-system".into() }.secret(&format!("inventory-{other}"), json!({}));
    w.kill();
    w.edit(&head, json!({}).annotated("mainstay.dev/format", "2"));
    w.start(&[]);
    w.release_named(&other).refused(&["needs a newer mainstay"]);
    w.settle();
    assert_eq!(w.api.get(&handed)["data"]["key"], "theirs");

    w.edit(&head, json!({}).annotated("mainstay.dev/format", "1"));
    w.release_named(&other).ready();
    w.release().reaches("Failing", "True", &["OwnershipConflict"]);
    assert_eq!(w.api.get(&handed)["data"]["key"], "theirs");
    w.api.delete(&w.release_named(&other).object);
    eventually("it is taken back once it is free", || w.api.get(&handed)["data"]["key"] == "value");
}

#[test]
fn a_lost_inventory_prunes_nothing_and_what_it_had_is_listed() {
    let mut w = World::new();
    let (old, new) = (w.marker("old"), w.marker("new"));
    w.rollout("1", &[&old]);
    w.kill();
    w.kubectl(&format!(
        "delete secrets -n mainstay-system -l mainstay.dev/inventory={},mainstay.dev/contents",
        w.ns
    ));
    w.release().begin("2", &[&[&new]]);
    w.start(&[]);
    w.release().ready().announces(&["InventoryLost"]).retains(&old, "an inventory that is lost");
    assert!(w.api.exists(&new));
}

#[test]
fn an_inventory_holds_ten_thousand_objects() {
    let mut w = World::on(ControlPlane::start());
    w.start(&[]);
    let definition = crd(&w.group(), "Widget", "widgets", "Namespaced");
    // Noise does not compress, so the inventory needs several Secrets.
    let noise = |n: usize| hex::encode(ring::digest::digest(&ring::digest::SHA512, &n.to_le_bytes()));
    let maps: Vec<Value> =
        (0..10_000).map(|n| w.config_map(&format!("map-{n}"), json!({"noise": noise(n)}))).collect();
    w.release().begin("1", &[&maps.iter().chain([&definition]).collect::<Vec<_>>()]);
    // On a busy machine the whole takes longer than one wait may.
    for count in (1..=100).map(|hundreds| f64::from(hundreds * 100)) {
        eventually(&format!("{count} are created"), || w.applies("created") >= count);
    }
    w.release().ready();
    w.settle();
    let secrets = |w: &World| {
        w.kubectl("get secrets -n mainstay-system -l mainstay.dev/inventory -o name").lines().count()
    };
    assert!(secrets(&w) > 2);

    std::fs::remove_dir_all(w.scratch.path.join(&w.ns).join("1")).unwrap();
    w.kill();
    w.release().begin("2", &[&maps.iter().skip(9_990).chain(maps.iter().take(9_900)).collect::<Vec<_>>()]);
    w.start(&[]);
    w.release().ready();
    assert_eq!(["pruned", "unchanged"].map(|outcome| w.applies(outcome)), [90.0, 0.0]);
    assert!(!w.api.exists(&maps[9_950]) && w.api.exists(&maps[9_999]));
    w.recreates(&maps[5_000]);
    w.rollout("3", &maps.iter().take(9_900).collect::<Vec<_>>());
    assert!(secrets(&w) <= 4, "outdated parts stay");
}
