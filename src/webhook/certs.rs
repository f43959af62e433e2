//! The webhook's certificates: issued into a Secret, or read from mounted files.

pub mod files;
mod material;
pub mod mutual;
mod rotation;
pub mod secret;

use std::{sync::Arc, time::Instant};

use rustls::ServerConfig;
use tokio::sync::watch;

/// What the source of certificates, the listener and the registration share.
#[derive(Default)]
pub struct Certificates {
    pub serving: watch::Sender<Option<Arc<ServerConfig>>>,
    pub trust: watch::Sender<Option<Trust>>,
    /// The authorities that the stored webhook configurations are known to trust.
    pub published: watch::Sender<String>,
}

/// What the API server is to trust.
#[derive(Clone, PartialEq)]
pub struct Trust {
    /// PEM. Empty leaves the bundle to an injector.
    pub authorities: String,
    /// Mounted files reach replicas at different times, so for a while each also keeps the others' CAs.
    pub keep_others_until: Option<Instant>,
}

impl Trust {
    pub fn bundle(&self, stored: &str, now: Instant) -> String {
        if self.authorities.is_empty() {
            stored.into()
        } else if self.keep_others_until.is_some_and(|time| now < time) {
            let kept = material::split(stored);
            let missing = material::split(&self.authorities).into_iter().filter(|own| !kept.contains(own));
            kept.iter().cloned().chain(missing).collect()
        } else {
            self.authorities.clone()
        }
    }
}

impl Certificates {
    fn set_trust(&self, trust: Trust) {
        self.trust.send_if_modified(|known| known.replace(trust) != *known);
    }
}
