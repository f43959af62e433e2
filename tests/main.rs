//! The integration tests: the real binary against a real API server.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod adoption;
mod backups;
mod brakes;
mod cases;
mod certificates;
mod channels;
mod chart;
mod cnpg;
mod command_line;
mod control;
mod delete_manifests;
mod drift;
mod failover;
mod gates;
mod guards;
mod guide;
mod images;
mod jobs;
mod karmada;
mod kinds;
mod leftovers;
mod monitoring;

mod offline;
mod outages;
mod plans;
mod pruning;
mod rancher;
mod reading;
#[cfg(feature = "real-data")]
mod real_data;
mod refusal;
mod registries;
mod rollback;
mod schemas;
mod secrets;
mod selection;
mod servers;
mod soak;
mod stored;
mod subnets;
mod support;
mod upgrades;
mod webhook;
mod world;

use support::objects;
