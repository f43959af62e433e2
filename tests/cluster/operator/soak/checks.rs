//! What the server must hold after each round.

use std::collections::{BTreeSet, HashMap};

use mainstay::util::json::Json;
use serde_json::{Value, json};

use super::{
    model::{FOREIGN_KEY, MAIN, OTHER, Precious, RELEASE_LABEL, SPACE, cluster_version},
    rig::{Replica, Rig},
    story::{Story, history},
    witness::mark_of,
};
use crate::support::{
    api::{collection, path},
    webhook::{Caller, ca_bundle_of, configuration},
};

/// Live objects by path.
type Cluster = HashMap<String, Value>;

/// Returns whether an inventory was lost in the round.
pub fn after_round(story: &mut Story) -> bool {
    let rig = story.rig;
    rig.wait("one replica leads, and both are ready and trusted", || replicas_serve(rig));
    rig.wait("the inventories and the certificates are whole", || state_is_whole(rig));
    for name in [MAIN, OTHER] {
        if story.may_lose_inventory.is_some() {
            // The status may be from before the loss, and only one that answers a new spec cannot be.
            story.edit(name, json!({"spec": {"progressDeadlineSeconds": 600 + story.round}}));
        }
        let held = story.model.track(name).held.clone().unwrap();
        story.completes(&held);
    }
    let has_lost_inventory = story.has_lost_inventory();
    let cluster = equals_the_releases(story);
    for Precious { live, .. } in &story.model.precious {
        assert_eq!(loss(live, cluster.get(&path(live))), None, "{}", path(live));
    }
    for name in [MAIN, OTHER] {
        let found = history(&rig.admin.get(&cluster_version(name)));
        assert_eq!(found, story.model.track(name).history, "the history of {name}");
    }
    clear_away(story, &cluster, has_lost_inventory);
    assert_eq!(rig.relay.witness.lock().violations, [""; 0]);
    rig.replicas.iter().for_each(|replica| replica.operator.lock().process.assert_running());
    has_lost_inventory
}

fn replicas_serve(rig: &Rig) -> bool {
    let bundle = ca_bundle_of(&rig.admin.get(&configuration("Validating")));
    let serves = |replica: &Replica| {
        let operator = replica.operator.lock();
        operator.http("/readyz").0 == 200 && Caller::connect(operator.webhook_port, &bundle).is_ok()
    };
    rig.replicas.iter().filter(|replica| replica.operator.lock().leads()).count() == 1
        && rig.replicas.iter().all(serves)
}

/// Each inventory has its head, one part and no more than it needs besides.
fn state_is_whole(rig: &Rig) -> bool {
    let secrets = rig.admin.list("/api/v1/namespaces/mainstay-system/secrets");
    let is_sound = |secret: &&Value| ["data", "tls.key"].iter().all(|key| secret["data"][key] != "anVuaw==");
    let has = |name: &str| secrets.iter().filter(is_sound).any(|secret| secret["metadata"]["name"] == name);
    let is_whole = |name: &&str| {
        let label =
            |secret: &Value, key: &str| secret["metadata"]["labels"][format!("mainstay.dev/{key}")].clone();
        let own = secrets.iter().filter(|secret| label(secret, "inventory") == *name);
        let (copies, rest): (Vec<_>, Vec<_>) = own.partition(|secret| label(secret, "source").is_string());
        assert!(copies.len() <= 3, "outdated copies are left");
        let is_part = |secret: &&Value| secret["metadata"]["name"].text().ends_with("-0");
        let parts: Vec<_> = rest.iter().copied().filter(is_part).collect();
        has(&format!("inventory-{name}")) && parts.len() == 1 && is_sound(&parts[0]) && rest.len() <= 3
    };
    has("mainstay-webhook-tls") && [MAIN, OTHER].iter().all(is_whole)
}

