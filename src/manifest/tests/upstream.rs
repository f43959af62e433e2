//! Manifests as upstreams publish them, and patches of them.

use serde_json::{Value, json};

use super::super::*;

const ACCOUNT: &str = "{apiVersion: v1, kind: ServiceAccount, metadata: {name: a}}";
const BINDING: &str = "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: b}, \
    subjects: [{kind: ServiceAccount, name: a, namespace: argocd}]}";

fn loaded(files: &[(&str, &str)], overrides: Value) -> Result<LoadedRelease, String> {
    let spec = serde_json::from_value(json!({"desiredUpdate": {}, "overrides": overrides})).unwrap();
    let files =
        files.iter().map(|(path, text)| SourceFile { path: (*path).into(), bytes: text.as_bytes().into() });
    let inputs = Inputs { owner: Some("platform"), ..Inputs::offline(&spec) };
    load(files.collect(), &inputs).map_err(|problems| Problem::messages(problems.all()))
}

/// The objects with their stages and remarks, or the problems.
fn outcome(files: &[(&str, &str)]) -> String {
    loaded(files, json!([])).map_or_else(
        |problems| problems,
        |release| {
            let objects =
                release.manifests.iter().map(|manifest| format!("{} {}", manifest.stage, manifest.id));
            objects.chain(release.skipped.iter().map(ToString::to_string)).collect::<Vec<_>>().join(", ")
        },
    )
}

#[test]
fn each_input_is_taken_or_refused_with_its_cause() {
    let placed = ACCOUNT.replace("name: a", "name: a, namespace: default");
    let labelled = ACCOUNT.replace("name: a", "name: a, labels: {a: b}");
    let injected =
        ACCOUNT.replace("name: a", "name: a, annotations: {config.openshift.io/inject-tls: 'true'}");
    let own = "{apiVersion: mainstay.dev/v1alpha1, kind: ClusterVersion, metadata: {name: platform}}";
    let both = [("a.yaml", ACCOUNT), ("b.yaml", BINDING)];
    for (files, expected) in [
        (&both[..], "put `namespace: argocd` in release-metadata"),
        (&[both[0], both[1], ("release-metadata", "namespace: other")], "expects it in argocd"),
        (
            &[both[0], both[1], ("release-metadata", "namespace: argocd")],
            "last ServiceAccount argocd/a, last ClusterRoleBinding b",
        ),
        (
            &[("a.yaml", &placed), both[1], ("release-metadata", "namespace: argocd")],
            "last ServiceAccount default/a",
        ),
        (&[both[0], ("release-metadata", "namespace: Argo CD")], "namespace: is not a valid name"),
        (&[("2-a.yaml", ACCOUNT), ("1-a.yaml", &placed)], "1 ServiceAccount default/a"),
        (&[both[0], ("b.yaml", &labelled)], "is already defined at a.yaml:1, and differs"),
        (&[("a.yaml", own)], "is this release's own"),
        (&[("a.yaml", &injected)], "inject-tls has no effect"),
        (&[both[0], ("release-metadata.txt", "version: 1")], "must be named release-metadata"),
        (&[both[0], ("release-metadata.YAML", "version: 1")], "must be named release-metadata"),
        (&[("x/Chart.yaml", "{apiVersion: v2, name: x}")], "this is a Helm chart"),
        (&[("values-prod.yaml", "a: 1")], "a Helm values file"),
        (&[("kustomization.yml", "resources: []")], "this is Kustomize input"),
        (&[("a.yaml", "Pulled: example.com/a:1\nDigest: x")], "what Helm prints"),
    ] {
        assert!(outcome(files).contains(expected), "{expected}: {}", outcome(files));
    }
}

#[test]
fn a_template_may_quote_braces() {
    let text = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata:\n  a: The {{ \"{{ eq .a \\\"}}\\\" }}\" }} and {{`}}`}}.";
    let release =
        loaded(&[("release-manifests/release-metadata", "{}"), ("manifests/a.yaml", text)], json!([]))
            .unwrap();
    assert_eq!(release.manifests[0].object()["data"]["a"], "The {{ eq .a \"}}\" }} and }}.");
}

#[test]
fn a_patch_sees_the_manifest_as_it_was_written() {
    let patched = |text: &str, mut entry: Value| {
        let object: Value = serde_saphyr::from_str(text).unwrap();
        let group = crate::api::object_id::split_api_version(object["apiVersion"].text()).0;
        json_patch::merge(
            &mut entry,
            &json!({"group": group, "kind": object["kind"], "namespace": "default", "name": "a"}),
        );
        loaded(&[("a.yaml", text)], json!([entry])).unwrap().manifests[0].object()
    };
    let remove = |path: &str| json!({"jsonPatch": [{"op": "remove", "path": path}]});
    let web = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: a}, spec: {template: {spec: {serviceAccountName: x}}}}";
    assert_eq!(
        patched(web, remove("/spec/template/spec/serviceAccountName"))["spec"]["template"]["spec"],
        json!({})
    );
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: a}, stringData: {a: '1', b: '1'}}";
    for (entry, expected) in [
        (remove("/stringData/a"), json!({"b": "MQ=="})),
        (remove("/data/a"), json!({"b": "MQ=="})),
        (json!({"patch": {"stringData": {"a": "2"}}}), json!({"a": "Mg==", "b": "MQ=="})),
        (json!({"patch": {"data": {"a": "Mg=="}}}), json!({"a": "Mg==", "b": "MQ=="})),
    ] {
        assert_eq!(patched(secret, entry.clone())["data"], expected, "{entry}");
    }
}
