//! Tests that disturb mainstay's own pods or the nodes' network, and so run one at a time.

mod chart;
mod failover;
mod self_managed;
mod subnets;
