//! `release copy` and `spec.imageRewrites`, between real registries.

use serde_json::json;

use crate::{
    cluster::{
        registries::{LOGIN, Registry},
        world::World,
    },
    objects::{With, container},
};

#[test]
fn a_copy_takes_both_kinds_of_signature_and_every_platform_of_its_images() {
    let (source, mirror) = (Registry::crane(), Registry::with_password_and_tls());
    let w = World::with_flags(&[&mirror.flag]);
    w.scratch.write(".docker/config.json", mirror.docker_config(LOGIN));
    w.scratch.write("trusted.crt", std::fs::read(mirror.flag.split_once('=').unwrap().1).unwrap());
    let platforms = ["a", "b"].map(|tag| source.push(&w, tag, &[&w.marker(tag)]));
    let app = format!("{}/team/app:1", source.host);
    w.tool(&format!("crane index append -m {} -m {} -t {app}", platforms[0], platforms[1]));
    let web = w.deployment("web").with_container(json!({"image": app}));
    let (image, keys) =
        (source.push(&w, "1", &[&web]), ["bundle", "tagged", "local"].map(|name| w.key_pair(name)));
    w.sign(&image, "bundle", true);
    w.sign(&image, "tagged", false);

    let (target, flags) =
        (format!("{}/air/platform:1", mirror.host), format!("{} {}", source.flag, mirror.flag));
    let copy = format!("release copy {image} {target} --images-to {}/air {flags}", mirror.host);
    let moved = format!("{}/air/{}", mirror.host, source.host.replace(':', "-"));
    let digest = image.split_once('@').unwrap().1;
    w.says(
        &copy,
        0,
        &["with 2 signatures", digest, &format!("{{from: \"{}\", to: \"{moved}\"}}", source.host)],
    );
    w.sign(&format!("{}/air/platform@{digest}", mirror.host), "local", false);
    w.says(&copy, 0, &[]);
    assert_eq!(w.tool(&format!("crane digest {moved}/team/app:1")), w.tool(&format!("crane digest {app}")));
    w.tool(&format!("crane copy {moved}/team/app:1 {}/back:1", source.host));
    let rewrites = json!([{"from": source.host, "to": moved}]);
    drop(source);

    let login =
        json!({"type": "kubernetes.io/dockerconfigjson", "metadata": {"namespace": "mainstay-system"}});
    w.api.create_as(
        "user",
        &w.secret(&w.ns, json!({".dockerconfigjson": mirror.docker_config(LOGIN)})).with(login),
    );
    let spec = json!({"desiredUpdate": {"image": target}, "imagePullSecrets": [{"name": w.ns}], "imageRewrites": rewrites});
    for (key, name) in keys.iter().zip(["bundle", "tagged", "local"]) {
        w.release().set(spec.with(json!({"verification": {"publicKeys": [key]}}))).ready();
        w.tool(&format!(
            "cosign verify --key {name}.pub --insecure-ignore-tlog --new-bundle-format={} {target}",
            name == "bundle"
        ));
    }
    assert_eq!(container(&w.api.get(&web))["image"], format!("{moved}/team/app:1"));
}

#[test]
fn a_release_is_not_copied_without_one_of_its_images() {
    let (registry, w) = (Registry::with_tokens(), World::new());
    w.scratch.write(".docker/config.json", registry.docker_config(LOGIN));
    let image = registry.push(
        &w,
        "1",
        &[&w.deployment("web").with_container(json!({"image": format!("{}/absent:1", registry.host)}))],
    );
    let (host, flag) = (&registry.host, &registry.flag);
    w.says(
        &format!("release copy {image} {host}/copy:1 --images-to {host}/air {flag}"),
        2,
        &["absent:1", "the release was not copied"],
    );
    w.says(&format!("release images {host}/copy:1 {flag}"), 2, &["no such image"]);
    w.says(&format!("release copy {image} {host}/copy:1 {flag}"), 0, &["not signed"]);
    w.says(&format!("release images {host}/copy:1 {flag}"), 0, &["absent:1"]);
    w.says("release images releases/1.0.0", 2, &["neither a folder nor an image"]);
}
