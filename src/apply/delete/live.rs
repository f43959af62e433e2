//! What the guards need to know of a live object.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::users;
use crate::{
    api::{
        RELEASE_LABEL,
        object_id::{CRD, NAMESPACE, ObjectId, RBAC, SECRET, SERVICE_ACCOUNT, split_api_version},
    },
    apply::{managed_fields::ownership::Ownership, secret_keys},
    manifest::keep,
    manifest::pod_spec::pod_spec,
    util::json::Json,
};

/// How long a rollout waits for finalizers before it completes without them.
const FINALIZER_TIMEOUT: SignedDuration = SignedDuration::from_secs(60);

/// Kubernetes removes these by itself, whatever else is deleted.
const BUILT_IN_FINALIZERS: [&str; 4] =
    ["foregroundDeletion", "orphan", "kubernetes.io/pv-protection", "kubernetes.io/pvc-protection"];

#[derive(Clone, Debug)]
pub struct Live {
    pub id: ObjectId,
    pub uid: Box<str>,
    pub resource_version: Box<str>,
    /// Its release label.
    pub release: Option<Box<str>>,
    pub deleted_at: Option<Timestamp>,
    /// Those that need a controller to run.
    pub finalizers: Vec<String>,
    pub owners: Vec<Owner>,
    /// mainstay has applied this very object.
    pub applied: bool,
    /// It was there before mainstay first did.
    pub adopted: bool,
    /// A mark to keep it, and one that no release put there.
    pub mark: Option<&'static str>,
    pub foreign_mark: Option<&'static str>,
    /// Of a Secret.
    pub foreign_keys: Vec<String>,
    /// Of a CRD: the group and kind that it defines.
    pub defines: Option<(String, String)>,
    /// Of a workload: the ServiceAccount that its pods run as.
    pub account: Option<ObjectId>,
    /// Of a binding.
    pub role: Option<ObjectId>,
    pub subjects: Vec<ObjectId>,
    /// Of a StatefulSet that has pods: the names of its claim templates.
    pub mounted_claims: Option<Vec<String>>,
}

#[derive(Clone, Debug)]
pub struct Owner {
    pub uid: Box<str>,
    pub group: String,
    pub kind: String,
    pub name: String,
}

impl Owner {
    pub fn all_of(object: &Value) -> Vec<Self> {
        let owner = |reference: &Value| Self {
            uid: reference["uid"].text().into(),
            group: split_api_version(reference["apiVersion"].text()).0.into(),
            kind: reference["kind"].text().into(),
            name: reference["name"].text().into(),
        };
        // Kubernetes deletes a token Secret with its account, although no reference says so.
        let annotations = &object["metadata"]["annotations"];
        let account = annotations["kubernetes.io/service-account.uid"].as_str().map(|uid| Self {
            uid: uid.into(),
            group: String::new(),
            kind: SERVICE_ACCOUNT.1.into(),
            name: annotations["kubernetes.io/service-account.name"].text().into(),
        });
        object["metadata"]["ownerReferences"].items().iter().map(owner).chain(account).collect()
    }
}

impl Live {
    pub fn of(id: ObjectId, object: &Value) -> Self {
        let (metadata, spec, ownership) = (&object["metadata"], &object["spec"], Ownership::of(object));
        let pair = |first: &Value, second: &Value| Some((first.as_str()?.into(), second.as_str()?.into()));
        let is_foreign = |(place, key): &(&str, &str)| !ownership.has_written(&["metadata", place, key]);
        // A Namespace has its finalizer in its spec.
        let finalizers = metadata["finalizers"]
            .items()
            .iter()
            .chain(spec["finalizers"].items().iter().filter(|_| id.is(NAMESPACE)));
        let has_pods = object["status"]["replicas"].as_i64().is_some_and(|count| count > 0);
        Self {
            uid: metadata["uid"].text().into(),
            resource_version: metadata["resourceVersion"].text().into(),
            release: metadata["labels"][RELEASE_LABEL].as_str().map(Box::from),
            deleted_at: metadata["deletionTimestamp"].text().parse().ok(),
            finalizers: finalizers
                .map(Json::text)
                .filter(|name| !BUILT_IN_FINALIZERS.contains(name))
                .map(String::from)
                .collect(),
            owners: Owner::all_of(object),
            applied: !ownership.ours().is_empty(),
            adopted: ownership.is_adopted(),
            mark: keep::marks(metadata).next().map(|(_, key)| key),
            foreign_mark: keep::marks(metadata).find(is_foreign).map(|(_, key)| key),
            foreign_keys: if id.is(SECRET) {
                secret_keys::foreign(object, &ownership).into_iter().cloned().collect()
            } else {
                Vec::new()
            },
            defines: pair(&spec["group"], &spec["names"]["kind"]).filter(|_| id.is(CRD)),
            account: pod_spec(id.group_kind(), object).map(|pod| users::account(id.namespace(), pod)),
            role: id.is_binding().then(|| role(&id, &object["roleRef"])),
            subjects: object["subjects"]
                .items()
                .iter()
                .filter(|_| id.is_binding())
                .map(|found| subject(&id, found))
                .collect(),
            mounted_claims: has_pods.then(|| claim_templates(object)),
            id,
        }
    }

    /// It is deleted, and stays until some controller has done its work.
    pub fn is_finalizing(&self) -> bool {
        self.deleted_at.is_some() && !self.finalizers.is_empty()
    }

    pub fn is_overdue(&self) -> bool {
        self.deleted_at.is_some_and(|time| Timestamp::now().duration_since(time) > FINALIZER_TIMEOUT)
    }

    pub fn is_role(&self) -> bool {
        self.id.is_rbac() && !self.id.is_binding()
    }

    /// Whether this is the other object's Namespace or CRD.
    pub fn contains(&self, other: &ObjectId) -> bool {
        (self.id.is(NAMESPACE) && other.namespace() == self.id.name())
            || self.defines.as_ref().is_some_and(|(group, kind)| other.is((group, kind)))
    }
}

pub fn claim_templates(stateful_set: &Value) -> Vec<String> {
    let templates = stateful_set["spec"]["volumeClaimTemplates"].items().iter();
    templates.map(|claim| claim["metadata"]["name"].text().into()).collect()
}

fn role(binding: &ObjectId, reference: &Value) -> ObjectId {
    let namespace = if reference["kind"] == "Role" { binding.namespace() } else { "" };
    ObjectId::new((RBAC, reference["kind"].text()), namespace, reference["name"].text())
}

fn subject(binding: &ObjectId, subject: &Value) -> ObjectId {
    let name = subject["name"].text();
    match subject["kind"].text() {
        "ServiceAccount" => {
            let namespace = subject["namespace"].as_str().filter(|namespace| !namespace.is_empty());
            ObjectId::new(SERVICE_ACCOUNT, namespace.unwrap_or(binding.namespace()), name)
        }
        "User" => user(name),
        kind => ObjectId::new((RBAC, kind), "", name),
    }
}

/// A ServiceAccount also goes by a user name.
pub fn user(name: &str) -> ObjectId {
    match name.strip_prefix("system:serviceaccount:").and_then(|account| account.split_once(':')) {
        Some((namespace, name)) => ObjectId::new(SERVICE_ACCOUNT, namespace, name),
        None => ObjectId::new((RBAC, "User"), "", name),
    }
}
