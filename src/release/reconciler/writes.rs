//! Starts the writes that are due, and accounts for their results.

use std::time::Instant;

use tracing::Instrument;

use super::Reconciler;
use crate::{
    api::cluster_version::CRD_SCHEMA_CHECK,
    cluster::{
        error::{ApiError, Class},
        events::Note,
    },
    release::{
        holdings::Ticket,
        inventory::Phase,
        status::report,
        write::{
            order::{Mode, Outcome, Written},
            write,
        },
    },
};

impl Reconciler {
    pub(super) fn start_writes(&mut self) {
        let Some(inventory) = &self.inventory else { return };
        for ticket in self.holdings.due(&inventory.progress, Instant::now()) {
            let context = self.context.clone();
            let work = async move {
                let _timer = context
                    .metrics
                    .reconcile_seconds
                    .with_label_values(&[&*ticket.order.release])
                    .start_timer();
                let mode = if ticket.order.plan.inspect { Mode::Preview } else { Mode::Write };
                let result = write(&context.applier, &ticket.order, mode).await;
                (ticket, result)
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
            let note = report::waiver(&newest.version, check);
            self.announce(note);
        }
    }

    pub(super) fn finish_write(&mut self, (ticket, mut result): (Ticket, Result<Written, ApiError>)) {
        if let Err(error) = &mut result
            && !ticket.order.plan.inspect
            && self.blame(error)
        {
            // It is about to be cured, so it is no reason to call a person.
            error.class = Class::ServerFault;
        }
        self.holdings.finish(&ticket, &result, Instant::now());
        let (order, metrics) = (&ticket.order, self.context.metrics.clone());
        let object = &order.manifest.id;
        metrics
            .reconciles
            .with_label_values(&[&*self.release, if result.is_ok() { "success" } else { "error" }])
            .inc();
        match result {
            Ok(Written::Done(done)) if order.plan.inspect => {
                if let Some(finding) = report::finding(&done) {
                    self.announce(Note::warning("Drifted", format!("{object}: {finding}")));
                }
            }
            Ok(Written::Done(done)) => {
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
                let is_repair = order.plan.drifted || (is_complete && !order.plan.held_before);
                if is_repair && done.outcome != Outcome::Unchanged {
                    metrics.repairs.with_label_values(&[&*self.release]).inc();
                }
                if let Some(fields) = &done.lost_fields {
                    self.record_waiver(CRD_SCHEMA_CHECK);
                    self.announce(Note::warning("FieldsDropped", format!("{object} dropped {fields}")));
                }
                report::notes(order, &done, is_repair).into_iter().for_each(|note| self.announce(note));
            }
            Ok(Written::Postponed(why)) => tracing::debug!(%object, why, "postponed"),
            Ok(Written::Replacing) => tracing::debug!(%object, "deleted, to be replaced"),
            Err(error) => tracing::warn!(%object, %error, "cannot apply; will try again"),
        }
    }
}
