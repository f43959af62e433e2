//! The rules for a ClusterVersion's schedules, durations and queries, which its CRD cannot express. The hook
//! denies by them, and acceptance refuses by them whatever got in while the webhook was away.

use serde_json::Value;

use super::{auto_update, soak, windows::Windows};
use crate::{
    api::{cluster_version::ClusterVersionSpec, field_error, field_error::FieldErrors},
    source::channel::Address,
    util::text::some_of,
    webhook::{
        Entries, Hook, Route,
        configuration::{Webhook, rule, webhook},
        fixed,
        review::{AdmissionRequest, Answers, Verdict},
    },
};

pub fn problems(spec: &ClusterVersionSpec) -> Vec<String> {
    let mut own = FieldErrors::default();
    if let Some(Err(why)) = spec.auto_update.as_ref().map(auto_update::delay) {
        own.add("spec.autoUpdate.delay", why);
    }
    let checks = spec.soak.as_ref().and_then(|soak| soak::check::parse_all(soak).err());
    let all = [Some(own), Windows::parse(&spec.windows).err(), checks];
    all.iter().flatten().flat_map(FieldErrors::iter).map(String::from).collect()
}

/// A channel that cannot be asked stops no rollout, so only admission refuses it. Status reports it later.
fn upstream_problem(spec: &ClusterVersionSpec) -> Option<String> {
    let upstream = spec.upstream.as_deref().filter(|upstream| !upstream.is_empty())?;
    Address::parse(upstream).err().map(|why| format!("spec.upstream: {why}"))
}

pub struct SpecHook;

impl Hook for SpecHook {
    fn route(&self) -> Route {
        Route { name: "cluster-versions", path: "/validating-cluster-versions", mutating: false }
    }

    fn entries(&self) -> Entries {
        let rules =
            ["CREATE", "UPDATE"].map(|operation| rule(operation, "mainstay.dev", &["clusterversions"]));
        fixed(vec![Webhook { timeout_seconds: Some(2), ..webhook("cluster-versions.mainstay.dev", rules) }])
    }

    fn reads(&self, path: &[&str]) -> bool {
        match path {
            [_, "spec", field] => {
                matches!(*field, "desiredUpdate" | "autoUpdate" | "windows" | "soak" | "upstream" | "channel")
            }
            [_, field] => *field != "status",
            _ => true,
        }
    }

    fn admit(&self, request: &AdmissionRequest, _: Answers) -> Verdict {
        let spec = |object: &Value| field_error::parse::<ClusterVersionSpec>(&object["spec"]).ok();
        let Some(new) =
            spec(&request.object).filter(|_| request.group_kind() == ("mainstay.dev", "ClusterVersion"))
        else {
            return Verdict::default();
        };
        let all = |spec: &ClusterVersionSpec| {
            problems(spec).into_iter().chain(upstream_problem(spec)).collect::<Vec<_>>()
        };
        // A fault that is stored already must not stand in the way of a rollback.
        let (mut found, known) = (all(&new), spec(&request.old_object).as_ref().map(all).unwrap_or_default());
        found.retain(|problem| !known.contains(problem));
        if !found.is_empty() {
            return Verdict::deny(some_of(found, 30, "; "));
        }
        let lacks_channel = new.auto_update.is_some() && (new.upstream.is_none() || new.channel.is_none());
        let warning = lacks_channel
            .then(|| "spec.autoUpdate does nothing without spec.upstream and spec.channel".into());
        Verdict { warnings: warning.into_iter().collect(), ..Verdict::default() }
    }
}
