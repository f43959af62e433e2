//! A LoadBalancer Service passes once it has an address, in a cluster that gives out any.

use serde_json::Value;

use super::{Health, Need, Subject};
use crate::util::json::Json;

pub fn check(subject: &Subject) -> Health {
    match subject.observed {
        _ if subject.status_view["spec"]["type"] != "LoadBalancer" || has_address(subject.status_view) => {
            Health::Healthy
        }
        None => Health::Needs(Need::LoadBalancers),
        Some(observed) if observed.has_load_balancers => {
            Health::Waiting("its load balancer has no address yet".into())
        }
        Some(_) => Health::Healthy,
    }
}

pub fn has_address(service: &Value) -> bool {
    !service["status"]["loadBalancer"]["ingress"].items().is_empty()
}
