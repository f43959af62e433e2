//! Asks Prometheus whether risks apply.

use std::{collections::BTreeSet, time::Duration};

use futures::{StreamExt, stream};
use reqwest::Client;
use serde_json::Value;

use super::{Settings, graph::Answers};
use crate::util::{http_client, json::Json, text::elide};

const DEADLINE: Duration = Duration::from_secs(30);
const ANSWER_BYTES: usize = 1 << 20;
/// A graph is someone else's input, and must not swamp the cluster's monitoring.
const QUERIES: usize = 100;
const CONCURRENCY: usize = 2;

pub async fn ask(client: &Client, settings: &Settings, queries: BTreeSet<String>) -> Answers {
    let answer = |query: String| async move {
        let answer = evaluate(client, settings, &query).await;
        (query, answer)
    };
    stream::iter(queries)
        .take(QUERIES)
        .map(answer)
        .buffer_unordered(CONCURRENCY)
        .take_until(tokio::time::sleep(DEADLINE * 2))
        .collect()
        .await
}

async fn evaluate(client: &Client, settings: &Settings, query: &str) -> Result<bool, String> {
    let mut url = settings.prometheus_url.clone().ok_or("mainstay runs without --prometheus-url")?;
    url.set_path(&format!("{}/api/v1/query", url.path().trim_end_matches('/')));
    let mut token = None;
    if let Some(path) = &settings.prometheus_token_file {
        let read = tokio::fs::read_to_string(path).await;
        token = Some(read.map_err(|error| format!("{}: {error}", path.display()))?);
    }
    let request = || {
        let request = client.get(url.clone()).query(&[("query", query)]).timeout(DEADLINE);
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
    verdict(&answer["data"]).ok_or("its query did not give one sample of 0 or 1".into())
}

fn verdict(data: &Value) -> Option<bool> {
    let ("vector", [sample]) = (data["resultType"].text(), data["result"].items()) else { return None };
    // As a number, since `0 * -1` gives "-0".
    let value: f64 = sample["value"][1].text().parse().ok()?;
    (value == 0.0 || value == 1.0).then_some(value == 1.0)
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
