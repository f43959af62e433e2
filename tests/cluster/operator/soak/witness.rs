//! Stands between the replicas and the API server: it injects failed replies, and judges every write.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use axum::response::{IntoResponse, Response};
use http::{Method, StatusCode};
use mainstay::util::json::Json;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{cluster::servers::Http, support::api::Api};

#[derive(Default)]
pub struct Ledger {
    /// Decides which requests fail, while it is set.
    pub failing: Option<(StatusCode, fastrand::Rng)>,
    pub injected: u64,
    pub writes: u64,
    pub violations: Vec<String>,
    /// For each round, the paths of its objects with their stages.
    pub releases: BTreeMap<u64, Vec<(u64, String)>>,
    /// The newest round that each path was written for, and that each Deployment was reported healthy for.
    written: HashMap<String, u64>,
    pub healthy: HashMap<String, u64>,
    /// Who last tried to take or renew the Lease and was not refused.
    holder: Option<usize>,
}

pub fn round_of(object: &Value) -> Option<u64> {
    object["metadata"]["annotations"]["round"].text().parse().ok()
}

impl Ledger {
    fn judge(&mut self, replica: usize, method: &Method, path: &str, body: &Value) {
        self.writes += 1;
        if self.holder != Some(replica) {
            self.violations.push(format!("replica {replica} sent {method} {path} without the Lease"));
        }
        let Some((round, release)) =
            round_of(body).and_then(|round| Some((round, self.releases.get(&round)?)))
        else {
            return;
        };
        let stage = release.iter().find(|(_, known)| known == path).map_or(0, |(stage, _)| *stage);
        let is_behind = |(earlier, path): &&(u64, String)| {
            let record = if path.contains("/deployments/") { &self.healthy } else { &self.written };
            *earlier < stage && record.get(path).is_none_or(|done| *done < round)
        };
        if let Some((_, awaited)) = release.iter().find(is_behind) {
            self.violations.push(format!("round {round} wrote {path} before {awaited} was ready"));
        }
        let newest = self.written.entry(path.into()).or_default();
        if round < *newest {
            self.violations.push(format!("{path} was put back from round {newest} to {round}"));
        }
        *newest = round.max(*newest);
    }
}

/// Plain HTTP for one replica.
pub fn serve(replica: usize, upstream: Api, ledger: Arc<Mutex<Ledger>>) -> Http {
    Http::route(axum::Router::new().fallback(move |request: axum::extract::Request| async move {
        relay(replica, &upstream, &ledger, request).await.unwrap_or_else(failure)
    }))
}

fn failure(code: StatusCode) -> Response {
    (
        code,
        json!({"kind": "Status", "status": "Failure", "code": code.as_u16(), "message": "injected"})
            .to_string(),
    )
        .into_response()
}

async fn relay(
    replica: usize,
    upstream: &Api,
    ledger: &Mutex<Ledger>,
    request: axum::extract::Request,
) -> Result<Response, StatusCode> {
    let (mut head, body) = request.into_parts();
    let body = axum::body::to_bytes(body, usize::MAX).await.map_err(|_| StatusCode::BAD_REQUEST)?;
    let (path, is_write) =
        (head.uri.path().to_owned(), head.method != Method::GET && !head.uri.to_string().contains("dryRun"));

    let is_lease = path.contains("/leases");
    // Half of the 500s come after the server has acted.
    let fault = {
        let mut ledger = ledger.lock();
        let fault = ledger.failing.as_mut().and_then(|(code, rng)| {
            (rng.u8(..10) < 4).then(|| (*code, code.is_server_error() && rng.bool()))
        });
        ledger.injected += u64::from(fault.is_some());
        if let Some((code, false)) = fault {
            return Err(code);
        } else if is_write && !is_lease {
            ledger.judge(replica, &head.method, &path, &serde_json::from_slice(&body).unwrap_or_default());
        }
        fault
    };
    head.headers.remove("host");
    let sent = upstream.0.send(http::Request::from_parts(head, body.to_vec().into())).await;
    let response = sent.map_err(|_| StatusCode::BAD_GATEWAY)?;
    if is_write && is_lease && response.status().is_success() {
        ledger.lock().holder = Some(replica);
    }
    fault.map_or_else(|| Ok(response.map(axum::body::Body::new)), |(code, _)| Err(code))
}
