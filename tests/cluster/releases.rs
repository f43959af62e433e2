//! Installing, upgrading and holding releases.

pub mod acceptance;
pub mod adoption;
mod autoscalers;
pub mod channels;
pub mod conflicting_fields;
pub mod control;
mod copies;
pub mod drift;
mod from_helm;
pub mod gates;
pub mod health;
mod holds;
mod hooks;
mod images;
pub mod jobs;
pub mod kinds;
mod neighbours;
pub mod plans;
pub mod reading;
pub mod registry_quirks;
pub mod rollback;
pub mod selection;
pub mod stored;
mod uninstall;
pub mod upgrades;
mod values;
