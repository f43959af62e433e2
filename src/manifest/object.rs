//! One object of a release.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use super::normalize::PULL_SECRETS_ANNOTATION;
use super::{
    Document, annotations, builtin, compat::legacy_crd, helm, keep, limits, normalize::normalize,
    problem::Problem, size, sops, stage::Stage,
};
use crate::{
    api::{
        CREATE_ONLY_ANNOTATIONS,
        object_id::{CLUSTER_OPERATOR, CRD, GroupKind, JOB, ObjectId, split_api_version},
    },
    util::{digest::Digest, json::Json, text::printable, weight},
};

/// A checked and normalised object, with what its annotations ask for. Stored in the inventory.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    pub id: ObjectId,
    /// The API version, without the group.
    pub version: Box<str>,
    pub file: Arc<str>,
    pub line: usize,
    pub stage: Stage,
    pub intent: Intent,
    /// The manifest allows deleting the object to change an immutable field.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub replace: bool,
    /// The same, to undo a replacement: only if the live object was made since then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replace_since: Option<Timestamp>,
    /// The manifest forbids pruning the object.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub keep: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expects: Option<Box<Expectation>>,
    /// For a CRD, the kind it defines.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub defines: Option<Box<Definition>>,
    /// For a Job, a digest of its spec: each distinct spec runs once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<Digest>,
    /// For a Job that is a hook, when it runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run_on: Option<RunOn>,
    /// Of the values that were filled in, if any were.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub values: Option<Digest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    restart: Option<Box<Restart>>,
    /// Where it was taken from the live object, the fields that someone had edited, as `managedFields` lists them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub edited: Option<Box<Value>>,
    /// Where it was taken from the live object and leaves fields to others, the object with those, as JSON text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on_creation: Option<Box<str>>,
    pub digest: Digest,
    /// The annotations that decide whether this cluster gets the object.
    #[serde(skip)]
    pub selectors: Vec<(String, String)>,
    /// Its document as JSON text, kept only until an override has patched it.
    #[serde(skip)]
    pub(super) authored: Option<Box<str>>,
    /// Its author gave it a namespace.
    #[serde(skip)]
    pub(super) names_namespace: bool,
    /// The event, for a Helm hook that is never applied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unwanted_hook: Option<Box<str>>,
    /// JSON text, which takes a tenth of the memory of a parsed tree.
    body: Box<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Intent {
    Hold,
    CreateOnly,
    Delete,
}

/// The moves of its component for which a hook runs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunOn {
    pub install: bool,
    pub upgrade: bool,
}

/// When a change of values last restarted a workload.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Restart {
    at: Timestamp,
    /// The manifest's digest without it.
    digest: Digest,
}

/// What a manifest expects of its object's status, beyond what the kind implies.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Expectation {
    /// A condition's type and the status it must have.
    pub condition: Option<(String, String)>,
    /// The components that a ClusterOperator must report, and their versions.
    pub versions: Vec<(String, String)>,
    /// The object is not waited for at all.
    pub ungated: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    pub group: String,
    pub kind: String,
    pub namespaced: bool,
}

impl Definition {
    pub fn group_kind(&self) -> GroupKind<'_> {
        (&self.group, &self.kind)
    }
}

