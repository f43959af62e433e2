//! Takes what looks secret out of a chart's values.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use crate::{
    api::{names::is_subdomain, object_id::SECRET},
    build::shape::decoded_data,
    manifest::pod_spec::{configuration, pod_spec},
    util::json::Json,
};

/// A key that has one of these words holds a secret, unless it ends by saying that it only names one.
const SECRET_WORDS: [&str; 16] = [
    "apikey",
    "auth",
    "authorization",
    "cookie",
    "credential",
    "credentials",
    "dockerconfigjson",
    "dsn",
    "pass",
    "passphrase",
    "passwd",
    "password",
    "pwd",
    "salt",
    "secret",
    "token",
];
const NAMING_WORDS: [&str; 18] = [
    "audience",
    "duration",
    "enabled",
    "endpoint",
    "file",
    "id",
    "method",
    "mode",
    "name",
    "names",
    "namespace",
    "path",
    "ref",
    "secrets",
    "ttl",
    "type",
    "user",
    "username",
];
/// Most other keys that are called so are those of a label, a toleration or a Secret's entry.
const KEYS_THAT_NAME: [&str; 4] = ["label", "topology", "public", "annotation"];
/// Shorter text may stand inside a Secret by chance.
const TELLING_BYTES: usize = 12;

/// What the objects that Helm made show of its values.
#[derive(Default)]
pub struct Evidence {
    in_secrets: Vec<String>,
    elsewhere: String,
    secret_names: BTreeSet<String>,
}

impl Evidence {
    pub fn add(&mut self, kind: (&str, &str), object: &Value) {
        if kind == SECRET {
            self.secret_names.insert(object["metadata"]["name"].text().into());
            self.in_secrets.extend(decoded_data(object).into_iter().map(|(_, text)| text));
            self.in_secrets.extend(
                object["stringData"].as_object().into_iter().flatten().map(|(_, text)| text.text().into()),
            );
        } else if let Some(pod) = pod_spec(kind, object) {
            let pulls = pod["imagePullSecrets"].items().iter().map(|secret| &secret["name"]);
            self.secret_names.extend(
                configuration(pod)
                    .into_iter()
                    .map(|(_, name)| name)
                    .chain(pulls)
                    .map(|name| name.text().into()),
            );
        }
        if kind != SECRET {
            self.secret_names
                .extend(object["spec"]["tls"].items().iter().map(|tls| tls["secretName"].text().into()));
            self.elsewhere += &object.to_string();
        }
    }

    fn shows_secret(&self, text: &str) -> bool {
        let holds =
            |secret: &String| secret == text || (text.len() >= TELLING_BYTES && secret.contains(text));
        self.in_secrets.iter().any(holds) && !self.elsewhere.contains(text)
    }
}

struct Search<'a> {
    component: &'a str,
    evidence: &'a Evidence,
    found: Vec<(String, String)>,
}

/// Puts a variable in place of each, and returns its name and the value's path.
pub fn replace(
    values: &mut Map<String, Value>,
    component: &str,
    evidence: &Evidence,
) -> Vec<(String, String)> {
    let mut search = Search { component, evidence, found: Vec::new() };
    values.iter_mut().for_each(|(key, value)| search.walk(value, &[key]));
    search.found
}

impl Search<'_> {
    fn walk(&mut self, value: &mut Value, path: &[&str]) {
        // An environment variable says what it is in the field beside its value, and a flag in the item before.
        let variable = value["name"].as_str().filter(|_| value["value"].is_string()).map(String::from);
        match value {
            Value::Object(map) => {
                for (key, field) in map {
                    let step = variable.as_deref().filter(|_| key == "value").unwrap_or(key);
                    self.walk(field, &[path, &[step]].concat());
                }
            }
            Value::Array(items) => {
                let mut flag = None;
                for (index, item) in items.iter_mut().enumerate() {
                    let next =
                        item.text().strip_prefix("--").filter(|name| !name.contains('=')).map(String::from);
                    let step = std::mem::replace(&mut flag, next).filter(|_| !item.text().starts_with('-'));
                    self.walk(item, &[path, &[&step.unwrap_or(index.to_string())]].concat());
                }
            }
            _ if self.is_secret(path, value) => {
                let is_foreign = |c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c);
                let mut name = format!("{}.{}", self.component, path.join(".")).replace(is_foreign, "_");
                while self.found.iter().any(|(taken, _)| *taken == name) {
                    name.push('_');
                }
                *value = format!("${{{name}}}").into();
                self.found.push((name, path.join(".")));
            }
            _ => {}
        }
    }

    fn is_secret(&self, path: &[&str], value: &Value) -> bool {
        let keys: Vec<Vec<String>> =
            path.iter().filter(|step| step.parse::<usize>().is_err()).map(|key| words(key)).collect();
        let (Some((key, above)), text) = (keys.split_last(), value.text()) else { return false };
        if text.is_empty() {
            return value.is_number() && ends_in(key, &["password", "passwd", "pin"]);
        } else if self.evidence.shows_secret(text) || has_secret_shape(text) {
            return true;
        }
        let names_one = ends_in(key, &NAMING_WORDS)
            || has(key, &["existing"])
            || above.last().is_some_and(|parent| has(parent, &["ref", "existing"]))
            || (has(key, &["secret"]) && is_subdomain(text) && self.evidence.secret_names.contains(text));
        let is_under_secrets = above
            .iter()
            .any(|key| ends_in(key, &["credentials", "secret", "secrets"]) || *key == ["string", "data"]);
        let is_bare_key = *key == ["key"]
            && ((text.len() >= 32 && !text.contains('.'))
                || above.last().is_some_and(|parent| ends_in(parent, &["api", "encryption", "license"])));
        !names_one && (is_named_secret(key) || is_bare_key || is_under_secrets)
    }
}

