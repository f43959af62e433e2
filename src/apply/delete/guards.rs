//! The reasons not to delete an object. Each is a pure check of what is known about it.

use super::{
    Cause::{DeleteManifest, Prune, Replace},
    DeleteRequest,
    keep_reason::KeepReason,
    live::{Live, claim_templates},
};
use crate::{
    api::object_id::ObjectId,
    apply::{
        OtherOwner,
        kinds::{holds_data, is_disposable},
    },
};

pub struct Subject<'a> {
    pub request: &'a DeleteRequest,
    pub live: &'a Live,
    pub around: &'a Surroundings,
}

/// What the rest of the cluster says about an object.
#[derive(Clone, Default)]
pub struct Surroundings {
    pub other_owner: Option<OtherOwner>,
    /// Something that must stay, and that the garbage collector would take with the object.
    pub dependent: Option<ObjectId>,
    /// Something that it owns or contains, and that someone has marked to keep.
    pub marked_within: Option<ObjectId>,
    pub is_operators: bool,
    /// That it is in use, or may be.
    pub used: Option<KeepReason>,
}

/// Those that pass with time come last, so that waiting never leads past one that does not.
const GUARDS: [fn(&Subject) -> Option<KeepReason>; 14] = [
    is_already_finalizing,
    is_another_releases,
    is_data,
    is_marked_to_keep,
    is_kept_by_the_caller,
    has_foreign_keys,
    was_never_applied,
    was_adopted,
    owns_data,
    holds_a_marked_object,
    is_the_operators,
    would_strand_pods,
    is_in_use,
    awaits_a_finalizer,
];

/// Why the object stays, if it does.
pub fn check(subject: &Subject) -> Option<KeepReason> {
    GUARDS.iter().find_map(|guard| guard(subject))
}

fn is_already_finalizing(Subject { live, .. }: &Subject) -> Option<KeepReason> {
    live.is_finalizing().then(|| KeepReason::Terminating(live.finalizers.clone()))
}

fn is_another_releases(Subject { request, live, around }: &Subject) -> Option<KeepReason> {
    let OtherOwner { release, object } = around.other_owner.clone()?;
    match request.cause {
        _ if object != live.id => {
            (!request.orphans(&live.id)).then_some(KeepReason::HoldsOtherReleases(object, release))
        }
        Prune => Some(KeepReason::HandedOver(release)),
        DeleteManifest | Replace => Some(KeepReason::OtherRelease(release)),
    }
}

fn is_data(Subject { request, live, .. }: &Subject) -> Option<KeepReason> {
    (request.cause != DeleteManifest && holds_data(live.id.group_kind())).then_some(KeepReason::HoldsData)
}

/// A release may overrule its own mark, but not one that someone put on the live object.
fn is_marked_to_keep(Subject { request, live, .. }: &Subject) -> Option<KeepReason> {
    let mark = match request.cause {
        Prune => live.mark,
        Replace if is_disposable(live.id.group_kind()) => None,
        DeleteManifest | Replace => live.foreign_mark,
    };
    mark.map(|key| KeepReason::Marked(Some(key)))
}

fn is_kept_by_the_caller(Subject { request, .. }: &Subject) -> Option<KeepReason> {
    request.keep.clone()
}

fn has_foreign_keys(Subject { request, live, .. }: &Subject) -> Option<KeepReason> {
    (request.cause != DeleteManifest && !live.foreign_keys.is_empty())
        .then(|| KeepReason::ForeignKeys(live.foreign_keys.clone()))
}

/// A copy of the object has its name and its label.
fn was_never_applied(Subject { request, live, .. }: &Subject) -> Option<KeepReason> {
    (request.cause == Prune && !live.applied).then_some(KeepReason::NeverApplied)
}

fn was_adopted(Subject { request, live, .. }: &Subject) -> Option<KeepReason> {
    (request.cause == Prune && (request.adopted || live.adopted) && !request.may_prune_adopted)
        .then_some(KeepReason::Adopted)
}

