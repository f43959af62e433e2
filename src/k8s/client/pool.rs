//! One pool of connections, with a deadline and a metric on every request.

use std::{
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use futures::StreamExt;
use http::{Request, Response, StatusCode};
use http_body_util::{BodyStream, StreamBody};
use kube::client::Body;
use parking_lot::Mutex;
use tokio::{sync::watch, time::timeout_at};
use tower::{BoxError, ServiceExt};

use super::{
    fenced_stream::Fence,
    lockout::{Lockout, Outcome},
    login::{Login, Session},
    transport::transport,
};
use crate::{
    k8s::{
        error::{ApiError, Class},
        leadership::Leadership,
        pages::Pages,
    },
    telemetry::metrics::Metrics,
};

/// What all pools of a process have in common.
pub struct Shared {
    pub login: Arc<Login>,
    pub lockout: Mutex<Lockout>,
    pub metrics: Arc<Metrics>,
    /// Whether the latest request went unanswered.
    pub is_cut_off: watch::Sender<bool>,
    /// Of a process that contends for the Lease.
    pub leadership: OnceLock<Arc<Leadership>>,
}

pub struct Pool {
    shared: Arc<Shared>,
    deadline: Duration,
    connections: Mutex<Option<(Arc<Session>, Fence, kube::Client)>>,
}

pub fn is_watch(request: &Request<Body>) -> bool {
    request.uri().query().is_some_and(|query| query.split('&').any(|pair| pair == "watch=true"))
}

impl Pool {
    pub fn client(shared: &Arc<Shared>, pages: Arc<Pages>, deadline: Duration) -> kube::Client {
        let pool = Arc::new(Self { shared: shared.clone(), deadline, connections: Mutex::default() });
        let service = tower::service_fn(move |request| {
            let (pages, pool) = (pages.clone(), pool.clone());
            async move {
                let is_watch = is_watch(&request);
                let response = pages.send(request, |request| pool.clone().send(request)).await?;
                let mut contact = pool.shared.is_cut_off.subscribe();
                // A watch that lived through an outage may stay silent long after it, while hooks decide by its cache.
                // Its informer resumes it on a new connection.
                let reconnected = async move {
                    if !is_watch
                        || contact.changed().await.is_err()
                        || contact.wait_for(|is_cut_off| !is_cut_off).await.is_err()
                    {
                        std::future::pending().await
                    }
                };
                Ok::<_, BoxError>(
                    response.map(|body| StreamBody::new(BodyStream::new(body).take_until(reconnected))),
                )
            }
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

    /// A connection keeps the certificate that it was opened with, so a new session needs new ones. So
    /// does the end of a term.
    async fn connect(&self) -> Result<(Arc<Session>, kube::Client), ApiError> {
        let session = self.shared.login.session().await?;
        let mut connections = self.connections.lock();
        if let Some((known, fence, client)) = &*connections
            && Arc::ptr_eq(known, &session)
            && fence.is_current(self.shared.leadership.get())
        {
            return Ok((session, client.clone()));
        }
        let fence = Fence::from_now(self.shared.leadership.get());
        let client =
            transport(session.config.as_ref().map_err(ApiError::clone)?, fence.clone()).map_err(|error| {
                session.refuse();
                ApiError::new(Class::Unavailable, format!("cannot use the credentials: {error}"))
            })?;
        *connections = Some((session.clone(), fence, client.clone()));
        Ok((session, client))
    }

    fn record(&self, verb: &str, outcome: Outcome) {
        let Shared { lockout, metrics, is_cut_off, .. } = &*self.shared;
        let is_unanswered = matches!(outcome, Outcome::Unanswered);
        is_cut_off.send_if_modified(|known| std::mem::replace(known, is_unanswered) != is_unanswered);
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
