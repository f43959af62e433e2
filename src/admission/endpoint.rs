//! Answers one HTTP request to the webhook.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    body::Body,
    response::{IntoResponse, Response},
};
use futures::StreamExt;
use http::{Method, StatusCode, header};
use serde::Deserialize;
use tokio::sync::Semaphore;

use super::{
    HOOKS, Hook,
    review::{Request, Verdict, View},
};
use crate::{api::Module, release, spread, telemetry::metrics::Metrics};

/// An object and its old version, each up to the API server's 3 MiB, with room for escaping.
const BODY_BYTES: usize = 8 << 20;
/// Bodies beyond this share `LARGE_BYTES` of memory and are parsed off the threads that serve.
const SMALL_BYTES: usize = 128 << 10;
const LARGE_BYTES: usize = 64 << 20;
const BODY_DEADLINE: Duration = Duration::from_secs(5);
/// How long a rule may wait for a watch to deliver what it lacks.
const CACHE_PATIENCE: Duration = Duration::from_secs(2);

pub struct Endpoint {
    modules: Vec<Module>,
    namespace: String,
    subnets: Arc<spread::Shared>,
    releases: Arc<release::Context>,
    metrics: Arc<Metrics>,
    large_bodies: Semaphore,
}

#[derive(Deserialize)]
struct Review {
    request: Request,
}

type Rejection = (StatusCode, String);

impl Endpoint {
    pub fn new(
        modules: Vec<Module>,
        namespace: String,
        subnets: Arc<spread::Shared>,
        releases: Arc<release::Context>,
        metrics: Arc<Metrics>,
    ) -> Self {
        Self { modules, namespace, subnets, releases, metrics, large_bodies: Semaphore::new(LARGE_BYTES) }
    }

    pub async fn answer(&self, request: http::Request<Body>) -> Response {
        let started = Instant::now();
        // `--webhook-url` may have a path of its own.
        let hook = HOOKS
            .iter()
            .find(|hook| request.uri().path().ends_with(hook.path) && self.modules.contains(&hook.module));
        let Some(hook) = hook else { return (StatusCode::NOT_FOUND, "no such hook\n").into_response() };
        let (response, outcome) = match self.read(hook, request).await {
            Ok(request) => {
                let (review, outcome) = self.judge(hook, &request).await.into_review(&request);
                (([(header::CONTENT_TYPE, "application/json")], review.to_string()).into_response(), outcome)
            }
            Err((code, why)) => {
                ((code, [(header::CONNECTION, "close")], why + "\n").into_response(), "rejected")
            }
        };
        self.metrics.admissions.with_label_values(&[hook.name, outcome]).inc();
        self.metrics
            .admission_seconds
            .with_label_values(&[hook.name])
            .observe(started.elapsed().as_secs_f64());
        response
    }

    async fn read(&self, hook: &Hook, request: http::Request<Body>) -> Result<Request, Rejection> {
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
        // Until it is listed, the index shows no PodSubnetTopologySpread and would let any pod by.
        // An error, unlike a denial, leaves the outcome to the entry's failure policy.
        let mut namespaces = self.subnets.namespaces.subscribe();
        if hook.mutating
            && tokio::time::timeout(CACHE_PATIENCE, namespaces.wait_for(Option::is_some)).await.is_err()
        {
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

    async fn judge(&self, hook: &Hook, request: &Request) -> Verdict {
        let deadline = tokio::time::Instant::now() + CACHE_PATIENCE;
        let mut changes = self.subnets.changed.subscribe();
        loop {
            let verdict = self.judge_now(hook, request);
            if !verdict.provisional || tokio::time::timeout_at(deadline, changes.changed()).await.is_err() {
                return verdict;
            }
        }
    }

    /// Choosing a zone and counting the choice happen under one lock, so a burst stays balanced.
    fn judge_now(&self, hook: &Hook, request: &Request) -> Verdict {
        let (mut index, now) = (self.subnets.index.lock(), Instant::now());
        index.pins.expire(now);
        let is_held_by = &|id: &_, release: &str| self.releases.holds(release, id);
        let mut verdict = (hook.rule)(
            request,
            &View {
                subnets: &index,
                settings: &self.subnets.settings,
                namespace: &self.namespace,
                is_held_by,
            },
        );
        if let Some(pin) = verdict.pin.take().filter(|_| request.dry_run != Some(true)) {
            index.pins.reserve(&request.uid, pin, now);
        }
        verdict
    }
}
