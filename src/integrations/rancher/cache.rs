//! Rancher's kinds, reduced to what the rules read.

use std::{collections::HashMap, io::Read, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::{
    pod_security,
    pod_security::{Fault, File},
};
use crate::{
    api::object_id::ObjectId,
    k8s::informer,
    util::json::Json,
    webhook::offline::{Input, namespace_of},
};

/// Far above any cluster's spec, which the API server holds to 3 MiB.
const SAVED_SPEC_BYTES: u64 = 8 << 20;

pub type WatchedKind = informer::WatchedKind<fn(&Value) -> Value>;

const fn management(kind: &'static str, plural: &'static str, reduce: fn(&Value) -> Value) -> WatchedKind {
    WatchedKind::cluster("management.cattle.io", "v3", kind, plural, reduce)
}

pub const TEMPLATE: WatchedKind = management(
    "PodSecurityAdmissionConfigurationTemplate",
    "podsecurityadmissionconfigurationtemplates",
    |object| object["configuration"].clone(),
);
pub const MANAGEMENT_CLUSTER: WatchedKind = management("Cluster", "clusters", |_| Value::Null);
/// Whether it is on. A lock outranks the administrator's choice.
pub const FEATURE: WatchedKind = management("Feature", "features", |object| {
    [&object["status"]["lockedValue"], &object["spec"]["value"], &object["status"]["default"]]
        .iter()
        .find_map(|value| value.as_bool())
        .unwrap_or(false)
        .into()
});
pub const SNAPSHOT: WatchedKind =
    WatchedKind::cluster("rke.cattle.io", "v1", "ETCDSnapshot", "etcdsnapshots", snapshot).in_namespaces();
pub const CLUSTER: WatchedKind =
    WatchedKind::cluster("provisioning.cattle.io", "v1", "Cluster", "clusters", cluster).in_namespaces();
/// Watched by label, so only mainstay's own are held, and of those only a hash.
pub const PSA_SECRET: WatchedKind =
    WatchedKind::cluster("", "v1", "Secret", "secrets", pod_security::summarize_secret).in_namespaces();

pub const WATCHED_KINDS: [&WatchedKind; 6] =
    [&TEMPLATE, &MANAGEMENT_CLUSTER, &FEATURE, &SNAPSHOT, &CLUSTER, &PSA_SECRET];

#[derive(Default)]
pub struct State {
    /// False until every kind has been listed or found missing.
    pub synced: bool,
    /// False while the provisioning clusters' CRD has never been found.
    pub has_listed_clusters: bool,
    pub objects: HashMap<ObjectId, Arc<Value>>,
}

impl State {
    /// For `mainstay admit`, which has no watches.
    pub fn from_files(inputs: &[Input]) -> Self {
        let reduce = |Input { id, object, .. }: &Input| {
            let watched = WATCHED_KINDS.into_iter().find(|watched| id.is(watched.kind))?;
            Some((watched.id(namespace_of(id), id.name()), (watched.reduce)(object).into()))
        };
        Self { synced: true, has_listed_clusters: true, objects: inputs.iter().filter_map(reduce).collect() }
    }

    pub fn pod_security_file(&self, cluster: &Value) -> Result<Option<File>, Fault> {
        let template = self.get(&TEMPLATE, "", cluster["spec"][pod_security::TEMPLATE_NAME].text());
        pod_security::file(cluster, template.map(Arc::as_ref))
    }

    pub fn get(&self, source: &WatchedKind, namespace: &str, name: &str) -> Option<&Arc<Value>> {
        self.objects.get(&source.id(namespace, name))
    }
}

fn snapshot(object: &Value) -> Value {
    let saved = || {
        let metadata: Value =
            serde_json::from_slice(&BASE64_STANDARD.decode(object["snapshotFile"]["metadata"].text()).ok()?)
                .ok()?;
        let packed = BASE64_STANDARD.decode(metadata["provisioning-cluster-spec"].as_str()?).ok()?;
        let unpacked =
            std::io::BufReader::new(flate2::read::GzDecoder::new(&packed[..]).take(SAVED_SPEC_BYTES));
        let spec: Value = serde_json::from_reader(unpacked).ok().filter(Value::is_object)?;
        Some(
            json!({"hasVersion": !spec["kubernetesVersion"].text().is_empty(), "hasRkeConfig": spec["rkeConfig"].is_object()}),
        )
    };
    json!({"cluster": object["spec"]["clusterName"], "saved": saved()})
}

/// Has the shape of a cluster, with only what its Pod Security configuration depends on.
fn cluster(object: &Value) -> Value {
    let (metadata, spec, rke) = (&object["metadata"], &object["spec"], &object["spec"]["rkeConfig"]);
    let rke = rke.is_object().then(|| json!({pod_security::FILES: rke[pod_security::FILES], "machineGlobalConfig": {pod_security::ARGUMENTS: rke["machineGlobalConfig"][pod_security::ARGUMENTS]}}));
    json!({
        "metadata": {"name": metadata["name"], "generation": metadata["generation"], "deletionTimestamp": metadata["deletionTimestamp"]},
        "spec": {"kubernetesVersion": spec["kubernetesVersion"], pod_security::TEMPLATE_NAME: spec[pod_security::TEMPLATE_NAME], "rkeConfig": rke},
    })
}
