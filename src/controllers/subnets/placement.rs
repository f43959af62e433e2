//! Decides where a new pod may run and which pool it draws from.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use serde_json::Value;

use super::{
    OPT_OUT_ANNOTATION, TICKET_ANNOTATION, ZONE_LABEL,
    affinity::{required_affinity, tied_node},
    cni::Usable,
    index::Index,
    kinds::{CLAIM, NODE, POD, VOLUME},
    records::{Node, Record, Spread},
    reservations::Reservation,
};
use crate::{
    api::object_id::ObjectId,
    k8s::selector::Selector,
    util::{digest::Digest, json::Json, text::some_of},
};

#[derive(Default)]
pub struct Placement<'a> {
    pub spread: Option<(&'a str, &'a Spread)>,
    /// The zones to require, sorted; empty for no requirement.
    pub zones: Vec<&'a str>,
    /// Whether the scheduler is to spread the pod over those zones.
    pub scheduler_spreads: bool,
    pub annotations: Vec<(&'static str, String)>,
    pub reservation: Option<Reservation>,
    pub warnings: Vec<String>,
    /// The index lacks something that is likely to arrive in a moment.
    pub provisional: bool,
}

/// The enabled subnets of each zone, most free first.
struct Zones<'a>(BTreeMap<&'a str, Vec<Usable<'a>>>);

impl<'a> Zones<'a> {
    fn of(index: &'a Index, spread: &Spread) -> Self {
        let mut zones: BTreeMap<_, Vec<Usable>> = BTreeMap::new();
        let mut families = BTreeSet::new();
        for name in spread.object.spec.subnets.keys() {
            if let Some(range) = index.cidrs(name).first().filter(|_| index.backend.chooses_at_binding()) {
                families.insert(range.addr().is_ipv6());
            }
            if let Ok(subnet) = index.usable(name) {
                zones.entry(subnet.zone).or_default().push(subnet);
            }
        }
        // A dual-stack pod needs a pool of each family.
        zones.retain(|_, subnets| {
            families.iter().all(|ipv6| subnets.iter().any(|subnet| subnet.is_ipv6() == *ipv6))
        });
        zones.values_mut().for_each(|subnets| subnets.sort_by_key(|subnet| Reverse(subnet.free)));
        Self(zones)
    }

    /// A zone's subnets that have room, and all of a family in which none has.
    fn best(&self, zone: &str) -> Vec<&Usable<'a>> {
        let subnets = self.0.get(zone).map_or(&[][..], Vec::as_slice);
        let family_has_room = |like: &Usable| {
            subnets.iter().any(|subnet| subnet.is_ipv6() == like.is_ipv6() && subnet.free > 0)
        };
        subnets.iter().filter(|subnet| subnet.free > 0 || !family_has_room(subnet)).collect()
    }

    fn has_room(&self, zone: &str) -> bool {
        self.best(zone).iter().all(|subnet| subnet.free > 0)
    }

    fn annotations(&self, index: &Index, zone: &str) -> Vec<(&'static str, String)> {
        index.backend.pools().map(|pools| (pools.annotate)(&self.best(zone))).unwrap_or_default()
    }
}

/// Whether any zone could take a pod now.
pub fn has_room(index: &Index, spread: &Spread) -> bool {
    let zones = Zones::of(index, spread);
    zones.0.keys().any(|zone| zones.has_room(zone))
}

/// The highest priority wins, then the oldest, then the first by name.
pub fn select<'a>(index: &'a Index, namespace: &'a str, pod: &Value) -> Option<(&'a ObjectId, &'a Spread)> {
    let labels = &pod["metadata"]["labels"];
    let matching = index.spreads(namespace).filter(|(_, spread)| {
        spread.selector.as_ref().is_some_and(|selector| selector.matches(|key| labels[key].as_str()))
    });
    let rank = |spread: &Spread| {
        let created = spread.object.metadata.creation_timestamp.as_ref().map(|time| time.0);
        (Reverse(spread.object.spec.priority), created.unwrap_or(jiff::Timestamp::MAX))
    };
    matching.min_by_key(|(_, spread)| rank(spread)).map(|(id, spread)| (id, &**spread))
}

