//! Registries that are busy, strict or odd, and images that other tools made.

use std::{os::unix::fs::PermissionsExt, sync::Arc};

use axum::response::{IntoResponse, Response};
use base64::{Engine, prelude::BASE64_STANDARD};
use http::{StatusCode, request::Parts};
use mainstay::util::http_client;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{
    cluster::{
        registries::{LOGIN, Registry},
        servers::Http,
        world::World,
    },
    objects::{Objects, With, namespace},
    support::process::{program, succeeds},
};

/// Stands before a registry, and passes on the requests that it does not answer itself.
struct Front {
    host: String,
    _server: Http,
}

impl Front {
    fn of(registry: &Registry, answer: impl FnMut(&Parts) -> Option<Response> + Send + 'static) -> Self {
        let (answer, behind) = (Arc::new(Mutex::new(answer)), registry.host.clone());
        let client = http_client::client(None).unwrap();
        let server = Http::route(axum::Router::new().fallback(
            move |head: Parts, body: axum::body::Bytes| async move {
                if let Some(response) = answer.lock()(&head) {
                    return response;
                }
                let request = client.request(head.method, format!("http://{behind}{}", head.uri));
                let response = request.headers(head.headers).body(body).send().await.unwrap();
                (response.status(), response.headers().clone(), response.bytes().await.unwrap())
                    .into_response()
            },
        ));
        Self { host: server.address.to_string(), _server: server }
    }
}

/// Plans a pull of `platform:<tag>`, and checks the exit code and the output.
#[track_caller]
fn plan(w: &World, host: &str, tag: &str, spec: Value, code: i32, texts: &[&str]) -> String {
    let spec = spec.with(json!({"desiredUpdate": {"image": format!("{host}/platform:{tag}")}}));
    w.scratch.write("spec.json", w.release().object.with(json!({"spec": spec})).to_string());
    w.says(&format!("plan -f spec.json --insecure-registry={host}"), code, texts)
}

fn trusting(keys: &[&str]) -> Value {
    json!({"verification": {"publicKeys": keys}})
}

#[test]
fn a_push_and_a_pull_outlast_passing_faults_and_state_every_length() {
    let (registry, w) = (Registry::crane(), World::new());
    let mut seen = Vec::new();
    // The first request of each kind is turned away.
    let front = Front::of(&registry, move |head| {
        let kind = (head.method.clone(), head.uri.path().contains("/blobs/"));
        if head.method != "GET" && !head.headers.contains_key("content-length") {
            return Some(StatusCode::LENGTH_REQUIRED.into_response());
        }
        match seen.iter().find(|(known, _)| *known == kind) {
            None => seen.push((kind.clone(), std::time::Instant::now())),
            Some((_, since)) if kind.0 == "POST" && std::time::Instant::elapsed(since).as_secs() < 1 => {
                return Some(StatusCode::IM_A_TEAPOT.into_response());
            }
            Some(_) => return None,
        }
        Some(match kind.0.as_str() {
            "POST" => (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "1")]).into_response(),
            _ => StatusCode::SERVICE_UNAVAILABLE.into_response(),
        })
    });
    w.release_named("drafts").publish("1", &[&[&w.marker("map")]]);
    w.says(&format!("release push drafts/1 {0}/platform:1 --insecure-registry={0}", front.host), 0, &[]);
    plan(&w, &front.host, "1", json!({}), 0, &["/map"]);

    let closed = Front::of(&registry, |_| {
        Some((StatusCode::TOO_MANY_REQUESTS, [("retry-after", "3600")]).into_response())
    });
    plan(&w, &closed.host, "1", json!({}), 2, &["429"]);
}

