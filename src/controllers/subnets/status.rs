//! Derives a PodSubnetTopologySpread's status, and the events that a change of status deserves.

mod stuck;

use std::sync::Arc;

use internment::ArcIntern;
use ipnet::IpNet;
use jiff::Timestamp;
use stuck::Stuck;

use super::{
    addresses::contains,
    index::Index,
    records::{Pod, Record, Spread},
    room::{Applicant, Zones, listed_free, serves},
};
use crate::{
    api::{
        condition::{Finding, finding},
        object_id::ObjectId,
        spread::{Allocation, SpreadStatus, SubnetUse},
        subnet::SubnetStatus,
    },
    k8s::events::Event,
    util::text::counted,
};

const ALLOCATIONS: usize = 256;
const FULL: &str = "has no free address";

/// What a status is made from, copied out so that counting pods does not hold up admission.
pub struct Snapshot {
    id: ObjectId,
    pub spread: Arc<Spread>,
    subnets: Vec<(SubnetUse, Vec<IpNet>)>,
    /// The pods that it has placed.
    pods: Vec<(ObjectId, ArcIntern<Pod>)>,
    selected: i64,
    has_room: bool,
    pub stuck: Stuck,
    pub invalid: Option<Finding>,
}

impl Snapshot {
    /// `schedules` says whether pods get zone rules.
    pub fn take(index: &Index, id: &ObjectId, schedules: bool, now: Timestamp) -> Option<Self> {
        let spread = index.spread(id.namespace(), id.name())?.clone();
        let applicant = Applicant { namespace: id.namespace(), ..Applicant::default() };
        let subnet = |(name, allocation): (&String, _)| {
            (subnet_use(index, name, allocation, applicant), index.cidrs(name).to_vec())
        };
        let pod = |id: &ObjectId| {
            if let Record::Pod(pod) = index.record(id)? { Some((id.clone(), pod.clone())) } else { None }
        };
        let pods: Vec<_> = index.members.placed_by(id).filter_map(pod).collect();
        Some(Self {
            id: id.clone(),
            subnets: spread.object.spec.subnets.iter().map(subnet).collect(),
            has_room: Zones::unclaimed(index, &spread, applicant).have_room(),
            stuck: Stuck::among(index, &spread, pods.iter(), schedules, now),
            invalid: index.invalidity(id).map(|errors| finding(false, "InvalidSpec", errors.to_owned())),
            selected: index.members.selected_count(id),
            pods,
            spread,
        })
    }

    /// Readiness, given that the spec is valid and the hook is in force.
    pub fn readiness(&self, status: &SpreadStatus) -> Finding {
        let message = format!(
            "{} of {} available",
            status.available_subnets.len(),
            counted(self.subnets.len(), "subnet")
        );
        let (reason, lack) = match (self.has_room, status.available_subnets.is_empty()) {
            (true, _) if status.stuck_pods.is_empty() => return finding(true, "Ready", message),
            (true, _) => ("PodsStuck", ""),
            (false, true) => ("NoAvailableSubnet", ""),
            (false, false) => ("NoAvailableSubnet", ", but no node can get an address of each family"),
        };
        let stuck = match &status.stuck_pods[..] {
            [] => String::new(),
            [pod] => format!("; pod {} {}", pod.name, pod.message),
            [pod, ..] => format!("; pod {} {}; status.stuckPods has more", pod.name, pod.message),
        };
        finding(false, reason, message + lack + &stuck)
    }

    /// Everything but the conditions.
    pub fn status(&self) -> SpreadStatus {
        let object = &self.spread.object;
        let mut status = SpreadStatus {
            name: self.id.name().into(),
            observed_generation: object.metadata.generation,
            pod_matched_count: self.selected,
            pod_affected_count: self.pods.len() as i64,
            stuck_pods: self.stuck.pods.clone(),
            ..SpreadStatus::default()
        };
        for (subnet, cidrs) in &self.subnets {
            let mut subnet = subnet.clone();
            for (id, pod) in &self.pods {
                let Some(address) = pod.addresses.iter().find(|address| contains(cidrs, **address)) else {
                    continue;
                };
                subnet.pod_count += 1;
                if object.spec.enable_ip_allocation_status && subnet.ip_allocations.len() < ALLOCATIONS {
                    subnet
                        .ip_allocations
                        .insert(address.to_string(), format!("{}/{}", id.namespace(), id.name()));
                }
            }
            let side = if subnet.message.is_empty() {
                &mut status.available_subnets
            } else {
                &mut status.unavailable_subnets
            };
            side.insert(subnet.id.clone(), subnet);
        }
        (status.available_subnets_num, status.unavailable_subnets_num) =
            (status.available_subnets.len() as i64, status.unavailable_subnets.len() as i64);
        status
    }
}

fn subnet_use(index: &Index, name: &str, allocation: &Allocation, applicant: Applicant) -> SubnetUse {
    let Some((subnet, mut status)) = index.subnet(name).zip(index.subnet_status(name)) else {
        return SubnetUse { id: name.into(), message: "is not found".into(), ..SubnetUse::default() };
    };
    status.available_ip_num = status.available_ip_num.min(listed_free(index, allocation).unwrap_or(i64::MAX));
    status.has_no_more_ip = status.available_ip_num == 0;
    SubnetUse {
        id: name.into(),
        name: subnet.spec.name.clone(),
        availability_zone: subnet.spec.availability_zone.clone(),
        message: if serves(index, name, applicant) {
            trouble(&status)
        } else {
            "has a pool that is for other namespaces".into()
        },
        cidr: status.cidr,
        available_ip_num: status.available_ip_num,
        enable: status.enable,
        has_no_more_ip: status.has_no_more_ip,
        ..SubnetUse::default()
    }
}

/// Empty if new pods can use the subnet.
fn trouble(status: &SubnetStatus) -> String {
    match (status.enable, status.has_no_more_ip) {
        (false, _) => format!("is not enabled: {} {}", status.reason, status.message).trim_end().into(),
        (true, true) => FULL.into(),
        (true, false) => String::new(),
    }
}

pub fn transitions(previous: &SpreadStatus, current: &SpreadStatus) -> Vec<Event> {
    let is_news = |subnet: &&SubnetUse| {
        previous.unavailable_subnets.get(&subnet.id).is_none_or(|before| before.message != subnet.message)
    };
    let event = |subnet: &SubnetUse| {
        Event::warning(
            if subnet.message == FULL { "NoMoreIP" } else { "SubnetUnavailable" },
            format!("Subnet {} {}", subnet.id, subnet.message),
        )
    };
    let mut events: Vec<Event> = current.unavailable_subnets.values().filter(is_news).map(event).collect();
    if let Some(ready) = current
        .conditions
        .first()
        .filter(|ready| previous.conditions.first().is_none_or(|before| before.reason != ready.reason))
    {
        let message = format!("{}: {}", ready.reason, ready.message);
        events.push(if ready.status == "True" {
            Event::normal("Ready", ready.message.clone())
        } else {
            Event::warning("NotReady", message)
        });
    }
    events
}

pub fn subnet_transition(previous: Option<&SubnetStatus>, current: &SubnetStatus) -> Option<Event> {
    match trouble(current) {
        now if now == previous.map(trouble).unwrap_or_default() => None,
        now if now.is_empty() => Some(Event::normal("Available", "The Subnet takes new pods".into())),
        now => Some(Event::warning(
            if now == FULL { "SubnetHasNoMoreIP" } else { "Unavailable" },
            format!("The Subnet {now}"),
        )),
    }
}

#[cfg(test)]
mod tests;
