//! A release that is refused writes nothing, and the last good one stays held.

use serde_json::json;

use crate::{
    cluster::world::World,
    objects::{With, namespace},
    support::operator::mainstay,
};

/// Pitfalls 1, 9 and 16 are among these.
#[test]
fn bad_releases_are_refused_alike_by_the_operator_and_by_lint() {
    let mut w = World::new();
    let held = w.marker("held");
    w.rollout("1", &[&held]);
    let head = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: x}\n";
    let twice = w.deployment("web").with_container(json!({
        "env": [{"name": "A"}, {"name": "A"}],
        "ports": [{"containerPort": 80, "name": "a"}, {"containerPort": 80, "name": "b", "protocol": "TCP"}],
    }));
    let bomb: String = (1..30).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1)).collect();
    let early = w.marker("early").to_string();
    let cases = [
        (
            vec![("README.md", "nothing".to_owned()), ("a.yaml", "# none\n---\n".into())],
            vec!["holds no objects"],
        ),
        (
            vec![
                ("1-a.json", early.clone()),
                ("b.yaml", format!("{head}data: [\n")),
                ("c.json", "\n{\"kind\": }".into()),
            ],
            vec!["b.yaml:4: invalid YAML", "c.json:2: invalid JSON"],
        ),
        (
            vec![
                ("a.json", early.clone()),
                ("b.yaml", format!("# again\n{}", w.config_map("early", json!({"other": "data"})))),
            ],
            vec!["b.yaml:2: ConfigMap", "already defined at a.json:1"],
        ),
        (
            vec![("a.yaml", format!("{head}data: {{enabled: yes}}"))],
            vec!["a.yaml:1: ConfigMap x: data.enabled: must be a string, not a boolean; quote it"],
        ),
        (
            vec![("a.json", twice.to_string())],
            vec![
                "a.json:1: Deployment",
                "env: name \"A\" is listed twice",
                "ports: containerPort 80 with protocol \"TCP\" is listed twice",
            ],
        ),
        (
            vec![("a.yaml", format!("a0: &a0 x\n{bomb}"))],
            vec!["a.yaml:", "with its YAML aliases expanded", "more than 32 MiB"],
        ),
        (vec![("a.yaml", format!("{head}data: {}", "[".repeat(100_000)))], vec!["a.yaml:4: "]),
    ];
    w.writes_nothing_before_repairing(&held, || {
        for (index, (files, texts)) in cases.iter().enumerate() {
            let version = format!("2.0.{index}");
            files.iter().for_each(|(name, text)| _ = w.release().write(&version, name, text));
            w.release().request(&version).refused(texts).reaches("Ready", "False", &["ReleaseRefused"]);
            let folder = w.scratch.path.join(&w.ns).join(&version);
            let lint = mainstay("unused".as_ref(), &["release", "lint", folder.to_str().unwrap()]);
            let said = String::from_utf8(lint.stderr).unwrap();
            assert!(lint.status.code() == Some(1) && texts.iter().all(|text| said.contains(text)), "{said}");
        }
        w.release().request("3").refused(&["RetrievePayload", "there is no release folder"]);
    });
    assert_eq!(
        (w.release().status()["desired"]["version"].take(), w.release().history()),
        (json!("1"), vec!["1 Completed".to_owned()])
    );

    std::fs::remove_dir_all(w.scratch.path.join(&w.ns)).unwrap();
    w.start(&[]);
    w.settle();
    w.restores(&held, json!({"data": {"key": "edited"}}));
    // A refusal is looked at again without a change of spec.
    w.release().publish("3", &[&[&held]]).ready();
}

#[test]
fn what_only_the_server_can_judge_is_refused_before_the_first_write_of_an_install() {
    let w = World::new();
    let (typo, invalid) =
        (w.deployment("typo").with(json!({"spec": {"replicaz": 1}})), w.service("Not_A_Name"));
    let late = namespace(&format!("{}-late", w.ns));
    let homeless = w.marker("homeless").with(json!({"metadata": {"namespace": late["metadata"]["name"]}}));
    w.writes_nothing(|| {
        w.release().begin("1", &[&[&homeless], &[&typo, &invalid, &late]]);
        w.release()
            .refused(&["spec.replicaz", "Not_A_Name: metadata.name", "which the later stage 2 creates"])
            .announces(&["ReleaseRefused"]);
    });
}

