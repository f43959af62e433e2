//! Bounds the pages of lists by bytes. The API server pages only by count, and 100 objects can take 150 MiB.

use std::{collections::HashMap, time::Duration};

use http::{Method, Request, Response, Uri};
use http_body_util::BodyExt;
use kube::client::Body;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tower::BoxError;

use crate::util::{budget::Budget, json::Json};

const PAGE_BYTES: usize = 8 << 20;
/// A page is read this far without a share of the budget, so a list that hangs holds up no other.
const FREE_BYTES: usize = 256 << 10;
const PAGES_AT_ONCE: u32 = 4;
/// An empty list is shorter.
const EMPTY_BYTES: usize = 1 << 10;

pub struct Pages {
    /// For reading one page.
    deadline: Duration,
    budget: Budget,
    /// By path, for the lists whose last page had to be shorter than was asked.
    limits: Mutex<HashMap<String, usize>>,
}

impl Pages {
    pub fn new(deadline: Duration) -> Self {
        Self { deadline, budget: Budget::new(0, PAGES_AT_ONCE * PAGE_BYTES as u32), limits: Mutex::default() }
    }

    /// Gives up on a page that grows too large and asks for a shorter one. Other requests pass through.
    pub async fn send<F: Future<Output = Result<Response<Body>, BoxError>>>(
        &self,
        request: Request<Body>,
        send: impl Fn(Request<Body>) -> F,
    ) -> Result<Response<Body>, BoxError> {
        let Some(asked) = limit_of(request.uri()).filter(|_| request.method() == Method::GET) else {
            return send(request).await;
        };
        let (head, _) = request.into_parts();
        let path = head.uri.path();
        let mut limit = self.limits.lock().get(path).map_or(asked, |known| asked.min(*known));
        loop {
            let mut request = Request::from_parts(head.clone(), Body::empty());
            *request.uri_mut() = with_limit(&head.uri, limit)?;
            let (answer, body) = send(request).await?.into_parts();
            // One object cannot be split, and a server may ignore the limit.
            let most = if limit > 1 { PAGE_BYTES } else { usize::MAX };
            let Some(page) = tokio::time::timeout(self.deadline, self.read(body, most)).await?? else {
                limit = limit.div_ceil(8);
                continue;
            };
            match next_limit(limit, page.len()) {
                next if next < asked && limit < asked => self.limits.lock().insert(path.into(), next),
                _ => self.limits.lock().remove(path),
            };
            return Ok(Response::from_parts(answer, with_items(page).into()));
        }
    }

    async fn read(&self, mut body: Body, most: usize) -> kube::Result<Option<Vec<u8>>> {
        let (mut page, mut share) = (Vec::new(), None);
        while let Some(frame) = body.frame().await {
            page.extend_from_slice(&frame?.into_data().unwrap_or_default());
            if page.len() > most {
                return Ok(None);
            } else if page.len() > FREE_BYTES && share.is_none() {
                share = Some(self.budget.take(PAGE_BYTES).await);
            }
        }
        Ok(Some(page))
    }
}

/// Kubernetes 1.30 leaves `items` out of an empty list of admission policies, and kube's watcher needs it.
fn with_items(page: Vec<u8>) -> Vec<u8> {
    match (page.len() < EMPTY_BYTES).then(|| serde_json::from_slice::<Value>(&page)) {
        Some(Ok(mut list)) if list["kind"].text().ends_with("List") && list.get("items").is_none() => {
            list.set(&["items"], json!([]));
            list.to_string().into_bytes()
        }
        _ => page,
    }
}

/// How many objects fill `room`, if `count` of them took `bytes`.
fn filling(room: usize, count: usize, bytes: usize) -> usize {
    (count * room / bytes.max(1)).max(1)
}

/// For a reader that holds two pages. Each costs the server a walk over the rest of the list, so they are not small.
pub fn limit_to_ask(count: usize, bytes: usize) -> usize {
    filling(PAGE_BYTES / 4, count, bytes).min(2000)
}

/// Aims at three quarters of a page, and grows slowly, since one small object says little of the next.
fn next_limit(limit: usize, bytes: usize) -> usize {
    filling(PAGE_BYTES / 4 * 3, limit, bytes).min(limit * 4)
}

fn limit_of(uri: &Uri) -> Option<usize> {
    uri.query()?.split('&').find_map(|pair| pair.strip_prefix("limit=")?.parse().ok())
}

fn with_limit(uri: &Uri, limit: usize) -> Result<Uri, http::uri::InvalidUri> {
    let limit = format!("limit={limit}");
    let pairs = uri.query().unwrap_or_default().split('&');
    let pairs: Vec<&str> = pairs.map(|pair| if pair.starts_with("limit=") { &limit } else { pair }).collect();
    format!("{}?{}", uri.path(), pairs.join("&")).parse()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The limits that a server with objects of this size is asked for, over two pages.
    async fn asked(pages: &Pages, object_bytes: usize) -> Vec<usize> {
        let limits = Mutex::new(Vec::new());
        let serve = |request: Request<Body>| {
            assert!(request.uri().to_string().ends_with("&continue=a%3D"));
            let limit = limit_of(request.uri()).unwrap();
            limits.lock().push(limit);
            std::future::ready(Ok(Response::new(vec![b' '; limit * object_bytes].into())))
        };
        for _ in 0..2 {
            let request = Request::get("/api/v1/secrets?limit=100&continue=a%3D").body(Body::empty());
            pages.send(request.unwrap(), serve).await.unwrap();
        }
        limits.into_inner()
    }

    #[tokio::test]
    async fn pages_shrink_for_large_objects_and_grow_back() {
        let pages = Pages::new(Duration::from_secs(120));
        assert_eq!(asked(&pages, 1000).await, [100, 100]);
        assert_eq!(asked(&pages, 1 << 20).await, [100, 13, 2, 6]);
        assert_eq!(asked(&pages, 9 << 20).await, [6, 1, 1]);
        assert_eq!(asked(&pages, 1000).await, [1, 4]);
        assert_eq!(asked(&pages, 1000).await, [16, 64]);
        assert!(pages.limits.lock().is_empty());
    }
}
