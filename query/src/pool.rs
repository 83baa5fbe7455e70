//! When an operator must spill.

use std::fmt;

use datafusion::common::resources_err;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{FairSpillPool, MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};
use parking_lot::Mutex;

/// Gives memory to whoever asks until half is taken, and from then on only up to equal shares.
///
/// Shares alone would make a query's largest operator spill with the pool all but empty, since its small ones have
/// shares too.
#[derive(Debug)]
pub(crate) struct Pool {
    shares: FairSpillPool,
    bytes: usize,
    /// Held from looking at the total until adding to it.
    growing: Mutex<()>,
}

impl Pool {
    pub fn new(bytes: usize) -> Self {
        Pool { shares: FairSpillPool::new(bytes), bytes, growing: Mutex::default() }
    }
}

impl MemoryPool for Pool {
    fn name(&self) -> &str {
        self.shares.name()
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.shares.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.shares.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, more: usize) {
        self.shares.grow(reservation, more);
    }

    fn shrink(&self, reservation: &MemoryReservation, less: usize) {
        self.shares.shrink(reservation, less);
    }

    fn try_grow(&self, reservation: &MemoryReservation, more: usize) -> Result<()> {
        let _growing = self.growing.lock();
        match self.reserved().saturating_add(more) {
            total if total <= self.bytes / 2 => self.grow(reservation, more),
            total if total <= self.bytes => self.shares.try_grow(reservation, more)?,
            _ => resources_err!("the pool of {} bytes has no room for {more} more", self.bytes)?,
        }
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.shares.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.shares.memory_limit()
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.shares.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn an_operator_passes_its_share_only_while_half_is_free_and_the_total_is_never_passed() {
        let pool: Arc<dyn MemoryPool> = Arc::new(Pool::new(100));
        let held = [(); 4].map(|()| MemoryConsumer::new("sort").with_can_spill(true).register(&pool));
        let asks = [(0, 50, true), (0, 1, false), (1, 26, false), (1, 25, true), (2, 25, true), (3, 1, false)];
        for (operator, bytes, is_given) in asks {
            assert_eq!(held[operator].try_grow(bytes).is_ok(), is_given, "{bytes} for operator {operator}");
        }
    }
}