fn has(words: &[String], known: &[&str]) -> bool {
    words.iter().any(|word| known.contains(&word.as_str()))
}

fn ends_in(words: &[String], known: &[&str]) -> bool {
    words.last().is_some_and(|word| known.contains(&word.as_str()))
}

fn is_named_secret(key: &[String]) -> bool {
    has(key, &SECRET_WORDS) || (key.len() > 1 && ends_in(key, &["key"]) && !has(key, &KEYS_THAT_NAME))
}

/// A private key, also in base64; an address with a password or that is itself one; or a secret setting in longer text.
fn has_secret_shape(text: &str) -> bool {
    const SIGNS: [&str; 7] = [
        "PRIVATE KEY-----",
        "UFJJVkFURSBLRVk",
        "BSSVZBVEUgS0VZ",
        "QUklWQVRFIEtFW",
        "hooks.slack.com/",
        "webhook.office.com/",
        "/api/webhooks/",
    ];
    let has_login = |part: &str| {
        part.split_once('@').is_some_and(|(login, host)| login.contains(':') && !host.starts_with("sha256:"))
    };
    let sets_secret = |setting: &str| {
        setting.split_once(['=', ':']).is_some_and(|(key, value)| {
            let (key, value) = (words(key), value.trim_matches([' ', '"', '\'', '}']));
            let is_value = !["", "true", "false"].contains(&value) && !value.starts_with('$');
            is_value
                && key.len() < 8
                && is_named_secret(&key)
                && (ends_in(&key, &SECRET_WORDS) || ends_in(&key, &["key"]))
        })
    };
    SIGNS.iter().any(|sign| text.contains(sign))
        || text.split(['/', ' ', '\n']).any(has_login)
        || text.split(['\n', ',', ';', '&', '?', '{']).any(sets_secret)
}

/// Of `camelCase`, `snake_case` and the like, in lower case.
fn words(key: &str) -> Vec<String> {
    let mut spaced = String::new();
    for (before, letter) in std::iter::once(' ').chain(key.chars()).zip(key.chars()) {
        spaced.extend((before.is_lowercase() && letter.is_uppercase()).then_some(' '));
        spaced.push(if letter.is_alphanumeric() { letter.to_ascii_lowercase() } else { ' ' });
    }
    spaced.split_whitespace().map(String::from).collect()
}

#[cfg(test)]
mod tests {
    use base64::{Engine, prelude::BASE64_STANDARD};
    use serde_json::json;

    use super::*;

    #[test]
    fn secrets_go_and_the_names_of_secrets_stay() {
        let pem = |kind: &str| BASE64_STANDARD.encode(format!("-----BEGIN {kind}PRIVATE KEY-----\nx"));
        let mut evidence = Evidence::default();
        evidence.add(
            SECRET,
            &json!({"metadata": {"name": "regcred"}, "stringData": {"a": "is held in a Secret"}}),
        );
        for (values, expected) in [
            (
                json!({"auth": {"adminPassword": "x", "username": "u", "existingSecret": "s", "secretName": "s"}}),
                "auth.adminPassword",
            ),
            (
                json!({"cloudflare": {"apiToken": "x", "apiKey": "x", "tokenTTL": "1h"}}),
                "cloudflare.apiKey cloudflare.apiToken",
            ),
            (
                json!({"env": [{"name": "AWS_SECRET_ACCESS_KEY", "value": "x"}, {"name": "MODE", "value": "x"}]}),
                "env.0.AWS_SECRET_ACCESS_KEY",
            ),
            (json!({"db": "postgres://u:x@host/db", "site": "https://host:443/a@b"}), "db"),
            (json!({"a": pem(""), "b": pem("RSA "), "c": pem("EC "), "d": pem("OPENSSH ")}), "a b c d"),
            (
                json!({"config": "[smtp]\npassword = x\n", "args": ["--api-token=x", "--v=2"]}),
                "args.0 config",
            ),
            (
                json!({"secret": {"extra": {"okta": "x"}}, "pullSecretPassword": "x", "headers": {"Authorization": "x"}}),
                "headers.Authorization pullSecretPassword secret.extra.okta",
            ),
            (
                json!({"a": "https://hooks.slack.com/services/x", "b": "https://h/?token=x", "c": "root:x@tcp(db)/app", "d": "a=1;AccountKey=x", "e": r#"{"id":"t","aadClientSecret":"x"}"#}),
                "a b c d e",
            ),
            (
                json!({"args": ["--password", "x", "--v", "2"], "license": {"key": "x"}, "plain": "held in a Secret"}),
                "args.password license.key plain",
            ),
            (
                json!({"registrySecret": "regcred", "slack": "token: $slack-token", "image": "a/b:1@sha256:00"}),
                "",
            ),
            (json!({"password": 1234, "credentials": {"cloud": "x"}}), "credentials.cloud password"),
            (
                json!({"tolerations": [{"key": "node-role.kubernetes.io/control-plane"}], "topologyKey": "zone"}),
                "",
            ),
            (
                json!({"secretKeyRef": {"name": "s", "key": "k"}, "password": "", "token": true, "imagePullSecrets": [{"name": "s"}]}),
                "",
            ),
        ] {
            let mut values = values.as_object().unwrap().clone();
            let (variables, paths): (Vec<_>, Vec<_>) =
                replace(&mut values, "a", &evidence).into_iter().unzip();
            assert_eq!(paths.join(" "), expected);
            assert!(variables.iter().all(|name| json!(values).to_string().contains(&format!("${{{name}}}"))));
        }
    }
}
