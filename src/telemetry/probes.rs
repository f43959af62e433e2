//! `/metrics`, `/healthz` and `/readyz`, over plain HTTP.

use std::sync::Arc;

use axum::{Router, routing::get};
use http::{StatusCode, header::CONTENT_TYPE};
use parking_lot::Mutex;
use tokio::net::TcpListener;

use super::metrics::Metrics;

/// What each part of the operator is still waiting for. A part that was ready once stays ready: with
/// the API server away, serving admission from the caches beats serving none.
#[derive(Default)]
pub struct Readiness(Mutex<Vec<Option<String>>>);

pub struct Part(Arc<Readiness>, usize);

impl Readiness {
    pub fn part(self: &Arc<Self>, waiting_for: &str) -> Part {
        let mut parts = self.0.lock();
        parts.push(Some(waiting_for.into()));
        Part(self.clone(), parts.len() - 1)
    }
}

impl Part {
    /// Says why the part is not ready yet, and logs it once.
    pub fn stuck(&self, why: String) {
        if let Some(Some(known)) = self.0.0.lock().get_mut(self.1)
            && *known != why
        {
            tracing::warn!("{why}");
            *known = why;
        }
    }

    pub fn done(&self) {
        self.0.0.lock().get_mut(self.1).map(Option::take);
    }
}

pub async fn serve(
    listener: TcpListener,
    metrics: Arc<Metrics>,
    readiness: Arc<Readiness>,
) -> std::io::Result<()> {
    let scrape = move || async move {
        let text = metrics.render().map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()));
        text.map(|text| ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
    };
    let ready = move || async move {
        let waiting: String = readiness.0.lock().iter().flatten().flat_map(|why| [why, "\n"]).collect();
        if waiting.is_empty() {
            (StatusCode::OK, "ok\n".into())
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, waiting)
        }
    };
    let routes = Router::new()
        .route("/metrics", get(scrape))
        .route("/healthz", get(|| async { "ok\n" }))
        .route("/readyz", get(ready));
    axum::serve(listener, routes).await
}
