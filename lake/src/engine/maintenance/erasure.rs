//! Emptying this process's caches when deleted rows leave storage: those of a delete task, whichever process ran it,
//! and those of a dropped index.

use std::time::Duration;

use parking_lot::Mutex;

use crate::engine::{Lake, Shared, millis, now_ms};

#[derive(Default)]
pub(super) struct Erasure {
    erasers: Mutex<Vec<Box<dyn Fn() + Send + Sync>>>,
    /// When the grace period ends for each dropped table that this process had open.
    drops_due_ms: Mutex<Vec<i64>>,
}

impl Lake {
    /// Has `clear` called whenever deleted rows must leave memory. It must not hold the lake.
    pub fn on_erasure(&self, clear: impl Fn() + Send + Sync + 'static) {
        self.shared.maintenance.erasure.erasers.lock().push(Box::new(clear));
    }
}

impl Shared {
    /// Notes that an open table was dropped. Emptying the caches at once would miss what its readers still add.
    pub(in crate::engine) fn forget_rows_after_grace(&self) {
        let due_ms = now_ms().saturating_add(millis(self.options.drop_grace));
        self.maintenance.erasure.drops_due_ms.lock().push(due_ms);
    }

    /// The work of a thread that every role has.
    pub(in crate::engine) fn forget_deleted_rows(&self) {
        let (retention, erasure) = (self.options.snapshot_retention, &self.maintenance.erasure);
        let every =
            (retention.min(self.options.drop_grace) / 10).clamp(Duration::from_secs(1), Duration::from_secs(60));
        let mut forgotten = (0, 0);
        while self.schedule.sleep(every) {
            let drops = erasure.drops_due_ms.lock().extract_if(.., |due_ms| *due_ms <= now_ms()).count();
            let tasks = self.catalog.erasures(millis(retention)).unwrap_or_else(|error| {
                tracing::debug!("cannot ask for finished delete tasks: {error}");
                forgotten
            });
            if drops > 0 || tasks != forgotten {
                forgotten = tasks;
                self.options.cache.clear();
                self.readers.clear();
                self.maintenance.digests.clear();
                erasure.erasers.lock().iter().for_each(|clear| clear());
            }
        }
    }
}
