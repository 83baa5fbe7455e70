//! How a caller bounds, stops and watches work.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::{Error, Result};

/// The bounds on one piece of work. The default has none.
#[derive(Clone, Debug, Default)]
pub struct Control {
    /// When to give up.
    pub deadline: Option<Instant>,
    /// Cancelled when the caller no longer wants the result.
    pub cancel: CancellationToken,
    /// The memory that this work shares with other work.
    pub budget: Budget,
}

impl Control {
    /// Fails with [`Error::Stopped`] once the work should end.
    pub fn check(&self) -> Result<()> {
        let late = self.deadline.is_some_and(|deadline| Instant::now() >= deadline);
        if late || self.cancel.is_cancelled() { Err(Error::Stopped) } else { Ok(()) }
    }
}

/// A bound on the bytes that concurrent work holds. Clones share it. The default is unbounded.
#[derive(Clone, Debug, Default)]
pub struct Budget {
    limit: Option<u64>,
    used: Arc<AtomicU64>,
    /// What the same work holds under another reservation.
    own: u64,
}

impl Budget {
    /// A budget of `limit` bytes.
    pub fn new(limit: u64) -> Self {
        Budget { limit: Some(limit), ..Budget::default() }
    }

    /// The same budget, for work that gives way: it is refused once the limit over `divisor` is reserved.
    pub fn share(&self, divisor: u64) -> Self {
        Budget { limit: self.limit.map(|limit| limit / divisor), ..self.clone() }
    }

    /// The same budget, for the rest of some work that holds `bytes` of it already, and must not give way to itself.
    pub(crate) fn beside(&self, bytes: u64) -> Self {
        Budget { own: self.own + bytes, ..self.clone() }
    }

    /// The bytes reserved now.
    pub fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }

    /// Reserves `bytes` until the result is dropped, or fails with [`Error::Busy`].
    pub fn reserve(&self, bytes: u64) -> Result<Reservation> {
        let reservation = Reservation { budget: self.clone(), bytes: Mutex::new(0) };
        reservation.grow(bytes)?;
        Ok(reservation)
    }
}

/// Bytes held against a [`Budget`].
#[derive(Debug)]
pub struct Reservation {
    budget: Budget,
    bytes: Mutex<u64>,
}

impl Reservation {
    /// Reserves `bytes` more. Work that has the budget to itself may pass it, since retrying would never help.
    pub fn grow(&self, bytes: u64) -> Result<()> {
        let mut held = self.bytes.lock();
        let others = self.budget.used.fetch_add(bytes, Relaxed) - *held;
        *held += bytes;
        let over = self.budget.limit.is_some_and(|limit| others + *held > limit);
        if over && others > self.budget.own && bytes > 0 { Err(Error::Busy) } else { Ok(()) }
    }

    /// Gives back `bytes`, or all that it holds if that is less.
    pub fn shrink(&self, bytes: u64) {
        let mut held = self.bytes.lock();
        let bytes = bytes.min(*held);
        *held -= bytes;
        self.budget.used.fetch_sub(bytes, Relaxed);
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.shrink(u64::MAX);
    }
}

/// Hears how long work is going.
pub trait Progress: Sync {
    /// A stage of `total` steps begins.
    fn begin(&self, _stage: &str, _total: u64) {}

    /// A stage begins whose steps are bytes.
    fn begin_bytes(&self, stage: &str, total: u64) {
        self.begin(stage, total);
    }

    /// `steps` more of the current stage are done.
    fn advance(&self, _steps: u64) {}
}

/// Reports progress nowhere.
#[derive(Clone, Copy, Debug)]
pub struct Silent;

impl Progress for Silent {}
