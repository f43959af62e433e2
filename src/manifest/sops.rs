//! Finds SOPS ciphertext, which would overwrite a working value if it were applied.

use serde_json::Value;

use crate::util::{base64, json::Json};

const START: &str = "ENC[AES256_GCM,data:";

/// What is wrong with the object, if it was not decrypted.
pub fn check(object: &Value) -> Result<(), String> {
    let field = match object["kind"].text() {
        // Its operator decrypts it in the cluster.
        "SopsSecret" => None,
        "Secret" => encrypted_value(object).or_else(|| encrypted_file(object)),
        _ => encrypted_value(object),
    };
    field.map_or(Ok(()), |field| {
        Err(format!("{}: is SOPS ciphertext; decrypt the file first", field.trim_start_matches('.')))
    })
}

fn holds_ciphertext(text: &str) -> bool {
    text.split(START).skip(1).any(|rest| rest.split(']').next().is_some_and(|parts| parts.contains(",iv:")))
}

/// The path of the first value that is ciphertext and nothing else.
fn encrypted_value(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => (text.starts_with(START) && holds_ciphertext(text)).then(String::new),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .find_map(|(index, item)| encrypted_value(item).map(|rest| format!("[{index}]{rest}"))),
        Value::Object(map) => {
            map.iter().find_map(|(key, item)| encrypted_value(item).map(|rest| format!(".{key}{rest}")))
        }
        _ => None,
    }
}

/// Kustomize's secretGenerator copies an encrypted file, or its values, into a Secret.
fn encrypted_file(secret: &Value) -> Option<String> {
    let entries = |field: &str| secret[field].as_object().into_iter().flatten();
    let is_encrypted = |encoded: &str| {
        let bytes = base64::decode(encoded).unwrap_or_default();
        holds_ciphertext(&String::from_utf8_lossy(&bytes))
    };
    let encoded =
        entries("data").find(|(_, value)| is_encrypted(value.text())).map(|(key, _)| format!("data.{key}"));
    let plain = || entries("stringData").find(|(_, value)| holds_ciphertext(value.text()));
    encoded.or_else(|| plain().map(|(key, _)| format!("stringData.{key}")))
}

#[cfg(test)]
mod tests {
    use ::base64::{Engine, prelude::BASE64_STANDARD};
    use serde_json::json;

    use super::*;

    #[test]
    fn ciphertext_is_found_wherever_it_would_be_applied() {
        let cipher = "ENC[AES256_GCM,data:AAAA,iv:AAAA,tag:AAAA,type:str]";
        let file = format!("password: {cipher}\n");
        for (object, field) in [
            (json!({"kind": "Secret", "stringData": {"a": cipher}}), Some("stringData.a")),
            (json!({"kind": "Secret", "data": {"a": cipher}}), Some("data.a")),
            (json!({"kind": "Secret", "data": {"a": BASE64_STANDARD.encode(cipher)}}), Some("data.a")),
            (json!({"kind": "Secret", "data": {"a": BASE64_STANDARD.encode(&file)}}), Some("data.a")),
            (json!({"kind": "Secret", "stringData": {"a": file}}), Some("stringData.a")),
            (json!({"kind": "HelmRelease", "spec": {"values": [1, cipher]}}), Some("spec.values[1]")),
            (json!({"kind": cipher}), Some("kind")),
            (json!({"kind": "SopsSecret", "spec": {"a": cipher}}), None),
            (json!({"kind": "ConfigMap", "data": {"secrets.enc.yaml": file}}), None),
            (
                json!({"kind": "Secret", "stringData": {"check.sh": "grep -F 'ENC[AES256_GCM,data:' $1"}}),
                None,
            ),
        ] {
            let found = check(&object).err();
            assert_eq!(found.as_ref().and_then(|message| message.split(':').next()), field, "{object}");
        }
    }
}
