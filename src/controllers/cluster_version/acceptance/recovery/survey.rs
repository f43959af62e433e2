//! Compares manifests with the live objects, to tell whether they are what runs.

use std::{collections::HashMap, sync::Arc};

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use crate::{
    api::{RELEASE_LABEL, object_id::ObjectId},
    apply::{
        diff::diff,
        managed_fields::ownership::Ownership,
        request::{Applied, ApplyOptions, ApplyPolicy, ApplyRequest, ApplyResult, Outcome},
    },
    controllers::cluster_version::context::Context,
    k8s::error::{ApiError, Class},
    manifest::{Intent, Manifest, is_builtin_group, overrides::Overrides},
};

pub enum Found {
    /// It does not exist, or mainstay has not written it.
    Absent,
    /// Another ClusterVersion has written it.
    Taken,
    /// It differs, and this manifest would leave it as it is.
    Edited(Arc<Manifest>),
    /// Likewise, and it is mainstay that wrote what differs.
    Rewritten(Arc<Manifest>),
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
            let found =
                found.or_else(|error| if may_pass(&manifest, &error) { Err(error) } else { Ok(None) });
            Ok(found?.map(|found| (manifest.id.clone(), found)))
        });
        let found = looks.buffer_unordered(context.settings.concurrency.into());
        found.try_filter_map(|found| std::future::ready(Ok(found))).try_collect().await.map(Self)
    }

    pub fn is_rewritten(&self, id: &ObjectId) -> bool {
        matches!(self.0.get(id), Some(Found::Rewritten(_)))
    }

    /// Manifests that change nothing and create nothing. A Job cannot be changed, so one that differs is left out.
    pub fn as_found(&self, manifests: &[Arc<Manifest>]) -> Vec<Arc<Manifest>> {
        let as_found = |manifest: &Arc<Manifest>| match self.0.get(&manifest.id) {
            None => Some(manifest.clone()),
            Some(Found::Edited(live) | Found::Rewritten(live)) => {
                manifest.run.is_none().then(|| live.clone())
            }
            Some(Found::Absent | Found::Taken) => None,
        };
        manifests.iter().filter_map(as_found).collect()
    }
}

/// A webhook or an aggregated API may be down until the release itself mends it, so neither is waited for.
fn may_pass(manifest: &Manifest, error: &ApiError) -> bool {
    let is_the_servers = is_builtin_group(manifest.id.group_kind().0) || !error.retry_after.is_zero();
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
        policy: ApplyPolicy { options, ..ApplyPolicy::default() },
        deleter: None,
        release_facts: Arc::default(),
    };
    let _share = context.budgets.for_object(&request).await;
    let live =
        context.client.api(&request.resource, id.namespace()).get(id.name()).await?.unwrap_or_default();
    let ownership = Ownership::of(&live);
    if manifest.intent == Intent::CreateOnly {
        return Ok(live.is_null().then_some(Found::Absent));
    } else if !ownership.has_written(&["metadata", "labels", RELEASE_LABEL]) {
        return Ok(Some(Found::Absent));
    } else if live["metadata"]["labels"][RELEASE_LABEL] != **release {
        return Ok(Some(Found::Taken));
    }
    request.seen = Some(live.clone());
    // An edit moves a field to its editor, so what mainstay still owns is as mainstay wrote it.
    let ours = |object: &Value| ownership.ours().project(object);
    let is_rewritten = match diff(&context.applier, &request).await {
        Ok(Applied::Done(ApplyResult { outcome: Outcome::Changed, diff: Some(diff), .. })) => {
            ours(&diff.before) != ours(&diff.after)
        }
        Ok(Applied::Done(ApplyResult { outcome: Outcome::Replaced, .. })) => true,
        Ok(_) => return Ok(None),
        Err(error) if may_pass(manifest, &error) => return Err(error),
        Err(error) => error.class == Class::Invalid,
    };
    let found = Arc::new(manifest.as_found(&ownership.in_force(&live, &manifest.object())));
    Ok(Some(if is_rewritten { Found::Rewritten(found) } else { Found::Edited(found) }))
}
