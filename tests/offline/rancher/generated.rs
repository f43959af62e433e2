//! The clusters that rancher-webhook and mainstay are compared on, in the form of `rancher.jsonl`.

use base64::{Engine, prelude::BASE64_STANDARD};
use fastrand::Rng;
use mainstay::util::{
    digest::Digest,
    json::{Json, is_empty, without_members},
};
use serde_json::{Value, json};

use crate::support::objects::{Objects, With, cluster_object};

pub const TEMPLATE: &str = "defaultPodSecurityAdmissionConfigurationTemplateName";
pub const HASH: &str = "/spec/rkeConfig/machineSelectorFiles/0/fileSources/0/secret/items/0/hash";
/// Upstream admits this case's cluster, and then does not enforce its template. mainstay denies it.
pub const TOO_OLD: &str = "create-template-on-1-22-denied";
pub const DENIED: &str = "-";
/// Go writes these bare, where JSON's quotes would be the easy way.
pub const USERS: [&str; 5] =
    ["oidc:https://idp.example.com#bob", "auth0|12345", "Jane Doe", "CN=ci,OU=ops", "_svc"];
/// Of the template `usual`, from Kubernetes 1.25.
const USUAL_HASH: &str = "fBCIUsyqM5OTDiRb3Crv1qu32AtLb8TJQHmq+fkIJJ0=";

pub fn cluster(objects: &Objects, spec: Value) -> Value {
    objects
        .object("provisioning.cattle.io/v1", "Cluster", "shop")
        .with(json!({"spec": {"kubernetesVersion": "v1.31.4+rke2r1", "rkeConfig": {}}}))
        .with(json!({"spec": spec}))
}

pub fn template_with(name: &str, configuration: Value) -> Value {
    cluster_object("management.cattle.io/v3", "PodSecurityAdmissionConfigurationTemplate", name)
        .with(json!({"configuration": configuration}))
}

pub fn usual() -> Value {
    let level =
        |key: &str| [(key.to_owned(), json!("restricted")), (format!("{key}-version"), json!("latest"))];
    let defaults: Value = ["enforce", "audit", "warn"].into_iter().flat_map(level).collect();
    template_with(
        "usual",
        json!({"defaults": defaults, "exemptions": {"namespaces": ["kube-system", "cattle-system"]}}),
    )
}

pub fn with_users() -> Value {
    template_with("users", json!({"defaults": {"enforce": "baseline"}, "exemptions": {"usernames": USERS}}))
}

pub fn file_in(secret: &Value) -> String {
    String::from_utf8(BASE64_STANDARD.decode(secret["data"]["admission-config-psact"].text()).unwrap())
        .unwrap()
}

pub fn hash(file: &str) -> Value {
    BASE64_STANDARD.encode(ring::digest::digest(&ring::digest::SHA256, file.as_bytes())).into()
}

