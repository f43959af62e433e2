//! Decides whether to accept the requested release. Writes nothing.

pub mod preflight;
pub mod prospects;
pub mod refusal;
pub mod request;
pub mod source;
pub mod versions;

use std::sync::Arc;

use refusal::{Refusal, RefusalReason};
use request::{Place, Request};
use source::Source;

use super::{
    cache::Feed,
    context::Context,
    inventory::{Candidate, Inventory, Origin, Progress},
    write::order::Mode,
};
use crate::{
    api::{cluster_version::ClusterVersionSpec, condition::wall_clock},
    payload::problem::Problem,
    registry::cosign::Keys,
    text::{counted, some_of},
};

pub enum Loaded {
    /// The spec asks for what is already accepted.
    Current(Origin),
    /// With what profiles and capabilities left out.
    New(Box<Candidate>, Vec<Problem>),
}

pub enum Verdict {
    Current(Origin),
    Accepted {
        candidate: Box<Candidate>,
        /// Of its kinds, to keep them warm for later stages.
        feeds: Vec<Arc<Feed>>,
        /// What was skipped or could not be checked, each part after a `; `.
        remarks: String,
    },
}

pub async fn examine(context: Arc<Context>, request: Request) -> Result<Verdict, Refusal> {
    let (candidate, skipped) = match load(&context, &request).await? {
        Loaded::Current(origin) => return Ok(Verdict::Current(origin)),
        Loaded::New(candidate, skipped) => (candidate, skipped),
    };
    let report =
        preflight::check(&context, &request, &prospect(&request, &candidate), Mode::Rehearse).await?;
    report.verdict()?;
    if request.spec.paused {
        return Err(
            RefusalReason::Paused.because("it passes every check, and waits until spec.paused is unset")
        );
    }
    skipped.iter().for_each(|skipped| tracing::info!("skipped {skipped}"));
    let mut remarks = String::new();
    if !skipped.is_empty() {
        remarks += &format!("; {} skipped: {}", skipped.len(), some_of(&skipped, 3, "; "));
    }
    let unchecked: Vec<String> = report.unchecked().collect();
    if !unchecked.is_empty() {
        remarks += &format!(
            "; {} cannot be checked yet: {}",
            counted(unchecked.len(), "object"),
            some_of(unchecked, 3, "; ")
        );
    }
    Ok(Verdict::Accepted { candidate, feeds: report.feeds, remarks })
}

/// The inventory as it would be, were the candidate accepted now.
pub fn prospect(request: &Request, candidate: &Candidate) -> Inventory {
    Inventory::accept(
        request.inventory.as_ref(),
        candidate.clone(),
        request.is_upgrade(&candidate.version),
        wall_clock(),
    )
}

fn keys(spec: &ClusterVersionSpec) -> Result<Option<Keys>, Refusal> {
    let keys = spec.verification.as_ref().map(|verification| Keys::parse(&verification.public_keys));
    keys.transpose().map_err(|why| RefusalReason::VerifySignature.because(why))
}

/// Whether the spec's keys, if it has any, cover a release that was verified earlier.
pub fn is_trusted(spec: &ClusterVersionSpec, origin: &Origin) -> bool {
    keys(spec)
        .is_ok_and(|keys| keys.is_none_or(|keys| origin.signer.is_some_and(|signer| keys.contains(signer))))
}

/// Every check that needs no dry run.
pub async fn load(context: &Context, request: &Request) -> Result<Loaded, Refusal> {
    if let Some(rollback) =
        request.inventory.as_ref().and_then(|inventory| inventory.progress.rollback.as_ref())
        && rollback.failed.as_ref().is_some_and(|failed| failed.answers_same_request(&request.origin()))
        && !request.is_forced()
        && request.draft.is_none()
    {
        let advice = "request something else, or set force anew to try it again";
        return Err(RefusalReason::RolledBack.because(format!("{}; {advice}", rollback.reason)));
    }
    let place = source::locate(context, request).await?;
    let (candidate, skipped) = match recall(request, &place) {
        Some(candidate) => (candidate, Vec::new()),
        None => read(context, request, place).await?,
    };
    let Some(Inventory { progress, contents }) = &request.inventory else {
        return Ok(Loaded::New(Box::new(candidate), skipped));
    };
    if (&progress.version, &progress.origin.image, progress.selected)
        == (&candidate.version, &candidate.origin.image, candidate.selected())
        && !contents.target.is_empty()
    {
        return Ok(Loaded::Current(candidate.origin));
    } else if has_changed_since_completion(progress, &candidate) {
        request
            .unless_forced("its files have changed since it was completed; give the change a new version")?;
    }
    Ok(Loaded::New(Box::new(candidate), skipped))
}

/// An image never changes, so neither a restart nor the way back from a stuck upgrade needs the registry.
fn recall(request: &Request, place: &Place) -> Option<Candidate> {
    let (inventory, asked) = (request.inventory.as_ref()?, request.origin());
    let is_wanted = |Candidate { version, origin, .. }: &Candidate| {
        matches!(place, Place::Image(image) if origin.image.as_ref() == Some(image))
            && request.spec.desired_update.version.as_ref().is_none_or(|wanted| wanted == version)
            && origin.shaping == asked.shaping
            && is_trusted(&request.spec, origin)
    };
    let known = inventory.accepted().into_iter().chain(inventory.last_completed()).find(is_wanted)?;
    let origin = Origin { requested: asked.requested, ..known.origin };
    Some(Candidate { origin, variables: inventory.progress.variables.clone(), ..known })
}

async fn read(
    context: &Context,
    request: &Request,
    place: Place,
) -> Result<(Candidate, Vec<Problem>), Refusal> {
    let Source { release, version, origin } =
        source::load(context, request, place, keys(&request.spec)?.as_ref()).await?;
    versions::check(&request.history, &version, release.metadata.previous.as_deref().unwrap_or_default())
        .or_else(|why| request.unless_forced(why))?;
    request.check_risks(&version)?;
    origin.image.iter().try_for_each(|image| request.check_image(image, &version))?;

    let declared_before = request.inventory.iter().flat_map(|inventory| &inventory.progress.variables);
    let candidate = Candidate {
        version,
        source: release.digest,
        origin,
        variables: release.metadata.values.keys().chain(declared_before).cloned().collect(),
        manifests: release.manifests,
        known_capabilities: release.known_capabilities,
        enabled_capabilities: release.enabled_capabilities,
    };
    Ok((candidate, release.skipped))
}

/// A half-copied folder looks like a release that dropped objects.
fn has_changed_since_completion(progress: &Progress, Candidate { version, source, .. }: &Candidate) -> bool {
    (&progress.version, &progress.source) != (version, source)
        && progress
            .completed_sources
            .iter()
            .any(|(completed, digest)| completed == version && digest != source)
}