/// An error is the reason to deny the pod. With `schedules` false, only the match is recorded.
pub fn place<'a>(
    index: &'a Index,
    namespace: &'a str,
    pod: &'a Value,
    schedules: bool,
) -> Result<Placement<'a>, String> {
    let Some((id, spread)) = select(index, namespace, pod) else { return Ok(Placement::default()) };
    let (backend, annotations) = (index.backend, &pod["metadata"]["annotations"]);
    if !backend.honours_address_lists
        && spread.object.spec.subnets.values().any(|allocation| allocation.has_address_lists())
    {
        return Err(format!(
            "{id} lists Fixed or Manual addresses, which --cni {} cannot honour",
            backend.name
        ));
    }
    let mut placement = Placement { spread: Some((id.name(), spread)), ..Placement::default() };
    let zones = Zones::of(index, spread);
    let has_rules = schedules && annotations.get(OPT_OUT_ANNOTATION).is_none();
    if let Some((key, pools)) = backend.own_choice(annotations).zip(backend.pools()) {
        let chosen: BTreeSet<&str> =
            (pools.named_by)(annotations).iter().flat_map(|pool| index.zones_of_pool(pool)).collect();
        let is_free_to_move = has_rules && tied_node(pod).is_none();
        let effect = match (chosen.len(), tied_node(pod).and_then(|node| index.zone_of(node))) {
            (0, _) => "it is in no Subnet, so its zone is unknown",
            (1, Some(zone)) if chosen.contains(zone) => "it is in the zone of the pod's node",
            (1, Some(_)) => "it is NOT in the zone of the pod's node",
            (1, None) if is_free_to_move => "its zone is required",
            _ => "the pod's address and its node may be in different zones",
        };
        if annotations.get(TICKET_ANNOTATION).is_none() {
            placement
                .warnings
                .push(format!("the pod's own {key} is kept in place of the subnets of {id}; {effect}"));
        }
        placement.zones = chosen.into_iter().filter(|_| is_free_to_move).collect();
        return Ok(placement);
    }
    if let Some(node) = tied_node(pod) {
        let (zone, will_be_bound) = (index.zone_of(node), pod["spec"]["nodeName"].is_null());
        return Ok(match zone.unwrap_or_default() {
            zone if zones.0.contains_key(zone) => {
                Placement { annotations: zones.annotations(index, zone), ..placement }
            }
            // A DaemonSet's pod may be created the moment its node is, before the node has its labels.
            "" if will_be_bound && backend.chooses_at_binding() => placement,
            "" => {
                let warnings = vec![format!("node {node} has no known zone, so {id} does not apply")];
                Placement { warnings, provisional: will_be_bound && zone.is_none(), ..Placement::default() }
            }
            _ => Placement::default(),
        });
    }
    if !has_rules {
        if backend.pins() {
            placement.warnings.push(format!(
                "with zone rules off, the pod gets {}'s default subnet and not one of {id}",
                backend.name
            ));
        }
        return Ok(placement);
    }
    if zones.0.is_empty() {
        let reasons = spread.object.spec.subnets.keys().map(|name| {
            format!(
                "{name}: {}",
                index.usable(name).err().unwrap_or("its zone lacks a subnet of the other address family")
            )
        });
        return Err(format!("{id} has no enabled subnet ({})", some_of(reasons, 10, ", ")));
    }

    let mut candidates: Vec<&str> = zones.0.keys().copied().collect();
    if backend.pins() {
        candidates = reachable(index, namespace, pod, &candidates);
        if candidates.is_empty() {
            return Err(format!(
                "the pod's node affinity or volumes exclude every zone in which {id} has a subnet"
            ));
        }
    }
    if candidates.iter().any(|zone| zones.has_room(zone)) {
        candidates.retain(|zone| zones.has_room(zone));
    } else {
        placement
            .warnings
            .push(format!("every subnet of {id} that the pod can use is full; it may wait for an address"));
    }
    if !backend.pins() {
        return Ok(Placement {
            zones: candidates,
            scheduler_spreads: spread.object.spec.enable_pod_topology_spread,
            ..placement
        });
    }

    let reservation = |pool: &str| Reservation {
        namespace: namespace.into(),
        spread: id.name().into(),
        owner: pod.controller_uid().into(),
        pool: pool.into(),
    };
    let load = |zone: &&str| {
        let loads = zones
            .0
            .get(zone)
            .into_iter()
            .flatten()
            .map(|subnet| index.reservations.load(&reservation(subnet.pool)));
        loads.fold([0, 0], |[siblings, all], load| [siblings + load[0], all + load[1]])
    };
    if let Some(zone) = candidates.into_iter().min_by_key(load) {
        placement.reservation = zones.best(zone).first().map(|subnet| reservation(subnet.pool));
        (placement.annotations, placement.zones) = (zones.annotations(index, zone), vec![zone]);
    }
    Ok(placement)
}

