use super::*;
use crate::manifest::tests::select_files;

const MAP: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: x, namespace: ns}}";
const SPACE: &str = "{apiVersion: v1, kind: Namespace, metadata: {name: ns}}";
const APP: &str = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: x, namespace: ns}}";
const OLD_BUDGET: &str =
    "{apiVersion: policy/v1beta1, kind: PodDisruptionBudget, metadata: {name: x, namespace: ns}}";
const OPERATOR: &str = "{apiVersion: config.openshift.io/v1, kind: ClusterOperator, metadata: {name: x}}";
const SERVICE: &str = "{apiVersion: v1, kind: Service, metadata: {name: x, namespace: ns}}";
const BACKEND: &str = "{apiVersion: v1, kind: Service, metadata: {name: hook, namespace: ns}}";
const MOVED_BACKEND: &str =
    "{apiVersion: v1, kind: Service, metadata: {name: hook, namespace: ns}, spec: {type: ClusterIP}}";
const WIDGET: &str = "{apiVersion: example.com/v1, kind: Widget, metadata: {name: x, namespace: ns}}";
const WIDGETS: &str = "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition,
    metadata: {name: widgets.example.com}, spec: {group: example.com, scope: Namespaced,
    names: {kind: Widget, plural: widgets}, versions: [{name: v1, served: true}, {name: v2, served: false}]}}";
const API: &str =
    "{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.example.com}}";
const HOOK: &str = "{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration,
    metadata: {name: x}, webhooks: [{name: gate.example.com}]}";
const POLICY: &str =
    "{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: rule}}";

