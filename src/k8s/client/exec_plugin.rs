//! Runs a kubeconfig's credential plugin.
//!
//! kube runs it twice for each pool, never renews a certificate, and quotes its output in errors.

use std::process::{Command, Stdio};

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use kube::config::{AuthInfo, ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::json;

#[derive(Deserialize)]
struct ExecCredential {
    status: Issued,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Issued {
    pub expiration_timestamp: Option<Timestamp>,
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
}

/// Takes the plugin out of a user's settings. Credentials that are written beside it come first.
pub fn take(user: &mut AuthInfo) -> Option<ExecConfig> {
    let is_overruled = user.token.is_some()
        || user.token_file.is_some()
        || user.password.is_some()
        || user.auth_provider.is_some();
    user.exec.take().filter(|_| !is_overruled)
}

/// Blocks for as long as the plugin takes, which may be asking a person.
pub fn run(plugin: &ExecConfig) -> Result<Issued, String> {
    let program = plugin.command.as_deref().unwrap_or_default();
    let interactive = plugin.interactive_mode != Some(ExecInteractiveMode::Never);
    let cluster = plugin.cluster.as_ref().filter(|_| plugin.provide_cluster_info);
    let spec = json!({"interactive": interactive, "cluster": cluster});
    let request = json!({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec});
    let variables = plugin.env.iter().flatten().filter_map(|entry| entry.get("name").zip(entry.get("value")));
    let output = Command::new(program)
        .args(plugin.args.iter().flatten())
        .envs(variables)
        .env("KUBERNETES_EXEC_INFO", request.to_string())
        .stdin(if interactive { Stdio::inherit() } else { Stdio::null() })
        .stderr(Stdio::inherit())
        .output();
    let issued = match output {
        Ok(output) if output.status.success() => parse(&output.stdout).ok_or("printed no credential".into()),
        Ok(output) => Err(format!("ended with {}", output.status)),
        Err(error) => {
            let hint = plugin.install_hint.as_ref().map(|hint| format!("; {}", hint.trim()));
            Err(format!("cannot be run: {error}{}", hint.unwrap_or_default()))
        }
    };
    issued.map_err(|why| format!("the credential plugin {program} {why}"))
}

/// The parser's error is dropped, since it would quote the credential.
fn parse(output: &[u8]) -> Option<Issued> {
    let ExecCredential { status } = serde_saphyr::from_slice(output).ok()?;
    let given = |text: Option<String>| text.filter(|text| !text.is_empty());
    let (client_certificate_data, client_key_data) =
        given(status.client_certificate_data).zip(given(status.client_key_data)).unzip();
    let issued = Issued { token: given(status.token), client_certificate_data, client_key_data, ..status };
    (issued.token.is_some() || issued.client_key_data.is_some()).then_some(issued)
}

impl Issued {
    pub fn give_to(self, user: &mut AuthInfo) {
        user.token = self.token.map(Into::into);
        if let Some((certificate, key)) = self.client_certificate_data.zip(self.client_key_data) {
            (user.client_certificate, user.client_key) = (None, None);
            // kube joins the two, and a plugin may leave off the last line feed.
            user.client_certificate_data = Some(BASE64_STANDARD.encode(certificate + "\n"));
            user.client_key_data = Some(BASE64_STANDARD.encode(key + "\n").into());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_credential_is_a_token_or_a_whole_key_pair() {
        for (status, is_usable) in [
            (json!({"token": "t", "expirationTimestamp": "2030-01-01T00:00:00Z"}), true),
            (
                json!({"token": "", "clientCertificateData": "c", "clientKeyData": "k", "expirationTimestamp": null}),
                true,
            ),
            (json!({"clientCertificateData": "c", "clientKeyData": ""}), false),
            (json!({"token": "t", "expirationTimestamp": "soon"}), false),
            (json!(null), false),
        ] {
            assert_eq!(
                parse(json!({"status": status}).to_string().as_bytes()).is_some(),
                is_usable,
                "{status}"
            );
        }
    }
}
