//! Decides how a change of sidecars reaches the Clusters: one Cluster at a time, and in each one a replica first.
//!
//! CloudNativePG goes on to the primary as soon as a replica is ready, which a sidecar that crashes a moment
//! later is. So the change is assigned to that replica alone, as a trial, until it has settled.

mod member;

use std::collections::{BTreeSet, HashMap, HashSet};

use jiff::Timestamp;
pub use member::Member;

use super::{
    assignment::{Assignment, Sidecars, Trial, revisions},
    cache::{Entry, State},
    failover::{Rescue, rescue},
    instance::Instance,
};
use crate::api::object_id::ObjectId;

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Assigns these to all instances, where there is nothing to try them on or nothing left to protect.
    Adopt(Sidecars),
    StartTrial(Trial),
    /// The trial has settled, so all instances get its sidecars.
    Promote,
    /// Ends the trial, and records why.
    Fail(String),
    /// Ends a trial that no longer says anything.
    Abandon,
    ForgetFailure,
    /// The Cluster names no definition any more.
    Unassign,
    DeletePod(String, Box<Instance>),
    Rescue(Rescue),
}

/// What a Cluster asks for.
enum Need {
    Now(Step),
    /// Has to wait for its turn.
    Turn(Trial),
}

/// How a definition's newest revision is doing across the Clusters.
#[derive(Default)]
pub struct Standing<'a> {
    /// Some Cluster has been given it for good, and has a ready pod with it.
    is_proven: bool,
    /// The Clusters from which it was withdrawn, and why.
    pub withdrawn: Vec<(&'a ObjectId, &'a str)>,
    /// The pods that fail with it, and why.
    pub failing: Vec<(&'a ObjectId, &'a str, &'a str)>,
    pub changing: Vec<&'a ObjectId>,
}

