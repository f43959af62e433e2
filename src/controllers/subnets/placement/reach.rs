//! The zones that a pod could run in, by its node rules, its tolerations and its volumes.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::{
    controllers::subnets::{
        ZONE_LABEL,
        affinity::node_rules,
        index::Index,
        kinds::{CLAIM, NODE, STORAGE_CLASS, VOLUME},
        records::{Node, Record},
        room::Zones,
    },
    k8s::selector::Selector,
    util::json::Json,
};

pub struct Reach<'a>(BTreeMap<&'a str, Fit>);

/// How a zone that the pod's rules allow suits it.
#[derive(Clone, Copy, PartialEq)]
enum Fit {
    Node,
    /// The nodes that fit can get no address.
    Barred,
    NoNodes,
    OtherNodes,
}

impl<'a> Reach<'a> {
    pub fn of(index: &Index, namespace: &str, pod: &Value, zones: &Zones<'a>) -> Self {
        let (own, volumes) = (node_rules(pod), volumes(index, namespace, pod));
        let fits = |(_, node): &(&str, &Node)| {
            let rules = own.iter().map(Vec::as_slice).chain(volumes.iter().copied());
            rules.into_iter().all(|rule| matches(rule, node))
                && node.taints.iter().all(|taint| tolerates(pod, taint))
        };
        let allowed = zones.0.iter().filter(|(name, _)| is_allowed(index, &own, &volumes, name));
        let fit = allowed.map(|(name, zone)| {
            let mut fitting = index.nodes_in(name).filter(fits).peekable();
            let fit = match fitting.peek().map(drop) {
                Some(()) if fitting.any(|(node, _)| zone.barred.binary_search(&node).is_err()) => Fit::Node,
                Some(()) => Fit::Barred,
                None if index.nodes_in(name).next().is_none() => Fit::NoNodes,
                None => Fit::OtherNodes,
            };
            (*name, fit)
        });
        Self(fit.collect())
    }

    /// The zones that its rules and volumes do not exclude.
    pub fn allowed(&self) -> Vec<&'a str> {
        self.0.keys().copied().collect()
    }

    /// The zones with a node that it can use now.
    pub fn served(&self) -> Vec<&'a str> {
        self.having(|fit| fit == Fit::Node)
    }

    /// Those, and the zones in which an autoscaler is likely to add such a node.
    pub fn likely(&self) -> Vec<&'a str> {
        let fits_nowhere = !self.0.values().any(|fit| matches!(fit, Fit::Node | Fit::Barred));
        self.having(|fit| fits_nowhere || matches!(fit, Fit::Node | Fit::NoNodes))
    }

    fn having(&self, test: impl Fn(Fit) -> bool) -> Vec<&'a str> {
        self.0.iter().filter(|(_, fit)| test(**fit)).map(|(zone, _)| *zone).collect()
    }
}

/// Whether the pod's rules and volumes let it into a zone.
pub fn allows(index: &Index, namespace: &str, pod: &Value, zone: &str) -> bool {
    is_allowed(index, &node_rules(pod), &volumes(index, namespace, pod), zone)
}

fn is_allowed(index: &Index, own: &[Vec<Selector>], volumes: &[&[Selector]], zone: &str) -> bool {
    let names_zone = |rule: &[Selector]| rule.iter().any(|term| term.allows(ZONE_LABEL, zone));
    // A volume may name its zone by its driver's own label, or name one node. Only nodes can tell then.
    let reaches = |volume: &[Selector]| {
        let anywhere =
            || index.all(&NODE).any(|(_, node)| matches!(node, Record::Node(node) if matches(volume, node)));
        index.nodes_in(zone).any(|(_, node)| matches(volume, node)) || (names_zone(volume) && !anywhere())
    };
    own.iter().all(|rule| names_zone(rule)) && volumes.iter().all(|volume| reaches(volume))
}

fn matches(rule: &[Selector], node: &Node) -> bool {
    rule.iter().any(|term| term.matches(|key| node.labels.get(key)))
}

fn claim_names(pod: &Value) -> impl Iterator<Item = &str> {
    pod["spec"]["volumes"]
        .items()
        .iter()
        .filter_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str())
}

fn volumes<'a>(index: &'a Index, namespace: &str, pod: &Value) -> Vec<&'a [Selector]> {
    let reach = |name: &str| {
        let Record::VolumeClaim(claim) = index.get(&CLAIM, namespace, name)? else { return None };
        if let Record::Volume(terms) = index.get(&VOLUME, "", &claim.volume)? {
            Some(terms.as_slice())
        } else {
            None
        }
    };
    claim_names(pod).filter_map(reach).collect()
}

/// Whether a claim may yet get a volume in a zone that is not of the scheduler's choosing. The scheduler waits for that too.
pub fn awaits_volume(index: &Index, namespace: &str, pod: &Value) -> bool {
    claim_names(pod).any(|name| match index.get(&CLAIM, namespace, name) {
        Some(Record::VolumeClaim(claim)) => {
            claim.volume.is_empty() && index.get(&STORAGE_CLASS, "", &claim.class).is_none()
        }
        _ => !index.is_offline,
    })
}

/// Whether deleting the pod could take a claim with it, as when a StatefulSet is scaled down.
pub fn owns_volume(index: &Index, namespace: &str, pod: &Value) -> bool {
    claim_names(pod).any(|name| {
        matches!(index.get(&CLAIM, namespace, name), Some(Record::VolumeClaim(claim)) if claim.is_owned_by_pod)
    })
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
