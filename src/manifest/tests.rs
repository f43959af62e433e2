mod upstream;

use std::time::Duration;

use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::{api::cluster_version::ClusterVersionSpec, source::folder, util::json::Json};

pub fn select_files(files: &[(impl AsRef<str>, impl AsRef<[u8]>)]) -> Result<LoadedRelease, Problems> {
    let files = files
        .iter()
        .map(|(path, text)| SourceFile { path: path.as_ref().into(), bytes: text.as_ref().into() });
    load(files.collect(), &Inputs::offline(&ClusterVersionSpec::default()))
}

fn refusal(path: &str, text: impl AsRef<[u8]>) -> String {
    select_files(&[(path, text)]).unwrap_err().to_string()
}

const HEAD: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: x}\n";

#[test]
fn faults_are_named_by_file_and_line() {
    let annotated = |key: &str, value: &str| {
        format!("{{apiVersion: v1, kind: Pod, metadata: {{name: x, annotations: {{{key}: '{value}'}}}}}}")
    };
    for (text, expected) in [
        (format!("{HEAD}{HEAD}"), "a.yaml:4: the key \"apiVersion\" is written twice; is a `---` missing?"),
        (format!("{HEAD}---\n\njust text"), "a.yaml:6: the document is not a Kubernetes object"),
        (HEAD.replace("ConfigMap", "configmap"), "a.yaml:1: the kind is written ConfigMap"),
        (HEAD.replace("ConfigMap", "Widget."), "a.yaml:1: \"Widget.\" is not a valid kind"),
        (String::new(), &format!("a.yaml:1: {EMPTY_FILE}")),
        ("\u{feff} \r\n\t\n".into(), &format!("a.yaml:1: {EMPTY_FILE}")),
        (
            annotated("mainstay.dev/kepp", "true"),
            "a.yaml:1: Pod x: metadata.annotations[mainstay.dev/kepp]: is unknown; the nearest is mainstay.dev/keep",
        ),
        (
            format!("# encrypted\n{HEAD}data:\n  a: ENC[AES256_GCM,data:AA==,iv:AA==,tag:AA==,type:str]"),
            "a.yaml:2: ConfigMap x: data.a: is SOPS ciphertext; decrypt the file first",
        ),
        ("kind: Pod".into(), "a.yaml:1: the document has no apiVersion"),
        (
            "{apiVersion: v1, kind: Pod, metadata: {name: 7}}".into(),
            "a.yaml:1: metadata.name must be a string; quote it",
        ),
        (
            "{apiVersion: v1, kind: Pod, metadata: {name: ../x}}".into(),
            "a.yaml:1: metadata.name is not a valid name",
        ),
        (format!("{HEAD}data:\n  a: .inf"), "a.yaml:5: JSON has no infinity or NaN; quote the value"),
        (
            format!("{HEAD}data:\n  a: {{{{ .Values.a }}}}"),
            "a.yaml:5: a key is empty, a list or a map; is this an unrendered template?",
        ),
        (format!("{HEAD}data: &d {{a: *d}}"), "a.yaml:4: an alias refers to a value that contains it"),
        (
            "kind: List\nitems:\n- {}\n\n- 5".into(),
            "a.yaml:3: the document has no apiVersion; a.yaml:5: the document is not a Kubernetes object",
        ),
        (
            annotated("mainstay.dev/delete", "false"),
            "a.yaml:1: Pod x: metadata.annotations[mainstay.dev/delete]: must be \"true\"",
        ),
        (
            annotated("mainstay.dev/keep", "yes"),
            "a.yaml:1: Pod x: metadata.annotations[mainstay.dev/keep]: must be \"true\" or \"false\"",
        ),
    ] {
        assert_eq!(refusal("a.yaml", text), expected);
    }
    assert_eq!(refusal("a.yaml", b"a: 1\nb: caf\xe9"), "a.yaml:2: the file is not UTF-8 text");
    assert_eq!(
        refusal("a.json", "{}\n\n {}"),
        "a.json:1: the document has no apiVersion; a.json:3: the document has no apiVersion"
    );
}

#[test]
fn hooks_and_foreign_owners_are_left_out_and_named() {
    let owned =
        HEAD.replace("name: x", "name: x, ownerReferences: [{apiVersion: v1, kind: Pod, name: p, uid: '1'}]");
    let hook = HEAD.replace("name: x", "name: hook, annotations: {helm.sh/hook: pre-delete}");
    let release =
        select_files(&[("a.yaml", &*owned), ("b.yaml", &hook), ("c.yaml", "# nothing yet")]).unwrap();
    let metadata: Vec<Value> =
        release.manifests.iter().map(|manifest| manifest.object()["metadata"].take()).collect();
    assert_eq!(metadata, [json!({"name": "x", "namespace": "default"})]);
    assert_eq!(
        release.skipped.iter().map(ToString::to_string).collect::<Vec<_>>(),
        [
            "b.yaml:1: ConfigMap default/hook: is Helm's pre-delete hook, which is never applied",
            "a.yaml:1: ConfigMap default/x: its owner references are left out, as their UIDs are another cluster's"
        ]
    );
}

