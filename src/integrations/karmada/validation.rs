//! The rules that a defaulted propagation policy must meet.

use std::collections::HashSet;

use serde_json::Value;

use super::{
    Version,
    kinds::Kind,
    policy::{
        Affinity, Behaviour, Constraint, Placement, Policy, ResourceSelector, Spec, is_divided, is_graceful,
    },
};
use crate::{
    api::{
        field_error::{FieldErrors, parse},
        names::is_label_key,
    },
    util::json::Json,
    webhook::review::{AdmissionRequest, Operation},
};

const NOT_A_KEY: &str = "must be a valid label key";

pub fn check(kind: &Kind, id_label: &str, request: &AdmissionRequest, version: Version) -> FieldErrors {
    let mut errors = FieldErrors::default();
    let (new, old) = (&request.object, &request.old_object);
    let [new_id, old_id] = [new, old].map(|policy| &policy["metadata"]["labels"][id_label]);
    if request.operation == Operation::Update {
        errors.check(scheduler(new) == scheduler(old), "spec.schedulerName", "cannot be changed");
        errors.check(
            new_id.text() == old_id.text(),
            "metadata.labels",
            &format!("{id_label} cannot be changed"),
        );
    }
    errors.check(new_id.is_string(), "metadata.labels", &format!("{id_label} is required"));
    match parse::<Policy>(new) {
        Ok(Policy { spec }) => {
            check_spec(&spec, version, &mut errors);
            check_namespaces(&spec.resource_selectors, kind.confined_to(request, version), &mut errors);
        }
        Err(unreadable) => return unreadable,
    }
    errors
}

fn scheduler(policy: &Value) -> &str {
    Some(policy["spec"]["schedulerName"].text())
        .filter(|name| !name.is_empty())
        .unwrap_or("default-scheduler")
}

pub fn check_namespaces(selectors: &[ResourceSelector], namespace: Option<&str>, errors: &mut FieldErrors) {
    for (index, selector) in selectors.iter().enumerate() {
        if namespace.is_some_and(|namespace| namespace != selector.namespace) {
            errors.add(
                &format!("spec.resourceSelectors[{index}].namespace"),
                "must be the policy's own namespace",
            );
        }
    }
}

/// A field that only later versions have needs no test of the version: an earlier CRD has dropped it.
fn check_spec(spec: &Spec, version: Version, errors: &mut FieldErrors) {
    check_placement(&spec.placement, version, errors);
    if let Some(application) = &spec.failover.application {
        let path = "spec.failover.application";
        errors.check(spec.propagate_deps, "spec.propagateDeps", "must be true for application failover");
        let toleration = application.decision_conditions.toleration_seconds;
        errors.check(
            toleration >= 0,
            &format!("{path}.decisionConditions.tolerationSeconds"),
            "must not be negative",
        );
        let (grace, field) = (application.grace_period_seconds, format!("{path}.gracePeriodSeconds"));
        errors.check(grace.is_none_or(|seconds| seconds > 0), &field, "must be above 0");
        errors.check(
            grace.is_some() == is_graceful(application.purge_mode.as_deref()),
            &field,
            "must be set if, and only if, purgeMode is Gracefully or Graciously",
        );
        if version >= Version::V1_15 {
            check_preservation(application, path, errors);
        }
    }
    spec.failover
        .cluster
        .iter()
        .for_each(|cluster| check_preservation(cluster, "spec.failover.cluster", errors));
    for (index, selector) in spec.resource_selectors.iter().enumerate() {
        if spec.preemption == "Always" && selector.name.is_empty() {
            errors.add(
                &format!("spec.resourceSelectors[{index}].name"),
                "is required when preemption is Always",
            );
        }
    }
    let suspends_both =
        spec.suspension.dispatching && !spec.suspension.dispatching_on_clusters.cluster_names.is_empty();
    errors.check(
        !suspends_both,
        "spec.suspension",
        "dispatching and dispatchingOnClusters.clusterNames exclude each other",
    );
}

fn check_preservation(behaviour: &Behaviour, path: &str, errors: &mut FieldErrors) {
    for (index, rule) in behaviour.state_preservation.rules.iter().enumerate() {
        errors.check(
            is_label_key(&rule.alias_label_name),
            &format!("{path}.statePreservation.rules[{index}].aliasLabelName"),
            NOT_A_KEY,
        );
    }
}

