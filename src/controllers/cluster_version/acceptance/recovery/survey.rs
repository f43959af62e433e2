//! Compares manifests with the live objects, to tell whether they are what runs.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;

use crate::{
    api::{RELEASE_LABEL, object_id::ObjectId},
    apply::{
        diff::{diff, in_force},
        managed_fields::{field_set::FieldSet, ownership::Ownership},
        request::{Applied, ApplyOptions, ApplyPolicy, ApplyRequest, Outcome},
    },
    controllers::cluster_version::context::Context,
    k8s::error::{ApiError, Class},
    manifest::{Intent, Manifest, is_builtin_group, overrides::Overrides},
    util::json::Json,
};

const LABEL: [&str; 3] = ["metadata", "labels", RELEASE_LABEL];

pub enum Found {
    /// It does not exist, cannot be read, or is someone else's.
    Absent,
    /// Another ClusterVersion has written it.
    Taken,
    Differs {
        /// This would leave it as it is.
        manifest: Arc<Manifest>,
        /// The time of mainstay's last write, if it may be mainstay that wrote what differs.
        rewritten_at: Option<Timestamp>,
    },
}

/// Has no entry for an object that matches its manifest.
pub struct Survey(pub HashMap<ObjectId, Found>);

impl Survey {
    pub async fn of(
        context: &Context,
        release: &Arc<str>,
        manifests: &[Arc<Manifest>],
        overrides: &Overrides,
    ) -> Result<Self, ApiError> {
        let held = manifests
            .iter()
            .filter(|manifest| manifest.intent != Intent::Delete && !overrides.is_unmanaged(&manifest.id));
        let looks = stream::iter(held.cloned().collect::<Vec<_>>()).map(|manifest| async move {
            let found = Box::pin(look(context, release, &manifest, overrides)).await;
            let found = found.or_else(|error| {
                if may_pass(&manifest.id, &error) { Err(error) } else { Ok(Some(Found::Absent)) }
            });
            Ok(found?.map(|found| (manifest.id.clone(), found)))
        });
        let found = looks.buffer_unordered(context.settings.concurrency.into());
        found.try_filter_map(|found| std::future::ready(Ok(found))).try_collect().await.map(Self)
    }

    /// The objects to which mainstay itself has written something else, at this time or later.
    pub fn rewritten_since(&self, time: Timestamp) -> HashSet<&ObjectId> {
        let is_rewritten =
            |found: &Found| matches!(found, Found::Differs { rewritten_at: Some(at), .. } if time <= *at);
        self.0.iter().filter(|(_, found)| is_rewritten(found)).map(|(id, _)| id).collect()
    }

    /// Manifests that change nothing and create nothing, given that their Jobs count as run.
    pub fn as_found(&self, manifests: &[Arc<Manifest>]) -> Vec<Arc<Manifest>> {
        let as_found = |stated: &Arc<Manifest>| match (self.0.get(&stated.id), stated.run) {
            (None, _) => Some(stated.clone()),
            (Some(Found::Differs { manifest, .. }), None) => Some(manifest.clone()),
            // With other values it would be another Job.
            (Some(Found::Absent), Some(_)) if stated.values.is_none() => Some(stated.clone()),
            _ => None,
        };
        manifests.iter().filter_map(as_found).collect()
    }
}

/// A webhook or an aggregated API may be down until the release itself mends it, so neither is waited for.
pub fn may_pass(id: &ObjectId, error: &ApiError) -> bool {
    let is_the_servers = is_builtin_group(id.group_kind().0) || !error.retry_after.is_zero();
    matches!(error.class, Class::Unavailable | Class::ServerFault | Class::Conflict)
        && is_the_servers
        && error.interceptors.is_empty()
        && error.backend.is_none()
}

async fn look(
    context: &Context,
    release: &Arc<str>,
    manifest: &Arc<Manifest>,
    overrides: &Overrides,
) -> Result<Option<Found>, ApiError> {
    let id = &manifest.id;
    let Some(resource) = context.discovery.latest().find(id.group_kind(), &manifest.version) else {
        return Ok(Some(Found::Absent));
    };
    let options =
        ApplyOptions { ignored_fields: overrides.ignored_fields(id).to_vec(), ..Default::default() };
    let mut request = ApplyRequest {
        release: release.clone(),
        manifest: manifest.clone(),
        resource,
        live: None,
        seen: None,
        policy: ApplyPolicy { options, keeps_additions: true, ..ApplyPolicy::default() },
        deleter: None,
        release_facts: Arc::default(),
    };
    let _share = context.budgets.for_object(&request).await;
    let live =
        context.client.api(&request.resource, id.namespace()).get(id.name()).await?.unwrap_or_default();
    let ownership = Ownership::of(&live);
    let (is_labelled, is_copy) = (live.at(&LABEL) == &**release, ownership.ours().is_empty());
    if manifest.intent == Intent::CreateOnly {
        return Ok(live.is_null().then_some(Found::Absent));
    } else if is_copy && !is_labelled {
        return Ok(Some(Found::Absent));
    } else if !is_labelled && ownership.has_written(&LABEL) {
        return Ok(Some(Found::Taken));
    }
    request.seen = Some(live.clone());
    let taken_over = manifest.edited.as_deref().map(FieldSet::parse).unwrap_or_default();
    let undoes_own_write = match diff(&context.applier, &request).await {
        Ok(Applied::Done(done)) => match done.outcome {
            Outcome::Unchanged => return Ok(None),
            Outcome::Changed => done.diff.is_some_and(|diff| diff.undoes_own_write(&taken_over)),
            Outcome::Replaced => true,
            Outcome::Created | Outcome::Deleted => return Ok(Some(Found::Absent)),
        },
        // It is being deleted.
        Ok(_) => return Ok(Some(Found::Absent)),
        Err(error) if may_pass(id, &error) => return Err(error),
        Err(error) => error.class == Class::Invalid,
    };
    // A copy that was restored without `managedFields` does not tell who wrote what, or when.
    let rewritten_at =
        if is_copy { Some(Timestamp::MAX) } else { ownership.applied_at().filter(|_| undoes_own_write) };
    let (fields, edited) = in_force(&context.applier, &request, &live).await?;
    let edited = (!is_copy && !edited.is_empty()).then(|| edited.to_json());
    Ok(Some(Found::Differs { manifest: Arc::new(manifest.as_found(&fields, edited)), rewritten_at }))
}
