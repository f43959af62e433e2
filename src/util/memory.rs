//! Gives back what reading a release took, so that memory follows what is held and not the last peak.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

/// The system's allocator keeps freed pages wherever one live object pins the heap above them.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const INTERVAL: Duration = Duration::from_secs(2);

thread_local! {
    static RELEASED_AT: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// For a thread that is about to sleep: each has a heap of its own, which only it can tidy.
pub fn release_unused() {
    if RELEASED_AT.get().is_none_or(|time| time.elapsed() > INTERVAL) {
        mimalloc::collect(true);
        RELEASED_AT.set(Some(Instant::now()));
    }
}
