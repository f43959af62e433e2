//! Tests that run side by side, each with a ClusterVersion and a namespace of its own.

mod daemon_sets;
mod deployments;
mod from_helm;
mod jobs;
mod pruning;
mod stateful_sets;
mod tutorial;
