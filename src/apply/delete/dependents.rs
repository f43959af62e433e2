//! What the garbage collector would take with an object, as far as it must not be lost.
//!
//! No API lists an object's dependents. So this starts from what is precious, and follows owner
//! references upwards.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    future::ready,
    pin::pin,
};

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use super::{
    CONCURRENT_READS,
    live::{Live, Owner},
};
use crate::{
    api::{
        RELEASE_LABEL,
        object_id::{CONFIG_MAP, GroupKind, ObjectId, SECRET},
    },
    apply::{Applier, kinds::DATA_KINDS},
    k8s::{
        dynamic_api::DynamicApi,
        error::{ApiError, Class},
    },
    util::json::Json,
};

/// The server lists about this many objects in the time that it takes to answer one read.
const LISTED_FOR_A_READ: usize = 10;
const FIRST_PAGE: usize = 500;

/// Owners of one kind, by UID.
type Wanted<'a> = HashMap<&'a str, &'a ObjectId>;

#[derive(Default)]
pub struct Dependents {
    precious: HashMap<Box<str>, Live>,
    /// Those of them that are Secrets which controllers made, and precious only if they cannot be made again.
    generated: HashSet<Box<str>>,
    /// The UIDs that each UID owns, on the ways to what is precious.
    children: HashMap<Box<str>, Vec<Box<str>>>,
}

impl Dependents {
    /// A namespaced object can own only within its namespace. The empty one stands for all.
    pub async fn list(
        applier: &Applier,
        release: &str,
        namespace: &str,
        kept: &[Live],
    ) -> Result<Self, ApiError> {
        let objects = |kind| api(applier, kind, namespace);
        let mut precious = kept.to_vec();
        for kind in DATA_KINDS {
            precious.extend(owned(objects(kind).map(DynamicApi::metadata_only), kind).await?);
        }
        let secrets = owned(objects(SECRET).map(|secrets| secrets.labelled(RELEASE_LABEL)), SECRET).await?;
        precious.extend(secrets.into_iter().filter(|secret| !secret.foreign_keys.is_empty()));
        let must_stay =
            |live: &Live| live.mark.is_some() || applier.owners.other_owner_within(release, live).is_some();
        let mut generated = HashSet::new();
        for kind in [CONFIG_MAP, SECRET] {
            for live in owned(objects(kind).map(DynamicApi::metadata_only), kind).await? {
                if must_stay(&live) {
                    precious.push(live);
                } else if kind == SECRET && !live.applied {
                    generated.insert(live.uid.clone());
                    precious.push(live);
                }
            }
        }
        Ok(Self { generated, ..Self::above(applier, namespace, precious).await? })
    }

    /// Finds every owner of these objects, at any depth.
    pub async fn above(
        applier: &Applier,
        namespace: &str,
        mut precious: Vec<Live>,
    ) -> Result<Self, ApiError> {
        let mapper = applier.discovery.latest();
        precious.retain(|live| namespace.is_empty() || live.id.namespace() == namespace);
        let mut dependents = Self::default();
        let mut level = Vec::new();
        for live in precious {
            level.extend(dependents.link(&live.uid, live.owners.clone(), live.id.namespace()));
            dependents.precious.insert(live.uid.clone(), live);
        }
        while !level.is_empty() {
            let owners = std::mem::take(&mut level);
            let mut kinds: BTreeMap<GroupKind, Wanted> = BTreeMap::new();
            for (uid, id) in &owners {
                kinds.entry(id.group_kind()).or_default().insert(uid, id);
            }
            for (kind, wanted) in kinds {
                if mapper.preferred(kind).is_none() && mapper.is_stale(kind.0) {
                    let message = format!("a {} owns data, and its API group does not answer", kind.1);
                    return Err(ApiError::new(Class::Unavailable, message));
                }
                let link = |object: &Value| {
                    let [uid, namespace] = ["uid", "namespace"].map(|key| object["metadata"][key].text());
                    level.extend(dependents.link(uid, Owner::all_of(object), namespace));
                };
                find(applier, kind, namespace, wanted, link).await?;
            }
        }
        Ok(dependents)
    }

    pub fn is_generated_secret(&self, live: &Live) -> bool {
        self.generated.contains(&live.uid)
    }

    /// Returns the owners that were not known yet. Each is in the child's namespace, or in none.
    fn link(&mut self, child: &str, mut owners: Vec<Owner>, namespace: &str) -> Vec<(Box<str>, ObjectId)> {
        owners.retain(|owner| {
            let children = self.children.entry(owner.uid.clone()).or_default();
            children.push(child.into());
            children.len() == 1
        });
        let place =
            |Owner { uid, group, kind, name }| (uid, ObjectId::new((&group, &kind), namespace, &name));
        owners.into_iter().map(place).collect()
    }

