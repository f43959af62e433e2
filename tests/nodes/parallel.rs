//! Tests that run side by side, each with a ClusterVersion and a namespace of its own.

mod pruning;
mod tutorial;
