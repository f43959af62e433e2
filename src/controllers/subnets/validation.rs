//! The rules for Subnets, PodSubnetTopologySpreads and Tables. The webhook denies by them, and the
//! reconciler reports by them whatever got in while the webhook was away.

use std::{collections::HashSet, net::IpAddr};

use ipnet::IpNet;

use super::{
    cni,
    cni::Capacity,
    index::{Index, pool_name},
    kinds::SUBNET,
};
use crate::{
    api::{
        field_error::FieldErrors,
        names::{is_label_value, is_subdomain},
        spread::{Allocation, SpreadSpec},
        subnet::SubnetSpec,
    },
    k8s::selector::Selector,
};

const SUBNETS: usize = 256;
const ENTRIES: usize = 1000;

#[derive(Default)]
pub struct Findings {
    pub errors: FieldErrors,
    pub warnings: Vec<String>,
    /// Every listed address or range, with its field.
    addresses: Vec<(IpNet, String)>,
}

pub fn subnet(name: &str, spec: &SubnetSpec, index: &Index) -> Findings {
    let mut found = Findings::default();
    let (errors, backend) = (&mut found.errors, index.backend);
    let zone = (backend.zone_label)(&spec.availability_zone);
    errors.check(!zone.is_empty() || backend.discovers_subnets(), "spec.availabilityZone", "is required");
    errors.check(is_label_value(&zone), "spec.availabilityZone", "must be the value of a node label");
    errors.check(
        !spec.cidr.is_empty() || !matches!(backend.capacity, Capacity::StatedCidr),
        "spec.cidr",
        "is required with --cni none",
    );
    for (path, text) in [("spec.cidr", &spec.cidr), ("spec.ipv6CIDR", &spec.ipv6_cidr)] {
        errors.check(
            text.is_empty() || cni::cidr(text).is_some(),
            path,
            "must be a CIDR such as 10.1.0.0/24",
        );
    }
    errors.check(spec.pool.is_empty() || is_subdomain(&spec.pool), "spec.pool", "must be an object's name");
    let pool = if spec.pool.is_empty() { name } else { &spec.pool };
    for (other, _) in index.all(&SUBNET).filter(|(id, _)| backend.pools().is_some() && id.name() != name) {
        if index.subnet(other.name()).is_some_and(|subnet| {
            pool_name(subnet) == pool && subnet.spec.availability_zone != spec.availability_zone
        }) {
            errors.add("spec.pool", format!("{other} puts this pool in another zone"));
        }
    }
    found
}

pub fn spread(name: &str, spec: &SpreadSpec, index: &Index) -> Findings {
    let mut found = Findings::default();
    found.errors.check(
        name.len() <= 63,
        "metadata.name",
        "becomes a label value, so it may have at most 63 characters",
    );
    found.spread(spec, "spec", index);
    found.overlaps();
    found
}

pub fn table(entries: &[SpreadSpec], index: &Index) -> Findings {
    let mut found = Findings::default();
    found.errors.check((1..=ENTRIES).contains(&entries.len()), "spec", "must have from 1 to 1000 entries");
    let mut names = HashSet::new();
    for (position, entry) in entries.iter().enumerate().take(ENTRIES) {
        let path = format!("spec[{position}]");
        if !is_entry_name(&entry.name) {
            found.errors.add(&format!("{path}.name"), "must be a lower-case DNS name of 1 to 63 characters");
        } else if !names.insert(&entry.name) {
            found.errors.add(&format!("{path}.name"), "repeats an earlier entry's name");
        }
        found.spread(entry, &path, index);
    }
    found.overlaps();
    found
}

pub fn is_entry_name(name: &str) -> bool {
    is_subdomain(name) && name.len() <= 63
}

