//! Keeping open tables up to date with other processes' commits, so that no reader has to ask the catalog.

use std::sync::Arc;
use std::time::{Duration, Instant};

use needle::Result;

use super::catalog::TableRow;
use super::committed::Committed;
use super::table::Table;
use super::{Lake, Shared, Tenant, metadata};

/// How often a catalog that is down is tried.
const PROBE_EVERY: Duration = Duration::from_millis(250);

impl Lake {
    /// Brings `index` up to the catalog's present state, even if it has been dropped and made again.
    pub fn refresh(&self, tenant: &Tenant, index: &str) -> super::Result<()> {
        self.shared.current_table(tenant, index).map(drop)
    }
}

impl Shared {
    /// Whether open tables may be read with no word from the catalog.
    pub(super) fn is_following(&self) -> bool {
        !self.options.metadata_ttl.is_zero() && !self.catalog.is_down()
    }

    /// Moves `table` to the catalog's current version, or closes it if it is gone.
    pub(super) fn refresh(&self, table: &Table) -> Result<()> {
        self.follow(table, self.catalog.table(table.uuid)?)
    }

    /// The same, given the table's row.
    pub(super) fn follow(&self, table: &Table, row: Option<TableRow>) -> Result<()> {
        let Some(row) = row else {
            self.forget(table);
            return Ok(());
        };
        let old = table.committed();
        if !metadata::is_later(&row.metadata_location, &old.row.metadata_location) {
            return Ok(());
        }
        let mut next = Committed::load(self.root.stores(), row)?;
        if next.shape.config == old.shape.config {
            next.shape = old.shape.clone();
        }
        if let Some(open) = old.fragments.get() {
            // The table is being looked up in. If this fails, so will the next lookup, which reports it.
            let _ = next.fragments(&self.readers.blocks, open);
        }
        table.install(Arc::new(next), self.wal.id());
        self.room.freed();
        Ok(())
    }

    /// The work of the thread that follows the catalog.
    pub(super) fn follow_until_stopped(&self) {
        // Half of the time allowed is left for reading what has changed. With none, readers ask for themselves.
        let ttl = self.options.metadata_ttl;
        let every = if ttl.is_zero() { PROBE_EVERY } else { ttl / 2 };
        let (mut due, mut failing) = (Instant::now() + every, false);
        while self.schedule.sleep(due.saturating_duration_since(Instant::now()).min(PROBE_EVERY)) {
            if Instant::now() < due && !self.catalog.is_down() {
                continue;
            }
            let started = Instant::now();
            let outcome = self.catalog.probe().and_then(|()| self.refresh_all());
            match (&outcome, std::mem::replace(&mut failing, outcome.is_err())) {
                (Err(error), false) => tracing::warn!("cannot follow other processes' commits: {error}"),
                (Ok(()), true) => tracing::info!("following other processes' commits again"),
                _ => {}
            }
            due = if failing { Instant::now() + PROBE_EVERY } else { started + every };
        }
    }

    fn refresh_all(&self) -> Result<()> {
        let mut tables = self.open_tables();
        let current = self.catalog.metadata_locations(tables.iter().map(|table| table.uuid))?;
        tables.retain(|table| current.get(&table.uuid) != Some(&table.committed().row.metadata_location));
        self.for_each(tables, |table| self.refresh(table))
    }
}
