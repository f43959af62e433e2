//! mainstay as a component of the release that it holds, as in `docs/how-to/let-mainstay-upgrade-itself.md`.

use std::{collections::BTreeSet, fs, process::Command, time::Instant};

use mainstay::util::json::Json;
use serde_json::{Value, json};

use crate::{
    cluster::{API, HOME, REGISTRY, ROOT, helm, leader, mainstay, pods, run},
    scenario::{PULL_FAILURE, Scenario, has_any},
    support::{
        api::condition,
        objects::{Objects, With, cluster_object},
        process::{Scratch, succeeds},
    },
};

/// A copy of the chart and the example, which the test edits as later versions of mainstay would.
struct Checkout(Scratch);

impl Checkout {
    fn new() -> Self {
        let scratch = Scratch::new();
        let folders = ["charts/mainstay", "examples/self-managed"];
        succeeds(
            Command::new("cp").current_dir(ROOT).args(["-R", "--parents"]).args(folders).arg(&scratch.path),
        );
        Self(scratch)
    }

    fn add_field(&self, plural: &str, field: &str) {
        let file = format!("charts/mainstay/definitions/{plural}.mainstay.dev.yaml");
        let mut definition: Value =
            serde_saphyr::from_str(&fs::read_to_string(self.0.path.join(&file)).unwrap()).unwrap();
        definition.pointer_mut(SPEC_FIELDS).unwrap()[field] = json!({"type": "string"});
        self.0.write(&file, definition.to_string());
    }

    /// Returns the release's image.
    fn publish(&self, version: &str, values: &Value) -> String {
        self.0.write("examples/self-managed/values.yaml", values.to_string());
        let folder = self.0.path.join("examples/self-managed");
        let cli = |arguments: String| succeeds(mainstay().current_dir(&folder).args(arguments.split(' ')));
        cli(format!("release build release.yaml --version {version} --out {version}"));
        cli(format!("release push {version} {}/self-managed:{version}", *REGISTRY)).trim().into()
    }
}

const SPEC_FIELDS: &str = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties";

fn has_field(plural: &str, field: &str) -> bool {
    let name = format!("{plural}.mainstay.dev");
    let definition = API.get(&cluster_object("apiextensions.k8s.io/v1", "CustomResourceDefinition", &name));
    definition.pointer(SPEC_FIELDS).unwrap()[field].is_object()
}

fn replicas() -> BTreeSet<String> {
    operators().iter().map(|pod| pod["metadata"]["name"].text().into()).collect()
}

/// The pods, but for a watchdog.
fn operators() -> Vec<Value> {
    let is_operator = |pod: &Value| pod["metadata"]["labels"]["app.kubernetes.io/component"] == "operator";
    pods(HOME).into_iter().filter(is_operator).collect()
}

/// What mainstay makes for itself, which no release has. Nothing here may replace it.
fn own_state() -> Value {
    let home = Objects { ns: HOME.into() };
    let hooks = |kind: &str| API.get(&cluster_object("admissionregistration.k8s.io/v1", kind, "mainstay"));
    let validating = hooks("ValidatingWebhookConfiguration");
    json!({
        "lease": API.uid(&home.object("coordination.k8s.io/v1", "Lease", "mainstay")),
        "certificate": API.get(&home.object("v1", "Secret", "mainstay-webhook-tls"))["data"]["tls.crt"].text(),
        "validating": [validating["metadata"]["uid"].text(), validating["webhooks"][0]["clientConfig"]],
        "mutating": hooks("MutatingWebhookConfiguration")["metadata"]["uid"],
    })
}

