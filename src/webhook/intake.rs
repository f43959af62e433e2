//! Receives and parses reviews, within a budget for their text and another for their trees.

use std::time::Duration;

use axum::body::Body;
use futures::StreamExt;
use http::StatusCode;
use serde::Deserialize;
use tokio::{
    task::block_in_place,
    time::{Instant, timeout_at},
};

use super::{Hook, excerpt::excerpt, review::AdmissionRequest};
use crate::util::{
    budget::{Budget, Share},
    weight,
};

/// An object and its old version, each up to the API server's 3 MiB, with room for escaping.
const BODY_BYTES: usize = 8 << 20;
/// Of the fields that the hook reads. Answering takes up to three times as much.
const TREE_BYTES: usize = 12 << 20;
/// A body up to this size needs no share: the number of connections bounds its text, and that of threads its tree.
const FREE_BYTES: usize = 32 << 10;
/// Beyond this, a body is cut down to what its hook reads, off the threads that serve.
const SMALL_BYTES: usize = 128 << 10;
/// For the body to arrive, and for each wait for a share.
const DEADLINE: Duration = Duration::from_secs(5);

pub type Rejection = (StatusCode, String);

pub struct Intake {
    bodies: Budget,
    trees: Budget,
}

pub struct Received {
    bytes: Vec<u8>,
    share: Option<Share>,
}

pub struct Parsed {
    pub request: AdmissionRequest,
    share: Option<Share>,
}

impl Default for Intake {
    fn default() -> Self {
        Self { bodies: Budget::new(SMALL_BYTES, BODY_BYTES as u32), trees: Budget::new(512 << 10, 6 << 20) }
    }
}

impl Intake {
    pub async fn receive(&self, body: Body) -> Result<Received, Rejection> {
        let too_large =
            || (StatusCode::PAYLOAD_TOO_LARGE, format!("the body is larger than {} MiB", BODY_BYTES >> 20));
        let too_slow = |_| (StatusCode::REQUEST_TIMEOUT, "the body is too slow".into());
        let declared = hyper::body::Body::size_hint(&body).exact().unwrap_or(BODY_BYTES as u64);
        let declared =
            usize::try_from(declared).ok().filter(|bytes| *bytes <= BODY_BYTES).ok_or_else(too_large)?;
        let (mut chunks, mut deadline) = (body.into_data_stream(), Instant::now() + DEADLINE);
        let (mut bytes, mut share) = (Vec::new(), None);
        while let Some(chunk) = timeout_at(deadline, chunks.next()).await.map_err(too_slow)? {
            let chunk = chunk.map_err(|_| (StatusCode::BAD_REQUEST, "the body is cut short".into()))?;
            if bytes.len() + chunk.len() > BODY_BYTES {
                return Err(too_large());
            } else if bytes.len() + chunk.len() > FREE_BYTES && share.is_none() {
                // All at once, or bodies that are half read would wait for each other.
                share = Some(timeout_at(deadline, self.bodies.take(declared)).await.map_err(busy)?);
                deadline = Instant::now() + DEADLINE;
                bytes.reserve_exact(declared.saturating_sub(bytes.len()));
            }
            bytes.extend_from_slice(&chunk);
        }
        Ok(Received { bytes, share })
    }

    pub async fn parse(&self, mut body: Received, hook: &dyn Hook) -> Result<Parsed, Rejection> {
        if body.share.is_none() {
            return Ok(Parsed { request: parse(&body.bytes)?, share: None });
        }
        let is_large = body.bytes.len() > SMALL_BYTES;
        if is_large {
            let reads = |path: &[&str]| !matches!(path, [_, "metadata", "managedFields"]) && hook.reads(path);
            body.bytes = block_in_place(|| excerpt(&body.bytes, &reads)).map_err(malformed)?;
        }
        let weight = weight::of_text(&body.bytes);
        if weight > TREE_BYTES {
            let why = format!("the objects have so many values that they take over {} MiB", TREE_BYTES >> 20);
            return Err((StatusCode::PAYLOAD_TOO_LARGE, why));
        }
        let share = tokio::time::timeout(DEADLINE, self.trees.take(weight)).await.map_err(busy)?;
        let request = if is_large { block_in_place(|| parse(&body.bytes)) } else { parse(&body.bytes) }?;
        Ok(Parsed { request, share: Some(share) })
    }

    /// A review that waits keeps its tree while other reviews are parsed, so it needs a share.
    pub fn may_wait(&self, parsed: &mut Parsed) -> bool {
        let AdmissionRequest { object, old_object, .. } = &parsed.request;
        if parsed.share.is_none() {
            parsed.share = self.trees.try_take(weight::of(object) + weight::of(old_object));
        }
        parsed.share.is_some()
    }
}

fn parse(bytes: &[u8]) -> Result<AdmissionRequest, Rejection> {
    #[derive(Deserialize)]
    struct Review {
        request: AdmissionRequest,
    }
    serde_json::from_slice(bytes).map(|review: Review| review.request).map_err(malformed)
}

/// serde's own text would quote the value.
fn malformed(error: serde_json::Error) -> Rejection {
    let why = format!("not an AdmissionReview: fault at line {} column {}", error.line(), error.column());
    (StatusCode::BAD_REQUEST, why)
}

fn busy(_: tokio::time::error::Elapsed) -> Rejection {
    (StatusCode::SERVICE_UNAVAILABLE, "too many large requests at once".into())
}