#[test]
fn a_signature_is_found_among_pages_of_referrers_and_a_fault_is_not_its_absence() {
    let (registry, w) = (Registry::crane(), World::new());
    let (image, key) = (registry.push(&w, "1", &[&w.marker("map")]), w.key_pair("trusted"));
    let mut cosign = w.command(program("cosign"));
    let flags = "--use-signing-config=false --tlog-upload=false --new-bundle-format=false --registry-referrers-mode=oci-1-1";
    succeeds(
        cosign
            .env("COSIGN_EXPERIMENTAL", "1")
            .args(format!("sign --key trusted.key {flags} {image}").split(' ')),
    );
    plan(&w, &registry.host, "1", trusting(&[&key]), 0, &["signature verified"]);

    let index = w.tool(&format!("crane manifest {}", image.replace("@sha256:", ":sha256-")));
    let others =
        json!({"manifests": vec![json!({"artifactType": "application/spdx+json"}); 150]}).to_string();
    for (mut faults, pages, code, text) in [
        (vec![429, 403], 3, 0, "signature verified"),
        (vec![451], 3, 1, "a signature cannot be read: the registry answered 451"),
        (vec![], usize::MAX, 1, "more than 20 pages"),
    ] {
        let (index, others) = (index.clone(), others.clone());
        let front = Front::of(&registry, move |head| {
            if !head.uri.path().contains("/referrers/") {
                return head
                    .uri
                    .path()
                    .contains("/manifests/sha256-")
                    .then(|| StatusCode::NOT_FOUND.into_response());
            }
            let page: usize = head.uri.query().map_or(1, |number| number.parse().unwrap());
            let link = [(
                "link",
                format!("<?{}>; rel=\"{}\"", page + 1, if page < pages { "next" } else { "last" }),
            )];
            Some(match faults.pop() {
                Some(code) => StatusCode::from_u16(code).unwrap().into_response(),
                None => {
                    (link, if page == pages - 1 { index.clone() } else { others.clone() }).into_response()
                }
            })
        });
        plan(&w, &front.host, "1", trusting(&[&key]), code, &[text]);
    }

    for (algorithm, name) in
        [("MCowBQYDK2VwAyEAL59FKS2xJq+dTdaOthtnqUvlqhcPTzEynLjs6fYZHDA=", "an Ed25519"), (P521, "a P-521")]
    {
        let odd = format!("-----BEGIN PUBLIC KEY-----\n{algorithm}\n-----END PUBLIC KEY-----\n");
        plan(&w, &registry.host, "1", trusting(&[&odd]), 1, &[&format!("publicKeys[0] is {name} key")]);
        plan(&w, &registry.host, "1", trusting(&[&odd, &key]), 0, &["signature verified"]);
    }
}

const P521: &str = "MIGbMBAGByqGSM49AgEGBSuBBAAjA4GGAAQAx4w5/p9UipZbt4IdOWVhZr9uBFfo
MvpZjFnbHTHsVdtw2kX7++0bEOwmrZRxFPsI5czkN7Vi8uOTjBqinSAqGmMBknQw
5AxwPqKVKugf5+1viKje00hZdW4g52TysrBed5++r5xmWDunOAHx56DwxEVjoO9P
tKylzxk9sSa/GMENIOY=";

#[test]
fn each_matching_credential_is_tried_and_a_helpers_failure_is_told() {
    let (registry, w) = (Registry::with_tokens(), World::new());
    let host = &registry.host;
    w.scratch.write(".docker/config.json", registry.docker_config(LOGIN));
    registry.push(&w, "1", &[&w.marker("map")]);
    w.scratch.write(".docker/config.json", "{}");
    w.api.apply_as("setup", &namespace("mainstay-system"));
    let stale = json!({format!("{host}/platform"): {"auth": BASE64_STANDARD.encode("robot:stale")}, host: {"auth": "?"}});
    let good = json!({"auth": "", "identitytoken": "", "username": "robot", "password": "open-sesame"});
    let names = [("stale", stale), ("good", json!({host.replacen("127", "*", 1) + "/": good}))].map(
        |(name, auths)| {
            let (name, text) = (format!("{}-{name}", w.ns), json!({"auths": auths}).to_string());
            w.api.apply_as(
                "setup",
                &Objects { ns: "mainstay-system".into() }.secret(&name, json!({".dockerconfigjson": text})),
            );
            json!({"name": name})
        },
    );
    plan(&w, host, "1", json!({"imagePullSecrets": names}), 0, &["/map"]);
    plan(&w, host, "1", json!({"imagePullSecrets": names[..1]}), 2, &["401", "-stale: its `auth` is not"]);

    let helper = w
        .scratch
        .write("bin/docker-credential-test", "#!/bin/sh\nread -r _; echo the keychain is locked; exit 1\n");
    std::fs::set_permissions(&helper, std::fs::Permissions::from_mode(0o755)).unwrap();
    w.scratch.write(".docker/config.json", json!({"credsStore": "test"}).to_string());
    let mut push = w.command(crate::support::operator::binary());
    push.env("PATH", helper.parent().unwrap()).args([
        "release",
        "push",
        "drafts/1",
        &format!("{host}/platform:2"),
        &registry.flag,
    ]);
    let said = String::from_utf8(push.output().unwrap().stderr).unwrap();
    assert!(said.contains("docker-credential-test: the keychain is locked"), "{said}");
}

