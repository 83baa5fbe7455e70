//! One table's uncommitted rows, in the order of the WAL.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::compute::concat_batches;
use wal::{Fate, Hold, Position, Receipt};

use super::chunk::Chunk;
use super::shape::Shape;

/// Small chunks are joined this many at a time or more, so that a lookup probes few.
const FAN_IN: usize = 8;
/// The most bytes that are joined at once, which bounds how long a write holds its table.
const JOINED_BYTES: usize = 2 << 20;

#[derive(Default)]
pub(super) struct Buffer {
    /// Rows that will be committed. Views share the list until it changes.
    chunks: Arc<Vec<Arc<Chunk>>>,
    /// Where each of them ends in the WAL.
    ends: Vec<Position>,
    /// How many of them a commit may hold. Those are never joined, so that a commit ends where a chunk does.
    frozen: usize,
    /// Each request's position, number of rows and hold.
    holds: VecDeque<(Position, usize, Hold)>,
    /// How far the rows are committed.
    released: Option<Position>,
    /// Later rows. The first of them waits for its fsync, and is gone if that fails.
    arriving: VecDeque<Arrival>,
}

/// One request's rows for one table.
pub(super) struct Arrival {
    pub chunk: Arc<Chunk>,
    pub position: Position,
    pub hold: Hold,
    /// Absent if the rows count as stored whatever becomes of their fsync.
    pub awaits: Option<Receipt>,
}

impl Arrival {
    fn fate(&self) -> Fate {
        self.awaits.as_ref().map_or(Fate::Synced, Receipt::fate)
    }
}

impl Buffer {
    pub fn push(&mut self, arrival: Arrival, shape: &Shape) {
        self.arriving.push_back(arrival);
        self.settle(shape);
    }

    /// Takes in the arrivals whose fate is known.
    fn settle(&mut self, shape: &Shape) {
        while let Some(arrival) = self.arriving.pop_front_if(|arrival| arrival.fate() != Fate::Pending) {
            // Another process may have committed it from the mirror already.
            if arrival.fate() == Fate::Lost || Some(arrival.position) <= self.released {
                arrival.hold.release();
                continue;
            }
            self.holds.push_back((arrival.position, arrival.chunk.rows.num_rows(), arrival.hold));
            self.ends.push(arrival.position);
            Arc::make_mut(&mut self.chunks).push(arrival.chunk);
            self.join_small_chunks(shape);
        }
    }

    /// Joins the latest chunks if that at least doubles each, so that a row is copied only a few times.
    fn join_small_chunks(&mut self, shape: &Shape) {
        let (mut bytes, mut largest, mut count) = (0, 0, 0);
        for (chunk, seen) in self.chunks[self.frozen..].iter().rev().zip(1..) {
            (bytes, largest) = (bytes + chunk.bytes, chunk.bytes.max(largest));
            if bytes > JOINED_BYTES {
                break;
            }
            if seen >= FAN_IN && 2 * largest <= bytes {
                count = seen;
            }
        }
        if count == 0 {
            return;
        }
        let (chunks, first) = (Arc::make_mut(&mut self.chunks), self.ends.len() - count);
        let joined = concat_batches(shape.schema(), chunks[first..].iter().map(|chunk| &chunk.rows));
        let joined = Chunk::new(joined.expect("small chunks of one schema can be joined"), &shape.keyed);
        chunks.splice(first.., [Arc::new(joined)]);
        self.ends.drain(first..first + count - 1);
    }

    /// Every row that is acknowledged, or is about to be, and where the last ends.
    pub fn visible(&mut self, shape: &Shape) -> (Arc<Vec<Arc<Chunk>>>, Option<Position>) {
        self.settle(shape);
        let (mut chunks, mut end) = (self.chunks.clone(), self.ends.last().copied());
        for arrival in self.arriving.iter().filter(|arrival| arrival.fate() == Fate::Synced) {
            Arc::make_mut(&mut chunks).push(arrival.chunk.clone());
            end = Some(arrival.position);
        }
        (chunks, end)
    }

    /// The rows to commit, which are all of this table's up to the position given.
    pub fn freeze(&mut self, shape: &Shape) -> Option<(Arc<Vec<Arc<Chunk>>>, Position)> {
        self.settle(shape);
        self.frozen = self.chunks.len();
        Some((self.chunks.clone(), *self.ends.last()?))
    }

    /// Lets go of the rows up to `committed`.
    pub fn release(&mut self, committed: Position, shape: &Shape) {
        self.released = Some(committed);
        self.settle(shape);
        let mut rows = 0;
        while let Some((_, count, hold)) = self.holds.pop_front_if(|(position, ..)| *position <= committed) {
            rows += count;
            hold.release();
        }
        let (chunks, count) = (Arc::make_mut(&mut self.chunks), self.ends.partition_point(|end| *end <= committed));
        self.ends.drain(..count);
        self.frozen = self.frozen.saturating_sub(count);
        rows -= chunks.drain(..count).map(|chunk| chunk.rows.num_rows()).sum::<usize>();
        // A commit that this process did not make may end inside a chunk.
        if let Some(first) = chunks.first_mut().filter(|_| rows > 0) {
            *first = Arc::new(Chunk::new(first.rows.slice(rows, first.rows.num_rows() - rows), &shape.keyed));
        }
    }

    /// Lets go of every row.
    pub fn discard(self) {
        let arriving = self.arriving.into_iter().map(|arrival| arrival.hold);
        self.holds.into_iter().map(|(.., hold)| hold).chain(arriving).for_each(Hold::release);
    }

    /// Gives every row the columns and keys of `shape`.
    pub fn reshape(&mut self, shape: &Shape) {
        let arriving = self.arriving.iter_mut().map(|arrival| &mut arrival.chunk);
        for chunk in Arc::make_mut(&mut self.chunks).iter_mut().chain(arriving) {
            *chunk = Arc::new(Chunk::new(shape.conform(&chunk.rows), &shape.keyed));
        }
    }

    /// Where the first of these rows is in the WAL.
    pub fn oldest(&self) -> Option<Position> {
        self.holds.front().map(|(position, ..)| *position).or(self.arriving.front().map(|arrival| arrival.position))
    }

    /// The bytes that these rows count for against the buffer's limit.
    pub fn held_bytes(&self) -> u64 {
        let arriving = self.arriving.iter().map(|arrival| &arrival.hold);
        self.holds.iter().map(|(.., hold)| hold).chain(arriving).map(Hold::bytes).sum()
    }
}
