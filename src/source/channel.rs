//! Follows an update channel: fetches its Cincinnati graph and evaluates the risks of each update.

pub mod graph;

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use graph::Graph;
use reqwest::{
    Client, StatusCode, Url,
    header::{ACCEPT, ETAG, HeaderMap, HeaderValue, IF_NONE_MATCH},
};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::{oci, prometheus};
use crate::{
    api::{
        cluster_version::{ClusterVersionSpec, Updates},
        condition::{Finding, finding, wall_clock},
        version::Version,
    },
    util::{backoff::Backoff, duration, duration::DAY, http_client, text::counted},
};

/// The reason of `RetrievedUpdates` until the first answer.
pub const RETRIEVING: &str = "Retrieving";
const DEADLINE: Duration = Duration::from_secs(60);
/// OpenShift's largest channels take a few megabytes.
const GRAPH_BYTES: usize = 16 << 20;
const RETRY: Backoff = Backoff::new(1000, 300);

#[derive(Clone, clap::Args)]
#[group(id = "channel")]
#[command(next_help_heading = "Update channels")]
pub struct Settings {
    /// How often each channel is fetched and its risks evaluated
    #[arg(long, env = "MAINSTAY_UPDATE_INTERVAL", default_value = "10m", value_parser = duration::within::<1, DAY>)]
    update_interval: Duration,
    #[command(flatten)]
    pub prometheus: prometheus::Settings,
}

#[derive(Clone, PartialEq)]
pub struct Query {
    upstream: String,
    channel: String,
    cluster_id: Option<String>,
    version: Version,
}

impl Query {
    /// What to ask, or why nobody is asked.
    pub fn new(spec: &ClusterVersionSpec, version: Option<&str>) -> Result<Self, Finding> {
        let need = |value: Option<&str>, reason: &str, message: &str| {
            value
                .filter(|value| !value.is_empty())
                .map(String::from)
                .ok_or_else(|| finding(false, reason, message))
        };
        Ok(Self {
            channel: need(spec.channel.as_deref(), "NoChannel", "spec.channel is not set")?,
            upstream: need(spec.upstream.as_deref(), "NoUpstream", "spec.upstream is not set")?,
            version: need(version, "NoCurrentVersion", "No release has been accepted")?.as_str().into(),
            cluster_id: spec.cluster_id.clone(),
        })
    }
}

/// `RetrievedUpdates`, and the last good answer to the same query.
#[derive(Clone)]
pub struct Offer {
    pub retrieved: Finding,
    pub updates: Updates,
    /// When this follower last heard from the upstream, or failed to.
    pub answered: Option<Instant>,
}

pub struct Follower {
    pub query: Result<Query, Finding>,
    offer: watch::Receiver<Offer>,
    _task: Option<AbortOnDropHandle<()>>,
}

impl Follower {
    /// `known` stands until the upstream answers.
    pub fn new(
        query: Result<Query, Finding>,
        known: Option<Offer>,
        settings: &Settings,
        ca_file: &Option<PathBuf>,
    ) -> Self {
        let without_updates =
            |retrieved: Finding| Offer { retrieved, updates: Updates::default(), answered: None };
        let (sender, offer) = watch::channel(match &query {
            Ok(_) => {
                known.unwrap_or_else(|| without_updates(finding(false, RETRIEVING, "Asking the upstream")))
            }
            Err(why) => without_updates(why.clone()),
        });
        let task = query
            .clone()
            .ok()
            .map(|query| tokio::spawn(follow(query, settings.clone(), ca_file.clone(), sender)));
        Self { query, offer, _task: task.map(AbortOnDropHandle::new) }
    }

    pub fn is_informed(&self) -> bool {
        self.offer.borrow().retrieved.reason != RETRIEVING
    }

    pub fn offer(&self) -> Offer {
        self.offer.borrow().clone()
    }

