//! Answers a registry's challenge with a password or a token.

use base64::{Engine, prelude::BASE64_STANDARD};
use docker_credential::DockerCredential;
use http::{HeaderMap, header::WWW_AUTHENTICATE};
use reqwest::{Client, Url};
use serde_json::Value;

use crate::util::{http_client, json::Json};

const ANSWER_BYTES: usize = 1 << 20;

#[derive(Debug, PartialEq)]
pub enum Challenge {
    Basic,
    Bearer { realm: String, service: String },
}

impl Challenge {
    /// A registry may offer several, in one header or in many. A token is preferred.
    pub fn of(headers: &HeaderMap) -> Self {
        let texts = headers.get_all(WWW_AUTHENTICATE).iter().filter_map(|value| value.to_str().ok());
        let mut offered = texts.flat_map(|text| http_auth::ChallengeParser::new(text).map_while(Result::ok));
        let Some(bearer) = offered.find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer")) else {
            return Self::Basic;
        };
        let parameter = |wanted: &str| {
            let found = bearer.params.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted));
            found.map(|(_, value)| value.to_unescaped()).unwrap_or_default()
        };
        Self::Bearer { realm: parameter("realm"), service: parameter("service") }
    }

    /// The value for `Authorization`.
    pub async fn answer(
        &self,
        client: &Client,
        registry: &Url,
        scope: &str,
        credential: Option<&DockerCredential>,
    ) -> Result<String, String> {
        match (self, credential) {
            (Self::Basic, Some(DockerCredential::UsernamePassword(user, password))) => {
                Ok(format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))))
            }
            (Self::Basic, _) => {
                Err(format!("{} asks for a password, and none is given for it", registry.authority()))
            }
            (Self::Bearer { realm, service }, _) => {
                let realm = realm
                    .parse::<Url>()
                    .ok()
                    .filter(|realm| ["https", registry.scheme()].contains(&realm.scheme()));
                let realm = realm.ok_or("the registry names no HTTPS token service")?;
                let token =
                    fetch_token(client, realm, [("service", service), ("scope", scope)], credential).await?;
                Ok(format!("Bearer {token}"))
            }
        }
    }
}

async fn fetch_token(
    client: &Client,
    realm: Url,
    terms: [(&str, &str); 2],
    credential: Option<&DockerCredential>,
) -> Result<String, String> {
    let request = || match credential {
        None => client.get(realm.clone()).query(&terms),
        Some(DockerCredential::UsernamePassword(user, password)) => {
            client.get(realm.clone()).query(&terms).basic_auth(user, Some(password))
        }
        Some(DockerCredential::IdentityToken(token)) => {
            let grant =
                [("grant_type", "refresh_token"), ("client_id", "mainstay"), ("refresh_token", token)];
            client.post(realm.clone()).form(&[&terms[..], &grant].concat())
        }
    };
    let response = http_client::send(request).await.map_err(http_client::describe)?;
    let status = response.status();
    if !status.is_success() {
        let advice = if http_client::may_pass(status) { "" } else { "; check the credentials" };
        return Err(format!("the token service answered {status}{advice}"));
    }
    let answer: Value =
        serde_json::from_slice(&http_client::read(response, ANSWER_BYTES).await?).unwrap_or_default();
    // A service uses either name, and may leave the other empty.
    let token =
        ["token", "access_token"].into_iter().map(|name| answer[name].text()).find(|token| !token.is_empty());
    Ok(token.ok_or("the token service gave no token")?.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bearer_challenge_is_found_wherever_it_stands() {
        let bearer = || Challenge::Bearer { realm: "r".into(), service: "s".into() };
        for (values, expected) in [
            (&[r#"Basic realm="x""#, r#"bearer Realm="r",service=s"#][..], bearer()),
            (&[r#"Basic realm="x", Bearer realm="r", service="s""#], bearer()),
            (&["Negotiate ===\"", r#"Bearer realm="r",service="s""#], bearer()),
            (&["Negotiate", r#"Basic realm="x""#], Challenge::Basic),
            (&[], Challenge::Basic),
        ] {
            let headers = values.iter().map(|value| (WWW_AUTHENTICATE, value.parse().unwrap())).collect();
            assert_eq!(Challenge::of(&headers), expected, "{values:?}");
        }
    }
}
