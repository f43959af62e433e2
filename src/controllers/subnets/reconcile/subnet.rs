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
        cce::{
            cloud::{Cloud, Described},
            mirror,
        },
        context::Context,
        kinds::SUBNET,
        status::subnet_transition,
    },
    k8s::{controller::Action, error::ApiError},
};

pub async fn reconcile(id: ObjectId, context: Arc<Context>) -> Result<Action, ApiError> {
    let name = id.name();
    let known = {
        let index = context.shared.index.lock();
        index.subnet(name).cloned().zip(index.subnet_status(name))
    };
    let Some((object, mut status)) = known else {
        context.metrics.set_subnet(name, None);
        if let Some(cloud) = &context.cloud {
            create_or_retire(&context, cloud, name).await?;
        }
        return Ok(Action::await_change());
    };
    let mut outcome = Ok(Action::await_change());
    if let Some(cloud) = &context.cloud {
        match cloud.describe(if object.spec.id.is_empty() { name } else { &object.spec.id }).await {
            Ok(found) => {
                if let Some(patch) = found.as_ref().and_then(|found| missing_fields(&object, found)) {
                    context.api(&SUBNET, "").patch(name, &patch).await?;
                    return Ok(Action::await_change());
                }
                status = cloud_status(&object, found.as_ref(), status.cidr);
            }
            // What was last known stands.
            Err(error) => {
                if status.reason == "NotDescribed" {
                    status.message = format!("({error})");
                }
                outcome = Err(error);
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
    // CCE may be using its own copy, which must not be overwritten with blanks.
    let is_described = status.reason != "NotDescribed" && !object.spec.availability_zone.is_empty();
    if context.shared.settings.cni.reads_mirrors && is_described {
        mirror::subnet(&context, name, &object.spec, &status).await?;
    }
    outcome
}

/// Creates a Subnet that a PodSubnetTopologySpread names. If none does, disables what CCE has of it.
async fn create_or_retire(context: &Context, cloud: &Cloud, name: &str) -> Result<(), ApiError> {
    let exclusive = {
        let index = context.shared.index.lock();
        let lists_addresses = |id: ObjectId| {
            Some(index.spread(id.namespace(), id.name())?.object.spec.subnets.get(name)?.has_address_lists())
        };
        index.spreads_naming(name).filter_map(lists_addresses).max()
    };
    let Some(exclusive) = exclusive.filter(|_| is_subdomain(name)) else {
        return mirror::retire_subnet(context, name).await;
    };
    // If the cloud fails, the new Subnet's status will say why.
    let spec = cloud.describe(name).await.ok().flatten().as_ref().map(described_spec).unwrap_or_default();
    let (was_exclusive, disabled) = mirror::subnet_switches(context, name);
    let spec = SubnetSpec { id: name.into(), exclusive: exclusive || was_exclusive, disabled, ..spec };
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

fn cloud_status(object: &Subnet, found: Option<&Described>, cidr: String) -> SubnetStatus {
    let free = found.and_then(|found| found.available_ip).unwrap_or(0).max(0);
    let reason = match found {
        _ if object.spec.disabled => "Disabled",
        None => "NoSuchObject",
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
