//! What is deleted, and what must not be.

pub mod backups;
pub mod brakes;
pub mod delete_manifests;
pub mod guards;
mod handover;
mod last_rollout;
pub mod pruning;
pub mod references;
pub mod secrets;
