//! Decides where a new pod may run and which pool it draws from.
//!
//! Where addresses are plenty, the replica that admits a pod decides. Where they are few, replicas could
//! promise the same one twice, so the pod gets a scheduling gate and the leader decides.

mod binding;
mod pinning;
pub mod reach;
mod zones;

use std::{cmp::Reverse, collections::BTreeSet, time::Duration};

pub use binding::{Unbound, bind};
use reach::Reach;
use serde_json::Value;

use super::{
    OPT_OUT_ANNOTATION, TICKET_ANNOTATION,
    affinity::{is_gated, tied_node},
    cce::mirror::yields_to_driver,
    claims::{Claim, holder},
    cni::Usable,
    index::Index,
    multus,
    records::Spread,
    room::{Applicant, Zones, serves},
};
use crate::{
    api::object_id::ObjectId,
    k8s::selector::Labels,
    util::{json::Json, text::some_of},
};

/// With no more free addresses than this, the leader decides.
const MARGIN: i64 = 16;
/// A replica gives away a quarter of what is free before the caches confirm it, so four may do so at once.
const REPLICAS: i64 = 4;

#[derive(Default)]
pub struct Placement<'a> {
    pub spread: Option<(&'a str, &'a Spread)>,
    /// The zones to require, sorted; empty for no requirement.
    pub zones: Vec<&'a str>,
    /// Nodes of those zones to keep the pod off.
    pub barred: Vec<&'a str>,
    /// Whether the scheduler is to spread the pod over its zones.
    pub scheduler_spreads: bool,
    pub annotations: Vec<(&'static str, String)>,
    /// What the pod will claim once the cache shows it.
    pub claims: Vec<Claim>,
    /// The pod is to have the scheduling gate.
    pub wait: Option<Wait>,
    pub warnings: Vec<String>,
    /// The index lacks something that is likely to arrive in a moment.
    pub provisional: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Wait {
    /// For the leader, or for what others are in the middle of.
    Turn,
    /// Until something changes. It continues a sentence that starts with the pod.
    Stuck(String),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Turn {
    Admission,
    /// The leader looks at a pod that has the gate.
    Gate {
        waited: Duration,
    },
}

/// A pod and the PodSubnetTopologySpread that selects it.
struct Case<'a, 'p> {
    index: &'a Index,
    id: &'a ObjectId,
    spread: &'a Spread,
    pod: &'p Value,
    applicant: Applicant<'p>,
    zones: Zones<'a>,
    turn: Turn,
}

/// In the order of their names.
fn selecting<'a>(
    index: &'a Index,
    namespace: &str,
    pod: &Value,
) -> impl Iterator<Item = (&'a ObjectId, &'a Spread)> + use<'a> {
    let mut ids = index.members.selecting(namespace, &Labels::of(pod));
    ids.sort();
    ids.into_iter().filter_map(|id| Some((id, &**index.spread(id.namespace(), id.name())?)))
}

/// Of the valid ones, the highest priority wins, then the oldest, then the first by name.
pub fn select<'a>(index: &'a Index, namespace: &'a str, pod: &Value) -> Option<(&'a ObjectId, &'a Spread)> {
    let rank = |spread: &Spread| {
        let created = spread.object.metadata.creation_timestamp.as_ref().map(|time| time.0);
        (Reverse(spread.object.spec.priority), created.unwrap_or(jiff::Timestamp::MAX))
    };
    let valid = selecting(index, namespace, pod).filter(|(id, _)| index.invalidity(id).is_none());
    let first = valid.min_by_key(|(_, spread)| rank(spread));
    first.filter(|(id, spread)| !yields_to_driver(index, id, &spread.object.spec, pod))
}

/// An error is the reason to deny the pod. With `schedules` false, only the match is recorded.
pub fn place<'a>(
    index: &'a Index,
    namespace: &'a str,
    pod: &Value,
    schedules: bool,
    turn: Turn,
) -> Result<Placement<'a>, String> {
    let mut placement = match select(index, namespace, pod) {
        None => Placement::default(),
        Some((id, spread)) => {
            let (labels, network) = (Labels::of(pod), multus::network_of(pod));
            let applicant = Applicant {
                namespace,
                labels: Some(&labels),
                owner: pod.controller_uid(),
                network: &network,
            };
            let case =
                Case { index, id, spread, pod, applicant, zones: Zones::of(index, spread, applicant), turn };
            case.place(schedules && pod["metadata"]["annotations"].get(OPT_OUT_ANNOTATION).is_none())?
        }
    };
    let invalid = selecting(index, namespace, pod).filter(|(id, _)| index.invalidity(id).is_some());
    placement
        .warnings
        .extend(invalid.map(|(id, _)| format!("{id} is invalid, so it does not place this pod")));
    if let Some(Wait::Stuck(why)) = &placement.wait {
        placement.warnings.push(format!("the pod {why}, so it will wait behind a scheduling gate"));
    }
    Ok(placement)
}

/// The subnet in which the IPAM has an address under this pod's name.
pub fn kept_subnet<'a>(index: &'a Index, spread: &Spread, namespace: &str, pod: &str) -> Option<Usable<'a>> {
    let pod = holder(namespace, pod);
    spread.object.spec.subnets.keys().find_map(|subnet| index.kept_in(subnet, &pod))
}

