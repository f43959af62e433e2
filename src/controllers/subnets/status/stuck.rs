//! Finds the pods that cannot start for want of an address or a zone.

use std::time::Duration;

use internment::ArcIntern;
use jiff::Timestamp;
use serde_json::Value;

use crate::{
    api::{object_id::ObjectId, spread::StuckPod},
    controllers::subnets::{
        affinity::{given_zones, without_given_zones},
        index::Index,
        placement::{Wait, kept_subnet, reach::Reach},
        reconcile::gate::review,
        records::{Pending, Pod, Spread},
        room::{Applicant, Zones},
    },
    util::text::{elide, printable, some_of},
};

/// Any pod is without a node and an address for a moment.
const GRACE: Duration = Duration::from_secs(5);
const NAMED: usize = 20;
/// The index is locked meanwhile.
const EXAMINED: usize = 200;

#[derive(Default)]
pub struct Stuck {
    pub pods: Vec<StuckPod>,
    /// When to look again, because a pod is too young to tell.
    pub recheck: Option<Duration>,
}

impl Stuck {
    pub fn among<'a>(
        index: &Index,
        spread: &Spread,
        placed: impl Iterator<Item = &'a (ObjectId, ArcIntern<Pod>)>,
        schedules: bool,
        now: Timestamp,
    ) -> Self {
        let mut pending: Vec<_> =
            placed.filter_map(|(id, pod)| Some((id, &**pod, pod.pending.as_deref()?))).collect();
        // Those at the gate come first, or pods that wait for other reasons could fill the count.
        pending.sort_by_key(|(_, _, pending)| (!pending.needs.is_gated, pending.since));
        let has_waited = |pending: &Pending| {
            now.duration_since(pending.since).try_into().is_ok_and(|waited: Duration| waited >= GRACE)
        };
        let name = |(id, pod, pending): &(&ObjectId, &Pod, &Pending)| {
            let why = if pending.needs.is_gated {
                if let Wait::Stuck(why) = review(index, id, pending, schedules, now).wait? {
                    why
                } else {
                    return None;
                }
            } else {
                lack(index, spread, id, pod, pending)?
            };
            Some(StuckPod { name: id.name().into(), message: elide(&printable(&why), 400) })
        };
        let old = pending.iter().filter(|(_, _, pending)| has_waited(pending));
        Self {
            pods: old.take(EXAMINED).filter_map(name).take(NAMED).collect(),
            recheck: pending.iter().any(|(_, _, pending)| !has_waited(pending)).then_some(GRACE / 2),
        }
    }
}

/// What a pod that is past the gate lacks. Its zones can no longer change.
fn lack(index: &Index, spread: &Spread, id: &ObjectId, pod: &Pod, pending: &Pending) -> Option<String> {
    let (namespace, node) = (id.namespace(), &*pending.node);
    if node.is_empty() && pending.parked.is_none() && pending.needs.pools.is_empty() {
        return None;
    }
    let zones = Zones::unclaimed(index, spread, Applicant::of(namespace, pod));
    let has_address = !pod.addresses.is_empty() || kept_subnet(index, spread, namespace, id.name()).is_some();
    let are_pools_full = || {
        let subnets = zones.0.values().flat_map(|zone| zone.subnets(None));
        let named = subnets.filter(|subnet| pending.needs.pools.iter().any(|pool| pool == subnet.pool));
        named.map(|subnet| subnet.free).max() == Some(0)
    };
    if !has_address && are_pools_full() {
        return Some(format!("has no address, and {} is full", some_of(&pending.needs.pools, 10, " and ")));
    } else if !node.is_empty() {
        let zone = zones.0.get(index.zone_of(node)?)?;
        return (!has_address && !zone.has_room_on(node))
            .then(|| format!("has no address, and none is free for its node {node}"));
    }

    let (object, said) = (&pending.object(id.name())?, pending.parked.as_deref()?);
    if let Some(refusal) = pending.refusal() {
        return Some(format!("cannot be bound: {refusal}; recreate it"));
    }
    let given = Some(given_zones(object)).filter(|given| !given.is_empty())?;
    let has_room = |zone: &&str| zones.0.get(zone).is_some_and(|zone| zone.free > 0);
    let reachable =
        |pod: &Value| Reach::of(index, namespace, pod, &zones).likely().into_iter().filter(has_room);
    let elsewhere: Vec<_> =
        reachable(&without_given_zones(object)).filter(|zone| !given.contains(zone)).collect();
    let confined = format!("may run only in {}", some_of(&given, 10, " or "));
    match (has_address || reachable(object).next().is_some(), &elsewhere[..]) {
        (true, []) => None,
        (true, _) => Some(format!("{confined}, though {} has room: {said}", some_of(&elsewhere, 10, " or "))),
        (false, []) => Some(format!("{confined}, where it can get no address")),
        (false, _) => Some(format!(
            "{confined}, where it can get no address; recreate it to use {}",
            some_of(&elsewhere, 10, " or ")
        )),
    }
}
