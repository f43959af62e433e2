//! One Cluster with its pods, and what can be said of it without looking at the others.

use jiff::{SignedDuration, Timestamp};

use super::super::{
    assignment::{Revisions, Sidecars, revisions},
    cache::{Cluster, Entry, Phase, State},
    instance::Instance,
};
use crate::api::{object_id::ObjectId, postgres_sidecar::SidecarRollout};

pub struct Member<'a> {
    pub id: &'a ObjectId,
    pub cluster: &'a Cluster,
    /// Each instance's name, and its pod if it has one.
    pub instances: Vec<(&'a str, Option<&'a Instance>)>,
    /// What it is assigned, apart from a trial.
    pub current: Revisions,
    /// The error lists the definitions that it waits for.
    pub wanted: Result<Sidecars, Vec<String>>,
    pub settle: SignedDuration,
    pub deadline: SignedDuration,
}

impl<'a> Member<'a> {
    pub fn all(state: &'a State) -> Vec<Self> {
        state.clusters().map(|(id, cluster)| Self::of(state, id, cluster)).collect()
    }

    fn of(state: &'a State, id: &'a ObjectId, cluster: &'a Cluster) -> Self {
        let pod = |name: &str| state.instance(id.namespace(), name).filter(|pod| pod.cluster == id.name());
        let copies = cluster.assignment.as_ref().map(|assignment| &assignment.sidecars);
        let longest = |seconds: fn(SidecarRollout) -> i32| {
            let given =
                cluster.names.iter().filter_map(|name| Some(seconds(state.definition(name)?.rollout)));
            SignedDuration::from_secs(given.max().unwrap_or(seconds(SidecarRollout::default())).into())
        };
        Self {
            id,
            cluster,
            instances: cluster.instances.iter().map(|name| (name.as_str(), pod(name))).collect(),
            current: copies.map(revisions).unwrap_or_default(),
            wanted: state.resolve(&cluster.names, copies),
            settle: longest(|rollout| rollout.settle_seconds),
            deadline: longest(|rollout| rollout.progress_deadline_seconds),
        }
    }

    pub fn pods(&self) -> impl Iterator<Item = (&'a str, &'a Instance)> + '_ {
        self.instances.iter().filter_map(|(name, pod)| Some((*name, (*pod)?)))
    }

    pub fn pod(&self, name: &str) -> Option<&'a Instance> {
        self.pods().find(|(other, _)| *other == name).map(|(_, pod)| pod)
    }

    /// Whether it names the definition, and has not turned the plugin off.
    pub fn uses(&self, definition: &str) -> bool {
        self.cluster.entry != Entry::Off && self.cluster.names.iter().any(|name| name == definition)
    }

    /// Whether CloudNativePG would create a pod that is deleted.
    pub fn is_reconciled(&self) -> bool {
        !self.cluster.is_paused && self.cluster.phase != Phase::PluginError
    }

    pub fn has_ready_primary(&self) -> bool {
        !self.cluster.is_changing_primary
            && self.pod(&self.cluster.primary).is_some_and(|pod| pod.ready_since.is_some())
    }

    pub fn is_healthy(&self) -> bool {
        matches!(self.cluster.phase, Phase::Healthy | Phase::WaitingForUser)
            && self.has_ready_primary()
            && self.instances.iter().all(|(_, pod)| pod.is_some_and(|pod| pod.ready_since.is_some()))
    }

    /// The pods that have what the Cluster is assigned, and fail with it.
    pub fn failing(&self) -> impl Iterator<Item = &'a str> + '_ {
        let fails = |pod: &Instance| pod.failure.is_some() && pod.injected.definitions == self.current;
        self.pods().filter(move |(_, pod)| fails(pod)).map(|(name, _)| name)
    }

    /// How long ago the operator last changed its assignment.
    pub fn age(&self, now: Timestamp) -> SignedDuration {
        let since = self.cluster.assignment.as_ref().and_then(|assignment| assignment.since);
        since.map_or(SignedDuration::MAX, |since| now.duration_since(since))
    }

    /// Whether its instances are restarting for mainstay's sake. One that takes too long stops counting, so
    /// that a lost node does not hold up the other Clusters.
    pub fn is_changing(&self, now: Timestamp) -> bool {
        let Some(assignment) = &self.cluster.assignment else { return false };
        let has_arrived = self.cluster.phase == Phase::WaitingForUser
            || self.pods().all(|(_, pod)| pod.injected.definitions == self.current);
        assignment.trial.is_some() || (!(has_arrived && self.is_healthy()) && self.age(now) < self.deadline)
    }

    /// Whether what is to be done can change with nothing but time.
    pub fn waits_on_the_clock(&self, now: Timestamp) -> bool {
        self.is_changing(now)
            || self.cluster.bypassed.is_some()
            || self.pods().any(|(_, pod)| pod.is_crash_looping(now))
    }

    /// A pod that a sidecar keeps from being ready, although the Cluster no longer asks for that sidecar.
    /// CloudNativePG replaces only ready pods, so it would stay for ever.
    ///
    /// It is never a primary that has replicas: deleting that could promote one that is behind.
    pub fn stuck_pod(&self) -> Option<(&'a str, &'a Instance)> {
        let is_outdated = |name: &str, pod: &Instance| {
            let (parameters, definitions) = match (self.cluster.entry, &self.cluster.assignment) {
                (Entry::Off, _) => (None, Revisions::new()),
                (Entry::On(parameters), _) if self.cluster.names.is_empty() => (parameters, Revisions::new()),
                (Entry::On(parameters), Some(assignment)) => {
                    (parameters, revisions(assignment.for_instance(name)))
                }
                // The plugin would build no pod in its place.
                (Entry::On(_), None) | (Entry::Invalid, _) => return false,
            };
            pod.injected.parameters != parameters || pod.injected.definitions != definitions
        };
        let may_delete = self.is_reconciled() && (self.has_ready_primary() || self.instances.len() == 1);
        self.pods().find(|(name, pod)| may_delete && pod.is_held_back && is_outdated(name, pod))
    }
}
