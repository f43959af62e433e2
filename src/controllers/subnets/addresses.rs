//! Sets of addresses. Both families lie on one line of numbers, with IPv4 where IPv6 maps it.

use std::{
    net::{IpAddr, Ipv6Addr},
    ops::RangeInclusive,
};

use ipnet::IpNet;

use crate::api::spread::Allocation;

pub type Span = RangeInclusive<u128>;
pub type Ranges = rangemap::RangeInclusiveSet<u128>;

pub fn number(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().into(),
        IpAddr::V6(address) => address.into(),
    }
}

pub fn address(number: u128) -> IpAddr {
    Ipv6Addr::from(number).to_canonical()
}

pub fn cidr(text: &str) -> Option<IpNet> {
    text.trim().parse::<IpNet>().ok().map(|range| range.trunc())
}

pub fn span(range: &IpNet) -> Span {
    number(range.network())..=number(range.broadcast())
}

pub fn between(first: &str, last: &str) -> Option<Span> {
    let (first, last): (IpAddr, IpAddr) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
    (first.is_ipv4() == last.is_ipv4() && first <= last).then(|| number(first)..=number(last))
}

/// An address, a CIDR, or a range as Spiderpool (`a-b`) or Kube-OVN (`a..b`) writes it.
pub fn parse(text: &str) -> Option<Span> {
    let (first, last) = text.split_once("..").or(text.split_once('-')).unwrap_or((text, text));
    between(first, last).or_else(|| cidr(text).as_ref().map(span))
}

/// Saturates for large IPv6 ranges.
pub fn count(ranges: &Ranges) -> u64 {
    let size = |span: &Span| u64::try_from(span.end() - span.start()).unwrap_or(u64::MAX).saturating_add(1);
    ranges.iter().map(size).fold(0, u64::saturating_add)
}

pub fn host_mask(host_bits: u8) -> u128 {
    (1 << host_bits.min(127)) - 1
}

/// The blocks that a span touches.
pub fn whole_blocks(span: &Span, host_bits: u8) -> Span {
    span.start() & !host_mask(host_bits)..=span.end() | host_mask(host_bits)
}

pub fn without(mut ranges: Ranges, excluded: impl IntoIterator<Item = Span>) -> Ranges {
    excluded.into_iter().for_each(|span| ranges.remove(span));
    ranges
}

/// What `host-local` and most others hand out: not the network's own address, nor IPv4's broadcast address.
pub fn hosts(range: &IpNet) -> Ranges {
    let (first, last) = span(range).into_inner();
    let hosts = match (last - first, range) {
        (0 | 1, _) => first..=last,
        (_, IpNet::V4(_)) => first + 1..=last - 1,
        (_, IpNet::V6(_)) => first + 1..=last,
    };
    Ranges::from_iter([hosts])
}

pub fn contains(cidrs: &[IpNet], address: IpAddr) -> bool {
    cidrs.iter().any(|range| range.contains(&address))
}

/// One address, CIDR or range of an allocation's lists.
pub struct Listed {
    pub field: String,
    pub is_ipv6: bool,
    /// What it is meant to be.
    pub form: &'static str,
    /// `None` if it is not that.
    pub span: Option<Span>,
}

pub fn listed(allocation: &Allocation) -> Vec<Listed> {
    let mut all = Vec::new();
    let mut add = |field: String, is_ipv6: bool, form, span: Option<Span>| {
        let span = span.filter(|span| address(*span.start()).is_ipv6() == is_ipv6);
        all.push(Listed { field, is_ipv6, form, span });
    };
    let Allocation { ipv4, ipv6, ipv4_range, ipv6_range, custom, .. } = allocation;
    for (family, singles, cidrs) in [(4, ipv4, ipv4_range), (6, ipv6, ipv6_range)] {
        for (position, text) in singles.iter().enumerate() {
            add(format!("ipv{family}[{position}]"), family == 6, "address", between(text, text));
        }
        for (position, text) in cidrs.iter().enumerate() {
            add(format!("ipv{family}Range[{position}]"), family == 6, "CIDR", cidr(text).as_ref().map(span));
        }
    }
    for (outer, entry) in custom.iter().enumerate() {
        for (inner, range) in entry.ranges.iter().enumerate() {
            let field = format!("custom[{outer}].customIPRange[{inner}]");
            add(field, entry.family == "6", "range from start to end", between(&range.start, &range.end));
        }
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_cnis_way_to_write_a_range_is_read() {
        for (text, size) in [
            ("10.0.0.1", 1),
            ("10.0.0.9/29", 8),
            ("10.0.0.250-10.0.1.4", 11),
            (" 10.0.0.1..10.0.0.3", 3),
            ("fd00::1-fd00::a", 10),
            ("::/0", u64::MAX),
            ("10.0.0.3-10.0.0.1", 0),
            ("10.0.0.1-fd00::1", 0),
            ("pool-a", 0),
        ] {
            assert_eq!(count(&parse(text).into_iter().collect()), size, "{text}");
        }
    }

    #[test]
    fn hosts_leave_out_the_ends_that_a_network_needs() {
        for (text, size) in [("10.0.0.0/29", 6), ("10.0.0.0/31", 2), ("10.0.0.0/32", 1), ("fd00::/125", 7)] {
            assert_eq!(count(&hosts(&cidr(text).unwrap())), size, "{text}");
        }
    }
}
