//! Mutates and validates `clusters.provisioning.cattle.io`, on upstream's paths.

mod directories;
mod identity;
mod placement;
mod references;
mod scheduling;

use std::sync::Arc;

use serde_json::Value;
use tokio::sync::watch;

use super::{
    Shared,
    cache::{CLUSTER, State},
    pod_security,
    pod_security::{Fault, Spec},
};
use crate::{
    api::field_error::FieldErrors,
    util::json::Json,
    webhook::{
        Entries, Hook, Hooks, Route,
        configuration::{Webhook, rule, webhook},
        finalizing::not_finalizing,
        fixed,
        review::{AdmissionRequest, Answers, Operation, Verdict},
    },
};

const AGENTS: [&str; 2] =
    ["spec.clusterAgentDeploymentCustomization", "spec.fleetAgentDeploymentCustomization"];

pub fn all(shared: &Arc<Shared>) -> Hooks {
    let hook = |(name, path, mutating)| -> Arc<dyn Hook> {
        Arc::new(ClusterHook { route: Route { name, path, mutating }, shared: shared.clone() })
    };
    [
        ("rancher-mutate", "/v1/webhook/mutation/clusters.provisioning.cattle.io", true),
        ("rancher-validate", "/v1/webhook/validation/clusters.provisioning.cattle.io", false),
    ]
    .map(hook)
    .into()
}

struct ClusterHook {
    route: Route,
    shared: Arc<Shared>,
}

impl Hook for ClusterHook {
    fn route(&self) -> Route {
        self.route
    }

    fn entries(&self) -> Entries {
        fixed(vec![entry(if self.route.mutating {
            &["CREATE", "UPDATE"]
        } else {
            &["CREATE", "UPDATE", "DELETE"]
        })])
    }

    fn admit(&self, request: &AdmissionRequest, answers: Answers) -> Verdict {
        let cache = self.shared.state.lock();
        let review = Review::new(request, &cache, answers);
        if self.route.mutating { mutate(review) } else { validate(review) }
    }

    fn cache_changes(&self) -> Option<watch::Receiver<()>> {
        Some(self.shared.changed.subscribe())
    }
}

fn entry(operations: &[&str]) -> Webhook {
    let rules = operations.iter().map(|operation| rule(operation, CLUSTER.kind.0, &["clusters"]));
    Webhook {
        failure_policy: Some("Fail".into()),
        timeout_seconds: Some(10),
        match_conditions: Some(vec![not_finalizing()]),
        ..webhook("clusters.rancher.mainstay.dev", rules)
    }
}

/// One request as the rules see it, and what they have found. On a create, `old` is null.
struct Review<'a> {
    request: &'a AdmissionRequest,
    cache: &'a State,
    answers: Answers<'a>,
    new: &'a Value,
    old: &'a Value,
    is_create: bool,
    errors: FieldErrors,
    verdict: Verdict,
}

impl<'a> Review<'a> {
    fn new(request: &'a AdmissionRequest, cache: &'a State, answers: Answers<'a>) -> Self {
        let is_create = request.operation == Operation::Create;
        let old = if is_create { &Value::Null } else { &request.old_object };
        Self {
            request,
            cache,
            answers,
            new: &request.object,
            old,
            is_create,
            errors: FieldErrors::default(),
            verdict: Verdict::default(),
        }
    }

    /// The new and old values at a dotted path.
    fn both(&self, path: &str) -> (&'a Value, &'a Value) {
        let [new, old] =
            [self.new, self.old].map(|object| path.split('.').fold(object, |value, key| &value[key]));
        (new, old)
    }