impl Findings {
    fn spread(&mut self, spec: &SpreadSpec, path: &str, index: &Index) {
        let field = |name: &str| format!("{path}.{name}");
        let errors = &mut self.errors;
        errors.check(spec.priority >= 0, &field("priority"), "must not be negative");
        errors.check(spec.max_skew >= 1, &field("maxSkew"), "must be at least 1");
        let is_known = matches!(spec.when_unsatisfiable.as_str(), "DoNotSchedule" | "ScheduleAnyway");
        errors.check(is_known, &field("whenUnsatisfiable"), "must be DoNotSchedule or ScheduleAnyway");
        if let Some(selector) =
            spec.selector.as_ref().and_then(|selector| Selector::parse(selector, &field("selector"), errors))
        {
            errors.check(
                !selector.is_empty(),
                &field("selector"),
                "must not be empty; omit it to select every pod",
            );
        }
        errors.check(
            (1..=SUBNETS).contains(&spec.subnets.len()),
            &field("subnets"),
            "must name from 1 to 256 subnets",
        );
        let kinds: HashSet<&str> = spec.subnets.values().map(Allocation::kind).collect();
        errors.check(kinds.len() <= 1, &field("subnets"), "must all have the same type");
        errors.check(
            !kinds.contains("Fixed") || spec.subnets.len() == 1,
            &field("subnets"),
            "Fixed addresses must come from one subnet",
        );
        let vpcs: HashSet<&str> = spec
            .subnets
            .keys()
            .filter_map(|name| index.subnet(name))
            .map(|subnet| subnet.spec.vpc_id.as_str())
            .collect();
        errors.check(
            vpcs.iter().filter(|vpc| !vpc.is_empty()).count() <= 1,
            &field("subnets"),
            "must all be in one VPC",
        );
        for (name, allocation) in spec.subnets.iter().take(SUBNETS) {
            self.allocation(name, allocation, &format!("{path}.subnets[{name}]"), index);
        }
    }

    fn allocation(&mut self, name: &str, allocation: &Allocation, path: &str, index: &Index) {
        let (field, kind) = (|name: &str| format!("{path}.{name}"), allocation.kind());
        let (errors, listed) = (&mut self.errors, allocation.has_address_lists());
        errors.check(is_subdomain(name), path, "is not a valid Subnet name");
        if listed && !index.backend.honours_address_lists {
            let cni = index.backend.name;
            return errors.add(
                &field("type"),
                format!(
                    "{kind} address lists need CCE's IPAM, and --cni {cni} cannot honour them; use Elastic"
                ),
            );
        }
        errors.check(listed || kind == "Elastic", &field("type"), "must be Elastic, Fixed or Manual");
        match allocation.release_strategy.as_str() {
            "" | "TTL" => {}
            "Never" => {
                errors.check(kind == "Fixed", &field("releaseStrategy"), "may be Never only with type Fixed")
            }
            _ => errors.add(&field("releaseStrategy"), "must be TTL or Never"),
        }
        if let Some(subnet) = index.subnet(name).filter(|subnet| subnet.spec.exclusive != listed) {
            let need = if subnet.spec.exclusive {
                "is exclusive, so it is for Fixed and Manual only"
            } else {
                "must have spec.exclusive set"
            };
            errors.add(path, format!("the Subnet {need}"));
        }
        match index.usable(name) {
            Err("NotFound") if index.backend.discovers_subnets() => {}
            Err(reason) if index.synced => {
                self.warnings.push(format!("{path}: the Subnet cannot be used yet: {reason}"))
            }
            _ => {}
        }

        let Allocation { ipv4, ipv6, ipv4_range, ipv6_range, .. } = allocation;
        let lists = [("ipv4", ipv4), ("ipv6", ipv6), ("ipv4Range", ipv4_range), ("ipv6Range", ipv6_range)];
        errors.check(
            !listed || lists.iter().any(|(_, list)| !list.is_empty()),
            path,
            "needs ipv4, ipv6, ipv4Range or ipv6Range",
        );
        for (list_name, list) in lists {
            if !listed {
                errors.check(list.is_empty(), &field(list_name), "is only for type Fixed or Manual");
                continue;
            }
            let (is_range, is_ipv6, cidrs) =
                (list_name.ends_with("Range"), list_name.starts_with("ipv6"), index.cidrs(name));
            for (position, text) in list.iter().enumerate() {
                let path = field(&format!("{list_name}[{position}]"));
                let range =
                    if is_range { cni::cidr(text) } else { text.parse::<IpAddr>().ok().map(IpNet::from) };
                match range.filter(|range| range.addr().is_ipv6() == is_ipv6) {
                    None => errors.add(
                        &path,
                        format!(
                            "must be an IPv{} {}",
                            if is_ipv6 { 6 } else { 4 },
                            if is_range { "CIDR" } else { "address" }
                        ),
                    ),
                    Some(range) if !cidrs.is_empty() && !cidrs.iter().any(|cidr| cidr.contains(&range)) => {
                        errors.add(&path, "is outside the Subnet")
                    }
                    Some(range) => self.addresses.push((range, path)),
                }
            }
        }
    }

    /// CIDRs nest or are apart, so in sorted order each need only be compared with the last outer one.
    fn overlaps(&mut self) {
        self.addresses.sort_by_key(|(range, _)| *range);
        let mut outer: Option<&(IpNet, String)> = None;
        for listed in &self.addresses {
            match outer.filter(|(range, _)| range.contains(&listed.0)) {
                Some((_, path)) => self.errors.add(&listed.1, format!("overlaps {path}")),
                None => outer = Some(listed),
            }
        }
    }
}
