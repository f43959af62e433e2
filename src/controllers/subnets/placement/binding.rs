//! The last check, as the scheduler binds a pod: the node can get an address, and from which pools.

use serde_json::Value;

use super::{Placement, kept_subnet};
use crate::{
    controllers::subnets::{
        claims::Claim,
        index::Index,
        kinds::SPREAD,
        room::{Applicant, Zones},
    },
    util::{digest::Digest, json::Json},
};

pub enum Unbound {
    NotSeen(&'static str),
    NoAddress(String),
}

pub fn bind<'a>(
    index: &'a Index,
    namespace: &str,
    binding: &Value,
    schedules: bool,
) -> Result<Placement<'a>, Unbound> {
    let (metadata, node) = (&binding["metadata"], binding["target"]["name"].text());
    let name = metadata["name"].text();
    let pod = index
        .pod(namespace, name)
        .filter(|pod| metadata["uid"].as_str().is_none_or(|uid| Digest::of([uid]) == pod.uid));
    let pod = pod.ok_or(Unbound::NotSeen("pod"))?;
    let placed = pod
        .placed
        .as_ref()
        .filter(|placed| !placed.has_pool && index.backend.own_choice(&metadata["annotations"]).is_none());
    let Some((placed, spread)) =
        placed.and_then(|placed| Some((placed, index.spread(namespace, &placed.spread)?)))
    else {
        return Ok(Placement::default());
    };
    let zones = Zones::of(index, spread, Applicant::of(namespace, pod));
    let zone_name = index.zone_of(node).ok_or(Unbound::NotSeen("node"))?;
    let zone = zones.0.get(zone_name);
    let mut subnets = zone.map(|zone| zone.subnets(Some(node))).unwrap_or_default();
    let kept = kept_subnet(index, spread, namespace, name).filter(|kept| kept.zone == zone_name);
    // An IPAM lets go of a kept address whose pool the pod does not name, as it would not a disabled one.
    subnets.extend(kept.as_ref().filter(|kept| subnets.iter().all(|subnet| subnet.name != kept.name)));

    let id = SPREAD.id(namespace, &placed.spread);
    if schedules
        && !placed.runs_anywhere
        && kept.is_none()
        && !zone.is_some_and(|zone| zone.has_room_on(node))
    {
        let lack = if zone.is_some() {
            format!("no free address for node {node}")
        } else {
            "no enabled subnet".into()
        };
        return Err(Unbound::NoAddress(format!("{id} has {lack} in zone {zone_name:?} any more")));
    }
    let annotations = index.backend.pools().map(|pools| (pools.annotate)(&subnets)).unwrap_or_default();
    let pools = index.backend.named_by(&annotations.iter().cloned().collect());
    let claim = Claim::address(index.backend, (namespace, name), Some(id), node, pools);
    Ok(Placement { annotations, claims: vec![claim], ..Placement::default() })
}
