//! Places new pods by subnet, and checks their node and gives them its pools when they are bound.

use std::{collections::BTreeSet, sync::Arc, time::Instant};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream};
use tokio::sync::watch;

use crate::{
    controllers::subnets::{
        PROBE_ANNOTATION, PROBE_ANSWER, Settings, Shared, TICKET_ANNOTATION,
        cce::mirror::is_placed_by_driver,
        claims::{TICKET_LIFE, Ticket},
        edits, exempt_namespaces,
        index::Index,
        kinds::{POD, SPREAD},
        placement::{Placement, Turn, Unbound, bind, place, select},
    },
    util::{digest::Digest, json::Json},
    webhook::{
        Entries, Hook, Route,
        configuration::{Webhook, match_condition, namespaces, rule, webhook},
        review::{AdmissionRequest, Answers, Operation, Verdict},
    },
};

const ENTRY: &str = "pods.mainstay.dev";

pub struct PodHook(pub Arc<Shared>);

impl Hook for PodHook {
    fn route(&self) -> Route {
        Route { name: "pods", path: "/mutating-pod-subnet-topology-spread", mutating: true }
    }

    fn reads(&self, path: &[&str]) -> bool {
        match path {
            [_, "spec", "containers" | "initContainers", field] => matches!(*field, "name" | "resources"),
            _ => true,
        }
    }

    /// They follow the namespaces that hold a PodSubnetTopologySpread.
    fn entries(&self) -> Entries {
        let mut namespaces = self.0.namespaces.subscribe();
        namespaces.mark_changed();
        let next =
            async |(shared, mut namespaces): (Arc<Shared>, watch::Receiver<Option<BTreeSet<String>>>)| {
                namespaces.changed().await.ok()?;
                let known = namespaces.wait_for(Option::is_some).await.ok()?.clone()?;
                Some((entries(&shared, &known), (shared, namespaces)))
            };
        stream::unfold((self.0.clone(), namespaces), next).boxed()
    }

    /// Choosing and counting the choice happen under one lock, so a burst cannot outrun the count.
    fn admit(&self, request: &AdmissionRequest, _: Answers) -> Verdict {
        admit(request, &self.0, &mut self.0.index.lock())
    }

    /// Until it is listed, the index shows no PodSubnetTopologySpread and would let any pod by.
    fn started(&self) -> BoxFuture<'_, ()> {
        async { drop(self.0.namespaces.subscribe().wait_for(Option::is_some).await) }.boxed()
    }

    fn cache_changes(&self) -> Option<watch::Receiver<()>> {
        Some(self.0.changed.subscribe())
    }

    fn on_registered(&self, entries: &[Webhook]) {
        let names = || {
            let selector = entries.iter().find(|entry| entry.name == ENTRY)?.namespace_selector.as_ref()?;
            selector.match_expressions.as_ref()?.first()?.values.as_ref()
        };
        let hooked = Some(names().into_iter().flatten().cloned().collect());
        self.0.hooked.send_if_modified(|known| std::mem::replace(known, hooked) != *known);
    }
}

fn entries(
    Shared { settings, namespace: own, .. }: &Shared,
    with_spreads: &BTreeSet<String>,
) -> Vec<Webhook> {
    let placed: Vec<&str> = with_spreads
        .iter()
        .map(String::as_str)
        .filter(|_| settings.enable_pod_subnet_topology_webhook)
        .collect();
    // A network add-on's own pods need no address, and must start while mainstay cannot.
    let needs_address = match_condition(
        "needs-address",
        "request.kind.kind != 'Pod' || !has(object.spec.hostNetwork) || !object.spec.hostNetwork",
    );
    let mut webhooks = Vec::new();
    if !placed.is_empty() {
        let resources: &[&str] =
            if settings.cni.chooses_at_binding() { &["pods", "pods/binding", "bindings"] } else { &["pods"] };
        let is_probe = format!(
            "has(object.metadata.annotations) && '{PROBE_ANNOTATION}' in object.metadata.annotations && request.dryRun"
        );
        let pod_or_probe =
            match_condition("pod-or-probe", format!("request.operation == 'CREATE' || ({is_probe})"));
        let rules =
            [rule("CREATE", "", resources), rule("UPDATE", SPREAD.kind.0, &["podsubnettopologyspreads"])];
        webhooks.push(Webhook {
            failure_policy: Some("Fail".into()),
            namespace_selector: Some(namespaces("In", &placed)),
            match_conditions: Some(vec![needs_address.clone(), pod_or_probe]),
            ..webhook(ENTRY, rules)
        });
        // With no pool to write, the check is not worth stopping every binding for while mainstay is away.
        if settings.cni.pools().is_none() {
            webhooks.push(Webhook {
                namespace_selector: Some(namespaces("In", &placed)),
                ..webhook("bindings.mainstay.dev", [rule("CREATE", "", &["pods/binding", "bindings"])])
            });
        }
    }
    if settings.requests_ip_resource() {
        webhooks.push(Webhook {
            namespace_selector: Some(namespaces("NotIn", &[&exempt_namespaces(own)[..], &placed].concat())),
            match_conditions: Some(vec![needs_address]),
            ..webhook("pod-ip-resource.mainstay.dev", [rule("CREATE", "", &["pods"])])
        });
    }
    webhooks
}

