//! Makes stages of Helm's install and upgrade hooks.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::shape::Object;
use crate::{
    api::object_id::{JOB, POD},
    manifest::{Stage, object::RUN_ON_ANNOTATION},
    util::json::Json,
};

const PRE: [&str; 2] = ["pre-install", "pre-upgrade"];
const POST: [&str; 2] = ["post-install", "post-upgrade"];
/// A Job's name becomes a label value.
const NAME_BYTES: usize = 63;

pub fn arrange(level: u64, objects: Vec<Object>) -> BTreeMap<Stage, Vec<Value>> {
    let (hooks, ordinary): (Vec<_>, Vec<_>) =
        objects.into_iter().partition(|object| object.is_hook_for(&[PRE, POST].concat()));
    let pre: Vec<&Object> = hooks.iter().filter(|hook| hook.is_hook_for(&PRE)).collect();
    // What a hook needs is made once, and then stays.
    let post = hooks.iter().filter(|hook| hook.is_hook_for(&POST) && (runs(hook) || !hook.is_hook_for(&PRE)));
    let (crds, ordinary): (Vec<_>, Vec<_>) =
        ordinary.into_iter().partition(|object| object.is_from_crds_folder && !pre.is_empty());
    let [crds, ordinary]: [Vec<Value>; 2] =
        [crds, ordinary].map(|objects| objects.into_iter().map(|object| object.value).collect());

    let before = std::iter::once(crds).filter(|crds| !crds.is_empty()).chain(steps(pre, PRE));
    let before = before.zip(1..).map(|(objects, step)| (Stage::Pre(level, step), objects));
    let after = steps(post.collect(), POST)
        .into_iter()
        .zip(1..)
        .map(|(objects, step)| (Stage::Post(level, step), objects));
    before.chain([(Stage::Level(level), ordinary)]).chain(after).collect()
}

fn runs(hook: &Object) -> bool {
    hook.id.is(JOB) || hook.id.is(POD)
}

/// Helm runs hooks one at a time, by weight and then name, and waits only for Jobs and Pods.
fn steps(mut hooks: Vec<&Object>, events: [&str; 2]) -> Vec<Vec<Value>> {
    let weight = |hook: &Object| {
        hook.value["metadata"]["annotations"]["helm.sh/hook-weight"].text().parse().unwrap_or(0i64)
    };
    hooks.sort_by_key(|hook| (weight(hook), runs(hook), hook.id.name()));
    let manifest = |hook: &&Object| if runs(hook) { job(hook, events) } else { hook.value.clone() };
    hooks.split_inclusive(|hook| runs(hook)).map(|step| step.iter().map(manifest).collect()).collect()
}

fn job(hook: &Object, events: [&str; 2]) -> Value {
    let mut job = if hook.id.is(POD) { job_for_pod(&hook.value) } else { hook.value.clone() };
    let moves =
        ["install", "upgrade"].into_iter().zip(events).filter(|(_, event)| hook.is_hook_for(&[event]));
    job.set(
        &["metadata", "annotations", RUN_ON_ANNOTATION],
        moves.map(|(word, _)| word).collect::<Vec<_>>().join(",").into(),
    );
    // It runs on both sides of its component, and an object has one stage.
    if events == POST && hook.is_hook_for(&PRE) {
        let stem: String = hook.id.name().chars().take(NAME_BYTES - "-post".len()).collect();
        job.set(&["metadata", "name"], format!("{}-post", stem.trim_end_matches(['-', '.'])).into());
    }
    job
}

/// mainstay records how a Job ended, and can run it again.
fn job_for_pod(pod: &Value) -> Value {
    let (metadata, mut spec) = (&pod["metadata"], pod["spec"].clone());
    let mut job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata});
    if spec["restartPolicy"] != "OnFailure" {
        spec.set(&["restartPolicy"], "Never".into());
        job.set(&["spec", "backoffLimit"], 0.into());
    }
    let of_pods = json!({"labels": metadata["labels"], "annotations": metadata["annotations"]});
    job.set(&["spec", "template"], json!({"metadata": of_pods, "spec": spec}));
    job
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::manifest::object::identify;

    /// Each is `Kind name events weight`.
    fn arranged(objects: &[&str]) -> String {
        let object = |text: &&str| {
            let words: Vec<&str> = text.split(' ').chain(["", ""]).collect();
            let annotations = json!({"helm.sh/hook": words[2], "helm.sh/hook-weight": words[3]});
            let version = if words[0] == "Job" { "batch/v1" } else { "v1" };
            let value = json!({"apiVersion": version, "kind": words[0], "metadata": {"name": words[1], "annotations": annotations}});
            Object { id: identify(&value).unwrap(), value, is_from_crds_folder: words[0] == "Crd" }
        };
        let name = |object: &Value| {
            let run_on = object["metadata"]["annotations"][RUN_ON_ANNOTATION]
                .as_str()
                .filter(|_| object["kind"] == "Job");
            format!(
                "{}{}",
                object["metadata"]["name"].text(),
                run_on.map(|moves| format!("({moves})")).unwrap_or_default()
            )
        };
        let stage = |(stage, objects): (Stage, Vec<Value>)| {
            format!("{stage}: {}", objects.iter().map(name).collect::<Vec<_>>().join(" "))
        };
        arrange(5, objects.iter().map(object).collect()).into_iter().map(stage).collect::<Vec<_>>().join("; ")
    }

    #[test]
    fn hooks_become_stages_in_helms_order() {
        for (objects, expected) in [
            (&["Crd c", "Service s"][..], "5: c s"),
            (&["Crd c", "Service s", "Job j pre-install"], "5.pre1: c; 5.pre2: j(install); 5: s"),
            (
                &["Job a post-install 10", "Job c post-upgrade -2", "Job b post-install,Post-Upgrade 10"],
                "5: ; 5.post1: c(upgrade); 5.post2: a(install); 5.post3: b(install,upgrade)",
            ),
            (
                &[
                    "Job a pre-install",
                    "Role z pre-install,post-install",
                    "Job p post-install",
                    "Secret late post-install 1",
                ],
                "5.pre1: z a(install); 5: ; 5.post1: p(install); 5.post2: late",
            ),
            (&["Pod m post-install,pre-upgrade x"], "5.pre1: m(upgrade); 5: ; 5.post1: m-post(install)"),
        ] {
            assert_eq!(arranged(objects), expected);
        }
    }
}