#[test]
fn a_whole_number_is_an_integer_in_json_too() {
    let text = r#"{"apiVersion": "a/v1", "kind": "A", "metadata": {"name": "x"}, "spec": [2.0, 1e3, 0.5]}"#;
    assert_eq!(
        select_files(&[("a.json", text)]).unwrap().manifests[0].object()["spec"].to_string(),
        "[2,1000,0.5]"
    );
}

#[test]
fn limits_are_enforced_and_leave_room_below() {
    let nested = |depth: usize| {
        format!(
            "{{\"apiVersion\": \"a/v1\", \"kind\": \"A\", \"metadata\": {{\"name\": \"x\"}}, \"spec\": {}1{}}}",
            "[".repeat(depth),
            "]".repeat(depth)
        )
    };
    for path in ["a.yaml", "a.json"] {
        assert!(
            select_files(&[(path, nested(limits::DEPTH - 1))]).unwrap().manifests[0].object()["spec"]
                .is_array()
        );
        assert_eq!(
            refusal(path, nested(limits::DEPTH)),
            format!("{path}:1: values are nested more than 100 deep")
        );
    }
    assert!(
        refusal("a.yaml", format!("{HEAD}data: {{a: {}}}", "x".repeat(limits::OBJECT_BYTES)))
            .ends_with("etcd stores at most 1536 KiB")
    );
    let many: String = (0..=limits::OBJECTS)
        .map(|n| format!("{{\"apiVersion\":\"a/v1\",\"kind\":\"A\",\"metadata\":{{\"name\":\"x{n}\"}}}}\n"))
        .collect();
    assert_eq!(refusal("a.json", many), "a.json:25001: the release has more than 25000 objects");
}

#[test]
fn a_folder_is_read_whole_or_not_at_all() {
    let root = tempfile::tempdir().unwrap();
    let at = |name: &str| root.path().join(name);
    // The layout of a mounted ConfigMap, and an editor's lock file.
    std::fs::create_dir(at("..data")).unwrap();
    std::fs::write(at("..data/a.yaml"), HEAD).unwrap();
    std::os::unix::fs::symlink("..data/a.yaml", at("a.yaml")).unwrap();
    std::os::unix::fs::symlink("nowhere", at(".#a.yaml")).unwrap();
    let paths = || {
        folder::read(root.path(), Duration::ZERO)
            .map(|files| files.into_iter().map(|file| file.path).collect::<Vec<_>>())
    };
    assert_eq!(paths().unwrap(), ["a.yaml"]);

    std::os::unix::fs::symlink("nowhere", at("20-stage")).unwrap();
    std::os::unix::fs::symlink(".", at("loop")).unwrap();
    assert!(
        matches!(paths().unwrap_err().all(), [first, second] if first.to_string().starts_with("20-stage: cannot be read")
        && second.to_string() == "loop: cannot be read: a link loops")
    );
    std::fs::File::create(at("huge.yaml")).unwrap().set_len(limits::BYTES as u64).unwrap();
    assert_eq!(paths().unwrap_err().to_string(), "huge.yaml: the release is larger than 32 MiB");
}

#[test]
fn cvo_layout_renders_templates_only_in_manifests() {
    let map = |name: &str, value: &str| {
        format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}}}, data: {{a: '{value}'}}}}")
    };
    let selection = select_files(&[
        ("manifests/a.yaml", map("a", "{{ .ClusterProfile }} {{index .Images \"cli\"}}")),
        ("other/ignored.yaml", "not: [parsed".into()),
        ("release-manifests/b.yaml", map("b", "{{ kept }}")),
        (
            "release-manifests/image-references",
            "spec: {tags: [{name: cli, from: {name: example.com/cli}}]}".into(),
        ),
        (
            "release-manifests/release-metadata",
            r#"{"kind": "cincinnati-metadata-v0", "version": "1.0.0"}"#.into(),
        ),
    ]);
    let values: Vec<Value> =
        selection.unwrap().manifests.iter().map(|manifest| manifest.object()["data"]["a"].take()).collect();
    assert_eq!(values, ["self-managed-high-availability example.com/cli", "{{ kept }}"]);
}

fn any_json() -> impl Strategy<Value = Value> {
    json_with_keys(
        "metadata annotations labels spec template containers env name data stringData webhooks clientConfig caBundle versions \
         version schema validation openAPIV3Schema properties items conversion webhookClientConfig serviceAccount imagePullSecrets status",
    )
}

