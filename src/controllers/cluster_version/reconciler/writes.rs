//! Starts the writes that are due, and accounts for their results.

use std::time::Instant;

use tracing::Instrument;

use super::Reconciler;
use crate::{
    api::cluster_version::CRD_SCHEMA_CHECK,
    apply::{
        request::{Applied, Mode, Outcome},
        server_side::apply,
    },
    controllers::cluster_version::{inventory::Phase, status::report, sync::InFlight},
    k8s::{
        error::{ApiError, Class},
        events::Event,
    },
};

impl Reconciler {
    pub(super) fn start_writes(&mut self) {
        let Some(inventory) = &self.inventory else { return };
        for in_flight in self.tracker.due(&inventory.progress, Instant::now()) {
            let context = self.context.clone();
            let work = async move {
                let _timer = context
                    .metrics
                    .reconcile_seconds
                    .with_label_values(&[&*in_flight.request.release])
                    .start_timer();
                let mode = if in_flight.request.policy.inspect { Mode::Diff } else { Mode::Apply };
                let result = apply(&context.applier, &in_flight.request, mode).await;
                (in_flight, result)
            };
            self.writes.spawn(work.in_current_span());
        }
    }

    /// For a waiver that was not needed yet when the release was accepted. The next step stores it.
    fn record_waiver(&mut self, check: &str) {
        if let Some(newest) =
            self.history.first_mut().filter(|newest| !newest.waived.iter().any(|known| known == check))
        {
            newest.waived.push(check.into());
            let event = report::waiver(&newest.version, check);
            self.announce(event);
        }
    }

    pub(super) fn finish_write(&mut self, (in_flight, mut result): (InFlight, Result<Applied, ApiError>)) {
        if let Err(error) = &mut result
            && !in_flight.request.policy.inspect
            && self.blame(error)
        {
            // It is about to be cured, so it is no reason to call a person.
            error.class = Class::ServerFault;
        }
        self.tracker.finish(&in_flight, &result, Instant::now());
        let (request, metrics) = (&in_flight.request, self.context.metrics.clone());
        let object = &request.manifest.id;
        metrics
            .reconciles
            .with_label_values(&[&*self.release, if result.is_ok() { "success" } else { "error" }])
            .inc();
        match result {
            Ok(Applied::Done(done)) if request.policy.inspect => {
                if let Some(finding) = report::finding(&done) {
                    self.announce(Event::warning("Drifted", format!("{object}: {finding}")));
                }
            }
            Ok(Applied::Done(done)) => {
                let outcome = done.outcome.as_str();
                metrics.applies.with_label_values(&[&*self.release, outcome]).inc();
                if done.outcome == Outcome::Unchanged {
                    tracing::debug!(%object, outcome, "applied");
                } else {
                    tracing::info!(%object, outcome, "applied");
                }
                // After a restart there is no baseline, yet a completed release can only have drifted.
                let is_complete = self
                    .inventory
                    .as_ref()
                    .is_some_and(|inventory| inventory.progress.phase == Phase::Completed);
                let is_repair = request.policy.drifted || (is_complete && !request.policy.held_before);
                if is_repair && done.outcome != Outcome::Unchanged {
                    metrics.repairs.with_label_values(&[&*self.release]).inc();
                }
                if let Some(fields) = &done.lost_fields {
                    self.record_waiver(CRD_SCHEMA_CHECK);
                    self.announce(Event::warning("FieldsDropped", format!("{object} dropped {fields}")));
                }
                report::events(request, &done, is_repair).into_iter().for_each(|event| self.announce(event));
            }
            Ok(Applied::Postponed(why)) => tracing::debug!(%object, why, "postponed"),
            Ok(Applied::Found(_)) => {}
            Ok(Applied::Replacing) => tracing::debug!(%object, "deleted, to be replaced"),
            Err(error) => tracing::warn!(%object, %error, "cannot apply; will try again"),
        }
    }
}
