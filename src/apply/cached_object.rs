//! What the cache keeps of a live object.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    health,
    managed_fields::{field_set::FieldSet, ownership::Ownership, rules},
    secret_keys,
};
use crate::{
    api::{EXTENDED_ANNOTATION, FIELD_MANAGER, RELEASE_LABEL},
    manifest::object::RESTARTED_AT,
    util::{
        digest::Digest,
        json::Json,
        text::{printable, some_of},
        weight,
    },
};

#[derive(Clone, Debug)]
pub struct CachedObject {
    pub uid: Box<str>,
    pub resource_version: Box<str>,
    pub generation: i64,
    /// The digest of its release label. Only an object that has one shows in the labelled watch.
    pub release: Option<Digest>,
    pub terminating: bool,
    /// Its pod template has the time of a restart for new values.
    pub was_restarted: bool,
    /// What it takes in memory once parsed.
    pub weight: usize,
    /// Nobody but mainstay owns anything outside status, so an apply needs no closer look.
    pub undisputed: bool,
    /// Covers the UID and the values that mainstay or a person owns. It moves with every drift,
    /// and not with status or with what controllers add.
    pub fingerprint: Digest,
    /// Covers everything but status and bookkeeping; tells a changed object from an unchanged one.
    pub content: Digest,
    /// What it says, if it reports `Upgradeable=False`.
    pub not_upgradeable: Option<Box<str>>,
    /// The names of a Secret's keys that mainstay did not write.
    pub foreign_keys: Option<Box<str>>,
    /// See `Ownership::foreign`; as JSON text.
    foreign: Option<Box<str>>,
    /// What health gates read, as JSON text.
    status_view: Box<str>,
    /// All of it as JSON text, for a kind that has a health check.
    whole: Option<Box<str>>,
}

impl CachedObject {
    pub fn of(object: &Value) -> Self {
        let metadata = &object["metadata"];
        let ownership = Ownership::of(object);
        let body = object.as_object().into_iter().flatten();
        let body =
            body.filter(|(key, _)| !matches!(key.as_str(), "apiVersion" | "kind" | "metadata" | "status"));
        // The record of extensions is bookkeeping, so writing it is no change.
        let has_extensions = metadata["annotations"][EXTENDED_ANNOTATION].is_string();
        let annotations = metadata["annotations"].as_object().into_iter().flatten();
        let annotations = annotations.filter(|(key, _)| *key != EXTENDED_ANNOTATION);
        let content = Digest::of(
            body.map(|(key, value)| format!("{key}{value}"))
                .chain(["labels", "finalizers", "ownerReferences"].map(|key| metadata[key].to_string()))
                .chain(annotations.map(|(key, value)| format!("{key}{value}"))),
        );
        let uid = metadata["uid"].text();
        let fingerprint = if ownership.ours().is_empty() {
            Digest::of([uid, &content.to_string()])
        } else {
            let interactive = Some(ownership.interactive()).filter(|fields| !fields.is_empty());
            let interactive = interactive.map(|fields| fields.project(object)).unwrap_or_default();
            let ours = ownership.ours().project(object).to_string();
            Digest::of([uid, &ours, &interactive.to_string(), &rules::watched(object, &ownership)])
        };
        Self {
            uid: uid.into(),
            resource_version: metadata["resourceVersion"].text().into(),
            generation: metadata["generation"].as_i64().unwrap_or(0),
            release: metadata["labels"][RELEASE_LABEL].as_str().map(|name| Digest::of([name])),
            terminating: !metadata["deletionTimestamp"].is_null(),
            was_restarted: !object.at(&RESTARTED_AT).is_null(),
            weight: weight::of(object),
            undisputed: ownership.is_undisputed() && !has_extensions,
            fingerprint,
            content,
            not_upgradeable: health::not_upgradeable(object).map(Into::into),
            foreign_keys: foreign_keys(object, &ownership),
            foreign: ownership.foreign().map(|fields| fields.to_json().to_string().into()),
            status_view: status_view(object).into(),
            whole: None,
        }
    }

    pub fn whole_of(object: &Value) -> Self {
        let mut whole = object.clone();
        whole.remove_at("/metadata", "managedFields");
        Self { whole: Some(whole.to_string().into()), ..Self::of(object) }
    }
}

fn foreign_keys(object: &Value, ownership: &Ownership) -> Option<Box<str>> {
    let keys = (object["kind"] == "Secret").then(|| secret_keys::foreign(object, ownership))?;
    (!keys.is_empty()).then(|| printable(&some_of(keys, 10, ", ")).into())
}

fn status_view(object: &Value) -> String {
    if object["status"].is_null() {
        return String::new();
    }
    let spec = object["spec"].as_object().into_iter().flatten();
    let spec = spec.filter(|(key, value)| {
        value.is_number()
            || value.is_boolean()
            || matches!(key.as_str(), "clusterIP" | "ordinals" | "type" | "updateStrategy")
    });
    let spec: Value = spec.map(|(key, value)| (key.clone(), value.clone())).collect();
    let template = &object["metadata"]["annotations"]["deprecated.daemonset.template.generation"];
    let mut managers = object["metadata"]["managedFields"].items().iter();
    let ours = managers.find(|entry| entry["manager"] == FIELD_MANAGER && entry["operation"] == "Apply");
    let metadata = json!({"generation": object["metadata"]["generation"], "applied": ours.map(|entry| &entry["time"]), "template": template});
    json!({"metadata": metadata, "spec": spec, "status": object["status"]}).to_string()
}

impl CachedObject {
    /// Remembers who owned what from before someone cleared `managedFields`.
    pub fn following(mut self, earlier: Option<&Self>) -> Self {
        if self.foreign.is_none() {
            self.foreign =
                earlier.filter(|earlier| earlier.uid == self.uid).and_then(|earlier| earlier.foreign.clone());
        }
        self
    }

    pub fn foreign(&self) -> Option<FieldSet> {
        Some(FieldSet::parse(&serde_json::from_str(self.foreign.as_ref()?).ok()?))
    }

    pub fn whole(&self) -> Option<Value> {
        serde_json::from_str(self.whole.as_ref()?).ok()
    }

    /// The object's generation and status, with the numbers and flags of its spec and a few fields more.
    pub fn status_view(&self) -> Value {
        serde_json::from_str(&self.status_view).unwrap_or_default()
    }
}

/// When mainstay last changed the object, by the API server's clock.
pub fn applied_at(status_view: &Value) -> Option<Timestamp> {
    status_view["metadata"]["applied"].as_str()?.parse().ok()
}

/// Resource versions of one kind are ordered as numbers. Any others count as newer.
pub fn is_older(version: &str, than: &str) -> bool {
    matches!((version.parse::<u128>(), than.parse::<u128>()), (Ok(version), Ok(than)) if version < than)
}
