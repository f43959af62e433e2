//! Passwords for registries.

use docker_credential::{CredentialRetrievalError as Error, DockerCredential};
use serde_json::{Value, json};

#[derive(Clone, Default)]
pub struct Credentials {
    /// Docker configurations, each with the name of its source.
    configurations: Vec<(String, String)>,
    /// Whether the user's own `docker login` counts, credential helpers included.
    user_login: bool,
}

impl Credentials {
    pub fn of_user() -> Self {
        Self { user_login: true, ..Self::default() }
    }

    /// Keeps only `auths`: the rest of a configuration can name programs to run.
    pub fn add(&mut self, source: String, configuration: &[u8]) -> Result<(), String> {
        let parsed: Value = serde_json::from_slice(configuration).unwrap_or_default();
        if !parsed["auths"].is_object() {
            return Err(format!("{source} has no .dockerconfigjson with `auths`"));
        }
        self.configurations.push((source, json!({"auths": parsed["auths"]}).to_string()));
        Ok(())
    }

    pub(super) fn for_registry(&self, registry: &str) -> Result<Option<DockerCredential>, String> {
        let stored = self.configurations.iter().map(|(source, text)| {
            (source.as_str(), docker_credential::get_credential_from_reader(text.as_bytes(), registry))
        });
        let login = std::iter::once_with(|| ("docker login", docker_credential::get_credential(registry)));
        for (source, found) in stored.chain(login.take(self.user_login.into())) {
            match found {
                Ok(credential) => return Ok(Some(credential)),
                // A helper also fails when it merely does not know the registry.
                Err(Error::NoCredentialConfigured | Error::ConfigNotFound | Error::HelperFailure { .. }) => {}
                Err(Error::ConfigReadError) if source == "docker login" => {}
                Err(error) => return Err(format!("{source}: {error}")),
            }
        }
        Ok(None)
    }
}