impl Manifest {
    pub fn new(file: &Arc<str>, stage: Stage, document: Document) -> Result<Self, Vec<Problem>> {
        let Document { line, value: mut object } = document;
        let id = match (identify(&object), sops::check(&object)) {
            (Ok(id), Ok(())) => id,
            (Ok(id), Err(fault)) => return Err(vec![Problem::at(file, line, format!("{id}: {fault}"))]),
            (_, Err(fault)) | (Err(fault), _) => return Err(vec![Problem::at(file, line, fault)]),
        };
        if id.is(CRD) && object["apiVersion"] == "apiextensions.k8s.io/v1beta1" {
            legacy_crd::convert(&mut object);
        }
        let status = object.remove_at("", "status").unwrap_or_default();
        let mut faults = builtin::conform(&mut object);
        normalize(id.group_kind(), &mut object);
        // The identity holds the namespace, so that placing an object does not rewrite its body.
        object.remove_at("/metadata", "namespace");

        let annotations = &object["metadata"]["annotations"];
        for key in annotations.as_object().into_iter().flat_map(|map| map.keys()) {
            annotations::misspelling(key).into_iter().for_each(|fault| faults.add(&annotation(key), fault));
        }
        let mut is_set = |names: &[&str]| {
            let mut set = false;
            for name in names {
                match annotations[*name].as_str() {
                    None => {}
                    Some("true") => set = true,
                    // Deleting is too grave to guess at, and a manifest that says "false" may be a bare stub.
                    Some(_) if name.ends_with("/delete") => faults.add(&annotation(name), "must be \"true\""),
                    Some(other) if other.eq_ignore_ascii_case("true") => set = true,
                    Some(other) if other.eq_ignore_ascii_case("false") => {}
                    Some(_) => faults.add(&annotation(name), "must be \"true\" or \"false\""),
                }
            }
            set
        };
        let delete = is_set(&["mainstay.dev/delete", "release.openshift.io/delete"]);
        let create_only = is_set(&CREATE_ONLY_ANNOTATIONS);
        let replace = is_set(&["mainstay.dev/replace"]);
        let keep = is_set(&["mainstay.dev/keep"]) || keep::marks(&object["metadata"]).next().is_some();
        // It is only checked here. `inventory::restarts` reads it.
        is_set(&[RESTART_ANNOTATION]);
        let run_on = run_on(&id, annotations).unwrap_or_else(|fault| {
            faults.add(&annotation(RUN_ON_ANNOTATION), fault);
            None
        });
        let expects = expectation(&id, annotations, &status).unwrap_or_else(|fault| {
            faults.add(&annotation(WAIT_FOR), fault);
            None
        });
        let body = object.to_string();
        size::check(id.group_kind(), &object, body.len())
            .map_err(|fault| vec![Problem::at(file, line, format!("{id}: {fault}"))])?;
        if !faults.is_empty() {
            return Err(faults
                .iter()
                .take(limits::PROBLEMS)
                .map(|fault| Problem::at(file, line, format!("{id}: {fault}")))
                .collect());
        }
        let spec = &object["spec"];
        Ok(Self {
            version: split_api_version(object["apiVersion"].text()).1.into(),
            file: file.clone(),
            line,
            stage,
            intent: match (delete, create_only) {
                (true, _) => Intent::Delete,
                (false, true) if !id.is(CLUSTER_OPERATOR) => Intent::CreateOnly,
                _ => Intent::Hold,
            },
            replace,
            replace_since: None,
            keep,
            defines: id.is(CRD).then(|| {
                let (group, kind) = (spec["group"].text().into(), spec["names"]["kind"].text().into());
                Box::new(Definition { group, kind, namespaced: spec["scope"] == "Namespaced" })
            }),
            run: id.is(JOB).then(|| Digest::of([spec.to_string()])),
            run_on,
            values: None,
            restart: None,
            edited: None,
            on_creation: None,
            digest: Digest::of([id.namespace(), &body, &status["versions"].to_string()]),
            selectors: super::selection::selectors(annotations),
            authored: None,
            names_namespace: true,
            unwanted_hook: helm::unwanted_hook(annotations).filter(|_| !delete).map(Box::from),
            body: body.into(),
            expects,
            id,
        })
    }

    /// The object to send.
    pub fn object(&self) -> Value {
        let mut object: Value = serde_json::from_str(&self.body).unwrap_or_default();
        if !self.id.namespace().is_empty() {
            object.set(&["metadata", "namespace"], self.id.namespace().into());
        }
        if let Some(time) = self.restarted_at() {
            object.set(&RESTARTED_AT, time.to_string().into());
        }
        object
    }

    /// Takes a changed `object()` whose identity and annotations are the same.
    pub(super) fn amend(&mut self, object: &Value) {
        let mut object = object.clone();
        object.remove_at("/metadata", "namespace");
        self.run = self.run.map(|_| Digest::of([object["spec"].to_string()]));
        self.body = object.to_string().into();
        self.digest = Digest::of([&self.digest.to_string(), &*self.body]);
    }

