//! Which dropped objects a refusal comes from. Pruning waits for the rollout, so these must go before it.

use std::collections::HashSet;

use serde_json::Value;

use crate::{
    api::object_id::{DAEMON_SET, GroupKind, ObjectId},
    apply::kinds::{holds_data, is_interceptor_named},
    controllers::cluster_version::inventory::Inventory,
    k8s::error::{self, ApiError, Class},
    manifest::{Manifest, overrides::Overrides},
    util::json::Json,
};

const QUOTA: GroupKind = ("", "ResourceQuota");
const LIMIT_RANGE: GroupKind = ("", "LimitRange");

/// The server's refusal of a write, or of a workload's pods.
pub struct Refusal<'a> {
    object: &'a ObjectId,
    /// Empty unless someone said no.
    text: String,
    interceptors: Vec<String>,
    is_of_pods: bool,
    /// Those that its pods want, if the scheduler found them taken.
    host_ports: Vec<(u64, String)>,
}

/// The earlier manifests of what the release drops and gives no reason to keep.
pub fn prunable<'a>(inventory: &'a Inventory, overrides: &Overrides) -> Vec<&'a Manifest> {
    let dropped = inventory.dropped().into_iter();
    let mut ids: HashSet<ObjectId> =
        dropped.filter(|dropped| dropped.request.keep.is_none()).map(|dropped| dropped.id).collect();
    inventory
        .earlier()
        .filter(|manifest| ids.remove(&manifest.id) && !overrides.is_unmanaged(&manifest.id))
        .collect()
}

impl<'a> Refusal<'a> {
    pub fn of(object: &'a ObjectId, error: &ApiError) -> Self {
        let is_denial = error.class == Class::Denied && !error.is_lack_of_rights();
        let text = if is_denial { error.to_string() } else { String::new() };
        Self {
            object,
            text,
            interceptors: error.interceptors.clone(),
            is_of_pods: false,
            host_ports: Vec::new(),
        }
    }

    pub fn of_pods(workload: &'a Manifest, text: &str) -> Self {
        let host_ports = if text.contains("free ports") { host_ports(workload) } else { Vec::new() };
        let (object, interceptors) = (&workload.id, error::interceptors(text));
        Self { object, text: text.into(), interceptors, is_of_pods: true, host_ports }
    }

    pub fn may_have_obstacles(&self) -> bool {
        !self.text.is_empty() || !self.interceptors.is_empty()
    }

    /// Whatever refused, if it is dropped. Otherwise what it refused the object for.
    pub fn obstacles<'b>(&self, dropped: &[&'b Manifest]) -> Vec<&'b ObjectId> {
        let find = |test: &dyn Fn(&Manifest) -> bool| -> Vec<&'b ObjectId> {
            dropped.iter().filter(|manifest| test(manifest)).map(|manifest| &manifest.id).collect()
        };
        let speakers = find(&|manifest| self.comes_from(manifest));
        if !speakers.is_empty() || self.is_of_pods {
            speakers
        } else if self.text.contains("exceeded quota: ") {
            find(&|manifest| self.is_sibling(&manifest.id))
        } else {
            find(&|manifest| self.names(&manifest.id))
        }
    }

    /// Whether the object may be the refused one under its old name.
    pub fn is_sibling(&self, id: &ObjectId) -> bool {
        id.is(self.object.group_kind())
            && id.namespace() == self.object.namespace()
            && !holds_data(id.group_kind())
    }

    fn comes_from(&self, manifest: &Manifest) -> bool {
        let says =
            |phrase: &str| manifest.id.namespace() == self.object.namespace() && self.text.contains(phrase);
        match (manifest.id.group_kind(), manifest.id.name()) {
            (QUOTA, name) => {
                says(&format!("exceeded quota: {name},")) || says(&format!("failed quota: {name}:"))
            }
            // Its refusals do not name it.
            (LIMIT_RANGE, _) => says(" usage per ") || says(" limit to request ratio per "),
            // A DaemonSet has its ports on every node, so no wait would free one.
            (DAEMON_SET, _) => host_ports(manifest).iter().any(|port| self.host_ports.contains(port)),
            _ => is_interceptor_named(manifest, &self.interceptors),
        }
    }

    /// A bare name may be any word, so it counts only after the kind, or in quotes for a sibling.
    fn names(&self, id: &ObjectId) -> bool {
        let (kind, name) = (id.group_kind().1, id.name());
        // The server's own preamble names the refused object.
        let text = self.text.split_once("denied").map_or(&*self.text, |(_, said)| said);
        let is_separator = |c: char| !c.is_alphanumeric() && !matches!(c, '-' | '.' | '/');
        let words = text.split(is_separator).map(|word| word.trim_end_matches('.'));
        let words: Vec<&str> = words.filter(|word| !word.is_empty()).collect();
        let is_near = id.namespace().is_empty() || id.namespace() == self.object.namespace();
        let full_name = format!("{}/{name}", id.namespace());
        let is_its_name = |word: &str| word == full_name || (is_near && word == name);
        let is_quoted =
            || [format!("\"{name}\""), format!("'{name}'")].iter().any(|quoted| text.contains(quoted));
        words.windows(2).any(|pair| pair[0].eq_ignore_ascii_case(kind) && is_its_name(pair[1]))
            || (id.is(self.object.group_kind()) && words.contains(&&*full_name))
            || (self.is_sibling(id) && name != self.object.name() && is_quoted())
    }
}

