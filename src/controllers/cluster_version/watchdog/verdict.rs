//! What the watchdog makes of a ClusterVersion and its inventory. It does no I/O.

use std::time::Duration;

use jiff::Timestamp;
use kube::ResourceExt;

use crate::{
    api::cluster_version::ClusterVersion,
    controllers::cluster_version::{
        acceptance::{is_trusted, request},
        auto_update::Request,
        inventory::{
            Inventory,
            succession::{Succession, own_deployment},
        },
    },
    manifest::overrides::Overrides,
};

#[derive(Debug, PartialEq)]
pub enum Verdict {
    /// With the time to the deadline, if one counts.
    NotDue(Option<Duration>),
    /// A working leader would go back now, for this cause.
    Due(&'static str),
    /// A rollback from mainstay's stage is stored.
    GoingBack,
    Over,
}

pub fn of(object: &ClusterVersion, inventory: &Inventory, namespace: &str, now: Timestamp) -> Verdict {
    let (spec, progress) = (&object.spec, &inventory.progress);
    let Some(own) = own_deployment(&inventory.contents.target, namespace) else { return Verdict::Over };
    let may_write = !spec.paused && !Overrides::new(&spec.overrides).is_unmanaged(&own.id);
    if progress.is_rollback() && inventory.has_interrupted_succession(own) {
        return if may_write { Verdict::GoingBack } else { Verdict::NotDue(None) };
    }
    let is_under_way = Succession::of(inventory, namespace).is_some();
    let Some(fallback) = inventory.fallback().filter(|_| is_under_way) else { return Verdict::Over };
    if !may_write || !is_trusted(spec, &fallback.origin) {
        return Verdict::NotDue(None);
    }
    let history = progress.status().history;
    let asked = Request::of(&spec.desired_update, object.annotations(), &history, false).update;
    if fallback.version != progress.version
        && request::named_in_history(&asked, &history) == Some(&fallback.version)
    {
        return Verdict::Due("the request to go back");
    }
    let spent = Duration::try_from(now.duration_since(progress.since)).unwrap_or_default();
    match spec.progress_deadline().checked_sub(spent) {
        None if spec.auto_rollback => Verdict::Due("its deadline"),
        left => Verdict::NotDue(left.filter(|_| spec.auto_rollback)),
    }
}

pub fn way_back(inventory: &Inventory, reason: String, now: Timestamp) -> Option<Inventory> {
    let history = inventory.progress.status().history;
    let mut back = inventory.rolled_back(reason.clone(), &history, now)?;
    (back.progress.interrupted, back.progress.history) = (Some(reason), history);
    Some(back)
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;
    use serde_json::{Value, json};

    use super::{Verdict::*, *};
    use crate::{
        controllers::cluster_version::inventory::{Findings, Release, retained::Retained},
        manifest::tests::select_files,
    };

    const START: Timestamp = Timestamp::UNIX_EPOCH;

    fn release(version: &str, image: &str) -> Release {
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "early"}});
        let pod = json!({"spec": {"containers": [{"name": "mainstay", "image": image}]}});
        let metadata = json!({"name": "mainstay", "namespace": "home"});
        let own = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": {"template": pod}});
        let files = [("10-a.yaml", map.to_string()), ("90-b.yaml", own.to_string())];
        Release { version: version.into(), ..Release::of(select_files(&files).unwrap().manifests) }
    }

    /// At the first stage of an upgrade from 1 to 2.
    fn upgrade(image: &str) -> Inventory {
        let first = Inventory::accept(None, release("1", "old"), &[], &Findings::default(), START);
        let first = first.advanced(START).advanced(START).completed(Retained::default(), START);
        let history = first.progress.status().history;
        let mut next =
            Inventory::accept(Some(&first), release("2", image), &history, &Findings::default(), START);
        next.progress.history = history;
        next
    }

    fn judge(inventory: &Inventory, patch: Value, seconds: i64) -> Verdict {
        let spec = json!({"desiredUpdate": {"version": "2"}, "autoRollback": true});
        let mut object = json!({"metadata": {}, "spec": spec});
        json_patch::merge(&mut object, &patch);
        let now = START + SignedDuration::from_secs(seconds);
        of(&serde_json::from_value(object).unwrap(), inventory, "home", now)
    }

    #[test]
    fn it_is_due_only_where_a_working_leader_would_go_back() {
        let (own_stage, back) = (upgrade("new").advanced(START), json!({"version": "1"}));
        for (spec, seconds, expected) in [
            (json!({}), 100, NotDue(Some(Duration::from_secs(500)))),
            (json!({}), 601, Due("its deadline")),
            (json!({"desiredUpdate": {"version": "3"}}), 601, Due("its deadline")),
            (json!({"paused": true}), 601, NotDue(None)),
            (json!({"autoRollback": false}), 601, NotDue(None)),
            (json!({"autoRollback": false, "desiredUpdate": back}), 0, Due("the request to go back")),
            (json!({"verification": {"publicKeys": ["none"]}}), 601, NotDue(None)),
        ] {
            assert_eq!(judge(&own_stage, json!({"spec": spec}), seconds), expected, "{spec}");
        }
        for other in [upgrade("new"), own_stage.advanced(START), upgrade("old").advanced(START)] {
            assert_eq!(judge(&other, json!({}), 601), Over);
        }
    }

    #[test]
    fn a_rollout_that_interrupts_mainstays_stage_is_watched_from_its_start() {
        let interrupted = upgrade("new").advanced(START);
        let history = interrupted.progress.status().history;
        for image in ["old", "new", "newer"] {
            let next = release("3", image);
            let mut next = Inventory::accept(Some(&interrupted), next, &history, &Findings::default(), START);
            assert!(next.desired().keys().map(|id| id.name()).eq(["early"]), "{image}");
            next.progress.history = history.clone();
            assert_eq!(judge(&next, json!({}), 601), Due("its deadline"), "{image}");
            assert_eq!(judge(&way_back(&next, "why".into(), START).unwrap(), json!({}), 601), GoingBack);
            assert_eq!(judge(&next.advanced(START).advanced(START), json!({}), 601), Over);
        }
    }

    #[test]
    fn the_way_back_does_not_hold_the_bad_deployment() {
        let back = way_back(&upgrade("new").advanced(START), "why".into(), START).unwrap();
        assert!(back.desired().keys().map(|id| id.name()).eq(["early"]));
        assert_eq!(judge(&back, json!({}), 700), GoingBack);
        let held = json!({"group": "apps", "kind": "Deployment", "namespace": "home", "name": "mainstay", "unmanaged": true});
        assert_eq!(judge(&back, json!({"spec": {"overrides": [held]}}), 700), NotDue(None));
        assert_eq!(judge(&back.advanced(START).advanced(START), json!({}), 700), Over);
        assert_eq!(judge(&way_back(&upgrade("new"), "why".into(), START).unwrap(), json!({}), 700), Over);
    }
}
