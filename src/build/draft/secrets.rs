//! Takes what looks secret out of a chart's values.

use serde_json::{Map, Value};

use crate::util::json::Json;

/// A key that has one of these words holds a secret, unless it ends by saying that it only names one.
const SECRET_WORDS: [&str; 14] = [
    "apikey",
    "auth",
    "cookie",
    "credential",
    "credentials",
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
const NAMING_WORDS: [&str; 15] = [
    "audience",
    "duration",
    "enabled",
    "endpoint",
    "file",
    "id",
    "method",
    "mode",
    "name",
    "namespace",
    "path",
    "ref",
    "ttl",
    "type",
    "user",
];
/// A bare `key` is mostly that of a label, a toleration or a Secret's entry.
const KEYS_THAT_NAME: [&str; 4] = ["label", "topology", "public", "annotation"];

/// Puts a variable in place of each, and returns its name and the value's path.
pub fn replace(values: &mut Map<String, Value>, component: &str) -> Vec<(String, String)> {
    let mut found = Vec::new();
    values.iter_mut().for_each(|(key, value)| walk(value, &[key], component, &mut found));
    found
}

fn walk(value: &mut Value, path: &[&str], component: &str, found: &mut Vec<(String, String)>) {
    // An environment variable says what it is in the field beside its value.
    let variable = value["name"].as_str().filter(|_| value["value"].is_string()).map(String::from);
    match value {
        Value::Object(map) => {
            for (key, field) in map {
                let step = variable.as_deref().filter(|_| key == "value").unwrap_or(key);
                walk(field, &[path, &[step]].concat(), component, found);
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                walk(item, &[path, &[&index.to_string()]].concat(), component, found);
            }
        }
        _ if looks_secret(path, value) => {
            let mut name = format!("{component}.{}", path.join("."))
                .replace(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c), "_");
            while found.iter().any(|(taken, _)| *taken == name) {
                name.push('_');
            }
            *value = format!("${{{name}}}").into();
            found.push((name, path.join(".")));
        }
        _ => {}
    }
}

fn looks_secret(path: &[&str], value: &Value) -> bool {
    let mut keys = path.iter().rev().filter(|step| step.parse::<usize>().is_err()).map(|key| words(key));
    let (key, parent) = (keys.next().unwrap_or_default(), keys.next().unwrap_or_default());
    let has = |words: &[String], known: &[&str]| words.iter().any(|word| known.contains(&word.as_str()));
    let (text, last) = (value.text(), key.last().map_or("", String::as_str));
    if !value.is_string() {
        return value.is_number() && ["password", "passwd", "pin"].contains(&last);
    }
    let only_names = NAMING_WORDS.contains(&last)
        || has(&key, &["existing", "pull"])
        || has(&parent, &["ref", "existing"]);
    let is_key = last == "key"
        && if key.len() == 1 { text.len() >= 32 && !text.contains('.') } else { !has(&key, &KEYS_THAT_NAME) };
    let is_named_so = has(&key, &SECRET_WORDS)
        || is_key
        || has(&parent, &["credentials", "secrets"])
        || parent == ["string", "data"];
    !text.is_empty() && ((is_named_so && !only_names) || has_secret_shape(text))
}

/// A private key, also in base64; a URL with a password; or a setting that names a secret inside longer text.
fn has_secret_shape(text: &str) -> bool {
    let has_login = |rest: &str| {
        rest.split(['/', ' ', '\n'])
            .next()
            .and_then(|host| host.split_once('@'))
            .is_some_and(|(login, _)| login.contains(':'))
    };
    let sets_secret = |line: &str| {
        line.split_once(['=', ':']).is_some_and(|(key, value)| {
            !value.trim().is_empty()
                && words(key)
                    .last()
                    .is_some_and(|last| ["password", "secret", "token"].contains(&last.as_str()))
        })
    };
    text.contains("PRIVATE KEY-----")
        || ["UFJJVkFURSBLRVk", "BSSVZBVEUgS0VZ", "QUklWQVRFIEtFW"]
            .iter()
            .any(|encoded| text.contains(encoded))
        || text.split("://").skip(1).any(has_login)
        || text.lines().any(sets_secret)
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
            let (variables, paths): (Vec<_>, Vec<_>) = replace(&mut values, "a").into_iter().unzip();
            assert_eq!(paths.join(" "), expected);
            assert!(variables.iter().all(|name| json!(values).to_string().contains(&format!("${{{name}}}"))));
        }
    }
}
