//! Requests about objects of any kind: the one path by which mainstay writes.

use futures::{FutureExt, Stream, TryStreamExt, stream};
use http::{
    Method, Request, StatusCode,
    header::{ACCEPT, CONTENT_TYPE},
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use tokio_util::task::AbortOnDropHandle;

use super::{
    client::Client,
    discovery::Resource,
    error::{ApiError, Class},
    pages,
};
use crate::{
    api::{FIELD_MANAGER, object_id::SECRET},
    util::{json::Json, task::joined},
};

const JSON: &str = "application/json";
const METADATA_LIST: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

fn escape(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    utf8_percent_encode(text, RESERVED).to_string()
}

/// The objects of one kind in one namespace, or in all if the namespace is empty.
#[derive(Clone)]
pub struct DynamicApi {
    client: Client,
    path: String,
    secret: bool,
    dry_run: bool,
    /// What `list` asks for.
    selector: String,
    metadata_only: bool,
}

/// Its items stay text, so that only one is parsed at a time.
#[derive(Deserialize)]
struct Page {
    #[serde(default)]
    metadata: Value,
    items: Option<Vec<Box<RawValue>>>,
}

/// What happens to the dependents of a deleted object.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub enum Propagation {
    Background,
    Orphan,
}

impl Client {
    /// Makes a write into a namespace, which it creates if the write finds it missing.
    pub async fn creating_namespace<T, F: Future<Output = Result<T, ApiError>>>(
        &self,
        namespace: &str,
        write: impl Fn() -> F,
    ) -> Result<T, ApiError> {
        match write().await {
            Err(error) if error.class == Class::NotFound => {}
            result => return result,
        }
        let namespaces = self.api(&Resource::of::<k8s_openapi::api::core::v1::Namespace>(), "");
        match namespaces.create(&json!({"metadata": {"name": namespace}})).await {
            Err(error) if error.class != Class::AlreadyExists => Err(error),
            _ => write().await,
        }
    }

    pub fn api(&self, resource: &Resource, namespace: &str) -> DynamicApi {
        let version = escape(&resource.version);
        let mut path = match resource.group.as_str() {
            "" => format!("/api/{version}"),
            group => format!("/apis/{}/{version}", escape(group)),
        };
        if resource.namespaced && !namespace.is_empty() {
            path = format!("{path}/namespaces/{}", escape(namespace));
        }
        let path = format!("{path}/{}", escape(&resource.plural));
        DynamicApi {
            client: self.clone(),
            path,
            secret: resource.group_kind() == SECRET,
            dry_run: false,
            selector: String::new(),
            metadata_only: false,
        }
    }
}

