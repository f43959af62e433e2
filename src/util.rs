//! Small helpers that know nothing of Kubernetes.

pub mod backoff;
pub mod base64;
pub mod budget;
pub mod digest;
pub mod drain;
pub mod duration;
pub mod file;
pub mod http_client;
pub mod json;
pub mod memory;
pub mod task;
pub mod text;
pub mod weight;
pub mod yaml_diff;
