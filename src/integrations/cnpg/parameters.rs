//! The plugin's entry in a Cluster's `spec.plugins`.

use serde_json::Value;

use super::{
    PLUGIN,
    definition::{MOST_PER_CLUSTER, PULL_POLICY_RULE, TABLESPACE, is_pull_policy},
};
use crate::{
    api::{
        field_error::FieldErrors,
        names::{is_dns_label, is_subdomain},
    },
    util::{digest::Digest, json::Json},
};

pub const DATA_ROOT: &str = "/var/lib/postgresql";
pub const CONTROLLER_PATH: &str = "/controller";
/// Lists PostgresSidecars. All other parameters describe one more sidecar, in place.
const DEFINITIONS: &str = "sidecars";
const PULL_POLICY: &str = "Always";
const NAMES: [&str; 13] = [
    DEFINITIONS,
    "pvc",
    "image",
    "secretName",
    "secretKey",
    "imagePullPolicy",
    "containerName",
    "mountPath",
    "secretEnv",
    "command",
    "cpu",
    "memory",
    "dataAccess",
];

/// What is wrong with one field of the entry at this position.
#[derive(Debug, PartialEq)]
pub struct Invalid {
    pub position: usize,
    pub field: Vec<String>,
    pub value: String,
    pub message: &'static str,
}

pub fn field_errors(invalid: &[Invalid]) -> FieldErrors {
    let mut errors = FieldErrors::default();
    for Invalid { position, field, message, .. } in invalid {
        errors.add(&format!("spec.plugins[{position}].{}", field.join(".")), message);
    }
    errors
}

/// Valid parameters, with their defaults. What is empty is not wanted.
pub struct Sidecar<'a> {
    /// Of the parameters as they were written.
    pub revision: Digest,
    pub name: &'a str,
    pub image: &'a str,
    pub pull_policy: &'a str,
    pub claim: &'a str,
    pub mount_path: &'a str,
    pub secret_name: &'a str,
    pub secret_key: &'a str,
    pub secret_env: &'a str,
    pub command: Vec<String>,
    pub cpu: &'a str,
    pub memory: &'a str,
    pub data_access: &'a str,
}

fn is_enabled(entry: &Value) -> bool {
    entry["name"] == PLUGIN && entry["enabled"] != false
}

/// The enabled entry, and its position.
pub fn entry(cluster: &Value) -> Option<(usize, &Value)> {
    cluster["spec"]["plugins"].items().iter().enumerate().find(|(_, entry)| is_enabled(entry))
}

/// The PostgresSidecars that the entry names, even while it is disabled.
pub fn definitions(cluster: &Value) -> Vec<String> {
    let entry = cluster["spec"]["plugins"].items().iter().find(|entry| entry["name"] == PLUGIN);
    let list = entry.and_then(|entry| entry["parameters"][DEFINITIONS].as_str());
    list.into_iter().flat_map(|list| list.split(',')).map(|name| name.trim().into()).collect()
}

/// The pull policy says nothing, since it may be left from a default.
fn has_inline_sidecar(entry: &Value) -> bool {
    let is_given = |name: &&str| !entry["parameters"][name].is_null();
    !is_given(&DEFINITIONS)
        || NAMES.into_iter().filter(is_given).any(|name| !matches!(name, DEFINITIONS | "imagePullPolicy"))
}

pub fn apply_defaults(cluster: &mut Value) {
    for entry in cluster.items_mut("/spec/plugins").iter_mut().filter(|entry| {
        is_enabled(entry) && has_inline_sidecar(entry) && entry["parameters"]["imagePullPolicy"].is_null()
    }) {
        entry.set(&["parameters", "imagePullPolicy"], PULL_POLICY.into());
    }
}

