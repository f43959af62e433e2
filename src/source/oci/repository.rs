//! The OCI distribution protocol, for one repository.
//!
//! oci-client reads manifests, tokens and errors with no limit on their size, so a registry could
//! exhaust the operator's memory. Here every read has one.

use std::time::Duration;

use reqwest::{
    Client, Method, RequestBuilder, Response, StatusCode, Url,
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
    backoff::{Backoff, LONGEST_WAIT},
    http_client,
    http_client::describe,
    text::{elide, some_of},
};

pub const IMAGE_MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const MANIFEST_TYPES: &str = "application/vnd.oci.image.manifest.v1+json, application/vnd.oci.image.index.v1+json, \
    application/vnd.docker.distribution.manifest.v2+json, application/vnd.docker.distribution.manifest.list.v2+json";
/// What the protocol asks registries to accept for a manifest.
const DOCUMENT_BYTES: usize = 4 << 20;
/// The most that a registry can hold up the operator's next pull.
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
const BLOB: &str = "application/octet-stream";
/// In bytes a second.
const SLOWEST_UPLOAD: u64 = 50_000;
const UPLOAD_RETRY: Backoff = Backoff::new(300, 20);
const UPLOAD_TRIES: u32 = 4;

pub struct Repository<'a> {
    client: Client,
    settings: &'a Settings,
    credentials: &'a Credentials,
    image: &'a Reference,
    /// Ends in `/v2/<repository>/`.
    base: Url,
    authorization: Option<String>,
    /// Looked up at the first challenge. The first is the one in use.
    candidates: Option<Candidates>,
    /// The registry has accepted the credential in use.
    is_admitted: bool,
    /// What its last refusal asked for.
    pub retry_after: Duration,
    /// The status of that refusal.
    pub refusal: Option<StatusCode>,
}

/// A manifest or index as the registry has it.
pub struct StoredManifest {
    pub digest: String,
    pub media_type: String,
    pub bytes: Vec<u8>,
    pub manifest: ImageManifest,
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

    fn head(url: Url) -> Self {
        Self { method: Method::HEAD, ..Self::get(url) }
    }

    fn write(method: Method, url: Url, media_type: &'a str, bytes: &'a [u8]) -> Self {
        Self { method, body: Some((media_type, bytes)), ..Self::get(url) }
    }
}

impl<'a> Repository<'a> {
    pub fn open(
        settings: &'a Settings,
        credentials: &'a Credentials,
        image: &'a Reference,
    ) -> Result<Self, String> {
        let scheme = if settings.is_insecure(image.registry()) { "http" } else { "https" };
        let base = format!("{scheme}://{}/v2/{}/", image.resolve_registry(), image.repository());
        let base = base.parse().map_err(|error| format!("{base}: {error}"))?;
        Ok(Self {
            client: http_client::client(settings.ca_file.as_deref())?,
            settings,
            credentials,
            image,
            base,
            authorization: None,
            candidates: None,
            is_admitted: false,
            retry_after: Duration::ZERO,
            refusal: None,
        })
    }

    /// A manifest or index by tag or digest, with its digest.
    pub async fn manifest(&mut self, name: &str) -> Result<Option<(String, ImageManifest)>, String> {
        Ok(self.stored(name).await?.map(|stored| (stored.digest, stored.manifest)))
    }

    pub async fn stored(&mut self, name: &str) -> Result<Option<StoredManifest>, String> {
        let response = self.send(Request::get(self.url(&format!("manifests/{name}"))?)).await?;
        if response.status() == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        let media_type = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let media_type = media_type.unwrap_or(IMAGE_MANIFEST).to_owned();
        let bytes = http_client::read(self.successful(response).await?, DOCUMENT_BYTES).await?;
        let digest = sha256(&bytes);
        if name.contains(':') && name != digest {
            return Err(format!("the manifest does not match its digest {name}"));
        }
        Ok(Some(StoredManifest { manifest: ImageManifest::parse(&bytes)?, digest, media_type, bytes }))
    }

    /// What a tag stands for, if the registry says. Registries do not count this as a pull.
    pub async fn digest(&mut self, name: &str) -> Result<Option<String>, String> {
        let response = self.send(Request::head(self.url(&format!("manifests/{name}"))?)).await?;
        let digest =
            response.headers().get("docker-content-digest").filter(|_| response.status().is_success());
        Ok(digest.and_then(|digest| digest.to_str().ok()).map(String::from))
    }

    /// `None` if the registry does not list tags, or not for this user. An unknown repository has none.
    pub async fn tags_page(&mut self, url: Url) -> Result<Option<(Vec<String>, HeaderMap)>, String> {
        let response = self.send(Request::get(url)).await?;
        let headers = response.headers().clone();
        match response.status().as_u16() {
            404 => return Ok(Some((Vec::new(), headers))),
            400 | 401 | 403 | 405 | 501 => return Ok(None),
            _ => {}
        }
        let bytes = http_client::read(self.successful(response).await?, DOCUMENT_BYTES).await?;
        let list: TagList = serde_json::from_slice(&bytes).map_err(|_| "the list of tags cannot be read")?;
        Ok(Some((list.tags.unwrap_or_default(), headers)))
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
        self.whole_blob(descriptor, DOCUMENT_BYTES).await
    }

