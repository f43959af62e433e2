//! The client of the API server.

pub mod exec_plugin;
mod fenced_stream;
mod lockout;
mod login;
mod pool;
mod transport;

use std::{sync::Arc, time::Duration};

use http::{
    HeaderValue, Method, Request, StatusCode,
    header::{RETRY_AFTER, USER_AGENT},
};
use hyper::body::Bytes;
use kube::{Config, client::Body};
use login::Login;
use pool::{Pool, Shared};
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;
use tower::{BoxError, ServiceExt};

use super::{error::ApiError, leadership::Leadership, pages::Pages, warnings};
use crate::{
    telemetry::{metrics::Metrics, probes::Trouble},
    util::{backoff, duration},
};

/// Of a client and all its clones. Each request takes a connection, and the rest wait their turn.
const REQUESTS: usize = 96;

// kube refuses a watch timeout of 295 seconds or more.
#[derive(Clone, Copy, clap::Args)]
#[command(next_help_heading = "API server")]
pub struct Timeouts {
    /// The deadline of a request to the API server
    #[arg(long, env = "MAINSTAY_REQUEST_TIMEOUT", default_value = "30s", value_parser = duration::within::<1, 290>)]
    pub request_timeout: Duration,
    /// How often each watch is reopened, which bounds how long a dead connection goes unnoticed
    #[arg(long, env = "MAINSTAY_WATCH_TIMEOUT", default_value = "60s", value_parser = duration::within::<1, 290>)]
    pub watch_timeout: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self { request_timeout: Duration::from_secs(30), watch_timeout: Duration::from_secs(60) }
    }
}

#[derive(Clone)]
pub struct Client {
    /// The API server, for messages.
    pub host: Arc<str>,
    requests: kube::Client,
    turns: Arc<Semaphore>,
    /// For informers. Watches have a pool of their own, so that reopening one never picks a connection that
    /// died while idle.
    pub(super) watches: kube::Client,
    pub(super) timeouts: Timeouts,
    /// If set, writes go through only while it leads.
    pub(super) fence: Option<Arc<Leadership>>,
    shared: Arc<Shared>,
    is_patient: bool,
}

impl Client {
    pub fn new(mut config: Config, timeouts: Timeouts, metrics: &Arc<Metrics>) -> kube::Result<Self> {
        // Callers retry on their own schedule; kube's retries would hold a worker for minutes.
        config.default_retry = false;
        config
            .headers
            .push((USER_AGENT, HeaderValue::from_static(concat!("mainstay/", env!("CARGO_PKG_VERSION")))));
        let (name, port) = (config.cluster_url.host().unwrap_or_default(), config.cluster_url.port());
        let host = port.map_or(name.to_owned(), |port| format!("{name}:{port}")).into();
        let login = Arc::new(Login::new(config));
        // Settings that can never work are refused at the start.
        transport::transport(&login.config, Default::default())?;
        let shared = Arc::new(Shared {
            login,
            lockout: Default::default(),
            metrics: metrics.clone(),
            is_cut_off: Default::default(),
            leadership: Default::default(),
        });
        Ok(Self::with_pools(host, shared, timeouts))
    }

    fn with_pools(host: Arc<str>, shared: Arc<Shared>, timeouts: Timeouts) -> Self {
        let pages = Arc::new(Pages::new(timeouts.request_timeout));
        let pool = || Pool::client(&shared, pages.clone(), timeouts.request_timeout);
        let requests = pool();
        let watches = for_informers(requests.clone(), pool());
        let turns = Arc::new(Semaphore::new(REQUESTS));
        Self { host, requests, turns, watches, timeouts, fence: None, shared, is_patient: false }
    }

    /// An unfenced client with the same credentials and connections of its own.
    pub fn apart(&self, timeouts: Timeouts) -> Self {
        Self::with_pools(self.host.clone(), self.shared.clone(), timeouts)
    }

    /// For a command, which has no loop to bring it back: it retries, and waits for a person to log in.
    pub fn patient(self) -> Self {
        Self { is_patient: true, ..self }
    }

    /// What keeps the process from working, other than an outage of the API server.
    pub fn trouble(&self) -> Option<Trouble> {
        self.shared.lockout.lock().trouble(self.shared.login.renewing_for(), self.timeouts)
    }

    pub fn fenced(&self, leadership: &Arc<Leadership>) -> Self {
        self.shared.leadership.get_or_init(|| leadership.clone());
        Self { fence: Some(leadership.clone()), ..self.clone() }
    }

    /// A client whose requests never wait behind this one's.
    pub fn with_own_turns(&self, requests: usize) -> Self {
        Self { turns: Arc::new(Semaphore::new(requests)), ..self.clone() }
    }

    /// Sends a request and reads the whole answer. `secret` withholds error text that may quote values.
    pub async fn send<T: DeserializeOwned>(
        &self,
        request: http::Result<Request<Vec<u8>>>,
        secret: bool,
    ) -> Result<(StatusCode, T), ApiError> {
        let request = request.map_err(|error| ApiError::unanswered(&error))?;
        let (code, body) = if self.is_patient {
            Box::pin(self.shared.login.session()).await?;
            let is_read = request.method() == Method::GET;
            let attempt = || self.exchange(request.clone(), secret);
            backoff::retry(attempt, |sent| sent.as_ref().err()?.wait_to_repeat(is_read)).await?
        } else {
            // On the heap, or every caller's future would hold it, and deep ones overflow the stack.
            Box::pin(self.exchange(request, secret)).await?
        };
        serde_json::from_slice(&body)
            .map(|answer| (code, answer))
            .map_err(|error| ApiError::unreadable(&error))
    }

    async fn exchange(
        &self,
        request: Request<Vec<u8>>,
        secret: bool,
    ) -> Result<(StatusCode, Bytes), ApiError> {
        let _turn = self.turns.acquire().await;
        let (head, body) = self.requests.send(request.map(Body::from)).await?.into_parts();
        warnings::note(&head.headers, secret);
        let timed = tokio::time::timeout(self.timeouts.request_timeout, body.collect_bytes()).await;
        let (code, body) = (head.status, timed.map_err(|error| ApiError::unanswered(&error))??);
        if !code.is_success() {
            return Err(ApiError::refusal(code.as_u16(), &body, secret).paced_by(&head.headers));
        }
        Ok((code, body))
    }
}

/// kube's watcher sees no headers, so a refusal with `Retry-After` reaches it as an error of ours.
fn for_informers(lists: kube::Client, watches: kube::Client) -> kube::Client {
    let namespace = lists.default_namespace().to_owned();
    let send = move |request: Request<Body>| {
        let client = if pool::is_watch(&request) { &watches } else { &lists }.clone();
        async move {
            let response = client.send(request).await?;
            if response.status().is_success() || !response.headers().contains_key(RETRY_AFTER) {
                return Ok(response);
            }
            let (head, body) = response.into_parts();
            let refusal = ApiError::refusal(head.status.as_u16(), &body.collect_bytes().await?, false);
            Err(BoxError::from(refusal.paced_by(&head.headers)))
        }
    };
    kube::Client::new(tower::service_fn(send).boxed_clone(), namespace)
}