fn owns_data(Subject { request, live, around }: &Subject) -> Option<KeepReason> {
    let cascades = request.cause != DeleteManifest && !request.orphans(&live.id);
    around.dependent.clone().filter(|_| cascades).map(KeepReason::OwnsData)
}

fn holds_a_marked_object(Subject { request, around, .. }: &Subject) -> Option<KeepReason> {
    around.marked_within.clone().filter(|_| request.cause == DeleteManifest).map(KeepReason::HoldsMarked)
}

fn is_the_operators(Subject { around, .. }: &Subject) -> Option<KeepReason> {
    around.is_operators.then_some(KeepReason::Operator)
}

/// The StatefulSet controller tries to add a missing claim to a running pod, fails, and goes no further.
fn would_strand_pods(Subject { request, live, .. }: &Subject) -> Option<KeepReason> {
    let mounted = live.mounted_claims.as_ref().filter(|_| request.orphans(&live.id))?;
    claim_templates(request.replacement.as_ref()?)
        .into_iter()
        .find(|name| !mounted.contains(name))
        .map(KeepReason::NewClaim)
}

fn is_in_use(Subject { request, around, .. }: &Subject) -> Option<KeepReason> {
    around.used.clone().filter(|_| request.cause != Replace)
}

fn awaits_a_finalizer(Subject { request, .. }: &Subject) -> Option<KeepReason> {
    request.finalizing.clone().map(KeepReason::AwaitsFinalizer)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{
        api::object_id::{GroupKind, JOB, NAMESPACE, SECRET, STATEFUL_SET},
        apply::delete::users::Use,
    };

    const MAP: GroupKind = ("", "ConfigMap");

    /// An object that mainstay applied, with a merge patch on it.
    fn live(kind: GroupKind, patch: Value) -> Live {
        let fields =
            json!({"f:data": {"f:ours": {}}, "f:metadata": {"f:annotations": {"f:mainstay.dev/keep": {}}}});
        let managers = json!([{"manager": "mainstay", "operation": "Apply", "fieldsV1": fields}]);
        let mut object = json!({"metadata": {"managedFields": managers}, "data": {"ours": ""}});
        json_patch::merge(&mut object, &patch);
        Live::of(ObjectId::new(kind, "ns", "x"), &object)
    }

    /// Whether it stays under pruning, a delete manifest and replacing, with the first reason given.
    fn verdicts(request: &DeleteRequest, live: &Live, around: &Surroundings) -> ([bool; 3], String) {
        let found = [Prune, DeleteManifest, Replace].map(|cause| {
            check(&Subject { request: &DeleteRequest { cause, ..request.clone() }, live, around })
        });
        (
            found.each_ref().map(Option::is_some),
            found.iter().flatten().next().map(KeepReason::to_string).unwrap_or_default(),
        )
    }

    #[test]
    fn what_an_object_shows_keeps_it() {
        let annotated = |key: &str, value: &str| json!({"metadata": {"annotations": {key: value}}});
        let deleted = |finalizer: &str| json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z", "finalizers": [finalizer]}});
        let helms = annotated("helm.sh/resource-policy", "keep");
        for (kind, patch, stays, reason) in [
            (MAP, json!({}), [false, false, false], ""),
            (SECRET, json!({}), [false, false, false], ""),
            (MAP, json!({"data": {"theirs": ""}}), [false, false, false], ""),
            (SECRET, json!({"data": {"theirs": ""}}), [true, false, true], "did not write: theirs"),
            (NAMESPACE, json!({}), [true, false, true], "holds data"),
            (("", "PersistentVolumeClaim"), json!({}), [true, false, true], "holds data"),
            (("snapshot.storage.k8s.io", "VolumeSnapshot"), json!({}), [true, false, true], "holds data"),
            (MAP, annotated("mainstay.dev/keep", "true"), [true, false, false], "with mainstay.dev/keep"),
            (MAP, helms.clone(), [true, true, true], "with helm.sh/resource-policy"),
            (JOB, helms, [true, true, false], "with helm.sh/resource-policy"),
            (MAP, json!({"metadata": {"managedFields": null}}), [true, false, false], "made by someone else"),
            (MAP, deleted("example.com/x"), [true, true, true], "finalizers (example.com/x)"),
            (MAP, deleted("foregroundDeletion"), [false, false, false], ""),
        ] {
            let (found, said) =
                verdicts(&DeleteRequest::new(Prune), &live(kind, patch.clone()), &Surroundings::default());
            assert!(found == stays && said.contains(reason), "{kind:?} {patch}: {found:?} {said}");
        }
    }

    #[test]
    fn what_surrounds_an_object_keeps_it() {
        let (other, none) = (ObjectId::new(("", "Pod"), "ns", "other"), Surroundings::default());
        let owned = |object: &ObjectId| Surroundings {
            other_owner: Some(OtherOwner { release: "b".into(), object: object.clone() }),
            ..none.clone()
        };
        let owning = Surroundings { dependent: Some(other.clone()), ..none.clone() };
        let used = Surroundings {
            used: Some(KeepReason::InUse(Use { user: other.clone(), used: other.clone() })),
            ..none.clone()
        };
        for (kind, around, stays, reason) in [
            (MAP, owned(&ObjectId::new(MAP, "ns", "x")), [true, true, true], "left for ClusterVersion b"),
            (NAMESPACE, owned(&other), [true, true, true], "take Pod ns/other of ClusterVersion b"),
            (MAP, owning.clone(), [true, false, true], "would take Pod ns/other"),
            (STATEFUL_SET, owning.clone(), [true, false, false], "would take Pod ns/other"),
            (MAP, Surroundings { is_operators: true, ..none.clone() }, [true, true, true], "mainstay itself"),
            (MAP, used.clone(), [true, true, false], "Pod ns/other still uses it"),
            (MAP, Surroundings { used: used.used, ..owning }, [true, true, true], "would take"),
        ] {
            let (found, said) = verdicts(&DeleteRequest::new(Prune), &live(kind, json!({})), &around);
            assert!(found == stays && said.contains(reason), "{kind:?} {reason}: {found:?} {said}");
        }
    }

    #[test]
    fn what_the_caller_knows_keeps_it() {
        let (plain, map) = (DeleteRequest::new(Prune), live(MAP, json!({})));
        let adopted = DeleteRequest { adopted: true, ..plain.clone() };
        let claims = |names: &[&str], pods: i64| {
            let claims: Value = names.iter().map(|name| json!({"metadata": {"name": name}})).collect();
            json!({"spec": {"volumeClaimTemplates": claims}, "status": {"replicas": pods}})
        };
        let growing = DeleteRequest { replacement: Some(claims(&["data", "log"], 0)), ..plain.clone() };
        for (request, live, stays, reason) in [
            (&adopted, map.clone(), [true, false, false], "was adopted"),
            (&plain, Live { adopted: true, ..map.clone() }, [true, false, false], "was adopted"),
            (&DeleteRequest { may_prune_adopted: true, ..adopted.clone() }, map.clone(), [false; 3], ""),
            (
                &DeleteRequest { keep: Some(KeepReason::Unmanaged), ..plain.clone() },
                map.clone(),
                [true; 3],
                "unmanaged",
            ),
            (
                &DeleteRequest { finalizing: Some(map.id.clone()), ..plain.clone() },
                map.clone(),
                [true; 3],
                "finalizing",
            ),
            (&growing, live(STATEFUL_SET, claims(&["data"], 1)), [false, false, true], "new claim log"),
            (&growing, live(STATEFUL_SET, claims(&["data"], 0)), [false; 3], ""),
            (&growing, live(STATEFUL_SET, claims(&["log", "data", "old"], 1)), [false; 3], ""),
        ] {
            let (found, said) = verdicts(request, &live, &Surroundings::default());
            assert!(found == stays && said.contains(reason), "{request:?}: {found:?} {said}");
        }
    }
}
