//! Copies PodSubnetTopologySpreads into CCE's API group, where its IPAM reads them. The driver's own
//! reconcilers cannot be turned off, so every status there is left to them.

use std::sync::Arc;

use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

use super::{cloud::Described, dialect};
use crate::{
    api::{
        object_id::ObjectId,
        spread::{PodSubnetTopologySpread, SpreadSpec},
        subnet::SubnetSpec,
    },
    controllers::subnets::{
        SPREAD_ANNOTATION,
        cni::{WatchedKind, cce, cce::Driver},
        context::Context,
        index::Index,
        records::Record,
    },
    k8s::{
        dynamic_api::DynamicApi,
        error::{ApiError, Class},
        selector::Selector,
    },
    util::json::{Json, without_members},
};

/// On one of CCE's own PodSubnetTopologySpreads, lets mainstay's of the same name take it over in place.
const ADOPT: &str = "mainstay.dev/adopt";
const OWNER_LABEL: &str = "cce.baidubce.com/owner-by-reference";

/// Where the driver has one kind of object.
struct Place {
    driver: Driver,
    api: DynamicApi,
    /// The start of an object: its API version, kind and metadata.
    head: Value,
    live: Option<Arc<Value>>,
}

impl Place {
    fn of(context: &Context, kind: &WatchedKind, namespace: &str, name: &str) -> Self {
        let index = context.shared.index.lock();
        let driver = index.driver();
        let resource = kind.fallback().filter(|_| driver == Driver::V1).unwrap_or(kind.resource());
        let head = json!({
            "apiVersion": format!("{}/{}", resource.group, resource.version),
            "kind": resource.kind,
            "metadata": {"namespace": namespace, "name": name},
        });
        Self {
            driver,
            api: context.client.api(&resource, namespace),
            head,
            live: stored(&index, kind, namespace, name),
        }
    }

    async fn create(&self, body: Value) -> Result<(), ApiError> {
        let mut object = self.head.clone();
        json_patch::merge(&mut object, &body);
        match self.api.create(&object).await {
            Err(error) if error.class == Class::NotFound => {
                Err(error.with_advice("are the CRDs of CCE's driver installed?"))
            }
            other => other.map(drop),
        }
    }
}

fn stored(index: &Index, kind: &WatchedKind, namespace: &str, name: &str) -> Option<Arc<Value>> {
    if let Record::Mirror(object) = index.get(kind, namespace, name)? { Some(object.clone()) } else { None }
}

fn subnet_namespace(index: &Index) -> &'static str {
    if index.driver() == Driver::V1 { "default" } else { "" }
}

/// Whether the owner of a copy with this name is mainstay's PodSubnetTopologySpread.
fn is_original(owner: &Value, name: &str) -> bool {
    owner["apiVersion"].text().starts_with("mainstay.dev/") && owner["name"] == name
}

/// Whether it is the driver's own PodSubnetTopologySpread, which has not been handed over.
fn is_drivers(theirs: &Value) -> bool {
    let metadata = &theirs["metadata"];
    !metadata["ownerReferences"].items().iter().any(|owner| is_original(owner, metadata["name"].text()))
}

fn has_drivers(index: &Index, namespace: &str, name: &str) -> bool {
    stored(index, &cce::SPREAD, namespace, name).is_some_and(|theirs| is_drivers(&theirs))
}

/// Whether driver v1's webhook has given the pod one of those.
pub fn is_placed_by_driver(index: &Index, namespace: &str, pod: &Value) -> bool {
    pod["metadata"]["annotations"][SPREAD_ANNOTATION]
        .as_str()
        .is_some_and(|name| has_drivers(index, namespace, name))
}

/// Whether the IPAM would follow one of those for the pod, and not mainstay's, which selects it.
pub fn yields_to_driver(index: &Index, ours: &ObjectId, spec: &SpreadSpec, pod: &Value) -> bool {
    // Driver v2 reads no annotation. It takes the highest priority, and any of those that tie.
    let may_win = |theirs: &Value| {
        theirs["spec"]["priority"].as_i64().unwrap_or(0) >= spec.priority.into()
            && Selector::read(&theirs["spec"]["selector"])
                .is_some_and(|selector| selector.matches(|key| pod["metadata"]["labels"][key].as_str()))
    };
    let is_rival = |(_, record): (&ObjectId, &Record)| matches!(record, Record::Mirror(theirs) if is_drivers(theirs) && may_win(theirs));
    index.backend.reads_mirrors
        && (has_drivers(index, ours.namespace(), ours.name())
            || (index.driver() == Driver::V2 && index.within(&cce::SPREAD, ours.namespace()).any(is_rival)))
}

/// The driver's own Subnet.
pub struct Theirs(Arc<Value>);

impl Theirs {
    pub fn find(index: &Index, name: &str) -> Option<Self> {
        stored(index, &cce::SUBNET, subnet_namespace(index), name).map(Self)
    }

    pub fn is_exclusive(&self) -> bool {
        self.0["spec"]["exclusive"] == true
    }

    /// An administrator disables it by editing its status.
    pub fn is_disabled(&self) -> bool {
        self.0["status"]["enable"] != true && !self.was_disabled_by_mainstay()
    }