/// The pool annotations for a pod that the scheduler is binding to a node.
pub fn bind<'a>(
    index: &'a Index,
    namespace: &str,
    binding: &Value,
    schedules: bool,
) -> Result<Placement<'a>, Unbound> {
    let (metadata, node) = (&binding["metadata"], binding["target"]["name"].text());
    let pod = match index.get(&POD, namespace, metadata["name"].text()) {
        Some(Record::Pod(pod)) if metadata["uid"].as_str().is_none_or(|uid| Digest::of([uid]) == pod.uid) => {
            pod
        }
        _ => return Err(Unbound::NotSeen("pod")),
    };
    let placed = pod
        .placed
        .as_ref()
        .filter(|placed| !placed.has_pool && index.backend.own_choice(&metadata["annotations"]).is_none());
    let Some((placed, spread)) =
        placed.and_then(|placed| Some((placed, index.spread(namespace, &placed.spread)?)))
    else {
        return Ok(Placement::default());
    };
    let (zones, zone) = (Zones::of(index, spread), index.zone_of(node).ok_or(Unbound::NotSeen("node"))?);
    if zones.0.contains_key(zone) {
        Ok(Placement { annotations: zones.annotations(index, zone), ..Placement::default() })
    } else if placed.runs_anywhere || !schedules {
        Ok(Placement::default())
    } else {
        Err(Unbound::NoSubnet(format!(
            "PodSubnetTopologySpread {namespace}/{} has no enabled subnet in zone {zone:?} any more; recreate the pod",
            placed.spread
        )))
    }
}

pub enum Unbound {
    NotSeen(&'static str),
    NoSubnet(String),
}

/// The zones in which the pod has a node, or, if it has none yet, those that its rules allow.
fn reachable<'a>(index: &Index, namespace: &str, pod: &Value, zones: &[&'a str]) -> Vec<&'a str> {
    let mut rules: Vec<Vec<Selector>> = vec![vec![Selector::of_map(&pod["spec"]["nodeSelector"])]];
    rules.extend(Selector::of_node_terms(required_affinity(pod)));
    for claim in pod["spec"]["volumes"]
        .items()
        .iter()
        .filter_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str())
    {
        if let Some(Record::Claim(volume)) = index.get(&CLAIM, namespace, claim)
            && let Some(Record::Volume(terms)) = index.get(&VOLUME, "", volume)
        {
            rules.push(terms.to_vec());
        }
    }
    let all_hold =
        |test: &dyn Fn(&Selector) -> bool| rules.iter().all(|alternatives| alternatives.iter().any(test));
    let fits = |node: &Node| {
        all_hold(&|selector| selector.matches(|key| node.labels.get(key)))
            && node.taints.iter().all(|taint| tolerates(pod, taint))
    };
    let mut served = BTreeSet::new();
    for (_, record) in index.all(&NODE) {
        if let Record::Node(node) = record
            && let Some(zone) = zones.iter().find(|zone| node.labels.get(ZONE_LABEL) == Some(zone))
            && !served.contains(zone)
            && fits(node)
            && served.insert(*zone)
            && served.len() == zones.len()
        {
            break;
        }
    }
    if served.is_empty() {
        served.extend(zones.iter().filter(|zone| all_hold(&|selector| selector.allows(ZONE_LABEL, zone))));
    }
    served.into_iter().collect()
}

fn tolerates(pod: &Value, [key, value, effect]: &[String; 3]) -> bool {
    pod["spec"]["tolerations"].items().iter().any(|toleration| {
        let allows =
            |field: &str, actual: &str| toleration[field].text().is_empty() || toleration[field] == actual;
        allows("key", key)
            && allows("effect", effect)
            && (toleration["operator"] == "Exists" || toleration["value"].text() == value)
    })
}

#[cfg(test)]
mod tests;
