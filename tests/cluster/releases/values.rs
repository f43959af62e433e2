//! `valuesFrom`, the restarts that new values cause, and `kubeVersion`.

use serde_json::{Value, json};

use crate::{
    cluster::{registries::Registry, world::World},
    objects::{Objects, With, namespace},
    support::eventually,
};

const METADATA: &str =
    "values: {domain: example.com, replicas: 1, token: ''}\nrequiredValues: [domain]\nsecretValues: [token]";

/// A Secret and a ConfigMap of the test's name in the operator's namespace.
fn sources(w: &World) -> [Value; 2] {
    let home = Objects { ns: "mainstay-system".into() };
    w.api.apply_as("setup", &namespace(&home.ns));
    [
        home.secret(&w.ns, json!({"token": "hunter2"})),
        home.config_map(&w.ns, json!({"domain": "a.example", "replicas": "2"})),
    ]
}

fn from_both(w: &World) -> Value {
    json!({"valuesFrom": [{"secretRef": {"name": w.ns}}, {"configMapRef": {"name": w.ns}}]})
}

fn reading(w: &World, name: &str, source: Value) -> Value {
    w.deployment(name).with_container(json!({"envFrom": [source]}))
}

fn generation(w: &World, workload: &Value) -> i64 {
    w.api.get(workload)["metadata"]["generation"].as_i64().unwrap()
}

#[test]
fn values_come_from_watched_sources_and_a_secret_one_is_never_shown() {
    let w = World::new();
    let ([secret, map], release) = (sources(&w), w.release());
    let (site, key) =
        (w.config_map("site", json!({"domain": "${domain}"})), w.secret("key", json!({"token": "${token}"})));
    let web = reading(&w, "web", json!({"secretRef": {"name": "key"}}))
        .with(json!({"spec": {"replicas": "${replicas}"}}));
    release
        .write("1", "release-metadata", METADATA)
        .begin("1", &[&[&site, &key, &web]])
        .refused(&["requires the value domain"]);
    release.set(from_both(&w)).refused(&["spec.valuesFrom: Secret", "does not exist"]);
    w.api.create_as("user", &secret);
    w.api.create_as("user", &map);
    release.ready();
    assert_eq!(
        [&w.api.get(&site)["data"]["domain"], &w.api.get(&web)["spec"]["replicas"]],
        [&json!("a.example"), &json!(2)]
    );

    release.set(json!({"paused": true})).reaches("Progressing", "False", &["paused"]);
    w.edit(&secret, json!({"stringData": {"token": "hunter3"}}));
    let planned = w.says(&format!("plan {}", w.ns), 0, &["(hidden, new)", "web, and its pods restart"]);
    release.set(json!({"paused": false}));
    eventually("the token arrives", || {
        w.api.get(&key)["data"]["token"] == "aHVudGVyMw==" && generation(&w, &web) == 2
    });
    release.ready();
    w.edit(&map, json!({"data": {"domain": "b.example"}}));
    eventually("the domain arrives", || w.api.get(&site)["data"]["domain"] == "b.example");
    assert_eq!(generation(&w, &web), 2);

    let later = w.marker("later");
    release.write("2", "release-metadata", METADATA).begin("2", &[&[&site, &key, &web, &later]]).ready();
    w.edit(&map, json!({"data": {"token": "hunter4"}}));
    release.refused(&["the key token: is a secret value"]);
    w.api.delete(&map);
    release.refused(&["does not exist"]);
    // The way back needs no source.
    w.says("rollback", 0, &["Cluster version is 1"]);
    release.prunes(&later).refused(&["MissingValues", "does not exist"]);
    w.says("rollback", 0, &["Cluster version is 1"]);
    assert_eq!(w.api.get(&site)["data"]["domain"], "b.example");
    let shown = [
        planned,
        w.api.get(&release.object).to_string(),
        w.api.get(&web).to_string(),
        release.events().concat(),
        w.operator().process.log(),
    ];
    assert!(shown.iter().all(|text| !text.contains("hunter") && !text.contains("aHVudGVy")), "{shown:?}");
}

