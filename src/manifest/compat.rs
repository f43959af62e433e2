//! What OpenShift release payloads need to be read as they are.

pub mod legacy_crd;
pub mod template;
