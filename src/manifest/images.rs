//! Finds the container images that an object names, and points them at a mirror.

use oci_spec::distribution::Reference;
use serde_json::Value;

use super::Manifest;
use crate::{
    api::{
        cluster_version::ImageRewrite,
        object_id::{CONFIG_MAP, CRD, SECRET},
    },
    util::json::Json,
};

/// An image's whole name, with `to` in place of `from`, which is a registry or a path in one.
pub fn moved(whole: &str, from: &str, to: &str) -> Option<String> {
    let boundaries = if from.contains('/') { &['/', ':', '@'][..] } else { &['/'] };
    let rest = whole.strip_prefix(from).filter(|rest| rest.starts_with(boundaries))?;
    Some(format!("{to}{rest}"))
}

pub fn named_by(manifest: &Manifest) -> Vec<Reference> {
    let mut found = Vec::new();
    replace_each(manifest, &mut |image| {
        found.push(image);
        None
    });
    found
}

/// The first rewrite that matches an image decides.
pub fn rewrite(manifest: &mut Manifest, rewrites: &[ImageRewrite]) {
    let mut rewritten = |image: Reference| {
        let whole = image.whole();
        rewrites.iter().find_map(|rewrite| moved(&whole, &rewrite.from, &rewrite.to))
    };
    if let Some(object) = replace_each(manifest, &mut rewritten) {
        manifest.amend(&object);
    }
}

type Replace<'a> = &'a mut dyn FnMut(Reference) -> Option<String>;

/// The object, if anything in it was replaced.
fn replace_each(manifest: &Manifest, replace: Replace) -> Option<Value> {
    let may_name_one =
        manifest.mentions("\"image") && ![CONFIG_MAP, CRD, SECRET].contains(&manifest.id.group_kind());
    let mut object = may_name_one.then(|| manifest.object())?;
    walk(object.get_mut("spec")?, false, replace).then_some(object)
}

fn walk(value: &mut Value, is_container: bool, replace: Replace) -> bool {
    let mut changed = false;
    if let Value::Array(items) = value {
        items.iter_mut().for_each(|item| changed |= walk(item, is_container, replace));
    }
    for (key, field) in value.as_object_mut().into_iter().flatten() {
        match key.as_str() {
            "image" if field.is_string() => changed |= swap(field, "", is_container, replace),
            "image" if field["reference"].is_string() => {
                changed |= swap(&mut field["reference"], "", true, replace)
            }
            "args" | "command" if is_container => {
                let mut follows_flag = false;
                for argument in field.items_mut("") {
                    let flag = argument.text().split_inclusive('=').next().unwrap_or_default().to_owned();
                    changed |= (follows_flag && swap(argument, "", false, replace))
                        || (is_about_images(&flag) && swap(argument, &flag, false, replace));
                    follows_flag = flag.starts_with('-') && !flag.ends_with('=') && is_about_images(&flag);
                }
            }
            "env" if is_container => {
                let variables = field
                    .items_mut("")
                    .iter_mut()
                    .filter(|variable| is_about_images(variable["name"].text()));
                variables
                    .filter_map(|variable| variable.get_mut("value"))
                    .for_each(|text| changed |= swap(text, "", false, replace));
            }
            "imageName" => changed |= swap(field, "", false, replace),
            _ => changed |= walk(field, matches!(key.as_str(), "containers" | "initContainers"), replace),
        }
    }
    changed
}

fn is_about_images(name: &str) -> bool {
    name.to_ascii_lowercase().contains("image")
}

/// Outside a container's own field, any word would pass for an image of Docker Hub. So there a name must
/// have a slash, and a tag or digest.
fn swap(field: &mut Value, prefix: &str, is_certain: bool, replace: Replace) -> bool {
    let text = field.text().strip_prefix(prefix).unwrap_or_default();
    let is_whole = text.split_once('/').is_some_and(|(_, path)| path.contains(':'));
    let Some(replaced) = text.parse().ok().filter(|_| is_certain || is_whole).and_then(replace) else {
        return false;
    };
    *field = format!("{prefix}{replaced}").into();
    true
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::manifest::tests::select_files;

    #[test]
    fn images_are_rewritten_where_pods_and_operators_name_them() {
        let digest = format!("@sha256:{}", "a".repeat(64));
        let rewrites = [
            ("quay.io/team", "m.example/team"),
            ("quay.io", "m.example/quay"),
            ("docker.io", "m.example/hub"),
        ]
        .map(|(from, to)| ImageRewrite { from: from.into(), to: to.into() });
        let container: fn(&str) -> Value =
            |image| json!({"template": {"spec": {"initContainers": [{"image": image}]}}});
        let argument: fn(&str) -> Value = |text| json!({"containers": [{"image": "a.example/a", "args": text.split(' ').collect::<Vec<_>>()}]});
        let variable: fn(&str) -> Value = |text| json!({"containers": [{"image": "a.example/a", "env": [{"name": "RELATED_IMAGE", "value": text}]}]});
        let volume: fn(&str) -> Value = |image| json!({"volumes": [{"image": {"reference": image}}]});
        let field: fn(&str) -> Value = |image| json!({"image": image});
        for (place, before, after) in [
            (container, "nginx:1", "m.example/hub/library/nginx:1"),
            (container, "quay.io/team/a:1", "m.example/team/a:1"),
            (container, &format!("quay.io/teams/a:1{digest}"), &*format!("m.example/quay/teams/a:1{digest}")),
            (container, "quay.io.example/a:1", "quay.io.example/a:1"),
            (argument, "--solver-image=quay.io/a:1", "--solver-image=m.example/quay/a:1"),
            (argument, "--image-policy=always", "--image-policy=always"),
            (argument, "--url=quay.io/a:1", "--url=quay.io/a:1"),
            (argument, "--engine-image a/b:1 --url a/b:1", "--engine-image m.example/hub/a/b:1 --url a/b:1"),
            (variable, "a/b:1", "m.example/hub/a/b:1"),
            (variable, "quay.io/a:1", "m.example/quay/a:1"),
            (volume, "a/b:1", "m.example/hub/a/b:1"),
            (field, "quay.io/a:1", "m.example/quay/a:1"),
            (field, "ubuntu:24.04", "ubuntu:24.04"),
            (field, "quay.io/*", "quay.io/*"),
        ] {
            let object = json!({"apiVersion": "a.example/v1", "kind": "App", "metadata": {"name": "a"}, "spec": place(before)});
            let original = select_files(&[("a.json", object.to_string())]).unwrap().manifests.remove(0);
            let mut manifest = Manifest::clone(&original);
            rewrite(&mut manifest, &rewrites);
            assert_eq!(manifest.object()["spec"], place(after));
            assert_eq!(manifest.digest == original.digest, before == after);
        }
    }
}
