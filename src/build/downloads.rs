//! Holds what a build fetches against the lock file, and keeps it in the user's cache.

use std::{env, path::PathBuf};

use parking_lot::Mutex;
use reqwest::Url;

use super::lock::{Lock, Pin};
use crate::{manifest::limits, source::oci, util::http_client};

pub struct Downloads {
    pub registry: oci::Settings,
    locked: Lock,
    used: Mutex<Lock>,
    cache: Option<PathBuf>,
}

/// With the version that it was found at, if it has one.
pub type Fetched = (Vec<u8>, Option<String>);

/// Without a password or a signed query, for the lock file and for messages.
pub fn public(url: &str) -> String {
    let Ok(mut parsed) = url.parse::<Url>() else { return url.into() };
    let _ = (parsed.set_username(""), parsed.set_password(None));
    parsed.set_query(None);
    parsed.into()
}

impl Downloads {
    pub fn new(locked: Lock, registry: oci::Settings) -> Self {
        let chosen = env::var_os("XDG_CACHE_HOME").filter(|folder| !folder.is_empty()).map(PathBuf::from);
        let cache =
            chosen.or_else(|| Some(env::home_dir()?.join(".cache"))).map(|folder| folder.join("mainstay"));
        Self { registry, locked, used: Mutex::default(), cache }
    }

    pub fn used(&self) -> Lock {
        self.used.lock().clone()
    }

    pub fn pin(&self, source: &str) -> Option<&Pin> {
        self.locked.pins.get(source)
    }

    /// From the cache if the source is pinned and there.
    pub async fn get(
        &self,
        source: &str,
        fetch: impl Future<Output = Result<Fetched, String>>,
    ) -> Result<Vec<u8>, String> {
        let entry = |pin: &Pin| Some(self.cache.as_ref()?.join(hex::encode(&pin.sha256)));
        let cached = self.pin(source).and_then(|pin| {
            let bytes = std::fs::read(entry(pin)?).ok().filter(|bytes| pin.is_of(bytes))?;
            Some((bytes, pin.version.clone()))
        });
        if let Some((bytes, version)) = cached {
            return self.check(source, &bytes, version).map(|_| bytes);
        }
        let (bytes, version) = fetch.await?;
        // Without a cache, the next build only fetches again.
        if let Some((folder, entry)) = self.cache.as_ref().zip(entry(&self.check(source, &bytes, version)?)) {
            let _ = std::fs::create_dir_all(folder).and_then(|()| std::fs::write(entry, &bytes));
        }
        Ok(bytes)
    }

    /// Pins the source to these bytes, unless it is pinned to others.
    pub fn check(&self, source: &str, bytes: &[u8], version: Option<String>) -> Result<Pin, String> {
        if self.pin(source).is_some_and(|pin| !pin.is_of(bytes)) {
            return Err(format!(
                "{source} is no longer what the lock file pins; if you trust the change, build with --update"
            ));
        }
        let pin = Pin::of(bytes, version);
        self.used.lock().pins.insert(source.into(), pin.clone());
        Ok(pin)
    }

    pub async fn url(&self, url: &str) -> Result<Vec<u8>, String> {
        // The query may be all that tells two files apart.
        let query = url
            .split_once('?')
            .map(|(_, query)| format!("?{:.8}", hex::encode(Pin::of(query.as_bytes(), None).sha256)));
        let source = public(url) + &query.unwrap_or_default();
        let fetch = async {
            let client = http_client::client(self.registry.ca_file.as_deref())?;
            let response = http_client::send(|| client.get(url)).await.map_err(http_client::describe)?;
            match response.status() {
                status if !status.is_success() => Err(format!("the server answered {status}")),
                _ if response.url().scheme() != "https" => Err("it is not served over https".into()),
                _ => Ok((http_client::read(response, limits::BYTES).await?, None)),
            }
        };
        self.get(&source, async { fetch.await.map_err(|why| format!("{source}: {why}")) }).await
    }
}
