//! How a Pod Security Admission template reaches a provisioned cluster: a file in a Secret, an entry
//! that mounts it, and an API server argument that names it.

mod mount;
mod scalar;
mod template;

use base64::{Engine, prelude::BASE64_STANDARD};
pub use mount::{check_mounted, mount, mounted_hashes, reads_secret};
use semver::Version;
use serde_json::Value;
pub use template::Template;

use crate::{
    manifest,
    util::{digest::Digest, json::Json},
};

const TEMPLATE_NAME: &str = "defaultPodSecurityAdmissionConfigurationTemplateName";
pub const KEY: &str = "admission-config-psact";
pub const SECRET_SUFFIX: &str = "-admission-configuration-psact";
/// Rancher mounts a Secret only for the clusters that this lists, with commas between them.
pub const AUTHORIZED: &str = "rke.cattle.io/object-authorized-for-clusters";
pub const BACKUP_LABEL: &str = "resources.cattle.io/backup";

/// A field and what is wrong with it.
pub struct Fault {
    pub field: String,
    pub message: String,
    /// A watch may be about to deliver the template.
    pub provisional: bool,
}

fn fault(field: &str, message: impl Into<String>) -> Fault {
    Fault { field: field.into(), message: message.into(), provisional: false }
}

/// The file that a cluster's template asks for.
#[derive(Clone, Debug, PartialEq)]
pub struct File {
    pub content: String,
    pub hash: String,
    /// Set if the cluster's Secret has the same settings in other bytes.
    stored_hash: Option<String>,
}

impl File {
    fn has_hash(&self, hash: &str) -> bool {
        self.hash == hash || self.stored_hash.as_deref() == Some(hash)
    }
}

/// What a cluster's file follows from.
#[derive(PartialEq)]
pub struct Spec {
    pub name: String,
    kubernetes_version: String,
    pub template: String,
}

impl Spec {
    pub fn of(cluster: &Value) -> Self {
        Self {
            name: cluster["metadata"]["name"].text().into(),
            kubernetes_version: cluster["spec"]["kubernetesVersion"].text().into(),
            template: cluster["spec"][TEMPLATE_NAME].text().into(),
        }
    }
}

/// What a cluster's Secret holds.
#[derive(Clone, PartialEq)]
pub struct Secret {
    pub hash: String,
    /// The same for two files that differ only in layout and quoting.
    settings: Option<Digest>,
    pub clusters: Vec<String>,
    pub is_backed_up: bool,
}

impl Secret {
    pub fn of(object: &Value) -> Self {
        let content = BASE64_STANDARD.decode(object["data"][KEY].text()).unwrap_or_default();
        let clusters = object["metadata"]["annotations"][AUTHORIZED].text().split(',');
        Self {
            hash: hash(&content),
            settings: str::from_utf8(&content).ok().and_then(settings),
            clusters: clusters.filter(|name| !name.is_empty()).map(String::from).collect(),
            is_backed_up: object["metadata"]["labels"][BACKUP_LABEL] == "true",
        }
    }

    pub fn has_settings_of(&self, file: &File) -> bool {
        self.settings.is_some() && self.settings == settings(&file.content)
    }
}

fn settings(content: &str) -> Option<Digest> {
    let mut documents = Vec::new();
    manifest::documents(KEY, content, &mut Default::default(), |found| {
        documents.push(found.value.to_string())
    })
    .ok()?;
    Some(Digest::of(documents))
}

pub fn secret_name(cluster: &str) -> String {
    format!("{cluster}{SECRET_SUFFIX}")
}

/// Whether Pod Security is mainstay's concern for this cluster at all.
pub fn applies(cluster: &Value) -> bool {
    cluster["metadata"]["name"] != "local"
        && cluster["spec"]["rkeConfig"].is_object()
        && cluster["metadata"]["deletionTimestamp"].is_null()
}

fn hash(bytes: &[u8]) -> String {
    BASE64_STANDARD.encode(ring::digest::digest(&ring::digest::SHA256, bytes))
}

/// `None` for a cluster that names no template.
pub fn file(
    spec: &Spec,
    template: Option<&Template>,
    stored: Option<&Secret>,
) -> Result<Option<File>, Fault> {
    let (text, name) = (spec.kubernetes_version.as_str(), spec.template.as_str());
    let field = format!("spec.{TEMPLATE_NAME}");
    let version =
        version(text).ok_or_else(|| fault("spec.kubernetesVersion", "must look like v1.31.4+rke2r1"))?;
    if name.is_empty() {
        return Ok(None);
    } else if !has_pod_security(&version) {
        return Err(fault(&field, "needs Kubernetes 1.23 or later"));
    } else if spec.name.is_empty() {
        return Err(fault(
            "metadata.name",
            "is required with a Pod Security template, as it names the Secret",
        ));
    } else if runtime(text).is_none() {
        return Err(fault(
            "spec.kubernetesVersion",
            "must name k3s or rke2 for a Pod Security template to be mounted",
        ));
    }
    let template = template.ok_or_else(|| Fault {
        provisional: true,
        ..fault(&field, format!("there is no template {name:?}"))
    })?;
    let content = template.render(if (version.major, version.minor) < (1, 25) { "v1beta1" } else { "v1" });
    let file = File { hash: hash(content.as_bytes()), content, stored_hash: None };
    let same = stored.filter(|stored| stored.hash != file.hash && stored.has_settings_of(&file));
    Ok(Some(File { stored_hash: same.map(|stored| stored.hash.clone()), ..file }))
}

fn version(text: &str) -> Option<Version> {
    Version::parse(text.strip_prefix('v')?).ok()
}

/// The floor is `1.23.0-rancher0`, so `1.23.0-alpha.1` is below it.
fn has_pod_security(version: &Version) -> bool {
    Version::parse("1.23.0-rancher0").is_ok_and(|floor| version.cmp_precedence(&floor).is_ge())
}

pub fn is_too_old(cluster: &Value) -> bool {
    version(cluster["spec"]["kubernetesVersion"].text()).is_some_and(|version| !has_pod_security(&version))
}

fn runtime(version: &str) -> Option<&'static str> {
    ["k3s", "rke2"].into_iter().find(|runtime| version.contains(runtime))
}
