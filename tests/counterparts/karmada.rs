//! karmada-webhook of each supported version, behind a real API server with that version's CRDs.

#[allow(dead_code)]
#[path = "../offline/karmada/generated.rs"]
mod generated;

use std::{collections::BTreeMap, net::TcpStream};

use base64::{Engine, prelude::BASE64_STANDARD};
use futures::{StreamExt, stream};
use generated::{Case, IMPOSSIBLE, KINDS, VERSIONS, answer, content, minimal};
use mainstay::util::json::Json;
use serde_json::{Value, json};

use crate::{
    programs::{counterpart, recorded},
    support::{
        RUNTIME,
        api::{collection, path},
        control_plane::ControlPlane,
        eventually,
        objects::{With, namespace},
        operator::Operator,
        process::{Process, free_port},
        webhook::configuration,
    },
};

/// The API server calls mutating configurations in the order of their names, and ours is `mainstay`.
const AFTER_OURS: &str = "mutating-config";
const BEFORE_OURS: &str = "a-config";

/// The stored policy, or the refusal.
type Outcome = Result<Value, String>;

struct Karmada {
    _webhook: Process,
    port: u16,
    certificate: String,
    plane: ControlPlane,
}

fn plural(kind: &str) -> String {
    kind.to_lowercase().replace("policy", "policies")
}

