//! The real binary against a real API server. `world` is each test's fixture.

pub mod deletion;
mod fleet;
pub mod held_inventory;
pub mod integrations;
pub mod operator;
#[cfg(feature = "real-data")]
mod real_data;
pub mod registries;
pub mod releases;
pub mod servers;
pub mod subnets;
pub mod webhook;
pub mod world;
