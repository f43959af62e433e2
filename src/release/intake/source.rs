//! Reads the requested release from its folder or image.

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::core::v1::Secret;

use super::{
    refusal::{
        Refusal,
        RefusalReason::{LoadPayload, RetrievePayload, VerifyPayloadVersion, VerifySignature},
    },
    request::{Place, Request},
};
use crate::{
    cluster::discovery::Resource,
    json::Json,
    payload::{Inputs, Payload, folder},
    registry,
    registry::{cosign::Keys, credentials::Credentials, pull::pull},
    release::{context::Context, inventory::Origin},
    version,
};

pub struct Source {
    pub payload: Payload,
    pub version: String,
    pub origin: Origin,
}

pub async fn locate(context: &Context, request: &Request) -> Result<Place, Refusal> {
    let requested = request.spec.desired_update.version.as_deref();
    // The CRD forbids these too, but it may have been edited.
    if requested.is_some_and(|requested| !version::is_valid(requested)) {
        return Err(RetrievePayload.because("it is not a valid version"));
    } else if let Some(draft) = &request.draft {
        return Ok(Place::Folder(draft.clone()));
    }
    let folder = context.settings.release_dir.join(&*request.release).join(requested.unwrap_or_default());
    let is_absent = tokio::fs::try_exists(&folder).await.is_ok_and(|exists| !exists);
    request.locate(folder, requested.is_some() && !is_absent)
}

pub async fn load(
    context: &Context,
    request: &Request,
    place: Place,
    keys: Option<&Keys>,
) -> Result<Source, Refusal> {
    let requested = request.spec.desired_update.version.as_ref();
    let mut origin = request.origin();
    let (files, pushed_as, name) = match place {
        Place::Folder(root) => {
            let name =
                std::path::absolute(&root).ok().and_then(|root| Some(root.file_name()?.to_str()?.to_owned()));
            (
                off_thread(move || folder::read(&root).map_err(|problems| RetrievePayload.listing(problems)))
                    .await?,
                None,
                name,
            )
        }
        Place::Image(image) => {
            let image = registry::parse(&image).map_err(|why| RetrievePayload.because(why))?;
            let credentials = credentials(context, request).await?;
            let pulled =
                pull(&context.settings.registry, &credentials, &image, keys).await.map_err(|failure| {
                    if failure.untrusted { VerifySignature } else { RetrievePayload }.because(failure.message)
                })?;
            (origin.image, origin.signer) = (Some(pulled.image), pulled.signer);
            // The pinned name has no tag any more.
            let accepted =
                request.pinned().and(request.inventory.as_ref()).map(|held| held.progress.version.clone());
            let earlier = || request.versions_of(origin.image.as_ref()?).next();
            (pulled.files, pulled.version, accepted.or(image.tag().or_else(earlier).map(String::from)))
        }
    };
    let (spec, image) = (request.spec.clone(), origin.image.clone());
    let parse = move || Payload::parse(files, &Inputs { spec: &spec, image: image.as_deref() });
    let payload = off_thread(move || parse().map_err(|problems| LoadPayload.listing(problems))).await?;

    let declared = [("release-metadata", &payload.metadata.version), ("its image", &pushed_as)];
    let version = requested.or(declared.iter().find_map(|(_, version)| version.as_ref())).or(name.as_ref());
    let version = version.filter(|version| version::is_valid(version)).cloned();
    let version = version
        .ok_or_else(|| VerifyPayloadVersion.because("it names no valid version; give one in the request"))?;
    for (speaker, declared) in declared {
        if let Some(declared) = declared.as_ref().filter(|declared| !version::is_same(declared, &version)) {
            return Err(
                VerifyPayloadVersion.because(format!("{speaker} says that this is version {declared:?}"))
            );
        }
    }
    Ok(Source { payload, version, origin })
}

async fn credentials(context: &Context, request: &Request) -> Result<Credentials, Refusal> {
    let mut credentials = context.credentials.clone();
    let secrets = context.connection.objects(&Resource::of::<Secret>(), &context.namespace);
    for reference in &request.spec.image_pull_secrets {
        let source = format!("the pull Secret {}/{}", context.namespace, reference.name);
        let secret = secrets.get(&reference.name).await?;
        let secret = secret.ok_or_else(|| RetrievePayload.because(format!("{source} does not exist")))?;
        let configuration =
            BASE64_STANDARD.decode(secret["data"][".dockerconfigjson"].text()).unwrap_or_default();
        credentials.add(source, &configuration).map_err(|why| RetrievePayload.because(why))?;
    }
    Ok(credentials)
}

async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Refusal> + Send + 'static,
) -> Result<T, Refusal> {
    tokio::task::spawn_blocking(work).await.map_err(|error| LoadPayload.because(error.to_string()))?
}
