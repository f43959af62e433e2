//! The rules of the CloudNativePG plugin, which adds one sidecar to each PostgreSQL instance. The gRPC
//! services and the admission hooks both call these.

pub mod hooks;
pub mod inject;
mod parameters;
pub mod server;

pub use inject::inject;
pub use parameters::{Invalid, apply_defaults, field_errors, validate, validate_change};

pub const PLUGIN: &str = "sidecar.mainstay.dev";
