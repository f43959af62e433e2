//! `release build`, `diff` and `images`, with the real helm and kubectl.

use std::{collections::BTreeMap, path::PathBuf, process::Command, sync::Arc};

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{
    cluster::{
        registries::Registry,
        servers::{Http, Https},
    },
    objects::With,
    support::{
        control_plane::PROGRAMS,
        operator::binary,
        process::{Scratch, program, succeeds},
    },
};

pub const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/charts/shop");

/// With helm and kubectl, and no other program.
pub fn tools() -> std::ffi::OsString {
    std::env::join_paths([program("helm").parent().unwrap(), &PROGRAMS]).unwrap()
}

struct Author(Scratch);

fn shop(more: Value) -> Value {
    json!({"name": "shop", "stage": 20, "namespace": "shop", "helm": {"chart": CHART}}).with(more)
}

impl Author {
    fn new() -> Self {
        Self(Scratch::new())
    }

    fn command(&self, program: PathBuf, arguments: &str) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .env("PATH", tools())
            .env("HOME", &self.0.path)
            .current_dir(&self.0.path)
            .args(arguments.split(' '));
        command
    }

    #[track_caller]
    fn says(&self, arguments: &str, code: i32, texts: &[&str]) -> String {
        let output = self.command(binary(), arguments).output().unwrap();
        let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(
            output.status.code() == Some(code) && texts.iter().all(|text| printed.contains(text)),
            "{texts:?}:\n{printed}"
        );
        printed
    }

    #[track_caller]
    fn builds(&self, file: Value, flags: &str, code: i32, texts: &[&str]) -> String {
        self.0.write("release.yaml", format!("{file:#}"));
        self.says(format!("release build release.yaml --out out {flags}").trim(), code, texts)
    }

    fn files(&self) -> BTreeMap<String, String> {
        let entries = self.0.path.join("out").read_dir().unwrap().map(Result::unwrap);
        entries
            .map(|entry| {
                (entry.file_name().into_string().unwrap(), std::fs::read_to_string(entry.path()).unwrap())
            })
            .collect()
    }
}

#[test]
fn a_chart_becomes_stages_and_the_same_input_gives_the_same_bytes() {
    let author = Author::new();
    let bind = json!([{"kind": "Deployment", "name": "shop", "path": "/spec/replicas", "value": "replicas"}]);
    let helm = json!({"values": {"auth": {"password": "${password}"}}, "valuesFiles": ["a,b.yaml"]});
    author.0.write("a,b.yaml", "\u{feff}greeting: from a file\r\n");
    let file = json!({"values": {"replicas": 2, "password": ""}, "secretValues": ["password"], "components": [shop(json!({"bind": bind, "helm": helm}))]});
    author.builds(
        file.clone(),
        "--version 1.2.0",
        0,
        &["Rendered shop: 11 objects", "left out: Job tear-down"],
    );
    let files = author.files();
    let objects = author.says("release lint out --objects", 0, &[]);
    let placed: Vec<String> = objects
        .lines()
        .skip(1)
        .map(|line| line.split_whitespace().take(4).collect::<Vec<_>>().join(" "))
        .collect();
    for expected in [
        "0 Namespace shop create-only",
        "20.pre1 CustomResourceDefinition baskets.shop.example.com hold",
        "20.pre2 ServiceAccount shop/shop-hooks hold",
        "20.pre2 Job shop/prepare hook",
        "20 Role kube-system/shop-shop hold",
        "20 Deployment shop/shop hold",
        "20.post1 Job shop/migrate hook",
        "20.post2 Job shop/welcome hook",
    ] {
        assert!(placed.contains(&expected.into()), "{expected}:\n{objects}");
    }
    for text in [
        "replicas: ${replicas}",
        "echo $${replicas} $$${replicas}",
        "from a file",
        "policy/v1\n",
        "password: ${password}",
    ] {
        assert!(files["20-shop.yaml"].contains(text), "{text}:\n{}", files["20-shop.yaml"]);
    }
    assert!(files["release-metadata"].contains("1.2.0") && !author.0.path.join("release.lock").exists());
    author.builds(file, "--version 1.2.0", 0, &[]);
    assert_eq!(author.files(), files);
    assert_eq!(author.says("release images out", 0, &[]), "docker.io/library/busybox:1.37\n");
}

