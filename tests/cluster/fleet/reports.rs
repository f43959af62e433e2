//! `status --all-contexts`, and `-o json`.

use std::{net::TcpListener, path::Path};

use mainstay::util::json::Json;
use serde_json::{Value, json};

use super::{json_of, mainstay};
use crate::{
    cluster::{operator::failover::lease, world::World},
    objects::With,
    support::{
        eventually,
        operator::binary,
        process::{Scratch, free_port},
    },
};

/// The kubeconfig `contexts`, with the test's cluster as `live`, and every way not to reach one.
pub struct Contexts {
    _silent: TcpListener,
}

impl Contexts {
    pub fn of(w: &World) -> Self {
        let own: Value = serde_json::from_slice(&std::fs::read(&w.plane().kubeconfig).unwrap()).unwrap();
        let silent = TcpListener::bind("127.0.0.1:0").unwrap();
        let (cluster, user) = (&own["clusters"][0]["cluster"], &own["users"][0]["user"]);
        let at = |port: u16| cluster.with(json!({"server": format!("https://127.0.0.1:{port}")}));
        let plugin = |script: &str| json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": ["-c", script]}});
        let issuing = plugin(&format!("echo >> runs; echo '{}'", json!({"status": user})));
        let entries = [
            ("live", cluster.clone(), user.clone()),
            ("silent", at(silent.local_addr().unwrap().port()), user.clone()),
            ("down", at(free_port()), user.clone()),
            ("stranger", cluster.clone(), json!({"token": "wrong"})),
            ("hangs", cluster.clone(), plugin("echo $$ > plugin.id; exec sleep 600")),
            ("prompts", cluster.clone(), plugin("echo Password: >&2; read answer")),
            ("plugin-a", cluster.clone(), issuing.clone()),
            ("plugin-b", cluster.clone(), issuing),
        ];
        let mut config = json!({"apiVersion": "v1", "kind": "Config"});
        for (name, cluster, user) in entries {
            config.append(&["clusters"], json!({"name": name, "cluster": cluster}));
            config.append(&["users"], json!({"name": name, "user": user}));
            config.append(&["contexts"], json!({"name": name, "context": {"cluster": name, "user": name}}));
        }
        config.append(&["contexts"], json!({"name": "torn", "context": {"cluster": "gone"}}));
        w.scratch.write("contexts", config.to_string());
        Self { _silent: silent }
    }
}

#[test]
fn each_context_gets_a_row_whatever_is_wrong_with_it() {
    let w = World::new();
    let _contexts = Contexts::of(&w);
    w.release().begin("1.0.0", &[&[&w.marker("map")]]).set(json!({"channel": "stable"})).ready();
    let command = "status --all-contexts --kubeconfig contexts --timeout 8s";
    let table = w.says(command, 0, &[]);
    let ready = format!("{} 1.0.0 stable Ready - - -", w.ns);
    let expected = [
        ("CONTEXT", "NAME VERSION CHANNEL HEALTH NEXT WINDOW BLOCKED BY"),
        ("down", "Connection refused"),
        ("hangs", "Unknown - - the credential plugin sh gave no answer in 8s"),
        ("live", &ready),
        ("plugin-a", &ready),
        ("plugin-b", &ready),
        ("prompts", "exit status: 1: Password:"),
        ("silent", "no answer in 8s"),
        ("stranger", "Unauthorized"),
        ("torn", "gone"),
    ];
    assert_eq!(table.lines().count(), expected.len(), "{table}");
    for (line, (context, text)) in table.lines().zip(expected) {
        let line = line.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(line.starts_with(context) && line.contains(text), "{table}");
    }
    let read = |name: &str| std::fs::read_to_string(w.scratch.path.join(name)).unwrap();
    assert_eq!(read("runs"), "\n");
    let state = Path::new("/proc").join(read("plugin.id").trim()).join("cmdline");
    eventually("the plugin has ended", || std::fs::read(&state).unwrap_or_default().is_empty());

    w.release().begin("1.1.0", &[&[&w.marker("map"), &w.job("migrate", "fails")]]).reaches(
        "Failing",
        "True",
        &[],
    );
    let report = json_of(w.command(binary()).args(command.split(' ')), 0);
    assert!(report["clusters"][0]["error"].is_string() && report["clusters"][2]["error"].is_null());
    let live = &report["clusters"][2]["clusterVersions"][0];
    assert_eq!(
        [&live["version"], &live["status"]["desired"]["version"], &live["health"]],
        ["1.0.0", "1.1.0", "Failing"]
    );
    w.says("status --all-contexts", 0, &["1.0.0 -> 1.1.0", "BackoffLimitExceeded"]);
}

