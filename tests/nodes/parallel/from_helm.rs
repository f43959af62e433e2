//! A chart's whole life: installed by Helm, moved in, mirrored, upgraded, rolled back and removed.

use std::process::Command;

use serde_json::{Value, json};

use crate::{
    cluster::{API, HOME, REGISTRY, ROOT, mainstay, run},
    scenario::Scenario,
    support::{
        objects::{Objects, With, cluster_object},
        process::{Scratch, succeeds},
    },
};

#[test]
fn it_is_adopted_with_no_restart_and_then_moves_as_a_signed_release() {
    let (s, scratch, registry) = (Scenario::new("shop"), Scratch::new(), &*REGISTRY);
    let here = |mut command: Command, arguments: &str| {
        succeeds(command.current_dir(&scratch.path).env("COSIGN_PASSWORD", "").args(arguments.split(' ')))
    };
    let cli = |arguments: &str| here(mainstay(), arguments);
    let serves =
        |text: &str| s.until(&format!("it serves {text}"), || s.page("shop").as_deref() == Some(text));
    let running = || -> Vec<Value> {
        s.pods().into_iter().filter(|pod| pod["metadata"]["labels"]["app"] == "shop").collect()
    };
    let uids = || running().iter().map(|pod| pod["metadata"]["uid"].clone()).collect::<Vec<_>>();
    let chart = format!("{ROOT}/tests/data/charts/shop");
    run(
        "helm",
        &format!(
            "install shop {chart} -n shop --wait --set auth.password=one,greeting=hello,image={registry}/library/busybox:1.37"
        ),
    );
    serves("hello one");

    cli(&format!("release init --from-helm --only shop --chart shop={chart}"));
    here(Command::new("cosign"), "generate-key-pair");
    let publish = |version: &str| {
        cli(&format!("release build release.yaml --out {version} --version {version}"));
        let image = cli(&format!("release push {version} {registry}/shop:{version}"));
        here(
            Command::new("cosign"),
            &format!("sign --key cosign.key --use-signing-config=false --tlog-upload=false {}", image.trim()),
        );
        cli(&format!(
            "release copy {} {registry}/air/shop:{version} --images-to {registry}/air",
            image.trim()
        ))
        .trim()
        .to_owned()
    };
    let (before, values) =
        (uids(), Objects { ns: HOME.into() }.secret("shop", json!({"shop.auth.password": "one"})));
    API.create_as("user", &values);
    let spec = json!({
        "desiredUpdate": {"image": publish("1.0.0")},
        "verification": {"publicKeys": [std::fs::read_to_string(scratch.path.join("cosign.pub")).unwrap()]},
        "valuesFrom": [{"secretRef": {"name": "shop"}}],
        "settleSeconds": 0,
    });
    API.create_as(
        "user",
        &cluster_object("mainstay.dev/v1alpha1", "ClusterVersion", "shop").with(json!({"spec": spec})),
    );
    s.until("it is adopted", || s.history() == ["1.0.0 Completed"]);
    run("kubectl", "delete secrets -n shop -l owner=helm,name=shop");
    assert_eq!(uids(), before);

    API.patch_as("user", &values, &json!({"stringData": {"shop.auth.password": "two"}}));
    serves("hello two");
    let draft = std::fs::read_to_string(scratch.path.join("release.yaml")).unwrap();
    scratch.write("release.yaml", draft.replace("hello", "hi"));
    let mirror = format!("{registry}/air/{}", registry.replace(':', "-"));
    let update = json!({"image": publish("1.1.0")});
    s.configure(json!({"desiredUpdate": update, "imageRewrites": [{"from": registry, "to": mirror}]}));
    s.until("it is upgraded", || s.history()[0] == "1.1.0 Completed");
    serves("hi two");
    assert_eq!(running()[0]["spec"]["containers"][0]["image"], format!("{mirror}/library/busybox:1.37"));

    cli("rollback shop --timeout 2m");
    assert_eq!(API.get(&s.marker("shop"))["data"]["greeting"], "hello");
    cli("uninstall shop --yes --timeout 2m");
    assert!(!API.exists(&s.secret("shop", json!({}))) && s.cluster_version().is_null());
    // A pod that has ended needs no Secret, and its kubelet removes it a moment later.
    let has_ended = |pod: &Value| matches!(pod["status"]["phase"].as_str(), Some("Failed" | "Succeeded"));
    assert!(s.pods().iter().all(has_ended), "{:?}", s.pods());
    s.until("its pods have gone", || s.pods().is_empty());
}