#[test]
fn a_generated_key_is_refused_unless_it_is_bound_or_excluded() {
    let author = Author::new();
    let file = |more: Value| {
        let component = shop(json!({"helm": {"values": {"generateKey": true}}}).with(more));
        json!({"values": {"key": ""}, "secretValues": ["key"], "components": [component]})
    };
    author.builds(
        file(json!({})),
        "",
        1,
        &["shop: Secret shop: /data/tls.key differs between two renders", "`bind`", "`exclude`"],
    );
    assert!(!author.0.path.join("out").exists());
    author.builds(
        file(json!({"bind": [{"kind": "Secret", "path": "/data/tls.key", "value": "key"}]})),
        "",
        0,
        &[],
    );
    assert!(author.files()["20-shop.yaml"].contains("tls.key: ${key}"));
    author.builds(file(json!({"exclude": [{"kind": "Secret"}]})), "", 0, &[]);
    assert!(!author.files()["20-shop.yaml"].contains("kind: Secret"));
    let leak = json!({"exclude": [{"kind": "Secret"}], "bind": [{"kind": "ConfigMap", "path": "/data/greeting", "value": "key"}]});
    author.builds(file(leak), "", 1, &["${key} is a secret value"]);
}

#[test]
fn a_fault_in_the_file_is_named_by_its_line() {
    let author = Author::new();
    let head = format!(
        "values: {{replicas: 1}}\ncomponents:\n  - name: shop\n    stage: 20\n    helm:\n      chart: {CHART}\n"
    );
    for (more, expected) in [
        ("      valeus: {}\n", "release.yaml:7: components[0].helm.valeus: unknown field `valeus`"),
        (
            "kubeversion: x\n",
            "release.yaml:7: the key \"kubeversion\" is unknown; the nearest is kubeVersion",
        ),
        ("kubeVersion: new\n", "release.yaml:7: kubeVersion: "),
        ("      values: {replicas: '${replicas}'}\n", "release.yaml:5: shop: helm failed: "),
        ("      version: 1.0.0\n", "`version` would have no effect"),
        ("    kustomize: .\n", "release.yaml:3: shop: give one of"),
        ("  - {name: shop, stage: 30, manifests: [a]}\n", "release.yaml:7: shop: another component"),
        ("  - name: b\n    stage: 30\n    manifests:\n      - absent\n", "release.yaml:10: b: absent: "),
        (
            "    bind:\n      - {kind: Deployment, path: /spec/replicas, value: replica}\n",
            "release.yaml:8: shop: values has no variable \"replica\"",
        ),
        (
            "    bind:\n      - {kind: Deployment, name: web, path: /a, value: replicas}\n",
            "release.yaml:8: shop: bind: no object matches; there are Deployment shop",
        ),
        ("secretValues: [replicas]\n", "release.yaml:7: secretValues: "),
    ] {
        author.0.write("release.yaml", format!("{head}{more}"));
        author.says("release build release.yaml --out out", 1, &[expected]);
    }
    author.0.write("release.yaml", head);
    let output =
        author.command(binary(), "release build release.yaml --out out").env("PATH", "").output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("shop: helm is not on the PATH; install Helm"));
}

#[test]
fn kustomizations_and_manifests_get_a_namespace_only_where_they_name_none() {
    let author = Author::new();
    let map = |name: &str, namespace: Value| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": namespace}});
    author.0.write("base/kustomization.yaml", "resources: [namespace.yaml]\nconfigMapGenerator: [{name: made, options: {disableNameSuffixHash: true}}]");
    author.0.write(
        "base/namespace.yaml",
        "{apiVersion: v1, kind: Namespace, metadata: {name: a, labels: {own: label}}}",
    );
    author.0.write(
        "plain/deep/x.YML",
        format!("{}\r\n---\r\n---\r\n{}", map("bare", json!(null)), map("named", json!("other"))),
    );
    let components = json!([
        {"name": "k", "stage": 10, "namespace": "a", "kustomize": "base"},
        {"name": "m", "stage": 20, "namespace": "kube-system", "manifests": ["plain"]},
    ]);
    author.builds(json!({"components": components}), "", 0, &["OK: 4 objects in 3 stages"]);
    author.says(
        "release lint out --objects",
        0,
        &["ConfigMap a/made", "ConfigMap kube-system/bare", "ConfigMap other/named"],
    );
    assert!(author.files()["0-namespaces.yaml"].contains("own: label"));
}