    /// The new value, if it is there and differs from the old. What is already stored is not judged again.
    fn changed(&self, path: &str) -> Option<&'a Value> {
        let (new, old) = self.both(path);
        Some(new).filter(|new| !new.is_null() && *new != old)
    }

    fn is_local(&self) -> bool {
        self.new["metadata"]["name"] == "local"
    }

    fn has_rke(&self) -> (bool, bool) {
        let (new, old) = self.both("spec.rkeConfig");
        (new.is_object(), old.is_object())
    }

    /// For an object that a watch may be about to deliver.
    fn missing(&mut self, path: &str, message: impl std::fmt::Display) {
        self.errors.add(path, message);
        self.verdict.provisional = true;
    }

    fn fault(&mut self, fault: Fault) {
        self.errors.add(&fault.field, fault.message);
        self.verdict.provisional |= fault.provisional;
    }

    fn finish(self) -> Verdict {
        Verdict { denial: Verdict::unless(&self.errors).denial, ..self.verdict }
    }
}

/// Rancher's own way past its webhook, for when a rule is in the way of a repair.
fn is_exempt(request: &AdmissionRequest) -> bool {
    let user = &request.user_info;
    request.group_kind() != CLUSTER.kind
        || (user.username == "system:serviceaccount:cattle-system:rancher-webhook-sudo"
            && user.groups.iter().any(|group| group == "system:masters"))
}

fn unsynced() -> Verdict {
    Verdict::deny("mainstay has not finished listing Rancher's objects; try again").provisionally()
}

fn mutate(mut review: Review) -> Verdict {
    let request = review.request;
    if is_exempt(request) || !request.object.is_object() || request.is_finalizing() {
        return Verdict::default();
    } else if !review.cache.synced {
        return unsynced();
    }
    let mut cluster = request.object.clone();
    if review.is_create && cluster["metadata"]["annotations"].get(identity::NO_CREATOR).is_none() {
        cluster
            .set(&["metadata", "annotations", identity::CREATOR], request.user_info.username.as_str().into());
    }
    if pod_security::applies(&cluster) && !pod_security::is_too_old(&cluster) {
        match review
            .cache
            .pod_security_file(&request.namespace, &Spec::of(&cluster))
            .and_then(|file| pod_security::mount(&mut cluster, review.old, file.as_ref()))
        {
            Ok(warning) => review.verdict.warnings.extend(warning),
            Err(fault) => review.fault(fault),
        }
    }
    if !review.is_local()
        && cluster["metadata"]["annotations"]["provisioning.cattle.io/allow-dynamic-schema-drop"] != "true"
    {
        restore_dynamic_schemas(&mut cluster, review.old);
    }
    Verdict { mutated: Some(cluster), ..review.finish() }
}

/// Tools that do not know this field drop it, which would replace every machine of the pool.
fn restore_dynamic_schemas(cluster: &mut Value, old: &Value) {
    let pools = old["spec"]["rkeConfig"]["machinePools"].items().iter();
    let schemas: std::collections::HashMap<&str, &str> =
        pools.map(|pool| (pool["name"].text(), pool["dynamicSchemaSpec"].text())).collect();
    for pool in cluster
        .items_mut("/spec/rkeConfig/machinePools")
        .iter_mut()
        .filter(|pool| pool["dynamicSchemaSpec"].text().is_empty())
    {
        if let Some(schema) = schemas.get(pool["name"].text()).filter(|schema| !schema.is_empty()) {
            pool.set(&["dynamicSchemaSpec"], (*schema).into());
        }
    }
}

fn validate(mut review: Review) -> Verdict {
    let request = review.request;
    match request.operation {
        _ if is_exempt(request) => {}
        Operation::Delete => review.errors.check(
            review.old["metadata"]["name"] != "local",
            "metadata.name",
            "the local cluster cannot be deleted",
        ),
        _ if request.is_finalizing() => {}
        _ if !review.cache.synced => return unsynced(),
        _ => {
            for check in [
                identity::check,
                placement::check,
                references::check,
                directories::check,
                scheduling::check,
                check_pod_security,
            ] {
                check(&mut review);
            }
        }
    }
    review.finish()
}

fn check_pod_security(review: &mut Review) {
    if pod_security::applies(review.new) {
        match review.cache.pod_security_file(&review.request.namespace, &Spec::of(review.new)) {
            Ok(file) => pod_security::check_mounted(review.new, file.as_ref())
                .into_iter()
                .for_each(|fault| review.fault(fault)),
            Err(fault) => review.fault(fault),
        }
    }
}
