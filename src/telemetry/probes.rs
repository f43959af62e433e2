//! `/metrics`, `/healthz` and `/readyz`, over plain HTTP.

use std::sync::Arc;

use axum::{Router, routing::get};
use http::{StatusCode, header::CONTENT_TYPE};
use tokio::{net::TcpListener, sync::watch};

use super::metrics::Metrics;

/// `readiness` holds the reason while the operator is not ready.
pub async fn serve(
    listener: TcpListener,
    metrics: Arc<Metrics>,
    readiness: watch::Receiver<Result<(), String>>,
) -> std::io::Result<()> {
    let scrape = move || async move {
        let text = metrics.render().map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()));
        text.map(|text| ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
    };
    let ready = move || async move {
        readiness
            .borrow()
            .clone()
            .map(|()| "ok\n")
            .map_err(|why| (StatusCode::SERVICE_UNAVAILABLE, why + "\n"))
    };
    let routes = Router::new()
        .route("/metrics", get(scrape))
        .route("/healthz", get(|| async { "ok\n" }))
        .route("/readyz", get(ready));
    axum::serve(listener, routes).await
}
