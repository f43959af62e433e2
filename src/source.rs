//! Where releases come from: folders, OCI registries and update channels.

pub mod channel;
pub mod folder;
pub mod oci;
pub mod prometheus;
