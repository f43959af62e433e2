//! Leader election on a Lease.
//!
//! No clocks are compared between machines. A standby waits the Lease's whole duration from when it saw
//! the last change, and the leader stops two thirds of that after it sent the last one.

mod observed_lease;

use std::{
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::api::{coordination::v1::Lease, core::v1::Secret};
pub use observed_lease::NAME;
use observed_lease::{HANDED_OVER, Hint, ObservedLease, Step, holder};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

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

pub struct Elector {
    client: Client,
    namespace: String,
    leadership: Arc<Leadership>,
    observed: ObservedLease,
    /// The label of Secrets that only a leader writes. If some exist and the Lease does not, it was deleted.
    traces: Option<&'static str>,
    /// The write of the Lease that is under way. It outlives `run`, so that `resign` can learn its outcome.
    claim: Option<AbortOnDropHandle<Result<Lease, ApiError>>>,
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
        let observed = ObservedLease::new(identity, duration);
        Self { client, namespace, leadership, traces, observed, claim: None }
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
                    let seen = watched.current().and_then(|lease| parse(lease).ok());
                    match self.observed.hint(seen.as_ref()) {
                        _ if !is_informed => continue,
                        Hint::Ignore => continue,
                        Hint::Believe => {
                            self.observed.observe(seen, Instant::now());
                            due = self.observed.taken_until().unwrap_or(due);
                            continue;
                        }
                        Hint::ReadAgain => is_informed = false,
                    }
                }
            }
            if leadership.has_lapsed() {
                leadership.stand_by().await;
            }
            let result = tokio::select! {
                result = self.contend(&mut is_informed) => result,
                () = leadership.lapse() => Err(ApiError::new(Class::Unavailable, "no answer in time")),
            };
            self.claim = None;
            due = match result {
                Ok(()) => {
                    readiness.done();
                    self.observed.taken_until().unwrap_or(Instant::now() + duration / 5)
                }
                Err(error) => {
                    is_informed = false;
                    let is_race = error.is_stale_write();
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
        if !*is_informed {
            self.refresh().await?;
            *is_informed = true;
        }
        match self.observed.step(Instant::now()) {
            Step::StandBy => {
                self.leadership.stand_by().await;
                return Ok(());
            }
            Step::TakeOver if self.leadership.leads() => self.leadership.stand_by().await,
            Step::TakeOver | Step::Renew => {}
        }
        let deadline = Deadline::after(self.observed.duration * 2 / 3);
        let stored = self.send_claim().await?;
        self.observed.observe(Some(stored), Instant::now());
        if self.leadership.has_lapsed() {
            self.leadership.stand_by().await;
        }
        if !self.leadership.leads() {
            tracing::info!(identity = self.observed.identity, "leading");
        }
        self.leadership.extend(deadline);
        Ok(())
    }

    async fn refresh(&mut self) -> Result<(), ApiError> {
        let lease = self.read().await?;
        if let Some(label) = self.traces.filter(|_| lease.is_none())
            && self.client.api(&Resource::of::<Secret>(), &self.namespace).any_labelled(label).await?
        {
            self.observed.assume_taken(Instant::now());
        }
        self.traces = None;
        self.observed.observe(lease, Instant::now());
        Ok(())
    }

    async fn read(&self) -> Result<Option<Lease>, ApiError> {
        self.leases().get(NAME).await?.map(parse).transpose()
    }

    async fn send_claim(&mut self) -> Result<Lease, ApiError> {
        let (client, namespace, leases) = (self.client.clone(), self.namespace.clone(), self.leases());
        let (claim, exists) = (json!(self.observed.claim(jiff::Timestamp::now())), self.observed.exists());
        self.claim = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            parse(if exists {
                leases.patch(NAME, &claim).await?
            } else {
                client.creating_namespace(&namespace, || leases.create(&claim)).await?
            })
        })));
        self.claim_outcome().await
    }

    async fn claim_outcome(&mut self) -> Result<Lease, ApiError> {
        let Some(claim) = &mut self.claim else {
            return Err(ApiError::new(Class::NotFound, "no claim is under way"));
        };
        let outcome = claim.await;
        self.claim = None;
        outcome.map_err(|error| ApiError::unanswered(&error))?
    }

    /// Hands over at once, unless a write is still unanswered: then the Lease must run out.
    pub async fn resign(mut self) {
        let has_led = self.leadership.leads();
        if !self.leadership.resign(RESIGN_TIMEOUT).await {
            return;
        }
        // When all replicas stop together, a standby may be taking the Lease that the leader has just left.
        let has_won = matches!(tokio::time::timeout(RESIGN_TIMEOUT, self.claim_outcome()).await, Ok(Ok(_)));
        if !has_led && !has_won {
            return;
        }
        if let Err(error) = self.release().await {
            tracing::warn!(%error, "cannot hand over; the Lease will run out");
        }
    }

    async fn release(&self) -> Result<(), ApiError> {
        let ours = self.read().await?.filter(|lease| holder(Some(lease)) == self.observed.identity);
        let Some(lease) = ours else { return Ok(()) };
        // A `Lease` cannot spell the null that clears a field.
        let patch = json!({
            "metadata": {"resourceVersion": lease.metadata.resource_version},
            "spec": {"holderIdentity": null, "leaseDurationSeconds": HANDED_OVER.as_secs()},
        });
        self.leases().patch(NAME, &patch).await.map(drop)
    }
}

