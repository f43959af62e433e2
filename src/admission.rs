//! The embedded webhook. A rule is a pure function of a request and a view of the caches.

// Decisions.
mod cnpg;
mod guard;
pub mod karmada;
pub mod offline;
mod pod_edits;
mod pods;
mod rancher;
pub mod review;
mod spreads;
mod webhooks;

// Effects.
mod endpoint;
mod questions;
pub mod registration;
pub mod server;

pub use endpoint::{Caches, Endpoint};
use review::{Request, Verdict, View};
use serde_json::Value;
use webhooks::Scope;
pub use webhooks::Target;

use crate::api::Module;

pub struct Hook {
    /// Labels its metrics.
    pub name: &'static str,
    pub path: &'static str,
    pub module: Module,
    pub mutating: bool,
    /// Allows, unchanged, whatever it has no opinion on.
    pub rule: fn(&Request, &View) -> Verdict,
    /// Its entries in the webhook configuration, short of what all entries share.
    webhooks: fn(&Scope) -> Vec<Value>,
}

/// Drives serving, registration and `mainstay admit`. Mutating hooks come first.
pub const HOOKS: &[Hook] = &[
    pods::HOOK,
    karmada::MUTATE_CLUSTER,
    karmada::MUTATE_NAMESPACED,
    rancher::MUTATE,
    cnpg::MUTATE,
    spreads::HOOK,
    guard::HOOK,
    karmada::VALIDATE_CLUSTER,
    karmada::VALIDATE_NAMESPACED,
    rancher::VALIDATE,
    cnpg::VALIDATE,
];

pub fn random_id() -> String {
    uuid::Uuid::new_v4().to_string()
}

#[cfg(test)]
mod tests;
