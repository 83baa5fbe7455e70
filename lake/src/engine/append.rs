//! Taking rows: into the WAL and the buffers in one step, then waiting as long as the commit mode says.

use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use arrow::array::RecordBatch;
use formats::ingest::Mapping;
use needle::Budget;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};
use wal::Receipt;

use super::audit::AUDIT;
use super::buffer::Arrival;
use super::chunk::Chunk;
use super::schedule::Urgency;
use super::shape::Shape;
use super::table::Table;
use super::{Drain, Error, Lake, Result, Shared, Tenant};

/// How long a forced write waits for its commit.
const FORCE_PATIENCE: Duration = Duration::from_secs(30);
/// How long a write waits for room in the buffer. A commit frees much at once, so a short wait spares a refusal.
const ROOM_PATIENCE: Duration = Duration::from_secs(2);

/// When a write is acknowledged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CommitMode {
    /// Once its rows are synced to the WAL.
    #[default]
    WaitFor,
    /// Once they are written to it.
    Auto,
    /// Once they are in a snapshot, with all that came before them for their tables.
    Force,
}

impl FromStr for CommitMode {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "wait_for" => Ok(CommitMode::WaitFor),
            "auto" => Ok(CommitMode::Auto),
            "force" => Ok(CommitMode::Force),
            _ => Err("the commit mode must be wait_for, auto or force"),
        }
    }
}

/// A table to write to, with the columns that it had when it was resolved.
#[derive(Clone)]
pub struct Target {
    table: Arc<Table>,
    shape: Arc<Shape>,
}

impl Target {
    fn new(table: Arc<Table>) -> Self {
        Target { shape: table.committed().shape.clone(), table }
    }

    /// How documents become its rows.
    pub fn mapping(&self) -> &Arc<Mapping> {
        &self.shape.mapping
    }

    /// The index's id.
    pub fn name(&self) -> &str {
        &self.shape.config.index_id
    }
}

/// Where writes wait while the buffer is full.
pub(super) struct Room {
    freed: Notify,
    waiting: Budget,
    most_waiting: u64,
}

impl Room {
    pub fn new(buffer_bytes: u64) -> Self {
        Room { freed: Notify::new(), waiting: Budget::new(buffer_bytes / 4), most_waiting: buffer_bytes / 4 }
    }

    pub fn freed(&self) {
        self.freed.notify_waiters();
    }
}

impl Lake {
    /// The table that writes to `index` go to. On first use, a template may make it.
    pub async fn target(&self, tenant: &Tenant, index: &str) -> Result<Target> {
        if let Some(target) = self.known_target(tenant, index) {
            return Ok(target);
        }
        let (shared, tenant, index) = (self.shared.clone(), tenant.clone(), index.to_owned());
        let found = tokio::task::spawn_blocking(move || shared.table_to_write(&tenant, &index)).await;
        found.map_err(|_| Error::Storage(needle::Error::Stopped))?.map(Target::new)
    }

    /// The same if the table is open already. It does not block.
    pub fn known_target(&self, tenant: &Tenant, index: &str) -> Option<Target> {
        self.shared.open_table(tenant, index).filter(|_| index != AUDIT).map(Target::new)
    }

    /// Refuses while a write would be, so that it need not be read first. It does not block.
    pub fn check_room(&self) -> Result<()> {
        let Shared { room, .. } = &*self.shared;
        if room.waiting.used() > room.most_waiting / 2 { Err(self.shared.full()) } else { Ok(()) }
    }

    /// Whether the WAL takes writes. After a failure it blocks, to try the disk.
    pub fn is_writable(&self) -> bool {
        self.shared.standing.refusal().is_none() && self.shared.wal.check().is_ok()
    }

