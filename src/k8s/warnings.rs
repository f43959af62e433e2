//! The warnings that the API server sends with its answers.

use std::{cell::RefCell, collections::BTreeSet};

use http::{HeaderMap, header::WARNING};

use crate::util::text::{elide, printable};

tokio::task_local! {
    static COLLECTED: RefCell<BTreeSet<String>>;
}

/// Runs the work, and also returns the warnings about its requests.
pub async fn collect<T>(work: impl Future<Output = T>) -> (T, BTreeSet<String>) {
    COLLECTED.scope(RefCell::default(), async { (work.await, COLLECTED.with(RefCell::take)) }).await
}

pub(super) fn note(headers: &HeaderMap, secret: bool) {
    let shown = |header: &http::HeaderValue| match secret {
        true => "the API server's warning is withheld, as it may quote the Secret".into(),
        false => text(&String::from_utf8_lossy(header.as_bytes())),
    };
    let _ = COLLECTED
        .try_with(|collected| collected.borrow_mut().extend(headers.get_all(WARNING).iter().map(shown)));
}

/// Of `299 - "text"`, in which only quotes and backslashes are escaped, as JSON has them.
fn text(header: &str) -> String {
    let quoted = header.splitn(3, ' ').last().unwrap_or_default();
    elide(&printable(&serde_json::from_str(quoted).unwrap_or_else(|_| header.to_owned())), 1000)
}
