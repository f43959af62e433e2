//! The OCI distribution protocol, for one repository.
//!
//! oci-client reads manifests, tokens and errors with no limit on their size, so a registry could
//! exhaust the operator's memory. Here every read has one.

use reqwest::{
    Client, Method, Response, StatusCode, Url,
    header::{ACCEPT, AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, HeaderMap, LOCATION},
};
use serde::Deserialize;

use super::{
    Reference, Settings,
    authorization::Challenge,
    credentials::{Candidates, Credentials},
    image_manifest::{Descriptor, ImageManifest},
    sha256,
};
use crate::util::{
    http_client,
    http_client::describe,
    text::{elide, some_of},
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
    /// Looked up at the first challenge. The first is the one in use.
    candidates: Option<Candidates>,
    /// The registry has accepted the credential in use.
    is_admitted: bool,
}

struct Request<'a> {
    method: Method,
    url: Url,
    /// With its media type.
    body: Option<(&'a str, &'a [u8])>,
    may_pass: fn(StatusCode) -> bool,
}

impl<'a> Request<'a> {
    fn get(url: Url) -> Self {
        Self { method: Method::GET, url, body: None, may_pass: http_client::may_pass }
    }

    fn write(method: Method, url: Url, media_type: &'a str, bytes: &'a [u8]) -> Self {
        Self { method, body: Some((media_type, bytes)), ..Self::get(url) }
    }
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
            candidates: None,
            is_admitted: false,
        })
    }

    /// A manifest or index by tag or digest, with its digest.
    pub async fn manifest(&mut self, name: &str) -> Result<Option<(String, ImageManifest)>, String> {
        let response = self.send(Request::get(self.url(&format!("manifests/{name}"))?)).await?;
        if response.status() == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        let bytes = http_client::read(self.successful(response).await?, DOCUMENT_BYTES).await?;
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

    /// `None` if the registry lacks the referrers API.
    pub async fn referrers_page(&mut self, url: Url) -> Result<Option<(ImageManifest, HeaderMap)>, String> {
        // The image has just been read with the same rights, so a 403 may be a rate limit.
        let may_pass = |status| http_client::may_pass(status) || status == StatusCode::FORBIDDEN;
        let response = self.send(Request { may_pass, ..Request::get(url) }).await?;
        // The protocol says 404. Older registries give the others, or a web page.
        if matches!(response.status().as_u16(), 400 | 404 | 405 | 406 | 501) {
            return Ok(None);
        }
        let response = self.successful(response).await?;
        let headers = response.headers().clone();
        let bytes = http_client::read(response, DOCUMENT_BYTES).await?;
        let is_json = bytes.trim_ascii_start().starts_with(b"{");
        is_json.then(|| Ok((ImageManifest::parse(&bytes)?, headers))).transpose()
    }

    /// The caller checks the content against the digest.
    pub async fn blob(&mut self, descriptor: &Descriptor) -> Result<Response, String> {
        let response = self.send(Request::get(self.url(&format!("blobs/{}", descriptor.digest()?))?)).await?;
        self.successful(response).await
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
        let mut response = self.upload(bytes).await?;
        // A registry may drop or advance an upload that failed halfway, and then refuse the repeat.
        if matches!(response.status().as_u16(), 400 | 404 | 416) {
            response = self.upload(bytes).await?;
        }
        self.successful(response).await.map(drop)
    }

    async fn upload(&mut self, bytes: &[u8]) -> Result<Response, String> {
        let start = self.url("blobs/uploads/")?;
        let started = self.send(Request::write(Method::POST, start.clone(), "text/plain", &[])).await?;
        let started = self.successful(started).await?;
        let location =
            started.headers().get(LOCATION).and_then(|value| start.join(value.to_str().ok()?).ok());
        let mut location = location.ok_or("the registry names no place to upload to")?;
        location.query_pairs_mut().append_pair("digest", &sha256(bytes));
        self.send(Request::write(Method::PUT, location, "application/octet-stream", bytes)).await
    }

    pub async fn put_manifest(&mut self, tag: &str, bytes: &[u8]) -> Result<(), String> {
        let url = self.url(&format!("manifests/{tag}"))?;
        let response = self.send(Request::write(Method::PUT, url, IMAGE_MANIFEST, bytes)).await?;
        self.successful(response).await.map(drop)
    }

    pub fn url(&self, path: &str) -> Result<Url, String> {
        self.base.join(path).map_err(|error| error.to_string())
    }

    /// Answers a challenge, which also renews a token that has expired or lacks a right. Until one
    /// credential has been accepted, each is tried in turn.
    async fn send(&mut self, request: Request<'_>) -> Result<Response, String> {
        let response = self.exchange(&request).await?;
        if response.status() != StatusCode::UNAUTHORIZED || response.url().origin() != self.base.origin() {
            return Ok(response);
        }
        let challenge = Challenge::of(response.headers());
        loop {
            let sent = self.exchange_answering(&challenge, &request).await;
            // Some registries hide a repository from a user who lacks the right to it.
            let is_accepted =
                sent.as_ref().is_ok_and(|sent| !matches!(sent.status().as_u16(), 401 | 403 | 404));
            self.is_admitted |= is_accepted;
            match &mut self.candidates {
                Some(Candidates { untried, .. }) if !self.is_admitted && untried.len() > 1 => {
                    untried.pop_front()
                }
                _ => return sent.map_err(|why| self.with_faults(why)),
            };
        }
    }

    async fn exchange_answering(
        &mut self,
        challenge: &Challenge,
        request: &Request<'_>,
    ) -> Result<Response, String> {
        let actions = if request.body.is_some() { "pull,push" } else { "pull" };
        let scope = format!("repository:{}:{actions}", self.image.repository());
        let candidates = self.candidates.get_or_insert_with(|| self.credentials.for_image(self.image));
        self.authorization =
            Some(challenge.answer(&self.client, &self.base, &scope, candidates.untried.front()).await?);
        self.exchange(request).await
    }

    async fn exchange(
        &self,
        Request { method, url, body, may_pass }: &Request<'_>,
    ) -> Result<Response, String> {
        let build = || {
            let mut request = self.client.request(method.clone(), url.clone()).header(ACCEPT, MANIFEST_TYPES);
            if let Some((media_type, bytes)) = *body {
                // hyper leaves out a length of zero, which Google's registries answer with 411.
                request = request
                    .header(CONTENT_TYPE, media_type)
                    .header(CONTENT_LENGTH, bytes.len())
                    .body(bytes.to_vec());
            }
            // An upload may go to another host, which must not get the password.
            match self.authorization.as_ref().filter(|_| url.origin() == self.base.origin()) {
                Some(authorization) => request.header(AUTHORIZATION, authorization),
                None => request,
            }
        };
        http_client::send_while(build, *may_pass).await.map_err(|error| self.explain(error))
    }

    async fn successful(&self, response: Response) -> Result<Response, String> {
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body = http_client::read(response, DOCUMENT_BYTES).await.unwrap_or_default();
        let answer: ErrorResponse = serde_json::from_slice(&body).unwrap_or_default();
        let message = answer.errors.first().and_then(|error| error.message.as_deref());
        let said = elide(message.unwrap_or_default(), 200);
        let why = format!("the registry answered {status}{}{said}", if said.is_empty() { "" } else { ": " });
        Err(if matches!(status.as_u16(), 401 | 403) { self.with_faults(why) } else { why })
    }

    /// Adds what went wrong in looking for credentials.
    fn with_faults(&self, why: String) -> String {
        let faults = self.candidates.iter().flat_map(|candidates| &candidates.faults);
        some_of(std::iter::once(&why).chain(faults), 3, "; ")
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
}

#[derive(Default, Deserialize)]
struct ErrorResponse {
    errors: Vec<ErrorInfo>,
}

#[derive(Deserialize)]
struct ErrorInfo {
    message: Option<String>,
}
