//! Answers one HTTP request to the webhook.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    body::Body,
    response::{IntoResponse, Response},
};
use futures::{StreamExt, future::OptionFuture};
use http::{Method, StatusCode, header};
use serde::Deserialize;
use tokio::sync::Semaphore;

use super::{
    Hook, Hooks, Route, lookups,
    response::AdmissionReview,
    review::{AdmissionRequest, Answer, Lookup, Verdict},
};
use crate::{k8s::client::Client, telemetry::metrics::Metrics};

/// An object and its old version, each up to the API server's 3 MiB, with room for escaping.
const BODY_BYTES: usize = 8 << 20;
/// Bodies beyond this share `LARGE_BYTES` of memory and are parsed off the threads that serve.
const SMALL_BYTES: usize = 128 << 10;
const LARGE_BYTES: usize = 64 << 20;
const BODY_DEADLINE: Duration = Duration::from_secs(5);
/// How long a rule may wait for a watch to deliver what it lacks.
const CACHE_TIMEOUT: Duration = Duration::from_secs(2);
/// A request that needs more than this many, or one that goes unanswered, is denied.
const LOOKUPS: usize = 64;
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Endpoint {
    hooks: Hooks,
    client: Client,
    metrics: Arc<Metrics>,
    large_bodies: Semaphore,
}

#[derive(Deserialize)]
struct Review {
    request: AdmissionRequest,
}

type Rejection = (StatusCode, String);

impl Endpoint {
    pub fn new(hooks: Hooks, client: Client, metrics: Arc<Metrics>) -> Self {
        Self { hooks, client, metrics, large_bodies: Semaphore::new(LARGE_BYTES) }
    }

    pub async fn answer(&self, request: http::Request<Body>) -> Response {
        let started = Instant::now();
        // `--webhook-url` may have a path of its own.
        let hook =
            self.hooks.iter().map(Arc::as_ref).find(|hook| request.uri().path().ends_with(hook.route().path));
        let Some(hook) = hook else { return (StatusCode::NOT_FOUND, "no such hook\n").into_response() };
        let Route { name, .. } = hook.route();
        let (response, outcome) = match self.read(hook, request).await {
            Ok(request) => {
                let review = AdmissionReview::answering(&request, self.judge(hook, &request).await);
                // Strings and numbers always serialize.
                let body = serde_json::to_vec(&review).unwrap_or_default();
                (([(header::CONTENT_TYPE, "application/json")], body).into_response(), review.outcome())
            }
            Err((code, why)) => {
                ((code, [(header::CONNECTION, "close")], why + "\n").into_response(), "rejected")
            }
        };
        self.metrics.admissions.with_label_values(&[name, outcome]).inc();
        self.metrics.admission_seconds.with_label_values(&[name]).observe(started.elapsed().as_secs_f64());
        response
    }

    async fn read(
        &self,
        hook: &dyn Hook,
        request: http::Request<Body>,
    ) -> Result<AdmissionRequest, Rejection> {
        let too_large =
            || (StatusCode::PAYLOAD_TOO_LARGE, format!("the body is larger than {} MiB", BODY_BYTES >> 20));
        if request.method() != Method::POST {
            return Err((StatusCode::METHOD_NOT_ALLOWED, "POST an AdmissionReview".into()));
        } else if hyper::body::Body::size_hint(request.body()).lower() > BODY_BYTES as u64 {
            return Err(too_large());
        }
        let (mut chunks, mut bytes, mut permits) =
            (request.into_body().into_data_stream(), Vec::new(), Vec::new());
        let receive = async {
            while let Some(chunk) = chunks.next().await {
                let chunk = chunk.map_err(|_| (StatusCode::BAD_REQUEST, "the body is cut short".into()))?;
                if bytes.len() + chunk.len() > BODY_BYTES {
                    return Err(too_large());
                } else if bytes.len() + chunk.len() > SMALL_BYTES {
                    let permit = self.large_bodies.try_acquire_many(chunk.len() as u32);
                    permits.push(permit.map_err(|_| {
                        (StatusCode::SERVICE_UNAVAILABLE, "too many large requests at once".into())
                    })?);
                }
                bytes.extend_from_slice(&chunk);
            }
            Ok(())
        };
        tokio::time::timeout(BODY_DEADLINE, receive)
            .await
            .map_err(|_| (StatusCode::REQUEST_TIMEOUT, "the body is too slow".into()))??;
        if tokio::time::timeout(CACHE_TIMEOUT, hook.started()).await.is_err() {
            return Err((StatusCode::SERVICE_UNAVAILABLE, "mainstay is starting".into()));
        }
        let parse = || serde_json::from_slice::<Review>(&bytes);
        let review = if permits.is_empty() { parse() } else { tokio::task::block_in_place(parse) };
        // serde's own text would quote the value.
        let malformed = |error: serde_json::Error| {
            format!("not an AdmissionReview: fault at line {} column {}", error.line(), error.column())
        };
        review.map(|review| review.request).map_err(|error| (StatusCode::BAD_REQUEST, malformed(error)))
    }

    async fn judge(&self, hook: &dyn Hook, request: &AdmissionRequest) -> Verdict {
        let deadline = tokio::time::Instant::now() + CACHE_TIMEOUT;
        let mut changes = hook.cache_changes();
        let mut answers = HashMap::new();
        loop {
            let mut verdict = hook.admit(request, &|lookup| answers.get(lookup).cloned());
            if !verdict.lookups.is_empty() && answers.len() + verdict.lookups.len() <= LOOKUPS {
                let ask = async |lookup: Lookup| {
                    let answer = tokio::time::timeout(
                        LOOKUP_TIMEOUT,
                        lookups::ask(&self.client, &lookup, &request.user_info),
                    )
                    .await;
                    (lookup, answer.unwrap_or(Answer::Failed("the API server did not answer in time".into())))
                };
                answers.extend(futures::future::join_all(verdict.lookups.drain(..).map(ask)).await);
                continue;
            }
            if !verdict.provisional {
                return verdict;
            }
            tokio::select! {
                biased;
                () = tokio::time::sleep_until(deadline) => return verdict,
                Some(Ok(())) = OptionFuture::from(changes.as_mut().map(|changes| changes.changed())) => {}
            }
        }
    }
}
