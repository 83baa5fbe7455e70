//! Emptying this process's caches when the snapshots before a delete task expire, whichever process ran the task.

use std::time::Duration;

use crate::engine::{Lake, Shared, millis};

impl Lake {
    /// Has `clear` called whenever deleted rows must leave memory. It must not hold the lake.
    pub fn on_erasure(&self, clear: impl Fn() + Send + Sync + 'static) {
        self.shared.maintenance.erasers.lock().push(Box::new(clear));
    }
}

impl Shared {
    /// The work of a thread that every role has.
    pub(in crate::engine) fn forget_deleted_rows(&self) {
        let retention = self.options.snapshot_retention;
        let mut forgotten = (0, 0);
        while self.schedule.sleep((retention / 10).clamp(Duration::from_secs(1), Duration::from_secs(60))) {
            match self.catalog.erasures(millis(retention)) {
                Ok(erasures) if erasures != forgotten => {
                    forgotten = erasures;
                    self.options.cache.clear();
                    self.readers.clear();
                    self.maintenance.digests.clear();
                    self.maintenance.erasers.lock().iter().for_each(|clear| clear());
                }
                Ok(_) => {}
                Err(error) => tracing::debug!("cannot ask for finished delete tasks: {error}"),
            }
        }
    }
}
