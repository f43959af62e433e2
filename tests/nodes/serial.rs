//! Tests that disturb mainstay's own pods, and so run one at a time.

mod chart;
mod failover;
