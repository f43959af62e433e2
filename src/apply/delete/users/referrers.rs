//! The users that are neither pods nor workloads. They may name an object of another namespace, so the whole cluster is read.

use std::{
    collections::{HashMap, HashSet},
    future::ready,
    sync::Arc,
};

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use parking_lot::Mutex;
use serde_json::Value;

pub use super::references::can_name;
use super::{
    Use,
    forecast::{Forecast, are_all_deleted, owners},
    references,
};
use crate::{
    api::object_id::{ADMISSION, GroupKind, INGRESS, ObjectId},
    apply::{Applier, delete::keep_reason::KeepReason},
    k8s::{
        discovery::Resource,
        error::{ApiError, Class},
    },
    manifest::{Manifest, is_builtin_group},
    util::json::Json,
};

const BUILTIN: [GroupKind; 5] = [
    INGRESS,
    ("networking.k8s.io", "IngressClass"),
    ("", "PersistentVolume"),
    ("storage.k8s.io", "StorageClass"),
    (ADMISSION, "ValidatingAdmissionPolicyBinding"),
];
const CLUSTER_VERSION: GroupKind = ("mainstay.dev", "ClusterVersion");
/// Each holds two pages.
const KINDS_AT_ONCE: usize = 8;

pub fn is_referrer(kind: GroupKind) -> bool {
    BUILTIN.contains(&kind) || !is_builtin_group(kind.0)
}

#[derive(Default)]
pub struct Referrers {
    by_named: HashMap<ObjectId, Vec<Referrer>>,
    own_namespace: String,
    /// A kind that cannot be listed, and why.
    unread: Option<(String, String)>,
}

#[derive(Clone)]
struct Referrer {
    id: ObjectId,
    /// Only in a forecast, where no garbage collector takes it along with these.
    owners: Vec<ObjectId>,
}

impl Referrers {
    /// With a forecast, as they will be once those manifests are rolled out.
    pub async fn list(applier: &Applier, forecast: Option<&[Arc<Manifest>]>) -> Result<Self, ApiError> {
        let referrers =
            Mutex::new(Self { own_namespace: applier.operator.namespace.clone(), ..Self::default() });
        let forecast = forecast.map(|manifests| Forecast::of(manifests, "", HashSet::new()));
        let held = forecast.iter().flat_map(Forecast::held);
        for manifest in held.filter(|manifest| is_referrer(manifest.id.group_kind())) {
            referrers.lock().add(manifest.id.clone(), &manifest.object(), Vec::new());
        }
        let add = &|id: ObjectId, object: &Value| match &forecast {
            Some(forecast) if !forecast.leaves(&id, object) => {}
            Some(_) => referrers.lock().add(id.clone(), object, owners(&id, object)),
            None => referrers.lock().add(id, object, Vec::new()),
        };
        let lists = stream::iter(kinds(applier).await?)
            .map(|kind| async move { (read(applier, kind.group_kind(), add).await, kind) });
        let outcomes: Vec<_> = lists.buffer_unordered(KINDS_AT_ONCE).collect().await;
        let mut unread = Vec::new();
        for (outcome, kind) in outcomes {
            match outcome {
                Ok(()) => {}
                Err(error) if BUILTIN.contains(&kind.group_kind()) && !error.is_lack_of_rights() => {
                    return Err(error);
                }
                // Someone else's conversion webhook must not hold up a release.
                Err(error) => unread.push((kind.kind.clone(), error.to_string())),
            }
        }
        Ok(Self { unread: unread.into_iter().min(), ..referrers.into_inner() })
    }

    fn add(&mut self, id: ObjectId, object: &Value, owners: Vec<ObjectId>) {
        let referrer = Referrer { id, owners };
        for mut named in references::of(&referrer.id, object) {
            // It is cluster-scoped, but reads only there.
            if referrer.id.is(CLUSTER_VERSION) {
                named = ObjectId::new(named.group_kind(), &self.own_namespace, named.name());
            }
            self.by_named.entry(named).or_default().push(referrer.clone());
        }
    }

    /// Each reason to keep the object, in an order that does not depend on which list came first.
    pub fn of(&self, id: &ObjectId, deleted: &HashSet<ObjectId>) -> Vec<KeepReason> {
        let stays = |referrer: &&Referrer| {
            !deleted.contains(&referrer.id) && !are_all_deleted(&referrer.owners, deleted)
        };
        let all = references::spellings(id).filter_map(|spelling| self.by_named.get(&spelling)).flatten();
        let mut users: Vec<&ObjectId> = all.filter(stays).map(|referrer| &referrer.id).collect();
        users.sort();
        let uses =
            users.into_iter().map(|user| KeepReason::InUse(Use { user: user.clone(), used: id.clone() }));
        uses.chain(self.unread.clone().map(|(kind, why)| KeepReason::MayBeInUse(kind, why))).collect()
    }
}

/// Aggregated APIs are left out: most of them store nothing, and compute each list.
async fn kinds(applier: &Applier) -> Result<Vec<Arc<Resource>>, ApiError> {
    let definitions = applier.client.api(&Resource::of::<CustomResourceDefinition>(), "").metadata_only();
    let names = definitions.list().map_ok(|definition| definition["metadata"]["name"].text().to_owned());
    let defined: HashSet<String> = names.try_collect().await?;
    let is_wanted = |kind: &Arc<Resource>| {
        BUILTIN.contains(&kind.group_kind()) || defined.contains(&format!("{}.{}", kind.plural, kind.group))
    };
    Ok(applier.discovery.latest().all().into_iter().filter(is_wanted).collect())
}

/// Tries each version, since the stored one needs no conversion webhook.
async fn read(
    applier: &Applier,
    kind: GroupKind<'_>,
    add: &(impl Fn(ObjectId, &Value) + Sync),
) -> Result<(), ApiError> {
    let versions: Vec<Arc<Resource>> = applier.discovery.latest().versions(kind).cloned().collect();
    let mut outcome = Ok(());
    for resource in versions {
        let each = |object: Value| {
            add(ObjectId::of(kind, &object), &object);
            ready(Ok(()))
        };
        match applier.client.api(&resource, "").list().try_for_each(each).await {
            Ok(()) => return Ok(()),
            Err(error) if error.class == Class::NotFound => {}
            Err(error) => outcome = outcome.and(Err(error)),
        }
    }
    outcome
}
