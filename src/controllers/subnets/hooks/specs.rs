//! Validates Subnets, PodSubnetTopologySpreads and Tables. It fails open: the reconciler applies the
//! same rules and reports in status.

use std::sync::Arc;

use serde_json::Value;

use crate::{
    api::{
        field_error::{FieldErrors, parse},
        object_id::ObjectId,
        spread::SpreadSpec,
        subnet::SubnetSpec,
    },
    controllers::subnets::{
        Shared, exempt_namespaces,
        kinds::{OWN_KINDS, SPREAD, SUBNET, TABLE},
        validation,
        validation::Findings,
    },
    util::json::Json,
    webhook::{
        Entries, Hook, Route,
        configuration::{Webhook, rule, webhook},
        fixed,
        offline::namespace_of,
        review::{AdmissionRequest, Answers, Operation, Verdict},
    },
};

pub struct SpecHook(pub Arc<Shared>);

impl Hook for SpecHook {
    fn route(&self) -> Route {
        Route { name: "spreads", path: "/validating-pod-subnet-topology-spread", mutating: false }
    }

    fn entries(&self) -> Entries {
        fixed(entries())
    }

    fn admit(&self, request: &AdmissionRequest, _: Answers) -> Verdict {
        admit(request, &self.0)
    }

    fn on_stored(&self, id: &ObjectId, object: &Value) {
        if let Some(watched) = OWN_KINDS.iter().find(|watched| id.is(watched.kind)) {
            let record = (watched.reduce)(object, self.0.settings.cni);
            self.0.index.lock().set(&watched.id(namespace_of(id), id.name()), record);
        }
    }
}

fn entries() -> Vec<Webhook> {
    let rules = ["CREATE", "UPDATE"].map(|operation| {
        rule(
            operation,
            SPREAD.kind.0,
            &["subnets", "podsubnettopologyspreads", "podsubnettopologyspreadtables"],
        )
    });
    vec![webhook("spreads.mainstay.dev", rules)]
}

#[derive(serde::Deserialize)]
struct Object<T> {
    spec: T,
}

fn admit(request: &AdmissionRequest, shared: &Shared) -> Verdict {
    let (object, index) = (&request.object, &*shared.index.lock());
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
    if exempt_namespaces(&shared.namespace).contains(&request.namespace.as_str()) {
        warnings.push(format!(
            "pods in {} are never placed, so that the cluster can always start",
            request.namespace
        ));
    }
    Verdict { warnings, ..Verdict::unless(&errors) }
}
