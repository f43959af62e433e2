//! `mainstay channel` on files and real registries.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    process::{Output, Stdio},
};

use http::StatusCode;
use mainstay::util::json::Json;
use serde_json::{Value, json};

use super::{json_of, mainstay};
use crate::{
    cluster::{
        registries::{LOGIN, Registry},
        servers::Http,
    },
    support::process::{Scratch, program, succeeds},
};

const EDITORS: usize = 24;

struct Author {
    scratch: Scratch,
    /// What follows `--graph`.
    graph: String,
}

impl Author {
    fn of_file() -> Self {
        let scratch = Scratch::new();
        scratch.write("any/map.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: b}}");
        Self { scratch, graph: "graph.json".into() }
    }

    fn on(registry: &Registry) -> Self {
        let author = Self::of_file();
        author.scratch.write(".docker/config.json", registry.docker_config(LOGIN));
        Self { graph: format!("oci://{}/platform:graph {}", registry.host, registry.flag), ..author }
    }

    fn channel(&self, command: &str) -> std::process::Command {
        mainstay(&self.scratch, &format!("channel {command} --graph {}", self.graph))
    }

    #[track_caller]
    fn says(&self, command: &str, code: i32, text: &str) {
        let Output { status, stdout, stderr } = self.channel(command).output().unwrap();
        let printed = String::from_utf8([stdout, stderr].concat()).unwrap();
        assert!(status.code() == Some(code) && printed.contains(text), "{command} gave {status}:\n{printed}");
    }

    fn releases(&self) -> Value {
        json_of(&mut self.channel("show"), 0)["releases"].take()
    }

    fn at_once(&self, commands: impl Iterator<Item = String>) -> Vec<Output> {
        let start =
            |command: String| self.channel(&command).stdout(Stdio::null()).stderr(Stdio::piped()).spawn();
        let running: Vec<_> = commands.map(start).collect();
        running.into_iter().map(|child| child.unwrap().wait_with_output().unwrap()).collect()
    }

    /// Three editors to a version, on a graph that does not exist yet: two promote it, and one blocks its patch.
    fn loses_no_edit(&self) {
        let commands = (0..EDITORS).map(|editor| match (editor / 3, editor % 3) {
            (minor, 0) => format!("block 1.{minor}.1 --reason r{minor}"),
            (minor, channel) => format!("promote 1.{minor}.0 --to c{channel} --dir any"),
        });
        for Output { status, stderr, .. } in self.at_once(commands) {
            assert!(status.success(), "{}", String::from_utf8_lossy(&stderr));
        }
        self.has_every_edit();
    }

    fn has_every_edit(&self) {
        let releases = self.releases();
        assert_eq!(releases.items().len(), EDITORS / 3 * 2);
        for (minor, pair) in releases.items().rchunks(2).enumerate() {
            assert_eq!(pair[0]["blocked"], format!("r{minor}"));
            let counts = [&pair[1]["channels"], &pair[1]["from"]].map(|list| list.items().len());
            assert_eq!(counts, [2, 2 * minor], "{}", pair[1]);
        }
    }

    fn crane(&self, arguments: &str) -> String {
        let mut crane = std::process::Command::new(program("crane"));
        crane.env_clear().env("HOME", &self.scratch.path);
        succeeds(crane.args(arguments.split(' '))).trim().into()
    }
}

#[test]
fn editors_of_a_file_take_turns() {
    Author::of_file().loses_no_edit();
}

#[test]
fn editors_in_a_registry_lose_nothing_and_leave_it_all_in_the_one_tag() {
    for registry in [Registry::on_disk(), Registry::with_tokens(), Registry::crane()] {
        let mut author = Author::on(&registry);
        author.loses_no_edit();
        let copy =
            format!("release copy {0}/platform:graph {0}/copy:graph {1}", registry.host, registry.flag);
        succeeds(&mut mainstay(&author.scratch, &copy));
        author.graph = author.graph.replace("/platform:", "/copy:");
        author.has_every_edit();
    }
}

