//! The rules of the CloudNativePG plugin, which adds one sidecar to each PostgreSQL instance. The gRPC
//! services and the admission hooks both call these.

mod inject;
mod parameters;

pub use inject::inject;
pub use parameters::{Invalid, apply_defaults, field_errors, validate, validate_change};

pub const PLUGIN: &str = "sidecar.mainstay.dev";
