//! Defaults and checks the plugin's entry in a Cluster, and looks after the Cluster's assignment.

use serde_json::Value;

use super::super::{
    PLUGIN, apply_defaults,
    assignment::{ASSIGNMENT, Assignment, FAILURE, Sidecars, annotate},
    cache::{CLUSTER, State},
    field_errors,
    inject::check_fit,
    parameters, validate_change,
};
use crate::{
    util::json::Json,
    webhook::{
        configuration::{Webhook, match_condition, rule, webhook},
        review::{AdmissionRequest, Operation, Verdict},
    },
};

/// With mainstay away, all goes through but a change to `spec.plugins` or to the assignment, and so does
/// turning the plugin off.
pub fn entry() -> Webhook {
    let names_plugin = format!(
        "has(object.spec) && has(object.spec.plugins) && object.spec.plugins.exists(p, p.name == '{PLUGIN}' && (!has(p.enabled) || p.enabled))"
    );
    let assignment = |object: &str| format!("{object}.metadata.?annotations[?'{ASSIGNMENT}'].orValue('')");
    let changes_sidecars = format!(
        "oldObject == null || !has(oldObject.spec.plugins) || !has(object.spec.plugins) || oldObject.spec.plugins != object.spec.plugins || {} != {}",
        assignment("oldObject"),
        assignment("object")
    );
    let rules = ["CREATE", "UPDATE"].map(|operation| rule(operation, CLUSTER.kind.0, &["clusters"]));
    Webhook {
        failure_policy: Some("Fail".into()),
        match_conditions: Some(vec![
            match_condition("names-plugin", names_plugin),
            match_condition("changes-sidecars", changes_sidecars),
        ]),
        ..webhook("clusters.cnpg.mainstay.dev", rules)
    }
}

fn changes_plugins(request: &AdmissionRequest) -> bool {
    request.operation != Operation::Delete
        && request.object["spec"]["plugins"] != request.old_object["spec"]["plugins"]
}

pub fn mutate(request: &AdmissionRequest, state: &State) -> Verdict {
    let mut cluster = request.object.clone();
    if changes_plugins(request) {
        apply_defaults(&mut cluster);
    }
    if parameters::entry(&cluster).is_some() && !parameters::definitions(&cluster).is_empty() {
        assign(&mut cluster, request, state);
    }
    Verdict { mutated: (cluster != request.object).then_some(cluster), ..Verdict::default() }
}

fn assign(cluster: &mut Value, request: &AdmissionRequest, state: &State) {
    let (old, given) = (&request.old_object, Assignment::of(cluster));
    let first = match Assignment::of(old) {
        Some(stored) if given.as_ref().is_some_and(|given| given.serial > stored.serial) => return,
        Some(stored) if given.as_ref() == Some(&stored) => return,
        // `kubectl replace` has dropped it, or a manifest holds an old one.
        Some(_) => {
            for path in [ASSIGNMENT, FAILURE].map(|key| ["metadata", "annotations", key]) {
                if old.at(&path).is_string() {
                    cluster.set(&path, old.at(&path).clone());
                }
            }
            return;
        }
        // A restored Cluster may bring the copies of definitions that are not back yet.
        None if request.operation == Operation::Create => {
            state.resolve(&parameters::definitions(cluster), given.as_ref().map(|given| &given.sidecars)).ok()
        }
        // A running Cluster gets its first sidecars by a trial, and must be able to make pods meanwhile.
        None => parameters::definitions(old).is_empty().then(Sidecars::new),
    };
    let is_given = |first: &Sidecars| {
        given.as_ref().is_some_and(|given| given.sidecars == *first && given.trial.is_none())
    };
    if let Some(first) = first.filter(|first| !is_given(first)) {
        annotate(cluster, ASSIGNMENT, &Assignment::following(given.as_ref(), first));
    }
}

pub fn validate(request: &AdmissionRequest, state: &State) -> Verdict {
    let cluster = &request.object;
    let Some((position, entry)) = parameters::entry(cluster).filter(|_| changes_plugins(request)) else {
        return Verdict::default();
    };
    let mut errors = field_errors(&validate_change(&request.old_object, cluster));
    let mut warnings = Vec::new();
    let copies = Assignment::of(cluster).map(|assignment| assignment.sidecars);
    if let Ok(inline) = parameters::validate(cluster) {
        let path = format!("spec.plugins[{position}].parameters.sidecars");
        match state.resolve(&parameters::definitions(cluster), copies.as_ref()) {
            Ok(sidecars) => check_fit(cluster, inline.as_ref(), &sidecars)
                .unwrap_or_else(|clash| errors.add(&path, clash)),
            // A GitOps tool may be about to apply it.
            Err(missing) => warnings
                .push(format!("{path}: waits for a valid PostgresSidecar named {}", missing.join(", "))),
        }
    }
    let earlier = parameters::entry(&request.old_object).map(|(_, entry)| entry);
    if request.operation == Operation::Update && earlier != Some(entry) {
        warnings.extend(downtime(&cluster["spec"]).map(String::from));
    }
    Verdict { warnings, ..Verdict::unless(&errors) }
}

/// Why a change of sidecars will stop the primary with no other in its place.
fn downtime(spec: &Value) -> Option<&'static str> {
    let archives_wal = |plugin: &Value| plugin["isWALArchiver"] == true && plugin["enabled"] != false;
    if spec["instances"].as_u64().unwrap_or(1) == 1 {
        Some("a change of sidecars restarts the only instance")
    } else if spec["primaryUpdateStrategy"] == "supervised" {
        None
    } else if spec["primaryUpdateMethod"] != "switchover" {
        Some(
            "a change of sidecars restarts the primary with no switchover, unless spec.primaryUpdateMethod is switchover",
        )
    } else if spec["plugins"].items().iter().any(archives_wal) {
        Some(
            "beside a WAL archiver, a new sidecar restarts the primary with no switchover, unless spec.primaryUpdateStrategy is supervised",
        )
    } else {
        None
    }
}