#[test]
fn an_editor_who_writes_late_and_dies_undoes_nothing() {
    let registry = Registry::on_disk();
    let (author, graph) = (Author::on(&registry), format!("{}/platform:graph", registry.host));
    author.says("promote 1.0.0 --to dev --dir any", 0, "Promoted");
    let stale = author.crane(&format!("digest {graph}"));
    for command in ["block 1.0.0 --reason old", "unblock 1.0.0", "block 1.0.0 --reason new"] {
        author.says(command, 0, "locked 1.0.0");
    }
    let whole = author.crane(&format!("digest {graph}"));
    author.crane(&format!("tag {graph}@{stale} graph"));
    assert_eq!(author.releases()[0]["blocked"], "new");
    author.says("promote 1.0.0 --to stable", 1, "1.0.0 is blocked: new");
    author.says("block 1.0.0", 0, "is blocked already: new");
    assert_eq!(author.crane(&format!("digest {graph}")), whole);
}

#[test]
fn tags_are_read_page_by_page_and_only_a_reader_may_do_without_them() {
    let registry = Registry::on_disk();
    let (mut author, graph) = (Author::on(&registry), format!("{}/platform:graph", registry.host));
    author.says("promote 1.0.0 --to dev --dir any", 0, "Promoted");
    let stale = author.crane(&format!("digest {graph}"));
    author.says("block 1.0.0 --reason late", 0, "Blocked");
    author.crane(&format!("tag {graph}@{stale} graph"));
    for may_list in [true, false] {
        let host = registry.host.clone();
        let front = Http::route(axum::Router::new().fallback(move |uri: http::Uri| async move {
            let (status, header) = match uri.path().ends_with("/tags/list") && uri.query().is_none() {
                true if may_list => (StatusCode::OK, ("link", "<?last=a>; rel=next".into())),
                true => (StatusCode::FORBIDDEN, ("server", "front".into())),
                false => (StatusCode::TEMPORARY_REDIRECT, ("location", format!("http://{host}{uri}"))),
            };
            (status, [header], r#"{"tags": ["a"]}"#)
        }));
        author.graph = format!("oci://{0}/platform:graph --insecure-registry {0}", front.address);
        assert_eq!(author.releases()[0]["blocked"].as_str(), may_list.then_some("late"));
        if !may_list {
            author.says("block 1.0.0", 2, "does not list the repository's tags");
        }
    }
}

#[test]
fn a_version_keeps_the_image_that_it_was_first_promoted_with() {
    let registry = Registry::on_disk();
    let (author, repository) = (Author::on(&registry), format!("{}/platform", registry.host));
    let push = |tag: &str, metadata: &str| {
        author.scratch.write("any/release-metadata", metadata);
        let command = format!("release push any {repository}:{tag} {}", registry.flag);
        succeeds(&mut mainstay(&author.scratch, &command)).trim().to_owned()
    };
    author.says("show", 2, "there is no graph");
    author.says("promote 1.1.0 --to dev", 2, "no such image");
    let first = push("1.1.0", "previous: [1.0.0]");
    author.says("promote 1.1.0 --to dev", 0, &format!("Promoted 1.1.0 to dev: {first}"));
    let before = author.releases();
    push("1.1.0", "previous: [0.9.0]");
    author.says("promote 1.1.0 --to dev", 0, "has been in dev since");
    assert_eq!(author.releases(), before);
    author.says("promote 1.1.0 --to stable", 0, &first);
    author.says(&format!("promote 1.1.0 --to fast --image {repository}:1.1.0"), 1, "a new version");
    push("1.2.0", "version: 1.3.0");
    author.says("promote 1.2.0 --to dev", 2, "says that it is version \"1.3.0\"");

    // Whichever is told of success, no cluster may get the other's image.
    let images = ["a", "b"].map(|name| push(name, &format!("namespace: {name}")));
    let ended = author.at_once(images.iter().map(|image| format!("promote 2.0.0 --to dev --image {image}")));
    let winners: Vec<_> = images.iter().zip(&ended).filter(|(_, end)| end.status.success()).collect();
    let newest = &author.releases()[0];
    assert!(winners.len() < 2 && (newest["blocked"].is_string() || newest["image"] == **winners[0].0));

    let mistaken = Author { graph: author.graph.replace(":graph", ":1.1.0"), ..author };
    mistaken.says("block 1.1.0", 2, "it is not an update graph");
}

#[test]
fn a_promotion_names_the_versions_of_the_channel_that_cannot_reach_it() {
    let author = Author::of_file();
    let warnings = |version: &str, channel: &str, previous: &str| {
        author.scratch.write("any/release-metadata", format!("previous: [{previous}]"));
        json_of(&mut author.channel(&format!("promote {version} --to {channel} --dir any")), 0)["warnings"]
            .take()
    };
    assert_eq!(warnings("1.0.0", "stable", ""), json!([]));
    assert_eq!(warnings("1.1.0", "dev", "1.0.0"), json!([]));
    let warning = "clusters of stable on 1.0.0 cannot reach 1.2.0: it follows only 1.1.0";
    assert_eq!(warnings("1.2.0", "stable", "1.1.0"), json!([warning]));
    author.says("promote 1.2.0 --to stable", 0, &format!("warning: {warning}"));
    assert_eq!(warnings("1.1.0", "stable", "1.0.0"), json!([]));
    assert_eq!(warnings("1.2.0", "stable", "1.1.0"), json!([]));
    author.says("block 1.1.0", 0, "Blocked");
    author.says("promote 1.2.0 --to stable", 0, warning);
}

#[test]
fn a_file_keeps_its_link_and_mode_and_bad_input_leaves_it_alone() {
    let mut author = Author::of_file();
    let file = author.scratch.write("served/graph.json", json!({"nodes": [], "owner": "ops"}).to_string());
    fs::set_permissions(&file, fs::Permissions::from_mode(0o640)).unwrap();
    symlink(&file, author.scratch.path.join("graph.json")).unwrap();
    let report = json_of(&mut author.channel("promote v1.0 --to dev --dir any"), 0);
    assert_eq!([&report["changed"], &report["release"]["channels"]], [&json!(true), &json!(["dev"])]);
    author.says("block 1.1.0 --reason \u{1b}[2J", 0, "Blocked 1.1.0, which is in no channel: \\u{1b}");
    author.says("show", 0, "dev (2");
    let stored = fs::read_to_string(&file).unwrap();
    assert!(stored.contains("\"owner\": \"ops\"") && stored.contains("1.1.0"), "{stored}");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o640);

    let refused = json_of(&mut author.channel("promote 1.1.0 --to dev --dir any"), 1);
    assert!(refused["problems"][0].text().starts_with("1.1.0 is blocked"));
    for (command, code, text) in [
        ("promote nightly --to dev --dir any", 2, "semantic"),
        ("promote 2.0.0 --to a,b --dir any", 2, "--to"),
        ("promote 2.0.0 --to dev", 2, "--image or --dir"),
        ("promote 2.0.0 --to dev --dir absent", 2, "absent"),
        ("promote 1.0.0 --to stable --for 1h", 2, "--healthy-on"),
        ("unblock 2.0.0", 1, "no version 2.0.0"),
    ] {
        author.says(command, code, text);
    }
    assert_eq!(fs::read_to_string(&file).unwrap(), stored);
    for (graph, text) in
        [("any/map.yaml", "not an update graph"), ("any", "not a file"), ("ftp://x", "oci://")]
    {
        author.graph = graph.into();
        author.says("block 1.0.0", 2, text);
    }
}
