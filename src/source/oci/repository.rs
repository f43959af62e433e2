//! The OCI distribution protocol, for one repository.
//!
//! oci-client reads manifests, tokens and errors with no limit on their size, so a registry could
//! exhaust the operator's memory. Here every read has one.

use base64::{Engine, prelude::BASE64_STANDARD};
use docker_credential::DockerCredential;
use reqwest::{
    Client, Method, Response, StatusCode, Url,
    header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, LOCATION, WWW_AUTHENTICATE},
};
use serde::Deserialize;

use super::{
    Reference, Settings,
    credentials::Credentials,
    image_manifest::{Descriptor, ImageManifest},
    sha256,
};
use crate::util::{
    http_client,
    http_client::describe,
    text::{elide, printable},
};

pub const IMAGE_MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const MANIFEST_TYPES: &str = "application/vnd.oci.image.manifest.v1+json, application/vnd.oci.image.index.v1+json, \
    application/vnd.docker.distribution.manifest.v2+json, application/vnd.docker.distribution.manifest.list.v2+json";
/// What the protocol asks registries to accept for a manifest.
const DOCUMENT_BYTES: usize = 4 << 20;

pub struct Repository<'a> {
    client: Client,
    credentials: &'a Credentials,
    image: &'a Reference,
    /// Ends in `/v2/<repository>/`.
    base: Url,
    authorization: Option<String>,
}

impl<'a> Repository<'a> {
    pub fn open(
        settings: &Settings,
        credentials: &'a Credentials,
        image: &'a Reference,
    ) -> Result<Self, String> {
        let is_insecure = settings.insecure_registry.iter().any(|host| host == image.registry());
        let scheme = if is_insecure { "http" } else { "https" };
        let base = format!("{scheme}://{}/v2/{}/", image.resolve_registry(), image.repository());
        let base = base.parse().map_err(|error| format!("{base}: {error}"))?;
        Ok(Self {
            client: http_client::client(settings.ca_file.as_deref())?,
            credentials,
            image,
            base,
            authorization: None,
        })
    }

    /// A manifest or index by tag or digest, with its digest.
    pub async fn manifest(&mut self, name: &str) -> Result<Option<(String, ImageManifest)>, String> {
        let Some(bytes) = self.document("manifests", name).await? else { return Ok(None) };
        let digest = sha256(&bytes);
        if name.contains(':') && name != digest {
            return Err(format!("the manifest does not match its digest {name}"));
        }
        Ok(Some((digest, ImageManifest::parse(&bytes)?)))
    }

    /// The manifest that an entry of an index describes.
    pub async fn described(&mut self, descriptor: &Descriptor) -> Result<Option<ImageManifest>, String> {
        Ok(self.manifest(descriptor.digest()?).await?.map(|(_, manifest)| manifest))
    }

    /// The descriptors of what refers to a manifest, from the API and from the tag that stands in for it.
    pub async fn referrers(&mut self, digest: &str) -> Result<Vec<Descriptor>, String> {
        // Registries without that API refuse it in many ways.
        let listed = self.document("referrers", digest).await.ok().flatten();
        let listed = listed.and_then(|bytes| ImageManifest::parse(&bytes).ok()).unwrap_or_default();
        let (_, tagged) = self.manifest(&digest.replace(':', "-")).await?.unwrap_or_default();
        Ok(listed.manifests.into_iter().chain(tagged.manifests).collect())
    }

    /// The caller checks the content against the digest.
    pub async fn blob(&mut self, descriptor: &Descriptor) -> Result<Response, String> {
        let url = self.url(&format!("blobs/{}", descriptor.digest()?))?;
        successful(self.send(Method::GET, url, None).await?).await
    }

    pub async fn small_blob(&mut self, descriptor: &Descriptor) -> Result<Vec<u8>, String> {
        let bytes = http_client::read(self.blob(descriptor).await?, DOCUMENT_BYTES).await?;
        if sha256(&bytes) == descriptor.digest()? {
            Ok(bytes)
        } else {
            Err("a blob does not match its digest".into())
        }
    }

    pub async fn put_blob(&mut self, bytes: &[u8]) -> Result<(), String> {
        let start = self.url("blobs/uploads/")?;
        let started =
            successful(self.send(Method::POST, start.clone(), Some(("text/plain", &[]))).await?).await?;
        let location =
            started.headers().get(LOCATION).and_then(|value| start.join(value.to_str().ok()?).ok());
        let mut location = location.ok_or("the registry names no place to upload to")?;
        location.query_pairs_mut().append_pair("digest", &sha256(bytes));
        successful(self.send(Method::PUT, location, Some(("application/octet-stream", bytes))).await?)
            .await
            .map(drop)
    }

    pub async fn put_manifest(&mut self, tag: &str, bytes: &[u8]) -> Result<(), String> {
        let url = self.url(&format!("manifests/{tag}"))?;
        successful(self.send(Method::PUT, url, Some((IMAGE_MANIFEST, bytes))).await?).await.map(drop)
    }

