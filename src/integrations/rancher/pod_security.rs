//! How a Pod Security Admission template reaches a provisioned cluster: a file in a Secret, an entry
//! that mounts it, and an API server argument that names it.

use base64::{Engine, prelude::BASE64_STANDARD};
use semver::Version;
use serde_json::{Value, json};

use crate::util::json::{Json, same_but_for_empties};

const TEMPLATE_NAME: &str = "defaultPodSecurityAdmissionConfigurationTemplateName";
const FILES: &str = "machineSelectorFiles";
const ARGUMENTS: &str = "kube-apiserver-arg";
pub const KEY: &str = "admission-config-psact";
pub const SECRET_SUFFIX: &str = "-admission-configuration-psact";
/// Rancher mounts a Secret only for the clusters that this names.
pub const AUTHORIZED: &str = "rke.cattle.io/object-authorized-for-clusters";
pub const BACKUP_LABEL: &str = "resources.cattle.io/backup";
const FLAG: &str = "admission-control-config-file=";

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
#[derive(Debug, PartialEq)]
pub struct File {
    pub content: String,
    pub hash: String,
    path: String,
}

/// What a cluster's file follows from.
#[derive(PartialEq)]
pub struct Spec {
    has_name: bool,
    kubernetes_version: String,
    pub template: String,
}

impl Spec {
    pub fn of(cluster: &Value) -> Self {
        Self {
            has_name: !cluster["metadata"]["name"].text().is_empty(),
            kubernetes_version: cluster["spec"]["kubernetesVersion"].text().into(),
            template: cluster["spec"][TEMPLATE_NAME].text().into(),
        }
    }
}

