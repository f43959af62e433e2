//! Mistakes that a release can make although each of its objects is valid, and words for common stray files.

use std::collections::{HashMap, HashSet};

use super::{Intent, Manifest, problem::Problem};
use crate::{
    api::object_id::{ObjectId, SERVICE_ACCOUNT},
    util::json::Json,
};

/// What OpenShift's cluster-version-operator acts on, and mainstay does not.
const CVO_REQUESTS: [&str; 2] = ["config.openshift.io/inject-proxy", "config.openshift.io/inject-tls"];

/// Manifests that are meant for `kubectl apply -n` name their namespace only in their bindings.
pub fn missed_accounts(manifests: &[Manifest]) -> Vec<Problem> {
    let held = || manifests.iter().filter(|manifest| manifest.intent != Intent::Delete);
    let accounts: HashSet<&ObjectId> =
        held().map(|manifest| &manifest.id).filter(|id| id.is(SERVICE_ACCOUNT)).collect();
    let unplaced = held().filter(|manifest| manifest.id.is(SERVICE_ACCOUNT) && !manifest.names_namespace);
    let mut unplaced: HashMap<&str, &Manifest> =
        unplaced.map(|manifest| (manifest.id.name(), manifest)).collect();
    let (mut problems, has_any) = (Vec::new(), !unplaced.is_empty());
    for binding in held().filter(|manifest| has_any && manifest.id.is_binding()) {
        let object = binding.object();
        let subjects =
            object["subjects"].items().iter().filter(|subject| subject["kind"] == "ServiceAccount");
        let subjects = subjects.map(|subject| {
            let namespace = subject["namespace"].as_str().unwrap_or(binding.id.namespace());
            ObjectId::new(SERVICE_ACCOUNT, namespace, subject["name"].text())
        });
        let (reached, others): (Vec<ObjectId>, Vec<ObjectId>) =
            subjects.partition(|id| accounts.contains(id));
        for (name, namespace) in others.iter().map(|id| (id.name(), id.namespace())) {
            let is_missed = !namespace.is_empty() && reached.iter().all(|id| id.name() != name);
            if let Some(account) = is_missed.then(|| unplaced.remove(name)).flatten() {
                problems.push(account.problem(format!(
                    "names no namespace, and {} at {} expects it in {namespace}; put `namespace: {namespace}` in \
                     release-metadata, or name the account's namespace",
                    binding.id,
                    binding.origin()
                )));
            }
        }
    }
    problems
}

pub fn own_cluster_version(manifests: &[Manifest], owner: Option<&str>) -> Vec<Problem> {
    let own = owner.map(|name| ObjectId::new(("mainstay.dev", "ClusterVersion"), "", name));
    let is_held =
        |manifest: &&Manifest| Some(&manifest.id) == own.as_ref() && manifest.intent != Intent::CreateOnly;
    let why = "is this release's own, so every request for another version would be undone; keep it outside the release";
    manifests.iter().filter(is_held).map(|manifest| manifest.problem(why)).collect()
}

/// These are applied, but not as CVO would.
pub fn unheeded(manifests: &[Manifest]) -> Vec<Problem> {
    let requests = |manifest: &Manifest| {
        let object = CVO_REQUESTS.iter().any(|key| manifest.mentions(key)).then(|| manifest.object())?;
        let key = CVO_REQUESTS.iter().find(|key| object["metadata"]["annotations"][**key].is_string())?;
        Some(manifest.problem(format!("its annotation {key} has no effect; patch the object to that end")))
    };
    manifests.iter().filter_map(requests).collect()
}

/// Says what a file is, if its name tells and its document is no object.
pub fn explain_stray_file(path: &str, problems: Vec<Problem>) -> Vec<Problem> {
    let name = path.rsplit('/').next().unwrap_or(path).to_lowercase();
    let advice = match name.rsplit_once('.').map_or(&*name, |(stem, _)| stem) {
        "chart" => "this is a Helm chart; put the output of `helm template` in the release",
        "kustomization" => "this is Kustomize input; put the output of `kubectl kustomize` in the release",
        stem if stem.starts_with("values") => {
            "this may be a Helm values file; a release's variables go in release-metadata"
        }
        _ => return problems,
    };
    problems.into_iter().map(|problem| problem.advising_if("the document has no ", advice)).collect()
}
