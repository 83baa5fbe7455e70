//! Taking rows: into the WAL and the buffers in one step, then waiting as long as the commit mode says.

use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use arrow::array::RecordBatch;
use needle::Budget;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};
use wal::Receipt;

use super::buffer::Arrival;
use super::chunk::Chunk;
use super::schedule::Urgency;
use super::shape::Shape;
use super::table::Table;
use super::{Drain, Error, Lake, Result, Shared, Target, Tenant};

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

/// Some of a request's rows, for a table that exists.
struct Part {
    table: Arc<Table>,
    /// What `chunk` was made for.
    shape: Arc<Shape>,
    chunk: Arc<Chunk>,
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
    /// Refuses while a write would be, so that it need not be read first. It does not block.
    pub fn check_room(&self) -> Result<()> {
        let Shared { room, .. } = &*self.shared;
        if room.waiting.used() > room.most_waiting / 2 { Err(self.shared.full()) } else { Ok(()) }
    }

    /// Whether the WAL takes writes. After a failure it blocks, to try the disk.
    pub fn is_writable(&self) -> bool {
        self.shared.standing.refusal().is_none() && self.shared.wal.check().is_ok()
    }

    /// Stores one request's rows, all or none, even if the future is dropped. It makes the indexes that are only
    /// planned, once the rows are sure of their room.
    pub async fn append(&self, rows: Vec<(Target, RecordBatch)>, mode: CommitMode) -> Result<()> {
        self.append_enrolling(rows, mode, None).await
    }

    /// The same, and at that point it also gives the tenant of `place` one of so many places, unless it has one.
    pub async fn append_enrolling(
        &self,
        rows: Vec<(Target, RecordBatch)>,
        mode: CommitMode,
        place: Option<(Tenant, u32)>,
    ) -> Result<()> {
        let (shared, started) = (&*self.shared, Instant::now());
        if mode == CommitMode::Force && shared.options.drain == Drain::Claim {
            return Err(Error::Invalid("commit=force does not work with --drain claim; use wait_for".into()));
        }
        rows.iter().try_for_each(|(target, batch)| target.check(batch))?;
        let (bytes, deadline) =
            (|| rows.iter().map(|(_, batch)| batch.get_array_memory_size()).sum(), started + ROOM_PATIENCE);
        let existing: Vec<_> = rows.iter().filter_map(|(target, _)| target.table().cloned()).collect();
        let leaves_traces = existing.len() < rows.len() || place.is_some();
        let tables = match leaves_traces {
            true => shared.when_there_is_room(bytes, deadline, || self.prepare(&rows, place.clone())).await?,
            false => existing,
        };
        // Rows for a table that is gone are as good as not stored, so for one table the check beside the fsync is
        // enough. Any other request is checked first too, since it can still be refused whole.
        if !matches!(&rows[..], [(_, batch)] if batch.num_rows() > 0) {
            shared.recheck(&tables).await;
            if tables.iter().any(|table| table.is_dropped()) {
                return Err(Error::Replaced);
            }
        }
        let filled = tables.into_iter().zip(&rows).filter(|(_, (_, batch))| batch.num_rows() > 0);
        let parts: Vec<_> = filled.map(|(table, (target, batch))| Part::new(table, target, batch)).collect();
        if parts.is_empty() {
            return Ok(());
        }
        let store = || std::future::ready(shared.store(&parts, mode, leaves_traces));
        let receipt = shared.when_there_is_room(bytes, deadline, store).await?;
        drop(rows);
        let (tables, position): (Vec<_>, _) = (parts.into_iter().map(|part| part.table).collect(), receipt.position());
        let synced = (mode != CommitMode::Auto).then(|| receipt.synced());
        shared.recheck(&tables).await;
        if let Some(synced) = synced {
            synced.await.map_err(unwritable)?;
        }
        if mode == CommitMode::Force {
            tables.iter().for_each(|table| shared.schedule.add(table, 0, Urgency::Now));
            for table in &tables {
                let mut progress = table.progress.subscribe();
                let settled = progress.wait_for(|progress| progress.dropped || progress.committed >= Some(position));
                drop(timeout_at(started + FORCE_PATIENCE, settled).await.map_err(|_| Error::CommitTimeout)?);
            }
        }
        check_all_kept(&tables)
    }

