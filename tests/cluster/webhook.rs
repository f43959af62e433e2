//! The webhook itself, whatever its hooks.

pub mod certificates;
pub mod server;
