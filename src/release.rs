//! Installs, upgrades and holds releases.

// Decisions: no I/O, and time is an argument.
mod diff;
mod field_set;
mod fight;
mod health;
mod history;
mod inventory;
pub mod kinds;
mod merge;
mod observed;
mod obstacle;
mod order;
mod ownership;
mod prospects;
mod refusal;
mod request;
mod slot;
mod status;
mod tailor;
mod versions;

// State shared between tasks.
mod cache;
mod claims;
mod holdings;
mod queue;

// Effects.
mod context;
pub mod controller;
mod delete;
mod intake;
mod leftovers;
pub mod plan;
mod preflight;
mod prune;
mod publish;
mod reconciler;
mod replace;
mod report;
mod source;
mod store;
mod stored_versions;
mod understudy;
mod write;

pub use context::{Context, Settings};
