//! Baidu Cloud's DescribeSubnet call.

mod signing;

use std::{
    collections::HashMap,
    path::PathBuf,
    time::{Duration, Instant},
};

use http::Uri;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    k8s::error::{ApiError, Class},
    util::{backoff, http_client, json::Json},
};

const DEADLINE: Duration = Duration::from_secs(20);
const ANSWER_BYTES: usize = 1 << 20;

#[derive(clap::Args)]
#[group(id = "cloud")]
#[command(next_help_heading = "With --cni cce")]
pub struct Settings {
    /// The VPC API, such as https://bcc.bj.baidubce.com [default: read the driver's own Subnets]
    #[arg(long, env = "MAINSTAY_CCE_ENDPOINT")]
    cce_endpoint: Option<Uri>,
    /// The access key's id
    #[arg(long, env = "MAINSTAY_CCE_ACCESS_KEY", hide_env_values = true)]
    cce_access_key: Option<String>,
    /// The secret key; prefer the environment, which other users cannot read
    #[arg(long, env = "MAINSTAY_CCE_SECRET_KEY", hide_env_values = true)]
    cce_secret_key: Option<String>,
    /// The session token of temporary keys
    #[arg(long, env = "MAINSTAY_CCE_SESSION_TOKEN", hide_env_values = true)]
    cce_session_token: Option<String>,
    /// CA certificates to trust for the endpoint, besides the system's
    #[arg(long, env = "MAINSTAY_CCE_CA_FILE")]
    cce_ca_file: Option<PathBuf>,
    /// How often each subnet's free addresses are fetched
    #[arg(long, env = "MAINSTAY_CCE_INTERVAL", default_value = "15s", value_parser = crate::util::duration::within::<1, 3600>)]
    cce_interval: Duration,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Described {
    pub name: Option<String>,
    pub zone_name: Option<String>,
    pub cidr: Option<String>,
    pub ipv6_cidr: Option<String>,
    pub vpc_id: Option<String>,
    pub available_ip: Option<i64>,
}

pub struct Cloud {
    client: reqwest::Client,
    host: String,
    keys: signing::Keys,
    session_token: Option<String>,
    pub interval: Duration,
    /// Spares the cloud a call for each reconcile between polls.
    recent: Mutex<HashMap<String, (Instant, Option<Described>)>>,
}

impl Cloud {
    /// `None` if nothing is set: the driver's own Subnets then tell what the cloud has.
    pub fn new(settings: Settings) -> Result<Option<Self>, String> {
        let (endpoint, access, secret) =
            match (settings.cce_endpoint, settings.cce_access_key, settings.cce_secret_key) {
                (Some(endpoint), Some(access), Some(secret)) => (endpoint, access, secret),
                (None, None, None) => return Ok(None),
                _ => {
                    return Err(
                        "--cce-endpoint, MAINSTAY_CCE_ACCESS_KEY and MAINSTAY_CCE_SECRET_KEY need each other"
                            .into(),
                    );
                }
            };
        let host =
            endpoint.authority().filter(|_| endpoint.scheme_str() == Some("https") && endpoint.path() == "/");
        let host = host.ok_or("--cce-endpoint must look like https://bcc.bj.baidubce.com")?.to_string();
        Ok(Some(Self {
            client: http_client::client(settings.cce_ca_file.as_deref())?,
            host,
            // A key that was read from a file or a Secret often ends in a line feed.
            keys: signing::Keys { access: access.trim().into(), secret: secret.trim().into() },
            session_token: settings.cce_session_token.map(|token| token.trim().into()),
            interval: settings.cce_interval,
            recent: Mutex::default(),
        }))
    }

    /// `None` if the cloud has no such subnet.
    pub async fn describe(&self, id: &str) -> Result<Option<Described>, ApiError> {
        let is_fresh = |time: &Instant| time.elapsed() < self.interval / 2;
        if let Some((_, found)) = self.recent.lock().get(id).filter(|(time, _)| is_fresh(time)) {
            return Ok(found.clone());
        }
        let asked = |called: &Result<_, ApiError>| {
            called
                .as_ref()
                .err()
                .filter(|error| error.class == Class::Unavailable)
                .map(|error| error.retry_after)
        };
        let found = backoff::retry(|| self.call(id), asked).await?;
        let mut recent = self.recent.lock();
        recent.retain(|_, (time, _)| is_fresh(time));
        recent.insert(id.into(), (Instant::now(), found.clone()));
        Ok(found)
    }

    /// An error of class `Unavailable` is worth another try.
    async fn call(&self, id: &str) -> Result<Option<Described>, ApiError> {
        let fail = |class: Class, why: String| ApiError::new(class, format!("DescribeSubnet {id}: {why}"));
        let (path, time) = (
            format!("/v1/subnet/{}", signing::encode(id)),
            jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string(),
        );
        let mut headers = vec![
            ("content-type", "application/json;charset=utf-8"),
            ("host", &self.host),
            ("x-bce-date", &time),
        ];
        headers.extend(self.session_token.as_deref().map(|token| ("x-bce-security-token", token)));
        let authorization = self.keys.authorization("GET", &path, &[], &headers, &time);
        let request = self.client.get(format!("https://{}{path}", self.host)).timeout(DEADLINE);
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let exchange = async {
            let response =
                request.header("authorization", authorization).send().await.map_err(http_client::describe)?;
            let head = (response.status(), http_client::retry_after(response.headers()));
            Ok((
                head,
                serde_json::from_slice::<Value>(&http_client::read(response, ANSWER_BYTES).await?)
                    .unwrap_or_default(),
            ))
        };
        let ((status, asked), answer) = exchange.await.map_err(|why| fail(Class::Unavailable, why))?;
        // Only the code is shown: a message about a signature may quote the session token.
        match (status.as_u16(), answer["code"].text()) {
            (_, "NoSuchObject") => Ok(None),
            (200, _) => Described::deserialize(&answer["subnet"])
                .map(Some)
                .map_err(|_| fail(Class::ServerFault, "the answer holds no subnet".into())),
            refusal @ (number, code) => {
                let may_pass = http_client::may_pass(status)
                    || matches!(refusal, (400, "Http400") | (_, "RequestExpired"));
                let mut error = fail(
                    if may_pass { Class::Unavailable } else { Class::Denied },
                    format!("{number} {code}"),
                );
                error.retry_after = asked.min(backoff::LONGEST_WAIT);
                Err(error)
            }
        }
    }
}
