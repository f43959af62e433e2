//! Installs, upgrades and holds releases.
//!
//! ```text
//! controller --> reconciler --> acceptance --> inventory --> rollout --> prune
//!                    \--> status                  \--> sync --> apply
//!                              API server --> cache --/
//! ```

mod acceptance;
mod budgets;
pub mod cache;
mod context;
pub mod controller;
pub mod guard_hook;
pub mod inventory;
pub mod labelled;
mod owners;
pub mod plan;
mod prune;
mod reconciler;
mod rollout;
mod standby;
mod status;
mod sync;
pub mod uninstall;
mod values_from;

pub use context::{Context, Settings};
pub use inventory::store::INVENTORY_LABEL;
