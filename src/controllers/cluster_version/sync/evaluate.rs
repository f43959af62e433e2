//! Looks at one object: gathers what `object_state` decides on, and notes what follows from the decision.

use std::{sync::Arc, time::Instant};

use jiff::Timestamp;

use super::{
    InFlight, Tracker,
    blocker::{Blocker, BlockerReason},
    gates::excuse,
    object_state::{Action, Decision, GateInputs, Inputs},
    queue::Lane,
};
use crate::{
    api::object_id::{CLUSTER_OPERATOR, ObjectId},
    apply::request::ApplyRequest,
    controllers::cluster_version::{cache::Informer, inventory::Progress},
    manifest::{Intent, prerequisites::Prerequisites},
};

impl Tracker {
    /// Returns the write that the object needs, if it needs one.
    pub(super) fn evaluate(
        &mut self,
        id: &ObjectId,
        progress: &Progress,
        now: Instant,
    ) -> Option<(InFlight, Lane)> {
        let stage_started = self.held.get(id)?.state.stage_started;
        if self.queue.is_running(id) {
            if stage_started {
                self.blockers.await_write(id, now, Timestamp::now());
            }
            return None;
        }
        self.unserved.remove(id);
        self.not_upgradeable.remove(id);
        self.foreign_keys.remove(id);
        self.left.remove(id);
        let observer = self.gates.forget(id);
        let (mut decision, usable);
        let mut in_flight = None;
        match self.informer(id, progress) {
            Err(blocker) => {
                (usable, decision) = (blocker.is_none(), Decision { blocker, ..Decision::default() })
            }
            Ok((informer, lists)) => {
                let entry = informer.entry(id);
                let live = entry.as_ref().filter(|entry| !entry.gone).map(|entry| &entry.cached);
                let ignored_fields = self.overrides.ignored_fields(id);
                if let Some(live) = live.filter(|_| self.baselines.has_inherited()) {
                    let claim = |seal| self.baselines.claim(seal);
                    self.held.get_mut(id)?.state.resume(live, ignored_fields, progress, claim);
                }
                let state = &self.held.get(id)?.state;
                self.not_upgradeable
                    .extend(live.and_then(|live| Some((id.clone(), live.not_upgradeable.clone()?))));
                if state.manifest.intent == Intent::Hold {
                    self.foreign_keys
                        .extend(live.and_then(|live| Some((id.clone(), live.foreign_keys.clone()?))));
                    self.left
                        .extend(state.retention().map(|retention| (id.clone(), retention.reason.clone())));
                }
                let inputs = Inputs {
                    waives_schema: self.waives_schema,
                    mode: self.mode,
                    live: live.map(Arc::as_ref),
                    last_seen: entry.as_ref().map(|entry| &*entry.cached),
                    ignored_fields,
                    progress,
                    gate: GateInputs {
                        was_unhealthy: self.blockers.troubled_since(id).is_some(),
                        ..GateInputs::default()
                    },
                    now,
                };
                decision = self.gates.decide(state, inputs, &informer.resource, observer);
                usable = !Prerequisites::is_one(id) || state.is_usable(&inputs);
                let (manifest, retrying) = (state.manifest.clone(), state.is_retrying());
                match decision.action.take() {
                    Some(Action::Record(run)) => drop(self.unstored.ended.insert(id.clone(), run)),
                    Some(Action::RecordUid(uid)) => drop(self.unstored.found.insert(id.clone(), uid)),
                    Some(Action::Spend) => {
                        drop(self.unstored.spent.insert(id.clone(), state.retention().cloned()))
                    }
                    Some(Action::Write(_))
                        if manifest.intent != Intent::Delete
                            && self.context.owners.may_be_taken(&self.name, id) =>
                    {
                        self.owner_unknown.insert(id.clone());
                        let why = "waits until it is known that no other ClusterVersion has it";
                        decision = Decision::blocked(BlockerReason::Applying.because(why));
                    }
                    Some(Action::Write(policy)) => match self.awaited(id) {
                        Some(waiting) => decision = Decision::blocked(waiting),
                        None => {
                            let lane = if retrying {
                                Lane::Retry
                            } else if policy.drifted {
                                Lane::Repair
                            } else {
                                Lane::Rollout
                            };
                            let (release, resource) = (self.name.clone(), informer.resource.clone());
                            let request = ApplyRequest {
                                release,
                                manifest,
                                resource,
                                live: live.cloned(),
                                seen: None,
                                policy,
                                deleter: None,
                                release_facts: self.facts.clone(),
                            };
                            in_flight =
                                Some((InFlight { request, informer, lists, serial: progress.serial }, lane));
                        }
                    },
                    None => {}
                }
            }
        }
        let held = self.held.get_mut(id)?;
        if in_flight.is_none() && decision.wake_at.is_none() {
            held.state.recover();
        }
        if !std::mem::replace(&mut held.usable, usable) && usable {
            self.dirty.extend(self.dependents.remove(id).unwrap_or_default());
        }
        if let Some(earlier) = std::mem::replace(&mut held.wake_at, decision.wake_at) {
            self.timers.remove(&(earlier, id.clone()));
        }
        self.timers.extend(decision.wake_at.map(|time| (time, id.clone())));
        if progress.unwritten.contains(id) && held.state.is_written() {
            self.unstored.written.insert(id.clone());
        }
        let is_changed = held.state.changed;
        let blocker = decision.blocker.filter(|_| stage_started);
        self.gates.note_pod_refusal(&held.state.manifest, blocker.as_ref(), self.blockers.current.get(id));
        let blocker = blocker.map(|blocker| excuse(blocker, id, is_changed, progress));
        self.blockers.set(id, blocker, now, Timestamp::now());
        in_flight
    }

