//! Which entries of Docker configurations are for an image, matched as the kubelet matches them.

use std::cmp::Reverse;

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use docker_credential::DockerCredential;
use serde_json::Value;

use super::Reference;
use crate::util::json::Json;

pub const DOCKER_HUB: &str = "docker.io";

/// One key of `auths`.
#[derive(Clone)]
pub struct Entry {
    pub source: String,
    host: String,
    path: String,
    /// Docker reads a key with a scheme as its host alone.
    is_url: bool,
    fields: Value,
}

pub fn entries(source: &str, configuration: &Value) -> Vec<Entry> {
    let entry = |(key, fields): (&String, &Value)| {
        let bare = key.strip_prefix("https://").or(key.strip_prefix("http://"));
        let (host, path) = bare.unwrap_or(key).split_once('/').unwrap_or((bare.unwrap_or(key), ""));
        let path = path.strip_prefix("v1/").or(path.strip_prefix("v2/")).unwrap_or(path);
        let (source, fields) = (source.into(), fields.clone());
        Entry { source, host: canonical(host), path: path.into(), is_url: bare.is_some(), fields }
    };
    configuration["auths"].as_object().into_iter().flatten().map(entry).collect()
}

/// In the order to try them: a named host before a wildcard, then the longest path, then as given.
pub fn matching<'a>(entries: &'a [Entry], image: &Reference) -> Vec<&'a Entry> {
    let host = canonical(image.registry());
    let covers = |entry: &Entry| image.repository().starts_with(&entry.path);
    let mut found: Vec<&Entry> = entries
        .iter()
        .filter(|entry| is_host(&entry.host, &host) && (covers(entry) || entry.is_url))
        .collect();
    found.sort_by_key(|entry| Reverse((covers(entry), &entry.host, &entry.path)));
    found
}

pub fn canonical(host: &str) -> String {
    match host.to_ascii_lowercase().as_str() {
        "index.docker.io" | "registry-1.docker.io" => DOCKER_HUB.into(),
        other => other.into(),
    }
}

/// A `*` stays within one label, and never stands for a port.
fn is_host(pattern: &str, host: &str) -> bool {
    let [(pattern, wanted_port), (host, port)] =
        [pattern, host].map(|text| text.rsplit_once(':').unwrap_or((text, "")));
    wanted_port == port
        && pattern.split('.').count() == host.split('.').count()
        && pattern.split('.').zip(host.split('.')).all(|(pattern, label)| is_label(pattern, label))
}

fn is_label(pattern: &str, label: &str) -> bool {
    let mut pieces = pattern.split('*');
    let Some(rest) = label.strip_prefix(pieces.next().unwrap_or_default()) else { return false };
    let Some(last) = pieces.next_back() else { return rest.is_empty() };
    let rest = pieces.try_fold(rest, |rest, piece| Some(rest.split_once(piece)?.1));
    rest.is_some_and(|rest| rest.ends_with(last))
}

impl Entry {
    /// An empty field counts as absent. `None` is an entry whose secret a helper keeps.
    pub fn credential(&self) -> Result<Option<DockerCredential>, &'static str> {
        // Go, which writes and reads these files, ignores the case of a field's name.
        let field = |name: &str| {
            let fields = self.fields.as_object().into_iter().flatten();
            let mut texts =
                fields.filter(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.text());
            texts.find(|text| !text.is_empty())
        };
        let (user, password) = match (field("identitytoken"), field("auth"), field("password")) {
            (Some(token), ..) => return Ok(Some(DockerCredential::IdentityToken(token.into()))),
            (_, Some(auth), _) => decode(auth).ok_or("its `auth` is not user:password in base64")?,
            (.., Some(password)) => (field("username").unwrap_or_default().into(), password.into()),
            _ => return Ok(None),
        };
        Ok(Some(DockerCredential::UsernamePassword(user, password)))
    }
}

/// `base64` wraps long lines, and some writers leave off the padding.
fn decode(auth: &str) -> Option<(String, String)> {
    let bytes = BASE64_STANDARD_NO_PAD.decode(auth.replace(['\r', '\n', '='], "")).ok()?;
    let (user, password) = str::from_utf8(&bytes).ok()?.split_once(':')?;
    Some((user.into(), password.into()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn keys_match_as_in_the_kubelet_and_the_closest_comes_first() {
        for (image, keys, expected) in [
            ("r.example/team/app", "r.example r.example/team r.example/other r.example/", "1 0 3"),
            ("r.example/team/app", "*.example/team r.example r*.example *r.e*m*e", "1 2 3 0"),
            ("a.r.example/app", "*.example *.*.example r.example a.r.example.org", "1"),
            ("r.example:5000/app", "r.example r.example:* *.example:5000 http://R.example:5000/v2/", "3 2"),
            ("r.example/team/app", "https://r.example/v2 https://r.example/v1/ r.example/v2/team", "2 1 0"),
            ("team/app", "https://index.docker.io/v1/ docker.io/team registry-1.docker.io quay.io", "1 0 2"),
            ("ab.example/app", "ab*b.example a.example  * /", ""),
        ] {
            let secret =
                |(key, source): (&str, u8)| entries(&source.to_string(), &json!({"auths": {key: {}}}));
            let all: Vec<Entry> = keys.split(' ').zip(0..).flat_map(secret).collect();
            let found: Vec<&str> =
                matching(&all, &image.parse().unwrap()).iter().map(|entry| &*entry.source).collect();
            assert_eq!(found.join(" "), expected, "{image} in {keys}");
        }
    }

    #[test]
    fn empty_fields_do_not_hide_full_ones() {
        let password = || Ok(Some(DockerCredential::UsernamePassword("u".into(), "p:qr".into())));
        for (fields, expected) in [
            (json!({"auth": "", "username": "u", "password": "p:qr"}), password()),
            (
                json!({"auth": "dTpwOnFy", "identitytoken": "", "username": "old", "password": "old"}),
                password(),
            ),
            (json!({"auth": "dTpw\nOnFy\n"}), password()),
            (json!({"Username": "u", "Password": "p:qr"}), password()),
            (
                json!({"auth": "dTo=", "identitytoken": "t"}),
                Ok(Some(DockerCredential::IdentityToken("t".into()))),
            ),
            (json!({"auth": "dQ=="}), Err("its `auth` is not user:password in base64")),
            (json!({"auth": 7}), Ok(None)),
            (json!(null), Ok(None)),
        ] {
            assert_eq!(entries("", &json!({"auths": {"r": fields}}))[0].credential(), expected, "{fields}");
        }
    }
}
