//! An open table: its latest commit and its buffer, which only ever change together.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::watch;
use uuid::Uuid;
use wal::Position;

use super::buffer::{Arrival, Buffer};
use super::chunk::Chunk;
use super::commit::Proposal;
use super::committed::Committed;
use super::metadata;
use super::shape::Shape;
use super::upkeep::Merged;

pub(super) struct Table {
    pub uuid: Uuid,
    /// Held while buffered rows are written and committed.
    pub draining: Mutex<()>,
    /// Held while this process waits for the table's next commit, and makes it.
    pub turn: Mutex<()>,
    /// Held for a whole commit. It keeps a commit whose outcome is not known yet.
    pub committing: Mutex<Option<Proposal>>,
    /// A merged fragment that waits for the next commit.
    pub merged: Mutex<Option<Merged>>,
    /// When its fragments were last found damaged.
    pub damaged_at: Mutex<Option<Instant>>,
    pub progress: watch::Sender<Progress>,
    pub state: Mutex<State>,
}

pub(super) struct State {
    pub committed: Arc<Committed>,
    pub buffer: Buffer,
}

/// What has become of this process's rows.
#[derive(Clone, Copy, Default)]
pub(super) struct Progress {
    pub committed: Option<Position>,
    pub dropped: bool,
}

impl Table {
    /// `wal` is the id of this process's WAL.
    pub fn new(committed: Committed, wal: Uuid) -> Arc<Self> {
        Arc::new(Table {
            uuid: committed.row.uuid,
            draining: Mutex::default(),
            turn: Mutex::default(),
            committing: Mutex::default(),
            merged: Mutex::default(),
            damaged_at: Mutex::default(),
            progress: watch::Sender::new(Progress { committed: committed.positions.last(wal), dropped: false }),
            state: Mutex::new(State { committed: Arc::new(committed), buffer: Buffer::default() }),
        })
    }

    pub fn committed(&self) -> Arc<Committed> {
        self.state.lock().committed.clone()
    }

    pub fn is_dropped(&self) -> bool {
        self.progress.borrow().dropped
    }

    /// Buffers rows that were made for `shape`, which a change of the config may have overtaken.
    pub fn push(&self, mut arrival: Arrival, shape: &Arc<Shape>) {
        let State { committed, buffer } = &mut *self.state.lock();
        let current = &committed.shape;
        if !Arc::ptr_eq(shape, current) {
            arrival.chunk = Arc::new(Chunk::new(current.conform(&arrival.chunk.rows), &current.keyed));
        }
        buffer.push(arrival, current);
    }

    /// Moves to `next` unless it is there or past it, and in the same step drops the buffered rows that it holds.
    pub fn install(&self, next: Arc<Committed>, wal: Uuid) {
        let (mut state, position) = (self.state.lock(), next.positions.last(wal));
        let State { committed, buffer } = &mut *state;
        if !metadata::is_later(&next.row.metadata_location, &committed.row.metadata_location) {
            return;
        }
        position.into_iter().for_each(|position| buffer.release(position, &committed.shape));
        if !Arc::ptr_eq(&next.shape, &state.committed.shape) {
            state.buffer.reshape(&next.shape);
        }
        state.committed = next;
        drop(state);
        self.progress.send_modify(|progress| progress.committed = progress.committed.max(position));
    }

    /// Discards the buffered rows of a table that is gone. No append may be under way.
    pub fn discard(&self) {
        self.progress.send_modify(|progress| progress.dropped = true);
        let buffer = std::mem::take(&mut self.state.lock().buffer);
        buffer.discard();
    }
}