fn check_placement(placement: &Placement, version: Version, errors: &mut FieldErrors) {
    if let Some(affinity) = &placement.cluster_affinity {
        errors.check(
            placement.cluster_affinities.is_empty(),
            "spec.placement",
            "clusterAffinity and clusterAffinities exclude each other",
        );
        check_field_selector(affinity, "spec.placement.clusterAffinity", errors);
    }
    let can_overflow = placement.replica_scheduling.as_ref().is_some_and(|scheduling| {
        let preference = scheduling.replica_division_preference.as_str();
        is_divided(scheduling.replica_scheduling_type.as_deref())
            && (preference == "Aggregated"
                || (preference == "Weighted" && !scheduling.weight_preference.dynamic_weight.is_empty()))
    });
    let mut names = HashSet::new();
    for (index, term) in placement.cluster_affinities.iter().enumerate() {
        if !names.insert(&term.affinity_name) {
            errors.add(
                "spec.placement.clusterAffinities",
                format!("the affinityName {:?} is repeated", term.affinity_name),
            );
        }
        check_term(term, &format!("spec.placement.clusterAffinities[{index}]"), can_overflow, errors);
    }
    check_constraints(&placement.spread_constraints, errors);

    let workloads = &placement.workload_affinity;
    for (name, grouping) in [("affinity", &workloads.affinity), ("antiAffinity", &workloads.anti_affinity)] {
        if grouping.as_ref().is_some_and(|grouping| !is_label_key(&grouping.group_by_label_key)) {
            errors.add(&format!("spec.placement.workloadAffinity.{name}.groupByLabelKey"), NOT_A_KEY);
        }
    }
    let is_same = workloads.affinity.is_some() && workloads.affinity == workloads.anti_affinity;
    errors.check(
        !is_same,
        "spec.placement.workloadAffinity",
        "affinity and antiAffinity must group by different keys",
    );
    for (index, toleration) in placement.cluster_tolerations.iter().enumerate() {
        if version >= Version::V1_18 && matches!(toleration.operator.as_str(), "Lt" | "Gt") {
            errors.add(
                &format!("spec.placement.clusterTolerations[{index}].operator"),
                "Lt and Gt are not supported",
            );
        }
    }
}

fn check_term(term: &Affinity, path: &str, can_overflow: bool, errors: &mut FieldErrors) {
    errors.check(is_label_key(&term.affinity_name), path, "affinityName must be a valid label key");
    check_field_selector(term, path, errors);
    if term.overflow_affinities.is_empty() {
        return;
    }
    let path = format!("{path}.overflowAffinities");
    errors.check(can_overflow, &path, "need Divided scheduling that is Aggregated or dynamically Weighted");
    let selects = term.label_selector.is_some()
        || term.field_selector.is_some()
        || !term.cluster_names.is_empty()
        || !term.exclude.is_empty();
    errors.check(selects, &path, "need their term to select some clusters");
    let mut names = HashSet::from([&term.affinity_name]);
    for (index, overflow) in term.overflow_affinities.iter().enumerate() {
        let (path, name) = (format!("{path}[{index}]"), &overflow.affinity_name);
        errors.check(is_label_key(name), &format!("{path}.affinityName"), NOT_A_KEY);
        errors.check(names.insert(name), &format!("{path}.affinityName"), "repeats a name within its term");
        check_field_selector(overflow, &path, errors);
    }
}

pub fn check_field_selector(affinity: &Affinity, path: &str, errors: &mut FieldErrors) {
    for expression in affinity.field_selector.iter().flat_map(|selector| &selector.match_expressions) {
        let path = format!("{path}.fieldSelector");
        errors.check(
            matches!(expression.key.as_str(), "provider" | "region" | "zone"),
            &path,
            "a key must be provider, region or zone",
        );
        errors.check(
            matches!(expression.operator.as_str(), "In" | "NotIn"),
            &path,
            "an operator must be In or NotIn",
        );
    }
}

fn check_constraints(constraints: &[Constraint], errors: &mut FieldErrors) {
    const PATH: &str = "spec.placement.spreadConstraints";
    let mut fields = HashSet::new();
    for (index, Constraint { spread_by_field, spread_by_label, min_groups, max_groups }) in
        constraints.iter().enumerate()
    {
        let path = format!("{PATH}[{index}]");
        errors.check(
            spread_by_field.is_empty() || spread_by_label.is_empty(),
            &path,
            "spreadByField and spreadByLabel exclude each other",
        );
        errors.check(
            *min_groups >= 0 && *max_groups >= 0,
            &path,
            "minGroups and maxGroups must not be negative",
        );
        errors.check(
            *max_groups <= 0 || max_groups >= min_groups,
            &path,
            "maxGroups must not be below minGroups",
        );
        if !spread_by_field.is_empty() && !fields.insert(spread_by_field.as_str()) {
            errors.add(PATH, format!("the spreadByField {spread_by_field:?} is repeated"));
        }
    }
    errors.check(
        fields.is_empty() || fields.contains("cluster"),
        PATH,
        "spreading by any field needs an entry that spreads by cluster",
    );
}
