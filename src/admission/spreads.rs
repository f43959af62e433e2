//! Validates Subnets, PodSubnetTopologySpreads and Tables. It fails open: the reconciler applies the
//! same rules and reports in status.

use serde_json::{Value, json};

use super::{
    Hook,
    review::{Operation, Request, Verdict, View},
    webhooks::{Scope, rule},
};
use crate::{
    api::{
        Module,
        field_error::{FieldErrors, parse},
        spread::SpreadSpec,
        subnet::SubnetSpec,
    },
    json::Json,
    spread::{
        exempt_namespaces,
        records::{SPREAD, SUBNET, TABLE},
        validation::{self, Findings},
    },
};

pub const HOOK: Hook = Hook {
    name: "spreads",
    path: "/validating-pod-subnet-topology-spread",
    module: Module::Subnets,
    mutating: false,
    rule: admit,
    webhooks,
};

fn webhooks(_: &Scope) -> Vec<Value> {
    let rules = ["CREATE", "UPDATE"].map(|operation| {
        rule(
            operation,
            SPREAD.kind.0,
            &["subnets", "podsubnettopologyspreads", "podsubnettopologyspreadtables"],
        )
    });
    vec![json!({"name": "spreads.mainstay.dev", "rules": rules})]
}

#[derive(serde::Deserialize)]
struct Object<T> {
    spec: T,
}

fn admit(request: &Request, view: &View) -> Verdict {
    let (object, index) = (&request.object, view.subnets);
    // An unchanged spec passes, so that labels and finalizers can always be edited.
    if request.operation == Operation::Delete
        || (request.operation == Operation::Update && object["spec"] == request.old_object["spec"])
    {
        return Verdict::default();
    }
    let findings: Result<Findings, FieldErrors> = match request.group_kind() {
        kind if kind == SUBNET.kind => parse(object).map(|Object::<SubnetSpec> { spec }| {
            validation::subnet(object["metadata"]["name"].text(), &spec, index)
        }),
        kind if kind == TABLE.kind => {
            parse(object).map(|Object::<Vec<SpreadSpec>> { spec }| validation::table(&spec, index))
        }
        kind if kind == SPREAD.kind => parse(object)
            .map(|Object { spec }| validation::spread(object["metadata"]["name"].text(), &spec, index)),
        _ => return Verdict::default(),
    };
    let (errors, mut warnings) =
        findings.map_or_else(|errors| (errors, Vec::new()), |found| (found.errors, found.warnings));
    if exempt_namespaces(view.namespace).contains(&request.namespace.as_str()) {
        warnings.push(format!(
            "pods in {} are never placed, so that the cluster can always start",
            request.namespace
        ));
    }
    Verdict { warnings, ..Verdict::unless(&errors) }
}
