//! Tests that need no cluster. `cargo test offline::` runs them alone.

pub mod admit;
pub mod build;
pub mod cases;
pub mod chart;
pub mod input;
pub mod karmada;
pub mod rancher;
pub mod references;
pub mod schemas;
