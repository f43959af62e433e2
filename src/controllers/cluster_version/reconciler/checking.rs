//! Starts the check of the spec's request or of an automatic update, and acts on its result.

use std::time::Instant;

use jiff::Timestamp;
use kube::{Resource, ResourceExt};

use super::{Reconciler, prune_task::PruneTask, updater::Updater};
use crate::{
    api::version::Version,
    controllers::cluster_version::{
        acceptance::{
            self, Checked, given_up,
            machine::{self, Acceptance},
            rejection::{Rejection, RejectionReason},
            request::{self, UpdateRequest},
            rollback_values,
        },
        auto_update::{self, Due, Facts, Request},
        inventory::{Findings, Phase, Release},
        rollout::{self, Confirmation},
        soak,
    },
    source::channel::Offer,
    util::task::Task,
};

impl Reconciler {
    /// What the spec asks for, given how far `autoUpdate` has got.
    pub(super) fn request(&self) -> Request {
        let (asked, held) = (&self.object.spec.desired_update, self.inventory.as_ref());
        // With the inventory lost, an old `force` would look new.
        let is_forced = held.is_some() && request::is_forced(asked, self.generation(), held);
        Request::of(asked, self.object.annotations(), &self.history, is_forced)
    }

    pub(super) fn check_anew(&mut self) {
        (self.acceptance, self.check, self.prune_task) =
            (Acceptance::of(&self.object.spec), Task::idle(), PruneTask::new());
        self.updater = Updater::of(&self.object.spec);
    }

    /// A check needs the inventory as it is stored, and the channel may have the image or know of a risk.
    pub(super) fn start_due_check(&mut self, now: Instant) {
        if self.updater.has_unchecked_values && self.acceptance.verdict().is_some_and(Result::is_ok) {
            self.check_anew();
        }
        self.update_outlook();
        if self.updater.outlook.due == Some(Due::Request) {
            self.tell_acceptance(machine::Event::WindowOpened);
        }
        if !self.storage.is_idle() || !self.check.is_idle() || !self.values.is_informed() {
            return;
        }
        if self.acceptance.is_due(now) {
            let needs_channel =
                request::needs_channel(&self.request().update, self.inventory.as_ref(), &self.history);
            if !needs_channel || self.channel.is_consulted(now) {
                self.tell_acceptance(machine::Event::MayCheck);
            }
        } else if matches!(self.updater.outlook.due, Some(Due::Update(_)))
            && self.storage.is_ready(now)
            && self.channel.is_fresh(now)
        {
            // The answer may be newer than the outlook.
            self.updater.is_stale = true;
            self.update_outlook();
            if let Some(Due::Update(release)) = self.updater.outlook.due.clone() {
                self.updater.checking = Some(release.version.clone());
                self.start_check(Request::in_place_of(
                    &self.object.spec.desired_update,
                    &release.version,
                    &release.image,
                ));
            }
        }
    }

    fn update_outlook(&mut self) {
        let (spec, clock) = (&self.object.spec, Timestamp::now());
        if self.updater.is_outdated(clock) && (spec.auto_update.is_some() || !spec.windows.is_empty()) {
            self.updater.outlook =
                self.facts(&self.request(), &self.channel.follower.offer(), clock).outlook();
        }
        self.updater.is_stale = false;
    }

