//! Leader election on a Lease.
//!
//! No clocks are compared between machines. A standby waits the Lease's whole duration from when it saw
//! the last change, and the leader stops two thirds of that after it sent the last one.

use std::{
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::{
    api::{coordination::v1::Lease, core::v1::Secret},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use serde_json::{Value, json};

use super::{
    client::Client,
    discovery::Resource,
    dynamic_api::DynamicApi,
    error::{ApiError, Class},
    informer::Single,
    leadership::{Deadline, Leadership},
};
use crate::{
    telemetry::probes::Part,
    util::{digest::Digest, json::Json},
};

const NAME: &str = "mainstay";
/// Bounds the wait for a holder that an edit has made up.
const LONGEST: Duration = Duration::from_secs(300);
const HANDED_OVER: Duration = Duration::from_secs(1);
const RESIGN_TIMEOUT: Duration = Duration::from_secs(2);

/// Only one process at a time can listen on an address in one network namespace of one running kernel.
/// So a process that finds its own identity in the Lease knows that its predecessor is dead.
pub fn identity(listening_on: SocketAddr) -> String {
    let kernel = |name: &str| std::fs::read_to_string(format!("/proc/sys/kernel/{name}"));
    let place = kernel("random/boot_id")
        .and_then(|boot| Ok(format!("{boot}{:?}", std::fs::read_link("/proc/self/ns/net")?)));
    let place = place.unwrap_or_else(|_| uuid::Uuid::new_v4().to_string());
    let host = std::env::var("POD_NAME").or_else(|_| kernel("hostname")).unwrap_or_default();
    format!("{}_{}", host.trim(), Digest::of([place, listening_on.to_string()]))
}

/// What one replica knows of the Lease.
struct ObservedLease {
    identity: String,
    duration: Duration,
    /// Null while it does not exist.
    lease: Value,
    /// Until then some other replica may be writing.
    taken_until: Option<Instant>,
}

impl ObservedLease {
    fn holder(&self) -> &str {
        self.lease["spec"]["holderIdentity"].text()
    }

    fn see(&mut self, lease: Value, now: Instant) {
        if lease == self.lease {
            return;
        }
        self.lease = lease;
        let stated = Duration::from_secs(self.lease["spec"]["leaseDurationSeconds"].as_u64().unwrap_or(0));
        self.taken_until = match self.holder() {
            // Deleting the Lease does not stop its holder.
            _ if self.lease.is_null() => self.taken_until.map(|time| time.max(now + self.duration)),
            holder if holder == self.identity => None,
            // Nor does clearing its name. Only the holder's own handover also shortens the duration.
            "" if stated == HANDED_OVER => None,
            _ => Some(now + stated.min(LONGEST).max(self.duration)),
        };
    }

    /// The Lease as this replica would write it; its resource version is the precondition.
    fn claim(&self, now: jiff::Timestamp) -> Value {
        let mut spec = json!({"holderIdentity": self.identity, "leaseDurationSeconds": self.duration.as_secs(), "renewTime": MicroTime(now)});
        let (before, is_renewal) = (&self.lease["spec"], self.holder() == self.identity);
        let transitions =
            before["leaseTransitions"].as_i64().map_or(0, |count| count + i64::from(!is_renewal));
        spec.set(&["leaseTransitions"], transitions.min(i32::MAX.into()).into());
        spec.set(
            &["acquireTime"],
            if is_renewal { before["acquireTime"].clone() } else { json!(MicroTime(now)) },
        );
        json!({"metadata": {"name": NAME, "resourceVersion": self.lease["metadata"]["resourceVersion"]}, "spec": spec})
    }
}

pub struct Elector {
    client: Client,
    namespace: String,
    leadership: Arc<Leadership>,
    observed: ObservedLease,
    /// The label of Secrets that only a leader writes. If some exist and the Lease does not, it was deleted.
    traces: Option<&'static str>,
}

impl Elector {
    /// How long one request may take, so that a failed renewal leaves time for another.
    pub fn request_timeout(duration: Duration) -> Duration {
        duration / 4
    }

    pub fn new(
        client: Client,
        namespace: String,
        leadership: Arc<Leadership>,
        identity: String,
        duration: Duration,
        traces: Option<&'static str>,
    ) -> Self {
        Self {
            client,
            namespace,
            leadership,
            traces,
            observed: ObservedLease { identity, duration, lease: Value::Null, taken_until: None },
        }
    }

    fn leases(&self) -> DynamicApi {
        self.client.api(&Resource::of::<Lease>(), &self.namespace)
    }

    /// Never returns.
    pub async fn run(&mut self, readiness: Part) {
        let mut watched = Single::watch(&self.client, Resource::of::<Lease>(), &self.namespace, NAME);
        let (leadership, duration) = (self.leadership.clone(), self.observed.duration);
        let (mut due, mut is_informed) = (Instant::now(), false);
        loop {
            tokio::select! {
                () = tokio::time::sleep_until(due.into()) => {}
                () = leadership.lapse() => {}
                () = watched.changed() => {
                    // The watch only hints: it may be behind the answer to a write.
                    let seen = watched.current().unwrap_or_default();
                    let is_echo = seen["spec"]["holderIdentity"] == self.observed.identity && self.observed.holder() == self.observed.identity;
                    if is_echo || !is_informed {
                        continue;
                    } else if self.observed.taken_until.is_some() && !seen["spec"]["holderIdentity"].text().is_empty() {
                        self.observed.see(seen, Instant::now());
                        due = self.observed.taken_until.unwrap_or(due);
                        continue;
                    }
                    is_informed = false;
                }
            }
            if leadership.has_lapsed() {
                leadership.stand_by().await;
            }
            let result = tokio::select! {
                result = self.contend(&mut is_informed) => result,
                () = leadership.lapse() => Err(ApiError::new(Class::Unavailable, "no answer in time")),
            };
            due = match result {
                Ok(()) => {
                    readiness.done();
                    self.observed.taken_until.unwrap_or(Instant::now() + duration / 5)
                }
                Err(error) => {
                    is_informed = false;
                    let is_race = matches!(error.class, Class::Conflict | Class::AlreadyExists);
                    if !is_race {
                        tracing::warn!(%error, "cannot use the Lease; will try again");
                        readiness.stuck(format!("cannot use the Lease: {error}"));
                    }
                    Instant::now() + duration / if is_race { 200 } else { 20 }
                }
            };
        }
    }

    /// Takes or renews the Lease, unless another replica may hold it.
    async fn contend(&mut self, is_informed: &mut bool) -> Result<(), ApiError> {
        let leases = self.leases();
        if !*is_informed {
            let lease = leases.get(NAME).await?.unwrap_or_default();
            if let Some(label) = self.traces.filter(|_| lease.is_null())
                && self.client.api(&Resource::of::<Secret>(), &self.namespace).any_labelled(label).await?
            {
                self.observed.taken_until = Some(Instant::now() + self.observed.duration);
            }
            self.traces = None;
            self.observed.see(lease, Instant::now());
            *is_informed = true;
        }
        let is_taken = self.observed.taken_until.is_some_and(|time| Instant::now() < time);
        // With another name in the Lease, or none, someone else may have led since.
        if is_taken
            || (self.leadership.leads()
                && !self.observed.lease.is_null()
                && self.observed.holder() != self.observed.identity)
        {
            self.leadership.stand_by().await;
        }
        if is_taken {
            return Ok(());
        }
        let (deadline, claim) =
            (Deadline::after(self.observed.duration * 2 / 3), self.observed.claim(jiff::Timestamp::now()));
        let stored = if self.observed.lease.is_null() {
            self.client.creating_namespace(&self.namespace, || leases.create(&claim)).await?
        } else {
            leases.patch(NAME, &claim).await?
        };
        self.observed.see(stored, Instant::now());
        if self.leadership.has_lapsed() {
            self.leadership.stand_by().await;
        }
        if !self.leadership.leads() {
            tracing::info!(identity = self.observed.identity, "leading");
        }
        self.leadership.extend(deadline);
        Ok(())
    }

    /// Hands over at once, unless a write is still unanswered: then the Lease must run out.
    pub async fn resign(self) {
        let has_led = self.leadership.leads();
        if !self.leadership.resign(RESIGN_TIMEOUT).await || !has_led {
            return;
        }
        let leases = self.leases();
        let release = async {
            let Some(lease) = leases
                .get(NAME)
                .await?
                .filter(|lease| lease["spec"]["holderIdentity"] == self.observed.identity)
            else {
                return Ok(());
            };
            let patch = json!({"metadata": {"resourceVersion": lease["metadata"]["resourceVersion"]}, "spec": {"holderIdentity": null, "leaseDurationSeconds": HANDED_OVER.as_secs()}});
            leases.patch(NAME, &patch).await.map(drop)
        };
        if let Err(error) = release.await {
            tracing::warn!(%error, "cannot hand over; the Lease will run out");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_standby_waits_from_the_last_change_that_it_saw() {
        let (start, seconds) = (Instant::now(), Duration::from_secs);
        let mut observed = ObservedLease {
            identity: "me".into(),
            duration: seconds(15),
            lease: Value::Null,
            taken_until: None,
        };
        let held = |holder: &str, duration: u64| json!({"spec": {"holderIdentity": holder, "leaseDurationSeconds": duration}});
        for (second, lease, until) in [
            (0, Value::Null, None),
            (1, held("other", 15), Some(16)),
            (5, held("other", 15), Some(16)),
            (6, Value::Null, Some(21)),
            (7, held("other", 60), Some(67)),
            (8, held("other", 1), Some(23)),
            (9, held("other", 1 << 30), Some(309)),
            (10, held("", 15), Some(25)),
            (10, held("", 1), None),
            (11, held("me", 15), None),
        ] {
            observed.see(lease, start + seconds(second));
            assert_eq!(observed.taken_until, until.map(|until| start + seconds(until)), "at {second}");
        }
    }
}
