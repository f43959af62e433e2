//! What a cluster's Pod Security Secret needs next.

use crate::{
    api::object_id::ObjectId,
    integrations::rancher::{cache::State, pod_security::File},
};

#[derive(Debug, PartialEq)]
pub enum Step {
    Nothing,
    WriteSecret(File),
    /// The template has changed, so the cluster is to mount another hash.
    Remount,
    /// The Secret is upstream's. It stays as it is, but is to go when the cluster no longer mounts it.
    Inherit,
    DeleteSecret,
}

pub struct Observed {
    /// `None` if the cluster is gone, names no template or names one that cannot be used.
    file: Option<File>,
    mounted_hashes: Vec<String>,
    /// `None` unless the Secret has mainstay's label.
    is_secret_current: Option<bool>,
    is_inherited: bool,
}

impl Observed {
    pub fn of(state: &State, id: &ObjectId, secret_name: &str, is_inherited: bool) -> Self {
        let cluster = state.cluster(id);
        let file =
            cluster.and_then(|cluster| state.pod_security_file(cluster.pod_security.as_ref()?).ok()?);
        let is_secret_current = state.secret(id.namespace(), secret_name).map(|secret| {
            let holds_file = file.as_ref().is_some_and(|file| file.hash == secret.hash);
            holds_file && secret.authorized_cluster == id.name() && secret.is_backed_up
        });
        let mounted_hashes = cluster.map(|cluster| cluster.mounted_hashes.clone()).unwrap_or_default();
        Self { file, mounted_hashes, is_secret_current, is_inherited }
    }

    /// Whether the next step depends on a Secret that the watch would not show.
    pub fn needs_lookup(&self) -> bool {
        self.file.is_some() && !self.mounts_file() && self.is_secret_current.is_none()
    }

    pub fn next_step(self, has_unwatched_secret: bool) -> Step {
        let (mounts_file, mounts_any) = (self.mounts_file(), !self.mounted_hashes.is_empty());
        let has_own_secret = self.is_secret_current.is_some();
        match self.file {
            Some(_) if mounts_file && self.is_secret_current == Some(true) => Step::Nothing,
            Some(file) if mounts_file => Step::WriteSecret(file),
            Some(_) if !has_unwatched_secret => Step::Remount,
            _ if !mounts_any && (has_own_secret || self.is_inherited) => Step::DeleteSecret,
            _ if mounts_any && !has_own_secret => Step::Inherit,
            _ => Step::Nothing,
        }
    }

    fn mounts_file(&self) -> bool {
        self.file.as_ref().is_some_and(|file| self.mounted_hashes == [file.hash.as_str()])
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::integrations::rancher::pod_security::{Spec, Template, file};

    fn wanted() -> File {
        let spec = json!({"kubernetesVersion": "v1.31.4+k3s1", "defaultPodSecurityAdmissionConfigurationTemplateName": "t"});
        let spec = Spec::of(&json!({"metadata": {"name": "shop"}, "spec": spec}));
        file(&spec, Some(&Template::of(&Value::Null))).ok().flatten().unwrap()
    }

    #[test]
    fn the_hash_moves_before_the_secret_and_a_mounted_secret_is_never_deleted() {
        let new = &*wanted().hash;
        for (has_template, mounted, secret, expected) in [
            (true, new, "current", Step::Nothing),
            (true, new, "outdated", Step::WriteSecret(wanted())),
            (true, new, "none", Step::WriteSecret(wanted())),
            (true, "old", "outdated", Step::Remount),
            (true, "", "none", Step::Remount),
            (true, "old", "unwatched", Step::Inherit),
            (true, "", "unwatched", Step::Nothing),
            (false, "old", "outdated", Step::Nothing),
            (false, "", "outdated", Step::DeleteSecret),
            (false, "", "inherited", Step::DeleteSecret),
            (false, "", "unwatched", Step::Nothing),
        ] {
            let observed = Observed {
                file: has_template.then(wanted),
                mounted_hashes: mounted.split_whitespace().map(String::from).collect(),
                is_secret_current: matches!(secret, "current" | "outdated").then_some(secret == "current"),
                is_inherited: secret == "inherited",
            };
            let has_unwatched_secret = observed.needs_lookup() && secret == "unwatched";
            assert_eq!(
                observed.next_step(has_unwatched_secret),
                expected,
                "{has_template} {mounted} {secret}"
            );
        }
    }
}
