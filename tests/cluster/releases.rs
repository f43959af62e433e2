//! Installing, upgrading and holding releases.

pub mod acceptance;
pub mod adoption;
mod autoscalers;
pub mod channels;
pub mod conflicting_fields;
pub mod control;
pub mod drift;
pub mod gates;
pub mod health;
mod holds;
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
pub mod upgrades;
