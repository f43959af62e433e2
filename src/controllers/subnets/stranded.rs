//! Finds the pods that cannot start in the zones that they were given, where a new pod could start elsewhere.
//!
//! Kubernetes lets nobody widen a pod's node affinity, so the only cure is to have its controller make another.

mod controller;
mod delays;

use std::collections::HashMap;

pub use controller::Controller;
pub use delays::Delays;
use internment::ArcIntern;
use serde_json::Value;

use super::{
    OPT_OUT_ANNOTATION,
    affinity::{given_zones, tied_node, without_given_zones},
    index::Index,
    placement::{
        kept_subnet,
        reach::{Reach, awaits_volume, owns_volume},
        select,
    },
    records::{Pending, Pod, Record, Spread},
    room::{Applicant, Zone, Zones},
};
use crate::api::object_id::ObjectId;

/// Unlike pods of one PodSubnetTopologySpread. The index is locked meanwhile.
const EXAMINED: usize = 200;
/// In the scheduler's message when a zone that the pod cannot use holds back those that it can.
const SKEWED: &str = "pod topology spread constraints";

pub struct Stranded {
    pub id: ObjectId,
    pub pod: ArcIntern<Pod>,
    pub controller: Controller,
    /// Where the next pod would get an address.
    pub zones: Vec<String>,
}

/// Among the pods that this PodSubnetTopologySpread has placed.
pub fn find(index: &Index, spread_id: &ObjectId) -> Vec<Stranded> {
    let Some(spread) = index.spread(spread_id.namespace(), spread_id.name()) else { return Vec::new() };
    let mut verdicts = HashMap::new();
    let stranded = |id: &ObjectId| {
        let Record::Pod(pod) = index.record(id)? else { return None };
        let pending = pod.pending.as_deref()?;
        let controller = pending.needs.controller.as_ref()?;
        let case = Case { index, spread_id, spread, id, pod, pending };
        if !case.is_waiting() || !case.was_sent() || case.would_return(controller) {
            return None;
        }
        let likeness = (
            pending.needs.clone(),
            pending.parked.clone(),
            pending.is_nominated,
            case.lacks_pinned_address(),
        );
        if verdicts.len() == EXAMINED && !verdicts.contains_key(&likeness) {
            return None;
        }
        let zones: &Vec<String> =
            verdicts.entry(likeness).or_insert_with(|| case.better_zones().unwrap_or_default());
        (!zones.is_empty()).then(|| Stranded {
            id: id.clone(),
            pod: pod.clone(),
            controller: controller.clone(),
            zones: zones.clone(),
        })
    };
    index.members.placed_by(spread_id).filter_map(stranded).collect()
}

struct Case<'a> {
    index: &'a Index,
    spread_id: &'a ObjectId,
    spread: &'a Spread,
    id: &'a ObjectId,
    pod: &'a Pod,
    pending: &'a Pending,
}

impl<'a> Case<'a> {
    /// A bound pod may have run, whatever a dead node has left in its status. Only where the CNI itself writes the
    /// address on the pod does the lack of one prove that it has not.
    fn is_waiting(&self) -> bool {
        self.lacks_pinned_address() || (self.pending.node.is_empty() && self.pending.parked.is_some())
    }

    fn lacks_pinned_address(&self) -> bool {
        self.index.backend.pins() && self.pod.addresses.is_empty()
    }

    /// Whether mainstay chose its zones. A pod that named its own pool would name it again.
    fn was_sent(&self) -> bool {
        if self.index.backend.pins() {
            self.pod.ticket.is_some()
        } else {
            self.pod.placed.as_ref().is_some_and(|placed| !placed.has_pool)
        }
    }

    /// Whether the next pod would go back to an address that is kept under this one's name.
    fn would_return(&self, controller: &Controller) -> bool {
        controller.reuses_names()
            && kept_subnet(self.index, self.spread, self.id.namespace(), self.id.name()).is_some()
    }

    fn better_zones(&self) -> Option<Vec<String>> {
        let (index, namespace, pod) =
            (self.index, self.id.namespace(), &self.pending.object(self.id.name())?);
        let stays = given_zones(pod).is_empty()
            || tied_node(pod).is_some()
            || pod["metadata"]["annotations"].get(OPT_OUT_ANNOTATION).is_some()
            || select(index, namespace, pod).is_none_or(|(id, _)| id != self.spread_id)
            || awaits_volume(index, namespace, pod)
            || owns_volume(index, namespace, pod);
        if stays {
            return None;
        }
        let zones = Zones::of(index, self.spread, self.applicant());
        let reach = Reach::of(index, namespace, &without_given_zones(pod), &zones);
        let better = if index.backend.pins() {
            self.for_pinned(pod, &zones, &reach)
        } else {
            self.for_granted(&zones, &reach)
        };
        Some(better.into_iter().map(String::from).collect())
    }

    fn applicant(&self) -> Applicant<'a> {
        Applicant::of(self.id.namespace(), self.pod)
    }

    /// One that only lacks CPU or memory stays, since the next would be pinned to the same zone.
    fn for_pinned(&self, pod: &Value, zones: &Zones, reach: &Reach<'a>) -> Vec<&'a str> {
        let has_room = |zone: &Zone| zone.free > 0;
        let unclaimed = Zones::unclaimed(self.index, self.spread, self.applicant());
        let mut subnets = unclaimed.0.values().flat_map(|zone| zone.subnets(None));
        let may_get_address = subnets
            .any(|subnet| subnet.free > 0 && self.pending.needs.pools.iter().any(|pool| pool == subnet.pool));
        let served = reach.served();
        if self.lacks_pinned_address() && !may_get_address {
            those(reach.likely(), zones, has_room)
        } else if self.pending.parked.is_some() && !given_zones(pod).iter().any(|zone| served.contains(zone))
        {
            those(served, zones, has_room)
        } else {
            Vec::new()
        }
    }

    fn for_granted(&self, zones: &Zones, reach: &Reach<'a>) -> Vec<&'a str> {
        let given = &self.pending.needs.zones;
        let is_given = |zone: &&str| given.iter().any(|name| name == zone);
        let open = those(reach.likely(), zones, |zone| zone.free > 0);
        let has_closed_zone =
            given.iter().any(|name| zones.0.get(name.as_str()).is_none_or(|zone| zone.free <= 0));
        let has_barred_node =
            given.iter().filter_map(|name| zones.0.get(name.as_str())).any(|zone| !zone.barred.is_empty());
        // The scheduler knows nothing of addresses, so it picks the same zone or node at each try.
        let is_refused = self.pending.refusal().is_some() && (has_closed_zone || has_barred_node);
        let is_skewed =
            has_closed_zone && self.pending.parked.as_ref().is_some_and(|said| said.contains(SKEWED));
        if is_refused || is_skewed || !open.iter().any(is_given) {
            open
        } else if self.pending.is_nominated {
            Vec::new()
        } else {
            // These had no room when it was placed, and its own have no node for it.
            let mut reopened = those(reach.served(), zones, |zone| zone.unheld() > 0);
            reopened.retain(|zone| !is_given(zone));
            reopened
        }
    }
}

fn those<'a>(mut names: Vec<&'a str>, zones: &Zones, test: impl Fn(&Zone) -> bool) -> Vec<&'a str> {
    names.retain(|name| zones.0.get(*name).is_some_and(&test));
    names
}

#[cfg(test)]
mod tests;