#[test]
fn only_new_values_restart_a_workload() {
    let mut w = World::new();
    let (site, source) =
        (w.config_map("site", json!({"a": "${a}"})), json!({"configMapRef": {"name": "site"}}));
    let [web, steady] = [
        reading(&w, "web", source.clone()),
        reading(&w, "steady", source).annotated("mainstay.dev/restart", "false"),
    ];
    for version in ["1", "2"] {
        let marker = w.config_map("version", json!({"a": version}));
        w.release()
            .write(version, "release-metadata", "values: {a: x}")
            .publish(version, &[&[&site, &web, &steady, &marker]]);
    }
    w.release().request("1").ready().set(json!({"values": {"a": "y"}})).ready();
    let templates =
        |w: &World| [&web, &steady].map(|workload| w.api.get(workload)["spec"]["template"].take());
    let restarted = templates(&w);
    assert_eq!(
        restarted
            .each_ref()
            .map(|template| template["metadata"]["annotations"]["mainstay.dev/restarted-at"].is_string()),
        [true, false]
    );

    w.start(&[]);
    w.release().request("2").ready();
    assert_eq!(templates(&w), restarted);
    // A new ClusterVersion knows nothing of that restart.
    w.api.delete(&w.release().object);
    w.release().set(json!({"desiredUpdate": {"version": "2"}, "values": {"a": "y"}})).ready();
    assert_eq!(templates(&w), restarted);
}

#[test]
fn new_values_need_no_registry_or_folder_to_plan_and_no_registry_to_roll_out() {
    let registry = Registry::crane();
    let (w, flag) = (World::with_flags(&[&registry.flag]), registry.flag.clone());
    let (site, release) = (w.config_map("site", json!({"a": "${a}"})), w.release());
    let plan = |spec: Value| {
        let spec = w.api.get(&release.object)["spec"].with(spec);
        w.scratch.write("spec.json", release.object.with(json!({"spec": spec})).to_string());
        w.says(&format!("plan -f spec.json --release-dir nowhere {flag}"), 0, &["+  a: new"]);
    };
    release.write("1", "release-metadata", "values: {a: x}").begin("1", &[&[&site]]).ready();
    plan(json!({"values": {"a": "new"}}));

    w.release_named("drafts").write("2", "release-metadata", "values: {a: z}");
    release
        .set(json!({"desiredUpdate": {"version": "2", "image": registry.push(&w, "2", &[&site])}}))
        .ready();
    drop(registry);
    plan(json!({"values": {"a": "new"}}));
    release.set(json!({"values": {"a": "new"}})).ready();
    assert_eq!(w.api.get(&site)["data"]["a"], "new");
}

#[test]
fn a_release_says_which_kubernetes_it_runs_on() {
    let w = World::new();
    let (release, minor) =
        (w.release(), w.api.read("/version")["minor"].as_str().unwrap().parse::<u32>().unwrap());
    let request = |version: &str, range: String| {
        release
            .write(version, "release-metadata", format!("kubeVersion: '{range}'"))
            .begin(version, &[&[&w.marker("map")]])
    };
    request("1", format!(">=1.{minor}.0")).ready().reaches("Upgradeable", "True", &[]);
    request("2", format!(">1.{minor}"))
        .refused(&[&format!("it needs Kubernetes >1.{minor}, and the cluster runs 1.{minor}.")]);
    request("3", format!("<=1.{minor}")).ready().reaches(
        "Upgradeable",
        "False",
        &["KubernetesVersion", &format!("1.{}, the next minor", minor + 1)],
    );
    w.settle();
}

#[test]
fn a_rollback_does_not_keep_a_secret_that_was_rotated_meanwhile() {
    let w = World::new();
    let ([secret, _], release, key) =
        (sources(&w), w.release(), w.secret("key", json!({"token": "${token}"})));
    w.api.create_as("user", &secret);
    for (version, image) in [("1", "app"), ("2", "broken")] {
        let web = w.deployment("web").with_container(json!({"image": image}));
        release.write(version, "release-metadata", "values: {token: ''}").publish(version, &[&[&key, &web]]);
    }
    release
        .set(json!({"desiredUpdate": {"version": "1"}, "valuesFrom": [{"secretRef": {"name": w.ns}}]}))
        .ready();
    release.request("2").waits_for(&["/web"]);
    w.edit(&secret, json!({"stringData": {"token": "hunter3"}}));
    let is_rotated = || w.api.get(&key)["data"]["token"] == "aHVudGVyMw==";
    eventually("the token arrives", is_rotated);
    release.set(json!({"autoRollback": true, "progressDeadlineSeconds": 3})).refused(&["RolledBack"]);
    w.settle();
    assert!(is_rotated() && release.history()[0] == "1 Completed", "{:?}", release.history());
}
