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
use futures::future::OptionFuture;
use http::{Method, StatusCode, header};

use super::{
    Hook, Hooks, Route,
    intake::{Intake, Parsed, Rejection},
    lookups,
    response::AdmissionReview,
    review::{Answer, Lookup, Verdict},
};
use crate::{k8s::client::Client, telemetry::metrics::Metrics};

/// How long a rule may wait for a watch to deliver what it lacks.
const CACHE_TIMEOUT: Duration = Duration::from_secs(2);
/// A request that needs more than this many, or one that goes unanswered, is denied.
const LOOKUPS: usize = 64;
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(3);
const LOOKUPS_AT_ONCE: usize = 16;

pub struct Endpoint {
    hooks: Hooks,
    client: Client,
    metrics: Arc<Metrics>,
    intake: Intake,
}

impl Endpoint {
    pub fn new(hooks: Hooks, client: Client, metrics: Arc<Metrics>) -> Self {
        Self { hooks, client: client.with_own_turns(LOOKUPS_AT_ONCE), metrics, intake: Intake::default() }
    }

    pub async fn answer(&self, request: http::Request<Body>) -> Response {
        let started = Instant::now();
        // `--webhook-url` may have a path of its own.
        let hook =
            self.hooks.iter().map(Arc::as_ref).find(|hook| request.uri().path().ends_with(hook.route().path));
        let Some(hook) = hook else { return (StatusCode::NOT_FOUND, "no such hook\n").into_response() };
        let Route { name, .. } = hook.route();
        let (response, outcome) = match self.read(hook, request).await {
            Ok(mut parsed) => {
                let verdict = self.judge(hook, &mut parsed).await;
                let review = AdmissionReview::answering(&parsed.request, verdict);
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

    async fn read(&self, hook: &dyn Hook, request: http::Request<Body>) -> Result<Parsed, Rejection> {
        if request.method() != Method::POST {
            return Err((StatusCode::METHOD_NOT_ALLOWED, "POST an AdmissionReview".into()));
        }
        let body = self.intake.receive(request.into_body()).await?;
        if tokio::time::timeout(CACHE_TIMEOUT, hook.started()).await.is_err() {
            return Err((StatusCode::SERVICE_UNAVAILABLE, "mainstay is starting".into()));
        }
        self.intake.parse(body, hook).await
    }

    async fn judge(&self, hook: &dyn Hook, parsed: &mut Parsed) -> Verdict {
        let deadline = tokio::time::Instant::now() + CACHE_TIMEOUT;
        let mut changes = hook.cache_changes();
        let mut answers = HashMap::new();
        loop {
            let mut verdict = hook.admit(&parsed.request, &|lookup| answers.get(lookup).cloned());
            if (verdict.provisional || !verdict.lookups.is_empty()) && !self.intake.may_wait(parsed) {
                return verdict;
            }
            if !verdict.lookups.is_empty() && answers.len() + verdict.lookups.len() <= LOOKUPS {
                let ask = async |lookup: Lookup| {
                    let answer = tokio::time::timeout(
                        LOOKUP_TIMEOUT,
                        lookups::ask(&self.client, &lookup, &parsed.request.user_info),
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