/// `None` if the plugin is absent or disabled, or only names PostgresSidecars.
pub fn validate(cluster: &Value) -> Result<Option<Sidecar<'_>>, Vec<Invalid>> {
    let Some((position, entry)) = entry(cluster) else { return Ok(None) };
    let parameters = &entry["parameters"];
    let given = |name: &str, default: &'static str| parameters[name].as_str().unwrap_or(default);
    let command = parameters["command"].as_str().map(serde_json::from_str::<Vec<String>>).transpose();
    let (is_inline, definitions) = (has_inline_sidecar(entry), definitions(cluster));
    let written = parameters.as_object().into_iter().flatten().filter(|(name, _)| *name != DEFINITIONS);
    let sidecar = Sidecar {
        revision: Digest::of(written.flat_map(|(name, value)| [name.as_str(), value.text()])),
        name: given("containerName", "sidecar"),
        image: given("image", ""),
        pull_policy: given("imagePullPolicy", PULL_POLICY),
        claim: given("pvc", ""),
        mount_path: given("mountPath", "/backup"),
        secret_name: given("secretName", ""),
        secret_key: given("secretKey", ""),
        secret_env: given("secretEnv", "KOPIA_PASSWORD"),
        command: command.as_ref().ok().cloned().flatten().unwrap_or_default(),
        cpu: given("cpu", ""),
        memory: given("memory", ""),
        data_access: given("dataAccess", "readOnly"),
    };
    let Sidecar { name, image, claim, mount_path, secret_name, secret_key, secret_env, .. } = sidecar;
    let is_key = |text: &str| {
        text.len() <= 253
            && text != "."
            && !text.starts_with("..")
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
    };
    let mount = std::path::Path::new(mount_path);
    let is_taken = [DATA_ROOT, CONTROLLER_PATH]
        .iter()
        .any(|taken| mount.starts_with(taken) || std::path::Path::new(taken).starts_with(mount));
    let rules = [
        ("pvc", claim.is_empty() || is_subdomain(claim), "must be a claim's name"),
        ("pvc", !claim.contains(TABLESPACE), "cannot contain -tbs-"),
        ("image", !image.is_empty() || !is_inline, "cannot be empty"),
        ("image", !image.contains(char::is_whitespace), "cannot contain white space"),
        ("secretName", !secret_name.is_empty() || secret_key.is_empty(), "cannot be empty"),
        ("secretName", secret_name.is_empty() || is_subdomain(secret_name), "must be a Secret's name"),
        ("secretKey", !secret_key.is_empty() || secret_name.is_empty(), "cannot be empty"),
        ("secretKey", is_key(secret_key), "must be a Secret's key"),
        ("imagePullPolicy", is_pull_policy(sidecar.pull_policy), PULL_POLICY_RULE),
        ("containerName", is_dns_label(name), "must be a DNS label"),
        ("containerName", !matches!(name, "postgres" | "bootstrap-controller"), "is taken by CloudNativePG"),
        (
            "mountPath",
            mount.is_absolute() && !mount_path.contains("..") && !mount_path.contains(':'),
            "must be an absolute path",
        ),
        ("mountPath", !mount.is_absolute() || !is_taken, "cannot overlap /controller or /var/lib/postgresql"),
        (
            "secretEnv",
            is_key(secret_env) && secret_env.starts_with(|c: char| !c.is_ascii_digit()),
            "must be a variable's name",
        ),
        ("command", command.is_ok(), "must be a JSON list of strings"),
        ("cpu", is_quantity(sidecar.cpu, &["m"]), "must be a quantity such as 100m"),
        (
            "memory",
            is_quantity(sidecar.memory, &["k", "M", "G", "T", "Ki", "Mi", "Gi", "Ti"]),
            "must be a quantity such as 128Mi",
        ),
        (
            "dataAccess",
            matches!(sidecar.data_access, "none" | "readOnly" | "readWrite"),
            "must be none, readOnly or readWrite",
        ),
        (
            DEFINITIONS,
            definitions.iter().all(|name| is_subdomain(name)),
            "must be names of PostgresSidecars, with commas between",
        ),
        (DEFINITIONS, definitions.len() <= MOST_PER_CLUSTER, "cannot have more than 8 names"),
    ];
    let broken = rules.into_iter().filter(|(_, holds, _)| !holds).map(|(name, _, message)| (name, message));
    let keys = parameters.as_object().into_iter().flatten();
    let unfit = keys.filter_map(|(name, value)| match NAMES.contains(&name.as_str()) {
        false => Some((name.as_str(), "is not a parameter of this plugin")),
        true => (!value.is_string()).then_some((name.as_str(), "must be a string")),
    });
    let mut invalid: Vec<Invalid> =
        broken.chain(unfit).map(|(name, message)| about_parameter(position, entry, name, message)).collect();
    if entry["isWALArchiver"] == true {
        invalid.push(Invalid {
            position,
            field: vec!["isWALArchiver".into()],
            value: "true".into(),
            message: "this plugin does not archive WAL",
        });
    }
    let entries = cluster["spec"]["plugins"].items().iter().enumerate();
    for (position, _) in entries.filter(|(_, entry)| entry["name"] == PLUGIN).skip(1) {
        invalid.push(Invalid {
            position,
            field: vec!["name".into()],
            value: PLUGIN.into(),
            message: "is listed twice",
        });
    }
    if invalid.is_empty() { Ok(is_inline.then_some(sidecar)) } else { Err(invalid) }
}

/// The claim is fixed once set, for as long as there is a sidecar that the parameters describe.
pub fn validate_change(old: &Value, new: &Value) -> Vec<Invalid> {
    let mut invalid = validate(new).err().unwrap_or_default();
    if let Some(((_, before), (position, after))) = entry(old).zip(entry(new)) {
        let claim = before["parameters"]["pvc"].text();
        let was_usable = is_subdomain(claim) && !claim.contains(TABLESPACE);
        if was_usable && has_inline_sidecar(after) && claim != after["parameters"]["pvc"].text() {
            invalid.push(about_parameter(position, after, "pvc", "cannot be changed"));
        }
    }
    invalid
}

fn about_parameter(position: usize, entry: &Value, name: &str, message: &'static str) -> Invalid {
    Invalid {
        position,
        field: vec!["parameters".into(), name.into()],
        value: entry["parameters"][name].text().into(),
        message,
    }
}

/// Empty, or a decimal number with nothing, an exponent or one of these units after it.
fn is_quantity(text: &str, units: &[&str]) -> bool {
    let (number, suffix) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let is_exponent = suffix.strip_prefix(['e', 'E']).is_some_and(|power| power.parse::<u8>().is_ok());
    text.is_empty()
        || (number.parse::<f64>().is_ok() && (suffix.is_empty() || is_exponent || units.contains(&suffix)))
}
