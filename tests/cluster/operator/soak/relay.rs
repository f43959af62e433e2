//! Stands between the replicas and the API server: it injects failed replies, and shows the witness every write.

use std::{
    fs::File,
    io::Write as _,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use axum::{
    body::Body,
    extract::Request,
    response::{IntoResponse, Response},
};
use http::{Method, StatusCode};
use jiff::Timestamp;
use mainstay::util::json::Json;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::witness::{Witness, Write, mark_of};
use crate::{cluster::servers::Http, support::api::Api};

pub struct Relay {
    pub witness: Mutex<Witness>,
    /// Each entry fails a share of the requests.
    pub failing: Mutex<Vec<(StatusCode, fastrand::Rng)>>,
    pub injected: AtomicU64,
    /// The round's writes and dry runs so far. Faults start by this clock, which runs slower under load too.
    pub progress: watch::Sender<u64>,
    upstream: Api,
    journal: File,
}

impl Relay {
    pub fn new(upstream: Api, journal: File) -> Arc<Self> {
        let (witness, failing, injected, progress) = Default::default();
        Arc::new(Self { witness, failing, injected, progress, upstream, journal })
    }

    /// Adds a line to the journal, which has the writes, the faults and the run's own steps in one order.
    pub fn note(&self, what: impl std::fmt::Display) {
        (&self.journal).write_all(format!("{:.3} {what}\n", Timestamp::now()).as_bytes()).unwrap();
    }

    /// Plain HTTP for one replica.
    pub fn serve(self: &Arc<Self>, replica: usize) -> Http {
        let relay = self.clone();
        // In a task, so that the witness learns the outcome of a write whose sender has gone.
        Http::route(axum::Router::new().fallback(move |request: Request| async move {
            let outcome = tokio::spawn(async move { relay.pass(replica, request).await }).await;
            outcome.unwrap().unwrap_or_else(failure)
        }))
    }

    /// The code to fail with, and whether the server acts first, as it does for half of the 500s.
    fn draw_failure(&self) -> Option<(StatusCode, bool)> {
        let mut failing = self.failing.lock();
        let drawn = failing.iter_mut().find_map(|(code, rng)| {
            (rng.u8(..10) < 4).then(|| (*code, code.is_server_error() && rng.bool()))
        });
        self.injected.fetch_add(drawn.is_some().into(), Ordering::Relaxed);
        drawn
    }

    async fn pass(&self, replica: usize, request: Request) -> Result<Response, StatusCode> {
        let (mut head, bytes) = request.into_parts();
        let bytes = axum::body::to_bytes(bytes, usize::MAX).await.map_err(|_| StatusCode::BAD_REQUEST)?;
        let injected = self.draw_failure();
        if let Some((code, false)) = injected {
            return Err(code);
        }
        let (method, mut path) = (head.method.clone(), head.uri.path().to_owned());
        let is_lease = path.contains("/leases");
        let is_write = method != Method::GET && !head.uri.to_string().contains("dryRun");
        if method != Method::GET && !is_lease {
            self.progress.send_modify(|count| *count += 1);
        }
        if is_write && !is_lease {
            let body: Value = serde_json::from_slice(&bytes).unwrap_or_default();
            if method == Method::POST {
                path = format!("{path}/{}", body["metadata"]["name"].text());
            }
            self.note(format_args!(
                "replica {replica}: {method} {path} {}",
                mark_of(&body).unwrap_or_default()
            ));
            let write =
                Write { replica, method: method.as_str(), path: &path, body: &body, time: Timestamp::now() };
            self.witness.lock().judge(&write);
        }
        head.headers.remove("host");
        let sent = self.upstream.0.send(http::Request::from_parts(head, bytes.to_vec().into())).await;
        let mut response = sent.map_err(|_| StatusCode::BAD_GATEWAY)?.map(Body::new);
        if is_write && !response.status().is_success() {
            self.note(format_args!("replica {replica}: {} for {method} {path}", response.status()));
        } else if is_write && is_lease {
            if self.witness.lock().holder.replace(replica) != Some(replica) {
                self.note(format_args!("replica {replica} has the Lease"));
            }
        } else if is_write && !path.contains("mainstay") && !path.contains("/events") {
            let answer = axum::body::to_bytes(std::mem::take(response.body_mut()), usize::MAX).await;
            let answer = answer.map_err(|_| StatusCode::BAD_GATEWAY)?;
            self.witness.lock().note_stored(&path, &serde_json::from_slice(&answer).unwrap_or_default());
            *response.body_mut() = answer.into();
        }
        injected.map_or(Ok(response), |(code, _)| Err(code))
    }
}

fn failure(code: StatusCode) -> Response {
    let status = json!({"kind": "Status", "status": "Failure", "code": code.as_u16(), "message": "injected"});
    (code, status.to_string()).into_response()
}
