//! What kind of client a field manager is, going by its name.

use std::sync::OnceLock;

use crate::api::{ADOPTED_MANAGER, FIELD_MANAGER};

/// After someone clears `managedFields`, the next apply gives every other field to this manager.
pub const BEFORE_FIRST_APPLY: &str = "before-first-apply";

/// What people edit with: command lines, dashboards, and the client libraries of one-off scripts.
const PEOPLE: [&str; 17] = [
    "kubectl",
    "oc",
    "k9s",
    "headlamp",
    "lens",
    "freelens",
    "openlens",
    "node-fetch",
    "mozilla",
    "curl",
    "wget",
    "httpie",
    "postmanruntime",
    "openapi-generator",
    "swagger-codegen",
    "kubernetes-client-javascript",
    "terraform",
];

/// What applies whole manifests, and so has written an object's earlier form and not an addition to it.
const INSTALLERS: [&str; 8] = [
    "helm",
    "helm-controller",
    "kustomize-controller",
    "argocd-controller",
    "argocd-application-controller",
    "kapp",
    "cluster-version-operator",
    ADOPTED_MANAGER,
];

/// The caches are shared by all releases, so the names hold for the whole process.
static NAMED: OnceLock<Settings> = OnceLock::new();

#[derive(Clone, Default, clap::Args)]
#[group(skip)]
pub struct Settings {
    /// More field managers that count as people, whose additions to released objects are removed
    #[arg(long, env = "MAINSTAY_MANUAL_MANAGERS", value_name = "NAME", value_delimiter = ',')]
    pub manual_managers: Vec<String>,
    /// Field managers that count as controllers, whose additions stay, whatever their names suggest
    #[arg(long, env = "MAINSTAY_CONTROLLER_MANAGERS", value_name = "NAME", value_delimiter = ',')]
    pub controller_managers: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Manager {
    Person,
    Installer,
    Controller,
}

impl Settings {
    pub fn install(&self) {
        NAMED.get_or_init(|| self.clone());
    }

    fn classify(&self, name: &str) -> Manager {
        let is_listed = |names: &[String]| names.iter().any(|tool| is_named(name, tool));
        if name == FIELD_MANAGER || name == BEFORE_FIRST_APPLY {
            // mainstay only applies. Whoever updates under its name is someone else.
            Manager::Person
        } else if is_listed(&self.controller_managers) {
            Manager::Controller
        } else if is_kubectl(name)
            || is_listed(&self.manual_managers)
            || PEOPLE.iter().any(|tool| is_named(name, tool))
        {
            Manager::Person
        } else if INSTALLERS.iter().any(|tool| is_named(name, tool)) {
            Manager::Installer
        } else {
            Manager::Controller
        }
    }
}

impl Manager {
    pub fn of(name: &str) -> Self {
        static NONE: Settings = Settings { manual_managers: Vec::new(), controller_managers: Vec::new() };
        NAMED.get().unwrap_or(&NONE).classify(name)
    }
}

/// Its commands and plugins each add a word of their own.
pub fn is_kubectl(name: &str) -> bool {
    name.get(..7).is_some_and(|start| start.eq_ignore_ascii_case("kubectl"))
}

/// In any letter case, and with any version or file extension after it.
fn is_named(name: &str, tool: &str) -> bool {
    let Some((_, rest)) =
        name.split_at_checked(tool.len()).filter(|(start, _)| start.eq_ignore_ascii_case(tool))
    else {
        return false;
    };
    let version = rest.strip_prefix(['-', '_', '.']).unwrap_or(rest);
    let is_version = version.strip_prefix('v').unwrap_or(version).starts_with(|c: char| c.is_ascii_digit());
    !tool.is_empty()
        && (rest.is_empty()
            || rest.starts_with([' ', '/'])
            || rest.eq_ignore_ascii_case(".exe")
            || is_version)
}

#[cfg(test)]
mod tests {
    use super::{Manager::*, *};

    #[test]
    fn tools_are_known_in_any_case_and_version() {
        let settings = Settings {
            manual_managers: vec!["ops-console".into(), String::new()],
            controller_managers: vec!["terraform".into(), FIELD_MANAGER.into()],
        };
        for (names, expected) in [
            (
                "kubectl-edit,Kubectl.exe,kubectl1.30,oc,oc.exe,oc-4.16,Headlamp 0.40.0 (linux,Freelens,K9s",
                Person,
            ),
            ("OpenAPI-Generator,kubernetes-client-javascript,Mozilla,OPS-Console_v2,mainstay", Person),
            ("helm,helm3,Helm.exe,kustomize-controller,mainstay-adopted", Installer),
            ("octavia,oc-mirror,ocs-operator,lens-agent,helm-operator,Terraform,1password,é,", Controller),
        ] {
            names.split(',').for_each(|name| assert_eq!(settings.classify(name), expected, "{name}"));
        }
        assert_eq!(Settings::default().classify("Terraform"), Person);
    }

    #[test]
    fn the_reference_lists_every_tool() {
        let page = include_str!("../../../docs/reference/drift.md");
        for tool in PEOPLE.iter().chain(&INSTALLERS) {
            assert!(page.contains(&format!("`{tool}`")), "{tool}");
        }
    }
}
