//! Places new pods by subnet, and gives them their zone's pool when they are bound.

use serde_json::{Value, json};

use super::{
    Hook, pod_edits,
    review::{Operation, Request, Verdict, View},
    webhooks::{Scope, namespaces, rule},
};
use crate::{
    api::Module,
    json::Json,
    spread::{
        PROBE_ANNOTATION, PROBE_ANSWER, TICKET_ANNOTATION, exempt_namespaces,
        placement::{Placement, Unbound, bind, place, select},
        records::{POD, SPREAD},
    },
};

pub const HOOK: Hook = Hook {
    name: "pods",
    path: "/mutating-pod-subnet-topology-spread",
    module: Module::Subnets,
    mutating: true,
    rule: admit,
    webhooks,
};

fn webhooks(scope: &Scope) -> Vec<Value> {
    let settings = scope.subnets;
    let placed: Vec<&str> = scope
        .namespaces
        .iter()
        .map(String::as_str)
        .filter(|_| settings.enable_pod_subnet_topology_webhook)
        .collect();
    // A network add-on's own pods need no address, and must start while mainstay cannot.
    let needs_address = json!({
        "name": "needs-address",
        "expression": "request.kind.kind != 'Pod' || !has(object.spec.hostNetwork) || !object.spec.hostNetwork",
    });
    let mut webhooks = Vec::new();
    if !placed.is_empty() {
        let resources: &[&str] =
            if settings.cni.chooses_at_binding() { &["pods", "pods/binding", "bindings"] } else { &["pods"] };
        let is_probe = format!(
            "has(object.metadata.annotations) && '{PROBE_ANNOTATION}' in object.metadata.annotations && request.dryRun"
        );
        webhooks.push(json!({
            "name": "pods.mainstay.dev",
            "failurePolicy": "Fail",
            "namespaceSelector": namespaces("In", &placed),
            "rules": [rule("CREATE", "", resources), rule("UPDATE", SPREAD.kind.0, &["podsubnettopologyspreads"])],
            "matchConditions": [needs_address, {"name": "pod-or-probe", "expression": format!("request.operation == 'CREATE' || ({is_probe})")}],
        }));
    }
    if settings.requests_ip_resource() {
        webhooks.push(json!({
            "name": "pod-ip-resource.mainstay.dev",
            "namespaceSelector": namespaces("NotIn", &[&exempt_namespaces(scope.own_namespace)[..], &placed].concat()),
            "rules": [rule("CREATE", "", &["pods"])],
            "matchConditions": [needs_address],
        }));
    }
    webhooks
}

fn admit(request: &Request, view: &View) -> Verdict {
    let object = &request.object;
    match (request.operation, request.group_kind()) {
        _ if !object.is_object()
            || exempt_namespaces(view.namespace).contains(&request.namespace.as_str()) =>
        {
            Verdict::default()
        }
        (Operation::Create, kind) if kind == POD.kind && request.sub_resource.is_empty() => {
            admit_pod(request, view)
        }
        (Operation::Create, ("", "Binding")) if view.subnets.backend.chooses_at_binding() => {
            admit_binding(request, view)
        }
        (Operation::Update, kind) if kind == SPREAD.kind && request.dry_run == Some(true) => {
            let mut answered = object.clone();
            if let Some(probe) =
                answered.pointer_mut("/metadata/annotations").and_then(|all| all.get_mut(PROBE_ANNOTATION))
            {
                *probe = PROBE_ANSWER.into();
            }
            Verdict { mutated: Some(answered), ..Verdict::default() }
        }
        _ => Verdict::default(),
    }
}

fn admit_pod(request: &Request, view: &View) -> Verdict {
    let (original, settings) = (&request.object, view.settings);
    // A mirror pod only reports on a static pod, which no patch reaches.
    if original["spec"]["hostNetwork"] == true
        || original["metadata"]["annotations"].get("kubernetes.io/config.mirror").is_some()
    {
        return Verdict::default();
    }
    let (mut pod, mut verdict) = (original.clone(), Verdict::default());
    if settings.enable_pod_subnet_topology_webhook {
        if !view.subnets.synced && select(view.subnets, &request.namespace, original).is_some() {
            return Verdict::deny("mainstay has not finished listing Subnets, pods and pools; try again")
                .provisionally();
        }
        let placement = match place(
            view.subnets,
            &request.namespace,
            original,
            settings.enable_pod_topology_scheduler_webhook,
        ) {
            Ok(placement) => placement,
            Err(why) => return Verdict::deny(why),
        };
        pod_edits::apply(&mut pod, &placement);
        if placement.pin.is_some() {
            pod.set(&["metadata", "annotations", TICKET_ANNOTATION], request.uid.as_str().into());
        }
        let Placement { warnings, provisional, pin, .. } = placement;
        verdict = Verdict { warnings, provisional, pin, ..verdict };
    }
    if settings.requests_ip_resource() {
        pod_edits::request_one_address(&mut pod);
    }
    Verdict { mutated: Some(pod), ..verdict }
}

/// The API server copies a Binding's annotations to the pod in the write that sets its node.
fn admit_binding(request: &Request, view: &View) -> Verdict {
    match bind(
        view.subnets,
        &request.namespace,
        &request.object,
        view.settings.enable_pod_topology_scheduler_webhook,
    ) {
        Err(Unbound::NotSeen(what)) => {
            Verdict::deny(format!("mainstay has not seen this {what} yet; try again")).provisionally()
        }
        _ if !view.subnets.synced => {
            Verdict::deny("mainstay has not finished listing pools; try again").provisionally()
        }
        Err(Unbound::NoSubnet(why)) => Verdict::deny(why),
        Ok(placement) => {
            let mut binding = request.object.clone();
            pod_edits::annotate(&mut binding, &placement);
            Verdict { mutated: Some(binding), ..Verdict::default() }
        }
    }
}
