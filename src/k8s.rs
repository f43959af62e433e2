//! Talking to the API server. Nothing here knows what a release is.

pub mod client;
pub mod controller;
pub mod discovery;
pub mod dynamic_api;
pub mod error;
pub mod events;
pub mod informer;
pub mod leader_election;
pub mod leadership;
mod pages;
pub mod selector;
pub mod server_version;
pub mod warnings;
