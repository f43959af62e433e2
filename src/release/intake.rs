//! Loads the requested release and decides whether to accept it. Writes nothing.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    cache::Feed,
    context::Context,
    inventory::{Candidate, Inventory},
    overrides::Overrides,
    preflight,
    status::{Refusal, RefusalReason},
    versions,
};
use crate::{
    api::cluster_version::{ClusterVersionSpec, HistoryEntry},
    cluster::error::ApiError,
    payload::{Payload, folder, problem::Problems, selection},
};

pub struct Request {
    pub release: Arc<str>,
    pub generation: i64,
    pub spec: ClusterVersionSpec,
    pub inventory: Option<Inventory>,
    pub history: Vec<HistoryEntry>,
}

pub enum Verdict {
    /// The spec asks for what is already accepted.
    Current,
    /// With the feeds of its kinds, to keep them warm for later stages.
    Accepted(Box<Candidate>, Vec<Arc<Feed>>),
}

fn refuse(reason: RefusalReason) -> impl Fn(Problems) -> Refusal {
    move |problems| Refusal { reason, message: problems.to_string() }
}

impl From<ApiError> for Refusal {
    fn from(error: ApiError) -> Self {
        Self { reason: RefusalReason::ClusterUnavailable, message: error.to_string() }
    }
}

pub async fn examine(context: Arc<Context>, request: Request) -> Result<Verdict, Refusal> {
    let Request { release, generation, spec, inventory, history } = request;
    let version = &spec.desired_update.version;
    // A `force` that is left in the spec must not wave through whatever a later restart finds on disk.
    let force = spec.desired_update.force
        && inventory
            .as_ref()
            .is_none_or(|inventory| inventory.progress.forced_generation != Some(generation));
    let mut payload = load(&context, &release, &spec).await?;
    if let Some(declared) =
        payload.metadata.version.as_ref().filter(|declared| !versions::is_same(declared, version))
    {
        let message = format!("release-metadata says that this is version {declared:?}");
        return Err(Refusal { reason: RefusalReason::VerifyPayloadVersion, message });
    }
    let unless_forced = |message: String| {
        let message =
            format!("{message}; set spec.desiredUpdate.force, anew if it is set, to apply it all the same");
        if force { Ok(()) } else { Err(Refusal { reason: RefusalReason::PreconditionChecks, message }) }
    };
    versions::check(&history, version, payload.metadata.previous.as_deref().unwrap_or_default())
        .or_else(unless_forced)?;

    let catalog = context.discovery.refresh().await?;
    payload.place(|kind| catalog.preferred(kind).map(|resource| resource.namespaced));
    let source = payload.digest();
    let in_force = inventory.as_ref().map(Inventory::in_force).unwrap_or_default();
    let no_capabilities = BTreeSet::new();
    let enabled =
        inventory.as_ref().map_or(&no_capabilities, |inventory| &inventory.progress.enabled_capabilities);
    let selection = selection::select(payload, &spec, enabled, |id| in_force.contains_key(id))
        .map_err(refuse(RefusalReason::LoadPayload))?;
    let candidate = Candidate { version: version.clone(), source, selection };

    if let Some(Inventory { progress, contents }) = &inventory {
        let is_accepted = progress.version == *version && progress.source == source;
        if progress.version == *version
            && progress.selected == candidate.selected()
            && !contents.target.is_empty()
        {
            return Ok(Verdict::Current);
        }
        // A half-copied folder looks like a release that dropped objects.
        if !is_accepted
            && progress
                .completed_sources
                .iter()
                .any(|(completed, digest)| completed == version && *digest != source)
        {
            unless_forced(
                "its files have changed since it was completed; give the change a new version".into(),
            )?;
        }
    }

    let overrides = Overrides::new(&spec.overrides);
    let manifests = &candidate.selection.manifests;
    context.claims.await_restored().await.map_err(|other| Refusal {
        reason: RefusalReason::ClusterUnavailable,
        message: format!(
            "the inventory of ClusterVersion {other} cannot be read, so its objects are unknown"
        ),
    })?;
    if let Err(taken) = context.claims.reserve(&release, overrides.managed(manifests)) {
        let problems = manifests.iter().filter_map(|manifest| {
            let rival = taken.get(&manifest.id)?;
            Some(manifest.problem(format!(
                "belongs to ClusterVersion {rival}, so ClusterVersion {release} cannot have it"
            )))
        });
        Problems::check(problems.collect()).map_err(refuse(RefusalReason::OwnershipConflict))?;
    }
    let (problems, feeds) = preflight::check(&context, &release, manifests, &in_force, &overrides).await?;
    Problems::check(problems).map_err(refuse(RefusalReason::PreflightFailed))?;
    Ok(Verdict::Accepted(Box::new(candidate), feeds))
}

async fn load(context: &Context, release: &str, spec: &ClusterVersionSpec) -> Result<Payload, Refusal> {
    let version = &spec.desired_update.version;
    // The CRD forbids these too, but it may have been edited.
    if version.is_empty() || version.starts_with('.') || version.contains(['/', '\\']) {
        return Err(Refusal {
            reason: RefusalReason::RetrievePayload,
            message: "it is not a folder's name".into(),
        });
    }
    let (root, profile) =
        (context.settings.release_dir.join(release).join(version), selection::profile(spec).to_owned());
    let read = move || {
        let files = folder::read(&root).map_err(refuse(RefusalReason::RetrievePayload))?;
        Payload::parse(files, &profile).map_err(refuse(RefusalReason::LoadPayload))
    };
    let crashed = |error: tokio::task::JoinError| Refusal {
        reason: RefusalReason::LoadPayload,
        message: error.to_string(),
    };
    tokio::task::spawn_blocking(read).await.map_err(crashed)?
}