/// Manifests with their stages.
type Staged<'a> = &'a [(u8, &'a str)];

/// What surrounds the object that is judged, which is in stage 20 of the new release.
#[derive(Clone, Copy, Debug, Default)]
struct Around<'a> {
    old: Staged<'a>,
    new: Staged<'a>,
    /// What the dry runs of `new` found.
    outcome: Option<Outcome>,
    forced: bool,
    going_back: bool,
}

fn beside(new: Staged) -> Around {
    Around { new, ..Around::default() }
}

fn between<'a>(old: Staged<'a>, new: Staged<'a>) -> Around<'a> {
    Around { old, ..beside(new) }
}

fn found(new: Staged, outcome: Outcome) -> Around {
    Around { outcome: Some(outcome), ..beside(new) }
}

fn judge<T>(object: &str, around: Around, ask: impl FnOnce(&DryRunClassifier, &Manifest) -> T) -> T {
    let load = |(stage, text): &(u8, &str)| {
        select_files(&[(format!("{stage}-a.yaml"), text)]).unwrap().manifests.remove(0)
    };
    let held = |manifest: Arc<Manifest>| {
        (manifest.id.clone(), Desired { manifest, stage_started: true, changed: false })
    };
    let target: Vec<_> = [(20, object)].iter().chain(around.new).map(load).collect();
    let desired = around.old.iter().map(load).map(held).collect();
    let mut classifier = DryRunClassifier::new(&target, &desired, around.forced, around.going_back);
    classifier
        .outcomes
        .extend(target[1..].iter().filter_map(|other| Some((other.id.clone(), around.outcome?))));
    ask(&classifier, &target[0])
}

fn error(class: Class, text: &str, interceptor: Option<&str>) -> ApiError {
    let mut error = ApiError::new(class, text);
    error.interceptors.extend(interceptor.map(String::from));
    error
}

fn said(finding: Option<DryRunFinding>) -> String {
    match finding {
        Some(DryRunFinding::Fault(why)) => format!("fault: {why}"),
        Some(DryRunFinding::Unchecked(why)) => format!("unchecked: {why}"),
        None => String::new(),
    }
}

fn refused(object: &str, around: Around, error: &ApiError) -> String {
    said(judge(object, around, |classifier, manifest| Some(classifier.refused(manifest, error))))
}

#[test]
fn an_invalid_object_refuses_the_release_even_with_force() {
    for (class, expected) in [
        (Class::Invalid, "fault: no"),
        (Class::Malformed, "fault: no"),
        // With no webhook or policy named, it is a quota.
        (Class::Denied, "unchecked: no"),
        (Class::NotFound, "unchecked: no"),
        (Class::Conflict, "unchecked: no"),
        (Class::ServerFault, "unchecked: no"),
    ] {
        for forced in [false, true] {
            let around = Around { forced, ..beside(&[]) };
            assert_eq!(refused(MAP, around, &error(class, "no", None)), expected, "{class:?} {forced}");
        }
    }
}

#[test]
fn a_taken_port_is_a_fault_unless_another_service_may_give_it_up_in_time() {
    let taken = "spec.ports[0].nodePort: Invalid value: 30080: provided port is already allocated";
    for (around, text, expected) in [
        (beside(&[]), taken, "fault"),
        (beside(&[(10, BACKEND)]), taken, "fault"),
        (between(&[(10, BACKEND)], &[(10, BACKEND)]), taken, "fault"),
        (between(&[(10, BACKEND)], &[(10, MOVED_BACKEND)]), taken, "unchecked"),
        (between(&[(10, BACKEND)], &[(20, MOVED_BACKEND)]), taken, "unchecked"),
        (between(&[(10, BACKEND)], &[(30, MOVED_BACKEND)]), taken, "fault"),
        (between(&[(10, BACKEND)], &[(10, MOVED_BACKEND)]), "spec.ports: Required value", "fault"),
        // Pruning comes after every stage, which is too late.
        (between(&[(10, BACKEND)], &[]), taken, "fault"),
    ] {
        let found = refused(SERVICE, around, &error(Class::Invalid, text, None));
        assert_eq!(found, format!("{expected}: {text}"), "{around:?}");
    }
    let alone = refused(MOVED_BACKEND, between(&[(20, BACKEND)], &[]), &error(Class::Invalid, taken, None));
    assert_eq!(alone, format!("fault: {taken}"));
}

#[test]
fn a_denial_is_a_fault_unless_it_is_forced_or_the_release_may_lift_it() {
    let (fault, unchecked) = ("fault: no; if the release itself lifts that, set force", "unchecked: no");
    for (object, around, denier, expected) in [
        (MAP, beside(&[]), "gate.example.com", fault),
        (MAP, Around { forced: true, ..beside(&[]) }, "gate.example.com", unchecked),
        (MAP, beside(&[(30, HOOK)]), "gate.example.com", unchecked),
        (MAP, between(&[(30, HOOK)], &[]), "gate.example.com", unchecked),
        (MAP, beside(&[(30, HOOK)]), "other.example.com", fault),
        (MAP, beside(&[(30, POLICY)]), "rule", unchecked),
        (MAP, beside(&[(30, POLICY)]), "other", fault),
        (MAP, beside(&[(10, POLICY)]), "other", unchecked),
        (MAP, beside(&[(10, WIDGET)]), "other", unchecked),
        (MAP, beside(&[(20, WIDGET)]), "other", fault),
        (MAP, between(&[(10, WIDGET)], &[(10, WIDGET)]), "other", fault),
        (MAP, beside(&[(10, APP)]), "other", fault),
        (MAP, found(&[(10, SPACE)], Outcome::Changed), "other", unchecked),
        (MAP, found(&[(10, SPACE)], Outcome::Unchanged), "other", fault),
        (WIDGET, beside(&[]), "other", fault),
        (WIDGET, beside(&[(20, WIDGETS)]), "other", unchecked),
    ] {
        let denial = error(Class::Denied, "no", Some(denier));
        assert_eq!(refused(object, around, &denial), expected, "{denier} {around:?}");
    }
}

#[test]
fn a_server_fault_is_passed_over_only_for_a_backend_that_must_not_stop_the_release() {
    let (plain, down) =
        (error(Class::ServerFault, "", None), error(Class::ServerFault, "", Some("gate.example.com")));
    let mut converting = plain.clone();
    converting.backend = Some(ObjectId::new(("", "Service"), "ns", "hook"));
    let none = beside(&[]);
    for (error, around, expected) in [
        (&down, none, false),
        (&down, Around { forced: true, ..none }, true),
        (&down, Around { going_back: true, ..none }, true),
        (&down, beside(&[(30, HOOK)]), true),
        (&down, between(&[(30, HOOK)], &[]), true),
        (&converting, beside(&[(10, SERVICE)]), false),
        (&converting, beside(&[(10, BACKEND)]), true),
        (&converting, between(&[(10, BACKEND)], &[]), true),
        (&converting, Around { going_back: true, ..none }, true),
        (&plain, Around { forced: true, going_back: true, ..none }, false),
        (&plain, beside(&[(10, HOOK), (10, BACKEND)]), false),
        (&plain, beside(&[(10, API)]), true),
    ] {
        let found = judge(WIDGET, around, |classifier, manifest| classifier.may_outlast(manifest, error));
        assert_eq!(found, expected, "{error:?} {around:?}");
    }
}

#[test]
fn an_object_cannot_be_checked_in_a_new_namespace_or_under_a_new_or_changed_crd() {
    let crd = |what: &str| format!("unchecked: CustomResourceDefinition widgets.example.com {what}");
    for (object, around, expected) in [
        (MAP, found(&[(10, SPACE)], Outcome::Created), "unchecked: Namespace ns is new"),
        (MAP, found(&[(10, SPACE)], Outcome::Changed), ""),
        (MAP, found(&[(10, WIDGETS)], Outcome::Created), ""),
        (WIDGET, found(&[(10, WIDGETS)], Outcome::Created), &crd("is new")),
        (WIDGET, found(&[(10, WIDGETS)], Outcome::Changed), &crd("changes first")),
        (WIDGET, found(&[(10, WIDGETS), (10, SPACE)], Outcome::Unchanged), ""),
    ] {
        let found = judge(object, around, |classifier, manifest| classifier.awaited(&manifest.id));
        assert_eq!(said(found), expected, "{around:?}");
    }
}

#[test]
fn a_version_that_the_releases_own_crd_does_not_serve_is_a_fault() {
    let fault = "fault: the CRD at 10-a.yaml:1 does not serve Widget in example.com";
    for (version, around, expected) in [
        ("v1", beside(&[(10, WIDGETS)]), ""),
        ("v2", beside(&[(10, WIDGETS)]), &format!("{fault}/v2")),
        ("v3", beside(&[(10, WIDGETS)]), &format!("{fault}/v3")),
        ("v3", beside(&[]), ""),
    ] {
        let found = judge(&WIDGET.replace("v1", version), around, |classifier, manifest| {
            classifier.withdrawn_version(manifest, &mut HashMap::new())
        });
        assert_eq!(said(found), expected, "{version}");
    }
}

#[test]
fn a_kind_that_is_not_served_is_a_fault_unless_something_may_still_bring_it() {
    let lost = "fault: the API server does not serve Widget in example.com/v1";
    let awaited = "unchecked: the API server does not serve Widget in example.com/v1";
    for (object, around, expected) in [
        (WIDGET, beside(&[]), awaited),
        (
            WIDGET,
            beside(&[(10, WIDGETS)]),
            "unchecked: CustomResourceDefinition widgets.example.com comes first",
        ),
        (WIDGET, beside(&[(10, API)]), "unchecked: APIService v1.example.com comes first"),
        (WIDGET, between(&[(20, WIDGET)], &[]), lost),
        (WIDGET, between(&[(20, WIDGET)], &[(20, APP)]), awaited),
        (WIDGET, between(&[(20, WIDGET)], &[(30, APP)]), lost),
        (WIDGET, between(&[(20, WIDGET), (10, APP)], &[(10, APP)]), lost),
        (
            OLD_BUDGET,
            beside(&[(10, APP)]),
            "fault: the API server does not serve PodDisruptionBudget in policy/v1beta1",
        ),
        (OPERATOR, beside(&[]), ""),
    ] {
        let found = judge(object, around, |classifier, manifest| {
            classifier.unserved(manifest, &RestMapper::default())
        });
        assert_eq!(said(found), expected, "{around:?}");
    }
}
