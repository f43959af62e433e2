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
use futures::StreamExt;
use http::{Method, StatusCode, header};
use serde::Deserialize;
use tokio::sync::Semaphore;

use super::{
    HOOKS, Hook, karmada, questions,
    review::{Answer, Question, Request, Verdict, View},
};
use crate::{
    api::Module, cluster::connection::Connection, rancher, release, spread, telemetry::metrics::Metrics,
};

/// An object and its old version, each up to the API server's 3 MiB, with room for escaping.
const BODY_BYTES: usize = 8 << 20;
/// Bodies beyond this share `LARGE_BYTES` of memory and are parsed off the threads that serve.
const SMALL_BYTES: usize = 128 << 10;
const LARGE_BYTES: usize = 64 << 20;
const BODY_DEADLINE: Duration = Duration::from_secs(5);
/// How long a rule may wait for a watch to deliver what it lacks.
const CACHE_PATIENCE: Duration = Duration::from_secs(2);
/// A request that needs more than this many, or one that goes unanswered, is denied.
const QUESTIONS: usize = 64;
const QUESTION_DEADLINE: Duration = Duration::from_secs(3);

/// What the rules' view is made from.
pub struct Caches {
    pub namespace: String,
    pub subnets: Arc<spread::Shared>,
    pub releases: Arc<release::Context>,
    pub rancher: Arc<rancher::Shared>,
    pub karmada: karmada::Settings,
}

pub struct Endpoint {
    modules: Vec<Module>,
    caches: Caches,
    connection: Connection,
    metrics: Arc<Metrics>,
    large_bodies: Semaphore,
}

#[derive(Deserialize)]
struct Review {
    request: Request,
}

type Rejection = (StatusCode, String);

impl Endpoint {
    pub fn new(modules: Vec<Module>, caches: Caches, connection: Connection, metrics: Arc<Metrics>) -> Self {
        Self { modules, caches, connection, metrics, large_bodies: Semaphore::new(LARGE_BYTES) }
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
        let mut namespaces = self.caches.subnets.namespaces.subscribe();
        if hook.mutating
            && hook.module == Module::Subnets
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
        let (mut subnets, mut rancher) =
            (self.caches.subnets.changed.subscribe(), self.caches.rancher.changed.subscribe());
        let mut answers = HashMap::new();
        loop {
            let mut verdict = self.judge_now(hook, request, &answers);
            if !verdict.questions.is_empty() && answers.len() + verdict.questions.len() <= QUESTIONS {
                let ask = async |question: Question| {
                    let answer = tokio::time::timeout(
                        QUESTION_DEADLINE,
                        questions::ask(&self.connection, &question, &request.user_info),
                    )
                    .await;
                    (
                        question,
                        answer.unwrap_or(Answer::Failed("the API server did not answer in time".into())),
                    )
                };
                answers.extend(futures::future::join_all(verdict.questions.drain(..).map(ask)).await);
                continue;
            }
            tokio::select! {
            biased;
            () = std::future::ready(()), if !verdict.provisional => return verdict,
            () = tokio::time::sleep_until(deadline) => return verdict,
            _ = subnets.changed() => {}
            _ = rancher.changed() => {}
            }
        }
    }

    /// Choosing a zone and counting the choice happen under one lock, so a burst stays balanced.
    fn judge_now(&self, hook: &Hook, request: &Request, answers: &HashMap<Question, Answer>) -> Verdict {
        let Caches { namespace, subnets, releases, rancher, karmada } = &self.caches;
        let (mut index, now) = (subnets.index.lock(), Instant::now());
        index.pins.expire(now);
        let mut verdict = (hook.rule)(
            request,
            &View {
                subnets: &index,
                settings: &subnets.settings,
                namespace,
                is_held_by: &|id, release| releases.holds(release, id),
                karmada,
                rancher: &rancher.state.lock(),
                answer: &|question| answers.get(question).cloned(),
                new_id: super::random_id,
            },
        );
        if let Some(pin) = verdict.pin.take().filter(|_| request.dry_run != Some(true)) {
            index.pins.reserve(&request.uid, pin, now);
        }
        verdict
    }
}
