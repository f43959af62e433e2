//! What a cluster's Pod Security Secret needs next, and when.

use std::time::{Duration, Instant};

use crate::{
    api::object_id::ObjectId,
    integrations::rancher::{cache::State, pod_security::File},
};

/// rancher-webhook writes or deletes the Secret while it admits a cluster, and then checks its work. Until that
/// cluster is stored the Secret looks wrong, and to put it back would have the request refused.
const GRACE: Duration = Duration::from_secs(5);

#[derive(Debug, PartialEq)]
pub enum Step {
    Write(File),
    /// Only labels it, and only if it has this file's settings.
    Adopt(File),
    Delete,
}

pub struct Observed {
    template_file: Option<File>,
    /// `None` if the cluster mounts no file, or one that cannot be made any more.
    pub mounted_file: Option<File>,
    pub is_read: bool,
    /// `None` unless the Secret has mainstay's label.
    is_secret_current: Option<bool>,
}

impl Observed {
    /// After an edit of its template, a cluster goes on mounting the `earlier` file until its next update.
    pub fn of(state: &State, id: &ObjectId, earlier: Option<File>) -> Self {
        let cluster = state.cluster(id);
        let template_file = cluster.and_then(|cluster| {
            state.pod_security_file(id.namespace(), cluster.pod_security.as_ref()?).ok().flatten()
        });
        let is_mounted =
            |file: &File| cluster.is_some_and(|cluster| cluster.mounted_hashes.contains(&file.hash));
        let mounted_file = template_file.iter().cloned().chain(earlier).find(is_mounted);
        let is_secret_current = state.secret_of(id.namespace(), id.name()).map(|secret| {
            let holds_file = mounted_file.as_ref().is_some_and(|file| file.hash == secret.hash);
            holds_file && secret.clusters.iter().any(|name| name == id.name()) && secret.is_backed_up
        });
        Self {
            template_file,
            mounted_file,
            is_read: cluster.is_some_and(|cluster| cluster.reads_secret),
            is_secret_current,
        }
    }

    /// `was_read` stands in for the label on a Secret that upstream wrote.
    pub fn next_step(self, was_read: bool) -> Option<Step> {
        match self.mounted_file {
            Some(file) => (self.is_secret_current != Some(true)).then_some(Step::Write(file)),
            None if self.is_read => {
                self.template_file.filter(|_| self.is_secret_current.is_none()).map(Step::Adopt)
            }
            None => (was_read || self.is_secret_current.is_some()).then_some(Step::Delete),
        }
    }
}

/// A step that waits to see whether the Secret stays as it is.
pub struct Pending {
    /// Of the step's file; `None` for a deletion.
    hash: Option<String>,
    secret_version: String,
    since: Instant,
}

impl Pending {
    /// The wait starts again when the step or the Secret changes.
    pub fn after(earlier: Option<Self>, step: &Step, secret_version: &str, now: Instant) -> Self {
        let hash = match step {
            Step::Write(file) | Step::Adopt(file) => Some(file.hash.clone()),
            Step::Delete => None,
        };
        let same = earlier.filter(|earlier| earlier.hash == hash && earlier.secret_version == secret_version);
        same.unwrap_or(Self { hash, secret_version: secret_version.into(), since: now })
    }

    pub fn remaining(&self, now: Instant) -> Duration {
        (self.since + GRACE).saturating_duration_since(now)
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
        file(&spec, Some(&Template::of(&Value::Null)), None).ok().flatten().unwrap()
    }

    #[test]
    fn only_the_mounted_file_is_written_and_a_secret_that_is_read_is_never_deleted() {
        for (mounts, secret, expected) in [
            ("the template's", "current", None),
            ("the template's", "outdated", Some(Step::Write(wanted()))),
            ("the template's", "unlabelled", Some(Step::Write(wanted()))),
            ("another", "outdated", None),
            ("another", "once read", Some(Step::Adopt(wanted()))),
            ("nothing", "outdated", Some(Step::Delete)),
            ("nothing", "once read", Some(Step::Delete)),
            ("nothing", "unlabelled", None),
        ] {
            let observed = Observed {
                template_file: Some(wanted()),
                mounted_file: (mounts == "the template's").then(wanted),
                is_read: mounts != "nothing",
                is_secret_current: matches!(secret, "current" | "outdated").then_some(secret == "current"),
            };
            assert_eq!(observed.next_step(secret == "once read"), expected, "{mounts} {secret}");
        }
    }

    #[test]
    fn a_step_waits_until_nothing_has_changed_for_a_while() {
        let (start, write) = (Instant::now(), Step::Write(wanted()));
        for (step, version, later, remaining) in [
            (&write, "1", GRACE / 5, GRACE * 4 / 5),
            (&write, "1", GRACE * 2, Duration::ZERO),
            (&write, "2", GRACE * 2, GRACE),
            (&Step::Delete, "1", GRACE * 2, GRACE),
        ] {
            let (first, now) = (Pending::after(None, &write, "1", start), start + later);
            assert_eq!(Pending::after(Some(first), step, version, now).remaining(now), remaining);
        }
    }
}
