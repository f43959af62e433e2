//! Files are read as kubectl reads them. The real kubectl is the judge.

use serde_json::{Value, json};

use crate::{cluster::world::World, objects::With, support::api::path};

/// Installs the same text through mainstay and through kubectl, and answers the spec that both made.
fn read_by_both(spec: &str) -> Value {
    let w = World::new();
    w.api.install_crd(&w.widget_crd());
    let text = |name: &str| {
        format!(
            "apiVersion: {}/v1\nkind: Widget\nmetadata: {{name: {name}, namespace: {}}}\nspec:\n{spec}",
            w.group(),
            w.ns
        )
    };
    w.release().write("1", "w.yaml", text("ours")).request("1").ready();
    w.kubectl(&format!("create -f {}", w.scratch.write("theirs.yaml", text("theirs")).display()));
    let [ours, theirs] = ["ours", "theirs"].map(|name| w.api.get(&w.widget(name, json!({})))["spec"].take());
    assert_eq!(ours, theirs);
    ours
}

#[test]
fn unquoted_scalars() {
    let scalars = r#"0644 0o644 089 0x1F -0x1f 0b101 1_000 1e3 1.10 +5 -0 .5 5. 1e-3 1e400 0x 1__0 _1 - + . 1.2.3 0.0 00 1E3 -inf +nan
        0b-1 .5_0 ._5 .5_ +0xFFFFFFFFFFFFFFFF
        yes on y Y off N oN tRue = 12:30 2024-01-02 2001-12-14T21:59:43Z "yes" '1' 9007199254740993 << Null0"#;
    let list: String =
        scalars.split_whitespace().filter(|text| *text != "-").map(|text| format!("  - {text}\n")).collect();
    let rest = "  keys: {on: a, n: b, 9000: c, 0x10: d, 1.5: e}\n  tags: [!!str 1, !!int '2', !!binary aGk=, !other 3]\n";
    let text =
        "  text: \"\\x7f \\x85 \\u2028 \\U0001F600 \\t\"\n  flow: [\n  a, b\n  ]\n  end: |\n    no line feed";
    let spec = read_by_both(&format!("  list:\n{list}{rest}{text}"));
    assert_eq!(
        spec["list"].as_array().unwrap()[..9],
        *json!([420, 420, 89, 31, -31, 5, 1000, 1000, 1.1]).as_array().unwrap()
    );
    assert_eq!(spec["keys"], json!({"true": "a", "false": "b", "9000": "c", "16": "d", "1.5": "e"}));
}

#[test]
fn anchors_and_merge_keys() {
    let spec = read_by_both(
        "  base: &b {x: 1, z: 2}\n  other: &o {x: 3, w: 4}\n  after: {<<: *b, x: 5}\n  before: {x: 5, <<: *b}\n  both: {<<: [*o, *b]}\n",
    );
    assert_eq!(json!([spec["after"]["x"], spec["before"]["x"], spec["both"]["x"]]), json!([5, 1, 3]));
}

#[test]
fn untidy_files_and_lists() {
    let w = World::new();
    let untidy = format!(
        "\u{feff}---\n# only a comment\n---\n\n--- # note\napiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: untidy\n  namespace: {}\n  labels:\n\
         data:\n  empty:\n  script: |\n    one\n    ---\n    two\n---\n",
        w.ns
    );
    let (first, second) = (w.marker("first"), w.marker("second"));
    let dns = w.service("dns").with(
        json!({"spec": {"ports": [{"name": "t", "port": 53}, {"name": "u", "port": 53, "protocol": "UDP"}]}}),
    );
    let list =
        |items: Value| json!({"apiVersion": "v1", "kind": "ConfigMapList", "items": items}).to_string();
    let release = w.release();
    for (version, items) in
        [("1", json!([first, second.with(json!({"kind": null, "apiVersion": null}))])), ("2", json!([first]))]
    {
        release.write(version, "A.YML", untidy.replace('\n', "\r\n")).write(
            version,
            "dns.json",
            dns.to_string(),
        );
        release.write(version, "list.yaml", list(items)).request(version).ready();
        w.recreates(&first);
        assert_eq!(w.api.exists(&second), version == "1");
    }
    assert_eq!(w.api.get(&w.marker("untidy"))["data"], json!({"empty": "", "script": "one\n---\ntwo\n"}));
}

#[test]
fn a_name_with_reserved_characters_stays_a_name() {
    let w = World::new();
    let role = w.object(crate::objects::RBAC, "Role", "a:b?dryRun=All#c, d");
    let unlabelled =
        w.object(crate::objects::RBAC, "Role", "x=y,z").annotated("mainstay.dev/create-only", "true");
    w.api.create_as("user", &unlabelled);
    w.rollout("1", &[&role, &unlabelled]);
    let escaped = role.with(json!({"metadata": {"name": "a:b%3FdryRun=All%23c,%20d"}}));
    assert_eq!(w.api.read(&path(&escaped))["metadata"]["name"], role["metadata"]["name"]);
    w.recreates(&escaped);
    w.recreates(&unlabelled);
}
