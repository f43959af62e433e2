//! Asks Prometheus whether conditions are true: the risks of updates, and the checks of a soak.

use std::{
    collections::{BTreeSet, HashMap},
    path::PathBuf,
    time::Duration,
};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use reqwest::{Client, Url};
use serde_json::Value;

use crate::util::{http_client, json::Json, text::elide};

const DEADLINE: Duration = Duration::from_secs(30);
const ANSWER_BYTES: usize = 1 << 20;
/// A graph is someone else's input, and must not swamp the cluster's monitoring.
const QUERIES: usize = 100;
pub const CONCURRENCY: usize = 2;

/// Whether each risk's query matches this cluster.
pub type Answers = HashMap<String, Result<bool, String>>;

#[derive(Clone, clap::Args)]
#[group(id = "prometheus")]
pub struct Settings {
    /// The Prometheus that evaluates PromQL risks and soak checks
    #[arg(long, env = "MAINSTAY_PROMETHEUS_URL", hide_env_values = true)]
    pub prometheus_url: Option<Url>,
    /// A file with a bearer token for it
    #[arg(long, env = "MAINSTAY_PROMETHEUS_TOKEN_FILE")]
    prometheus_token_file: Option<PathBuf>,
}

pub async fn ask(client: &Client, settings: &Settings, queries: BTreeSet<String>) -> Answers {
    let answer = |query: String| async move {
        let answer = evaluate(client, settings, &query, None).await;
        let one = |data: Value| verdict(&data).ok_or("its query did not give one sample of 0 or 1".into());
        (query, answer.and_then(one))
    };
    stream::iter(queries)
        .take(QUERIES)
        .map(answer)
        .buffer_unordered(CONCURRENCY)
        .take_until(tokio::time::sleep(DEADLINE * 2))
        .collect()
        .await
}

/// The `data` of an instant query, at a time in the past or else now.
pub async fn evaluate(
    client: &Client,
    settings: &Settings,
    query: &str,
    time: Option<Timestamp>,
) -> Result<Value, String> {
    let mut url = settings.prometheus_url.clone().ok_or("mainstay runs without --prometheus-url")?;
    url.set_path(&format!("{}/api/v1/query", url.path().trim_end_matches('/')));
    url.query_pairs_mut()
        .append_pair("query", query)
        .extend_pairs(time.map(|time| ("time", time.to_string())));
    let mut token = None;
    if let Some(path) = &settings.prometheus_token_file {
        let read = tokio::fs::read_to_string(path).await;
        token = Some(read.map_err(|error| format!("{}: {error}", path.display()))?);
    }
    let request = || {
        let request = client.get(url.clone()).timeout(DEADLINE);
        token.iter().fold(request, |request, token| request.bearer_auth(token.trim()))
    };
    let sent = http_client::send(request).await;
    let response = sent.map_err(|error| format!("Prometheus: {}", http_client::describe(error)))?;
    let status = response.status();
    let answer: Value =
        serde_json::from_slice(&http_client::read(response, ANSWER_BYTES).await?).unwrap_or_default();
    if answer["status"] != "success" {
        return Err(format!("Prometheus answered {status} {}", elide(answer["error"].text(), 200)));
    }
    Ok(answer["data"].clone())
}

/// A sample's `[time, value]` as 0 or 1, if it is either.
pub fn truth(value: &Value) -> Option<bool> {
    // As a number, since `0 * -1` gives "-0".
    let value: f64 = value[1].text().parse().ok()?;
    (value == 0.0 || value == 1.0).then_some(value == 1.0)
}

fn verdict(data: &Value) -> Option<bool> {
    let ("vector", [sample]) = (data["resultType"].text(), data["result"].items()) else { return None };
    truth(&sample["value"])
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_one_sample_of_zero_or_one_decides() {
        for (values, expected) in [
            (&["1"][..], Some(true)),
            (&["1.0"], Some(true)),
            (&["0"], Some(false)),
            (&["-0"], Some(false)),
            (&["2"], None),
            (&["NaN"], None),
            (&["1", "1"], None),
            (&[], None),
        ] {
            let samples: Value = values.iter().map(|value| json!({"value": [0, value]})).collect();
            assert_eq!(verdict(&json!({"resultType": "vector", "result": samples})), expected, "{values:?}");
        }
    }
}