#[test]
fn mainstay_adopts_upgrades_and_rolls_back_itself_and_outlasts_the_release() {
    let (s, checkout) = (Scenario::new("self-managed"), Checkout::new());
    let (home, started) = (Objects { ns: HOME.into() }, Instant::now());
    let cli = |arguments: &str| succeeds(mainstay().args(arguments.split(' ')));
    let reaches = |newest: &[&str]| {
        s.until(&format!("the history begins with {newest:?}"), || {
            s.history().iter().take(newest.len()).eq(newest)
                && s.condition("Progressing")["status"] == "False"
        });
        println!("{newest:?} after {} s", started.elapsed().as_secs());
    };
    let values: Value =
        serde_json::from_str(&run("helm", &format!("get values mainstay -n {HOME} -o json"))).unwrap();
    let tagged = |tag: &str| values.with(json!({"image": {"tag": tag}}));
    let request = |version: &str, tag: &str| {
        let update = json!({"image": checkout.publish(version, &tagged(tag))});
        s.configure(json!({"desiredUpdate": update, "progressDeadlineSeconds": 600}));
    };

    // Adoption.
    leader();
    let (installed, state) = (replicas(), own_state());
    let spec = json!({
        "desiredUpdate": {"image": checkout.publish("1.0.0", &values)},
        "autoRollback": true,
        "settleSeconds": 0,
    });
    let file = checkout.0.write("clusterversion.yaml", s.identity().with(json!({"spec": spec})).to_string());
    let plan = cli(&format!("plan -f {} --summary", file.display()));
    assert!(plan.contains("adopted") && !plan.contains("restart"), "{plan}");
    run("kubectl", &format!("apply -f {}", file.display()));
    reaches(&["1.0.0 Completed"]);
    run("kubectl", &format!("delete secrets -n {HOME} -l owner=helm,name=mainstay"));
    assert_eq!(replicas(), installed);

    // A new image, and a CRD that gains a field. No replica that began the rollout is there to end it.
    run("crane", &format!("tag {}/mainstay:test next", *REGISTRY));
    checkout.add_field("subnets", "gained");
    request("1.1.0", "next");
    reaches(&["1.1.0 Completed", "1.0.0 Completed"]);
    s.until("the old replicas have stopped", || replicas().is_disjoint(&installed));
    assert!(has_field("subnets", "gained"));
    let (upgraded, first_leader) = (replicas(), leader()["metadata"]["name"].take());
    let goes_back_from = |version: &str| {
        s.configure(json!({"progressDeadlineSeconds": 1}));
        reaches(&["1.1.0 Completed", &format!("{version} Partial")]);
        s.until("only the good replicas are left", || replicas() == upgraded);
        assert_eq!(leader()["metadata"]["name"], first_leader);
    };

    // An image that cannot be pulled. Of its two new fields, one is put to use before the rollback.
    checkout.add_field("subnets", "unused");
    checkout.add_field("clusterversions", "used");
    request("1.2.0", "absent");
    s.until("a replica cannot pull", || has_any(&json!(pods(HOME)).to_string(), PULL_FAILURE));
    s.until("the field is served", || {
        s.configure(json!({"used": "by someone"}));
        s.cluster_version()["spec"]["used"].is_string()
    });
    assert!(has_field("subnets", "unused"));
    goes_back_from("1.2.0");
    assert!(has_field("subnets", "gained") && !has_field("subnets", "unused"));
    let object = s.cluster_version();
    assert_eq!(object["spec"]["used"], "by someone");
    assert!(object["status"]["retained"][0].text().contains("clusterversions.mainstay.dev"), "{object}");

    // An image that gets ready, and then dies.
    request("1.3.0", "short-lived");
    let any_new = |check: fn(&Value) -> bool| {
        assert!(replicas().is_superset(&upgraded), "a good replica made way for one that dies");
        operators().iter().any(|pod| !upgraded.contains(pod["metadata"]["name"].text()) && check(pod))
    };
    s.until("it is ready", || any_new(|pod| condition(pod, "Ready")["status"] == "True"));
    s.until("it has died", || any_new(|pod| pod["status"]["containerStatuses"][0]["restartCount"] != 0));
    goes_back_from("1.3.0");
    assert_eq!(own_state(), state);

    // A mainstay that is ready, replaces every old one, and holds no release.
    let idle = checkout.publish("1.4.0", &tagged("next").with(json!({"modules": ["subnets"]})));
    s.configure(json!({
        "desiredUpdate": {"image": idle},
        "progressDeadlineSeconds": 600,
        "waivers": [{"version": "1.4.0", "checks": ["SelfUpgrade"]}],
    }));
    s.until("no good replica is left", || replicas().is_disjoint(&upgraded));
    s.configure(json!({"progressDeadlineSeconds": 1}));
    reaches(&["1.1.0 Completed", "1.4.0 Partial"]);
    let is_good = |pod: &Value| pod["spec"]["containers"][0]["args"].to_string().contains("releases");
    s.until("only good replicas are left", || pods(HOME).iter().all(is_good) && replicas().len() == 2);
    let (upgraded, state) = (replicas(), own_state());

    // Without the release, it still runs and may still write.
    let removal = cli(&format!("uninstall {} --yes --timeout 2m", s.ns));
    assert!(removal.contains("Uninstall: 1 deleted"), "{removal}");
    assert!(!API.exists(&home.object("policy/v1", "PodDisruptionBudget", "mainstay")));
    s.roll_out("2.0.0", &[&s.marker("held")]);

    helm("install --take-ownership --force-conflicts", tagged("next"));
    assert_eq!((replicas(), own_state()), (upgraded, state));
    println!("Helm has it again after {} s", started.elapsed().as_secs());
}