impl<'a> Case<'a, '_> {
    fn place(&self, has_rules: bool) -> Result<Placement<'a>, String> {
        let (backend, id) = (self.index.backend, self.id);
        if has_rules && is_gated(self.pod) {
            match self.turn {
                Turn::Admission => return Ok(self.waiting(Wait::Turn)),
                Turn::Gate { waited } if backend.pins() => return Ok(pinning::confirm(self, waited)),
                Turn::Gate { .. } => {}
            }
        }
        if let Some(key) = backend.own_choice(&self.pod["metadata"]["annotations"]) {
            return Ok(self.keep_own_choice(key, has_rules));
        }
        if let Some(node) = tied_node(self.pod) {
            return Ok(self.place_on(node));
        }
        if !has_rules {
            let default = format!(
                "with zone rules off, the pod gets {}'s default subnet and not one of {id}",
                backend.name
            );
            return Ok(Placement {
                warnings: backend.pins().then_some(default).into_iter().collect(),
                ..self.matched()
            });
        }
        if let Some(subnet) = self.kept_subnet() {
            let annotations = if backend.pins() { self.annotate(&[&subnet]) } else { Vec::new() };
            return Ok(Placement { zones: vec![subnet.zone], annotations, ..self.matched() });
        }
        if self.zones.0.is_empty() {
            let reasons = self.spread.object.spec.subnets.keys().map(|name| match self.index.usable(name) {
                Err(reason) => format!("{name}: {reason}"),
                Ok(_) if !serves(self.index, name, self.applicant) => {
                    format!("{name}: its pool is for other pods")
                }
                Ok(_) => format!("{name}: its zone lacks a subnet of the other address family"),
            });
            return Err(format!("{id} has no enabled subnet ({})", some_of(reasons, 10, ", ")));
        }
        if backend.pins() { pinning::pin(self) } else { Ok(zones::grant(self)) }
    }

    fn matched(&self) -> Placement<'a> {
        Placement { spread: Some((self.id.name(), self.spread)), ..Placement::default() }
    }

    /// A constraint cannot be added later, so a pod that waits gets it now.
    fn scheduled(&self) -> Placement<'a> {
        let scheduler_spreads =
            self.spread.object.spec.enable_pod_topology_spread && !self.index.backend.pins();
        Placement { scheduler_spreads, ..self.matched() }
    }

    fn waiting(&self, wait: Wait) -> Placement<'a> {
        Placement { wait: Some(wait), ..self.scheduled() }
    }

    fn reach(&self) -> Reach<'a> {
        Reach::of(self.index, self.applicant.namespace, self.pod, &self.zones)
    }

    /// Whether so few addresses are left that this replica must not give one away.
    fn is_scarce(&self, free: i64) -> bool {
        self.turn == Turn::Admission
            && !self.index.is_offline
            && free <= MARGIN + REPLICAS * self.index.claims.unseen()
    }

    fn full(&self, zones: &[&str]) -> Wait {
        Wait::Stuck(format!(
            "needs an address in {}, and every subnet that it can use is full",
            some_of(zones, 10, " or ")
        ))
    }

    fn annotate(&self, subnets: &[&Usable]) -> Vec<(&'static str, String)> {
        self.index.backend.pools().map(|pools| (pools.annotate)(subnets)).unwrap_or_default()
    }

    /// Where the IPAM keeps the address of an earlier pod of this name, unless the pod can no longer go there.
    fn kept_subnet(&self) -> Option<Usable<'a>> {
        let (spec, metadata) = (&self.spread.object.spec, &self.pod["metadata"]);
        let outlasts_pod = if self.index.backend.honours_address_lists {
            spec.subnets.values().any(|allocation| spec.strategy_of(allocation).keeps_addresses())
        } else {
            metadata["ownerReferences"].items().iter().any(|owner| owner["kind"] == "StatefulSet")
        };
        let namespace = self.applicant.namespace;
        let subnet = kept_subnet(self.index, self.spread, namespace, metadata["name"].text())
            .filter(|_| outlasts_pod)?;
        reach::allows(self.index, namespace, self.pod, subnet.zone).then_some(subnet)
    }

    fn keep_own_choice(&self, key: &str, has_rules: bool) -> Placement<'a> {
        let (index, annotations) = (self.index, &self.pod["metadata"]["annotations"]);
        let named = index.backend.named_by(annotations);
        let chosen: BTreeSet<&str> = named.iter().flat_map(|pool| index.zones_of_pool(pool)).collect();
        let is_free_to_move = has_rules && tied_node(self.pod).is_none();
        let effect = match (chosen.len(), tied_node(self.pod).and_then(|node| index.zone_of(node))) {
            (0, _) => "it is in no Subnet, so its zone is unknown",
            (1, Some(zone)) if chosen.contains(zone) => "it is in the zone of the pod's node",
            (1, Some(_)) => "it is NOT in the zone of the pod's node",
            (1, None) if is_free_to_move => "its zone is required",
            _ => "the pod's address and its node may be in different zones",
        };
        let warning = format!("the pod's own {key} is kept in place of the subnets of {}; {effect}", self.id);
        Placement {
            warnings: annotations.get(TICKET_ANNOTATION).is_none().then_some(warning).into_iter().collect(),
            zones: chosen.into_iter().filter(|_| is_free_to_move).collect(),
            ..self.matched()
        }
    }

    fn place_on(&self, node: &str) -> Placement<'a> {
        let (zone, will_be_bound) = (self.index.zone_of(node), self.pod["spec"]["nodeName"].is_null());
        match (self.zones.0.get(zone.unwrap_or_default()), zone.unwrap_or_default()) {
            (Some(zone), _) => {
                Placement { annotations: self.annotate(&zone.subnets(Some(node))), ..self.matched() }
            }
            // A DaemonSet's pod may be created the moment its node is, before the node has its labels.
            (None, "") if will_be_bound && self.index.backend.chooses_at_binding() => self.matched(),
            (None, "") => {
                let warnings = vec![format!("node {node} has no known zone, so {} does not apply", self.id)];
                Placement { warnings, provisional: will_be_bound && zone.is_none(), ..Placement::default() }
            }
            _ => Placement::default(),
        }
    }
}

#[cfg(test)]
mod tests;
