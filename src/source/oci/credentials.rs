//! Where passwords for registries come from: pull Secrets, and the user's `docker login`.

use std::{collections::VecDeque, env, path::PathBuf};

use docker_credential::{CredentialRetrievalError as Error, DockerCredential};
use serde_json::{Value, json};

use super::{Reference, keyring, keyring::Entry};
use crate::util::text::elide;

/// Docker Hub's name in a configuration and to a helper.
const DOCKER_HUB_KEY: &str = "https://index.docker.io/v1/";
/// How a helper says that it does not know a registry.
const NOT_FOUND: &str = "credentials not found in native keychain";
const USER_LOGIN: &str = "docker login";

#[derive(Clone, Default)]
pub struct Credentials {
    entries: Vec<Entry>,
    /// Whether the user's own `docker login` counts, credential helpers included.
    user_login: bool,
}

/// What there is to try for one image, in order.
#[derive(Default)]
pub(super) struct Candidates {
    pub untried: VecDeque<DockerCredential>,
    /// Why some are missing. That matters only if access is refused, since the image may be public.
    pub faults: Vec<String>,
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
        self.entries.extend(keyring::entries(&source, &parsed));
        Ok(())
    }

    pub(super) fn for_image(&self, image: &Reference) -> Candidates {
        let mut candidates = Candidates::default();
        candidates.add_matching(&self.entries, image);
        let read = self.user_login.then(user_configuration).flatten();
        if let Some(configuration) =
            read.and_then(|read| read.map_err(|why| candidates.faults.push(why)).ok())
        {
            if let Some((helper, server)) = helper_for(&configuration, image.registry()) {
                candidates.add(&format!("docker-credential-{helper}"), ask(helper, server));
            }
            candidates.add_matching(&keyring::entries(USER_LOGIN, &configuration), image);
        }
        candidates
    }
}

impl Candidates {
    fn add_matching(&mut self, entries: &[Entry], image: &Reference) {
        for entry in keyring::matching(entries, image) {
            self.add(&entry.source, entry.credential().map_err(String::from));
        }
    }

    fn add(&mut self, source: &str, found: Result<Option<DockerCredential>, String>) {
        match found {
            // Each failed login may count towards locking the account.
            Ok(Some(credential)) if !self.untried.contains(&credential) => self.untried.push_back(credential),
            Ok(_) => {}
            Err(why) => self.faults.push(format!("{source}: {why}")),
        }
    }
}

fn user_configuration() -> Option<Result<Value, String>> {
    let chosen = env::var_os("DOCKER_CONFIG").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    let folder = chosen.or_else(|| Some(env::home_dir()?.join(".docker")))?;
    let file = folder.join("config.json");
    let invalid =
        |error: serde_json::Error| format!("{} is not valid JSON at line {}", file.display(), error.line());
    Some(serde_json::from_slice(&std::fs::read(&file).ok()?).map_err(invalid))
}

/// The helper to ask, and the name to ask it for.
fn helper_for<'a>(configuration: &'a Value, registry: &'a str) -> Option<(&'a str, &'a str)> {
    let server = if keyring::canonical(registry) == keyring::DOCKER_HUB { DOCKER_HUB_KEY } else { registry };
    let own = &configuration["credHelpers"];
    [(&own[server], server), (&own[registry], registry), (&configuration["credsStore"], server)]
        .into_iter()
        .find_map(|(helper, server)| Some((helper.as_str().filter(|name| !name.is_empty())?, server)))
}

fn ask(helper: &str, server: &str) -> Result<Option<DockerCredential>, String> {
    match docker_credential::get_credential_from_reader(
        json!({"credsStore": helper}).to_string().as_bytes(),
        server,
    ) {
        Ok(DockerCredential::UsernamePassword(_, password)) if password.is_empty() => Ok(None),
        Ok(credential) => Ok(Some(credential)),
        Err(Error::HelperFailure { stdout, .. }) if stdout.contains(NOT_FOUND) => Ok(None),
        Err(Error::HelperFailure { stdout, stderr, .. }) => {
            // JSON would be a credential, not a complaint.
            let said = [stdout.trim(), stderr.trim()]
                .into_iter()
                .find(|text| !text.is_empty() && !text.contains('{'));
            Err(elide(said.unwrap_or("it failed"), 200))
        }
        Err(error) => Err(error.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_helper_knows_docker_hub_by_its_old_url() {
        let own = json!({"credsStore": "all", "credHelpers": {DOCKER_HUB_KEY: "hub", "a.example": "own", "b.example": ""}});
        for (configuration, registry, expected) in [
            (&json!({"credsStore": "all"}), "docker.io", Some(("all", DOCKER_HUB_KEY))),
            (&json!({"credHelpers": {"docker.io": "hub"}}), "docker.io", Some(("hub", "docker.io"))),
            (&own, "registry-1.docker.io", Some(("hub", DOCKER_HUB_KEY))),
            (&own, "a.example", Some(("own", "a.example"))),
            (&own, "b.example", Some(("all", "b.example"))),
            (&json!([]), "a.example", None),
        ] {
            assert_eq!(helper_for(configuration, registry), expected, "{registry}");
        }
    }
}