/// With their protocols.
fn host_ports(workload: &Manifest) -> Vec<(u64, String)> {
    let object = workload.object();
    let pod = &object["spec"]["template"]["spec"];
    let key = if pod["hostNetwork"] == true { "containerPort" } else { "hostPort" };
    let ports = pod["containers"].items().iter().flat_map(|container| container["ports"].items());
    let port = |port: &Value| {
        Some((
            port[key].as_u64().filter(|number| *number > 0)?,
            port["protocol"].as_str().unwrap_or("TCP").into(),
        ))
    };
    ports.filter_map(port).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::manifest::tests::select_files;

    #[test]
    fn only_what_a_refusal_points_at_is_in_the_way() {
        let objects = [
            ("networking.k8s.io/v1", "Ingress", "a", "old"),
            ("networking.k8s.io/v1", "Ingress", "a", "host"),
            ("networking.k8s.io/v1", "Ingress", "b", "far"),
            ("v1", "ResourceQuota", "a", "q"),
            ("v1", "ResourceQuota", "b", "other"),
            ("v1", "LimitRange", "a", "limits"),
            ("v1", "ConfigMap", "a", "old"),
        ]
        .map(|(version, kind, namespace, name)| {
            format!(
                "{{apiVersion: {version}, kind: {kind}, metadata: {{namespace: {namespace}, name: {name}}}}}"
            )
        });
        let manifests = select_files(&[("a.yaml", objects.join("\n---\n"))]).unwrap().manifests;
        let dropped: Vec<&Manifest> = manifests.iter().map(|manifest| &**manifest).collect();
        let refused = ObjectId::new(("networking.k8s.io", "Ingress"), "a", "new");
        for (text, expected) in [
            (
                r#"webhook "x" denied the request: host "h" and path "/" is already defined in ingress a/old"#,
                "Ingress a/old",
            ),
            ("denied request: clashes with Ingress old.", "Ingress a/old"),
            ("denied request: the host is taken by b/far", "Ingress b/far"),
            ("denied request: the host is taken by 'old'", "Ingress a/old"),
            ("denied request: ConfigMap old forbids it", "ConfigMap a/old"),
            ("denied request: clashes with Ingress older", ""),
            ("denied request: clashes with Ingress far", ""),
            ("denied request: the host is too old", ""),
            ("is forbidden: exceeded quota: q, requested: 1", "ResourceQuota a/q"),
            ("is forbidden: failed quota: q: must specify cpu", "ResourceQuota a/q"),
            ("is forbidden: exceeded quota: other, requested: 1", "Ingress a/old, Ingress a/host"),
            ("is forbidden: maximum cpu usage per Container is 1", "LimitRange a/limits"),
        ] {
            let found = Refusal::of(&refused, &ApiError::new(Class::Denied, text)).obstacles(&dropped);
            assert_eq!(
                found.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "),
                expected,
                "{text}"
            );
        }
        let no_answer = ApiError::new(Class::Unavailable, "Ingress old");
        assert!(Refusal::of(&refused, &no_answer).obstacles(&dropped).is_empty());
    }
}