fn admit(request: &AdmissionRequest, shared: &Shared, index: &mut Index) -> Verdict {
    let object = &request.object;
    if !index.is_offline {
        index.claims.expire(Instant::now());
    }
    match (request.operation, request.group_kind()) {
        _ if !object.is_object()
            || exempt_namespaces(&shared.namespace).contains(&request.namespace.as_str()) =>
        {
            Verdict::default()
        }
        (Operation::Create, kind) if kind == POD.kind && request.sub_resource.is_empty() => {
            admit_pod(request, &shared.settings, index)
        }
        (Operation::Create, ("", "Binding")) if !index.backend.pins() => {
            admit_binding(request, &shared.settings, index)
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

fn admit_pod(request: &AdmissionRequest, settings: &Settings, index: &mut Index) -> Verdict {
    let original = &request.object;
    // A mirror pod only reports on a static pod, which no patch reaches.
    if original["spec"]["hostNetwork"] == true
        || original["metadata"]["annotations"].get("kubernetes.io/config.mirror").is_some()
    {
        return Verdict::default();
    }
    let (mut pod, mut verdict) = (original.clone(), Verdict::default());
    if settings.enable_pod_subnet_topology_webhook
        && !is_placed_by_driver(index, &request.namespace, original)
    {
        if !index.synced && select(index, &request.namespace, original).is_some() {
            return Verdict::deny("mainstay has not finished listing Subnets, pods and pools; try again")
                .provisionally();
        }
        // Only namespaces that hold one are sent here, so this replica is behind, and would let the pod by unplaced.
        if !index.is_offline && !settings.requests_ip_resource() && !index.has_had_spreads(&request.namespace)
        {
            return Verdict::deny(
                "mainstay has not seen this namespace's PodSubnetTopologySpread yet; try again",
            )
            .provisionally();
        }
        // The API server calls again if a later webhook has changed the pod.
        let earlier = original["metadata"]["annotations"][TICKET_ANNOTATION].as_str();
        let earlier = earlier.filter(|ticket| index.claims.holds(Ticket::Created(Digest::of([ticket]))));
        let ticket = earlier.unwrap_or(&request.uid);
        let (schedules, is_dry_run) =
            (settings.enable_pod_topology_scheduler_webhook, request.dry_run == Some(true));
        let placement = match place(index, &request.namespace, original, schedules, Turn::Admission) {
            Ok(placement) => placement,
            Err(why) => return Verdict::deny(why),
        };
        edits::apply(&mut pod, &placement);
        let Placement { warnings, provisional, claims, .. } = placement;
        // Offline no pod is ever bound, so what it holds in each zone would never be given back.
        if !claims.is_empty() && (index.backend.pins() || !(index.is_offline || is_dry_run)) {
            pod.set(&["metadata", "annotations", TICKET_ANNOTATION], ticket.into());
            if !is_dry_run {
                index.claims.reserve(
                    Ticket::Created(Digest::of([ticket])),
                    claims,
                    Instant::now() + TICKET_LIFE,
                );
            }
        }
        verdict = Verdict { warnings, provisional, ..verdict };
    }
    if settings.requests_ip_resource() {
        edits::request_one_address(&mut pod);
    }
    Verdict { mutated: Some(pod), ..verdict }
}

/// The API server copies a Binding's annotations to the pod in the write that sets its node.
fn admit_binding(request: &AdmissionRequest, settings: &Settings, index: &mut Index) -> Verdict {
    let (namespace, mut binding) = (&request.namespace, request.object.clone());
    let pod = index.pod(namespace, binding["metadata"]["name"].text());
    let ticket = pod.filter(|_| request.dry_run != Some(true)).map(|pod| Ticket::Bound(pod.uid));
    // An earlier try must not count against this one.
    ticket.into_iter().for_each(|ticket| index.claims.redeem(ticket));
    match bind(index, namespace, &binding, settings.enable_pod_topology_scheduler_webhook) {
        Err(Unbound::NotSeen(what)) => {
            Verdict::deny(format!("mainstay has not seen this {what} yet; try again")).provisionally()
        }
        _ if !index.synced => {
            Verdict::deny("mainstay has not finished listing pools; try again").provisionally()
        }
        // A pod that has just got its address may be counted twice for a moment.
        Err(Unbound::NoAddress(why)) => Verdict::deny(why).provisionally(),
        Ok(placement) => {
            edits::annotate(&mut binding, &placement);
            let Placement { claims, .. } = placement;
            if let Some(ticket) = ticket.filter(|_| !claims.is_empty()) {
                index.claims.reserve(ticket, claims, Instant::now() + TICKET_LIFE);
            }
            Verdict { mutated: Some(binding), ..Verdict::default() }
        }
    }
}