    /// What is precious below this object, at any depth. A second owner is no protection: it may be going too.
    pub fn of(&self, uid: &str) -> Vec<&Live> {
        let (mut seen, mut queue, mut found) = (HashSet::from([uid]), vec![uid], Vec::new());
        while let Some(owner) = queue.pop() {
            for child in self.children.get(owner).into_iter().flatten().filter(|child| seen.insert(child)) {
                found.extend(self.precious.get(child));
                queue.push(child);
            }
        }
        found.sort_by_key(|live| &live.id);
        found
    }
}

fn api(applier: &Applier, kind: GroupKind, namespace: &str) -> Option<DynamicApi> {
    let resource = applier.discovery.latest().preferred(kind)?;
    (resource.namespaced || namespace.is_empty()).then(|| applier.client.api(&resource, namespace))
}

/// Lists the kind for as long as that is the cheaper way to these objects, and then reads the rest one by one.
async fn find(
    applier: &Applier,
    kind: GroupKind<'_>,
    namespace: &str,
    mut wanted: Wanted<'_>,
    mut found: impl FnMut(&Value),
) -> Result<(), ApiError> {
    let Some(resource) = applier.discovery.latest().preferred(kind) else { return Ok(()) };
    let Some(objects) = api(applier, kind, namespace).map(DynamicApi::metadata_only) else { return Ok(()) };
    let (mut listed, mut allowance) = (pin!(objects.list()), FIRST_PAGE + LISTED_FOR_A_READ * wanted.len());
    while !wanted.is_empty() && allowance > 0 {
        let Some(object) = listed.try_next().await? else { return Ok(()) };
        allowance -= 1;
        if wanted.remove(object["metadata"]["uid"].text()).is_some() {
            found(&object);
        }
    }
    let (ids, resource): (Vec<ObjectId>, _) = (wanted.values().copied().cloned().collect(), &resource);
    let read =
        |id: ObjectId| async move { applier.client.api(resource, id.namespace()).get(id.name()).await };
    let mut reads = stream::iter(ids).map(read).buffer_unordered(CONCURRENT_READS);
    while let Some(read) = reads.try_next().await? {
        read.iter()
            .filter(|object| wanted.contains_key(object["metadata"]["uid"].text()))
            .for_each(&mut found);
    }
    Ok(())
}

async fn owned(objects: Option<DynamicApi>, kind: GroupKind<'_>) -> Result<Vec<Live>, ApiError> {
    let Some(objects) = objects else { return Ok(Vec::new()) };
    let reduce = |object: Value| {
        let is_owned = !Owner::all_of(&object).is_empty() && !is_ephemeral(&object);
        ready(Ok(is_owned.then(|| Live::of(ObjectId::of(kind, &object), &object))))
    };
    objects.list().try_filter_map(reduce).try_collect().await
}

/// The claim of a pod's `ephemeral` volume is scratch space, and goes whenever the pod does.
fn is_ephemeral(claim: &Value) -> bool {
    let [owner] = claim["metadata"]["ownerReferences"].items() else { return false };
    owner["apiVersion"] == "v1"
        && owner["kind"] == "Pod"
        && owner["controller"] == true
        && claim["metadata"]["name"].text().starts_with(&format!("{}-", owner["name"].text()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_claim_is_found_at_any_depth_and_through_a_cycle() {
        let claim = Live::of(ObjectId::new(("", "PersistentVolumeClaim"), "ns", "data"), &json!({}));
        let mut dependents =
            Dependents { precious: [("claim".into(), claim)].into(), ..Dependents::default() };
        for (child, owner) in
            [("claim", "set"), ("set", "database"), ("database", "tenant"), ("tenant", "set")]
        {
            dependents.link(
                child,
                vec![Owner {
                    uid: owner.into(),
                    group: String::new(),
                    kind: String::new(),
                    name: String::new(),
                }],
                "ns",
            );
        }
        for (uid, count) in [("set", 1), ("database", 1), ("tenant", 1), ("claim", 0), ("other", 0)] {
            assert_eq!(dependents.of(uid).len(), count, "{uid}");
        }
    }

    #[test]
    fn only_a_pods_own_scratch_claim_is_ephemeral() {
        for (name, kind, expected) in
            [("db-0-tmp", "Pod", true), ("data-db-0", "Pod", false), ("db-0-tmp", "Cluster", false)]
        {
            let owner = json!({"apiVersion": "v1", "kind": kind, "name": "db-0", "controller": true});
            assert_eq!(
                is_ephemeral(&json!({"metadata": {"name": name, "ownerReferences": [owner]}})),
                expected
            );
        }
    }
}
