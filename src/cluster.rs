//! Talking to the API server. Nothing here knows what a release is.

pub mod connection;
pub mod discovery;
pub mod error;
pub mod events;
pub mod leadership;
pub mod lease;
pub mod object;
pub mod source;
pub mod watch;
