//! One budget of bytes that all queries, jobs and Jaeger reads of a process reserve from.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{Error, ErrorKind, Result, Settings};

/// A share is counted in this many parts, and the smallest query takes one.
const PARTS: u32 = 16;

pub(crate) struct Admission {
    /// Absent if everything is admitted.
    parts: Option<Arc<Semaphore>>,
    share_bytes: u64,
    wait: Duration,
}

/// A reservation of at most one share, which ends when it is dropped.
pub struct Share {
    _parts: Option<OwnedSemaphorePermit>,
    bytes: u64,
}

impl Share {
    /// How much it holds of the budget.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }
}

impl Admission {
    pub fn new(settings: &Settings) -> Self {
        let (budget, shares) = (settings.admission_bytes, settings.admission_shares.max(1));
        let parts = (budget > 0).then(|| Arc::new(Semaphore::new(shares as usize * PARTS as usize)));
        Admission { parts, share_bytes: (budget / u64::from(shares)).max(1), wait: settings.admission_wait }
    }

    /// Reserves about `bytes`, and at most a share. Those who wait are let in in order.
    pub async fn reserve(&self, bytes: u64) -> Result<Share> {
        let Some(parts) = &self.parts else { return Ok(Share { _parts: None, bytes: u64::MAX }) };
        let share = u128::from(self.share_bytes);
        let wanted = (u128::from(bytes) * u128::from(PARTS)).div_ceil(share).clamp(1, PARTS.into());
        let Ok(Ok(parts)) = tokio::time::timeout(self.wait, parts.clone().acquire_many_owned(wanted as u32)).await
        else {
            return Err(Error::new(
                ErrorKind::Busy,
                "other queries and jobs hold the admission budget; try again shortly",
            ));
        };
        Ok(Share { _parts: Some(parts), bytes: (share * wanted / u128::from(PARTS)) as u64 })
    }
}