    /// Stating these fields of the live object in place of its own.
    pub fn as_found(&self, fields: &Value, edited: Option<Value>) -> Self {
        let (mut object, stated) = (fields.clone(), self.object());
        for path in [&["apiVersion"][..], &["kind"], &["metadata", "name"]] {
            object.set(path, stated.at(path).clone());
        }
        let mut found = self.restarted(None);
        found.amend(&object);
        // The values in it are not known, so they count as different from any others.
        Self { values: self.values.map(|_| found.digest), edited: edited.map(Box::new), ..found }
    }

    pub fn restarted_at(&self) -> Option<Timestamp> {
        self.restart.as_ref().map(|restart| restart.at)
    }

    /// With that time in its pod template, in place of any other.
    pub fn restarted(&self, time: Option<Timestamp>) -> Self {
        let plain = self.restart.as_ref().map_or(self.digest, |restart| restart.digest);
        Self {
            restart: time.map(|at| Box::new(Restart { at, digest: plain })),
            digest: time.map_or(plain, |time| Digest::of([plain.to_string(), time.to_string()])),
            ..self.clone()
        }
    }

    /// Of the object as JSON.
    pub fn bytes(&self) -> usize {
        self.body.len()
    }

    /// What the object takes in memory once parsed.
    pub fn weight(&self) -> usize {
        weight::of_text(self.body.as_bytes())
    }

    /// Removes the owner references that carry a UID, and returns whether there were any. No object of
    /// this cluster has that UID, so the garbage collector would delete the object at once.
    pub fn drop_owner_references(&mut self) -> bool {
        if !self.body.contains("\"ownerReferences\"") {
            return false;
        }
        let mut object: Value = serde_json::from_str(&self.body).unwrap_or_default();
        let references = object.remove_at("/metadata", "ownerReferences").unwrap_or_default();
        let (with_uid, others): (Vec<Value>, Vec<Value>) =
            references.items().iter().cloned().partition(|owner| !owner["uid"].text().is_empty());
        if with_uid.is_empty() {
            return false;
        } else if !others.is_empty() {
            object.set(&["metadata", "ownerReferences"], others.into());
        }
        self.body = object.to_string().into();
        self.digest = Digest::of([&self.digest.to_string(), "without owners"]);
        true
    }

    /// Applies the loader's rules on hooks and owners to a manifest that was stored without them.
    pub fn disarmed(self: &Arc<Self>) -> Arc<Self> {
        if !self.body.contains("helm.sh/hook") && !self.body.contains("\"ownerReferences\"") {
            return self.clone();
        }
        let hook = helm::unwanted_hook(&self.object()["metadata"]["annotations"]);
        let unwanted_hook = hook.filter(|_| self.intent != Intent::Delete).map(Box::from);
        let mut manifest = Self { unwanted_hook, ..Self::clone(self) };
        manifest.drop_owner_references();
        Arc::new(manifest)
    }

    /// `Kind in group/version`.
    pub fn served_as(&self) -> String {
        let (group, kind) = self.id.group_kind();
        printable(&format!("{kind} in {group}{}{}", if group.is_empty() { "" } else { "/" }, self.version))
    }

    pub fn kept(&self) -> Self {
        Self { keep: true, ..self.clone() }
    }

    pub fn replacing_since(&self, time: Timestamp) -> Self {
        Self { replace_since: Some(time), ..self.clone() }
    }

    /// `file:line`.
    pub fn origin(&self) -> String {
        format!("{}:{}", printable(&self.file), self.line)
    }

    pub fn problem(&self, message: impl std::fmt::Display) -> Problem {
        Problem::at(&self.file, self.line, format!("{}: {message}", self.id))
    }

    /// Tells cheaply whether it is worth parsing the object.
    pub(super) fn mentions(&self, text: &str) -> bool {
        self.body.contains(text)
    }

    pub(super) fn is_copy_of(&self, other: &Self) -> bool {
        (&self.id, &self.body, &self.expects) == (&other.id, &other.body, &other.expects)
    }

    /// For a kind whose scope was not known when the release was loaded.
    pub fn placed(&self, namespaced: bool) -> Self {
        let mut manifest = self.clone();
        manifest.place(namespaced);
        manifest
    }

