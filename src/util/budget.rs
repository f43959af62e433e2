//! Bounds work in flight by its bytes.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Small and large work each have `bytes` to share, so that the small never queues behind the large.
/// Work that is larger than that runs alone.
pub struct Budget {
    largest_small: usize,
    bytes: u32,
    lanes: [Arc<Semaphore>; 2],
}

/// Dropping it gives the bytes back.
#[must_use]
pub struct Share {
    _permit: Option<OwnedSemaphorePermit>,
}

impl Budget {
    pub fn new(largest_small: usize, bytes: u32) -> Self {
        Self { largest_small, bytes, lanes: [(); 2].map(|()| Arc::new(Semaphore::new(bytes as usize))) }
    }

    /// First come, first served. Whoever holds a share must not wait for another of the same budget.
    pub async fn take(&self, bytes: usize) -> Share {
        let (lane, permits) = self.lane(bytes);
        // Only a closed semaphore fails, and nothing closes these.
        Share { _permit: lane.acquire_many_owned(permits).await.ok() }
    }

    pub fn try_take(&self, bytes: usize) -> Option<Share> {
        let (lane, permits) = self.lane(bytes);
        Some(Share { _permit: Some(lane.try_acquire_many_owned(permits).ok()?) })
    }

    fn lane(&self, bytes: usize) -> (Arc<Semaphore>, u32) {
        (self.lanes[usize::from(bytes > self.largest_small)].clone(), bytes.min(self.bytes as usize) as u32)
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn oversized_work_runs_alone_and_small_work_passes_it() {
        let budget = Budget::new(10, 100);
        let oversized = budget.take(usize::MAX).now_or_never().unwrap();
        assert!(budget.try_take(11).is_none());
        let small: Vec<Share> = std::iter::from_fn(|| budget.try_take(10)).collect();
        assert_eq!(small.len(), 10);
        drop(oversized);
        assert!(budget.try_take(100).is_some());
    }
}
