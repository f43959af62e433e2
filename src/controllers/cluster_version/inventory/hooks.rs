//! Which hooks a rollout runs. As in Helm, that depends on whether it installs or upgrades their component.

use std::collections::{BTreeSet, HashSet};

use super::{Contents, Findings, Inventory, LastRollout, Phase};
use crate::{
    api::object_id::ObjectId,
    manifest::{Intent, Manifest, Stage, prerequisites::Prerequisites, stage::component},
};

/// `repeated` is a rollout of the same release, under an inventory that is lost.
pub fn due(
    previous: Option<&Inventory>,
    contents: &Contents,
    findings: &Findings,
    repeated: Option<&LastRollout>,
    is_no_upgrade: bool,
) -> BTreeSet<ObjectId> {
    if findings.is_running || contents.target.iter().all(|manifest| manifest.run_on.is_none()) {
        return BTreeSet::new();
    }
    let components = |manifests: &mut dyn Iterator<Item = &Manifest>| -> HashSet<String> {
        manifests.map(|manifest| component(&manifest.file).into()).collect()
    };
    let target = || contents.target.iter().map(|manifest| &**manifest);
    let taken = previous.map(Inventory::taken).unwrap_or_default();
    let (record, labelled) = (findings.last_rollout.as_ref(), findings.strays.iter().collect::<HashSet<_>>());
    let was_held = |id: &ObjectId| labelled.contains(id) && record.is_some_and(|last| last.has_held(id));
    // CRDs and what hooks need outlast an uninstall, so they do not show that a component is there.
    let installed = components(&mut target().filter(|manifest| {
        matches!(manifest.stage, Stage::Level(_) | Stage::Last)
            && manifest.intent == Intent::Hold
            && !Prerequisites::is_one(&manifest.id)
            && (taken.contains(&manifest.id)
                || was_held(&manifest.id)
                || (manifest.id.is_workload() && findings.existing.contains(&manifest.id)))
    }));
    let unchanged: HashSet<&ObjectId> = contents.unchanged.iter().collect();
    let is_written =
        |manifest: &&Manifest| manifest.intent != Intent::Delete && !unchanged.contains(&manifest.id);
    let changed = components(
        &mut target().filter(is_written).chain(contents.carried.iter().map(|manifest| &**manifest)),
    );

    let is_due = |manifest: &&Manifest| {
        let Some(run_on) = manifest.run_on else { return false };
        let component = component(&manifest.file);
        let is_owed = is_owed(previous, &manifest.id)
            || record.is_some_and(|last| last.owed_hooks.contains(&manifest.id));
        let has_run = record.is_some_and(|last| last.has_succeeded(&manifest.id));
        if !installed.contains(component) && !has_run {
            return run_on.install || (repeated.is_some() && is_owed);
        } else if repeated.is_some() {
            return is_owed;
        }
        !is_no_upgrade && ((run_on.upgrade && changed.contains(component)) || is_owed)
    };
    target().filter(is_due).map(|manifest| manifest.id.clone()).collect()
}

/// Left alone, a migration that could not start might yet run against the release that was gone back to.
pub fn unfinished(previous: &Inventory) -> BTreeSet<ObjectId> {
    let progress = &previous.progress;
    let started = previous.contents.target.iter().filter(|manifest| previous.has_started(manifest.stage));
    let started = started.map(|manifest| &manifest.id).filter(|id| progress.due_hooks.contains(id));
    let has_ended = |id: &&ObjectId| progress.runs.get(*id).is_some_and(|run| run.serial == progress.serial);
    let all = started.chain(&progress.unfinished_hooks).filter(|_| progress.phase != Phase::Completed);
    all.filter(|id| !has_ended(id)).cloned().collect()
}

/// An interrupted rollout was to run it, and it has not succeeded since.
pub fn is_owed(previous: Option<&Inventory>, id: &ObjectId) -> bool {
    previous.map(|previous| &previous.progress).is_some_and(|progress| {
        progress.phase != Phase::Completed
            && progress.due_hooks.contains(id)
            && progress.runs.get(id).is_none_or(|run| run.serial != progress.serial || run.failure.is_some())
    })
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use serde_json::json;

    use super::*;
    use crate::{
        controllers::cluster_version::inventory::{Release, retained::Retained},
        manifest::tests::select_files,
    };

    /// `shop` has a hook for each event, and is absent at image 0.
    fn release((shop, other): (u8, u8)) -> Release {
        let object = |kind: &str, name: &str, annotations| {
            let version = if kind == "Job" { "batch/v1" } else { "apps/v1" };
            json!({"apiVersion": version, "kind": kind, "metadata": {"name": name, "annotations": annotations}}).to_string()
        };
        let hook = |event: &str| object("Job", event, json!({"mainstay.dev/run-on": event}));
        let files = [
            ("10-other.json", object("Deployment", "other", json!({"image": other.to_string()}))),
            ("10.pre1-shop.json", hook("upgrade")),
            ("10-shop.json", object("Deployment", "shop", json!({"image": shop.to_string()}))),
            ("10.post1-shop.json", hook("install")),
        ];
        Release::of(select_files(&files[..if shop == 0 { 1 } else { 4 }]).unwrap().manifests)
    }

    #[test]
    fn a_hook_runs_when_its_own_component_moves_that_way() {
        let (now, nothing) = (Timestamp::UNIX_EPOCH, Findings::default());
        let accepted = |images| Inventory::accept(None, release(images), &[], &nothing, now);
        let completed = |images| Some(accepted(images).completed(Retained::default(), now));
        let shop = ObjectId::new(("apps", "Deployment"), "default", "shop");
        let adopting = Findings { existing: [shop].into(), ..Findings::default() };
        for (case, previous, images, findings, going_back, expected) in [
            ("install", None, (1, 1), &nothing, false, "install"),
            ("adoption", None, (1, 1), &adopting, false, "upgrade"),
            ("upgrade", completed((1, 1)), (2, 1), &nothing, false, "upgrade"),
            ("another's upgrade", completed((1, 1)), (1, 2), &nothing, false, ""),
            ("new component", completed((0, 1)), (1, 1), &nothing, false, "install"),
            ("rollback", completed((2, 1)), (1, 1), &nothing, true, ""),
            ("rollback that brings it back", completed((0, 1)), (1, 1), &nothing, true, "install"),
            (
                "corrected install",
                Some(accepted((1, 1)).advanced(now)),
                (2, 1),
                &nothing,
                false,
                "install upgrade",
            ),
        ] {
            let next = Inventory::accept(previous.as_ref(), release(images), &[], findings, now);
            let due = due(previous.as_ref(), &next.contents, findings, None, going_back);
            assert_eq!(due.iter().map(ObjectId::name).collect::<Vec<_>>().join(" "), expected, "{case}");
        }
    }
}
