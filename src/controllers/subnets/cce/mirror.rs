//! Copies Subnets and PodSubnetTopologySpreads into `cce.io`, where CCE's IPAM reads them.

use std::sync::Arc;

use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

use crate::{
    api::{
        FIELD_MANAGER,
        spread::{PodSubnetTopologySpread, SpreadStatus},
        subnet::{SubnetSpec, SubnetStatus},
    },
    controllers::subnets::{
        cni::WatchedKind,
        context::Context,
        kinds::{CCE_SPREAD, CCE_SUBNET},
        records::Record,
    },
    k8s::error::{ApiError, Class},
    util::json::Json,
};

/// The only namespace whose Subnets CCE reads.
const SUBNET_NAMESPACE: &str = "default";
const RETIRED: &str = "Deleted";

fn stored(context: &Context, source: &WatchedKind, namespace: &str, name: &str) -> Option<Arc<Value>> {
    if let Record::Mirror(object) = context.shared.index.lock().get(source, namespace, name)? {
        Some(object.clone())
    } else {
        None
    }
}

/// Creates the object, or replaces the body of the stored one. Returns what is then stored.
async fn put(
    context: &Context,
    source: &WatchedKind,
    live: Option<&Value>,
    mut object: Value,
) -> Result<Value, ApiError> {
    object.set(&["apiVersion"], "cce.io/v1alpha1".into());
    object.set(&["kind"], source.kind.1.into());
    let objects = context.api(source, object["metadata"]["namespace"].text());
    let written = match live {
        None => objects.create(&object).await,
        Some(live) => {
            object.set(&["metadata"], live["metadata"].clone());
            objects.update(live["metadata"]["name"].text(), &object).await
        }
    };
    written.map_err(|error| {
        if error.class == Class::NotFound {
            error.with_advice("are CCE's cce.io CRDs installed?")
        } else {
            error
        }
    })
}

/// Whether an administrator had made CCE's own Subnet exclusive, and whether they had disabled it.
pub fn subnet_switches(context: &Context, name: &str) -> (bool, bool) {
    stored(context, &CCE_SUBNET, SUBNET_NAMESPACE, name).map_or((false, false), |live| {
        let status = &live["status"];
        (
            live["spec"]["exclusive"] == true,
            status["enable"] != true && !matches!(status["reason"].text(), "NoSuchObject" | RETIRED),
        )
    })
}

/// Disables the copy of a deleted Subnet, whose count nothing refreshes any more.
pub async fn retire_subnet(context: &Context, name: &str) -> Result<(), ApiError> {
    let live = stored(context, &CCE_SUBNET, SUBNET_NAMESPACE, name);
    if live.is_some_and(|live| live["status"]["source"] == FIELD_MANAGER && live["status"]["enable"] == true)
    {
        context
            .api(&CCE_SUBNET, SUBNET_NAMESPACE)
            .patch(name, &json!({"status": {"enable": false, "reason": RETIRED}}))
            .await?;
    }
    Ok(())
}

pub async fn subnet(
    context: &Context,
    name: &str,
    spec: &SubnetSpec,
    status: &SubnetStatus,
) -> Result<(), ApiError> {
    let id = if spec.id.is_empty() { name } else { &spec.id };
    let object = json!({
        "metadata": {"namespace": SUBNET_NAMESPACE, "name": name},
        "spec": {"id": id, "name": spec.name, "availabilityZone": spec.availability_zone, "cidr": spec.cidr, "exclusive": spec.exclusive},
        "status": {"source": FIELD_MANAGER, "enable": status.enable, "reason": status.reason, "availableIPNum": status.available_ip_num, "hasNoMoreIP": status.has_no_more_ip},
    });
    let live = stored(context, &CCE_SUBNET, SUBNET_NAMESPACE, name);
    if live.as_ref().is_none_or(|live| live["spec"] != object["spec"] || live["status"] != object["status"]) {
        put(context, &CCE_SUBNET, live.as_deref(), object).await?;
    }
    Ok(())
}

pub async fn spread(
    context: &Context,
    ours: &PodSubnetTopologySpread,
    status: &SpreadStatus,
) -> Result<(), ApiError> {
    let (namespace, name) = (ours.namespace().unwrap_or_default(), ours.name_any());
    let (spec, status) = (spread_spec(ours), spread_status(status));
    let live = stored(context, &CCE_SPREAD, &namespace, &name);
    let is_owner =
        |owner: &Value| owner["apiVersion"].text().starts_with("mainstay.dev/") && owner["name"] == name;
    let live = match live.as_deref() {
        Some(live) if !live["metadata"]["ownerReferences"].items().iter().any(is_owner) => {
            return Err(ApiError::new(
                Class::Denied,
                "A cce.io PodSubnetTopologySpread of this name is not mainstay's; delete it to switch over",
            ));
        }
        Some(live) if live["spec"] == spec => live.clone(),
        live => {
            let metadata = json!({"namespace": namespace, "name": name, "ownerReferences": [ours.controller_owner_ref(&())]});
            put(context, &CCE_SPREAD, live, json!({"metadata": metadata, "spec": spec})).await?
        }
    };
    if live["status"] != status {
        context
            .api(&CCE_SPREAD, &namespace)
            .replace_status(&name, &live["metadata"]["resourceVersion"], &status)
            .await?;
    }
    Ok(())
}

/// With every default spelt out as CCE's own reconciler would, so that neither rewrites it.
fn spread_spec(ours: &PodSubnetTopologySpread) -> Value {
    let mut spec = ours.spec.clone();
    spec.name = ours.name_any();
    for allocation in spec.subnets.values_mut() {
        allocation.kind = allocation.kind().into();
        if allocation.release_strategy.is_empty() {
            allocation.release_strategy = "TTL".into();
        }
    }
    let mut spec = json!(spec);
    let switch = spec.remove_at("", "enableIPAllocationStatus").unwrap_or_default();
    // CCE's own spelling.
    spec.set(&["nableIPAllocationStatus"], switch);
    spec
}

/// The IPAM must still find a full subnet, to give a Fixed pod its address back.
fn spread_status(ours: &SpreadStatus) -> Value {
    let mut status = SpreadStatus { observed_generation: None, conditions: Vec::new(), ..ours.clone() };
    status.available_subnets.extend(status.unavailable_subnets.extract_if(.., |_, subnet| subnet.enable));
    json!(status)
}
