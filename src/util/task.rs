//! Background work that belongs to an event loop.

use tokio::{runtime, task::JoinError};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

/// At most one piece of work. Dropping or replacing it cancels that.
pub struct Task<T>(Option<AbortOnDropHandle<T>>);

impl<T: Send + 'static> Task<T> {
    pub fn idle() -> Self {
        Self(None)
    }

    pub fn spawn(work: impl Future<Output = T> + Send + 'static) -> Self {
        Self(Some(AbortOnDropHandle::new(tokio::spawn(work.in_current_span()))))
    }

    pub fn is_idle(&self) -> bool {
        self.0.is_none()
    }

    /// Never ends while idle. Safe to use in `select!`.
    pub async fn finished(&mut self) -> T {
        let Some(handle) = &mut self.0 else { return std::future::pending().await };
        let result = handle.await;
        self.0 = None;
        joined(result)
    }
}

/// A runtime with one thread, for work that must not queue behind other tasks. It lasts as long as the process.
pub fn spare_runtime() -> std::io::Result<runtime::Handle> {
    let runtime = runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    Ok(std::mem::ManuallyDrop::new(runtime).handle().clone())
}

/// A crash in a subtask is a crash of its owner.
pub fn joined<T>(result: Result<T, JoinError>) -> T {
    result.unwrap_or_else(|error| std::panic::resume_unwind(Box::new(error)))
}

/// Starts blocking work at once, off the threads that serve. A crash in it is an error, with its message.
pub fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> impl Future<Output = Result<T, String>> {
    let started = tokio::task::spawn_blocking(work);
    async { started.await.map_err(|error| error.to_string()) }
}