/// A template's settings that are not empty, in the order in which the file has them.
#[derive(PartialEq)]
pub struct Template {
    defaults: Vec<(&'static str, String)>,
    exemptions: Vec<(&'static str, Vec<String>)>,
}

impl Template {
    pub fn of(configuration: &Value) -> Self {
        let text = |value: &Value| value.text().to_owned();
        let defaults = ["audit", "audit-version", "enforce", "enforce-version", "warn", "warn-version"]
            .map(|key| (key, text(&configuration["defaults"][key])));
        let exemptions = ["namespaces", "runtimeClasses", "usernames"]
            .map(|key| (key, configuration["exemptions"][key].items().iter().map(text).collect::<Vec<_>>()));
        Self {
            defaults: defaults.into_iter().filter(|(_, value)| !value.is_empty()).collect(),
            exemptions: exemptions.into_iter().filter(|(_, names)| !names.is_empty()).collect(),
        }
    }
}

/// Whether Pod Security is mainstay's concern for this cluster at all.
pub fn applies(cluster: &Value) -> bool {
    cluster["metadata"]["name"] != "local"
        && cluster["spec"]["rkeConfig"].is_object()
        && cluster["metadata"]["deletionTimestamp"].is_null()
}

pub fn hash(bytes: &[u8]) -> String {
    BASE64_STANDARD.encode(ring::digest::digest(&ring::digest::SHA256, bytes))
}

/// `None` for a cluster that names no template.
pub fn file(spec: &Spec, template: Option<&Template>) -> Result<Option<File>, Fault> {
    let (text, name) = (spec.kubernetes_version.as_str(), spec.template.as_str());
    let field = format!("spec.{TEMPLATE_NAME}");
    let version =
        version(text).ok_or_else(|| fault("spec.kubernetesVersion", "must look like v1.31.4+rke2r1"))?;
    if name.is_empty() {
        return Ok(None);
    } else if !has_pod_security(&version) {
        return Err(fault(&field, "needs Kubernetes 1.23 or later"));
    } else if !spec.has_name {
        return Err(fault(
            "metadata.name",
            "is required with a Pod Security template, as it names the Secret",
        ));
    }
    let runtime = ["k3s", "rke2"].into_iter().find(|runtime| text.contains(runtime));
    let runtime = runtime.ok_or_else(|| {
        fault("spec.kubernetesVersion", "must name k3s or rke2 for a Pod Security template to be mounted")
    })?;
    let template = template.ok_or_else(|| Fault {
        provisional: true,
        ..fault(&field, format!("there is no template {name:?}"))
    })?;
    let content = render(template, if (version.major, version.minor) < (1, 25) { "v1beta1" } else { "v1" });
    Ok(Some(File { hash: hash(content.as_bytes()), content, path: mount_path(runtime) }))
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

fn mount_path(runtime: &str) -> String {
    format!("/etc/rancher/{runtime}/config/rancher-psact.yaml")
}

fn is_mount_path(path: &str) -> bool {
    ["k3s", "rke2", ""].iter().any(|runtime| path == mount_path(runtime))
}

/// Laid out by hand, to the byte, as Go's YAML encoder does: other bytes would change every cluster's
/// hash, and so restart its control plane.
fn render(template: &Template, version: &str) -> String {
    let block = |name: &str, lines: String| {
        if lines.is_empty() { format!("    {name}: {{}}\n") } else { format!("    {name}:\n{lines}") }
    };
    let default = |(key, value): &(&str, String)| format!("      {key}: {}\n", scalar(value));
    let exemption = |(key, names): &(&str, Vec<String>)| {
        let items: String =
            names.iter().flat_map(|name| ["      - ".into(), scalar(name), "\n".into()]).collect();
        format!("      {key}:\n{items}")
    };
    let defaults = template.defaults.iter().map(default).collect();
    let exemptions = template.exemptions.iter().map(exemption).collect();
    [
        "apiVersion: apiserver.config.k8s.io/v1\nkind: AdmissionConfiguration\nplugins:\n- configuration:\n",
        &format!("    apiVersion: pod-security.admission.config.k8s.io/{version}\n"),
        &block("defaults", defaults),
        &block("exemptions", exemptions),
        "    kind: PodSecurityConfiguration\n  name: PodSecurity\n  path: \"\"\n",
    ]
    .concat()
}

/// Bare only if it reads back as the same text.
fn scalar(text: &str) -> String {
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && !text.ends_with(':')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:/@+=".contains(c));
    if is_plain && crate::manifest::is_plain_text(text) { text.into() } else { json!(text).to_string() }
}

fn entry(cluster: &Value, path: &str, hash: &str) -> Value {
    let secret = json!({"name": format!("{}{SECRET_SUFFIX}", cluster["metadata"]["name"].text()), "items": [{"key": KEY, "path": path, "hash": hash}]});
    json!({"machineLabelSelector": {"matchLabels": {"rke.cattle.io/control-plane-role": "true"}}, "fileSources": [{"secret": secret}]})
}

/// The path and hash of an entry that is mainstay's or upstream's, for any runtime.
fn managed<'a>(cluster: &Value, file: &'a Value) -> Option<(&'a str, &'a str)> {
    let item = &file["fileSources"][0]["secret"]["items"][0];
    let (path, hash) = (item["path"].text(), item["hash"].text());
    let expected = entry(cluster, path, hash);
    // A label with an empty value still selects.
    let labels = "/machineLabelSelector/matchLabels";
    (is_mount_path(path)
        && same_but_for_empties(file, &expected)
        && file.pointer(labels) == expected.pointer(labels))
    .then_some((path, hash))
}

/// The hashes that a cluster's managed entries expect of its Secret.
pub fn mounted(cluster: &Value) -> Vec<(&str, &str)> {
    cluster["spec"]["rkeConfig"][FILES].items().iter().filter_map(|file| managed(cluster, file)).collect()
}

fn arguments(cluster: &Value) -> Result<Vec<String>, Fault> {
    let text = |item: &Value| item.as_str().map_or(item.to_string(), String::from).trim().to_owned();
    match &cluster["spec"]["rkeConfig"]["machineGlobalConfig"][ARGUMENTS] {
        Value::Null => Ok(Vec::new()),
        one @ Value::String(_) => Ok(vec![text(one)]),
        Value::Array(items) => Ok(items.iter().map(text).collect()),
        _ => Err(fault(
            "spec.rkeConfig.machineGlobalConfig",
            format!("{ARGUMENTS} must be a string or a list"),
        )),
    }
}

fn is_managed(argument: &str) -> bool {
    argument.strip_prefix(FLAG).is_some_and(is_mount_path)
}

/// Makes the cluster mount this file, or none. Returns a warning if the user's own argument overrides it.
pub fn mount(cluster: &mut Value, file: Option<&File>) -> Result<Option<String>, Fault> {
    let wanted = file.map(|file| format!("{FLAG}{}", file.path));
    let mut arguments = arguments(cluster)?;
    arguments.retain(|argument| !is_managed(argument) || Some(argument) == wanted.as_ref());
    if let Some(wanted) = wanted.filter(|wanted| !arguments.contains(wanted)) {
        arguments.insert(0, wanted);
    }
    let is_overridden = file.is_some()
        && arguments.iter().any(|argument| argument.starts_with(FLAG) && !is_managed(argument));
    let stored = cluster["spec"]["rkeConfig"][FILES].items();
    let own = stored.iter().filter(|file| managed(cluster, file).is_none()).cloned();
    let ours = file.map(|File { path, hash, .. }| {
        let kept = stored.iter().find(|stored| managed(cluster, stored) == Some((path, hash)));
        kept.cloned().unwrap_or_else(|| entry(cluster, path, hash))
    });
    let files: Vec<Value> = own.chain(ours).collect();
    for (parent, key, list) in [
        ("/spec/rkeConfig", FILES, json!(files)),
        ("/spec/rkeConfig/machineGlobalConfig", ARGUMENTS, json!(arguments)),
    ] {
        if list.items().is_empty() {
            cluster.remove_at(parent, key);
        } else {
            cluster.set(&parent.split('/').skip(1).chain([key]).collect::<Vec<_>>(), list);
        }
    }
    Ok(is_overridden
        .then(|| format!("the cluster's own {FLAG} argument may override its Pod Security template")))
}

/// What differs from how `mount` would leave the cluster.
pub fn check_mounted(cluster: &Value, file: Option<&File>) -> Vec<Fault> {
    let expected: Vec<(&str, &str)> =
        file.iter().map(|file| (file.path.as_str(), file.hash.as_str())).collect();
    let mut faults = Vec::new();
    if mounted(cluster) != expected {
        faults.push(fault(
            "spec.rkeConfig.machineSelectorFiles",
            "the Pod Security file does not match the cluster's template",
        ));
    }
    match arguments(cluster) {
        Err(fault) => faults.push(fault),
        Ok(arguments) if arguments.iter().any(|argument| is_managed(argument)) != file.is_some() => {
            faults.push(fault(
                "spec.rkeConfig.machineGlobalConfig",
                format!("the {FLAG} argument does not match the cluster's template"),
            ));
        }
        Ok(_) => {}
    }
    faults
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_has_upstreams_bytes() {
        let level =
            |key: &str| [(key.to_owned(), json!("restricted")), (format!("{key}-version"), json!("latest"))];
        let defaults: Value = ["enforce", "audit", "warn"].into_iter().flat_map(level).collect();
        let configuration = json!({"defaults": defaults, "exemptions": {"usernames": [], "namespaces": ["kube-system", "cattle-system"]}});
        assert_eq!(
            hash(render(&Template::of(&configuration), "v1").as_bytes()),
            "fBCIUsyqM5OTDiRb3Crv1qu32AtLb8TJQHmq+fkIJJ0="
        );
    }

    #[test]
    fn a_name_stays_a_name() {
        let names =
            json!(["system:serviceaccount:a:b", "no", "1.10", "a\n  enforce: privileged", "x #y", ""]);
        let file: Value = serde_saphyr::from_str(&render(
            &Template::of(&json!({"exemptions": {"usernames": names}})),
            "v1",
        ))
        .unwrap();
        let configuration = &file["plugins"][0]["configuration"];
        assert_eq!(
            (&configuration["exemptions"]["usernames"], &configuration["defaults"]),
            (&names, &json!({}))
        );
    }
}
