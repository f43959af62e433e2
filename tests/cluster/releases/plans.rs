//! The preflight, `mainstay plan`, and following an upgrade.

use std::collections::BTreeMap;

use mainstay::util::json::Json;
use serde_json::{Value, json};

use crate::{
    cluster::world::{World, content},
    objects::{Objects, RBAC, With, cluster_object, crd_version, name, namespace},
    support::{api::collection, eventually, operator::binary, process::succeeds},
};

fn plan(w: &World, arguments: &str, code: i32) -> Value {
    serde_json::from_str(&w.says(&format!("plan -o json {arguments}"), code, &[])).unwrap()
}

fn changes(plan: &Value) -> impl Iterator<Item = &Value> {
    plan["stages"].items().iter().flat_map(|stage| stage["changes"].items())
}

/// A policy and its binding that deny ConfigMaps of the test's namespace with the key `forbidden`.
pub fn policy(w: &World) -> [Value; 2] {
    let object = |kind: &str, spec: Value| {
        cluster_object("admissionregistration.k8s.io/v1", kind, &w.ns).with(json!({"spec": spec}))
    };
    let rules = json!([{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": ["configmaps"]}]);
    let scope = json!({"resourceRules": rules, "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": w.ns}}});
    let validations =
        json!([{"expression": "!has(object.data) || !('forbidden' in object.data)", "message": "not here"}]);
    [
        object("ValidatingAdmissionPolicy", json!({"matchConstraints": scope, "validations": validations})),
        object(
            "ValidatingAdmissionPolicyBinding",
            json!({"policyName": w.ns, "validationActions": ["Deny"]}),
        ),
    ]
}

pub fn await_policy(w: &World) {
    let probe = w.config_map("probe", json!({"forbidden": ""}));
    eventually("the policy is enforced", || {
        w.api.call("POST", &format!("{}?dryRun=All", collection(&probe)), "json", &probe).0 == 422
    });
}

#[test]
fn the_plan_is_what_the_upgrade_then_does() {
    let w = World::new();
    let elsewhere = Objects { ns: format!("{}-new", w.ns) };
    let binding = |role: &str| {
        w.object(RBAC, "RoleBinding", "binding")
            .with(json!({"roleRef": {"kind": "ClusterRole", "name": role}}))
    };
    let create_only = |object: Value| object.annotated("mainstay.dev/create-only", "true");
    let rolling = w.deployment("rolling");
    let old = [
        w.marker("same"),
        w.marker("changed"),
        w.marker("pruned"),
        w.marker("deleted"),
        w.claim("kept"),
        create_only(w.marker("once")),
        w.secret("secret", json!({"password": "old-value", "user": "same-value"})),
        rolling.clone(),
        w.deployment("relabelled"),
        w.deployment("recreated"),
        w.deployment("defaulted"),
        binding("view"),
        w.job("rerun", "job:1"),
        w.job("done", "job:1"),
        w.widget_crd(),
        w.widget("widget", json!({"size": 1})),
    ];
    w.rollout("1", &old.each_ref());
    w.api.delete(&w.job("done", ""));
    w.api.create_as("kubectl-create", &w.marker("adopted"));
    let first = [
        w.marker("same"),
        w.config_map("changed", json!({"other": "line\u{1b}[2J"})),
        w.marker("deleted").annotated("mainstay.dev/delete", "true"),
        w.marker("absent").annotated("mainstay.dev/delete", "true"),
        w.marker("created"),
        w.marker("adopted"),
        create_only(w.config_map("once", json!({}))),
        w.secret("secret", json!({"password": "new-value", "user": "same-value"})),
        namespace(&elsewhere.ns),
        w.widget_crd()
            .with(json!({"spec": {"versions": [crd_version("v1", true), crd_version("v2", false)]}})),
    ];
    let second = [
        rolling.with_container(json!({"image": "app:2"})),
        w.deployment("relabelled").annotated("a", "b"),
        w.deployment("recreated").with(json!({"spec": {"strategy": {"type": "Recreate"}}})),
        w.deployment("defaulted").with_pod(json!({"restartPolicy": "Always"})),
        binding("edit"),
        w.job("rerun", "job:2"),
        w.job("done", "job:1").annotated("a", "b"),
        w.widget("widget", json!({"size": 2})),
        elsewhere.marker("inside"),
    ];
    w.release().publish("2", &[&first.each_ref(), &second.each_ref()]);
    w.settle();
    let all: Vec<&Value> = old.iter().chain(&first).chain(&second).collect();
    let look = || all.iter().map(|object| (name(object), w.api.get(object))).collect::<BTreeMap<_, _>>();
    let (before, mark) = (look(), w.plane().audit_mark());

    // As the operator's user, so that the audit log has every request.
    let mut audited = w.command(binary());
    audited.env("KUBECONFIG", w.plane().operator_kubeconfig(w.plane().port)).env("CLICOLOR_FORCE", "1");
    let text = succeeds(audited.args(["plan", "--to", "2"]));
    let requests = w.plane().requests_since(mark);
    assert!(requests.len() > 20 && requests.iter().all(|request| matches!(&*request.verb, "get" | "list") || request.uri.contains("dryRun=All")));
    for expected in [
        "\u{1b}[31m-  key: value",
        "password: (hidden, new)",
        "user: (hidden)",
        "rolling, and its pods restart",
        "is new)",
    ] {
        assert!(text.contains(expected), "no {expected:?} in {text}");
    }
    let planned = plan(&w, "--to 2 --exit-code", 3);
    assert!(
        ["-value", "LXZhbHVl", "\u{1b}[2J"]
            .iter()
            .all(|hidden| !text.contains(hidden) && !planned.to_string().contains(hidden))
    );
    assert!(look() == before);

    w.says("upgrade --to 2", 0, &["Requested 2", "Stage 2: 9/9 ready, healthy", "Cluster version is 2"]);
    let (mut done, mut restarted) = (BTreeMap::new(), Vec::new());
    for ((name, before), after) in before.iter().zip(look().values()) {
        let outcome = match (before.is_null(), after.is_null()) {
            (true, false) => "created",
            (false, true) => "deleted",
            _ if before["metadata"]["uid"] != after["metadata"]["uid"] => "replaced",
            (false, false) if before["metadata"]["labels"].is_null() => "adopted",
            _ if content(before) != content(after) => "changed",
            _ => continue,
        };
        done.insert(name.clone(), outcome);
        let revision =
            |object: &Value| object["metadata"]["annotations"]["deployment.kubernetes.io/revision"].clone();
        restarted.extend((revision(before) != revision(after)).then(|| name.clone()));
    }
    let pruned = planned["pruned"].items().iter().map(|named| (named["object"].text().to_owned(), "deleted"));
    let foretold =
        changes(&planned).map(|change| (change["object"].text().to_owned(), change["outcome"].text()));
    assert_eq!(foretold.chain(pruned).collect::<BTreeMap<_, _>>(), done);
    assert_eq!(done.len(), 15);
    let objects = |test: fn(&Value) -> bool| {
        changes(&planned)
            .filter(|change| test(change))
            .map(|change| change["object"].text())
            .collect::<Vec<_>>()
    };
    assert_eq!(objects(|change| change["restarts"] == true), restarted);
    assert_eq!(objects(|change| change["unchecked"].is_string()), [name(&second[7]), name(&second[8])]);
    let kept = format!("{}: {}", planned["kept"][0]["object"].text(), planned["kept"][0]["reason"].text());
    assert_eq!(json!([kept]), w.release().status()["retained"]);
    w.release().reaches("ReleaseAccepted", "True", &["2 objects cannot be checked yet", "changes first"]);
    w.says("plan --exit-code", 0, &["Plan: no changes"]);
}

#[test]
fn a_refusal_lists_every_problem_and_the_plan_lists_the_same() {
    let w = World::new();
    let (web, theirs) = (w.deployment("web"), w.marker("theirs"));
    let witness = w.marker("witness");
    w.rollout("1", &[&web, &w.widget_crd(), &witness]);
    w.release_named("neighbour").begin("1", &[&[&theirs]]).ready();
    policy(&w).iter().for_each(|object| _ = w.api.create_as("security", object));
    await_policy(&w);
    let labels = json!({"app": "renamed"});
    let faulty = [
        web.with(json!({"spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}}})),
        w.widget_crd().with(json!({"spec": {"versions": [crd_version("v2", true)]}})),
        w.widget("stale", json!({})),
        w.object("policy/v1beta1", "PodDisruptionBudget", "old"),
        cluster_object("policy/v1beta1", "PodSecurityPolicy", "older"),
        w.service("typo").with(json!({"spec": {"prots": []}})),
        w.config_map("denied", json!({"forbidden": ""})),
        theirs,
    ];
    let expected = [
        "spec.selector",
        "storedVersions",
        "does not serve Widget",
        "does not serve PodDisruptionBudget in policy/v1beta1; it serves v1",
        "does not serve PodSecurityPolicy",
        "prots",
        "not here",
        "belongs to ClusterVersion neighbour",
    ];
    w.release().publish("2", &[&faulty.each_ref()]);
    w.says("plan --to 2", 2, &["name a ClusterVersion"]);
    let problems = plan(&w, &format!("{} --to 2", w.ns), 1)["problems"].take();
    assert_eq!(problems.items().len(), expected.len(), "{problems:#}");
    w.writes_nothing_before_repairing(&witness, || {
        _ = w.says(&format!("upgrade {} --to 2", w.ns), 1, &expected)
    });
    w.release().refused(&problems.items().iter().map(Json::text).collect::<Vec<_>>());
    w.says(&format!("rollback {}", w.ns), 0, &["Cluster version is 1"]);

    // The policy is someone else's, and may be lifted while the rollout waits.
    w.release().removing("3").publish("3", &[&[&faulty[6]]]);
    w.says(&format!("upgrade {} --to 3 --force", w.ns), 1, &["ConfigMap", "not here"]);
    policy(&w).iter().for_each(|object| w.api.delete(object));
    w.release().ready();
}

#[test]
fn a_plan_previews_a_folder_a_first_install_and_a_changed_spec() {
    let w = World::new();
    w.scratch.write("draft/a.yaml", w.config_map("map", json!({"colour": "${colour}"})).to_string());
    w.scratch.write("draft/release-metadata", "version: 1.0.0\nvalues: {colour: red}");
    w.says("plan new --dir draft", 0, &["nothing -> 1.0.0", "created  ConfigMap", "does not exist yet"]);
    w.says("plan new --dir absent", 2, &["cannot read the release folder"]);
    std::fs::create_dir(w.scratch.path.join(&w.ns)).unwrap();
    std::fs::rename(w.scratch.path.join("draft"), w.scratch.path.join(&w.ns).join("1.0.0")).unwrap();
    w.release().request("1.0.0").ready();

    let spec = json!({"desiredUpdate": {"version": "1.0.0"}, "values": {"colour": "blue"}, "overrides": [{"kind": "Typo", "name": "x"}]});
    w.scratch.write("spec.yaml", w.release().object.with(json!({"spec": spec})).to_string());
    w.says(
        "plan -f spec.yaml",
        0,
        &["-  colour: red", "+  colour: blue", "warning: spec.overrides[0]: the release has no Typo x"],
    );
    w.scratch.write(
        "typo.yaml",
        w.release()
            .object
            .with(json!({"spec": spec, "metadata": {"resourceVersion": "1"}}))
            .to_string()
            .replace("values", "valeus"),
    );
    w.says("plan -f typo.yaml", 2, &["typo.yaml: ", "spec.valeus"]);
    w.says("plan --context nowhere", 2, &["nowhere"]);
    w.says("plan --release-dir elsewhere", 0, &["Plan: no changes"]);
    w.kubectl("create serviceaccount reader");
    w.kubectl(&format!(
        "create clusterrole {} --verb=get,list,watch --resource=secrets,configmaps,clusterversions",
        w.ns
    ));
    w.kubectl(&format!("create clusterrolebinding {0} --clusterrole={0} --serviceaccount={0}:reader", w.ns));
    let reader = w.plane().account_kubeconfig(&w.ns, "reader");
    eventually("a plan that cannot try anything is no plan", || {
        let output = w
            .command(binary())
            .args(["plan", "-f", "spec.yaml", "--kubeconfig"])
            .arg(&reader)
            .output()
            .unwrap();
        output.status.code() == Some(2)
            && String::from_utf8_lossy(&output.stderr).contains("takes the rights of the write")
    });
    w.says("plan --namespace elsewhere", 2, &["give the operator's --namespace"]);
}

#[test]
fn a_terminal_gets_bars_and_a_failure_names_the_blocker() {
    let w = World::new();
    w.rollout("1", &[&w.marker("map")]);
    w.says("rollback", 1, &["nothing to go back to"]);
    w.release()
        .publish("2", &[&[&w.marker("map")], &[&w.marker("more")]])
        .publish("3", &[&[&w.job("migrate", "fails")]]);
    let command = format!("stty cols 100 rows 30; '{}' upgrade --to 2", binary().display());
    let screen = succeeds(w.command("script").env("TERM", "xterm").args(["-qec", &command, "/dev/null"]));
    assert!(
        ["Stage 2", "█", "\u{1b}[", "Cluster version is 2"].iter().all(|text| screen.contains(text)),
        "{screen}"
    );
    let plain = w.says(
        "upgrade --to 3",
        1,
        &["Stage 1: 0/1 ready, waiting for Job", "error: Job", "BackoffLimitExceeded"],
    );
    assert!(!plain.contains('\u{1b}'));
    w.says("rollback", 0, &["Cluster version is 2", " at 127."]);
    w.says("rollback", 0, &["Cluster version is 2"]);
    assert_eq!(w.release().history(), ["2 Completed", "3 Partial", "2 Completed", "1 Completed"]);

    let script = w.scratch.write("completions", w.says("completions bash", 0, &[]));
    let complete = "source \"$0\"; COMP_WORDS=(mainstay upgrade --to-l); COMP_CWORD=2; _mainstay mainstay --to-l upgrade; echo $COMPREPLY";
    assert_eq!(succeeds(w.command("bash").args(["-c", complete]).arg(script)), "--to-latest\n");
}

#[test]
fn an_object_that_is_not_upgradeable_stops_minor_upgrades_only() {
    let w = World::new();
    let (crd, widget, release) = (w.widget_crd(), w.widget("operator", json!({})), w.release());
    w.rollout("1.0.0", &[&crd, &widget]);
    release.reaches("Upgradeable", "True", &[]);
    w.api.set_status(
        &widget,
        json!({"conditions": [{"type": "Upgradeable", "status": "False", "message": "migrate first"}]}),
    );
    release.reaches("Upgradeable", "False", &["ComponentNotUpgradeable", "migrate first"]);
    release.begin("1.1.0", &[&[&crd, &widget]]).refused(&["Widget", "migrate first", "force"]);
    w.rollout("1.0.1", &[&crd, &widget]);
    w.says("upgrade --to 1.1.0", 1, &["migrate first", "The request stands"]);
    w.says("upgrade --force", 0, &["warning: ", "migrate first", "Cluster version is 1.1.0"]);
    assert_eq!(w.api.get(&release.object)["spec"]["desiredUpdate"], json!({"version": "1.1.0"}));
    w.api.set_status(&widget, json!({"conditions": []}));
    release.set(json!({"overrides": [{"kind": "ConfigMap", "name": "any", "unmanaged": true}]}));
    release.reaches("Upgradeable", "False", &["ClusterVersionOverrides"]);
    release.begin("2.0.0", &[&[&w.locked(w.deployment("web"), "never")]]).reaches(
        "Upgradeable",
        "False",
        &["MultipleReasons", "under way"],
    );
}
