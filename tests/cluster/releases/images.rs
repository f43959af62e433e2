//! Releases from registries, and their signatures.

use mainstay::util::json::Json;
use serde_json::{Value, json};

use crate::{
    cluster::{
        registries::{LOGIN, Registry},
        servers::Http,
        world::{Release, World},
    },
    objects::{Objects, With, namespace},
    support::eventually,
};

impl Release<'_> {
    #[track_caller]
    pub fn pull(&self, image: &str) -> &Self {
        self.set(json!({"desiredUpdate": {"image": image, "version": null}}))
    }
}

fn versioned(w: &World, version: &str) -> Value {
    w.config_map("map", json!({"v": version}))
}

fn running(w: &World) -> Value {
    w.api.get(&w.marker("map"))["data"]["v"].take()
}

/// Appends a layer of these files with crane. A text that starts with `->` makes a link.
fn append(w: &World, base: Option<&str>, image: &str, files: &[(&str, &str)]) -> String {
    let mut archive = tar::Builder::new(Vec::new());
    for (path, text) in files {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        let target = text.strip_prefix("->");
        if let Some(target) = target {
            header.set_entry_type(tar::EntryType::Symlink);
            header.set_link_name(target).unwrap();
        }
        let content = if target.is_some() { "" } else { text };
        header.set_size(content.len() as u64);
        header.set_cksum();
        archive.append(&header, content.as_bytes()).unwrap();
    }
    w.scratch.write("layer.tar", archive.into_inner().unwrap());
    w.tool(&format!(
        "crane append -f layer.tar -t {image}{}",
        base.map(|base| format!(" -b {base}")).unwrap_or_default()
    ))
}

#[test]
fn a_push_is_reproducible_and_a_tag_is_pinned_through_restarts_and_outages() {
    let registry = Registry::crane();
    let flag = registry.flag.clone();
    let mut w = World::with_flags(&[&flag]);
    let first = registry.push(&w, "1.0.0", &[&versioned(&w, "1")]);
    std::thread::sleep(std::time::Duration::from_millis(1100));
    assert_eq!(registry.push(&w, "1.0.0", &[&versioned(&w, "1")]), first);
    w.tool(&format!("crane validate --remote {first}"));
    w.scratch.write("broken/a.yaml", "kind: ConfigMap");
    w.says(
        &format!("release push broken {}/platform:broken {flag}", registry.host),
        1,
        &["a.yaml:1: the document has no apiVersion"],
    );

    let status = w.release().pull(&format!("{}/platform:1.0.0", registry.host)).ready().status();
    assert_eq!(status["desired"], json!({"version": "1.0.0", "image": first}));
    assert_eq!(
        (&status["history"][0]["image"], &status["history"][0]["verified"]),
        (&json!(first), &json!(false))
    );

    // Moving the tag changes nothing, even when the release is read again.
    registry.push(&w, "1.0.0", &[&versioned(&w, "moved")]);
    w.start(&[&flag]);
    assert_eq!(
        w.release().set(json!({"featureGates": ["Unused"]})).ready().status()["desired"]["image"],
        first
    );
    assert_eq!(running(&w), "1");

    let stuck = registry.push(&w, "stuck", &[&versioned(&w, "2"), &w.locked(w.deployment("web"), "never")]);
    w.says(&format!("upgrade --to-image {stuck}"), 1, &["it names no valid version"]);
    w.says(
        &format!("upgrade --to 2.0.0 --to-image {stuck} --timeout 3s"),
        1,
        &["timed out", "Deployment", "0 of 1 pods"],
    );
    drop(registry);
    w.start(&[&flag]);
    w.recreates(&w.marker("map"));
    assert_eq!(running(&w), "2");
    w.says("rollback", 0, &["Cluster version is 1.0.0"]);
    w.start(&[&flag]);
    w.release().set(json!({"progressDeadlineSeconds": 100})).ready();
    w.restores(&w.marker("map"), json!({"data": {"v": "edited"}}));
    assert_eq!(running(&w), "1");
}