    fn facts<'a>(&'a self, request: &'a Request, offer: &'a Offer, now: Timestamp) -> Facts<'a> {
        Facts {
            spec: &self.object.spec,
            annotations: self.object.annotations(),
            windows: self.updater.windows.as_ref(),
            request: &request.update,
            verdict: self.acceptance.verdict(),
            history: &self.history,
            is_complete: self.phase() == Some(Phase::Completed),
            has_holds: self.overrides.describe_holds().next().is_some(),
            offer,
            refusals: &self.updater.refusals,
            now,
        }
    }

    pub(super) fn tell_acceptance(&mut self, event: machine::Event) {
        match self.acceptance.step(event, Instant::now()) {
            Some(machine::Effect::StartCheck) => self.start_check(self.request()),
            Some(machine::Effect::Decided) => {
                self.updater.is_stale = true;
                self.context.owners.mark_checked(&self.reporter.name, self.generation())
            }
            Some(machine::Effect::Postponed(error)) => tracing::warn!(%error, "cannot check the release yet"),
            None => {}
        }
    }

    fn start_check(&mut self, Request { update, auto_update_from }: Request) {
        let (may_start, mut spec) = (self.may_start(update.name()), self.object.spec.clone());
        let values = rollback_values::read_or_running(
            self.values.current(),
            &update,
            self.inventory.as_ref(),
            &self.history,
        );
        spec.desired_update = update;
        let request = values.map(|external_values| UpdateRequest {
            name: self.reporter.name.clone(),
            generation: self.generation(),
            created: self.object.creation_timestamp().map(|time| time.0),
            spec,
            auto_update_from,
            has_prometheus: self.channel.settings.prometheus.prometheus_url.is_some(),
            external_values,
            inventory: self.inventory.clone(),
            history: self.history.clone(),
            last_rollout: self.relevant_record(),
            updates: self.channel.follower.offer().updates,
            owner: self.object.owner_ref(&()),
            draft: None,
            waive: Vec::new(),
        });
        // A person's request may be what brings Prometheus back.
        let needs_prometheus = self.updater.checking.is_some()
            && self.object.spec.soak.as_ref().is_some_and(|soak| !soak.checks.is_empty());
        let (context, prometheus) = (self.context.clone(), self.channel.settings.prometheus.clone());
        self.check = Task::spawn(async move {
            if needs_prometheus {
                let answer =
                    soak::check_prometheus(&prometheus, context.settings.registry.ca_file.clone()).await;
                answer.map_err(|why| RejectionReason::ClusterUnavailable.because(why))?;
            }
            acceptance::check(context, request?, may_start).await
        });
    }

    pub(super) fn on_checked(&mut self, result: Result<Checked, Rejection>) {
        let update = self.updater.checking.take();
        // The window is looked at last, since a check takes time, and a fault is better known before it opens.
        let result = result.and_then(|checked| match &checked {
            Checked::Accepted { candidate, findings, .. }
                if self.must_wait(candidate, findings, update.as_ref()) =>
            {
                Err(match findings.in_place_of {
                    Some(_) => given_up::change_waits(&candidate.version),
                    None => RejectionReason::WaitingForWindow
                        .because("it passes every check, and waits for a window"),
                })
            }
            _ => Ok(checked),
        });
        match (result, update) {
            (Ok(Checked::Accepted { candidate, findings, informers, remarks }), _) => {
                (self.warm_informers, self.prune_task) = (informers, PruneTask::new());
                self.updater.has_unchecked_values = findings.leaves_values_waiting;
                self.tell_rollout(rollout::Event::Accepted {
                    release: candidate,
                    findings: &findings,
                    remarks: &remarks,
                });
                self.tell_acceptance(machine::Event::Passed { remarks });
            }
            (Ok(Checked::Recovered(inventory)), _) => {
                self.tell_rollout(rollout::Event::Recovered(inventory));
                self.tell_acceptance(machine::Event::Passed { remarks: String::new() });
            }
            // The spec's own request stands, so the release stays Ready.
            (result, Some(version)) => {
                let rejection = result
                    .err()
                    .unwrap_or(RejectionReason::LoadPayload.because("it is the release that is held"));
                if rejection.reason != RejectionReason::WaitingForWindow {
                    self.updater.refuse(version, &rejection);
                }
                self.updater.is_stale = true;
                return self.settle_owners();
            }
            (Ok(Checked::Current(origin, shaping)), None) => {
                self.tell_acceptance(machine::Event::Passed { remarks: String::new() });
                let Request { update, auto_update_from } = self.request();
                let by_hand =
                    auto_update::started_by_hand(self.object.annotations(), update.name(), Timestamp::now());
                self.tell_rollout(rollout::Event::Confirmed(Confirmation {
                    origin,
                    shaping,
                    auto_update_from,
                    is_started_by_hand: by_hand.is_some(),
                }));
            }
            (Err(rejection), None) => {
                self.settle_owners();
                self.tell_acceptance(machine::Event::Failed(rejection));
                return self.find_stopgap();
            }
        }
        // There was nothing new to store.
        if self.storage.is_idle() {
            self.settle_owners();
            self.tell_acceptance(machine::Event::Stored);
        }
    }

    fn must_wait(&self, candidate: &Release, findings: &Findings, update: Option<&Version>) -> bool {
        acceptance::needs_window(candidate, findings, self.inventory.as_ref(), &self.history)
            && !self.may_start(update.map_or(self.request().update.name(), |version| version))
    }

    /// Whether a window is open, or a person has let the release of this name start.
    fn may_start(&self, name: &str) -> bool {
        let (request, offer, clock) = (self.request(), self.channel.follower.offer(), Timestamp::now());
        self.facts(&request, &offer, clock).start(name, clock) == Some(clock)
    }
}