    async fn document(&mut self, folder: &str, name: &str) -> Result<Option<Vec<u8>>, String> {
        let response = self.send(Method::GET, self.url(&format!("{folder}/{name}"))?, None).await?;
        if response.status() == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        http_client::read(successful(response).await?, DOCUMENT_BYTES).await.map(Some)
    }

    fn url(&self, path: &str) -> Result<Url, String> {
        self.base.join(path).map_err(|error| error.to_string())
    }

    /// Returns a challenge once, which also renews a token that has expired or lacks a right.
    async fn send(
        &mut self,
        method: Method,
        url: Url,
        body: Option<(&str, &[u8])>,
    ) -> Result<Response, String> {
        let mut may_authorize = true;
        loop {
            let mut request = self.client.request(method.clone(), url.clone()).header(ACCEPT, MANIFEST_TYPES);
            if let Some((media_type, bytes)) = body {
                request = request.header(CONTENT_TYPE, media_type).body(bytes.to_vec());
            }
            // An upload may go to another host, which must not get the password.
            if let Some(authorization) =
                self.authorization.as_ref().filter(|_| url.origin() == self.base.origin())
            {
                request = request.header(AUTHORIZATION, authorization);
            }
            let response = request.send().await.map_err(|error| self.explain(error))?;
            let is_challenge = response.status() == StatusCode::UNAUTHORIZED
                && response.url().origin() == self.base.origin();
            if !is_challenge || !std::mem::take(&mut may_authorize) {
                return Ok(response);
            }
            let challenge = response.headers().get(WWW_AUTHENTICATE).and_then(|value| value.to_str().ok());
            let actions = if body.is_some() { "pull,push" } else { "pull" };
            self.authorization = Some(self.authorize(challenge.unwrap_or_default(), actions).await?);
        }
    }

    fn explain(&self, error: reqwest::Error) -> String {
        match describe(error) {
            why if why.contains("InvalidContentType") => {
                format!(
                    "it does not speak TLS; for plain HTTP, pass --insecure-registry {}",
                    self.image.registry()
                )
            }
            why if why.contains("UnknownIssuer") => format!("{why}; give its CA with --ca-file"),
            why => why,
        }
    }

    async fn authorize(&self, challenge: &str, actions: &str) -> Result<String, String> {
        let credential = self.credentials.for_registry(self.image.registry())?;
        let challenges = http_auth::parse_challenges(challenge).unwrap_or_default();
        let Some(bearer) =
            challenges.iter().find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"))
        else {
            return match credential {
                Some(DockerCredential::UsernamePassword(user, password)) => {
                    Ok(format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))))
                }
                _ => Err(format!("{} asks for a password, and none is given for it", self.image.registry())),
            };
        };
        let parameter = |wanted: &str| {
            let found = bearer.params.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted));
            found.map(|(_, value)| value.to_unescaped()).unwrap_or_default()
        };
        let realm = parameter("realm").parse::<Url>().ok();
        let realm = realm
            .filter(|realm| ["https", self.base.scheme()].contains(&realm.scheme()))
            .ok_or("the registry names no HTTPS token service")?;
        let scope = format!("repository:{}:{actions}", self.image.repository());
        let terms = [("service", parameter("service")), ("scope", scope)];
        let request = match credential {
            None => self.client.get(realm).query(&terms),
            Some(DockerCredential::UsernamePassword(user, password)) => {
                self.client.get(realm).query(&terms).basic_auth(user, Some(password))
            }
            Some(DockerCredential::IdentityToken(token)) => {
                let grant = [
                    ("grant_type", "refresh_token".into()),
                    ("client_id", "mainstay".into()),
                    ("refresh_token", token),
                ];
                self.client.post(realm).form(&[&terms[..], &grant].concat())
            }
        };
        let response = request.send().await.map_err(describe)?;
        if !response.status().is_success() {
            return Err(format!("the token service answered {}; check the credentials", response.status()));
        }
        let answer: Token =
            serde_json::from_slice(&http_client::read(response, DOCUMENT_BYTES).await?).unwrap_or_default();
        let token = answer.token.or(answer.access_token);
        Ok(format!("Bearer {}", token.ok_or("the token service gave no token")?))
    }
}

/// A token service uses either name.
#[derive(Default, Deserialize)]
struct Token {
    token: Option<String>,
    access_token: Option<String>,
}

#[derive(Default, Deserialize)]
struct ErrorResponse {
    errors: Vec<ErrorInfo>,
}

#[derive(Deserialize)]
struct ErrorInfo {
    message: Option<String>,
}

async fn successful(response: Response) -> Result<Response, String> {
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let body = http_client::read(response, DOCUMENT_BYTES).await.unwrap_or_default();
    let answer: ErrorResponse = serde_json::from_slice(&body).unwrap_or_default();
    let message = answer.errors.first().and_then(|error| error.message.as_deref());
    let said = elide(&printable(message.unwrap_or_default()), 200);
    Err(format!("the registry answered {status}{}{said}", if said.is_empty() { "" } else { ": " }))
}
