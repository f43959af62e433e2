//! The controllers of mainstay's own kinds, each with its hooks.

pub mod cluster_version;
pub mod subnets;