/// Waits for that, and returns every object of the kinds that the run uses.
fn equals_the_releases(story: &Story) -> Cluster {
    let (rig, model) = (story.rig, &*story.model);
    let tracks = model.tracks.iter();
    let released: Vec<_> = tracks
        .flat_map(|(name, track)| track.objects().into_iter().map(move |object| (*name, object)))
        .collect();
    let known = released.iter().map(|(_, object)| object).chain(model.precious.iter().map(|kept| &kept.live));
    let lists: BTreeSet<String> = known.map(collection).collect();
    let read = || lists.iter().flat_map(|url| rig.admin.list(url)).map(|live| (path(&live), live)).collect();
    let mut cluster: Cluster = read();
    for (owner, object) in &released {
        if !cluster.get(&path(object)).is_some_and(|live| is_as_released(owner, object, live)) {
            let what = format!("{} is as {owner} has it", path(object));
            rig.wait(&what, || is_as_released(owner, object, &rig.admin.get(object)));
            cluster = read();
        }
    }
    cluster
}

fn is_as_released(owner: &str, stated: &Value, live: &Value) -> bool {
    let mut live = live.clone();
    live.remove_at("/data", FOREIGN_KEY);
    is_within(stated, &live)
        && live["data"] == stated["data"]
        && live["metadata"]["labels"][RELEASE_LABEL] == owner
}

fn is_within(stated: &Value, live: &Value) -> bool {
    match stated {
        Value::Object(fields) => fields.iter().all(|(key, field)| is_within(field, &live[key])),
        Value::Array(items) => {
            items.len() == live.items().len()
                && items.iter().zip(live.items()).all(|(item, live)| is_within(item, live))
        }
        _ => stated == live,
    }
}

fn loss(before: &Value, now: Option<&Value>) -> Option<&'static str> {
    match now {
        Some(now) if now["metadata"]["uid"] != before["metadata"]["uid"] => Some("it was made anew"),
        Some(now) if now["metadata"]["deletionTimestamp"].is_string() => Some("it is being deleted"),
        Some(now) if now["data"][FOREIGN_KEY] != before["data"][FOREIGN_KEY] => {
            Some("its foreign key is lost")
        }
        Some(_) => None,
        None => Some("it is gone"),
    }
}

/// Checks that what was dropped is pruned, and removes what mainstay rightly left, so that a long run does not grow.
fn clear_away(story: &mut Story, cluster: &Cluster, has_lost_inventory: bool) {
    let (rig, model) = (story.rig, &mut *story.model);
    let released: BTreeSet<String> =
        model.tracks.values().flat_map(|track| track.objects()).map(|one| path(&one)).collect();
    let is_over = |Precious { live, expires }: &mut Precious| {
        expires.is_some_and(|round| round <= story.round)
            && (live["kind"] == "ConfigMap" || !released.contains(&path(live)))
    };
    let expired: BTreeSet<String> =
        model.precious.extract_if(.., is_over).map(|kept| path(&kept.live)).collect();
    for path in &expired {
        let mut witness = rig.relay.witness.lock();
        witness.kept.remove(path);
        witness.keyed.remove(path);
    }
    let is_wanted = |path: &String| released.contains(path) || rig.relay.witness.lock().kept.contains(path);
    let ours = cluster.iter().filter(|(_, live)| live["metadata"]["namespace"] == SPACE.ns);
    for (path, live) in ours.filter(|(path, _)| !is_wanted(path)) {
        let may_be_left =
            expired.contains(path) || live["kind"] == "PersistentVolumeClaim" || has_lost_inventory;
        assert!(may_be_left, "{path} of {:?} was not pruned", mark_of(live));
        rig.admin.delete(live);
    }
}

#[test]
fn a_loss_is_seen() {
    use crate::objects::With;

    let before = json!({"metadata": {"uid": "1"}, "data": {"key": "ours", FOREIGN_KEY: "value"}});
    assert_eq!(loss(&before, None), Some("it is gone"));
    for (change, expected) in [
        (json!({"data": {"key": "new"}}), None),
        (json!({"metadata": {"uid": "2"}}), Some("it was made anew")),
        (json!({"metadata": {"deletionTimestamp": "now"}}), Some("it is being deleted")),
        (json!({"data": {FOREIGN_KEY: null}}), Some("its foreign key is lost")),
        (json!({"data": {FOREIGN_KEY: "other"}}), Some("its foreign key is lost")),
    ] {
        assert_eq!(loss(&before, Some(&before.with(change))), expected);
    }
}
