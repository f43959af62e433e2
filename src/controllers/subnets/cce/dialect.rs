//! A PodSubnetTopologySpread's spec as each generation of CCE's driver writes it.
//!
//! The driver fills in defaults and respells what it reads. So two specs are compared by what they mean, and
//! whatever the driver does to a copy gives mainstay no cause to write it again.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    api::spread::{Allocation, SpreadSpec, Strategy},
    controllers::subnets::{addresses, cni::cce::Driver, validation},
    util::json::Json,
};

const DEFAULT_TTL: Duration = Duration::from_secs(168 * 3600);

/// The fields that are mainstay's. A null is to be absent. An error says what the driver cannot do.
pub fn write(name: &str, spec: &SpreadSpec, driver: Driver) -> Result<Value, &'static str> {
    let mut strategy = strategy(spec);
    let mut written = json!({
        "name": name,
        "selector": spec.selector,
        "priority": spec.priority,
        "maxSkew": spec.max_skew,
        "whenUnsatisfiable": spec.when_unsatisfiable,
    });
    let subnets: Value = match driver {
        Driver::V1 => {
            written.set(&["enablePodTopologySpread"], spec.enable_pod_topology_spread.into());
            let entry = |allocation: &Allocation| {
                json!(Allocation { strategy: strategy.clone(), ..allocation.clone() })
            };
            spec.subnets.iter().map(|(id, allocation)| (id, entry(allocation))).collect()
        }
        Driver::V2 => {
            if strategy.kind() != "Elastic" && !strategy.keeps_addresses() {
                return Err(
                    "CCE's driver v2 has address lists only where addresses are kept; set enableReuseIPAddress",
                );
            }
            // Its Fixed never lets go, and its Elastic with reuse does after the TTL.
            strategy.enable_reuse_ip_address = strategy.keeps_addresses();
            if strategy.kind != "Fixed" || strategy.release_strategy != "Never" {
                strategy.kind = "Elastic".into();
            }
            spec.subnets.iter().map(|(id, allocation)| (id, ranges(allocation))).collect()
        }
    };
    written.set(&["subnets"], subnets);
    written.set(&["strategy"], json!(strategy));
    Ok(written)
}

/// The fields in which two of the driver's specs mean something else.
pub fn differences(left: &Value, right: &Value, driver: Driver) -> Vec<String> {
    let (left, right) = (meaning(left, driver), meaning(right, driver));
    let fields = right.as_object().into_iter().flatten();
    fields.filter(|(field, value)| left[field] != **value).map(|(field, _)| format!("spec.{field}")).collect()
}

/// The driver has one strategy for all subnets, and without one takes that of any subnet.
fn strategy(spec: &SpreadSpec) -> Strategy {
    let stated =
        spec.strategy.as_ref().or(spec.subnets.values().next().map(|allocation| &allocation.strategy));
    let mut strategy = stated.cloned().unwrap_or_default();
    strategy.kind = strategy.kind().into();
    if strategy.release_strategy.is_empty() {
        strategy.release_strategy = "TTL".into();
    }
    strategy
}

fn ranges(allocation: &Allocation) -> Value {
    let listed = addresses::listed(allocation);
    let family = |is_ipv6: bool| {
        let spans = listed
            .iter()
            .filter(|listed| listed.is_ipv6 == is_ipv6)
            .filter_map(|listed| listed.span.as_ref());
        let range = |span: &addresses::Span| json!({"start": addresses::address(*span.start()), "end": addresses::address(*span.end())});
        let ranges: Vec<Value> = spans.map(range).collect();
        (!ranges.is_empty()).then(|| json!({"family": if is_ipv6 { "6" } else { "4" }, "range": ranges}))
    };
    [false, true].into_iter().filter_map(family).collect()
}