    /// Stores one request's rows, all or none. If the future is dropped, they are still all stored or none.
    pub async fn append(&self, rows: Vec<(Target, RecordBatch)>, mode: CommitMode) -> Result<()> {
        let (shared, started) = (&*self.shared, Instant::now());
        if mode == CommitMode::Force && shared.options.drain == Drain::Claim {
            return Err(Error::Invalid("commit=force does not work with --drain claim; use wait_for".into()));
        }
        // Rows for a table that is gone are as good as not stored. So a request for one table is checked beside its
        // fsync, and any other before it is stored.
        let beside = matches!(&rows[..], [(_, batch)] if batch.num_rows() > 0);
        if shared.shares_catalog() && !beside {
            shared.recheck(&rows.iter().map(|(to, _)| to.table.clone()).collect::<Vec<_>>()).await?;
        }
        let rows = rows.into_iter().filter(|(_, batch)| batch.num_rows() > 0).map(index).collect::<Result<Vec<_>>>()?;
        if rows.is_empty() {
            return Ok(());
        }
        let receipt = shared.store_when_there_is_room(&rows, mode, Instant::now() + ROOM_PATIENCE).await?;
        let (tables, position): (Vec<_>, _) = (rows.into_iter().map(|(to, _)| to.table).collect(), receipt.position());
        let synced = (mode != CommitMode::Auto).then(|| receipt.synced());
        if shared.shares_catalog() && beside {
            shared.recheck(&tables).await?;
        }
        if let Some(synced) = synced {
            synced.await.map_err(unwritable)?;
        }
        if mode == CommitMode::Force {
            tables.iter().for_each(|table| shared.schedule.add(table, 0, Urgency::Now));
            for table in tables {
                let mut progress = table.progress.subscribe();
                let settled = progress.wait_for(|progress| progress.dropped || progress.committed >= Some(position));
                drop(timeout_at(started + FORCE_PATIENCE, settled).await.map_err(|_| Error::CommitTimeout)?);
            }
        }
        Ok(())
    }
}

fn index((target, batch): (Target, RecordBatch)) -> Result<(Target, Arc<Chunk>)> {
    let shape = &target.shape;
    if batch.schema_ref() != shape.schema() || batch.column(shape.mapping.time_column()).null_count() > 0 {
        return Err(Error::Invalid(format!("the rows do not have the columns of {}, with a time each", target.name())));
    }
    let chunk = Arc::new(Chunk::new(batch, &shape.keyed));
    Ok((target, chunk))
}

fn unwritable(error: wal::Error) -> Error {
    tracing::error!("{error}");
    Error::Unavailable("the write-ahead log cannot be written; try again shortly".into())
}

impl Shared {
    fn full(&self) -> Error {
        self.counts.refused_writes.fetch_add(1, Relaxed);
        Error::Unavailable("too many rows wait to be committed; try again shortly".into())
    }

    async fn store_when_there_is_room(
        &self,
        rows: &[(Target, Arc<Chunk>)],
        mode: CommitMode,
        deadline: Instant,
    ) -> Result<Receipt> {
        let mut place = None;
        loop {
            let freed = self.room.freed.notified();
            if let Some(receipt) = self.store(rows, mode)? {
                return Ok(receipt);
            }
            if place.is_none() {
                let bytes = rows.iter().map(|(_, chunk)| chunk.bytes as u64).sum();
                place = Some(self.room.waiting.reserve(bytes).map_err(|_| self.full())?);
            }
            timeout_at(deadline, freed).await.map_err(|_| self.full())?;
        }
    }

    /// Gives `None` if the buffer is full.
    fn store(&self, rows: &[(Target, Arc<Chunk>)], mode: CommitMode) -> Result<Option<Receipt>> {
        let parts: Vec<_> = rows.iter().map(|(target, chunk)| (target.table.uuid, &chunk.rows)).collect();
        let _in_order = self.appending.lock();
        if let Some(why) = self.standing.refusal() {
            return Err(Error::Unavailable(why.into()));
        }
        if rows.iter().any(|(target, _)| target.table.is_dropped()) {
            return Err(Error::Replaced);
        }
        let (receipt, holds) = match self.wal.append(&parts) {
            Err(wal::Error::Full { .. }) => return Ok(None),
            appended => appended.map_err(unwritable)?,
        };
        for ((Target { table, shape }, chunk), hold) in rows.iter().zip(holds) {
            let (bytes, awaits) = (hold.bytes(), (mode != CommitMode::Auto).then(|| receipt.clone()));
            table.push(Arrival { chunk: chunk.clone(), position: receipt.position(), hold, awaits }, shape);
            self.schedule.add(table, bytes, Urgency::NextRound);
        }
        Ok(Some(receipt))
    }
}
