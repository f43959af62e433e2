//! `--healthy-on`: whether clusters have been Ready on a release for long enough.

use std::time::{Duration, Instant};

use anyhow::{anyhow, ensure};
use jiff::Timestamp;
use kube::ResourceExt;
use serde::Serialize;

use crate::{
    api::{
        cluster_version::{ClusterVersion, ConditionType, HistoryEntry, HistoryState},
        version::Version,
    },
    cli::{
        fleet::{self, Cluster, Fleet},
        target,
    },
    source::oci::digest_of,
    util::text::{elide, some_of},
};

const LEASE_POLL: Duration = Duration::from_millis(500);

pub struct Claim<'a> {
    pub version: &'a Version,
    /// Of the image, since a cluster may know it under a mirror's name. None for a folder.
    pub digest: Option<&'a str>,
    pub duration: Duration,
    pub name: Option<&'a str>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Verdict {
    context: String,
    ready_since: Option<Timestamp>,
    pub problem: Option<String>,
}

impl std::fmt::Display for Verdict {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let ready = self.ready_since.map(|since| format!("Ready on it since {since}"));
        write!(formatter, "{}: {}", self.context, self.problem.clone().or(ready).unwrap_or_default())
    }
}

impl Claim<'_> {
    pub async fn gather(&self, fleet: Fleet, contexts: Vec<String>) -> Vec<Verdict> {
        let ask = async |mut cluster: Cluster<'_>| {
            let now = await_renewal(&mut cluster).await?;
            let objects = cluster.in_time(target::list(&cluster.client)).await?;
            self.judge_cluster(&objects, now).map_err(|why| anyhow!(why))
        };
        let verdict = |(context, answer): (String, Result<Timestamp, String>)| Verdict {
            context,
            ready_since: answer.as_ref().ok().copied(),
            problem: answer.err(),
        };
        fleet.ask(contexts, ask).await.into_iter().map(verdict).collect()
    }

    fn has_image(&self, entry: &HistoryEntry) -> bool {
        entry.image.as_deref().and_then(digest_of) == self.digest
    }

    /// Of several ClusterVersions, each that has had the image counts. Another product may have the same version.
    fn judge_cluster(&self, all: &[ClusterVersion], now: Timestamp) -> Result<Timestamp, String> {
        if self.name.is_some() || all.len() < 2 {
            return self.judge(target::choose(all, self.name).map_err(|error| error.to_string())?, now);
        }
        let names = some_of(all.iter().map(ResourceExt::name_any), 10, ", ");
        if self.digest.is_none() {
            return Err(format!(
                "it has several ClusterVersions; give --cluster-version with one of {names}"
            ));
        }
        let has_had_it =
            |object: &&ClusterVersion| object.history().iter().any(|entry| self.has_image(entry));
        let judge = |object: &ClusterVersion| {
            self.judge(object, now).map_err(|why| format!("ClusterVersion {}: {why}", object.name_any()))
        };
        let times = all.iter().filter(has_had_it).map(judge).collect::<Result<Vec<_>, _>>()?;
        times.into_iter().max().ok_or(format!("none of its ClusterVersions has had that image: {names}"))
    }

    /// Returns since when it has been Ready on the release.
    fn judge(&self, object: &ClusterVersion, now: Timestamp) -> Result<Timestamp, String> {
        let version = self.version;
        let status =
            object.status.as_ref().filter(|status| status.observed_generation == object.metadata.generation);
        let status = status.ok_or("the operator has not answered the latest spec")?;
        let current = status.history.first().ok_or("it has accepted no release")?;
        if current.version != *version {
            return Err(self.explain_absence(current, &status.history));
        } else if !self.has_image(current) {
            let [found, wanted] =
                [current.image.as_deref(), self.digest].map(|image| image.unwrap_or("a folder"));
            return Err(format!("its {version} is {found}, not {wanted}"));
        }
        let ready = status.condition(ConditionType::Ready).ok_or("it has no Ready condition")?;
        let completed = current.completion_time.as_ref().filter(|_| current.state == HistoryState::Completed);
        let Some(completed) = completed.filter(|_| ready.status == "True") else {
            return Err(format!("it is not Ready on {version}: {}", elide(&ready.message, 400)));
        };
        // A quick rollout may never have shown Ready as False.
        let since = completed.0.max(ready.last_transition_time.0);
        let elapsed = Duration::from_secs(now.duration_since(since).as_secs().try_into().unwrap_or(0));
        if elapsed < self.duration {
            let [elapsed, needed] = [elapsed, self.duration].map(humantime::format_duration);
            return Err(format!("it has been Ready on {version} for {elapsed}, not {needed}"));
        }
        Ok(since)
    }

    fn explain_absence(&self, current: &HistoryEntry, history: &[HistoryEntry]) -> String {
        let version = self.version;
        let successor = history.windows(2).find(|pair| pair[1].version == *version).map(|pair| &pair[0]);
        match successor {
            Some(HistoryEntry { rollback_reason: Some(why), .. }) => {
                format!("it rolled {version} back: {}", elide(why, 400))
            }
            Some(next) if next.version.precedence(version).is_some_and(|order| order.is_lt()) => {
                format!("it rolled {version} back to {}", next.version)
            }
            Some(_) => format!("it has moved on from {version} to {}", current.version),
            None => format!("it is on {}, not {version}", current.version),
        }
    }
}

