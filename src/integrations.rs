//! Support for other projects' kinds. Each folder has its own hooks, caches and servers.

pub mod cnpg;
pub mod karmada;
pub mod rancher;
