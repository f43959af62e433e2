//! The admission hooks of the subnets module.

mod pods;
mod specs;

use std::sync::Arc;

use super::Shared;
use crate::webhook::Hooks;

pub fn all(shared: &Arc<Shared>) -> Hooks {
    vec![Arc::new(pods::PodHook(shared.clone())), Arc::new(specs::SpecHook(shared.clone()))]
}
