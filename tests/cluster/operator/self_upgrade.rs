//! What keeps a new mainstay that would not work from replacing the old one. `tests/nodes/` has the real pods.

use mainstay::util::json::Json;
use serde_json::{Value, json};

use crate::{
    cluster::world::World,
    objects::{Objects, With, container},
    support::{
        eventually,
        operator::{Operator, binary},
        process::Process,
    },
};

/// The stand-in kubelet ends the pod of a Job with any other name at once.
const OLD: &str = "old-endless";

/// Installs an early stage and mainstay.
fn install(w: &mut World, spec: Value) {
    w.start(&[&format!("--namespace={}", w.ns)]);
    begin(w, "1", "old", OLD);
    w.release().ready().set(spec);
}

fn begin(w: &World, version: &str, early: &str, own: &str) {
    let early = w.deployment("early").with_container(json!({"image": early}));
    let own = w.deployment("mainstay").with_container(json!({"image": own, "args": ["run"]}));
    w.release().begin(version, &[&[&early], &[&own]]);
}

fn jobs(w: &World) -> Value {
    w.api.read(&format!("/apis/batch/v1/namespaces/{}/jobs", w.ns))["items"].take()
}

fn own_image(w: &World) -> Value {
    container(&w.api.get(&w.deployment("mainstay")))["image"].clone()
}

fn awaits_check_in(w: &World) {
    w.release().waits_for(&["mainstay: waits for its watchdog", "runs and has not checked in"]);
    assert_eq!(own_image(w), OLD);
}

/// As its pod would.
fn run_watchdog(w: &World) -> Process {
    let watchdog = container(&jobs(w)[0]).clone();
    assert_eq!(watchdog["image"], OLD);
    let arguments: Vec<String> = watchdog["args"].items().iter().map(|word| word.text().into()).collect();
    let environment = [("KUBECONFIG", &*w.plane().kubeconfig)];
    Process::start(&binary(), &arguments, &environment, w.scratch.path.join(".watchdog.log"))
}

/// An upgrade of an early stage and of mainstay, after which no mainstay works. Returns the running watchdog.
fn strand(w: &mut World, spec: Value) -> Process {
    install(w, spec);
    begin(w, "2", "new", "new");
    awaits_check_in(w);
    let watchdog = run_watchdog(w);
    // With `settleSeconds: 0` too, the new pods must outlast the old leader.
    w.release().waits_for(&["mainstay: its pods have not been ready for 15 s yet"]);
    w.kill();
    watchdog
}

fn is_taken_back(w: &mut World, mut watchdog: Process, reason: &str) {
    let own = w.deployment("mainstay");
    eventually("the old pods are back", || container(&w.api.get(&own))["image"] == OLD);
    let generation = w.api.get(&own)["metadata"]["generation"].take();
    w.start(&[&format!("--namespace={}", w.ns)]);
    eventually("it has gone back", || w.release().history() == ["1 Completed", "2 Partial", "1 Completed"]);
    assert!(w.release().status()["history"][0]["rollbackReason"].text().contains(reason));
    assert_eq!(container(&w.api.get(&w.deployment("early")))["image"], "old");
    // The bad one was not repaired back while the early stage rolled.
    assert_eq!(w.api.get(&own)["metadata"]["generation"], generation);
    assert_eq!(watchdog.exit_code(), Some(0));
}

#[test]
fn the_watchdog_takes_back_a_mainstay_that_does_no_work_by_its_deadline() {
    let mut w = World::new();
    let watchdog = strand(&mut w, json!({"autoRollback": true}));
    w.release().set(json!({"progressDeadlineSeconds": 1}));
    is_taken_back(&mut w, watchdog, "the mainstay of 2 did not act on its deadline");
    w.release().reaches("ReleaseAccepted", "False", &["RolledBack"]);
}

#[test]
fn the_watchdog_takes_back_a_mainstay_that_ignores_a_rollback() {
    let mut w = World::new();
    let watchdog = strand(&mut w, json!({}));
    w.release().set(json!({"progressDeadlineSeconds": 1}));
    w.says("rollback --no-wait", 0, &["Requested 1"]);
    is_taken_back(&mut w, watchdog, "the mainstay of 2 did not act on the request to go back");
    w.release().ready();
}