    /// The object's synced informer, or what to report while the object cannot be looked at.
    fn informer(
        &mut self,
        id: &ObjectId,
        progress: &Progress,
    ) -> Result<(Arc<Informer>, u64), Option<Blocker>> {
        let missing = |why: String| Some(BlockerReason::MissingPrerequisite.because(why));
        let held = self.held.get_mut(id).ok_or(None)?;
        if self.overrides.is_unmanaged(id) || held.state.is_inert(progress) {
            held.informer = None;
            // Otherwise holding a workload that fails would complete its release.
            let is_awaited = self.overrides.is_on_hold(id) && held.state.changed && !progress.is_rollback();
            return Err(
                is_awaited.then(|| BlockerReason::Paused.because("is on hold, and this stage changes it"))
            );
        }
        // The guards keep another release's object from a delete manifest.
        if let Some(other_owner) = self
            .context
            .owners
            .other_owner(&self.name, id)
            .filter(|_| held.state.manifest.intent != Intent::Delete)
        {
            let why = format!(
                "belongs to ClusterVersion {other_owner}, and ClusterVersion {} claims it too",
                self.name
            );
            return Err(Some(BlockerReason::OwnershipConflict.because(why)));
        }
        let manifest = held.state.manifest.clone();
        let informer = match &held.informer {
            Some(informer) => informer.clone(),
            None => {
                let (mapper, kind) = (self.context.discovery.latest(), id.group_kind());
                let deleting = manifest.intent == Intent::Delete;
                let resource = mapper
                    .find(kind, &manifest.version)
                    .or_else(|| mapper.preferred(kind).filter(|_| deleting));
                let Some(resource) = resource else {
                    let is_optional =
                        deleting || (id.is(CLUSTER_OPERATOR) && self.prerequisites.definition(id).is_none());
                    if is_optional && !mapper.is_stale(kind.0) {
                        return Err(None);
                    }
                    return Err(self.awaited(id).or_else(|| {
                        self.unserved.insert(id.clone());
                        missing(format!("the API server does not serve {}", manifest.served_as()))
                    }));
                };
                if resource.namespaced == id.namespace().is_empty() {
                    self.unstored.scopes.insert(id.clone(), resource.namespaced);
                    return Err(Some(
                        BlockerReason::Applying
                            .because("is being placed, now that its kind's scope is known"),
                    ));
                }
                held.informer
                    .insert(self.context.cache.labelled(resource, self.gates.detail(&manifest)))
                    .clone()
            }
        };
        match informer.lists() {
            Ok(lists) => Ok((informer, lists)),
            Err(Some(error)) => Err(missing(format!("its kind cannot be watched: {error}"))),
            Err(None) => Err(Some(BlockerReason::Applying.because("its kind is being listed"))),
        }
    }

    /// What its write waits for. If that is its Namespace or CRD, arranges to be woken when that is usable.
    fn awaited(&mut self, id: &ObjectId) -> Option<Blocker> {
        if let Some((_, why)) = self.held_back.as_ref().filter(|(held_back, _)| held_back == id) {
            return Some(BlockerReason::MissingPrerequisite.because(why));
        }
        let needed = self
            .prerequisites
            .needed_by(id)
            .find(|needed| self.held.get(*needed).is_some_and(|held| !held.usable))?;
        self.dependents.entry(needed.clone()).or_default().insert(id.clone());
        // While the prerequisite is merely being written, so is this object.
        let is_stuck = self
            .blockers
            .current
            .get(needed)
            .is_some_and(|blocked| blocked.blocker.reason != BlockerReason::Applying);
        let reason = if is_stuck { BlockerReason::MissingPrerequisite } else { BlockerReason::Applying };
        Some(reason.because(format!("waits for {needed}")))
    }
}
