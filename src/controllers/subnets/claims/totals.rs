//! The open claims, summed as placement reads them. A decision then costs the same however many pods are waiting,
//! and however many PodSubnetTopologySpreads they belong to.

use std::collections::HashMap;

use internment::ArcIntern;

use super::{Claim, Hold, add};
use crate::api::object_id::ObjectId;

/// The subnets that a PodSubnetTopologySpread names. Those that name the same ones are counted together.
pub type SubnetNames = ArcIntern<Vec<String>>;

#[derive(Debug, Default, PartialEq)]
pub struct Totals {
    /// The pods that name no pool, by their zone and then by the subnets that they may draw from.
    by_zone: HashMap<String, HashMap<Option<SubnetNames>, Demand>>,
    /// The others, by the pools that they name.
    by_pools: HashMap<Vec<String>, Claimants>,
    subnets_of_spread: HashMap<ObjectId, SubnetNames>,
    zone_of_node: HashMap<String, String>,
}

/// How many pods there are of each name and node.
type Claimants = HashMap<(String, String), i64>;

#[derive(Debug, Default, PartialEq)]
pub struct Demand {
    pub scheduling: i64,
    pub parked: i64,
    pub parked_by_controller: HashMap<String, i64>,
    /// They have a node.
    pub arriving: i64,
}

impl Totals {
    pub fn in_zone(&self, zone: &str) -> impl Iterator<Item = (&[String], &Demand)> {
        let groups = self.by_zone.get(zone).into_iter().flatten();
        groups.map(|(subnets, demand)| (subnets.as_deref().map_or(&[][..], Vec::as_slice), demand))
    }

    pub fn by_pools(&self) -> impl Iterator<Item = (&Vec<String>, &Claimants)> {
        self.by_pools.iter()
    }

    pub(super) fn count(&mut self, claim: &Claim, pods: i64) {
        match claim {
            Claim::Zone { spread, zone, hold } => self.change(zone, Some(spread), |demand| match hold {
                Hold::Scheduling => demand.scheduling += pods,
                Hold::Parked(controller) => {
                    demand.parked += pods;
                    add(&mut demand.parked_by_controller, controller.clone(), pods);
                }
            }),
            Claim::Address { spread, node, pools, .. } if pools.is_empty() => {
                if let Some(zone) = self.zone_of_node.get(node).cloned() {
                    self.change(&zone, spread.as_ref(), |demand| demand.arriving += pods);
                }
            }
            Claim::Address { pod, node, pools, .. } => {
                let claimants = self.by_pools.entry(pools.clone()).or_default();
                add(claimants, (pod.clone(), node.clone()), pods);
                if claimants.is_empty() {
                    self.by_pools.remove(pools);
                }
            }
            Claim::Pin(_) => {}
        }
    }

    fn change(&mut self, zone: &str, spread: Option<&ObjectId>, change: impl FnOnce(&mut Demand)) {
        let subnets = spread.and_then(|spread| self.subnets_of_spread.get(spread)).cloned();
        let groups = self.by_zone.entry(zone.into()).or_default();
        let demand = groups.entry(subnets.clone()).or_default();
        change(demand);
        if *demand == Demand::default() {
            groups.remove(&subnets);
        }
        if groups.is_empty() {
            self.by_zone.remove(zone);
        }
    }

    pub(super) fn set_subnets(
        &mut self,
        id: &ObjectId,
        subnets: Option<SubnetNames>,
        open: &HashMap<Claim, i64>,
    ) {
        if self.subnets_of_spread.get(id) == subnets.as_ref() {
            return;
        }
        let moves = |claim: &Claim| matches!(claim, Claim::Zone { spread, .. } | Claim::Address { spread: Some(spread), .. } if spread == id);
        self.regroup(open, moves, |totals| match subnets {
            Some(subnets) => drop(totals.subnets_of_spread.insert(id.clone(), subnets)),
            None => drop(totals.subnets_of_spread.remove(id)),
        });
    }

    pub(super) fn set_zone(&mut self, name: &str, zone: Option<&str>, open: &HashMap<Claim, i64>) {
        if self.zone_of_node.get(name).map(String::as_str) == zone {
            return;
        }
        let moves = |claim: &Claim| matches!(claim, Claim::Address { node, .. } if node == name);
        self.regroup(open, moves, |totals| match zone {
            Some(zone) => drop(totals.zone_of_node.insert(name.into(), zone.into())),
            None => drop(totals.zone_of_node.remove(name)),
        });
    }

    /// Takes claims out of the sums that they were in before a change, and into those that they are in after it.
    fn regroup(
        &mut self,
        open: &HashMap<Claim, i64>,
        moves: impl Fn(&Claim) -> bool,
        change: impl FnOnce(&mut Self),
    ) {
        let moved: Vec<_> = open.iter().filter(|(claim, _)| moves(claim)).collect();
        moved.iter().for_each(|(claim, pods)| self.count(claim, -**pods));
        change(self);
        moved.iter().for_each(|(claim, pods)| self.count(claim, **pods));
    }
}
