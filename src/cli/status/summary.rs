//! One ClusterVersion in a few words.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::LeaseSpec;
use kube::ResourceExt;
use serde::Serialize;

use crate::{
    api::{
        cluster_version::{ClusterVersion, ClusterVersionStatus, ConditionType, HistoryState, OpenWindow},
        version::Version,
    },
    cli::{additions::Additions, fleet},
};

/// How far this machine's clock may be ahead of a cluster's.
const SKEW: SignedDuration = SignedDuration::from_secs(60);

/// It leaves out the rest of the spec, where patches and the upstream's URL may hold passwords.
#[derive(Serialize)]
pub struct Summary {
    pub name: String,
    pub requested: String,
    /// The last that was completed.
    pub version: Option<Version>,
    pub channel: Option<String>,
    pub health: Health,
    /// Why it is not Ready.
    pub cause: Option<String>,
    pub status: ClusterVersionStatus,
    #[serde(flatten)]
    pub additions: Option<Additions>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Health {
    Ready,
    Progressing,
    Failing,
    NotReady,
    /// The status may no longer be true.
    Stale,
}

impl Summary {
    /// `silent_since` is for an operator that is known to have stopped.
    pub fn of(object: &ClusterVersion, silent_since: Option<Timestamp>) -> Self {
        let status = object.status.clone().unwrap_or_default();
        let said = |kind| status.condition(kind).map(|condition| condition.message.clone());
        let blocker =
            status.blockers.first().map(|blocker| format!("{}: {}", blocker.object, blocker.message));
        let (health, cause) = if let Some(time) = silent_since {
            (Health::Stale, Some(format!("The operator has not renewed its Lease since {time:.0}")))
        } else if status.observed_generation != object.metadata.generation {
            (Health::Stale, Some("The operator has not answered the latest spec yet".into()))
        } else if status.is_true(ConditionType::Ready) {
            (Health::Ready, None)
        } else if status.is_true(ConditionType::Failing) {
            (Health::Failing, said(ConditionType::Failing))
        } else if status.is_true(ConditionType::Progressing) {
            (Health::Progressing, blocker.or(said(ConditionType::Progressing)))
        } else {
            (Health::NotReady, said(ConditionType::Ready))
        };
        let completed = status.history.iter().find(|entry| entry.state == HistoryState::Completed);
        Self {
            name: object.name_any(),
            requested: object.spec.desired_update.name().into(),
            version: completed.map(|entry| entry.version.clone()),
            channel: object.spec.channel.clone(),
            health,
            cause,
            status,
            additions: None,
        }
    }
}

/// The last renewal of a Lease that has clearly run out.
pub fn silent_since(lease: &LeaseSpec, now: Timestamp) -> Option<Timestamp> {
    let renewed = lease.renew_time.as_ref()?.0;
    let silence = now.duration_since(renewed) - SKEW;
    (silence.is_positive() && silence.unsigned_abs() > fleet::term(lease)).then_some(renewed)
}

pub fn describe_window(OpenWindow { start, end }: &OpenWindow, now: Timestamp) -> String {
    match (start.as_ref().filter(|start| start.0 > now), end) {
        (Some(start), _) => format!("opens {}", start.0),
        (None, Some(end)) if end.0 <= now => format!("closed {}", end.0),
        (None, Some(end)) => format!("open until {}", end.0),
        (None, None) => "open".into(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn health_is_the_worst_that_is_known() {
        for (holding, observed, silent, health, cause) in [
            (&["Ready"][..], 2, None, Health::Ready, ""),
            (&["Ready"], 1, None, Health::Stale, "The operator has not answered the latest spec yet"),
            (
                &["Ready"],
                2,
                Some(at(0)),
                Health::Stale,
                "The operator has not renewed its Lease since 1970-01-01T00:00:00Z",
            ),
            (&["Failing", "Progressing"], 2, None, Health::Failing, "of Failing"),
            (&["Progressing"], 2, None, Health::Progressing, "of Progressing"),
            (&[], 2, None, Health::NotReady, "of Ready"),
        ] {
            let conditions = ["Ready", "Failing", "Progressing"].map(|kind| {
                let status = if holding.contains(&kind) { "True" } else { "False" };
                json!({"type": kind, "status": status, "reason": "", "message": format!("of {kind}"), "lastTransitionTime": at(0)})
            });
            let status = json!({"observedGeneration": observed, "conditions": conditions});
            let object =
                json!({"metadata": {"generation": 2}, "spec": {"desiredUpdate": {}}, "status": status});
            let summary = Summary::of(&from_value(object).unwrap(), silent);
            assert_eq!((summary.health, &*summary.cause.unwrap_or_default()), (health, cause));
        }
    }

    #[test]
    fn a_lease_runs_out_after_its_term_and_a_minute() {
        let lease = from_value(json!({"renewTime": at(1000), "leaseDurationSeconds": 15})).unwrap();
        let silent = [0, 1075, 1076].map(|now| silent_since(&lease, at(now)));
        assert_eq!(silent, [None, None, Some(at(1000))]);
    }

    #[test]
    fn a_window_is_told_from_now() {
        for (start, end, told) in [
            (Some(20), Some(30), "opens 1970-01-01T00:00:20Z"),
            (Some(10), Some(30), "open until 1970-01-01T00:00:30Z"),
            (None, Some(10), "closed 1970-01-01T00:00:10Z"),
            (Some(0), None, "open"),
        ] {
            let window = from_value(json!({"start": start.map(at), "end": end.map(at)})).unwrap();
            assert_eq!(describe_window(&window, at(10)), told);
        }
    }
}
