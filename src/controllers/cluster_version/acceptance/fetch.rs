//! Reads the requested release from its folder or image.

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::core::v1::Secret;

use super::{
    is_trusted,
    rejection::{
        Rejection,
        RejectionReason::{LoadPayload, RetrievePayload, VerifyPayloadVersion, VerifySignature},
    },
    request::{Place, UpdateRequest},
};
use crate::{
    api::{cluster_version::LocalName, version::Version},
    controllers::cluster_version::{
        context::Context,
        inventory::{Inventory, Origin, Release, source_copy, source_copy::SourceCopy},
    },
    k8s::discovery::Resource,
    manifest,
    manifest::{Inputs, LoadedRelease, SourceFile, metadata::Metadata},
    source::{
        folder, oci,
        oci::{cosign::Keys, credentials::Credentials, pull::pull},
    },
    util::{json::Json, task::off_thread},
};

pub struct Fetched {
    pub release: LoadedRelease,
    pub version: Version,
    pub origin: Origin,
    /// To be stored, if the release has variables.
    pub copy: Option<SourceCopy>,
}

pub async fn locate(context: &Context, request: &UpdateRequest) -> Result<Place, Rejection> {
    let requested = request.spec.desired_update.version.clone();
    // The CRD forbids these too, but it may have been edited.
    if requested.as_ref().is_some_and(|requested| !requested.is_valid()) {
        return Err(RetrievePayload.because("it is not a valid version"));
    } else if let Some(draft) = &request.draft {
        return Ok(Place::Folder(draft.clone()));
    }
    let parent = context.settings.release_dir.join(&*request.name);
    let expected = parent.join(requested.as_deref().unwrap_or_default());
    let find = move || requested.and_then(|version| folder::find(&parent, &version));
    let found = off_thread(find).await.map_err(crashed)?;
    let exists = found.is_some();
    let is_accepted = |held: &Inventory| held.progress.origin.requested == request.origin().requested;
    match request.locate(found.unwrap_or(expected), exists) {
        Err(absent) if request.owner.is_none() && request.inventory.as_ref().is_some_and(is_accepted) => {
            Ok(Place::Accepted(absent))
        }
        place => place,
    }
}

pub async fn load(
    context: &Context,
    request: &UpdateRequest,
    place: Place,
    keys: Option<&Keys>,
) -> Result<Fetched, Rejection> {
    let mut origin = request.origin();
    let stored = stored_files(context, request, &place).await;
    let is_to_be_stored = stored.is_none() && request.owner.is_some();
    let (files, pushed_as, name) = match (stored, place) {
        (Some((files, accepted)), _) => {
            (origin.image, origin.signer) = (accepted.origin.image, accepted.origin.signer);
            (files, Some(accepted.version), None)
        }
        (None, Place::Accepted(absent)) => return Err(absent),
        (None, Place::Folder(root)) => {
            let (name, quiet) = (folder::name(&root), context.settings.release_quiet_period);
            let read =
                move || folder::read(&root, quiet).map_err(|problems| RetrievePayload.listing(problems));
            (off_thread(read).await.map_err(crashed)??, None, name)
        }
        (None, Place::Image(image)) => {
            let image = oci::parse(&image).map_err(|why| RetrievePayload.because(why))?;
            let credentials = credentials(context, &request.spec.image_pull_secrets).await?;
            let pulled =
                pull(&context.settings.registry, &credentials, &image, keys).await.map_err(|failure| {
                    let reason = if failure.untrusted { VerifySignature } else { RetrievePayload };
                    Rejection { retry_after: failure.retry_after, ..reason.because(failure.message) }
                })?;
            (origin.image, origin.signer) = (Some(pulled.image), pulled.signer);
            // The pinned name has no tag any more.
            let accepted =
                request.pinned().and(request.inventory.as_ref()).map(|held| held.progress.version.clone());
            let earlier = || request.versions_of(origin.image.as_ref()?).next().cloned();
            let name = accepted.or_else(|| image.tag().map(Version::from)).or_else(earlier);
            (pulled.files, pulled.version.as_deref().map(Version::from), name)
        }
    };
    let (release, copy) =
        parse(context, request, files, origin.image.clone(), pushed_as.clone().or(name), is_to_be_stored)
            .await?;
    let version = release.version.clone().filter(Version::is_valid);
    let version = version
        .ok_or_else(|| VerifyPayloadVersion.because("it names no valid version; give one in the request"))?;
    for (speaker, declared) in [("release-metadata", &release.metadata.version), ("its image", &pushed_as)] {
        if let Some(declared) = declared.as_ref().filter(|declared| **declared != version) {
            return Err(VerifyPayloadVersion
                .because(format!("{speaker} says that this is version {:?}", &**declared)));
        }
    }
    if let Some(image) = origin.image.as_ref().filter(|_| origin.signer.is_some()) {
        request.check_signed_version(
            &version,
            image,
            release.metadata.version.is_some() || pushed_as.is_some(),
        )?;
    }
    Ok(Fetched { release, version, origin, copy })
}

