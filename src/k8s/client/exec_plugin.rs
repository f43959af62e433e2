//! Runs a kubeconfig's credential plugin.
//!
//! kube runs it twice for each pool, never renews a certificate, and quotes its output in errors.

use std::{
    io::{self, Seek},
    process::{Child, Command, Output, Stdio},
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use kube::config::{AuthInfo, ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::json;

use crate::util::{file, task::off_thread, text::elide};

const OUTPUT_BYTES: usize = 1 << 20;

#[derive(Deserialize)]
struct ExecCredential {
    status: Issued,
}

#[derive(Clone, Deserialize)]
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
    let interactive = plugin.interactive_mode != Some(ExecInteractiveMode::Never);
    outcome(plugin, command(plugin, interactive).stderr(Stdio::inherit()).output())
}

/// For many clusters at once, where no person can answer. The plugin gets neither our input nor our output, which
/// its children could hold open, and is killed at the limit.
pub async fn run_unattended(plugin: ExecConfig, limit: Duration) -> Result<Issued, String> {
    let mut complaints = tempfile::tempfile().ok();
    let stderr =
        complaints.as_ref().and_then(|file| file.try_clone().ok()).map_or(Stdio::null(), Stdio::from);
    let run = async {
        let mut running = Running(command(&plugin, false).stdout(Stdio::piped()).stderr(stderr).spawn()?);
        let pipe = running.0.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let stdout = off_thread(|| file::read_from(pipe, OUTPUT_BYTES)).await.map_err(io::Error::other)??;
        loop {
            match running.0.try_wait()? {
                Some(status) => return Ok(Output { status, stdout, stderr: Vec::new() }),
                None => tokio::time::sleep(Duration::from_millis(5)).await,
            }
        }
    };
    let issued = match tokio::time::timeout(limit, run).await {
        Ok(output) => outcome(&plugin, output),
        Err(_) => Err(failure(&plugin, format!("gave no answer in {}", humantime::format_duration(limit)))),
    };
    issued.map_err(|why| match complaints.as_mut().and_then(last_line) {
        Some(said) => format!("{why}: {said}"),
        None => why,
    })
}

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
    }
}

fn last_line(log: &mut std::fs::File) -> Option<String> {
    log.rewind().ok()?;
    let text = String::from_utf8(file::read_from(log, OUTPUT_BYTES).ok()?).ok()?;
    Some(elide(text.trim().lines().next_back()?, 200))
}

fn command(plugin: &ExecConfig, interactive: bool) -> Command {
    let cluster = plugin.cluster.as_ref().filter(|_| plugin.provide_cluster_info);
    let spec = json!({"interactive": interactive, "cluster": cluster});
    let request = json!({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec});
    let variables = plugin.env.iter().flatten().filter_map(|entry| entry.get("name").zip(entry.get("value")));
    let mut command = Command::new(plugin.command.as_deref().unwrap_or_default());
    command
        .args(plugin.args.iter().flatten())
        .envs(variables)
        .env("KUBERNETES_EXEC_INFO", request.to_string())
        .stdin(if interactive { Stdio::inherit() } else { Stdio::null() });
    command
}

fn outcome(plugin: &ExecConfig, output: io::Result<Output>) -> Result<Issued, String> {
    let issued = match output {
        Ok(output) if output.status.success() => parse(&output.stdout).ok_or("printed no credential".into()),
        Ok(output) => Err(format!("ended with {}", output.status)),
        Err(error) => {
            let hint = plugin.install_hint.as_ref().map(|hint| format!("; {}", hint.trim()));
            Err(format!("cannot be run: {error}{}", hint.unwrap_or_default()))
        }
    };
    issued.map_err(|why| failure(plugin, why))
}

fn failure(plugin: &ExecConfig, why: String) -> String {
    format!("the credential plugin {} {why}", plugin.command.as_deref().unwrap_or_default())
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