/// Any JSON whose keys are among these words, so that it reaches the code that reads them.
pub fn json_with_keys(keys: &'static str) -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        "\\PC{0,8}".prop_map(Value::from)
    ];
    let key = prop::sample::select(keys.split_whitespace().collect::<Vec<_>>());
    leaf.prop_recursive(6, 48, 4, move |inner| {
        prop_oneof![
            1 => prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            3 => prop::collection::vec((key.clone(), inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #[test]
    fn any_text_is_loaded_or_refused_by_name(pieces in prop::collection::vec(
        prop::sample::select(vec!["a", ": ", "- ", "\n", "  ", "[", "]", "{", "}", ",", "&x ", "*x", "<<", "---", "...", "|", "\"", "'", "? ", "!!int ", "\r", "\t", "é", "\u{feff}", "%", HEAD]),
        0..40,
    )) {
        for path in ["a.yaml", "a.json"] {
            if let Err(problems) = select_files(&[(path, pieces.concat())]) {
                let said = problems.to_string();
                prop_assert!(said.starts_with(path) || said.contains("holds no objects"), "{said}");
                prop_assert!(!said.contains(char::is_control));
            }
        }
    }

    #[test]
    fn any_object_keeps_its_identity_or_is_refused(mut object in any_json(), spec in any_json(), kind in prop::sample::select(vec![
        ("v1", "Secret"), ("v1", "ServiceAccount"), ("apps/v1", "Deployment"), ("batch/v1beta1", "CronJob"), ("v1beta1", "Secret"),
        ("apiextensions.k8s.io/v1beta1", "CustomResourceDefinition"), ("admissionregistration.k8s.io/v1beta1", "Any"),
    ])) {
        for (path, value) in [(&["spec"][..], spec), (&["apiVersion"], kind.0.into()), (&["kind"], kind.1.into()), (&["metadata", "name"], "x".into())] {
            object.set(path, value);
        }
        match select_files(&[("a.json", object.to_string())]) {
            Ok(selection) => prop_assert_eq!(&selection.manifests[0].object()["metadata"]["name"], "x"),
            Err(problems) => prop_assert!(problems.to_string().starts_with("a.json:1: ")),
        }
    }

    #[test]
    fn the_way_a_file_is_saved_does_not_matter(spec in any_json(), crlf: bool, encoding in 0..3, padded: bool) {
        let object = json!({"apiVersion": "a/v1", "kind": "A", "metadata": {"name": "x"}, "spec": spec});
        let mut text = serde_json::to_string_pretty(&object).unwrap();
        if padded {
            text = format!("# comment\n---\n---\n{text} # more\n...\n---\n");
        }
        let text = text.replace('\n', if crlf { "\r\n" } else { "\n" });
        let bytes: Vec<u8> = match encoding {
            0 => text.into(),
            1 => format!("\u{feff}{text}").into(),
            _ => format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        };
        prop_assert_eq!(select_files(&[("A.YML", bytes)]).unwrap().manifests[0].object(), object);
    }

    #[test]
    fn objects_come_out_in_stage_order_whatever_the_file_order(levels in prop::collection::vec(prop::option::of(0u64..200), 1..12)) {
        let file = |(index, level): (usize, &Option<u64>)| {
            let path = level.map_or(format!("f{index}.yaml"), |level| format!("{level}-x/{index}.yaml"));
            (path, HEAD.replace("name: x", &format!("name: x{index}")))
        };
        let files: Vec<_> = levels.iter().enumerate().map(file).collect();
        let mut expected: Vec<Stage> = levels.iter().map(|level| level.map_or(Stage::Last, Stage::Level)).collect();
        expected.sort();
        prop_assert_eq!(select_files(&files).unwrap().manifests.iter().map(|manifest| manifest.stage).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn a_fault_in_the_metadata_names_its_key() {
    for (text, expected) in [
        ("Values: {a: 1}", "release-metadata:1: the key \"Values\" is unknown; the nearest is values"),
        (
            "# remove: this\nkind: any\nremove: []",
            "release-metadata:3: the key \"remove\" is unknown; the nearest is removes",
        ),
        (
            "{\n\"version\": \"1\",\n\"prevous\": []}",
            "release-metadata:3: the key \"prevous\" is unknown; the nearest is previous",
        ),
        (
            "\nremoves: [{kind: A}, {}]",
            "release-metadata:2: removes[1]: give a group, kind, namespace or name",
        ),
        (
            "removes: [{ns: a}]",
            "release-metadata:1: removes[0].ns: unknown field `ns`, expected one of `group`, `kind`, `namespace`, `name`",
        ),
        ("version: 1.0", "release-metadata:1: version: invalid type: integer `1`, expected a string"),
        ("values: {a: }", "release-metadata: values: a needs a default"),
    ] {
        let files = [
            ("release-metadata", text),
            ("a.yaml", "{apiVersion: v1, kind: Namespace, metadata: {name: a}}"),
        ];
        assert_eq!(
            select_files(&files.map(|(path, text)| (path.to_owned(), text.to_owned())))
                .unwrap_err()
                .to_string(),
            expected
        );
    }
}

#[test]
fn a_binding_may_also_name_a_namesake_of_the_releases_account() {
    let release = |namespaces: &[&str]| {
        let subjects: Value = namespaces
            .iter()
            .map(|name| json!({"kind": "ServiceAccount", "name": "a", "namespace": name}))
            .collect();
        let binding = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding", "metadata": {"name": "b"}, "subjects": subjects});
        let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "a"}});
        select_files(&[
            ("a.json", format!("{account}{binding}")),
            ("release-metadata", "namespace: own".into()),
        ])
    };
    assert!(release(&["own", "prod"]).is_ok() && release(&["prod"]).is_err());
}
