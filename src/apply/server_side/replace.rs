//! When an object may be deleted and created again, to change a field that is immutable.

use serde_json::Value;

use crate::{
    apply::{
        kinds::{holds_data, is_disposable},
        request::ApplyRequest,
    },
    k8s::{
        dynamic_api::DynamicApi,
        error::{ApiError, Class},
    },
    util::json::Json,
};

/// Succeeds if replacing is allowed and would work; otherwise returns why the manifest is refused.
///
/// Servers word "immutable" in many ways. What it means is that an update is refused while
/// creating the same object would not be, and a dry run tells that.
pub async fn check(
    objects: &DynamicApi,
    request: &ApplyRequest,
    live: &Value,
    mut desired: Value,
    refusal: ApiError,
) -> Result<(), ApiError> {
    let kind = request.manifest.id.group_kind();
    if kind == ("", "Service") {
        omit_own_allocations(&mut desired, live);
    }
    let created = live["metadata"]["creationTimestamp"].text().parse::<jiff::Timestamp>().ok();
    let may_replace =
        request.manifest.replace || request.manifest.replace_since.is_some_and(|time| created >= Some(time));
    let advice = match objects.clone().dry_run(true).create(&desired).await {
        Err(error) if matches!(error.class, Class::Unavailable | Class::ServerFault) => return Err(error),
        Err(error) if error.class != Class::AlreadyExists => return Err(refusal),
        _ if holds_data(kind) => "mainstay never replaces this kind, as it holds data",
        _ if is_disposable(kind) || (may_replace && request.policy.new_manifest) => {
            return Ok(());
        }
        // Someone may have grown a database's disk, and undoing that must not cost the database.
        _ if !request.policy.new_manifest => {
            "a repair never deletes this kind; change the release, or delete the object yourself"
        }
        _ => "annotate the manifest mainstay.dev/replace=true to delete and recreate the object",
    };
    Err(refusal.with_advice(advice))
}

/// The ports and address that a Service holds are free once it is deleted, but not in a dry run.
fn omit_own_allocations(desired: &mut Value, live: &Value) {
    for port in desired.items_mut("/spec/ports") {
        if live["spec"]["ports"].items().iter().any(|held| held["nodePort"] == port["nodePort"]) {
            port.remove_at("", "nodePort");
        }
    }
    if desired["spec"]["clusterIP"] == live["spec"]["clusterIP"] {
        desired.remove_at("/spec", "clusterIP");
        desired.remove_at("/spec", "clusterIPs");
    }
}
