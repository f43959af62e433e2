//! Follows an update channel: fetches its Cincinnati graph and evaluates the risks of each update.

pub mod document;
pub mod file;
pub mod graph;
pub mod node;
pub mod registry;
mod upstream;

use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use upstream::Upstream;
pub use upstream::{Address, Registries};

use super::prometheus;
use crate::{
    api::{
        cluster_version::{ClusterVersionSpec, LocalName, Updates},
        condition::{Finding, finding, wall_clock},
        version::Version,
    },
    util::{backoff::Backoff, duration, duration::DAY, text::counted},
};

/// The reason of `RetrievedUpdates` until the first answer.
pub const RETRIEVING: &str = "Retrieving";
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
    /// Before the first release there is no update, but the one to install may be blocked.
    version: Option<Version>,
    pull_secrets: Vec<LocalName>,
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
            version: version.filter(|version| !version.is_empty()).map(Version::from),
            pull_secrets: spec.image_pull_secrets.clone(),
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
        registries: &Registries,
    ) -> Self {
        let without_updates =
            |retrieved: Finding| Offer { retrieved, updates: Updates::default(), answered: None };
        let (sender, offer) = watch::channel(match &query {
            Ok(_) => {
                known.unwrap_or_else(|| without_updates(finding(false, RETRIEVING, "Asking the upstream")))
            }
            Err(why) => without_updates(why.clone()),
        });
        let task = query.clone().ok().map(|query| {
            tokio::spawn(follow(query, settings.clone(), Upstream::new(registries.clone()), sender))
        });
        Self { query, offer, _task: task.map(AbortOnDropHandle::new) }
    }

    pub fn is_informed(&self) -> bool {
        self.offer.borrow().retrieved.reason != RETRIEVING
    }

    /// When it last heard from the upstream or failed to, and whether that gave it updates.
    pub fn last_answer(&self) -> Option<(Instant, bool)> {
        let offer = self.offer.borrow();
        Some((offer.answered?, offer.retrieved.status == Some(true)))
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

async fn follow(query: Query, settings: Settings, mut upstream: Upstream, offer: watch::Sender<Offer>) {
    let mut failures = 0;
    loop {
        let previous = offer.borrow().updates.clone();
        let attempt = async {
            let client = upstream.client()?;
            let graph = upstream.fetch(&client, &query).await?;
            let position = graph.position(&query.channel, query.version.as_ref());
            let answers = prometheus::ask(&client, &settings.prometheus, position.queries()).await;
            let updates = position.updates(&answers, &previous, wall_clock());
            let is_evaluated = answers.values().all(Result::is_ok);
            let is_settled = is_evaluated || settings.prometheus.prometheus_url.is_none();
            Ok((retrieved(&query, position.is_found, &updates), updates, is_settled))
        };
        let (retrieved, updates, is_settled) =
            attempt.await.unwrap_or_else(|failure| (failure, previous, false));
        offer.send_replace(Offer { retrieved, updates, answered: Some(Instant::now()) });
        failures = if is_settled { 0 } else { failures + 1 };
        let interval = settings.update_interval;
        let wait = if is_settled { interval } else { RETRY.wait(failures, upstream.asked).min(interval) };
        tokio::time::sleep(wait).await;
    }
}

fn retrieved(Query { channel, version, .. }: &Query, is_found: bool, updates: &Updates) -> Finding {
    match version {
        None => finding(false, "NoCurrentVersion", "No release has been accepted"),
        Some(version) if !is_found => {
            finding(false, graph::VERSION_NOT_FOUND, format!("Channel {channel} has no version {version}"))
        }
        Some(_) => {
            let count = counted(updates.available_updates.len(), "update");
            finding(true, "Retrieved", format!("Channel {channel} recommends {count}"))
        }
    }
}
