//! The integration tests, which run the real binary.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod cluster;
mod offline;
mod support;

use support::objects;
