//! One pool of connections, with a deadline and a metric on every request.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use http::{Request, Response, StatusCode};
use kube::client::Body;
use parking_lot::Mutex;
use tokio::time::timeout_at;
use tower::{BoxError, ServiceExt};

use super::{
    lockout::{Lockout, Outcome},
    login::{Login, Session},
    transport::transport,
};
use crate::{
    k8s::{
        error::{ApiError, Class},
        pages::Pages,
    },
    telemetry::metrics::Metrics,
};

/// What all pools of a process have in common.
pub struct Shared {
    pub login: Arc<Login>,
    pub lockout: Mutex<Lockout>,
    pub metrics: Arc<Metrics>,
}

pub struct Pool {
    shared: Arc<Shared>,
    deadline: Duration,
    connections: Mutex<Option<(Arc<Session>, kube::Client)>>,
}

pub fn is_watch(request: &Request<Body>) -> bool {
    request.uri().query().is_some_and(|query| query.split('&').any(|pair| pair == "watch=true"))
}

impl Pool {
    pub fn client(shared: &Arc<Shared>, pages: Arc<Pages>, deadline: Duration) -> kube::Client {
        let pool = Arc::new(Self { shared: shared.clone(), deadline, connections: Mutex::default() });
        let service = tower::service_fn(move |request| {
            let (pages, pool) = (pages.clone(), pool.clone());
            async move { pages.send(request, |request| pool.clone().send(request)).await }
        });
        kube::Client::new(service.boxed_clone(), &shared.login.config.default_namespace)
    }

    /// The deadline ends at the response's head, so it also covers the opening of a watch.
    async fn send(self: Arc<Self>, request: Request<Body>) -> Result<Response<Body>, BoxError> {
        let deadline = tokio::time::Instant::now() + self.deadline;
        let verb = if is_watch(&request) { "WATCH".to_owned() } else { request.method().to_string() };
        let late = |_| Err(ApiError::new(Class::Unavailable, "the credential plugin has not answered"));
        let connected = timeout_at(deadline, self.connect()).await.unwrap_or_else(late);
        let (session, client) = connected.inspect_err(|_| self.record(&verb, Outcome::NoCredentials))?;

        let response = timeout_at(deadline, client.send(request)).await;
        let status = response.as_ref().ok().and_then(|sent| sent.as_ref().ok()).map(Response::status);
        // Where one idle connection died silently its neighbours did too, and each would cost a deadline.
        if response.is_err() {
            *self.connections.lock() = None;
        } else if status == Some(StatusCode::UNAUTHORIZED) {
            session.refuse();
        }
        self.record(&verb, status.map_or(Outcome::Unanswered, Outcome::Answered));
        Ok(response??)
    }

    /// A connection keeps the certificate that it was opened with, so a new session needs new ones.
    async fn connect(&self) -> Result<(Arc<Session>, kube::Client), ApiError> {
        let session = self.shared.login.session().await?;
        let mut connections = self.connections.lock();
        if let Some(open) = connections.as_ref().filter(|(known, _)| Arc::ptr_eq(known, &session)) {
            return Ok(open.clone());
        }
        let client = transport(session.config.as_ref().map_err(ApiError::clone)?).map_err(|error| {
            session.refuse();
            ApiError::new(Class::Unavailable, format!("cannot use the credentials: {error}"))
        })?;
        Ok(connections.insert((session, client)).clone())
    }

    fn record(&self, verb: &str, outcome: Outcome) {
        let Shared { lockout, metrics, .. } = &*self.shared;
        lockout.lock().observe(outcome, Instant::now());
        let status = if let Outcome::Answered(status) = outcome { Some(status) } else { None };
        metrics
            .api_requests
            .with_label_values(&[verb, status.as_ref().map_or("none", StatusCode::as_str)])
            .inc();
        if status.is_some_and(|status| status.is_success()) {
            metrics.last_contact.set(jiff::Timestamp::now().as_duration().as_secs_f64());
        }
    }
}
