//! The rules for Subnets, PodSubnetTopologySpreads and Tables. The webhook denies by them, and the
//! reconciler reports by them whatever got in while the webhook was away.

use std::collections::HashSet;

use super::{
    addresses,
    addresses::{Listed, Span},
    cni::{Capacity, cce::Driver},
    index::{Index, pool_name},
    kinds::SUBNET,
};
use crate::{
    api::{
        field_error::FieldErrors,
        names::{is_label_value, is_subdomain},
        spread::{Allocation, MOST_ENTRIES, MOST_SUBNETS, SpreadSpec, Strategy},
        subnet::SubnetSpec,
    },
    k8s::selector::Selector,
};

#[derive(Default)]
pub struct Findings {
    pub errors: FieldErrors,
    pub warnings: Vec<String>,
    /// Every listed address or range, with its field.
    addresses: Vec<(Span, String)>,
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
            text.is_empty() || addresses::cidr(text).is_some(),
            path,
            "must be a CIDR such as 10.1.0.0/24",
        );
    }
    errors.check(spec.reserved.is_none_or(|count| count >= 0), "spec.reserved", "must not be negative");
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
    found.errors.check(
        (1..=MOST_ENTRIES).contains(&entries.len()),
        "spec",
        "must have from 1 to 1000 entries",
    );
    let mut names = HashSet::new();
    for (position, entry) in entries.iter().enumerate().take(MOST_ENTRIES) {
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

/// Whether CCE takes such addresses only from a subnet that is set apart for them.
pub fn needs_exclusive(strategy: &Strategy, driver: Driver) -> bool {
    strategy.kind() != "Elastic" || (strategy.enable_reuse_ip_address && driver == Driver::V2)
}

/// In Go's notation, which has no days. A duration that Go cannot read would stop CCE's informer.
pub fn ttl(text: &str) -> Option<std::time::Duration> {
    let has_go_units = text
        .split(|c: char| c.is_ascii_digit() || c == '.')
        .all(|unit| matches!(unit, "" | "h" | "m" | "s" | "ms"));
    humantime::parse_duration(text).ok().filter(|_| has_go_units && text.ends_with(['h', 'm', 's']))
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
            (1..=MOST_SUBNETS).contains(&spec.subnets.len()),
            &field("subnets"),
            "must name from 1 to 256 subnets",
        );
        let kinds: HashSet<&str> =
            spec.subnets.values().map(|allocation| spec.strategy_of(allocation).kind()).collect();
        errors.check(kinds.len() <= 1, &field("subnets"), "must all have the same type");
        errors.check(
            !kinds.contains("Fixed") || spec.subnets.len() == 1 || index.driver() == Driver::V2,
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
        spec.strategy.iter().for_each(|strategy| self.strategy(strategy, &field("strategy"), index));
        for (name, allocation) in spec.subnets.iter().take(MOST_SUBNETS) {
            let path = format!("{path}.subnets[{name}]");
            if spec.strategy.is_none() {
                self.strategy(&allocation.strategy, &path, index);
            }
            self.subnet(name, spec.strategy_of(allocation), &path, index);
            self.lists(allocation, spec.strategy_of(allocation), &path, name, index);
        }
    }

    fn strategy(&mut self, strategy: &Strategy, path: &str, index: &Index) {
        let (field, kind, errors) =
            (|name: &str| format!("{path}.{name}"), strategy.kind(), &mut self.errors);
        let cni = index.backend.name;
        match kind {
            "Fixed" | "Manual" | "Custom" if !index.backend.honours_address_lists => errors.add(
                &field("type"),
                format!(
                    "{kind} address lists need CCE's IPAM, and --cni {cni} cannot honour them; use Elastic"
                ),
            ),
            "Elastic" | "Fixed" | "Manual" | "Custom" => {}
            _ => errors.add(&field("type"), "must be Elastic, Fixed, Manual or Custom"),
        }
        if strategy.enable_reuse_ip_address && !index.backend.honours_address_lists {
            errors.add(
                &field("enableReuseIPAddress"),
                format!("needs CCE's IPAM, and --cni {cni} cannot honour it"),
            );
        }
        match strategy.release_strategy.as_str() {
            "" | "TTL" => {}
            "Never" => errors.check(
                kind == "Custom" || strategy.keeps_addresses(),
                &field("releaseStrategy"),
                "may be Never only where addresses are kept",
            ),
            _ => errors.add(&field("releaseStrategy"), "must be TTL or Never"),
        }
        errors.check(
            strategy.ttl.is_empty() || ttl(&strategy.ttl).is_some(),
            &field("ttl"),
            "must be a duration such as 168h",
        );
    }

    fn subnet(&mut self, name: &str, strategy: &Strategy, path: &str, index: &Index) {
        self.errors.check(is_subdomain(name), path, "is not a valid Subnet name");
        match index
            .subnet(name)
            .map(|subnet| (subnet.spec.exclusive, needs_exclusive(strategy, index.driver())))
        {
            Some((true, false)) => {
                self.errors.add(path, "the Subnet is exclusive, so it is for Fixed, Manual and Custom only")
            }
            Some((false, true)) if index.backend.honours_address_lists => {
                self.errors.add(path, "the Subnet must have spec.exclusive set")
            }
            _ => {}
        }
        match index.usable(name) {
            Err("NotFound") if index.backend.discovers_subnets() => {}
            Err(reason) if index.synced => {
                self.warnings.push(format!("{path}: the Subnet cannot be used yet: {reason}"))
            }
            _ => {}
        }
    }

    fn lists(
        &mut self,
        allocation: &Allocation,
        strategy: &Strategy,
        path: &str,
        subnet: &str,
        index: &Index,
    ) {
        let (listed, kind, is_v2) =
            (addresses::listed(allocation), strategy.kind(), index.driver() == Driver::V2);
        let needs_list = index.backend.honours_address_lists && !is_v2 && matches!(kind, "Fixed" | "Manual");
        self.errors.check(
            !needs_list || !listed.is_empty(),
            path,
            "needs ipv4, ipv6, ipv4Range or ipv6Range",
        );
        for Listed { field, is_ipv6, form, span } in listed {
            let (list, _) = field.split_once('[').unwrap_or_default();
            // Driver v2 has one kind of list, and v1 reads each with one type only.
            let (is_read, readers) = match list {
                _ if is_v2 => (needs_exclusive(strategy, Driver::V2), "addresses that are kept"),
                "custom" => (kind == "Custom", "type Custom"),
                _ => (matches!(kind, "Fixed" | "Manual"), "type Fixed or Manual"),
            };
            let (field, cidrs) = (format!("{path}.{field}"), index.cidrs(subnet));
            let is_within = |span: &Span| {
                cidrs
                    .iter()
                    .map(addresses::span)
                    .any(|cidr| cidr.contains(span.start()) && cidr.contains(span.end()))
            };
            match span {
                _ if !is_read => {
                    return self.errors.add(&format!("{path}.{list}"), format!("is only for {readers}"));
                }
                None => {
                    self.errors.add(&field, format!("must be an IPv{} {form}", if is_ipv6 { 6 } else { 4 }))
                }
                Some(span) if !cidrs.is_empty() && !is_within(&span) => {
                    self.errors.add(&field, "is outside the Subnet")
                }
                Some(span) => self.addresses.push((span, field)),
            }
        }
    }

    /// In sorted order, each need only be compared with the one that reaches furthest so far.
    fn overlaps(&mut self) {
        self.addresses.sort_by_key(|(span, _)| (*span.start(), std::cmp::Reverse(*span.end())));
        let mut furthest: Option<&(Span, String)> = None;
        for listed @ (span, field) in &self.addresses {
            if let Some((_, other)) = furthest.filter(|(other, _)| other.end() >= span.start()) {
                self.errors.add(field, format!("overlaps {other}"));
            }
            furthest = furthest.filter(|(other, _)| other.end() >= span.end()).or(Some(listed));
        }
    }
}
