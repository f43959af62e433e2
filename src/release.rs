//! Installs, upgrades and holds releases.
//!
//! ```text
//! controller --> reconciler --> intake --> inventory --> holdings --> write
//!                    \--> status                            ^
//!                                         API server --> cache
//! ```

mod cache;
mod claims;
mod context;
pub mod controller;
mod health;
mod holdings;
mod intake;
mod inventory;
mod observed;
pub mod plan;
mod prune;
mod reconciler;
mod status;
mod understudy;
mod write;

pub use context::{Context, Settings};
pub use inventory::store::INVENTORY_LABEL;