    /// mainstay once wrote these reasons, and the driver would never take them back.
    fn was_disabled_by_mainstay(&self) -> bool {
        let status = &self.0["status"];
        status["enable"] != true
            && (status["source"] == "mainstay" || matches!(status["reason"].text(), "Disabled" | "Deleted"))
    }

    /// What the driver has from the cloud.
    pub fn described(&self) -> Described {
        let field = |name: &str| self.0["spec"][name].as_str().map(String::from);
        Described {
            name: field("name"),
            zone_name: field("availabilityZone"),
            cidr: field("cidr"),
            ipv6_cidr: field("ipv6CIDR"),
            vpc_id: field("vpcId"),
            available_ip: self.0["status"]["availableIPNum"].as_i64(),
        }
    }
}

/// Driver v1 makes a Subnet only in a webhook that may be off, and marks only a new one as exclusive.
pub async fn subnet(context: &Context, name: &str, spec: &SubnetSpec, free: i64) -> Result<(), ApiError> {
    let namespace = subnet_namespace(&context.shared.index.lock());
    let place = Place::of(context, &cce::SUBNET, namespace, name);
    let patch = match place.live.clone().map(Theirs) {
        None if place.driver == Driver::V1 => {
            let id = if spec.id.is_empty() { name } else { &spec.id };
            let spec = json!({"id": id, "name": spec.name, "availabilityZone": spec.availability_zone, "cidr": spec.cidr, "exclusive": spec.exclusive});
            let status = json!({"enable": true, "availableIPNum": free, "hasNoMoreIP": free == 0});
            return place.create(json!({"spec": spec, "status": status})).await;
        }
        Some(theirs) if spec.exclusive && !theirs.is_exclusive() => json!({"spec": {"exclusive": true}}),
        Some(theirs) if theirs.was_disabled_by_mainstay() => {
            json!({"status": {"enable": true, "reason": null, "source": null}})
        }
        _ => return Ok(()),
    };
    place.api.patch(name, &patch).await.map(drop)
}

pub async fn spread(context: &Context, ours: &PodSubnetTopologySpread) -> Result<(), ApiError> {
    let (namespace, name) = (ours.namespace().unwrap_or_default(), ours.name_any());
    let place = Place::of(context, &cce::SPREAD, &namespace, &name);
    let refusal = |why: String| ApiError::new(Class::Denied, why);
    let spec = without_disabled(&context.shared.index.lock(), ours);
    let spec = dialect::write(&name, &spec, place.driver).map_err(|why| refusal(why.into()))?;
    let owner = json!(ours.controller_owner_ref(&()));
    let Some(live) = place.live.as_deref() else {
        return place.create(json!({"metadata": {"ownerReferences": [owner]}, "spec": spec})).await;
    };
    let Some(mut object) = revise(live, &spec, owner, place.driver).map_err(refusal)? else { return Ok(()) };
    json_patch::merge(&mut object, &place.head);
    place.api.update(&name, &without_members(&object, Value::is_null)).await.map(drop)
}

/// The IPAM chooses among a zone's subnets by itself. One that keeps addresses stays, for the pods that have them.
fn without_disabled(index: &Index, ours: &PodSubnetTopologySpread) -> SpreadSpec {
    let mut spec = ours.spec.clone();
    spec.subnets.retain(|name, allocation| {
        ours.spec.strategy_of(allocation).keeps_addresses()
            || index.subnet(name).is_none_or(|subnet| !subnet.spec.disabled)
    });
    if spec.subnets.is_empty() { ours.spec.clone() } else { spec }
}

/// The copy as it should be, or `None` if it is. An error says why it is not mainstay's to write.
fn revise(live: &Value, spec: &Value, owner: Value, driver: Driver) -> Result<Option<Value>, String> {
    let (metadata, differences) = (&live["metadata"], dialect::differences(&live["spec"], spec, driver));
    let is_ours = |other: &Value| is_original(other, owner["name"].text());
    let mut owners = metadata["ownerReferences"].items().to_vec();
    if !owners.iter().any(is_ours) {
        let obstacle = if !live.controller_uid().is_empty() {
            Some("it belongs to one of CCE's Tables or cluster-wide spreads".into())
        } else if metadata["labels"].get(OWNER_LABEL).is_some() {
            Some(format!("its label {OWNER_LABEL} ties it to one of CCE's Tables or cluster-wide spreads"))
        } else if !differences.is_empty() {
            Some(format!("it differs in {}", differences.join(", ")))
        } else {
            (metadata["annotations"][ADOPT] != "true")
                .then(|| format!("annotate it with {ADOPT}=true to switch over"))
        };
        if let Some(obstacle) = obstacle {
            return Err(format!("CCE's PodSubnetTopologySpread of this name is not mainstay's; {obstacle}"));
        }
    } else if differences.is_empty() && owners.iter().any(|other| other["uid"] == owner["uid"]) {
        return Ok(None);
    }
    owners.retain(|other| !is_ours(other));
    owners.push(owner);
    let mut revised = live.clone();
    revised.set(&["metadata", "ownerReferences"], owners.into());
    for (field, value) in spec.as_object().into_iter().flatten().filter(|_| !differences.is_empty()) {
        revised.set(&["spec", field], value.clone());
    }
    Ok(Some(revised))
}
