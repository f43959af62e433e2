//! `/metrics`, `/healthz` and `/readyz`, over plain HTTP.

use std::sync::{Arc, OnceLock};

use axum::{Router, routing::get};
use http::{StatusCode, header::CONTENT_TYPE};
use parking_lot::Mutex;
use tokio::net::TcpListener;

use super::metrics::Metrics;

/// What each part of the operator is still waiting for. A part that was ready once stays ready: with
/// the API server away, serving admission from the caches beats serving none.
#[derive(Default)]
pub struct Readiness {
    waiting: Mutex<Vec<Option<String>>>,
    check: OnceLock<Box<dyn Fn() -> Option<Trouble> + Send + Sync>>,
}

/// Why the operator cannot work now, however far it has started. It fails `/readyz`.
pub struct Trouble {
    pub why: &'static str,
    /// It fails `/healthz` too.
    pub needs_restart: bool,
}

#[derive(Clone)]
pub struct Part(Arc<Readiness>, usize);

/// Keeps the operator unready until it is dropped.
pub struct Pending(pub Part);

impl Drop for Pending {
    fn drop(&mut self) {
        self.0.done();
    }
}

impl Readiness {
    pub fn part(self: &Arc<Self>, waiting_for: &str) -> Part {
        let mut parts = self.waiting.lock();
        parts.push(Some(waiting_for.into()));
        Part(self.clone(), parts.len() - 1)
    }

    /// Sets the one check that each probe runs.
    pub fn consult(&self, check: impl Fn() -> Option<Trouble> + Send + Sync + 'static) {
        self.check.get_or_init(|| Box::new(check));
    }

    fn trouble(&self) -> Option<Trouble> {
        self.check.get().and_then(|check| check())
    }

    fn why_not_ready(&self) -> Vec<String> {
        let trouble = self.trouble().map(|trouble| trouble.why.into());
        self.waiting.lock().iter().flatten().cloned().chain(trouble).collect()
    }

    fn why_not_alive(&self) -> Vec<String> {
        self.trouble()
            .iter()
            .filter(|trouble| trouble.needs_restart)
            .map(|trouble| trouble.why.into())
            .collect()
    }
}

impl Part {
    /// Says why the part is not ready yet, and logs it once.
    pub fn stuck(&self, why: String) {
        if let Some(Some(known)) = self.0.waiting.lock().get_mut(self.1)
            && *known != why
        {
            tracing::warn!("{why}");
            *known = why;
        }
    }

    /// One more thing to wait for, unless this part has been ready already.
    pub fn also_wait_for(&self, waiting_for: &str) -> Option<Pending> {
        let is_waiting = self.0.waiting.lock().get(self.1).is_some_and(Option::is_some);
        is_waiting.then(|| Pending(self.0.part(waiting_for)))
    }

    pub fn done(&self) {
        self.0.waiting.lock().get_mut(self.1).map(Option::take);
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
    let probe = |reasons: fn(&Readiness) -> Vec<String>| {
        let readiness = readiness.clone();
        get(move || std::future::ready(verdict(&reasons(&readiness))))
    };
    let routes = Router::new()
        .route("/metrics", get(scrape))
        .route("/healthz", probe(Readiness::why_not_alive))
        .route("/readyz", probe(Readiness::why_not_ready));
    axum::serve(listener, routes).await
}

fn verdict(reasons: &[String]) -> (StatusCode, String) {
    if reasons.is_empty() {
        (StatusCode::OK, "ok\n".into())
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, reasons.join("\n") + "\n")
    }
}