/// Leaves out the times. Nothing reads them, and an edit can set one that no `Timestamp` holds.
fn parse(mut lease: Value) -> Result<Lease, ApiError> {
    lease.remove_at("/spec", "acquireTime");
    lease.remove_at("/spec", "renewTime");
    lease.remove_at("/metadata", "managedFields");
    serde_json::from_value(lease).map_err(|error| ApiError::unreadable(&error))
}

#[cfg(test)]
mod tests {
    use axum::{extract::State, http::Method};
    use tokio::sync::watch;

    use super::*;
    use crate::{
        k8s::client::Timeouts,
        telemetry::{metrics::Metrics, probes::Readiness},
    };

    /// An API server with one Lease, which is slow to answer a patch that it has stored.
    async fn serve(State(lease): State<watch::Sender<Value>>, method: Method, body: String) -> String {
        if method == Method::PATCH {
            lease.send_modify(|lease| json_patch::merge(lease, &serde_json::from_str(&body).unwrap()));
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        lease.borrow().to_string()
    }

    #[tokio::test]
    async fn a_replica_that_stops_while_it_takes_the_lease_hands_it_over() {
        let (lease, mut seen) = watch::channel(json!({"spec": {"leaseDurationSeconds": 1}}));
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let config = kube::Config::new(format!("http://{}", listener.local_addr().unwrap()).parse().unwrap());
        let route = "/apis/coordination.k8s.io/v1/namespaces/home/leases/mainstay";
        let routes = axum::Router::new().route(route, axum::routing::any(serve)).with_state(lease);
        tokio::spawn(axum::serve(listener, routes).into_future());

        let client = Client::new(config, Timeouts::default(), &Metrics::new().unwrap().into()).unwrap();
        let duration = Duration::from_secs(15);
        let mut elector = Elector::new(client, "home".into(), Arc::default(), "me".into(), duration, None);
        tokio::select! {
            biased;
            _ = seen.wait_for(|lease| lease["spec"]["holderIdentity"] == "me") => {}
            () = elector.run(Arc::new(Readiness::default()).part("")) => {}
        }
        elector.resign().await;
        let spec = &seen.borrow()["spec"];
        assert_eq!((&spec["holderIdentity"], &spec["leaseDurationSeconds"]), (&Value::Null, &json!(1)));
    }

    #[test]
    fn a_lease_is_read_whatever_its_times() {
        let end = "9999-12-31T23:59:59.000000Z";
        let lease = json!({"spec": {"holderIdentity": "other", "acquireTime": end, "renewTime": end}});
        assert_eq!(holder(parse(lease).ok().as_ref()), "other");
    }
}