#[test]
fn a_build_replaces_only_what_a_build_wrote_and_diff_shows_the_change() {
    let author = Author::new();
    let file = |stage: u8, values: Value| json!({"components": [shop(json!({"stage": stage, "helm": {"values": values}}))]});
    author.builds(file(20, json!({})), "", 0, &[]);
    author.says("release copy out old", 0, &[]);
    author.says("release diff old out --exit-code", 0, &["Diff: none"]);
    author.builds(file(30, json!({"greeting": "hi", "auth": {"password": "hunter2"}})), "", 0, &[]);
    assert!(author.files().keys().all(|name| !name.starts_with("20")));
    let texts = [
        "changed  ConfigMap shop/shop, from stage 20 to 30",
        "+  greeting: hi",
        "(hidden, new)",
        "Diff: 2 changed, 9 moved",
    ];
    assert!(!author.says("release diff old out --exit-code", 3, &texts).contains("aHVudGVyMg"));
    assert!(!author.says("release diff old out --summary", 0, &texts[..1]).contains("greeting"));

    author.0.write("out/10-own.yaml", "# mine");
    author.builds(file(20, json!({})), "", 1, &["10-own.yaml: was not written by a build"]);
    assert!(author.files().contains_key("30-shop.yaml"));
}

#[test]
fn the_lock_file_pins_charts_and_urls() {
    let (author, registry) = (Author::new(), Registry::crane());
    let helm = |arguments: &str| succeeds(&mut author.command(program("helm"), arguments));
    let folder = author.0.path.join("repo");
    let repository = Http::route(axum::Router::new().fallback(move |uri: http::Uri| async move {
        std::fs::read(folder.join(uri.path().trim_start_matches('/')))
            .map_err(|_| http::StatusCode::NOT_FOUND)
    }));
    let publish = |version: &str| {
        helm(&format!("package {CHART} --version {version} --destination repo"));
        helm("repo index repo");
    };
    publish("1.0.0");
    helm(&format!("push repo/shop-1.0.0.tgz oci://{}/charts --plain-http", registry.host));
    let served = Arc::new(Mutex::new("${n}"));
    let content = served.clone();
    let site = Https::serve("127.0.0.1:0", move |_, _| {
        Some(
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "site"}, "data": {"a": *content.lock()}}),
        )
    });
    author
        .0
        .write("ca.crt", base64::Engine::decode(&base64::prelude::BASE64_STANDARD, &site.ca_bundle).unwrap());
    let chart = |name: &str, helm: Value| json!({"name": name, "stage": 10, "namespace": name, "helm": helm});
    let file = json!({"values": {"n": 1}, "components": [
        chart("a", json!({"chart": "shop", "repo": format!("http://{}", repository.address), "version": "1.x"})),
        chart("b", json!({"chart": format!("oci://{}/charts/shop", registry.host), "version": "1.0.0"})),
        {"name": "c", "stage": 10, "manifests": [format!("https://{}/site.json?token=hunter2", site.address)]},
    ]});
    let build = |flag: &str, code, texts: &[&str]| {
        author.builds(file.clone(), &format!("{} --ca-file ca.crt {flag}", registry.flag), code, texts)
    };
    let lock = || std::fs::read_to_string(author.0.path.join("release.lock")).unwrap();
    build("--locked", 1, &["release.lock: does not pin"]);
    build("", 0, &[]);
    let (first, files) = (lock(), author.files());
    assert!(
        first.matches("sha256").count() == 3
            && !first.contains("hunter2")
            && files["10-c.yaml"].contains("$${n}"),
        "{first}"
    );

    publish("1.1.0");
    *served.lock() = "changed";
    build("--locked", 0, &[]);
    assert_eq!(author.files(), files);
    std::fs::remove_dir_all(author.0.path.join(".cache/mainstay")).unwrap();
    let said = build("", 1, &["site.json?", "is no longer what the lock file pins", "Refused: 1 problem"]);
    assert!(!said.contains("hunter2") && lock() == first);
    build("--update", 0, &[]);
    assert!(lock().contains("1.1.0") && author.files()["10-c.yaml"].contains("changed"));
}