/// A dead operator leaves its last status behind, so the Lease must be seen to move. Returns the time by the
/// operator's clock, which is also that of the status.
async fn await_renewal(cluster: &mut Cluster<'_>) -> anyhow::Result<Timestamp> {
    let (first, start) = (cluster.lease().await?, Instant::now());
    loop {
        cluster.pause(LEASE_POLL).await;
        let is_over = start.elapsed() > fleet::term(&first);
        if let Some(time) =
            cluster.lease().await?.renew_time.filter(|time| Some(time) != first.renew_time.as_ref())
        {
            return Ok(time.0);
        }
        ensure!(!is_over, "its operator does not renew its Lease, so its status may be stale");
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::util::json::Json;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn entry(version: &str, digest: &str) -> Value {
        json!({"state": "Completed", "version": version, "image": format!("mirror.example/r@{digest}"), "startedTime": at(0), "completionTime": at(100)})
    }

    /// Ready on 1.1.0 since second 100, but for the changes.
    fn object(name: &str, changes: &[(&str, Value)]) -> ClusterVersion {
        let ready = json!({"type": "Ready", "status": "True", "reason": "", "message": "a pod is down", "lastTransitionTime": at(50)});
        let status = json!({"observedGeneration": 3, "conditions": [ready], "history": [entry("v1.1", "new"), entry("1.0.0", "old")]});
        let mut object = json!({"metadata": {"name": name, "generation": 3}, "spec": {"desiredUpdate": {}}, "status": status});
        for (pointer, value) in changes {
            *object.pointer_mut(pointer).unwrap() = value.clone();
        }
        serde_json::from_value(object).unwrap()
    }

    fn judged(objects: &[ClusterVersion], digest: Option<&str>, name: Option<&str>) -> String {
        let claim = Claim { version: &"1.1.0".into(), digest, duration: Duration::from_secs(60), name };
        claim.judge_cluster(objects, at(160)).map_or_else(|why| why, |since| since.as_second().to_string())
    }

    #[test]
    fn only_an_unbroken_spell_on_that_very_release_counts() {
        let mut taken_back = entry("1.0.0", "old");
        taken_back.set(&["rollbackReason"], "errors rose".into());
        let after = |newest: Value| ("/status/history", json!([newest, entry("1.1.0", "new")]));
        for (change, expected) in [
            (("/metadata/generation", json!(3)), "100"),
            (("/metadata/generation", json!(4)), "the operator has not answered the latest spec"),
            (("/status", Value::Null), "the operator has not answered the latest spec"),
            (("/status/history", json!([])), "it has accepted no release"),
            (
                ("/status/history/0/completionTime", json!(at(101))),
                "it has been Ready on 1.1.0 for 59s, not 1m",
            ),
            (
                ("/status/conditions/0/lastTransitionTime", json!(at(150))),
                "it has been Ready on 1.1.0 for 10s, not 1m",
            ),
            (
                ("/status/conditions/0/lastTransitionTime", json!(at(999))),
                "it has been Ready on 1.1.0 for 0s, not 1m",
            ),
            (("/status/conditions/0/status", json!("False")), "it is not Ready on 1.1.0: a pod is down"),
            (("/status/history/0/state", json!("Partial")), "it is not Ready on 1.1.0: a pod is down"),
            (("/status/history/0/image", json!("r@other")), "its 1.1.0 is r@other, not new"),
            (("/status/history/0/image", Value::Null), "its 1.1.0 is a folder, not new"),
            (("/status/history/0/version", json!("1.0.1")), "it is on 1.0.1, not 1.1.0"),
            (after(taken_back), "it rolled 1.1.0 back: errors rose"),
            (after(entry("1.0.0", "old")), "it rolled 1.1.0 back to 1.0.0"),
            (after(entry("1.2.0", "newer")), "it has moved on from 1.1.0 to 1.2.0"),
        ] {
            assert_eq!(judged(&[object("a", &[change])], Some("new"), None), expected);
        }
    }

    #[test]
    fn another_product_neither_vouches_nor_objects() {
        let sick = ("/status/conditions/0/status", json!("False"));
        let other = ("/status/history/0/image", json!("r@other"));
        let folder = ("/status/history/0/image", Value::Null);
        for (a, b, digest, name, expected) in [
            (vec![], vec![other.clone(), sick.clone()], Some("new"), None, "100"),
            (vec![sick.clone()], vec![other.clone()], Some("new"), None, "ClusterVersion a: it is not Ready"),
            (vec![], vec![sick.clone()], Some("new"), None, "ClusterVersion b: it is not Ready"),
            (vec![other.clone()], vec![other], Some("new"), None, "none of its ClusterVersions"),
            (vec![folder.clone()], vec![], None, None, "it has several ClusterVersions"),
            (vec![folder], vec![sick], None, Some("a"), "100"),
            (vec![], vec![], Some("new"), Some("c"), "there is no ClusterVersion named"),
        ] {
            let found = judged(&[object("a", &a), object("b", &b)], digest, name);
            assert!(found.starts_with(expected), "{found} is not {expected}");
        }
        assert_eq!(judged(&[], None, None), "this cluster has no ClusterVersion");
    }
}