/// Null if it is not a spec at all.
fn meaning(written: &Value, driver: Driver) -> Value {
    let mut written = written.clone();
    if driver == Driver::V2 {
        let custom = |entry: &Value| json!({"family": entry["family"].as_str().unwrap_or("4"), "customIPRange": entry["range"].items()});
        let subnets = written.get_mut("subnets").and_then(Value::as_object_mut).into_iter().flatten();
        subnets.for_each(|(_, list)| {
            *list = json!({"custom": list.items().iter().map(custom).collect::<Value>()})
        });
    }
    let Ok(spec) = SpreadSpec::deserialize(written) else { return Value::Null };
    let strategy = strategy(&spec);
    let expires = strategy.keeps_addresses() && strategy.release_strategy == "TTL";
    let ttl =
        expires.then(|| validation::ttl(&strategy.ttl).filter(|ttl| !ttl.is_zero()).unwrap_or(DEFAULT_TTL));
    let selector = spec.selector.as_ref().map(|selector| {
        let expressions = selector.match_expressions.iter().flatten();
        let expressions: Vec<_> = expressions
            .map(|one| (&one.key, &one.operator, one.values.clone().unwrap_or_default()))
            .collect();
        json!([selector.match_labels.clone().unwrap_or_default(), expressions])
    });
    json!({
        "subnets": spec.subnets.iter().map(|(id, allocation)| (id, ranges(allocation))).collect::<Value>(),
        "strategy": [strategy.kind, strategy.release_strategy, strategy.enable_reuse_ip_address, ttl],
        "selector": selector,
        "priority": spec.priority,
        // Driver v2 takes 0 for no constraint, which only its webhook reads. mainstay's CRD has no 0.
        "maxSkew": spec.max_skew.max(1),
        "whenUnsatisfiable": spec.when_unsatisfiable,
        "enablePodTopologySpread": spec.enable_pod_topology_spread,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(spec: Value, driver: Driver) -> Result<Value, &'static str> {
        write("s", &SpreadSpec::deserialize(spec).unwrap(), driver)
    }

    #[test]
    fn every_field_of_driver_1_9_is_carried_through() {
        let strategy =
            json!({"type": "Custom", "releaseStrategy": "TTL", "enableReuseIPAddress": true, "ttl": "2h"});
        let custom = json!([{"family": "4", "customIPRange": [{"start": "10.0.0.2", "end": "10.0.0.9"}]}]);
        let mut entry = strategy.clone();
        entry["custom"] = custom.clone();
        for spec in [
            json!({"subnets": {"a": entry}}),
            json!({"subnets": {"a": {"custom": custom}}, "strategy": strategy}),
        ] {
            let copy = written(spec, Driver::V1).unwrap();
            assert_eq!((&copy["strategy"], &copy["subnets"]["a"]), (&strategy, &entry));
        }
    }

    #[test]
    fn driver_v2_gets_ranges_and_one_of_its_two_types() {
        let ranges = json!([{"family": "4", "range": [{"start": "10.0.0.9", "end": "10.0.0.9"}, {"start": "10.0.0.0", "end": "10.0.0.3"}]}]);
        for (strategy, expected) in [
            (json!({"type": "Fixed", "releaseStrategy": "Never"}), Some("Fixed")),
            (json!({"type": "Fixed"}), Some("Elastic")),
            (json!({"type": "Custom", "enableReuseIPAddress": true}), Some("Elastic")),
            (json!({"type": "Manual"}), None),
        ] {
            let spec = json!({"strategy": strategy, "subnets": {"a": {"ipv4": ["10.0.0.9"], "ipv4Range": ["10.0.0.0/30"]}}});
            let copy = written(spec, Driver::V2).ok();
            assert_eq!(copy.as_ref().map(|copy| copy["strategy"]["type"].text()), expected, "{strategy}");
            assert!(copy.is_none_or(
                |copy| copy["subnets"]["a"] == ranges && copy["strategy"]["enableReuseIPAddress"] == true
            ));
        }
        assert_eq!(written(json!({"subnets": {"a": {}}}), Driver::V2).unwrap()["subnets"], json!({"a": []}));
    }

    #[test]
    fn only_a_change_of_meaning_is_a_difference() {
        let spec = json!({"subnets": {"a": {}}, "strategy": {"type": "Custom", "enableReuseIPAddress": true}, "selector": {"matchLabels": {"app": ""}}});
        for driver in [Driver::V1, Driver::V2] {
            let ours = written(spec.clone(), driver).unwrap();
            for (patch, expected) in [
                (
                    json!({"strategy": {"ttl": "168h0m0s"}, "priority": null, "nableIPAllocationStatus": true, "new": 1}),
                    "",
                ),
                (json!({"selector": {"matchExpressions": []}, "name": "other", "maxSkew": 0}), ""),
                (json!({"strategy": {"ttl": "1h0m0s"}}), "spec.strategy"),
                (json!({"strategy": {"enableReuseIPAddress": null}}), "spec.strategy"),
                (json!({"selector": {"matchLabels": null}}), "spec.selector"),
                (json!({"subnets": {"b": ours["subnets"]["a"]}}), "spec.subnets"),
                (json!({"priority": 1}), "spec.priority"),
            ] {
                let mut theirs = ours.clone();
                json_patch::merge(&mut theirs, &patch);
                assert_eq!(differences(&theirs, &ours, driver).join(" "), expected, "{driver:?} {patch}");
            }
        }
    }
}
