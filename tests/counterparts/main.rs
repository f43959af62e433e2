//! `make test-counterparts`: mainstay beside the real programs that it works with. Tests in a module named
//! `on_nodes` get a cluster of real nodes; the others start their own API server.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

#[path = "../nodes/burst.rs"]
mod burst;
#[allow(dead_code)]
#[path = "../nodes/cluster.rs"]
mod cluster;
mod cnpg;
mod karmada;
mod programs;
mod rancher;
mod subnets;
#[allow(dead_code)]
#[path = "../support/mod.rs"]
mod support;