#[test]
fn the_watchdog_brings_the_old_pods_back_if_the_new_mainstay_dies_on_the_way_back() {
    let mut w = World::new();
    let mut watchdog = strand(&mut w, json!({}));
    watchdog.signal("STOP");
    // The early stage cannot end, so the rollback does not get as far as mainstay's.
    w.release().set(json!({"desiredUpdate": {"version": "1"}, "settleSeconds": 600}));
    w.start(&[&format!("--namespace={}", w.ns)]);
    w.release().waits_for(&["towards 1", "early"]);
    w.kill();
    let own = w.deployment("mainstay");
    assert_eq!(container(&w.api.get(&own))["image"], "new");
    watchdog.signal("CONT");
    assert_eq!(watchdog.exit_code(), Some(0));

    w.start(&[&format!("--namespace={}", w.ns)]);
    w.settle();
    assert_eq!(container(&w.api.get(&own))["image"], OLD);
    w.release().set(json!({"settleSeconds": 0})).ready();
}

#[test]
fn the_watchdog_ends_once_the_new_mainstay_has_passed_its_stage() {
    let mut w = World::new();
    let mut watchdog = strand(&mut w, json!({"autoRollback": true}));
    w.start(&[&format!("--namespace={}", w.ns)]);
    w.release().ready();
    assert_eq!(watchdog.exit_code(), Some(0));
    assert_eq!(container(&w.api.get(&w.deployment("mainstay")))["image"], "new");
}

#[test]
fn no_old_pod_is_replaced_while_the_watchdog_cannot_start() {
    let mut w = World::new();
    install(&mut w, json!({}));
    let policy = json!({"hard": {"count/jobs.batch": "0"}});
    let quota = w.object("v1", "ResourceQuota", "no-jobs").with(json!({"spec": policy}));
    w.api.create_as("admin", &quota);
    w.kubectl(&format!(
        "patch resourcequota no-jobs --subresource=status --type=merge -p {}",
        json!({"status": policy})
    ));
    w.kubectl(&format!("label namespace {} pod-security.kubernetes.io/enforce=restricted", w.ns));
    begin(&w, "2", "old", "new");
    w.release().waits_for(&["waits for its watchdog", "cannot be created", "no-jobs"]);
    w.api.delete(&quota);
    w.release().waits_for(&["waits for its watchdog", "FailedCreate", "violates PodSecurity"]);

    w.says("rollback", 0, &["Cluster version is 1"]);
    assert_eq!(w.api.get(&w.deployment("mainstay"))["metadata"]["generation"], 1);
    eventually("the Job is gone", || jobs(&w) == json!([]));

    w.says("upgrade --to 2 --waive SelfUpgrade --no-wait", 0, &[]);
    w.release().waits_for(&["waits for its watchdog", "FailedCreate"]);
    assert_eq!(own_image(&w), OLD);
    w.says("upgrade --waive Watchdog --no-wait", 0, &[]);
    eventually("it goes on without", || own_image(&w) == "new" && jobs(&w) == json!([]));
    eventually("it is on record", || w.release().status()["history"][0]["waived"] == json!(["Watchdog"]));
}

#[test]
fn a_third_version_does_not_start_the_pods_that_were_held_back() {
    let mut w = World::new();
    install(&mut w, json!({}));
    begin(&w, "2", "old", "abandoned");
    awaits_check_in(&w);
    let first = jobs(&w)[0]["metadata"]["uid"].clone();
    w.release().begin("2.5", &[&[&w.deployment("early"), &w.deployment("other")]]);
    w.release().refused(&["drops mainstay in the middle of its own upgrade"]);
    begin(&w, "3", "new", "new");
    w.release().waits_for(&["towards 3", "waits for its watchdog"]);
    assert!(matches!(jobs(&w).items(), [job] if job["metadata"]["uid"] == first), "the watchdog stays on");
    awaits_check_in(&w);
    let _watchdog = run_watchdog(&w);
    eventually("the new pods are asked for", || own_image(&w) == "new");
    assert_eq!(w.api.get(&w.deployment("mainstay"))["metadata"]["generation"], 2);
}

#[test]
fn a_check_in_counts_only_while_its_job_is_there() {
    let mut w = World::new();
    install(&mut w, json!({}));
    begin(&w, "2", "old", "new");
    awaits_check_in(&w);
    w.release().set(json!({"paused": true})).reaches("Progressing", "False", &["Paused"]);
    let watchdog = run_watchdog(&w);
    let has_checked_in = || jobs(&w)[0]["metadata"]["annotations"]["mainstay.dev/checked-in"] == "true";
    eventually("it has checked in", has_checked_in);
    drop(watchdog);
    w.kubectl("delete jobs --all");
    eventually("there is another", || jobs(&w)[0].is_object() && !has_checked_in());
    w.release().set(json!({"paused": false}));
    awaits_check_in(&w);
}

