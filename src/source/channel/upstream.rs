//! Fetches the graph that `spec.upstream` names, from a web server or a registry, unless it is unchanged.

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;
use reqwest::{
    Client, StatusCode, Url,
    header::{ACCEPT, ETAG, HeaderMap, HeaderValue, IF_NONE_MATCH},
};

use super::{
    Query,
    graph::{self, Graph},
    registry::{self, Revision, Stored},
};
use crate::{
    api::{
        cluster_version::LocalName,
        condition::{Finding, finding},
    },
    source::oci::{self, Reference, credentials::Credentials},
    util::http_client,
};

/// For each mirror too.
const DEADLINE: Duration = Duration::from_secs(60);

type ReadSecrets = dyn Fn(Vec<LocalName>) -> BoxFuture<'static, Result<Credentials, String>> + Send + Sync;

/// How the operator reaches registries.
#[derive(Clone)]
pub struct Registries {
    pub settings: oci::Settings,
    /// Gives the credentials in these pull Secrets.
    pub credentials: Arc<ReadSecrets>,
}

/// What `spec.upstream` names.
pub enum Address {
    Registry(Reference),
    Web(Url),
}

impl Address {
    pub fn parse(text: &str) -> Result<Self, String> {
        if let Some(name) = registry::reference(text) {
            return name.map(Self::Registry);
        }
        let url = text.parse::<Url>().ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        url.map(Self::Web).ok_or("must be an HTTP or HTTPS URL, or oci:// and a name in a registry".into())
    }
}

/// What tells whether a graph has changed.
enum Validator {
    ETag(Option<HeaderValue>),
    Revision(Revision),
}

pub struct Upstream {
    registries: Registries,
    /// Kept while they work, so that following a channel does not poll the API server.
    credentials: Option<Credentials>,
    cached: Option<(Validator, Graph)>,
    /// The wait that the upstream has last asked for.
    pub asked: Duration,
}

impl Upstream {
    pub fn new(registries: Registries) -> Self {
        Self { registries, credentials: None, cached: None, asked: Duration::ZERO }
    }

    pub fn client(&self) -> Result<Client, Finding> {
        http_client::client(self.registries.settings.ca_file.as_deref()).map_err(remote_failed)
    }

    pub async fn fetch(&mut self, client: &Client, query: &Query) -> Result<&Graph, Finding> {
        self.asked = Duration::ZERO;
        match Address::parse(&query.upstream) {
            Ok(Address::Registry(name)) => {
                self.pull(&name, &query.pull_secrets).await.map_err(remote_failed)?
            }
            Ok(Address::Web(url)) => self.get(client, with_terms(url, query)).await?,
            Err(why) => return Err(finding(false, "InvalidURI", format!("spec.upstream {why}"))),
        }
        let unasked = || finding(false, "ResponseFailed", "The upstream answered 304 Not Modified");
        self.cached.as_ref().map(|(_, graph)| graph).ok_or_else(unasked)
    }

    async fn get(&mut self, client: &Client, url: Url) -> Result<(), Finding> {
        let mut headers = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static("application/json"))]);
        if let Some((Validator::ETag(Some(tag)), _)) = &self.cached {
            headers.insert(IF_NONE_MATCH, tag.clone());
        }
        let request = || client.get(url.clone()).headers(headers.clone()).timeout(DEADLINE);
        let response =
            http_client::send(request).await.map_err(http_client::describe).map_err(remote_failed)?;
        self.asked = http_client::retry_after(response.headers());
        match response.status() {
            StatusCode::OK => {
                let tag = Validator::ETag(response.headers().get(ETAG).cloned());
                let graph =
                    http_client::read(response, graph::BYTES).await.and_then(|body| Graph::parse(&body));
                self.cached = Some((tag, graph.map_err(|why| finding(false, "ResponseInvalid", why))?));
                Ok(())
            }
            StatusCode::NOT_MODIFIED => Ok(()),
            status => Err(finding(false, "ResponseFailed", format!("The upstream answered {status}"))),
        }
    }

    async fn pull(&mut self, name: &Reference, secrets: &[LocalName]) -> Result<(), String> {
        if let Some(kept) = self.credentials.take() {
            let pulled = self.pull_with(name, kept).await;
            // Otherwise the Secrets may have been rotated.
            if pulled.is_ok() || secrets.is_empty() || !self.asked.is_zero() {
                return pulled;
            }
        }
        let credentials = (self.registries.credentials)(secrets.into()).await?;
        self.pull_with(name, credentials).await
    }

    async fn pull_with(&mut self, name: &Reference, credentials: Credentials) -> Result<(), String> {
        let (settings, mut failures) = (self.registries.settings.clone(), Vec::new());
        for location in settings.locations(name) {
            let mut stored = Stored::open(&settings, &credentials, &location)?;
            let late = |_| Err(format!("it did not arrive in {} seconds", DEADLINE.as_secs()));
            match tokio::time::timeout(DEADLINE, Box::pin(self.refresh(&mut stored)))
                .await
                .unwrap_or_else(late)
            {
                Ok(()) => {
                    self.credentials = Some(credentials);
                    return Ok(());
                }
                Err(why) => failures.push(format!("{location}: {why}")),
            }
            self.asked = self.asked.max(stored.artifacts.retry_after());
        }
        Err(failures.join("; "))
    }

    async fn refresh(&mut self, stored: &mut Stored<'_>) -> Result<(), String> {
        if let Some((Validator::Revision(known), _)) = &self.cached
            && stored.is_still(known).await?
        {
            return Ok(());
        }
        let merged = stored.read().await?.ok_or("the registry has no such graph")?;
        self.cached = Some((Validator::Revision(merged.revision), merged.document.into_graph()?));
        Ok(())
    }
}

fn remote_failed(why: String) -> Finding {
    finding(false, "RemoteFailed", why)
}

/// A term that the upstream's URL already has stands, as in `?arch=multi`.
fn with_terms(mut url: Url, query: &Query) -> Url {
    let terms = [
        ("arch", Some(oci::pull::architecture())),
        ("channel", Some(&query.channel)),
        ("version", query.version.as_deref()),
        ("id", query.cluster_id.as_deref()),
    ];
    for (name, value) in terms {
        if let Some(value) = value.filter(|_| !url.query_pairs().any(|(given, _)| given == name)) {
            url.query_pairs_mut().append_pair(name, value);
        }
    }
    url
}
