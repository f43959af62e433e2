//! Installs, upgrades and holds releases.
//!
//! ```text
//! controller --> reconciler --> acceptance --> inventory --> rollout --> prune
//!                    \--> status                  \--> sync --> apply
//!                              API server --> cache --/
//! ```

mod acceptance;
pub mod auto_update;
mod budgets;
pub mod cache;
mod context;
pub mod controller;
pub mod guard_hook;
pub mod inventory;
pub mod labelled;
mod own_container;
mod owners;
pub mod plan;
mod prune;
mod reconciler;
mod rollout;
mod soak;
mod standby;
mod status;
mod sync;
pub mod uninstall;
pub mod validation;
mod values_from;
pub mod watchdog;
mod windows;

pub use context::{Context, Settings};
pub use inventory::store::INVENTORY_LABEL;