pub fn written() -> Vec<Value> {
    include_str!("../../data/cases/rancher.jsonl")
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

/// Their templates are in `templates`, and not in their own `state`.
pub struct Generated {
    pub templates: Vec<Value>,
    pub cases: Vec<Value>,
}

pub fn generated() -> Generated {
    let rng = &mut Rng::with_seed(1);
    let (mut templates, mut cases) = (vec![usual(), with_users()], Vec::new());
    for index in 0..200 {
        let name = format!("text-{index}");
        let mut texts = |count: usize| (0..count).map(|_| text(rng)).collect::<Vec<_>>();
        let exemptions = json!({"usernames": texts(34), "namespaces": texts(2), "runtimeClasses": texts(2)});
        let defaults = json!({"warn": text(rng), "enforce-version": text(rng)});
        templates.push(template_with(&name, json!({"defaults": defaults, "exemptions": exemptions})));
        cases.push(case(&name, Value::Null, named(&name, json!({TEMPLATE: name}))));
    }
    cases.extend((0..400).map(|index| edit(&format!("edit-{index}"), rng)));
    Generated { templates, cases }
}

fn named(name: &str, spec: Value) -> Value {
    cluster(&Objects { ns: "fleet-default".into() }, spec).with(json!({"metadata": {"name": name}}))
}

fn case(name: &str, old: Value, object: Value) -> Value {
    let operation = if old.is_null() { "CREATE" } else { "UPDATE" };
    json!({"name": name, "operation": operation, "user": {"username": "alice"}, "object": object, "oldObject": old})
}

/// One piece from each list, of which each has its pieces between bars.
fn spell(lists: &[&str], rng: &mut Rng) -> String {
    lists.iter().map(|list| rng.choice(list.split('|').collect::<Vec<_>>()).unwrap()).collect()
}

/// A string that may be on the edge of one of YAML's rules.
fn text(rng: &mut Rng) -> String {
    let run = |alphabet: &str, longest: usize, rng: &mut Rng| -> String {
        let characters: Vec<char> = alphabet.chars().collect();
        (0..rng.usize(1..=longest)).map(|_| rng.choice(&characters).unwrap()).collect()
    };
    match rng.u8(..12) {
        0 => spell(
            &[
                "|y|N|no|On|OFF|oN|true|tRue|null|Null|~|<<|=|.inf|-.Inf|+.INF|.nan|-.nan|inf|NaN|---|...|-|?|:",
            ],
            rng,
        ),
        1 => run("0019_.:+-exXbo", 6, rng),
        2 => spell(
            &[
                "||+|-",
                "|0|0x|0b|0o|0B|.|._|1:|1_:",
                "|1|-1|7|08|59|60|5_0|5__0|5_|1e999|18446744073709551615|FFFFFFFFFFFFFFFF",
                "||.5|e3|e_3|:7|._",
            ],
            rng,
        ),
        3 => {
            let date = spell(&["2024-|2024-|2023-|0000-|999-", "2-|02-|12-|13-", "1|09|29|31"], rng);
            let time = spell(
                &[
                    "T|t| |  ",
                    "1:2:3|23:59:59|24:00:00|1:60:0|1:2",
                    "||.5|,25|.",
                    "||Z|z|+01:00|-24:60|+25:00|+1:00",
                ],
                rng,
            );
            if rng.u8(..4) == 0 { date } else { date + &time }
        }
        4 | 5 => run("aaaa1  -?:,[]{}#&*!|>'\"%@`\\/=_.~<", 6, rng),
        6 => run("aaa  \n\n\t\r\0\x07\x08\x0b\x0c\x1b\x1f\u{85}\u{a0}é日\u{2028}\u{2029}\u{fffd}😀", 5, rng),
        7 => run("ab  \n\u{2028}", 6, rng),
        _ => {
            let alphabet = rng
                .choice([
                    "abcdefgh",
                    "abc=,é日",
                    "abcdefg':#",
                    "abcdef\"\\\t😀",
                    "abcdefghijklmnop\n",
                    "abcdefghijklmnop\u{2028}",
                ])
                .unwrap();
            let words =
                (0..rng.usize(3..25)).map(|_| run(alphabet, 14, rng) + &spell(&[" | | |  |   "], rng));
            words.collect::<String>() + &spell(&["a|a|a|"], rng)
        }
    }
}

/// A cluster in any state that years of use may have left it in, and an everyday change to it.
fn edit(name: &str, rng: &mut Rng) -> Value {
    let runtime = rng.choice(["rke2", "rke2", "k3s"]).unwrap();
    let stranded = rng.choice([if runtime == "k3s" { "rke2" } else { "k3s" }, ""]).unwrap();
    let path = |runtime: &str| format!("/etc/rancher/{runtime}/config/rancher-psact.yaml");
    let entry = |runtime: &str, item: Value| {
        let item =
            json!({"key": "admission-config-psact", "path": path(runtime), "hash": USUAL_HASH}).with(item);
        let secret = json!({"name": format!("{name}-admission-configuration-psact"), "items": [item]});
        let selector = json!({"matchLabels": {"rke.cattle.io/control-plane-role": "true"}});
        json!({"machineLabelSelector": selector, "fileSources": [{"secret": secret, "configMap": {"name": ""}}]})
    };
    let flag = |path: String| json!(format!("admission-control-config-file={path}"));
    let (managed_entry, managed_flag) = (entry(runtime, json!({})), flag(path(runtime)));
    let entries = [
        entry(runtime, json!({"hash": "earlier"})),
        entry(runtime, json!({"permissions": "0600"})),
        entry(stranded, json!({})),
        entry(runtime, json!({"key": "audit", "path": "/etc/audit.yaml"})),
        managed_entry.clone(),
    ];
    let arguments = json!([
        managed_flag,
        flag(path(stranded)),
        flag("/own".into()),
        "z=1",
        "a=2",
        "a=2",
        "bare",
        " b=3 ",
        5,
        true,
        null
    ]);
    let template = rng.choice(["usual", "usual", "usual", "users", ""]).unwrap();
    let mut some = |choices: &[Value], managed: &Value| {
        let mut list: Vec<Value> =
            (0..rng.usize(..3)).map(|_| rng.choice(choices).unwrap().clone()).collect();
        if !template.is_empty() {
            list.insert(rng.usize(..=list.len()), managed.clone());
        }
        list
    };
    let (files, arguments) = (some(&entries, &managed_entry), some(arguments.items(), &managed_flag));
    let config = |files: Vec<Value>, arguments: Vec<Value>| {
        let arguments = match &arguments[..] {
            [] => Value::Null,
            [one] if one == "z=1" => one.clone(),
            _ => arguments.into(),
        };
        json!({"machineSelectorFiles": files, "machineGlobalConfig": {"cni": "calico", "kube-apiserver-arg": arguments}})
    };
    let version = |minor: u8| format!("v1.{minor}.4+{runtime}1");
    let minor = rng.choice([23, 24, 25, 31, 31, 31]).unwrap();
    let old = named(
        name,
        json!({"kubernetesVersion": version(minor), TEMPLATE: template, "rkeConfig": config(files.clone(), arguments.clone())}),
    );
    let without =
        |list: Vec<Value>, managed: &Value| list.into_iter().filter(|item| item != managed).collect();
    let from_git =
        json!({"rkeConfig": config(without(files, &managed_entry), without(arguments, &managed_flag))});
    let spec = match rng.u8(..8) {
        0 => return case(name, Value::Null, old.with(json!({"spec": from_git}))),
        1 | 2 => from_git,
        3 => json!({TEMPLATE: rng.choice(["usual", "users", ""])}),
        4 => json!({"kubernetesVersion": version(minor + 1)}),
        _ => json!({}),
    };
    let new = old.with(json!({"metadata": {"labels": {"team": "a"}}, "spec": spec}));
    case(name, old, new)
}

/// What a webhook can change, short of the empty fields that Go adds and drops.
pub fn content(cluster: &Value) -> Value {
    without_members(
        &json!({"annotations": cluster["metadata"]["annotations"], "spec": cluster["spec"]}),
        is_empty,
    )
}

/// A line of the record: the case's name, and a digest of the cluster as it was stored.
pub fn answer(case: &Value, stored: Option<&Value>) -> String {
    let digest = |cluster| {
        json!(Digest::of([content(cluster).to_string()])).text().chars().take(8).collect::<String>()
    };
    format!("{} {}", case["name"].text(), stored.map_or(DENIED.into(), digest))
}
