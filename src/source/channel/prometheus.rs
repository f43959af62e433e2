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
    let mut request = client.get(url).query(&[("query", query)]).timeout(DEADLINE);
    if let Some(path) = &settings.prometheus_token_file {
        let token =
            tokio::fs::read_to_string(path).await.map_err(|error| format!("{}: {error}", path.display()))?;
        request = request.bearer_auth(token.trim());
    }
    let response =
        request.send().await.map_err(|error| format!("Prometheus: {}", http_client::describe(error)))?;
    let status = response.status();
    let answer: Value =
        serde_json::from_slice(&http_client::read(response, ANSWER_BYTES).await?).unwrap_or_default();
    if answer["status"] != "success" {
        return Err(format!("Prometheus answered {status} {}", elide(answer["error"].text(), 200)));
    }
    match (answer["data"]["resultType"].text(), answer["data"]["result"].items()) {
        ("vector", [sample]) if sample["value"][1] == "1" => Ok(true),
        ("vector", [sample]) if sample["value"][1] == "0" => Ok(false),
        _ => Err("its query did not give one sample of 0 or 1".into()),
    }
}