impl<'a> Standing<'a> {
    pub fn of(state: &State, members: &[Member<'a>], name: &str, now: Timestamp) -> Self {
        let newest = state.definition(name).and_then(|definition| definition.revision());
        let is_newest = |revision: Option<&_>| newest.is_some() && revision == newest.as_ref();
        let mut standing = Self::default();
        for member in members.iter().filter(|member| member.uses(name) || member.current.contains_key(name)) {
            if is_newest(member.current.get(name)) {
                let runs_it = |pod: &Instance| {
                    pod.ready_since.is_some() && is_newest(pod.injected.definitions.get(name))
                };
                standing.is_proven |= member.pods().any(|(_, pod)| runs_it(pod));
                for (pod_name, pod) in
                    member.pods().filter(|(_, pod)| is_newest(pod.injected.definitions.get(name)))
                {
                    let between_crashes = pod.is_crash_looping(now).then_some("a sidecar keeps restarting");
                    let why = pod.failure.as_deref().or(between_crashes);
                    standing.failing.extend(why.map(|why| (member.id, pod_name, why)));
                }
            } else if let Some(failure) = &member.cluster.failure
                && is_newest(failure.revisions.get(name))
            {
                standing.withdrawn.push((member.id, &failure.message));
            }
            standing.changing.extend(member.is_changing(now).then_some(member.id));
        }
        standing
    }

    /// Once it runs somewhere, a failed trial is that Cluster's own trouble, such as a missing Secret.
    pub fn is_halted(&self) -> bool {
        !self.failing.is_empty() || (!self.is_proven && !self.withdrawn.is_empty())
    }

    fn has_room_for(&self, cluster: &ObjectId, most: i32) -> bool {
        let most = if self.is_proven { most.unsigned_abs() as usize } else { 1 };
        !self.is_halted() && self.changing.iter().filter(|other| **other != cluster).count() < most
    }
}

/// The next thing to do. The Clusters in `skipped` get no step, but still count.
pub fn next_step(state: &State, skipped: &HashSet<ObjectId>, now: Timestamp) -> Option<(ObjectId, Step)> {
    let members = Member::all(state);
    let mut waiting = Vec::new();
    for member in members.iter().filter(|member| !skipped.contains(member.id)) {
        let deletion =
            || member.stuck_pod().map(|(name, pod)| Step::DeletePod(name.into(), pod.clone().into()));
        // A switchover comes second, since it may have to wait for a replica and must not hold up a mended sidecar.
        match (need(member, now), rescue(member, now).map(Step::Rescue).or_else(deletion)) {
            (Some(Need::Now(step)), _) | (_, Some(step)) => return Some((member.id.clone(), step)),
            (Some(Need::Turn(trial)), None) => waiting.push((member, trial)),
            (None, None) => {}
        }
    }
    // A trial costs a Cluster with one instance its service, and says little on one that is unwell.
    waiting.sort_by_key(|(member, _)| (!member.is_healthy(), member.instances.len() == 1));
    let mut standings = HashMap::new();
    let mut has_room = |member: &Member, name: &String| {
        let most = state.definition(name).map_or(1, |definition| definition.rollout.max_concurrent_clusters);
        let standing =
            standings.entry(name.clone()).or_insert_with(|| Standing::of(state, &members, name, now));
        standing.has_room_for(member.id, most)
    };
    let (member, trial) = waiting.into_iter().find(|(member, trial)| {
        let wanted = revisions(&trial.sidecars);
        let names: BTreeSet<&String> = wanted.keys().chain(member.current.keys()).collect();
        names.into_iter().all(|name| wanted.get(name) == member.current.get(name) || has_room(member, name))
    })?;
    Some((member.id.clone(), Step::StartTrial(trial)))
}

fn need(member: &Member, now: Timestamp) -> Option<Need> {
    let cluster = member.cluster;
    if cluster.names.is_empty() {
        let has_annotations = cluster.assignment.is_some() || cluster.failure.is_some();
        // An invalid entry may have lost its names to a slip of the pen.
        return (has_annotations && cluster.entry != Entry::Invalid).then_some(Need::Now(Step::Unassign));
    }
    let Some(assignment) = &cluster.assignment else { return first_assignment(member).map(Need::Now) };
    if let Some(trial) = &assignment.trial {
        return judge(member, trial, now).map(Need::Now);
    }
    let wanted = member.wanted.as_ref().ok()?;
    if let Some(failure) = &cluster.failure {
        let is_replaced = |uid: &String| member.is_healthy() && member.pods().all(|(_, pod)| pod.uid != *uid);
        let is_outdated =
            failure.revisions != revisions(wanted) || failure.pod.as_ref().is_some_and(is_replaced);
        return is_outdated.then_some(Need::Now(Step::ForgetFailure));
    }
    let may_change = matches!(cluster.entry, Entry::On(_)) && !cluster.is_paused;
    may_change.then(|| change(member, assignment, wanted)).flatten()
}

/// For a Cluster that got past admission without one.
fn first_assignment(member: &Member) -> Option<Step> {
    let runs_without = !member.cluster.primary.is_empty()
        && member.pods().all(|(_, pod)| pod.injected.definitions.is_empty());
    if runs_without {
        Some(Step::Adopt(Sidecars::new()))
    } else {
        member.wanted.clone().ok().map(Step::Adopt)
    }
}

fn change(member: &Member, assignment: &Assignment, wanted: &Sidecars) -> Option<Need> {
    if *wanted == assignment.sidecars {
        return None;
    }
    let primary = &member.cluster.primary;
    // Whoever deletes a failing primary must get the mended sidecar in its place.
    if primary.is_empty() || member.failing().any(|name| name == primary) {
        return Some(Need::Now(Step::Adopt(wanted.clone())));
    }
    if !member.is_reconciled() {
        return None;
    }
    let trial_on = |names: Vec<&str>| {
        let instances: Vec<String> = names.into_iter().map(String::from).collect();
        (!instances.is_empty()).then(|| Trial { instances, sidecars: wanted.clone() })
    };
    if member.is_healthy() {
        let replica = member.pods().map(|(name, _)| name).filter(|name| name != primary).last();
        return trial_on(vec![replica.unwrap_or(primary)]).map(Need::Turn);
    }
    // The change may be the cure for the instances that are down, and they have nothing to lose.
    let is_failing_over =
        !member.has_ready_primary() && member.pods().any(|(_, pod)| pod.ready_since.is_some());
    let down = member.instances.iter().filter(|(_, pod)| pod.is_none_or(|pod| pod.is_held_back));
    let trial = trial_on(down.map(|(name, _)| *name).collect()).filter(|_| !is_failing_over)?;
    Some(if member.failing().next().is_some() {
        Need::Now(Step::StartTrial(trial))
    } else {
        Need::Turn(trial)
    })
}

fn judge(member: &Member, trial: &Trial, now: Timestamp) -> Option<Step> {
    let (cluster, tried) = (member.cluster, revisions(&trial.sidecars));
    let with_it = |name: &str| member.pod(name).filter(|pod| pod.injected.definitions == tried);
    // After a switchover, going on would try it on the primary.
    let is_misplaced = |name: &String| {
        let serves = *name == cluster.primary && member.instances.len() > 1 && member.has_ready_primary();
        !cluster.instances.contains(name) || (serves && with_it(name).is_none())
    };
    if member.wanted.as_ref() != Ok(&trial.sidecars) || trial.instances.iter().any(is_misplaced) {
        return Some(Step::Abandon);
    }
    let failure = |name: &String| Some(format!("{name}: {}", with_it(name)?.failure.as_ref()?));
    if let Some(failure) = trial.instances.iter().find_map(failure) {
        return Some(Step::Fail(failure));
    }
    let is_unsettled = |name: &&String| {
        let ready_since = with_it(name).and_then(|pod| pod.ready_since);
        ready_since.is_none_or(|since| now.duration_since(since) < member.settle)
    };
    let Some(unsettled) = trial.instances.iter().find(is_unsettled) else { return Some(Step::Promote) };
    // The old pod may take long to stop, which is no fault of the change.
    let allowed = member.deadline + member.settle;
    let is_late =
        with_it(unsettled).is_some_and(|pod| member.age(now).min(now.duration_since(pod.created)) >= allowed);
    if !is_late && member.age(now) < allowed + cluster.stop_delay {
        None
    } else if member.is_reconciled() && cluster.entry != Entry::Off {
        let (settle, deadline) = (member.settle.as_secs(), member.deadline.as_secs());
        Some(Step::Fail(format!(
            "{unsettled}: did not become ready within {deadline} s and stay so for {settle} s"
        )))
    } else {
        Some(Step::Abandon)
    }
}

impl Step {
    /// The assignment that the step leaves, if it changes that.
    pub fn assignment(&self, earlier: Option<&Assignment>, now: Timestamp) -> Option<Assignment> {
        let (sidecars, trial) = match self {
            Self::Adopt(sidecars) => (sidecars, None),
            Self::StartTrial(trial) => (&earlier?.sidecars, Some(trial.clone())),
            Self::Promote => (&earlier?.trial.as_ref()?.sidecars, None),
            Self::Fail(_) | Self::Abandon => (&earlier?.sidecars, None),
            Self::ForgetFailure | Self::Unassign | Self::DeletePod(..) | Self::Rescue(_) => return None,
        };
        Some(Assignment { trial, since: Some(now), ..Assignment::following(earlier, sidecars.clone()) })
    }
}

#[cfg(test)]
mod tests;