#[test]
fn an_ordinary_image_with_cvos_layout_layers_whiteouts_and_an_index() {
    let registry = Registry::crane();
    let w = World::with_flags(&[&registry.flag]);
    let name = |tag: &str| format!("{}/payload:{tag}", registry.host);
    let text = |name: &str| w.marker(name).to_string();
    let base = [
        ("etc/not-a-manifest.json", "{}"),
        ("bin", "->usr/bin"),
        ("manifests/old.yaml", &text("opaque")),
        ("release-manifests/release-metadata", r#"{"kind": "cincinnati-metadata-v0", "version": "4.1.0"}"#),
        ("release-manifests/0000_10_a_kept.yaml", &text("kept")),
        ("release-manifests/0000_10_a_gone.yaml", &text("gone")),
    ];
    let own = w.config_map("own", json!({"image": "{{.ReleaseImage}}"})).to_string();
    let top = [
        ("manifests/own.yaml", &*own),
        ("manifests/.wh..wh..opq", ""),
        ("release-manifests/.wh.0000_10_a_gone.yaml", ""),
    ];
    append(&w, None, &name("base"), &base);
    append(&w, Some(&name("base")), &name("right"), &top);
    let native = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
    for (tag, platform) in [("base", "s390x"), ("right", native)] {
        w.tool(&format!("crane mutate --set-platform linux/{platform} {}", name(tag)));
    }
    w.tool(&format!("crane index append -m {} -m {} -t {}", name("base"), name("right"), name("multi")));
    let index = w.tool(&format!("crane digest {}", name("multi")));

    let pinned = format!("{}/payload@{index}", registry.host);
    assert_eq!(
        w.release().pull(&name("multi")).ready().status()["desired"],
        json!({"version": "4.1.0", "image": pinned})
    );
    assert_eq!(["kept", "gone", "opaque"].map(|name| w.api.exists(&w.marker(name))), [true, false, false]);
    assert_eq!(w.api.get(&w.marker("own"))["data"]["image"], pinned);
    w.release()
        .set(json!({"desiredUpdate": {"version": "4.2.0"}}))
        .refused(&["VerifyPayloadVersion", "4.1.0"]);
}

#[test]
fn a_layer_reaches_nothing_outside_the_release() {
    let registry = Registry::crane();
    let w = World::with_flags(&[&registry.flag]);
    let (good, private) =
        (w.marker("good").to_string(), w.scratch.write("private.yaml", w.marker("private").to_string()));
    let link = format!("->{}", private.display());
    for (tag, entry, expected) in [
        ("up", ("../escaped.yaml", &*good), "leads outside"),
        ("link", ("b.yaml", &*link), "b.yaml is a link"),
    ] {
        let image = format!("{}/hostile:{tag}", registry.host);
        append(&w, None, &image, &[("a.yaml", &good), entry]);
        w.release().pull(&image).refused(&["RetrievePayload", expected]);
    }
    let image = format!("{}/hostile:large", registry.host);
    append(&w, None, &image, &[("a.yaml", &" ".repeat(33 << 20))]);
    w.release().pull(&image).refused(&["a.yaml: the release is larger than 32 MiB"]);
    assert!(!w.api.exists(&w.marker("good")) && !w.api.exists(&w.marker("private")));
}

#[test]
fn a_registry_that_lies_is_not_believed() {
    let digest = format!("sha256:{}", "0".repeat(64));
    let manifest = json!({"layers": [{"mediaType": "application/vnd.oci.image.layer.v1.tar", "digest": digest, "size": 1024}]});
    let liar = Http::route(axum::Router::new().fallback(move |uri: http::Uri| async move {
        match uri.path().split('/').collect::<Vec<_>>()[3..] {
            ["manifests", "huge"] => vec![b' '; 5 << 20],
            ["manifests", _] => manifest.to_string().into_bytes(),
            _ => vec![0; 1024],
        }
    }));
    let w = World::with_flags(&[&format!("--insecure-registry={}", liar.address)]);
    for (name, expected) in [
        (":huge", "larger than 4 MiB"),
        (":1", "layer 1: it does not match its digest"),
        (&format!("@{digest}"), "the manifest does not match"),
    ] {
        w.release().pull(&format!("{}/platform{name}", liar.address)).refused(&[expected]);
    }
    w.release().pull("Not An Image").refused(&["is not an image's name"]);
}

#[test]
fn only_a_trusted_signature_of_that_very_image_counts_in_either_format() {
    let registry = Registry::crane();
    let w = World::with_flags(&[&registry.flag]);
    let (trusted, release) = (w.key_pair("trusted"), w.release());
    let (unused, _) = (w.key_pair("unused"), w.key_pair("stranger"));
    let request = |version: &str, image: &str| {
        let keys = [unused.clone(), trusted.replace('\n', "\r\n")];
        release.set(json!({"desiredUpdate": {"version": version, "image": image, "force": true}, "verification": {"publicKeys": keys}}))
    };
    for (version, as_bundle) in [("1", false), ("2", true)] {
        let image = registry.push(&w, version, &[&versioned(&w, version)]);
        let other = registry.push(&w, "other", &[&versioned(&w, &format!("not {version}"))]);
        request(version, &image).refused(&["VerifySignature", "has no cosign signature"]);
        w.sign(&image, "stranger", as_bundle);
        release.refused(&["not signed with any key"]);

        let tag = |image: &str| image.replace("@sha256:", ":sha256-") + if as_bundle { "" } else { ".sig" };
        w.sign(&image, "trusted", as_bundle);
        w.tool(&format!("crane copy {} {}", tag(&image), tag(&other)));
        request(version, &image).ready();
        request("9", &other).refused(&["VerifySignature", "is for another image"]);
        w.says(&format!("plan {}", registry.flag), 1, &["is for another image"]);
        assert_eq!(
            (running(&w), release.status()["history"][0]["verified"].take()),
            (json!(version), json!(true))
        );
    }

    let attested = registry.push(&w, "3", &[&versioned(&w, "3")]);
    w.scratch.write("predicate.json", "{}");
    w.tool(&format!("cosign attest --key trusted.key --use-signing-config=false --tlog-upload=false --predicate predicate.json {attested}"));
    request("3", &attested).refused(&["has no cosign signature"]);
    release
        .publish("4", &[&[&versioned(&w, "4")]])
        .set(json!({"desiredUpdate": {"version": "4", "image": null}}));
    release.refused(&["VerifySignature", "it is a folder"]);
    release
        .set(json!({"desiredUpdate": {"image": attested}, "verification": {"publicKeys": ["cosign.pub"]}}));
    release.refused(&["publicKeys[0] is not a PEM public key"]);
    w.restores(&w.marker("map"), json!({"data": {"v": "edited"}}));
    assert_eq!(release.history(), ["2 Completed", "1 Completed"]);
}

#[test]
fn a_signature_covers_the_version_that_was_pushed() {
    let registry = Registry::crane();
    let w = World::with_flags(&[&registry.flag]);
    w.release_named("drafts").publish("old", &[&[&w.marker("map")]]);
    let image = w.says(
        &format!("release push drafts/old {}/platform:any --version 1.0.0 {}", registry.host, registry.flag),
        0,
        &[],
    );
    w.release()
        .set(json!({"desiredUpdate": {"version": "2.0.0", "image": image.trim()}}))
        .refused(&["its image says that this is version \"1.0.0\""]);
    assert_eq!(w.release().pull(image.trim()).ready().history(), ["1.0.0 Completed"]);
}

#[test]
fn passwords_tokens_and_a_private_ca() {
    for registry in [Registry::with_password_and_tls(), Registry::with_tokens()] {
        let mut w = World::new();
        w.scratch.write(".docker/config.json", registry.docker_config(LOGIN));
        let image = registry.push(&w, "1", &[&w.marker("map")]);
        let hint = format!("pass --insecure-registry {}", registry.host);
        w.release().set(json!({"desiredUpdate": {"version": "1", "image": image}}));
        w.release().refused(&[if registry.flag.starts_with("--ca-file") {
            "give its CA with --ca-file"
        } else {
            &hint
        }]);

        w.start(&[&registry.flag, "--log-level=debug"]);
        w.api.apply_as("setup", &namespace("mainstay-system"));
        let secret = |login: &str| {
            // A pull Secret must not be able to name a program to run.
            let config = serde_json::from_str::<Value>(&registry.docker_config(login))
                .unwrap()
                .with(json!({"credHelpers": {&registry.host: "absent"}}));
            Objects { ns: "mainstay-system".into() }
                .secret(&w.ns, json!({".dockerconfigjson": config.to_string()}))
        };
        let release = w.release();
        release
            .set(json!({"imagePullSecrets": [{"name": w.ns}]}))
            .refused(&["pull Secret mainstay-system/", "does not exist"]);
        w.api.apply_as("setup", &secret("robot:wrong-password"));
        release.refused(&["401"]);
        w.api.apply_as("setup", &secret(LOGIN));
        let told = [release.ready().events().concat(), w.operator().process.log()].concat();
        assert!(["open-sesame", "wrong-password", "cm9ib3Q6"].iter().all(|secret| !told.contains(secret)));
    }
}

#[test]
fn a_mirror_is_tried_first_and_the_image_keeps_its_name() {
    let (source, empty, mirror) = (Registry::crane(), Registry::crane(), Registry::crane());
    let host = source.host.clone();
    let mirrors = format!("--registry-mirror={host}={},{host}/team={}", empty.host, mirror.host);
    let w = World::with_flags(&[&source.flag, &empty.flag, &mirror.flag, &mirrors]);
    let image = mirror.push(&w, "1", &[&w.marker("map")]);
    w.release().pull(&format!("{host}/team/absent:1")).refused(&[
        &empty.host,
        &mirror.host,
        &format!("{host}/team/absent:1: the registry has no such image"),
    ]);
    drop(source);
    w.release().pull(&format!("{host}/team/platform:1")).ready();
    eventually("it is pinned", || {
        w.release().status()["desired"]["image"].text()
            == image.replace(&mirror.host, &format!("{host}/team"))
    });
}

#[test]
fn keys_that_are_set_halfway_stop_an_unsigned_rollout() {
    let w = World::new();
    let (late, release) = (w.marker("late"), w.release());
    release.begin("1", &[&[&w.locked(w.deployment("web"), "key")], &[&late]]).waits_for(&["0 of 1 pods"]);
    release.set(json!({"verification": {"publicKeys": [w.key_pair("any")]}})).refused(&["VerifySignature"]);
    w.api.create_as("setup", &w.marker("key"));
    release.waits_for(&["1 of 2 objects ready"]);
    w.settle();
    assert!(!w.api.exists(&late));
}

#[test]
fn a_waiver_needs_no_version_for_an_image_that_is_accepted() {
    let registry = Registry::crane();
    let w = World::with_flags(&[&registry.flag]);
    let images = ["1", "2"].map(|version| registry.push(&w, version, &[&versioned(&w, version)]));
    w.release().pull(&images[0]).ready();
    w.says(&format!("upgrade --to-image {} --waive Watchdog", images[1]), 2, &["give --to"]);
    w.says("upgrade --waive Watchdog", 0, &[]);
    let spec = w.api.get(&w.release().object)["spec"].take();
    assert_eq!(spec["waivers"], json!([{"version": "1", "checks": ["Watchdog"]}]));
    assert_eq!(spec["desiredUpdate"], json!({"image": images[0]}));
}

#[test]
fn an_image_that_is_left_in_the_spec_does_not_pass_for_another_version() {
    let registry = Registry::crane();
    let w = World::with_flags(&[&registry.flag]);
    let images = ["first", "second"].map(|tag| registry.push(&w, tag, &[&versioned(&w, tag)]));
    w.release().set(json!({"desiredUpdate": {"version": "1", "image": images[0]}})).ready();
    w.says(&format!("upgrade --to 2 --to-image {}", images[1]), 0, &[]);

    let applied = w.release().object.with(json!({"spec": {"desiredUpdate": {"version": "3"}}}));
    w.scratch.write("spec.yaml", applied.to_string());
    w.says(
        &format!("plan -f spec.yaml --to 1 {}", registry.flag),
        0,
        &["warning: spec.yaml omits spec.desiredUpdate.image"],
    );
    w.kubectl_with("apply --server-side --force-conflicts", &applied);
    w.release().refused(&["its image is that of version 2"]);

    // Neither image names its version, so the history must.
    w.says(&format!("upgrade --to-image {}", images[0]), 0, &["Cluster version is 1"]);
    assert_eq!(w.release().history(), ["1 Completed", "2 Completed", "1 Completed"]);
}