    /// Takes the `place`, makes the planned tables, and gives each target's. `None`, with nothing done, if the buffer
    /// is full.
    async fn prepare(
        &self,
        rows: &[(Target, RecordBatch)],
        place: Option<(Tenant, u32)>,
    ) -> Result<Option<Vec<Arc<Table>>>> {
        let targets: Vec<_> = rows.iter().map(|(target, _)| target.clone()).collect();
        let make = move |shared: &Shared| {
            let _naming = shared.naming.lock();
            shared.check_standing()?;
            shared.wal.check().map_err(unwritable)?;
            if shared.wal.is_full() {
                return Ok(None);
            }
            if let Some((tenant, most)) = &place
                && !shared.enrol(tenant, *most)?
            {
                return Err(Error::NoPlace);
            }
            targets.iter().map(|target| shared.table_of(target)).collect::<Result<_>>().map(Some)
        };
        self.blocking(make).await
    }
}

impl Part {
    fn new(table: Arc<Table>, target: &Target, batch: &RecordBatch) -> Self {
        let shape = target.shape.clone();
        Part { table, chunk: Arc::new(Chunk::new(batch.clone(), &shape.keyed)), shape }
    }
}

/// Fails if any of the `tables` that a write's rows went to has been dropped since.
fn check_all_kept(tables: &[Arc<Table>]) -> Result<()> {
    let dropped = tables.iter().filter(|table| table.is_dropped());
    match Vec::from_iter(dropped.map(|table| table.committed().row.name.clone())) {
        names if names.is_empty() => Ok(()),
        names if names.len() == tables.len() => Err(Error::Replaced),
        names => Err(Error::PartlyReplaced(names)),
    }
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

    fn check_standing(&self) -> Result<()> {
        self.standing.refusal().map_or(Ok(()), |why| Err(Error::Unavailable(why.into())))
    }

    /// Repeats `attempt`, which gives `None` while the buffer is full, for a write that holds `bytes` meanwhile.
    async fn when_there_is_room<T, F: Future<Output = Result<Option<T>>>>(
        &self,
        bytes: impl Fn() -> usize,
        deadline: Instant,
        attempt: impl Fn() -> F,
    ) -> Result<T> {
        let mut place = None;
        loop {
            let freed = self.room.freed.notified();
            if let Some(outcome) = attempt().await? {
                return Ok(outcome);
            }
            if place.is_none() {
                place = Some(self.room.waiting.reserve(bytes() as u64).map_err(|_| self.full())?);
            }
            timeout_at(deadline, freed).await.map_err(|_| self.full())?;
        }
    }

    /// Gives `None` if the buffer is full, unless the write `had_room` and has left traces on the strength of that.
    fn store(&self, parts: &[Part], mode: CommitMode, had_room: bool) -> Result<Option<Receipt>> {
        let rows: Vec<_> = parts.iter().map(|part| (part.table.uuid, &part.chunk.rows)).collect();
        let _in_order = self.appending.lock();
        self.check_standing()?;
        if parts.iter().any(|part| part.table.is_dropped()) {
            return Err(Error::Replaced);
        }
        let (receipt, holds) = match if had_room { self.wal.append_admitted(&rows) } else { self.wal.append(&rows) } {
            Err(wal::Error::Full { .. }) => return Ok(None),
            appended => appended.map_err(unwritable)?,
        };
        for (Part { table, shape, chunk }, hold) in parts.iter().zip(holds) {
            let (bytes, awaits) = (hold.bytes(), (mode != CommitMode::Auto).then(|| receipt.clone()));
            table.push(Arrival { chunk: chunk.clone(), position: receipt.position(), hold, awaits }, shape);
            self.schedule.add(table, bytes, Urgency::NextRound);
        }
        Ok(Some(receipt))
    }
}