#[test]
fn a_release_that_no_mainstay_could_take_back_is_refused() {
    let mut w = World::new();
    w.start(&[&format!("--namespace={}", w.ns)]);
    let release = w.release();
    let publish = |version: &str, namespace: &str, values: Value| {
        let values = json!({"releaseVolume": {"emptyDir": {"medium": "Memory"}}}).with(values);
        let chart =
            w.helm_in(namespace, "template -s templates/rbac.yaml -s templates/deployment.yaml", values);
        // With a Service, the operator would register its hooks at pods that do not run.
        let documents: Vec<&str> =
            chart.split("\n---").filter(|text| !text.contains("\nkind: Service\n")).collect();
        release.write(version, "mainstay.yaml", documents.join("\n---"))
    };
    publish("1", &w.ns, json!({})).request("1").reaches("ReleaseAccepted", "True", &[]);
    eventually("it is installed", || w.api.exists(&w.deployment("mainstay")));
    for (version, namespace, values, expected) in [
        ("2", &*w.ns, json!({"modules": ["subnets"]}), "without the releases module"),
        ("3", "elsewhere", json!({}), "ClusterRoleBinding mainstay-releases: mainstay would lose the rights"),
        ("4", &w.ns, json!({"hostNetwork": true, "replicas": 1}), "every old replica would stop"),
        ("5", &w.ns, json!({"releaseVolume": null}), "lack the release folder"),
    ] {
        publish(version, namespace, values)
            .set(json!({"desiredUpdate": {"version": version, "force": true}}));
        release.refused(&[expected]);
    }
    w.says(&format!("plan --to 2 --namespace {}", w.ns), 1, &["waive SelfUpgrade"]);
    assert_eq!(w.api.get(&w.deployment("mainstay"))["metadata"]["generation"], 1);

    publish("6", &w.ns, json!({"image": {"tag": "next"}, "modules": ["releases"]}));
    release.request("6").reaches("ReleaseAccepted", "True", &[]);
    publish("7", &w.ns, json!({"releaseVolume": null}));
    release.set(
        json!({"desiredUpdate": {"version": "7"}, "waivers": [{"version": "7", "checks": ["SelfUpgrade"]}]}),
    );
    assert_eq!(
        release.reaches("ReleaseAccepted", "True", &[]).status()["history"][0]["waived"],
        json!(["SelfUpgrade"])
    );

    w.kill();
    w.kubectl(&format!("delete clusterroles,clusterrolebindings -l mainstay.dev/release={}", w.ns));
}

#[test]
fn a_standby_that_cannot_read_an_inventory_is_not_ready() {
    let w = World::new();
    eventually("the first replica leads", || w.operator().leads());
    let head = Objects { ns: "mainstay-system".into() }.secret(&format!("inventory-{}", w.ns), json!({}));
    w.api.create_as("mainstay", &head.annotated("mainstay.dev/format", "2"));
    w.release().request("1");
    let kubeconfig = w.plane().operator_kubeconfig(w.plane().port);
    let standby = Operator::launch(&kubeconfig, &w.scratch.path, w.scratch.path.join(".standby"), &[]);
    eventually("it says why", || {
        let (code, why) = standby.http("/readyz");
        assert_eq!(code, 503);
        why.contains("needs a newer mainstay")
    });
    w.api.delete(&w.release().object);
    standby.ready();
}

/// As the how-to page has it.
#[test]
fn a_mainstay_that_dies_after_its_upgrade_is_left_by_hand() {
    let mut w = World::new();
    drop(strand(&mut w, json!({})));
    // The new leader waits for no watchdog, as the old image may have none.
    w.kubectl("delete jobs --all");
    let (ns, own) = (w.ns.clone(), w.deployment("mainstay"));
    w.start(&[&format!("--namespace={ns}")]);
    w.release().ready();
    w.kill();

    w.says(&format!("rollback {ns} --no-wait"), 0, &["Requested 1"]);
    w.says(&format!("hold deployment/mainstay -n {ns} --for 2h"), 0, &["has not answered"]);
    w.kubectl("rollout undo deployment/mainstay");
    w.start(&[&format!("--namespace={ns}")]);
    w.says(&format!("rollback {ns}"), 0, &["Cluster version is 1"]);
    let generation = w.api.get(&own)["metadata"]["generation"].take();
    w.says(&format!("hold deployment/mainstay -n {ns} --release"), 0, &[]);
    w.release().ready();
    assert_eq!(container(&w.api.get(&own))["image"], OLD);
    assert_eq!(w.api.get(&own)["metadata"]["generation"], generation);
}
