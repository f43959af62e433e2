//! The embedded webhook: it serves, registers and certifies whatever hooks it is given.

pub mod certs;
pub mod configuration;
pub mod endpoint;
mod excerpt;
pub mod finalizing;
mod intake;
mod lookups;
pub mod offline;
pub mod registration;
pub mod response;
pub mod review;
pub mod server;

use std::sync::Arc;

use configuration::Webhook;
use futures::{FutureExt, StreamExt, future::BoxFuture, stream, stream::BoxStream};
use review::{AdmissionRequest, Answers, Verdict};
use serde_json::Value;
use tokio::sync::watch;

use crate::api::object_id::ObjectId;

/// In the order in which the API server calls them.
pub type Hooks = Vec<Arc<dyn Hook>>;
/// A hook's entries in the webhook configuration, short of what all entries share. Each item replaces the last.
pub type Entries = BoxStream<'static, Vec<Webhook>>;

#[derive(Clone, Copy)]
pub struct Route {
    /// Labels the hook's metrics.
    pub name: &'static str,
    pub path: &'static str,
    pub mutating: bool,
}

/// One admission hook. It holds the caches that it reads, and takes no other hook's locks.
pub trait Hook: Send + Sync {
    fn route(&self) -> Route;

    /// Nothing is registered until every hook has given its first item.
    fn entries(&self) -> Entries;

    /// Does no I/O, and allows unchanged whatever it has no opinion on.
    fn admit(&self, request: &AdmissionRequest, answers: Answers) -> Verdict;

    /// A large review is parsed without `managedFields`, and without the fields that this says no to. A path
    /// starts at the request and has no list positions, as in `["object", "spec", "containers", "env"]`.
    fn reads(&self, _path: &[&str]) -> bool {
        true
    }

    /// Until this ends the hook answers with an error, which leaves the outcome to its failure policy.
    fn started(&self) -> BoxFuture<'_, ()> {
        std::future::ready(()).boxed()
    }

    /// Fires when a provisional verdict is worth asking for again.
    fn cache_changes(&self) -> Option<watch::Receiver<()>> {
        None
    }

    /// Gets all entries of the stored configuration that the hook belongs in.
    fn on_registered(&self, _entries: &[Webhook]) {}

    /// Offline there is no watch, so this tells of each object that the chain has allowed.
    fn on_stored(&self, _id: &ObjectId, _object: &Value) {}
}

/// For entries that never change.
pub fn fixed(entries: Vec<Webhook>) -> Entries {
    stream::iter([entries]).boxed()
}