impl Karmada {
    /// With no hook registered yet.
    fn start(version: &str) -> Self {
        let plane = ControlPlane::start();
        for kind in KINDS {
            let file = counterpart(&format!("karmada-crds-{version}/{}.yaml", plural(kind)));
            plane.api.install_crd(&serde_saphyr::from_str(&std::fs::read_to_string(file).unwrap()).unwrap());
        }
        plane.api.create_as("setup", &namespace("shop"));
        let (port, folder) = (free_port(), &plane.scratch.path);
        let flags = [
            format!("--kubeconfig={}", plane.kubeconfig.display()),
            format!("--cert-dir={}", folder.display()),
            format!("--secure-port={port}"),
            "--bind-address=127.0.0.1".into(),
            "--metrics-bind-address=0".into(),
            "--health-probe-bind-address=0".into(),
        ];
        let program = counterpart(&format!("karmada-webhook-{version}"));
        let mut webhook = Process::start(&program, &flags, &[], folder.join("karmada.log"));
        eventually("karmada-webhook listens", || {
            webhook.assert_running();
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        let certificate = BASE64_STANDARD.encode(std::fs::read(folder.join("tls.crt")).unwrap());
        Self { _webhook: webhook, port, certificate, plane }
    }

    fn configurations(&self, name: &str) -> [Value; 2] {
        [("Mutating", "mutate", &KINDS[..3]), ("Validating", "validate", &KINDS)].map(|(stage, verb, kinds)| {
            let entry = |kind: &&str| {
                let singular = kind.to_lowercase();
                json!({
                    "name": format!("{singular}.karmada.io"),
                    "clientConfig": {"url": format!("https://127.0.0.1:{}/{verb}-{singular}", self.port), "caBundle": self.certificate},
                    "rules": [{"operations": ["CREATE", "UPDATE"], "apiGroups": ["policy.karmada.io"], "apiVersions": ["*"], "resources": [plural(kind)]}],
                    "sideEffects": "None",
                    "admissionReviewVersions": ["v1"],
                })
            };
            let webhooks: Vec<Value> = kinds.iter().map(entry).collect();
            configuration(stage).with(json!({"metadata": {"name": name}, "webhooks": webhooks}))
        })
    }

    fn register(&self, name: &str) {
        self.configurations(name).iter().for_each(|hooks| drop(self.plane.api.create_as("setup", hooks)));
    }

    fn unregister(&self, name: &str) {
        self.configurations(name).iter().for_each(|hooks| self.plane.api.delete(hooks));
    }

    /// Stores the policies that the cases update, and gives each update its resource version. A case is `None` if
    /// this version's CRD refuses its old policy.
    fn prepare(&self, cases: &[Case]) -> Vec<Option<Value>> {
        let (api, mut stored) = (&self.plane.api, BTreeMap::new());
        let mut prepare = |Case { object, old, .. }: &Case| {
            if old.is_null() {
                return Some(object.clone());
            }
            let live: &Value = stored.entry(path(old)).or_insert_with(|| {
                let (code, _) = api.call("POST", &collection(old), "json", old);
                assert!(matches!(code, 201 | 422), "{code} for {old}");
                if !old["metadata"]["deletionTimestamp"].is_null() {
                    api.delete(old);
                }
                api.get(old)
            });
            let known =
                ["resourceVersion", "deletionTimestamp"].map(|key| (key, live["metadata"][key].clone()));
            (!live.is_null()).then(|| object.with(json!({"metadata": Value::from_iter(known)})))
        };
        cases.iter().map(&mut prepare).collect()
    }

    fn dry_run<'a>(&self, policies: impl IntoIterator<Item = &'a Value>) -> Vec<Outcome> {
        let send = async |policy: &Value| {
            let is_update = policy["metadata"]["resourceVersion"].is_string();
            let (method, url) = if is_update { ("PUT", path(policy)) } else { ("POST", collection(policy)) };
            let (code, body) =
                self.plane.api.send(method, &format!("{url}?dryRun=All"), "json", policy).await;
            assert!(matches!(code, 200 | 201 | 400 | 403 | 422), "{code} {body} for {policy}");
            if code < 300 { Ok(body) } else { Err(body["message"].text().to_owned()) }
        };
        RUNTIME.block_on(stream::iter(policies).map(send).buffered(4).collect())
    }

    /// Waits until the API server's calls pass a test. It gets what became of a policy that any mutating hook
    /// changes, and of one that any validating hook denies.
    fn await_calls(&self, what: &str, mut test: impl FnMut(&Value, &str) -> bool) {
        let good = minimal("OverridePolicy", "probe");
        let bad = minimal("ClusterOverridePolicy", "probe")
            .with(json!({"spec": {"targetCluster": {}, "overrideRules": [{"overriders": {}}]}}));
        eventually(what, || {
            let [good, bad] = self.dry_run([&good, &bad]).try_into().unwrap();
            test(&good.unwrap()["spec"], &bad.err().unwrap_or_default())
        });
    }
}

/// The first field that upstream's denial names. It reports a suspension at a field that does not exist.
fn first_field(denial: &str) -> Option<String> {
    let field = denial.split_once("denied the request: ")?.1.trim_start_matches('[').split(':').next()?;
    field.starts_with("spec.").then(|| field.replace("suspension.suspension", "suspension"))
}

fn difference(order: &str, policy: &Value, expected: &Outcome, found: &Outcome) -> String {
    let [expected, found] = [expected, found].map(|outcome| json!(outcome.as_ref().map(content)));
    format!("{policy}\n  upstream alone: {expected}\n  {order}: {found}")
}

/// Compares mainstay with one version, and returns that version's answers.
fn compare(version: &str, cases: &[Case]) -> Vec<String> {
    let karmada = Karmada::start(version);
    let prepared = karmada.prepare(cases);
    let policies: Vec<&Value> = prepared.iter().flatten().collect();
    // Only upstream's mutation adds `overriders`.
    let has_upstream = |spec: &Value| spec["overriders"].is_object();
    karmada.register(AFTER_OURS);
    karmada.await_calls("upstream is called", |spec, denial| has_upstream(spec) && !denial.is_empty());
    let upstream = karmada.dry_run(policies.iter().copied());

    let flags = ["--enable=karmada", "--webhook-url=$WEBHOOK", &format!("--karmada-version={version}")];
    let (plane, mut failures) = (&karmada.plane, Vec::new());
    let ours =
        Operator::launch(&plane.kubeconfig, &plane.scratch.path, plane.scratch.path.join("log"), &flags)
            .ready();
    let calls = |hook: &str, outcome: &str| {
        ours.metric("mainstay_admission_requests_total", &format!(r#"hook="{hook}",outcome="{outcome}""#))
    };
    let mut check_beside = |order: &str| {
        for ((policy, alone), beside) in
            policies.iter().zip(&upstream).zip(karmada.dry_run(policies.iter().copied()))
        {
            if alone.as_ref().ok().map(content) != beside.as_ref().ok().map(content) {
                failures.push(difference(order, policy, alone, &beside));
            }
        }
    };
    karmada.await_calls("mainstay is called first", |_, _| {
        calls("karmada-mutate-override", "patched") > 0.0
            && calls("karmada-validate-cluster-override", "denied") > 0.0
    });
    check_beside("mainstay first");
    karmada.register(BEFORE_OURS);
    karmada.unregister(AFTER_OURS);
    let unchanged = calls("karmada-mutate-override", "allowed");
    karmada.await_calls("upstream is called first", |_, _| {
        calls("karmada-mutate-override", "allowed") > unchanged
    });
    check_beside("upstream first");

    karmada.unregister(BEFORE_OURS);
    karmada.await_calls("mainstay is alone", |spec, denial| {
        !has_upstream(spec) && denial.contains("mainstay.dev")
    });
    for ((policy, theirs), ours) in
        policies.iter().zip(&upstream).zip(karmada.dry_run(policies.iter().copied()))
    {
        // mainstay lets an invalid policy finish being deleted.
        let is_exempt = policy["metadata"]["deletionTimestamp"].is_string() && ours.is_ok();
        let is_same = answer(version, theirs.as_ref().ok()) == answer(version, ours.as_ref().ok());
        let field = theirs.as_ref().err().and_then(|denial| first_field(denial));
        let names_field =
            field.is_none_or(|field| ours.as_ref().is_err_and(|denial| denial.contains(&field)));
        if !(is_exempt || is_same && names_field) {
            failures.push(difference("mainstay alone", policy, theirs, &ours));
        }
    }
    assert!(
        failures.is_empty(),
        "{version}: {} differ:\n{}",
        failures.len(),
        failures[..failures.len().min(8)].join("\n")
    );
    let denied = upstream.iter().filter(|outcome| outcome.is_err()).count();
    println!("{version}: the same on {} policies, of which {denied} are denied", upstream.len());

    let mut answers = upstream.iter().map(|outcome| answer(version, outcome.as_ref().ok()));
    prepared
        .iter()
        .map(|policy| policy.as_ref().and_then(|_| answers.next()).unwrap_or(IMPOSSIBLE.into()))
        .collect()
}

#[test]
fn mainstay_answers_as_each_version_does_alone_and_beside_it_in_either_order() {
    let cases = generated::cases();
    let columns = VERSIONS.map(|version| compare(version, &cases));
    let mut record = generated::heading(&cases) + "\n";
    for index in 0..cases.len() {
        let answers = columns.each_ref().map(|column| column[index].as_str());
        let all_agree = answers.iter().all(|answer| *answer == answers[0]);
        record += &(answers[..if all_agree { 1 } else { answers.len() }].join(" ") + "\n");
    }
    recorded("karmada.txt", &record);
}
