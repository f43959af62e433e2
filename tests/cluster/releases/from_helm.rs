//! `release init --from-helm`. `tests/nodes/` follows the whole move with real pods.

use serde_json::json;

use crate::{
    cluster::world::World,
    offline::build::{CHART, tools},
    support::{operator::binary, process::succeeds},
};

#[test]
fn a_draft_has_no_secret_and_adopts_with_nothing_but_labels() {
    let w = World::disposable();
    w.tool(&format!("helm install shop {CHART} --timeout 1m -n {} --set greeting=old", w.ns));
    w.tool(&format!(
        "helm upgrade shop {CHART} --timeout 1m -n {} --set-string auth.password=hunter2,greeting=0755 --set replicas=2",
        w.ns
    ));
    w.says("release init --from-helm --only absent", 2, &["no deployed release named"]);
    w.says("release init --from-helm --out unplaced.yaml", 0, &["shop: fill in `repo`"]);
    w.says("release build unplaced.yaml --out out", 1, &["unplaced.yaml:", "fill in the URL"]);
    w.says("release init --from-helm --out unplaced.yaml", 2, &["cannot write unplaced.yaml"]);

    let said = w.says(
        &format!("release init --from-helm --chart shop={CHART}"),
        0,
        &["under the key shop.auth.password"],
    );
    let draft = std::fs::read_to_string(w.scratch.path.join("release.yaml")).unwrap();
    assert!(!format!("{said}{draft}").contains("hunter2"), "{draft}");
    succeeds(w.command(binary()).env("PATH", tools()).args([
        "release",
        "build",
        "release.yaml",
        "--out",
        &format!("{}/1.0.0", w.ns),
    ]));
    w.kubectl("create secret generic values -n mainstay-system --from-literal shop.auth.password=hunter2");
    let spec =
        json!({"desiredUpdate": {"version": "1.0.0"}, "valuesFrom": [{"secretRef": {"name": "values"}}]});
    w.release().set(spec).ready();
    assert_eq!(w.api.get(&w.deployment("shop"))["metadata"]["generation"], 2);
    assert_eq!(w.api.get(&w.secret("shop", json!({})))["data"]["password"], "aHVudGVyMg==");
    assert_eq!(
        w.api.get(&w.marker("shop"))["data"],
        json!({"greeting": "0755", "count": "1_000", "script": "echo ${replicas} $${replicas}"})
    );
    assert!(!w.api.exists(&w.job("welcome", "")));
}

#[test]
fn a_plan_folds_what_only_gets_the_label() {
    let w = World::new();
    let maps = ["a", "b", "c", "d"].map(|name| w.marker(name));
    maps.iter().for_each(|map| drop(w.api.create_as("helm", map)));
    w.release()
        .publish("1", &[&[&maps[0], &maps[1], &maps[2], &w.config_map("d", json!({"real": "change"}))]]);
    let plan = format!("plan {} --to 1", w.ns);
    let printed =
        w.says(&plan, 0, &["and 1 more (only mainstay's label is added)", "+  real: change", "4 adopted"]);
    assert_eq!(printed.matches("mainstay.dev/release").count(), 1, "{printed}");
    assert!(!w.says(&format!("{plan} --summary"), 0, &["/d\n"]).contains("real"));
}
