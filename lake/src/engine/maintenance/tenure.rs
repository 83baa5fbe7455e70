//! Who works on a table: one thread of a process, and one process of a lake.

use std::collections::HashSet;
use std::sync::Arc;

use needle::{Error, Result};
use parking_lot::{Condvar, Mutex};
use uuid::Uuid;

use super::Done;
use crate::engine::Shared;
use crate::engine::catalog::Lease;
use crate::engine::table::Table;

/// A lock for each table, among this process's threads.
#[derive(Default)]
pub(super) struct TableLocks {
    held: Mutex<HashSet<Uuid>>,
    freed: Condvar,
}

pub(super) struct Held<'a>(&'a TableLocks, Uuid);

impl TableLocks {
    /// `None` if another thread has it, which is waited for if `patient`.
    pub fn take(&self, table: Uuid, patient: bool) -> Option<Held<'_>> {
        let mut held = self.held.lock();
        self.freed.wait_while(&mut held, |held| patient && held.contains(&table));
        held.insert(table).then(|| Held(self, table))
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.0.held.lock().remove(&self.1);
        self.0.freed.notify_all();
    }
}

/// The right to rewrite one table.
pub(super) struct Tenure<'a> {
    pub shared: &'a Shared,
    pub table: &'a Arc<Table>,
    pub lease: Lease,
    // Declared after the lease, so that the next thread finds that free.
    _held: Held<'a>,
}

impl<'a> Tenure<'a> {
    /// `None` if another process has it. Another thread of this one is waited for if `patient`.
    pub fn take(shared: &'a Shared, table: &'a Arc<Table>, patient: bool) -> Result<Option<Self>> {
        let Some(_held) = shared.maintenance.rewriting.take(table.uuid, patient) else { return Ok(None) };
        let lease = shared.lease(&format!("table/{}", table.uuid))?;
        Ok(lease.map(|lease| Tenure { shared, table, lease, _held }))
    }

    /// Fails once more work would be wasted.
    pub fn go_on(&self) -> Result<()> {
        let wanted = self.shared.is_running() && !self.lease.is_lost() && !self.table.is_dropped();
        if wanted { Ok(()) } else { Err(Error::Stopped) }
    }

    pub fn done(&self) -> &Done {
        &self.shared.maintenance.done
    }
}
