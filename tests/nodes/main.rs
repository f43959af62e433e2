//! `make test-nodes`: mainstay as pods of its chart, on real kubelets. `scripts/test-nodes` makes the cluster.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod burst;
mod cluster;
mod parallel;
mod scenario;
mod serial;
#[allow(dead_code)]
#[path = "../support/mod.rs"]
mod support;
