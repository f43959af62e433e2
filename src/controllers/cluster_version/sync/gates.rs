//! Gives each object's health gate what it asks for, and says which shut gates a rollout need not wait at.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use super::{
    blocker::{Blocker, BlockerReason},
    blockers::Blocked,
    object_state::{Action, Decision, GateInputs, Inputs, ObjectState},
};
use crate::{
    api::{cluster_version::ClusterVersionSpec, object_id::ObjectId},
    apply::health::{Need, Observed, warning::FAILED_CREATE},
    controllers::cluster_version::{
        cache::{Detail, Observer},
        context::Context,
        inventory::{Inventory, Phase, Progress, succession::Succession},
    },
    k8s::discovery::Resource,
    manifest::{Manifest, health_checks::Rules},
};

pub struct Gates {
    context: Arc<Context>,
    settle: Duration,
    rules: Rules,
    /// For the objects whose gates look at pods or other Services.
    observers: HashMap<ObjectId, Observer>,
    /// For a workload, the nodes of its pods that are not Ready.
    pub lost_nodes: BTreeMap<ObjectId, BTreeSet<Box<str>>>,
    /// What workloads have newly said of why their pods cannot be created or placed.
    pub pod_refusals: Vec<(Arc<Manifest>, String)>,
}

impl Gates {
    pub fn new(context: Arc<Context>) -> Self {
        let (settle, rules, observers, lost_nodes, pod_refusals) = Default::default();
        Self { context, settle, rules, observers, lost_nodes, pod_refusals }
    }

    pub fn follow(
        &mut self,
        inventory: &Inventory,
        spec: &ClusterVersionSpec,
        succession: Option<&Succession>,
    ) {
        self.settle = spec.settle().max(succession.map(|succession| succession.settle).unwrap_or_default());
        self.rules = Rules::of(spec.health_checks.iter().chain(&inventory.progress.health_checks));
    }

    pub fn detail(&self, manifest: &Manifest) -> Detail {
        Detail::of(&self.rules, manifest)
    }

    pub fn observing(&self) -> impl Iterator<Item = &ObjectId> {
        self.observers.keys()
    }

    /// The object's watches end, unless they are handed to `decide` and its gate still needs them.
    pub fn forget(&mut self, id: &ObjectId) -> Option<Observer> {
        self.lost_nodes.remove(id);
        self.observers.remove(id)
    }

    pub fn decide(
        &mut self,
        state: &ObjectState,
        inputs: Inputs,
        resource: &Resource,
        observer: Option<Observer>,
    ) -> Decision {
        let id = &state.manifest.id;
        let gate = GateInputs {
            rule: self.rules.find(id.group_kind()),
            has_status: self.context.discovery.latest().has_status(resource),
            settle: self.settle,
            ..inputs.gate
        };
        let inputs = Inputs { gate, ..inputs };
        let Some((need, live)) = state.need(&inputs).zip(inputs.live) else { return state.decide(&inputs) };
        let observer = self.observers.entry(id.clone()).or_insert(observer.unwrap_or_default());
        let mut observed = self.context.cache.health_watches.observe(
            observer,
            need,
            id,
            || state.manifest.object(),
            &live.uid,
        );
        let pods = observed.iter().flat_map(|observed| &observed.pods);
        for (pod, _) in pods.filter(|(pod, lost_at)| lost_at.is_some() && !pod.has_ended) {
            self.lost_nodes.entry(id.clone()).or_default().insert(pod.node.clone());
        }
        let decide = |observed: Option<&Observed>| {
            state.decide(&Inputs { gate: GateInputs { observed, ..gate }, ..inputs })
        };
        let mut decision = decide(observed.as_ref().ok());
        // One that only settles has nothing to explain.
        let is_waiting = decision.wake_at.is_none()
            && decision.blocker.as_ref().is_some_and(|blocker| blocker.reason.is_about_health());
        if let Some(observed) = observed.as_mut().ok().filter(|_| is_waiting && need == Need::Pods) {
            self.context.cache.health_watches.add_warnings(observer, observed, id.namespace(), &live.uid);
            if !observed.warnings.is_empty() {
                decision = decide(Some(observed));
            }
        }
        // A repair never waits for a list. The record of a failed Job does, as it is to name the cause.
        match (&observed, &decision.action) {
            (Err(None), Some(Action::Record(_))) => Decision { action: None, ..decision },
            (Err(Some(error)), None) => {
                let subject = if need == Need::Pods { "its pods and their nodes" } else { "other Services" };
                let why = format!("{subject} cannot be watched: {error}");
                Decision { blocker: Some(BlockerReason::MissingPrerequisite.because(why)), ..decision }
            }
            _ => decision,
        }
    }

    pub fn note_pod_refusal(
        &mut self,
        manifest: &Arc<Manifest>,
        blocker: Option<&Blocker>,
        before: Option<&Blocked>,
    ) {
        let Some(Blocker { message, .. }) = blocker else { return };
        let is_news = before.is_none_or(|before| before.blocker.message != *message);
        let refusal =
            [FAILED_CREATE, "Unschedulable: "].into_iter().find_map(|sign| message.split_once(sign));
        self.pod_refusals
            .extend(refusal.filter(|_| is_news).map(|(_, refusal)| (manifest.clone(), refusal.into())));
    }
}

/// A rollback waits only for what its present stage changes, and no rollout for what was unhealthy before it.
pub fn excuse(blocker: Blocker, id: &ObjectId, is_changed: bool, progress: &Progress) -> Blocker {
    let is_excused = progress.phase != Phase::Completed
        && !is_changed
        && (progress.is_rollback() || progress.unhealthy_before.contains(id));
    match blocker.reason {
        _ if !is_excused || !blocker.shuts_gate => blocker,
        BlockerReason::Applying => blocker,
        reason if reason.is_trouble() => {
            Blocker { shuts_gate: false, ..BlockerReason::NotAwaited.because(blocker.message) }
        }
        _ => Blocker { shuts_gate: false, ..blocker },
    }
}
