//! Baidu's CCE: its cloud API, and the copies of Subnets and spreads that its IPAM reads.

pub mod cloud;
mod dialect;
pub mod mirror;
