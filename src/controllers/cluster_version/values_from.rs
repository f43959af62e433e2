//! Reads the Secrets and ConfigMaps of `spec.valuesFrom`, and follows their changes.

use std::{collections::BTreeMap, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use serde_json::Value;
use tokio::sync::watch;

use super::{
    acceptance::rejection::{Rejection, RejectionReason},
    context::Context,
};
use crate::{
    api::{
        cluster_version::{ClusterVersionSpec, ValuesSource},
        object_id::{ObjectId, SECRET},
    },
    k8s::{
        discovery::Resource,
        error::ApiError,
        informer::{Change, Filter, Informer},
    },
    manifest::values::{ExternalValue, ExternalValues},
    util::json::Json,
};

/// The values of all sources, or why they cannot be had.
pub type Merged = Result<Arc<ExternalValues>, Rejection>;

/// One source's keys. `None` if it does not exist.
type Content = Result<Option<ExternalValues>, String>;

/// Dropping it ends the watches.
pub struct Follower {
    pub sources: Vec<ValuesSource>,
    ids: Vec<ObjectId>,
    /// `None` until the source has been listed.
    contents: watch::Receiver<Vec<Option<Content>>>,
    _informers: Vec<Informer>,
}

fn locate(context: &Context, source: &ValuesSource) -> (Arc<Resource>, ObjectId) {
    let resource =
        if source.secret_ref.is_some() { Resource::of::<Secret>() } else { Resource::of::<ConfigMap>() };
    let name =
        source.secret_ref.iter().chain(&source.config_map_ref).next().map_or("", |reference| &reference.name);
    let id = ObjectId::new(resource.group_kind(), &context.namespace, name);
    (resource, id)
}

fn keys(id: &ObjectId, object: &Value) -> ExternalValues {
    let (is_secret, mut keys) = (id.is(SECRET), BTreeMap::new());
    let salt = is_secret.then(|| object["metadata"]["uid"].text().to_owned());
    for (field, is_encoded) in [("data", is_secret), ("binaryData", true)] {
        for (key, text) in object[field].as_object().into_iter().flatten() {
            let bytes = if is_encoded {
                BASE64_STANDARD.decode(text.text()).unwrap_or_default()
            } else {
                text.text().into()
            };
            keys.insert(
                key.clone(),
                ExternalValue { bytes, source: id.to_string(), is_secret, salt: salt.clone() },
            );
        }
    }
    keys
}

/// A source that is missing must not turn its values back into their defaults.
fn merge<'a>(contents: impl Iterator<Item = (&'a ObjectId, Content)>) -> Merged {
    let mut merged = ExternalValues::new();
    for (id, content) in contents {
        let unreadable = |why| {
            RejectionReason::ClusterUnavailable
                .because(format!("spec.valuesFrom: {id} cannot be read: {why}"))
        };
        let absent = || RejectionReason::LoadPayload.because(format!("spec.valuesFrom: {id} does not exist"));
        merged.extend(content.map_err(unreadable)?.ok_or_else(absent)?);
    }
    Ok(merged.into())
}

/// Once, for a command.
pub async fn read(context: &Context, spec: &ClusterVersionSpec) -> Merged {
    let mut contents = Vec::new();
    for (resource, id) in spec.values_from.iter().map(|source| locate(context, source)) {
        let object = context.client.api(&resource, id.namespace()).get(id.name()).await;
        let content = object.map(|object| object.map(|object| keys(&id, &object)));
        contents.push((id, content.map_err(|error: ApiError| error.to_string())));
    }
    merge(contents.iter().map(|(id, content)| (id, content.clone())))
}

impl Follower {
    pub fn new(context: &Context, sources: &[ValuesSource]) -> Self {
        let (sender, contents) = watch::channel(vec![None; sources.len()]);
        let follow = |(index, source): (usize, &ValuesSource)| {
            let ((resource, id), sender) = (locate(context, source), sender.clone());
            let handle = move |change: Change<ExternalValues>| {
                let content = match change {
                    Change::Listed(mut objects) => Ok(objects.pop().map(|(_, keys)| keys)),
                    Change::Applied(_, keys) => Ok(Some(keys)),
                    Change::Deleted(..) => Ok(None),
                    Change::Failed(error) => Err(error.to_string()),
                };
                // What was last seen stands while the watch is broken.
                sender.send_if_modified(|contents| {
                    let is_news = |known: &&mut Option<Content>| {
                        known.as_ref().is_none_or(|known| content.is_ok() && *known != content)
                    };
                    contents
                        .get_mut(index)
                        .filter(is_news)
                        .map(|known| *known = Some(content.clone()))
                        .is_some()
                });
            };
            let (filter, source) = (Filter::single(&id), id.clone());
            (
                id,
                Informer::start(
                    &context.client,
                    resource,
                    filter,
                    move |object| keys(&source, object),
                    handle,
                ),
            )
        };
        let (ids, informers) = sources.iter().enumerate().map(follow).unzip();
        Self { sources: sources.into(), ids, contents, _informers: informers }
    }

    /// Every source has answered, or failed to.
    pub fn is_informed(&self) -> bool {
        self.contents.borrow().iter().all(Option::is_some)
    }

    pub fn has_every_source(&self) -> bool {
        self.contents.borrow().iter().all(|content| matches!(content, Some(Ok(Some(_)))))
    }

    pub fn current(&mut self) -> Merged {
        let contents = self.contents.borrow_and_update().clone();
        merge(self.ids.iter().zip(contents.into_iter().map(|content| content.unwrap_or(Ok(None)))))
    }

    /// Ends once some value is other than `current` last returned.
    pub async fn changed(&mut self) {
        if self.contents.changed().await.is_err() {
            std::future::pending().await
        }
    }
}
