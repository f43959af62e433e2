//! Whether this replica leads, and the fence that stops its writes when it no longer may.

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::{Duration, Instant, SystemTime},
};

use parking_lot::Mutex;
use tokio::sync::{RwLock, RwLockReadGuard, watch};

use super::error::{ApiError, Class};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Role {
    /// The Lease has not been looked at yet.
    #[default]
    Undecided,
    Standby,
    Leader,
}

/// A moment on two clocks: the monotonic one stops while a machine is suspended, and the wall clock can be set back.
#[derive(Clone, Copy)]
pub struct Deadline(Instant, SystemTime);

impl Deadline {
    pub fn after(duration: Duration) -> Self {
        Self(Instant::now() + duration, SystemTime::now() + duration)
    }

    fn has_passed(self) -> bool {
        self.0 <= Instant::now() || self.1 <= SystemTime::now()
    }
}

#[derive(Default)]
pub struct Leadership {
    role: watch::Sender<Role>,
    deadline: Mutex<Option<Deadline>>,
    /// Changes only under the deadline's lock.
    stood_down: AtomicU64,
    /// Each write under way holds a read lock, and so does each piece of work that belongs to a term.
    writes: RwLock<()>,
    work: RwLock<()>,
}

impl Leadership {
    pub fn subscribe(&self) -> watch::Receiver<Role> {
        self.role.subscribe()
    }

    pub fn leads(&self) -> bool {
        self.deadline.lock().is_some_and(|deadline| !deadline.has_passed())
    }

    /// Counts a term from the moment that it lapses, whether or not anyone has noticed.
    pub(super) fn terms_ended(&self) -> u64 {
        let deadline = self.deadline.lock();
        self.stood_down.load(Ordering::Relaxed) + u64::from(deadline.is_some_and(Deadline::has_passed))
    }

    /// The role, and what tells of its end. No new term starts until the guard is dropped.
    pub async fn term(&self) -> (Option<RwLockReadGuard<'_, ()>>, Role, watch::Receiver<Role>) {
        let (guard, mut changes) = (self.work.read().await, self.subscribe());
        let role = *changes.borrow_and_update();
        ((role == Role::Leader).then_some(guard), role, changes)
    }

    /// Checks the deadline each time the request could move, since the process may have been frozen in between.
    pub(super) async fn fence<T>(
        &self,
        write: impl Future<Output = Result<T, ApiError>>,
    ) -> Result<T, ApiError> {
        let (_under_way, mut role) = (self.writes.read().await, self.subscribe());
        let lapsed =
            std::future::poll_fn(|_| if self.leads() { std::task::Poll::Pending } else { ().into() });
        tokio::select! {
            biased;
            () = lapsed => {}
            _ = role.changed() => {}
            result = write => return result,
        }
        Err(ApiError::new(Class::Unavailable, "this replica is not the leader"))
    }

    pub(super) fn extend(&self, deadline: Deadline) {
        *self.deadline.lock() = Some(deadline);
        self.assume(Role::Leader);
    }

    /// Ends when the term does. Never, if there is none.
    pub(super) async fn lapse(&self) {
        let Some(Deadline(time, _)) = *self.deadline.lock() else { return std::future::pending().await };
        tokio::time::sleep_until(time.into()).await
    }

    pub(super) async fn stand_by(&self) {
        let has_led = {
            let mut deadline = self.deadline.lock();
            self.stood_down.fetch_add(deadline.is_some().into(), Ordering::Relaxed);
            deadline.take().is_some()
        };
        self.assume(Role::Standby);
        if has_led {
            tracing::warn!("no longer the leader");
            drop(self.work.write().await);
        }
    }

    pub(super) fn has_lapsed(&self) -> bool {
        self.deadline.lock().is_some_and(Deadline::has_passed)
    }

    /// Stops writing, and returns whether every write under way got its answer in time.
    pub(super) async fn resign(&self, timeout: Duration) -> bool {
        let quiet = tokio::time::timeout(timeout, self.writes.write()).await;
        *self.deadline.lock() = None;
        self.assume(Role::Standby);
        quiet.is_ok()
    }

    fn assume(&self, role: Role) {
        self.role.send_if_modified(|known| std::mem::replace(known, role) != role);
    }
}
