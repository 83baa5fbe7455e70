//! Bringing back, at a start, the rows of the WAL that no snapshot has.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use needle::Result;
use wal::{Record, Replay};

use super::Shared;
use super::binding::Binding;
use super::buffer::Arrival;
use super::chunk::Chunk;
use super::error::wal_failed;
use super::schedule::Urgency;
use super::table::Table;

impl Shared {
    /// Buffers those rows, and binds the WAL to this lake. What would overfill the buffer is committed on the way.
    pub(super) fn replay(&self, replay: Replay) -> Result<()> {
        let (stored, binding) = (Binding::read(&self.options.data_dir)?, self.binding()?);
        let mut tables = HashMap::new();
        for record in replay {
            let record = record.map_err(wal_failed)?;
            if stored.as_ref().is_some_and(|stored| stored.contradicts(&binding)) {
                return Err(self.foreign_rows());
            }
            let table = match tables.entry(record.table) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(self.open_for_replay(&record)?),
            };
            let position = record.position;
            let Some(table) = table.as_ref().filter(|table| table.progress.borrow().committed < Some(position)) else {
                record.skip();
                continue;
            };
            let shape = table.committed().shape.clone();
            let (rows, hold) = record.load(shape.schema()).map_err(wal_failed)?;
            let chunk = Arc::new(Chunk::new(rows, &shape.keyed));
            table.push(Arrival { chunk, position, hold, awaits: None }, &shape);
            self.make_room_in_replay()?;
        }
        for table in self.open_tables() {
            let bytes = table.state.lock().buffer.held_bytes();
            if bytes > 0 {
                self.schedule.add(&table, bytes, Urgency::Now);
            }
        }
        self.wal.trim().map_err(wal_failed)?;
        if stored.as_ref() == Some(&binding) { Ok(()) } else { binding.write(&self.options.data_dir) }
    }

    /// Opens the table whose `first` record this is, unless it has been dropped.
    fn open_for_replay(&self, first: &Record) -> Result<Option<Arc<Table>>> {
        let Some(row) = self.catalog.table(first.table)? else { return self.check_log_is_ours().map(|()| None) };
        let table = self.open_row(row)?;
        if table.committed().positions.may_have_forgotten(self.wal.id(), first.position) && !self.is_listed()? {
            return Err(self.stale_copy());
        }
        Ok(Some(table))
    }

    /// A WAL that was written under the same limit never gets here, so a start does not depend on a commit.
    fn make_room_in_replay(&self) -> Result<()> {
        let limit = self.options.wal.buffer_bytes;
        if self.options.commit_every.is_none() || self.wal.held_bytes() <= limit.saturating_add(limit / 2) {
            return Ok(());
        }
        self.drain_all()
    }
}
