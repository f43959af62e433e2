//! How files are read, and the limits on their size.

use serde_json::{Value, json};

use crate::{
    objects::{Objects, With},
    support::{operator::mainstay, process::Scratch},
};

fn shop() -> Objects {
    Objects { ns: "shop".into() }
}

fn small_maps(count: usize) -> Value {
    vec![json!({"a": 1}); count].into()
}

/// Runs the command on a file, or `lint` on its folder, and answers what was printed.
#[track_caller]
fn says(command: &str, (name, text): (&str, &str), code: i32, expected: &str) -> String {
    let scratch = Scratch::new();
    let file = scratch.write(name, text);
    let path = if command == LINT { &scratch.path } else { &file };
    let output = mainstay("unused".as_ref(), &command.split(' ').chain(path.to_str()).collect::<Vec<_>>());
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(output.status.code() == Some(code) && printed.contains(expected), "{expected}: {printed:.500}");
    printed
}

const LINT: &str = "release lint";
const ADMIT: &str = "admit -f";

#[test]
fn a_byte_order_mark_may_follow_a_separator() {
    let map = |name: &str| format!("\u{feff}apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}}}\n");
    let text = format!("{}---\n{}--- # c\r\n{}", map("a"), map("b"), map("c"));
    says(ADMIT, ("a.yaml", &text), 0, "a.yaml:9: ConfigMap c: allowed");
}

#[test]
fn a_stream_of_json_objects_needs_no_extension() {
    let [a, b] = ["a", "b"].map(|name| shop().marker(name));
    says(ADMIT, ("stream", &format!("{a}\n{b:#}\n")), 0, "stream:2: ConfigMap shop/b: allowed");
    says(ADMIT, ("stream", &format!("{a}\n---\n{b}\n")), 0, "stream:3: ConfigMap shop/b: allowed");
}

#[test]
fn an_object_must_fit_etcd_with_its_managed_fields() {
    let lint = |object: Value, code, expected| says(LINT, ("a.json", &object.to_string()), code, expected);
    let refusal = "with its managedFields, and etcd stores at most 1536 KiB";
    lint(shop().widget("w", json!({"a": "x".repeat(1_800_000)})), 1, refusal);
    let keys = (0..12_000).map(|n| (format!("{n:070}"), json!("")));
    lint(shop().config_map("keys", keys.collect()), 1, refusal);
    let maps: Value = (0..16_000).map(|n| (format!("k{n}"), json!({"a": 1}))).collect();
    lint(shop().widget("w", json!({"maps": maps, "a": "x".repeat(900_000)})), 1, refusal);
    lint(shop().widget("w", json!({"a": "x".repeat(1_560_000)})), 0, "OK");
    // Neither escapes nor base64 are stored.
    lint(shop().config_map("quotes", json!({"a": "\"".repeat(1 << 20)})), 0, "OK");
    lint(
        shop().secret("full", json!({"a": "x".repeat(1 << 20)})).annotated("a", &"x".repeat(200_000)),
        0,
        "OK",
    );
}

#[test]
fn an_object_of_very_many_values_is_refused_unparsed() {
    let in_spec = shop().widget("w", json!({"list": small_maps(50_000)}));
    let in_items = shop().widget("w", json!({})).with(json!({"items": small_maps(50_000)}));
    for (name, object) in
        [("a.json", &in_spec), ("a.yaml", &in_spec), ("a.json", &in_items), ("a.yaml", &in_items)]
    {
        let refusal = format!("{name}:1: the object has so many values that it takes more than 32 MiB");
        says(LINT, (name, &object.to_string()), 1, &refusal);
    }
}

#[test]
fn the_items_of_a_list_are_weighed_one_by_one() {
    let items: Vec<String> = (0..5)
        .map(|n| shop().widget(&format!("w{n}"), json!({"list": small_maps(10_000)})).to_string())
        .collect();
    let list = format!("{{\"items\": [\n{} ],\n\"kind\": \"List\"}}", items.join(" ,\n"));
    for name in ["a.json", "a.yaml"] {
        says(ADMIT, (name, &list), 0, &format!("{name}:6: Widget shop/w4: allowed"));
    }
}

#[test]
fn an_object_that_is_no_list_keeps_its_items() {
    let head = r#""apiVersion": "a/v1", "kind": "A", "metadata": {"name": "a"}"#;
    for (name, fields, items) in [
        ("a.json", r#""items": [1, {"a": [2.0]}, "]"]"#, json!([1, {"a": [2]}, "]"])),
        ("a.yaml", "items: [&a {b: 1}, *a]", json!([{"b": 1}, {"b": 1}])),
        ("a.yaml", "items: [1], <<: {items: [2]}", json!([2])),
        ("a.yaml", "<<: {items: [2]}, items: [1]", json!([1])),
    ] {
        let printed = says("admit -o json -f", (name, &format!("{{{fields}, {head}}}")), 0, "");
        assert_eq!(serde_json::from_str::<Value>(&printed).unwrap()[0]["object"]["items"], items, "{fields}");
    }
}

#[test]
fn aliases_cannot_take_a_release_past_its_size() {
    let body = format!("data: {{a: &a {}, b: *a, c: *a, d: *a, e: *a}}", "x".repeat(200_000));
    let map = |n| format!("---\n{{apiVersion: v1, kind: ConfigMap, metadata: {{name: m{n}}}, {body}}}\n");
    let text: String = (0..40).map(map).collect();
    says(LINT, ("a.yaml", &text), 1, "the release is larger than 32 MiB as JSON\nRefused: 1 problem");
}

#[test]
fn endless_and_huge_input_is_refused() {
    for command in ["admit", "plan"] {
        let output = mainstay("unused".as_ref(), &[command, "-f", "/dev/zero"]);
        assert_eq!(
            String::from_utf8_lossy(&output.stderr),
            "error: cannot read /dev/zero: larger than 32 MiB\n"
        );
    }
    let many = shop().widget("w", json!({"list": small_maps(30_000)})).to_string().repeat(9);
    says(ADMIT, ("a.json", &many), 2, "a.json: the objects given take more than 192 MiB once parsed");
}