#[test]
fn committed_release_schema_is_current() {
    let (printed, file) = (
        Author::new().says("release schema", 0, &[]),
        concat!(env!("CARGO_MANIFEST_DIR"), "/docs/reference/release.schema.json"),
    );
    if std::env::var_os("MAINSTAY_REGENERATE").is_some() {
        std::fs::write(file, &printed).unwrap();
    }
    assert!(
        std::fs::read_to_string(file).is_ok_and(|text| text == printed),
        "{file} is stale; run `make generate`"
    );
}

#[test]
fn what_a_chart_computes_from_chance_the_clock_or_a_variable_is_refused() {
    let author = Author::new();
    author.0.write("chart/Chart.yaml", "{apiVersion: v2, name: a, version: 1.0.0}");
    let secret = |value: &str| {
        format!(
            "apiVersion: v1\nkind: Secret\nmetadata: {{name: a, annotations: {{helm.sh/hook: pre-upgrade}}}}\ndata: {{k: {{{{ {value} | b64enc }}}}}}\n"
        )
    };
    let checksum = "---\napiVersion: apps/v1\nkind: Deployment\nmetadata: {name: a}\nspec: {template: {metadata: {annotations: {sum: {{ sha256sum .Values.a }}}}}}";
    for (template, given, code, expected) in [
        (secret(".Values.a") + checksum, "u:${password}", 0, "OK"),
        (secret("b64enc .Values.a"), "${password}", 1, "Secret a: /data/k is computed from a variable"),
        (secret("urlquery .Values.a"), "${password}", 1, "Secret a: /data/k is computed from a variable"),
        (secret(".Values.a"), "${pasword}", 1, "values: password: no object uses it, and one has ${pasword}"),
        (secret(".Values.a"), "plain", 0, "note: no object uses the variable password"),
        (secret("date \"2006-01-02T15:04:05\" now"), "", 1, "Secret a: /data/k differs between two renders"),
        (
            format!("{{{{ if .Release.IsUpgrade }}}}\n{}{{{{ end }}}}", secret("randAlpha 9")),
            "",
            1,
            "Secret a: /data/k differs",
        ),
    ] {
        author.0.write("chart/templates/a.yaml", template);
        let component = json!({"name": "a", "stage": 1, "helm": {"chart": "chart", "values": {"a": given}}});
        author.builds(json!({"values": {"password": ""}, "components": [component]}), "", code, &[expected]);
    }

    author.0.write(
        "base/kustomization.yaml",
        format!("secretGenerator: [{{name: s, literals: ['url=${{password}}@{}']}}]", "x".repeat(80)),
    );
    let component = json!({"name": "a", "stage": 1, "kustomize": "base"});
    author.builds(json!({"values": {"password": ""}, "components": [component]}), "", 0, &[]);
    assert!(author.files()["1-a.yaml"].contains("${password}@x"));
}

#[test]
fn the_lock_file_pins_a_remote_base() {
    let (author, served) = (Author::new(), Arc::new(Mutex::new("first")));
    let content = served.clone();
    let site = Http::route(axum::Router::new().fallback(move || async move {
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": *content.lock()}}).to_string()
    }));
    author.0.write("base/kustomization.yaml", format!("resources: ['http://{}/map.yaml']", site.address));
    let build = |prefix: &str, code, text: &str| {
        author.0.write("overlay/kustomization.yaml", format!("resources: [../base]\nnamePrefix: {prefix}"));
        author.builds(
            json!({"components": [{"name": "a", "stage": 1, "kustomize": "overlay"}]}),
            "",
            code,
            &[text],
        );
    };
    build("a-", 0, "OK");
    build("b-", 0, "OK");
    *served.lock() = "second";
    build("b-", 1, "map.yaml is no longer what the lock file pins");
}
