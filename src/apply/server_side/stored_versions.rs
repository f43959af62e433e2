//! Lets a CRD drop a version that objects were once stored in, by rewriting them first.

use futures::TryStreamExt;
use serde_json::{Value, json};

use crate::{
    apply::crd_schema::storage_version,
    k8s::{
        client::Client,
        discovery::Resource,
        dynamic_api::DynamicApi,
        error::{ApiError, Class},
    },
    util::{json::Json, text::printable},
};

const CONCURRENCY: usize = 4;

pub fn is_only_fault(refusal: &ApiError) -> bool {
    refusal.fields.iter().all(|field| field.starts_with("status.storedVersions"))
}

/// Objects can be rewritten only into the live storage version, so the new definition must keep it.
pub fn check(live: &Value, desired: &Value, refusal: ApiError) -> Result<(), ApiError> {
    let storage = storage_version(live);
    if storage["served"] == true
        && desired["spec"]["versions"].items().iter().any(|version| version["name"] == storage["name"])
    {
        return Ok(());
    }
    // A repair would undo a switch that was made by hand.
    let fields = [storage, storage_version(desired)]
        .map(|version| format!("/spec/versions/{}/storage", version["name"].text()));
    Err(refusal.with_advice(&format!(
        "first upgrade to a release that serves both versions and stores the new one, or switch the stored version \
         yourself under an override that has the ignoreFields {}",
        printable(&fields.join(" and "))
    )))
}

pub async fn migrate(client: &Client, crds: &DynamicApi, crd: &Value) -> Result<(), ApiError> {
    let version = storage_version(crd)["name"].text();
    let resource = &Resource::defined_by(crd, version);
    // Even an empty patch is stored anew when the stored version differs.
    let rewrite = |object: Value| async move {
        let objects = client.api(resource, object["metadata"]["namespace"].text());
        match objects.patch(object["metadata"]["name"].text(), &json!({})).await {
            Err(error) if error.class != Class::NotFound => Err(error),
            _ => Ok(()),
        }
    };
    client.api(resource, "").list().try_for_each_concurrent(CONCURRENCY, rewrite).await?;
    let trim = json!([
        {"op": "replace", "path": "/metadata/resourceVersion", "value": crd["metadata"]["resourceVersion"]},
        {"op": "replace", "path": "/status/storedVersions", "value": [version]},
    ]);
    crds.patch_status(crd["metadata"]["name"].text(), &trim).await?;
    tracing::info!(kind = resource.kind, version, "rewrote stored objects");
    Ok(())
}