/// The copy of the accepted or the last completed release, if that is what the place holds.
async fn stored_files(
    context: &Context,
    request: &UpdateRequest,
    place: &Place,
) -> Option<(Vec<SourceFile>, Release)> {
    let inventory = request.inventory.as_ref().filter(|held| !held.progress.variables.is_empty())?;
    let is_wanted = |Release { version, origin, .. }: &Release| {
        let is_there = match place {
            Place::Folder(_) => false,
            Place::Image(image) => origin.image.as_ref() == Some(image),
            Place::Accepted(_) => *version == inventory.progress.version,
        };
        is_there
            && request.spec.desired_update.version.as_ref().is_none_or(|wanted| wanted == version)
            && is_trusted(&request.spec, origin)
    };
    let known = inventory.accepted().into_iter().chain(inventory.last_completed()).find(is_wanted)?;
    Some((source_copy::load(context, &request.name, source_copy::key(&known)).await?, known))
}

async fn parse(
    context: &Context,
    request: &UpdateRequest,
    files: Vec<SourceFile>,
    image: Option<String>,
    name: Option<Version>,
    is_to_be_stored: bool,
) -> Result<(LoadedRelease, Option<SourceCopy>), Rejection> {
    let mapper = context.discovery.refresh().await?;
    let (spec, inventory, owner) = (request.spec.clone(), request.inventory.clone(), request.name.clone());
    let (external_values, variables) = (request.external_values.clone(), request.declared_before());
    let share = context.budgets.for_parsing(&files).await;
    off_thread(move || {
        let _share = share;
        let desired = inventory.as_ref().map(Inventory::desired).unwrap_or_default();
        let capabilities = inventory.map(|held| held.progress.enabled_capabilities).unwrap_or_default();
        let inputs = Inputs {
            external_values: Some(&external_values),
            image: image.as_deref(),
            owner: Some(&owner),
            name,
            is_namespaced: &|kind| mapper.preferred(kind).map(|resource| resource.namespaced),
            is_installed: &|id| desired.contains_key(id),
            capabilities,
            variables,
            ..Inputs::offline(&spec)
        };
        let is_worth_storing = is_to_be_stored && !Metadata::read(&files, &mut Vec::new()).values.is_empty();
        let copy = is_worth_storing.then(|| SourceCopy::of(&files)).flatten();
        Ok((manifest::load(files, &inputs).map_err(|problems| LoadPayload.listing(problems))?, copy))
    })
    .await
    .map_err(crashed)?
}

pub async fn credentials(context: &Context, names: &[LocalName]) -> Result<Credentials, Rejection> {
    let mut credentials = context.credentials.clone();
    let secrets = context.client.api(&Resource::of::<Secret>(), &context.namespace);
    for reference in names {
        let source = format!("the pull Secret {}/{}", context.namespace, reference.name);
        let secret = secrets.get(&reference.name).await?;
        let secret = secret.ok_or_else(|| RetrievePayload.because(format!("{source} does not exist")))?;
        let configuration =
            BASE64_STANDARD.decode(secret["data"][".dockerconfigjson"].text()).unwrap_or_default();
        credentials.add(source, &configuration).map_err(|why| RetrievePayload.because(why))?;
    }
    Ok(credentials)
}

fn crashed(why: String) -> Rejection {
    LoadPayload.because(why)
}