    pub(super) fn place(&mut self, namespaced: bool) {
        if namespaced == self.id.namespace().is_empty() {
            let namespace = if namespaced { "default" } else { "" };
            self.id = ObjectId::new(self.id.group_kind(), namespace, self.id.name());
        }
    }
}

/// Leaves out the body, which may be a Secret's.
impl std::fmt::Debug for Manifest {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{} ({})", self.id, self.origin())
    }
}

pub fn identify(object: &Value) -> Result<ObjectId, String> {
    if !object.is_object() {
        return Err("the document is not a Kubernetes object".into());
    }
    let required = |field: &str, value: &Value| match value {
        Value::String(text) if !text.is_empty() => Ok(()),
        Value::Null | Value::String(_) => Err(format!("the document has no {field}")),
        _ => Err(format!("{field} must be a string; quote it")),
    };
    if object["Pulled"].is_string() && object["kind"].is_null() {
        return Err("this is what Helm prints as it pulls a chart; remove the lines Pulled and Digest".into());
    }
    required("apiVersion", &object["apiVersion"])?;
    required("kind", &object["kind"])?;
    let (group, version) = split_api_version(object["apiVersion"].text());
    if group == "kustomize.config.k8s.io" {
        return Err("this is Kustomize input; put the output of `kubectl kustomize` in the release".into());
    }
    if version.is_empty() || version.contains('/') {
        return Err("apiVersion must be `version` or `group/version`".into());
    }
    if let Some(fault) = builtin::misspelling((group, object["kind"].text())) {
        return Err(fault);
    }
    let metadata = &object["metadata"];
    required("metadata.name", &metadata["name"])?;
    for field in ["name", "namespace"] {
        let text = metadata[field].text();
        if matches!(text, "." | "..")
            || text.contains(['/', '%'])
            || text.contains(char::is_control)
            || text.len() > 512
        {
            return Err(format!("metadata.{field} is not a valid name"));
        }
    }
    Ok(ObjectId::new((group, object["kind"].text()), metadata["namespace"].text(), metadata["name"].text()))
}

const WAIT_FOR: &str = "mainstay.dev/wait-for";
pub const RESTART_ANNOTATION: &str = "mainstay.dev/restart";
pub const RUN_ON_ANNOTATION: &str = "mainstay.dev/run-on";
/// A time and not a checksum, from which anyone who may read the workload could guess a secret.
pub const RESTARTED_AT: [&str; 5] =
    ["spec", "template", "metadata", "annotations", "mainstay.dev/restarted-at"];

fn run_on(id: &ObjectId, annotations: &Value) -> Result<Option<RunOn>, &'static str> {
    let Some(text) = annotations[RUN_ON_ANNOTATION].as_str() else { return Ok(None) };
    let events: Vec<&str> = text.split(',').map(str::trim).collect();
    if !id.is(JOB) {
        return Err("is only for a Job");
    } else if !events.iter().all(|event| ["install", "upgrade"].contains(event)) {
        return Err("must be `install`, `upgrade` or `install,upgrade`");
    }
    Ok(Some(RunOn { install: events.contains(&"install"), upgrade: events.contains(&"upgrade") }))
}

fn annotation(name: &str) -> String {
    format!("metadata.annotations[{name}]")
}

fn expectation(
    id: &ObjectId,
    annotations: &Value,
    status: &Value,
) -> Result<Option<Box<Expectation>>, String> {
    let mut expects = Expectation::default();
    match annotations[WAIT_FOR].as_str().map(|text| text.split_once('=').unwrap_or((text, "True"))) {
        None => {}
        Some(("none", _)) => expects.ungated = true,
        Some((kind, status @ ("True" | "False"))) if !kind.is_empty() => {
            expects.condition = Some((kind.into(), status.into()));
        }
        Some(_) => return Err("must be `Condition`, `Condition=False` or `none`".into()),
    }
    if id.is(CLUSTER_OPERATOR) {
        let versions = status["versions"].items().iter();
        expects.versions =
            versions.map(|entry| (entry["name"].text().into(), entry["version"].text().into())).collect();
    }
    Ok((expects != Expectation::default()).then(|| Box::new(expects)))
}