#[test]
fn a_fault_that_a_dry_run_cannot_reach_is_named_with_its_file_and_stops_no_other_object() {
    let w = World::new();
    let name = format!("{}-new", w.ns);
    let inside = |object: serde_json::Value| object.with(json!({"metadata": {"namespace": name}}));
    let (typo, fine) = (inside(w.marker("typo").with(json!({"dta": {}}))), inside(w.marker("fine")));
    w.release().begin("1", &[&[&namespace(&name), &typo, &fine]]).reaches(
        "Failing",
        "True",
        &["ApplyFailed", ".dta", "(1-stage.yaml:3)"],
    );
    w.restores(&fine, json!({"data": {"key": "edited"}}));
    w.rollout("2", &[&namespace(&name), &fine]);
}

#[test]
fn a_completed_version_whose_files_changed_is_refused_unless_forced() {
    let mut w = World::new();
    let (first, second) = (w.marker("first"), w.marker("second"));
    w.rollout("1", &[&first, &second]);
    w.release().publish("1", &[&[&first]]);
    w.start(&[]);
    w.release().refused(&["changed since it was completed"]);
    w.recreates(&second);
    w.release().set(json!({"desiredUpdate": {"force": true}})).ready();
    assert!(!w.api.exists(&second));

    // The force that is left in the spec is used up.
    w.release().publish("1", &[&[&second]]);
    w.start(&[]);
    w.release().refused(&["changed since it was completed"]);
    // Going back to a version is checked against what it was, too.
    w.release()
        .publish("2", &[&[&first]])
        .set(json!({"desiredUpdate": {"version": "2", "force": null}}))
        .ready();
    w.release().request("1").refused(&["changed since it was completed"]);
    assert!(w.api.exists(&first));
}

#[test]
fn a_release_may_not_delete_what_its_own_objects_need() {
    let w = World::new();
    let doomed = [namespace(&w.ns), w.widget_crd().with(json!({"spec": null}))]
        .map(|object| object.annotated("mainstay.dev/delete", "true"));
    let elsewhere = w.widget("w", json!({})).with(json!({"metadata": {"namespace": "default"}}));
    w.release().begin("1", &[&[&w.claim("data"), &elsewhere], &doomed.each_ref()]);
    w.release().refused(&[
        "/data: needs Namespace",
        "default/w: needs CustomResourceDefinition",
        "2-stage.yaml:3 deletes",
    ]);
}

#[test]
fn an_inventory_of_an_unknown_format_is_named_to_other_releases() {
    let mut w = World::new();
    w.rollout("1", &[&w.marker("map")]);
    // A running operator would put the inventory back.
    w.kill();
    w.kubectl(&format!(
        "annotate -n mainstay-system secret inventory-{} mainstay.dev/format=2 --overwrite",
        w.ns
    ));
    w.start(&[]);
    w.release().refused(&["has format 2"]);
    w.release_named(&format!("{}-b", w.ns))
        .begin("1", &[&[&w.marker("other")]])
        .refused(&[&format!("inventory of ClusterVersion {} ", w.ns)]);
}

#[test]
fn the_schema_refuses_a_version_that_is_a_path_and_a_name_that_is_no_label() {
    let w = World::new();
    let url = "/apis/mainstay.dev/v1alpha1/clusterversions";
    for (name, version, fault) in [
        ("a".into(), "../other", "spec.desiredUpdate.version"),
        ("a".repeat(64), "1", "at most 63 characters"),
    ] {
        let object =
            w.release_named(&name).object.with(json!({"spec": {"desiredUpdate": {"version": version}}}));
        let (code, answer) = w.api.call("POST", url, "json", &object);
        assert!(code == 422 && answer["message"].as_str().unwrap().contains(fault), "{answer}");
    }
}