    pub async fn whole_blob(&mut self, descriptor: &Descriptor, limit: usize) -> Result<Vec<u8>, String> {
        let bytes = http_client::read(self.blob(descriptor).await?, limit).await?;
        if sha256(&bytes) == descriptor.digest()? {
            Ok(bytes)
        } else {
            Err("a blob does not match its digest".into())
        }
    }

    pub async fn has_blob(&mut self, digest: &str) -> Result<bool, String> {
        Ok(self.send(Request::head(self.url(&format!("blobs/{digest}"))?)).await?.status().is_success())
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
        let location = self.start_upload(&sha256(bytes)).await?;
        self.send(Request::write(Method::PUT, location, BLOB, bytes)).await
    }

    async fn start_upload(&mut self, digest: &str) -> Result<Url, String> {
        let start = self.url("blobs/uploads/")?;
        let started = self.send(Request::write(Method::POST, start.clone(), "text/plain", &[])).await?;
        let started = self.successful(started).await?;
        let location =
            started.headers().get(LOCATION).and_then(|value| start.join(value.to_str().ok()?).ok());
        let mut location = location.ok_or("the registry names no place to upload to")?;
        location.query_pairs_mut().append_pair("digest", digest);
        Ok(location)
    }

    /// Streams a blob here, unless it is here already. The registry checks it against its digest.
    pub async fn copy_blob(&mut self, source: &mut Repository<'_>, blob: &Descriptor) -> Result<(), String> {
        let (digest, mut failures) = (blob.digest()?, 0);
        if self.has_blob(digest).await? {
            return Ok(());
        }
        let client = http_client::uploading_client(self.settings.ca_file.as_deref())?;
        let deadline = Duration::from_secs(60 + blob.size / SLOWEST_UPLOAD);
        loop {
            let (location, content) = (self.start_upload(digest).await?, source.blob(blob).await?);
            let request = self.authorized(client.put(location.clone()), &location).timeout(deadline);
            let sent = request
                .header(CONTENT_TYPE, BLOB)
                .header(CONTENT_LENGTH, blob.size)
                .body(content)
                .send()
                .await;
            let (may_pass, asked) = sent.as_ref().map_or((true, Duration::ZERO), |sent| {
                (http_client::may_pass(sent.status()), http_client::retry_after(sent.headers()))
            });
            // A stream cannot be sent twice, so each try starts a new upload.
            failures += 1;
            if !may_pass || failures == UPLOAD_TRIES || asked > LONGEST_WAIT {
                let sent = sent.map_err(|error| self.explain(error))?;
                return self.successful(sent).await.map(drop);
            }
            tokio::time::sleep(UPLOAD_RETRY.wait(failures, asked)).await;
        }
    }

    /// `name` is a tag, or the manifest's digest.
    pub async fn put_manifest(&mut self, name: &str, media_type: &str, bytes: &[u8]) -> Result<(), String> {
        let url = self.url(&format!("manifests/{name}"))?;
        let response = self.send(Request::write(Method::PUT, url, media_type, bytes)).await?;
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
            self.authorized(request, url)
        };
        http_client::send_while(build, *may_pass).await.map_err(|error| self.explain(error))
    }

    /// An upload may go to another host, which must not get the password.
    fn authorized(&self, request: RequestBuilder, url: &Url) -> RequestBuilder {
        match self.authorization.as_ref().filter(|_| url.origin() == self.base.origin()) {
            Some(authorization) => request.header(AUTHORIZATION, authorization),
            None => request,
        }
    }

    async fn successful(&mut self, response: Response) -> Result<Response, String> {
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        self.refusal = Some(status);
        self.retry_after = http_client::retry_after(response.headers()).min(LONGEST_PAUSE);
        let body = http_client::read(response, DOCUMENT_BYTES).await.unwrap_or_default();
        let answer: ErrorResponse = serde_json::from_slice(&body).unwrap_or_default();
        let message = answer.errors.first().and_then(|error| error.message.as_deref());
        let said = elide(message.unwrap_or_default(), 200);
        let why = format!("the registry answered {status}{}{said}", if said.is_empty() { "" } else { ": " });
        Err(match status.as_u16() {
            401 | 403 => self.with_faults(why),
            _ if self.retry_after > LONGEST_WAIT => {
                format!("{why}; it asks for a long wait before the next try")
            }
            _ => why,
        })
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

#[derive(Deserialize)]
struct TagList {
    tags: Option<Vec<String>>,
}

#[derive(Default, Deserialize)]
struct ErrorResponse {
    errors: Vec<ErrorInfo>,
}

#[derive(Deserialize)]
struct ErrorInfo {
    message: Option<String>,
}