#[test]
fn status_tells_what_comes_next_and_when_its_operator_is_gone() {
    let mut w = World::new();
    let map = w.marker("map");
    w.rollout("1.0.0", &[&map]);
    w.api.patch_as("neighbour", &map, &json!({"metadata": {"labels": {"team": "a"}}}));
    for flags in ["", " --all-contexts"] {
        let command = format!("status --additions{flags}");
        w.says(&command, 0, &["neighbour", "metadata.labels.team"]);
        let report = json_of(w.command(binary()).args(command.split(' ')), 0);
        let cluster = report.pointer("/clusters/0").unwrap_or(&report);
        assert_eq!(cluster["clusterVersions"][0]["additions"][0]["fields"], json!(["metadata.labels.team"]));
    }

    w.kill();
    let (time, mut history) = ("2999-01-05T02:00:00Z", w.release().status()["history"].take());
    history[0].set(&["autoUpdateFrom", "version"], "0.9.0".into());
    let next = json!({"version": "1.1.0", "time": time, "reason": "Window", "message": "It waits", "automatic": true});
    w.api.set_status(
        &w.release().object,
        json!({"next": next, "window": {"start": time}, "history": history}),
    );
    let (next, window) = (format!("1.1.0 at {time}"), format!("opens {time}"));
    w.says("status", 0, &[&format!("Next: {next}, by autoUpdate. It waits"), &window, "under autoUpdate"]);
    w.says("status --all-contexts", 0, &[&next, &window, "Ready"]);
    w.edit(&lease(), json!({"spec": {"renewTime": "2020-01-01T00:00:00.000000Z"}}));
    w.says("status", 0, &["has not renewed its Lease since 2020-01-01T00:00:00Z"]);
    w.says("status --all-contexts", 0, &["Stale"]);
}

#[test]
fn release_commands_print_json() {
    let scratch = Scratch::new();
    let pod = |name: &str, image: &str| {
        let spec = json!({"containers": [{"name": "c", "image": image}]});
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": "n"}, "spec": spec})
            .to_string()
    };
    scratch.write("a/10-pod.yaml", pod("web", "r.example/web:1"));
    scratch.write("b/20-pod.yaml", pod("web", "r.example/web:2"));
    scratch.write("bad/pod.yaml", "{");
    let report = |command: &str, code| json_of(&mut mainstay(&scratch, command), code);
    let object = &report("release lint a", 0)["objects"][0];
    assert_eq!([&object["stage"], &object["object"], &object["action"]], ["10", "Pod n/web", "hold"]);
    assert_eq!(report("release images b", 0), json!({"images": ["r.example/web:2"]}));
    assert_eq!(report("release diff a a --exit-code", 0), json!({"changes": []}));
    let change = &report("release diff a b --exit-code", 3)["changes"][0];
    assert_eq!([&change["outcome"], &change["fromStage"], &change["toStage"]], ["changed", "10", "20"]);
    assert!(change["diff"].text().contains("web:2"));
    for command in ["release lint bad", "release images bad", "release diff a bad"] {
        assert!(report(command, 1)["problems"][0].text().starts_with("pod.yaml:"));
    }
}
