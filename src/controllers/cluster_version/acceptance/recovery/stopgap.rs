//! What to repair to while neither the inventory nor its release can be read: the labelled objects, as they are.

use std::{collections::HashSet, future::ready, sync::Arc};

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::Value;

use super::survey::may_pass;
use crate::{
    api::{
        condition::wall_clock,
        object_id::{JOB, ObjectId, split_api_version},
    },
    apply::{
        kinds::holds_data,
        managed_fields::{field_set::FieldSet, ownership::Ownership, rules},
    },
    controllers::cluster_version::{
        context::Context,
        inventory::{Findings, Inventory, Release, found_copy::FoundCopy},
        labelled,
    },
    k8s::error::ApiError,
    manifest::{Document, Intent, Manifest, Stage},
    util::{backoff::Backoff, json::Json},
};

const RETRY: Backoff = Backoff::new(1000, 30);

/// It never becomes the inventory, so nothing is pruned by it.
pub async fn find(
    context: Arc<Context>,
    owner: OwnerReference,
    serial: u64,
    unheld: Option<HashSet<ObjectId>>,
) -> Option<Inventory> {
    let mut failures = 0;
    let found = loop {
        let error = match release(&context, &owner, serial, unheld.as_ref()).await {
            Ok(found) => break found?,
            Err(error) => error,
        };
        tracing::warn!(%error, "cannot read the release's objects yet");
        failures += 1;
        tokio::time::sleep(RETRY.wait(failures, error.retry_after)).await;
    };
    Some(Inventory::accept(None, found, &[], &Findings::default(), wall_clock()).in_force())
}

/// The objects as they were first found after the rollout with this serial. `unheld` is what the release had let
/// go, if that is known.
pub async fn release(
    context: &Context,
    owner: &OwnerReference,
    serial: u64,
    unheld: Option<&HashSet<ObjectId>>,
) -> Result<Option<Release>, ApiError> {
    let copy = FoundCopy::new(owner.clone(), serial);
    if let Some(manifests) = copy.load(context).await? {
        return Ok(Some(Release::of(manifests)));
    }
    let manifests = read_live(context, &owner.name, unheld).await?;
    if manifests.is_empty() {
        return Ok(None);
    }
    // Repair matters more than the copy.
    if let Err(error) = copy.save(context, manifests.clone()).await {
        tracing::warn!(%error, "cannot store the objects as they were found; a restart will read them anew");
    }
    Ok(Some(Release::of(manifests)))
}

async fn read_live(
    context: &Context,
    name: &str,
    unheld: Option<&HashSet<ObjectId>>,
) -> Result<Vec<Arc<Manifest>>, ApiError> {
    // Pruning keeps what holds data, and whoever deletes that afterwards must not get it back.
    let may_be_let_go =
        |id: &ObjectId| unheld.map_or(holds_data(id.group_kind()), |unheld| unheld.contains(id));
    let mapper = context.discovery.refresh().await?;
    // `managedFields` names the fields as they are in the version that was applied.
    let locate = |id: ObjectId, object: &Value| {
        let ownership = Ownership::of(object);
        let resource = mapper.find(id.group_kind(), split_api_version(ownership.applied_as()?).1)?;
        (!id.is(JOB) && !may_be_let_go(&id)).then_some((id, resource))
    };
    let labelled: Vec<_> =
        labelled::objects(&context.client, &mapper, name, locate).await?.0.into_iter().flatten().collect();
    let reads = stream::iter(labelled).map(|(id, resource)| async move {
        match context.client.api(&resource, id.namespace()).get(id.name()).await {
            Err(error) if may_pass(&id, &error) => Err(error),
            live => Ok(live.ok().flatten().and_then(|live| as_found(&id, &live)).map(Arc::new)),
        }
    });
    let reads = reads.buffer_unordered(context.settings.concurrency.into());
    reads.try_filter_map(|found| ready(Ok(found))).try_collect().await
}

/// With no manifest, an edit cannot be told from an addition. So it states both, and a repair removes neither.
fn as_found(id: &ObjectId, live: &Value) -> Option<Manifest> {
    let ownership = Ownership::of(live);
    let shape = ownership.shape();
    let stating = |fields: &FieldSet| {
        let mut object = fields.extract(live, &shape);
        for path in [&["apiVersion"][..], &["kind"], &["metadata", "name"], &["metadata", "namespace"]] {
            object.set(path, live.at(path).clone());
        }
        object
    };
    let mut fields = ownership.ours().clone();
    for path in rules::unwanted(id.group_kind(), &stating(&fields), live, &ownership) {
        fields.insert(&path, shape.at(&path));
    }
    let object = stating(&fields);
    let checked =
        Manifest::new(&"the live object".into(), Stage::Last, Document { line: 1, value: object.clone() });
    let is_held = |manifest: &Manifest| {
        manifest.intent == Intent::Hold && live["metadata"]["deletionTimestamp"].is_null()
    };
    let mut found = checked.ok().filter(is_held)?.as_found(&object, None);
    fields.add(&left_to_others(live, &ownership));
    found.on_creation =
        Some(stating(&fields)).filter(|whole| *whole != object).map(|whole| whole.to_string().into());
    Some(found)
}

/// What the lost manifest may have stated, but this one must not, since the next would remove it. A controller puts
/// back its own part, and a token that it made must not outlive its Secret.
fn left_to_others(live: &Value, ownership: &Ownership) -> FieldSet {
    let is_lifecycle =
        |path: &[&str]| matches!(path, ["metadata", "finalizers" | "ownerReferences"] | ["status"]);
    let by_hand = ownership.interactive();
    let mut fields = by_hand.minus(&by_hand.matching(&is_lifecycle));
    // An autoscaler may have the count, and the server records no manager for a scale to zero.
    if live["spec"]["replicas"].is_number() {
        fields.insert(&["f:spec", "f:replicas"], &FieldSet::default());
    }
    fields
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn it_states_what_mainstay_wrote_and_what_a_repair_would_remove() {
        let (ours, both) = (json!({"ours": "MQ=="}), json!({"ours": "MQ==", "theirs": "Mg=="}));
        for (kind, manager, expected, on_creation) in [
            ("ConfigMap", "kubectl-edit", &both, None),
            ("ConfigMap", "injector", &ours, None),
            // A key that a manifest has stated goes when the next one drops it.
            ("Secret", "kubectl-edit", &ours, Some(&both)),
            ("Secret", "kube-controller-manager", &ours, None),
        ] {
            let entry = |manager: &str, operation: &str, key: &str| json!({"manager": manager, "operation": operation, "fieldsV1": {"f:data": {key: {}}}});
            let entries = [entry("mainstay", "Apply", "f:ours"), entry(manager, "Update", "f:theirs")];
            let metadata = json!({"name": "a", "namespace": "shop", "managedFields": entries});
            let mut live = json!({"apiVersion": "v1", "kind": kind, "metadata": metadata, "data": {"ours": "MQ==", "theirs": "Mg=="}});
            let id = ObjectId::of(("", kind), &live);
            let found = as_found(&id, &live).unwrap();
            assert_eq!((&found.id, &found.object()["data"]), (&id, expected), "{kind}, {manager}");
            let created = found.on_creation.map(|text| text.parse::<Value>().unwrap()["data"].take());
            assert_eq!(created.as_ref(), on_creation, "{kind}, {manager}");
            live.set(&["metadata", "deletionTimestamp"], "2026-01-01T00:00:00Z".into());
            assert!(as_found(&id, &live).is_none());
        }
    }
}
