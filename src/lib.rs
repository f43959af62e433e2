//! mainstay holds a Kubernetes cluster's base layer at a named version.
//!
//! ```text
//! folder, registry --> payload --> release::intake --> release::inventory
//!                                                           |
//! API server --watches--> release::cache --> release::holdings --> release::write --> API server
//!                    \--> spread::index --> admission rules, spread::reconcile
//! ```
//!
//! The `mainstay` binary is the product; this library's interface may change at any time.
//! `docs/architecture.md` has the full map.

mod admission;
pub mod api;
mod apply;
mod backoff;
mod channel;
pub mod cli;
mod cluster;
mod cnpg;
mod digest;
mod drain;
mod duration;
pub mod json;
mod memory;
mod operator;
mod outbound;
pub mod payload;
mod plugin;
mod rancher;
mod registry;
mod release;
mod spread;
mod telemetry;
mod text;
mod tls;