impl DynamicApi {
    /// With `true`, the server checks each write and stores nothing.
    pub fn dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }

    pub fn labelled(self, selector: &str) -> Self {
        Self { selector: format!("&labelSelector={}", escape(selector)), ..self }
    }

    pub fn metadata_only(self) -> Self {
        Self { metadata_only: true, ..self }
    }

    pub async fn get(&self, name: &str) -> Result<Option<Value>, ApiError> {
        absent_as_none(self.read(self.url(name)).await)
    }

    /// What a pod answers at a path, by way of the API server. `target` is `scheme:name:port`.
    pub async fn proxy(&self, target: &str, path: &'static str) -> Result<Value, ApiError> {
        self.read(format!("{}/proxy{path}", self.url(target))).await
    }

    /// Every object, a page at a time. The server works on the next page while this one is read.
    pub fn list(&self) -> impl Stream<Item = Result<Value, ApiError>> + '_ {
        let first = self.clone().page(String::new(), if self.metadata_only { 500 } else { 200 }).boxed();
        let pages = stream::try_unfold(Some(first), move |coming| async move {
            let Some(coming) = coming else { return Ok::<_, ApiError>(None) };
            let Page { metadata, items } = coming.await?;
            let items = items.unwrap_or_default();
            let next = metadata["continue"].as_str().filter(|token| !token.is_empty()).map(|token| {
                let bytes = items.iter().map(|item| item.get().len()).sum();
                let page = self.clone().page(token.into(), pages::limit_to_ask(items.len(), bytes));
                AbortOnDropHandle::new(tokio::spawn(page)).map(joined).boxed()
            });
            // Lets that task send its request.
            tokio::task::yield_now().await;
            let parse = |item: Box<RawValue>| {
                serde_json::from_str(item.get()).map_err(|error| ApiError::unreadable(&error))
            };
            Ok(Some((stream::iter(items.into_iter().map(parse)), next)))
        });
        pages.try_flatten()
    }

    async fn page(self, token: String, limit: usize) -> Result<Page, ApiError> {
        let url = format!("{}?limit={limit}&continue={}{}", self.path, escape(&token), self.selector);
        let media = if self.metadata_only { METADATA_LIST } else { JSON };
        let request = Request::get(url).header(ACCEPT, media).body(Vec::new());
        Ok(self.client.send(request, self.secret).await?.1)
    }

    /// A forced server-side apply. Returns whether it created the object, and the object.
    pub async fn apply(&self, name: &str, object: &Value) -> Result<(bool, Value), ApiError> {
        let url = format!("{}?force=true", self.url(name));
        let (code, stored) = self.write(Method::PATCH, url, "application/apply-patch+yaml", object).await?;
        Ok((code == StatusCode::CREATED, stored))
    }

    pub async fn create(&self, object: &Value) -> Result<Value, ApiError> {
        Ok(self.write(Method::POST, format!("{}?fieldValidation=Strict", self.path), JSON, object).await?.1)
    }

    pub async fn update(&self, name: &str, object: &Value) -> Result<Value, ApiError> {
        Ok(self.write(Method::PUT, format!("{}?", self.url(name)), JSON, object).await?.1)
    }

    /// A JSON merge patch; a `metadata.resourceVersion` in it is a precondition.
    pub async fn patch(&self, name: &str, patch: &Value) -> Result<Value, ApiError> {
        Ok(self
            .write(Method::PATCH, format!("{}?", self.url(name)), "application/merge-patch+json", patch)
            .await?
            .1)
    }

    /// A JSON patch of the status subresource.
    pub async fn patch_status(&self, name: &str, operations: &Value) -> Result<Value, ApiError> {
        let url = format!("{}/status?", self.url(name));
        Ok(self.write(Method::PATCH, url, "application/json-patch+json", operations).await?.1)
    }

    /// Fails with a conflict unless the object is still at this version.
    pub async fn replace_status(
        &self,
        name: &str,
        resource_version: &Value,
        status: &Value,
    ) -> Result<(), ApiError> {
        let operations = json!([
            {"op": "replace", "path": "/metadata/resourceVersion", "value": resource_version},
            {"op": "add", "path": "/status", "value": status},
        ]);
        self.patch_status(name, &operations).await.map(drop)
    }

    /// Deletes the object only if it still meets the preconditions. Returns `None` if it was absent.
    pub async fn delete(
        &self,
        name: &str,
        preconditions: Value,
        propagation: Propagation,
    ) -> Result<Option<Value>, ApiError> {
        // The server ignores the query when a delete has a body.
        let dry_run: &[&str] = if self.dry_run { &["All"] } else { &[] };
        let options =
            json!({"preconditions": preconditions, "propagationPolicy": propagation, "dryRun": dry_run});
        let deleted = self.write(Method::DELETE, format!("{}?", self.url(name)), JSON, &options).await;
        absent_as_none(deleted.map(|(_, answer)| answer))
    }

    pub async fn any_labelled(&self, selector: &str) -> Result<bool, ApiError> {
        Ok(!self.read(format!("{}?limit=1&labelSelector={}", self.path, escape(selector))).await?["items"]
            .items()
            .is_empty())
    }

    pub async fn delete_labelled(&self, selector: &str) -> Result<(), ApiError> {
        let dry_run: &[&str] = if self.dry_run { &["All"] } else { &[] };
        let url = format!("{}?labelSelector={}", self.path, escape(selector));
        self.write(Method::DELETE, url, JSON, &json!({"dryRun": dry_run})).await.map(drop)
    }

    fn url(&self, name: &str) -> String {
        format!("{}/{}", self.path, escape(name))
    }

    async fn read(&self, url: String) -> Result<Value, ApiError> {
        Ok(self.client.send(Request::get(url).body(Vec::new()), self.secret).await?.1)
    }

    async fn write(
        &self,
        method: Method,
        url: String,
        media: &str,
        body: &Value,
    ) -> Result<(StatusCode, Value), ApiError> {
        let dry_run = if self.dry_run { "&dryRun=All" } else { "" };
        let request = Request::builder()
            .method(method)
            .uri(format!("{url}&fieldManager={FIELD_MANAGER}{dry_run}"))
            .header(CONTENT_TYPE, media)
            .body(encode(body));
        let send = self.client.send(request, self.secret);
        match self.client.fence.as_ref().filter(|_| !self.dry_run) {
            Some(leadership) => leadership.fence(send).await,
            None => send.await,
        }
    }
}

/// The server reads an apply as YAML, which forbids or folds some characters that JSON leaves bare.
fn encode(body: &Value) -> Vec<u8> {
    let is_special = |c: char| {
        matches!(c, '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
    };
    let json = body.to_string();
    if !json.contains(is_special) {
        return json.into_bytes();
    }
    let escaped = |c: char| if is_special(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() };
    json.chars().map(escaped).collect::<String>().into_bytes()
}

fn absent_as_none(result: Result<Value, ApiError>) -> Result<Option<Value>, ApiError> {
    match result {
        Err(error) if error.class == Class::NotFound => Ok(None),
        other => other.map(Some),
    }
}