#[test]
fn a_token_is_taken_from_the_second_challenge_and_under_either_name() {
    let (registry, w) = (Registry::crane(), World::new());
    registry.push(&w, "1", &[&w.marker("map")]);
    let front = Front::of(&registry, |head| {
        if head.uri.path() == "/token" {
            return Some(json!({"token": "", "access_token": "t"}).to_string().into_response());
        }
        let bearer = format!("Bearer realm=\"http://{}/token\"", head.headers["host"].to_str().unwrap());
        let challenges = ["Basic realm=\"r\"".into(), bearer].map(|text| ("www-authenticate", text));
        let is_let_in = head.headers.get("authorization").is_some_and(|given| given == "Bearer t");
        (!is_let_in)
            .then(|| (StatusCode::UNAUTHORIZED, axum::response::AppendHeaders(challenges)).into_response())
    });
    plan(&w, &front.host, "1", json!({}), 0, &["/map"]);
}

/// Serves these titled layers as one image, as `oras push` makes it.
fn artifact(layers: Vec<(&str, Vec<u8>)>) -> Http {
    let digest =
        |bytes: &[u8]| format!("sha256:{}", hex::encode(ring::digest::digest(&ring::digest::SHA256, bytes)));
    let descriptor = |(title, bytes): &(&str, Vec<u8>)| json!({"mediaType": "application/vnd.oci.image.layer.v1.tar", "digest": digest(bytes), "size": bytes.len(), "annotations": {"org.opencontainers.image.title": title}});
    let manifest = json!({"layers": layers.iter().map(descriptor).collect::<Value>()}).to_string();
    let blobs: Vec<Vec<u8>> = layers.into_iter().map(|(_, bytes)| bytes).collect();
    Http::route(axum::Router::new().fallback(move |uri: http::Uri| async move {
        blobs.into_iter().find(|blob| uri.path().ends_with(&digest(blob))).unwrap_or(manifest.into_bytes())
    }))
}

#[test]
fn loose_files_and_a_folder_are_the_same_release_and_names_are_escaped() {
    let w = World::new();
    let files = [
        ("release-metadata", json!({"version": "1.0.0"})),
        ("10-a/a.yaml", w.marker("first")),
        ("20-b.yaml", w.marker("second")),
    ];
    files
        .iter()
        .for_each(|(path, content)| drop(w.scratch.write(&format!("rel/{path}"), content.to_string())));
    let packed = w.command("tar").args(["cz", "rel"]).output().unwrap().stdout;
    let loose = files.iter().map(|(path, content)| (*path, content.to_string().into_bytes())).collect();
    for layers in [vec![("rel.tgz", packed)], loose] {
        let registry = artifact(layers);
        plan(&w, &registry.address.to_string(), "9.9.9", json!({}), 0, &["-> 1.0.0", "Stage 10", "Stage 20"]);
    }

    let registry = artifact(vec![("../\u{1b}]0;x\u{7}.yaml", b"a: b".into())]);
    plan(&w, &registry.address.to_string(), "1", json!({}), 2, &["../\\u{1b}]0;x\\u{7}.yaml leads outside"]);
}

#[test]
fn a_pull_that_is_cut_short_starts_over_and_a_broken_login_file_is_named() {
    let (registry, w) = (Registry::crane(), World::new());
    registry.push(&w, "1", &[&w.marker("map")]);
    let mut to_cut = vec!["/blobs/", "/manifests/"];
    let front = Front::of(&registry, move |head| {
        to_cut.pop_if(|part| head.uri.path().contains(*part))?;
        let parts = futures::StreamExt::then(
            futures::stream::iter([Ok("{"), Err(std::io::Error::other("cut"))]),
            async |part| {
                tokio::time::sleep(std::time::Duration::from_millis(50)).await;
                part
            },
        );
        Some(axum::body::Body::from_stream(parts).into_response())
    });
    plan(&w, &front.host, "1", json!({}), 0, &["/map"]);

    let locked = Front::of(&registry, |_| Some(StatusCode::UNAUTHORIZED.into_response()));
    w.scratch.write(".docker/config.json", "{\n\"auths\": {},}");
    plan(&w, &locked.host, "1", json!({}), 2, &["config.json is not valid JSON at line 2"]);
}
