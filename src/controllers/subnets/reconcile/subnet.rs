//! A Subnet's status and, with CCE, the Subnet itself.

use kube::Resource;
use serde_json::{Value, json};

use super::Context;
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
        kinds::SUBNET,
        status::subnet_transition,
        work_queue::users,
    },
    k8s::error::ApiError,
};

impl Context {
    pub(super) async fn reconcile_subnet(&self, name: &str) -> Result<(), ApiError> {
        let known = {
            let index = self.shared.index.lock();
            index.subnet(name).cloned().zip(index.subnet_status(name))
        };
        let Some((object, mut status)) = known else {
            self.metrics.set_subnet(name, None);
            return if let Some(cloud) = &self.cloud {
                self.create_subnet(cloud, name).await
            } else {
                Ok(())
            };
        };
        let mut described = Ok(());
        if let Some(cloud) = &self.cloud {
            match cloud.describe(if object.spec.id.is_empty() { name } else { &object.spec.id }).await {
                Ok(found) => {
                    if let Some(patch) = found.as_ref().and_then(|found| missing_fields(&object, found)) {
                        return self.api(&SUBNET, "").patch(name, &patch).await.map(drop);
                    }
                    status = cloud_status(&object, found.as_ref(), status.cidr);
                }
                // What was last known stands.
                Err(error) => {
                    if status.reason == "NotDescribed" {
                        status.message = format!("({error})");
                    }
                    described = Err(error);
                }
            }
        }
        self.metrics.set_subnet(name, Some(&status));
        if object.status.as_ref() != Some(&status) {
            self.write_status(&SUBNET, &*object, &status).await?;
            subnet_transition(object.status.as_ref(), &status)
                .into_iter()
                .for_each(|event| self.events.publish(&object.object_ref(&()), event));
        }
        // CCE may be using its own copy, which must not be overwritten with blanks.
        if self.cloud.is_some()
            && status.reason != "NotDescribed"
            && !object.spec.availability_zone.is_empty()
        {
            mirror::subnet(self, name, &object.spec, &status).await?;
        }
        described
    }

    async fn create_subnet(&self, cloud: &Cloud, name: &str) -> Result<(), ApiError> {
        let exclusive = {
            let index = self.shared.index.lock();
            let lists_addresses = |id: ObjectId| {
                Some(
                    index
                        .spread(id.namespace(), id.name())?
                        .object
                        .spec
                        .subnets
                        .get(name)?
                        .has_address_lists(),
                )
            };
            users(&index, name).filter_map(lists_addresses).max()
        };
        let Some(exclusive) = exclusive.filter(|_| is_subdomain(name)) else {
            return mirror::retire_subnet(self, name).await;
        };
        // If the cloud fails, the new Subnet's status will say why.
        let spec = cloud.describe(name).await.ok().flatten().as_ref().map(described_spec).unwrap_or_default();
        let (was_exclusive, disabled) = mirror::subnet_switches(self, name);
        let spec = SubnetSpec { id: name.into(), exclusive: exclusive || was_exclusive, disabled, ..spec };
        self.api(&SUBNET, "").create(&json!(Subnet::new(name, spec))).await.map(drop)
    }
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
