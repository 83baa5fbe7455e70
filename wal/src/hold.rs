//! Claims on memory and on segments, by rows that are not committed yet.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use crate::{Error, Result};

/// The bytes of all rows that wait for their commit.
pub(crate) struct Budget {
    held: AtomicU64,
    limit: u64,
}

impl Budget {
    pub fn new(limit: u64) -> Arc<Budget> {
        Arc::new(Budget { held: AtomicU64::new(0), limit })
    }

    pub fn held(&self) -> u64 {
        self.held.load(Ordering::Relaxed)
    }

    /// Any request fits a buffer that is not full, so that none is too large ever to be taken.
    pub fn check_room(&self) -> Result<()> {
        match self.held() {
            held if held >= self.limit => Err(Error::Full { held, limit: self.limit }),
            _ => Ok(()),
        }
    }
}

/// Counts the reasons to keep one segment. Dropping never lowers it, so no failure deletes rows.
#[derive(Clone, Default)]
pub(crate) struct Pins(Arc<AtomicUsize>);

impl Pins {
    pub fn pin(&self) -> Pin {
        self.0.fetch_add(1, Ordering::Relaxed);
        Pin(self.clone())
    }

    pub fn is_free(&self) -> bool {
        self.0.load(Ordering::Acquire) == 0
    }
}

pub(crate) struct Pin(Pins);

impl Pin {
    pub fn release(self) {
        self.0.0.fetch_sub(1, Ordering::Release);
    }
}

/// One batch's claim on the buffer and on its segment.
///
/// Dropping it gives the buffer's bytes back, and keeps the rows on disk for the next opening.
pub struct Hold {
    pin: Pin,
    charge: Charge,
}

struct Charge {
    budget: Arc<Budget>,
    bytes: u64,
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.budget.held.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

impl Hold {
    pub(crate) fn new(pin: Pin, budget: &Arc<Budget>, bytes: usize) -> Hold {
        budget.held.fetch_add(bytes as u64, Ordering::Relaxed);
        Hold { pin, charge: Charge { budget: budget.clone(), bytes: bytes as u64 } }
    }

    /// The memory that the batch takes.
    pub fn bytes(&self) -> u64 {
        self.charge.bytes
    }

    /// The rows are committed or no longer wanted, so the log may delete them.
    pub fn release(self) {
        self.pin.release();
    }
}
