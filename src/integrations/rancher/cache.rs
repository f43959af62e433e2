//! Rancher's kinds, reduced to what the rules read.

use std::{collections::HashMap, io::Read};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use super::{
    pod_security,
    pod_security::{Fault, File, Secret, Spec, Template},
};
use crate::{
    api::object_id::ObjectId,
    k8s::informer,
    util::json::Json,
    webhook::offline::{Input, namespace_of},
};

/// Far above any cluster's spec, which the API server holds to 3 MiB.
const SAVED_SPEC_BYTES: u64 = 8 << 20;

pub type WatchedKind = informer::WatchedKind<fn(&Value) -> Record>;

const fn management(kind: &'static str, plural: &'static str, reduce: fn(&Value) -> Record) -> WatchedKind {
    WatchedKind::cluster("management.cattle.io", "v3", kind, plural, reduce)
}

pub const TEMPLATE: WatchedKind = management(
    "PodSecurityAdmissionConfigurationTemplate",
    "podsecurityadmissionconfigurationtemplates",
    |object| Record::Template(Template::of(&object["configuration"])),
);
const MANAGEMENT_CLUSTER: WatchedKind = management("Cluster", "clusters", |_| Record::ManagementCluster);
const FEATURE: WatchedKind = management("Feature", "features", feature);
const SNAPSHOT: WatchedKind =
    WatchedKind::cluster("rke.cattle.io", "v1", "ETCDSnapshot", "etcdsnapshots", snapshot).in_namespaces();
pub const CLUSTER: WatchedKind =
    WatchedKind::cluster("provisioning.cattle.io", "v1", "Cluster", "clusters", cluster).in_namespaces();
/// Watched by label, so only mainstay's own are held, and of those only hashes.
pub const PSA_SECRET: WatchedKind =
    WatchedKind::cluster("", "v1", "Secret", "secrets", |object| Record::Secret(Secret::of(object)))
        .in_namespaces();

pub const WATCHED_KINDS: [&WatchedKind; 6] =
    [&TEMPLATE, &MANAGEMENT_CLUSTER, &FEATURE, &SNAPSHOT, &CLUSTER, &PSA_SECRET];

/// What the cache keeps of an object. A field that is missing or mistyped reads as empty.
#[derive(PartialEq)]
pub enum Record {
    Template(Template),
    ManagementCluster,
    Feature { is_on: bool },
    Snapshot(Snapshot),
    Cluster(Box<Cluster>),
    Secret(Secret),
}

#[derive(PartialEq)]
pub struct Snapshot {
    pub cluster: String,
    pub saved_spec: Option<SavedSpec>,
}

/// Which parts of its cluster's spec a snapshot can restore.
#[derive(Clone, Copy, PartialEq)]
pub struct SavedSpec {
    pub has_version: bool,
    pub has_rke_config: bool,
}

#[derive(PartialEq)]
pub struct Cluster {
    /// `None` if its Pod Security is not mainstay's concern.
    pub pod_security: Option<Spec>,
    /// What it expects its Secret to hold.
    pub mounted_hashes: Vec<String>,
    pub reads_secret: bool,
}

#[derive(Default)]
pub struct State {
    /// False until every kind has been listed or found missing.
    pub synced: bool,
    /// False while the provisioning clusters' CRD has never been found.
    pub has_listed_clusters: bool,
    pub records: HashMap<ObjectId, Record>,
}

impl State {
    /// For `mainstay admit`, which has no watches.
    pub fn from_files(inputs: &[Input]) -> Self {
        let reduce = |Input { id, object, .. }: &Input| {
            let watched = WATCHED_KINDS.into_iter().find(|watched| id.is(watched.kind))?;
            Some((watched.id(namespace_of(id), id.name()), (watched.reduce)(object)))
        };
        Self { synced: true, has_listed_clusters: true, records: inputs.iter().filter_map(reduce).collect() }
    }

    pub fn pod_security_file(&self, namespace: &str, spec: &Spec) -> Result<Option<File>, Fault> {
        let template = match self.get(&TEMPLATE, "", &spec.template) {
            Some(Record::Template(template)) => Some(template),
            _ => None,
        };
        pod_security::file(spec, template, self.secret_of(namespace, &spec.name))
    }

    pub fn has_management_cluster(&self, name: &str) -> bool {
        self.get(&MANAGEMENT_CLUSTER, "", name).is_some()
    }

    /// `None` if there is no such feature.
    pub fn is_feature_on(&self, name: &str) -> Option<bool> {
        if let Record::Feature { is_on } = self.get(&FEATURE, "", name)? { Some(*is_on) } else { None }
    }

    pub fn snapshot(&self, namespace: &str, name: &str) -> Option<&Snapshot> {
        if let Record::Snapshot(snapshot) = self.get(&SNAPSHOT, namespace, name)? {
            Some(snapshot)
        } else {
            None
        }
    }

    pub fn cluster(&self, id: &ObjectId) -> Option<&Cluster> {
        if let Record::Cluster(cluster) = self.records.get(id)? { Some(cluster) } else { None }
    }

    pub fn secret_of(&self, namespace: &str, cluster: &str) -> Option<&Secret> {
        let record = self.get(&PSA_SECRET, namespace, &pod_security::secret_name(cluster))?;
        if let Record::Secret(secret) = record { Some(secret) } else { None }
    }

    fn get(&self, watched: &WatchedKind, namespace: &str, name: &str) -> Option<&Record> {
        self.records.get(&watched.id(namespace, name))
    }
}

/// A lock outranks the administrator's choice.
fn feature(object: &Value) -> Record {
    let choices = [&object["status"]["lockedValue"], &object["spec"]["value"], &object["status"]["default"]];
    Record::Feature { is_on: choices.into_iter().find_map(Value::as_bool).unwrap_or(false) }
}

fn snapshot(object: &Value) -> Record {
    let cluster = object["spec"]["clusterName"].text().into();
    Record::Snapshot(Snapshot { cluster, saved_spec: saved_spec(object["snapshotFile"]["metadata"].text()) })
}

fn saved_spec(metadata: &str) -> Option<SavedSpec> {
    let metadata: Value = serde_json::from_slice(&BASE64_STANDARD.decode(metadata).ok()?).ok()?;
    let packed = BASE64_STANDARD.decode(metadata["provisioning-cluster-spec"].as_str()?).ok()?;
    let unpacked = std::io::BufReader::new(flate2::read::GzDecoder::new(&packed[..]).take(SAVED_SPEC_BYTES));
    let spec: Value = serde_json::from_reader(unpacked).ok().filter(Value::is_object)?;
    Some(SavedSpec {
        has_version: !spec["kubernetesVersion"].text().is_empty(),
        has_rke_config: spec["rkeConfig"].is_object(),
    })
}

fn cluster(object: &Value) -> Record {
    Record::Cluster(Box::new(Cluster {
        pod_security: pod_security::applies(object).then(|| Spec::of(object)),
        mounted_hashes: pod_security::mounted_hashes(object).map(String::from).collect(),
        reads_secret: pod_security::reads_secret(object),
    }))
}
