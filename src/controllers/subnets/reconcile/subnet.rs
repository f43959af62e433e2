//! A Subnet's status and, with CCE, the Subnet itself.

use std::sync::Arc;

use kube::Resource;
use serde_json::{Value, json};

use crate::{
    api::{
        names::is_subdomain,
        object_id::ObjectId,
        subnet::{Subnet, SubnetSpec, SubnetStatus},
    },
    controllers::subnets::{
        cce::{cloud::Described, mirror, mirror::Theirs},
        context::Context,
        kinds::SUBNET,
        status::subnet_transition,
        validation::needs_exclusive,
    },
    k8s::{
        controller::Action,
        error::{ApiError, Class},
    },
};

pub async fn reconcile(id: ObjectId, context: Arc<Context>) -> Result<Action, ApiError> {
    let (name, is_in_cloud) = (id.name(), context.shared.settings.cni.discovers_subnets());
    let known = {
        let index = context.shared.index.lock();
        index.subnet(name).cloned().zip(index.subnet_status(name))
    };
    let Some((object, mut status)) = known else {
        context.metrics.set_subnet(name, None);
        if is_in_cloud {
            create_if_named(&context, name).await?;
        }
        return Ok(Action::await_change());
    };
    let mut outcome = Ok(Action::await_change());
    if is_in_cloud {
        match describe(&context, name, &object.spec.id).await {
            Ok(found) => {
                if let Some(patch) = found.as_ref().and_then(|found| missing_fields(&object, found)) {
                    context.api(&SUBNET, "").patch(name, &patch).await?;
                    return Ok(Action::await_change());
                }
                let theirs = Theirs::find(&context.shared.index.lock(), name);
                status = cloud_status(&object, found.as_ref(), theirs, status.cidr);
            }
            // What was last known stands.
            Err(error) => {
                if status.reason == "NotDescribed" {
                    status.message = format!("({error})");
                }
                // The watch tells when the driver has made its Subnet.
                if context.cloud.is_some() {
                    outcome = Err(error);
                }
            }
        }
    }
    context.metrics.set_subnet(name, Some(&status));
    if object.status.as_ref() != Some(&status) {
        context.write_status(&SUBNET, &*object, &status).await?;
        if let Some(event) = subnet_transition(object.status.as_ref(), &status) {
            context.events.publish(&object.object_ref(&()), event);
        }
    }
    let is_described = !matches!(&*status.reason, "NotDescribed" | "NoSuchObject")
        && !object.spec.availability_zone.is_empty();
    if context.shared.settings.cni.reads_mirrors && is_described {
        mirror::subnet(&context, name, &object.spec, status.available_ip_num).await?;
    }
    outcome
}

/// From the cloud if mainstay has keys, and else from the driver. `None` if the cloud has no such subnet.
async fn describe(context: &Context, name: &str, id: &str) -> Result<Option<Described>, ApiError> {
    if let Some(cloud) = &context.cloud {
        return cloud.describe(if id.is_empty() { name } else { id }).await;
    }
    let theirs = Theirs::find(&context.shared.index.lock(), name);
    let theirs = theirs.ok_or(ApiError::new(Class::NotFound, "CCE's driver has no Subnet of this name"))?;
    Ok(Some(theirs.described()))
}

/// Creates a Subnet that a PodSubnetTopologySpread names.
async fn create_if_named(context: &Context, name: &str) -> Result<(), ApiError> {
    let exclusive = {
        let index = context.shared.index.lock();
        let is_wanted = |id: ObjectId| {
            let spec = &index.spread(id.namespace(), id.name())?.object.spec;
            Some(needs_exclusive(spec.strategy_of(spec.subnets.get(name)?), index.driver()))
        };
        let was_exclusive = Theirs::find(&index, name).is_some_and(|theirs| theirs.is_exclusive());
        index.spreads_naming(name).filter_map(is_wanted).max().map(|is_wanted| is_wanted || was_exclusive)
    };
    let Some(exclusive) = exclusive.filter(|_| is_subdomain(name)) else { return Ok(()) };
    // If that fails, the new Subnet's status will say why.
    let spec =
        describe(context, name, "").await.ok().flatten().as_ref().map(described_spec).unwrap_or_default();
    let spec = SubnetSpec { id: name.into(), exclusive, ..spec };
    context.api(&SUBNET, "").create(&json!(Subnet::new(name, spec))).await.map(drop)
}

fn described_spec(found: &Described) -> SubnetSpec {
    let Described { name, zone_name, cidr, ipv6_cidr, vpc_id, .. } = found.clone();
    let [name, availability_zone, cidr, ipv6_cidr, vpc_id] =
        [name, zone_name, cidr, ipv6_cidr, vpc_id].map(Option::unwrap_or_default);
    SubnetSpec { name, availability_zone, cidr, ipv6_cidr, vpc_id, ..SubnetSpec::default() }
}

/// A patch that fills in what the spec leaves empty. It never changes what someone wrote.
fn missing_fields(object: &Subnet, found: &Described) -> Option<Value> {
    let (stated, Value::Object(mut fields)) = (json!(object.spec), json!(described_spec(found))) else {
        return None;
    };
    fields.retain(|field, _| stated.get(field).is_none());
    (!fields.is_empty())
        .then(|| json!({"metadata": {"resourceVersion": object.metadata.resource_version}, "spec": fields}))
}

fn cloud_status(
    object: &Subnet,
    found: Option<&Described>,
    theirs: Option<Theirs>,
    cidr: String,
) -> SubnetStatus {
    let free = found.and_then(|found| found.available_ip).unwrap_or(0);
    let free = free.saturating_sub(object.spec.reserved.unwrap_or(0).max(0)).max(0);
    let reason = match found {
        _ if object.spec.disabled => "Disabled",
        None => "NoSuchObject",
        Some(_) if theirs.is_some_and(|theirs| theirs.is_disabled()) => "PoolDisabled",
        Some(_) if object.spec.availability_zone.is_empty() => "NoZone",
        Some(_) => "",
    };
    SubnetStatus {
        enable: reason.is_empty(),
        reason: reason.into(),
        message: String::new(),
        cidr,
        available_ip_num: free,
        has_no_more_ip: free == 0,
    }
}
