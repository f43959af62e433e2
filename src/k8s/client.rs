//! The client, with a deadline and a metric on every request.

use std::{sync::Arc, time::Duration};

use http::{HeaderValue, Request, Response, StatusCode, header::USER_AGENT};
use hyper_util::{
    client::{legacy, legacy::connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Config,
    client::{Body, ConfigExt},
};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;
use tower::{BoxError, ServiceBuilder, ServiceExt};

use super::{error::ApiError, leadership::Leadership, pages::Pages, warnings};
use crate::{telemetry::metrics::Metrics, util::duration};

/// Each connection keeps its buffer, which would otherwise grow to 400 KiB.
const READ_BUFFER_BYTES: usize = 32 << 10;
/// Of a client and all its clones. Each request takes a connection, and the rest wait their turn.
const REQUESTS: usize = 96;
const IDLE_CONNECTIONS: usize = 64;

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
    /// Has its own pool, so that reopening a watch never picks a connection that died while idle.
    pub(super) watches: kube::Client,
    pub(super) timeouts: Timeouts,
    /// If set, writes go through only while it leads.
    pub(super) fence: Option<Arc<Leadership>>,
}

impl Client {
    pub fn new(mut config: Config, timeouts: Timeouts, metrics: &Arc<Metrics>) -> kube::Result<Self> {
        // Callers retry on their own schedule; kube's retries would hold a worker for minutes.
        config.default_retry = false;
        config
            .headers
            .push((USER_AGENT, HeaderValue::from_static(concat!("mainstay/", env!("CARGO_PKG_VERSION")))));
        let pages = Arc::new(Pages::new(timeouts.request_timeout));
        let client = || {
            let client = Mutex::new(transport(&config)?);
            let pool = Arc::new(Pool {
                client,
                config: config.clone(),
                deadline: timeouts.request_timeout,
                metrics: metrics.clone(),
            });
            let pages = pages.clone();
            let service = tower::service_fn(move |request| {
                let (pages, pool) = (pages.clone(), pool.clone());
                async move { pages.send(request, |request| pool.clone().send(request)).await }
            });
            Ok::<_, kube::Error>(kube::Client::new(service.boxed_clone(), &config.default_namespace))
        };
        let (name, port) = (config.cluster_url.host().unwrap_or_default(), config.cluster_url.port());
        let host = port.map_or(name.to_owned(), |port| format!("{name}:{port}")).into();
        let turns = Arc::new(Semaphore::new(REQUESTS));
        Ok(Self { host, requests: client()?, turns, watches: client()?, timeouts, fence: None })
    }

    pub fn fenced(&self, leadership: &Arc<Leadership>) -> Self {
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
        let _turn = self.turns.acquire().await;
        let (head, body) = self.requests.send(request.map(Body::from)).await?.into_parts();
        warnings::note(&head.headers, secret);
        let timed = tokio::time::timeout(self.timeouts.request_timeout, body.collect_bytes()).await;
        let (code, body) = (head.status, timed.map_err(|error| ApiError::unanswered(&error))??);
        if !code.is_success() {
            return Err(ApiError::refusal(code.as_u16(), &body, secret).paced_by(&head.headers));
        }
        serde_json::from_slice(&body)
            .map(|answer| (code, answer))
            .map_err(|error| ApiError::unreadable(&error))
    }
}

/// kube's own stack cannot turn Nagle's algorithm off, which stalls the first request of each connection by 40 ms.
fn transport(config: &Config) -> kube::Result<kube::Client> {
    if config.proxy_url.is_some() {
        return config.clone().try_into();
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let http = legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_max_idle_per_host(IDLE_CONNECTIONS)
        .http1_max_buf_size(READ_BUFFER_BYTES)
        .build(config.rustls_https_connector_with_connector(tcp)?);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(kube::Client::new(service, &config.default_namespace))
}

struct Pool {
    client: Mutex<kube::Client>,
    config: Config,
    deadline: Duration,
    metrics: Arc<Metrics>,
}

impl Pool {
    /// The deadline ends at the response's head, so it also covers the opening of a watch.
    async fn send(self: Arc<Self>, request: Request<Body>) -> Result<Response<Body>, BoxError> {
        let (client, metrics) = (self.client.lock().clone(), &self.metrics);
        let is_watch =
            request.uri().query().is_some_and(|query| query.split('&').any(|pair| pair == "watch=true"));
        let verb = if is_watch { "WATCH".to_owned() } else { request.method().to_string() };
        let response = tokio::time::timeout(self.deadline, client.send(request)).await;
        // Where one idle connection died silently its neighbours did too, and each would cost a deadline.
        if response.is_err() {
            *self.client.lock() = transport(&self.config)?;
        }
        let status = response.as_ref().ok().and_then(|sent| sent.as_ref().ok()).map(Response::status);
        metrics
            .api_requests
            .with_label_values(&[verb.as_str(), status.as_ref().map_or("none", StatusCode::as_str)])
            .inc();
        if status.is_some_and(|status| status.is_success()) {
            metrics.last_contact.set(jiff::Timestamp::now().as_duration().as_secs_f64());
        }
        Ok(response??)
    }
}
