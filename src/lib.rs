//! mainstay holds a Kubernetes cluster's base layer at a named version.
//!
//! `operator` wires `controllers`, `integrations` and `webhook` together. A release is read from a
//! `source`, parsed by `manifest`, rolled out by `controllers::cluster_version` and written by `apply`.
//!
//! The `mainstay` binary is the product; this library's interface may change at any time.
//! `docs/design/architecture.md` has the full map.

pub mod api;
mod apply;
mod build;
pub mod cli;
mod controllers;
mod integrations;
mod k8s;
mod manifest;
mod operator;
mod source;
mod telemetry;
pub mod util;
mod webhook;
