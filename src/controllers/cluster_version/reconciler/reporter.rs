//! Tells logs, events and metrics what a reconciler has done.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ObjectReference;

use crate::{
    api::object_id::ObjectId,
    apply::request::{Applied, ApplyRequest, ApplyResult, Outcome},
    controllers::cluster_version::{rollout::Cause, status::report},
    k8s::{
        error::ApiError,
        events::{Event, Events},
    },
    telemetry::metrics::Metrics,
    util::text::some_of,
};

pub struct Reporter {
    pub name: Arc<str>,
    pub reference: ObjectReference,
    pub events: Events,
    pub metrics: Arc<Metrics>,
}

impl Reporter {
    pub fn announce(&self, events: impl IntoIterator<Item = Event>) {
        events.into_iter().for_each(|event| self.events.publish(&self.reference, event));
    }

    pub fn stored(&self, cause: Cause) {
        match cause {
            Cause::StageEnded { seconds } => {
                self.metrics.stage_seconds.with_label_values(&[&*self.name]).observe(seconds)
            }
            Cause::RolledBack => self.metrics.rollbacks.with_label_values(&[&*self.name]).inc(),
            Cause::Requested | Cause::Recovered | Cause::Soaked | Cause::Completed | Cause::Bookkeeping => {}
        }
    }

    pub fn pruned(&self, objects: &[ObjectId]) {
        for object in objects {
            tracing::info!(%object, outcome = "pruned", "applied");
            self.metrics.applies.with_label_values(&[&*self.name, "pruned"]).inc();
        }
        self.announce(
            (!objects.is_empty())
                .then(|| Event::normal("Pruned", format!("Pruned {}", some_of(objects, 10, ", ")))),
        );
    }

    pub fn applied(&self, request: &ApplyRequest, result: &Result<Applied, ApiError>, is_complete: bool) {
        let (object, word) = (&request.manifest.id, if result.is_ok() { "success" } else { "error" });
        self.metrics.reconciles.with_label_values(&[&*self.name, word]).inc();
        match result {
            Ok(Applied::Done(done)) if request.policy.inspect => {
                self.announce(
                    report::finding(done)
                        .map(|finding| Event::warning("Drifted", format!("{object}: {finding}"))),
                );
            }
            Ok(Applied::Done(done)) => self.written(request, done, is_complete),
            Ok(Applied::Postponed(why)) => tracing::debug!(%object, why, "postponed"),
            Ok(Applied::Replacing) => tracing::debug!(%object, "deleted, to be replaced"),
            Ok(Applied::Found(uid)) => tracing::debug!(%object, uid, "found, to be deleted"),
            Ok(Applied::PodDeleted(pod)) => {
                let message = format!(
                    "Deleted the outdated pod {} of {object}, which its controller would not replace",
                    pod.name
                );
                self.announce([Event::normal("PodDeleted", message)]);
            }
            Err(error) => tracing::warn!(%object, %error, "cannot apply; will try again"),
        }
    }

    fn written(&self, request: &ApplyRequest, done: &ApplyResult, is_complete: bool) {
        let (object, outcome) = (&request.manifest.id, done.outcome.as_str());
        self.metrics.applies.with_label_values(&[&*self.name, outcome]).inc();
        // After a restart there is no baseline, yet a completed release can only have drifted.
        let is_repair = request.policy.drifted || (is_complete && !request.policy.held_before);
        if done.outcome == Outcome::Unchanged {
            tracing::debug!(%object, outcome, "applied");
        } else {
            tracing::info!(%object, outcome, "applied");
            if is_repair {
                self.metrics.repairs.with_label_values(&[&*self.name]).inc();
            }
        }
        self.announce(
            done.lost_fields
                .as_ref()
                .map(|fields| Event::warning("FieldsDropped", format!("{object} dropped {fields}"))),
        );
        self.announce(report::events(request, done, is_repair));
    }
}