    pub async fn changed(&mut self) {
        if self.offer.changed().await.is_err() {
            std::future::pending().await
        }
    }
}

async fn follow(query: Query, settings: Settings, ca_file: Option<PathBuf>, offer: watch::Sender<Offer>) {
    let (mut cached, mut failures) = (None, 0);
    loop {
        let mut asked = Duration::ZERO;
        let previous = offer.borrow().updates.clone();
        let attempt = async {
            let client =
                http_client::client(ca_file.as_deref()).map_err(|why| finding(false, "RemoteFailed", why))?;
            let graph = fetch(&client, &query, &mut cached, &mut asked).await?;
            let position = graph.position(&query.channel, &query.version)?;
            let answers = prometheus::ask(&client, &settings.prometheus, position.queries()).await;
            Ok((position.updates(&answers, &previous, wall_clock()), answers.values().all(Result::is_ok)))
        };
        let (retrieved, updates, is_settled) = match attempt.await {
            Ok((updates, is_evaluated)) => {
                let count = counted(updates.available_updates.len(), "update");
                let retrieved =
                    finding(true, "Retrieved", format!("Channel {} recommends {count}", query.channel));
                (retrieved, updates, is_evaluated || settings.prometheus.prometheus_url.is_none())
            }
            // The upstream has answered that it no longer offers them.
            Err::<_, Finding>(failure) if failure.reason == graph::VERSION_NOT_FOUND => {
                (failure, Updates::default(), true)
            }
            Err(failure) => (failure, previous, false),
        };
        offer.send_replace(Offer { retrieved, updates, answered: Some(Instant::now()) });
        failures = if is_settled { 0 } else { failures + 1 };
        let interval = settings.update_interval;
        let wait = if is_settled { interval } else { RETRY.wait(failures, asked).min(interval) };
        tokio::time::sleep(wait).await;
    }
}

/// A term that the upstream's URL already has stands, as in `?arch=multi`.
fn address(query: &Query) -> Option<Url> {
    let mut url =
        query.upstream.parse::<Url>().ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
    let terms =
        [("arch", oci::pull::architecture()), ("channel", &query.channel), ("version", &query.version)];
    for (name, value) in terms.into_iter().chain(query.cluster_id.as_deref().map(|id| ("id", id))) {
        if !url.query_pairs().any(|(given, _)| given == name) {
            url.query_pairs_mut().append_pair(name, value);
        }
    }
    Some(url)
}

/// Sets `asked` to the wait that the upstream asks for.
async fn fetch<'a>(
    client: &Client,
    query: &Query,
    cached: &'a mut Option<(Option<HeaderValue>, Graph)>,
    asked: &mut Duration,
) -> Result<&'a Graph, Finding> {
    let url = address(query)
        .ok_or_else(|| finding(false, "InvalidURI", "spec.upstream is not an HTTP or HTTPS URL"))?;
    let mut headers = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static("application/json"))]);
    if let Some((Some(tag), _)) = cached {
        headers.insert(IF_NONE_MATCH, tag.clone());
    }
    let sent = http_client::send(|| client.get(url.clone()).headers(headers.clone()).timeout(DEADLINE)).await;
    let response = sent.map_err(|error| finding(false, "RemoteFailed", http_client::describe(error)))?;
    let status = response.status();
    *asked = http_client::retry_after(response.headers());
    if status == StatusCode::OK {
        let tag = response.headers().get(ETAG).cloned();
        let graph = http_client::read(response, GRAPH_BYTES).await.and_then(|body| Graph::parse(&body));
        *cached = Some((tag, graph.map_err(|why| finding(false, "ResponseInvalid", why))?));
    }
    let current = cached.as_ref().filter(|_| matches!(status, StatusCode::OK | StatusCode::NOT_MODIFIED));
    current
        .map(|(_, graph)| graph)
        .ok_or_else(|| finding(false, "ResponseFailed", format!("The upstream answered {status}")))
}
