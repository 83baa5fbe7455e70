//! Tells a query's work that nobody wants it any more.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::{Error, ErrorKind, Result};

/// A query's deadline, and whether it was cancelled. Clones share it.
///
/// Work asks it between steps. That needs no timer and no free thread, so it holds when every thread is busy.
#[derive(Clone, Debug, Default)]
pub struct Stop {
    cancelled: Arc<AtomicBool>,
    deadline: Option<(Instant, Duration)>,
}

impl Stop {
    /// Stops `timeout` after `start` at the latest.
    pub fn after(start: Instant, timeout: Duration) -> Self {
        Stop { cancelled: Arc::default(), deadline: Some((start + timeout, timeout)) }
    }

    /// Stops the work now.
    pub fn cancel(&self) {
        self.cancelled.store(true, Relaxed);
    }

    /// How long it is until the deadline.
    pub(crate) fn time_left(&self) -> Duration {
        self.deadline.map_or(Duration::MAX, |(deadline, _)| deadline.saturating_duration_since(Instant::now()))
    }

    /// Fails once the work is to stop.
    pub fn check(&self) -> Result<()> {
        self.check_at(Instant::now())
    }

    pub(crate) fn check_at(&self, now: Instant) -> Result<()> {
        match self.deadline {
            Some((deadline, timeout)) if now >= deadline => Err(timed_out(timeout)),
            _ if self.cancelled.load(Relaxed) => Err(cancelled()),
            _ => Ok(()),
        }
    }

    /// Waits for `future`, but not past the deadline.
    pub(crate) async fn within<T>(&self, future: impl Future<Output = T>) -> Result<T> {
        let Some((deadline, timeout)) = self.deadline else { return Ok(future.await) };
        tokio::time::timeout_at(deadline.into(), future).await.map_err(|_| timed_out(timeout))
    }
}

fn timed_out(timeout: Duration) -> Error {
    let seconds = timeout.as_secs_f64();
    let remedy = "narrow it, raise limits.timeout_seconds, or send it with priority batch";
    Error::new(ErrorKind::Timeout, format!("the query passed its timeout of {seconds} s; {remedy}"))
}

pub(crate) fn cancelled() -> Error {
    Error::new(ErrorKind::Cancelled, "the query was cancelled")
}
