//! Which table to commit next: those that are due, and the largest while over half of the buffer waits.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use uuid::Uuid;

use super::table::Table;

/// How long a table is left alone after a commit has failed.
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// A forced commit goes ahead of timed ones, unless they have waited this long.
const FORCE_LEAD: Duration = Duration::from_secs(5);

pub(super) struct Schedule {
    queue: Mutex<Queue>,
    work: Condvar,
    stopped: Condvar,
    every: Duration,
    /// Past this many waiting bytes, tables are committed early.
    high_water: u64,
}

struct Queue {
    waiting: HashMap<Uuid, Waiting>,
    waiting_bytes: u64,
    busy: HashSet<Uuid>,
    next_round: Instant,
    nudged: bool,
    stopping: bool,
}

struct Waiting {
    table: Arc<Table>,
    bytes: u64,
    /// Its place among those that are due.
    turn: Option<Instant>,
    not_before: Option<Instant>,
}

/// How soon a table's rows should be committed.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Urgency {
    NextRound,
    Now,
    /// As soon as it is worth trying again.
    AfterFailure,
}

impl Schedule {
    pub fn new(every: Duration, buffer_bytes: u64) -> Self {
        let (waiting, busy) = Default::default();
        let queue = Mutex::new(Queue {
            waiting,
            waiting_bytes: 0,
            busy,
            next_round: Instant::now() + every,
            nudged: false,
            stopping: false,
        });
        Schedule { queue, work: Condvar::new(), stopped: Condvar::new(), every, high_water: buffer_bytes / 2 }
    }

    /// One with no rounds, and no limit on what waits.
    pub fn only_when_asked() -> Self {
        Schedule::new(Duration::from_secs(u32::MAX.into()), u64::MAX)
    }

    /// Notes that `table` has `bytes` more to commit.
    pub fn add(&self, table: &Arc<Table>, bytes: u64, urgency: Urgency) {
        let queue = &mut *self.queue.lock();
        let new = || Waiting { table: table.clone(), bytes: 0, turn: None, not_before: None };
        let waiting = queue.waiting.entry(table.uuid).or_insert_with(new);
        waiting.bytes += bytes;
        queue.waiting_bytes += bytes;
        if urgency != Urgency::NextRound {
            let now = Instant::now();
            waiting.turn = Some(waiting.turn.map_or(now, |turn| turn.min(now)));
            waiting.not_before = (urgency == Urgency::AfterFailure).then(|| now + RETRY_AFTER).or(waiting.not_before);
        }
        if urgency != Urgency::NextRound || queue.waiting_bytes > self.high_water {
            self.work.notify_one();
        }
    }

    /// Waits for a table to commit, which is the caller's until it is [`done`](Self::done). `None` means stop.
    pub fn next(&self) -> Option<Arc<Table>> {
        let mut queue = self.queue.lock();
        while !queue.stopping {
            let now = Instant::now();
            if now >= queue.next_round {
                queue.next_round = now + self.every;
                queue.waiting.values_mut().for_each(|waiting| _ = waiting.turn.get_or_insert(now + FORCE_LEAD));
            }
            if let Some(chosen) = self.choose(&queue, now).and_then(|uuid| queue.waiting.remove(&uuid)) {
                queue.waiting_bytes -= chosen.bytes;
                queue.busy.insert(chosen.table.uuid);
                self.work.notify_one();
                return Some(chosen.table);
            }
            let retries = queue.waiting.values().filter_map(|waiting| waiting.not_before).filter(|at| *at > now);
            let until = retries.fold(queue.next_round, Instant::min);
            self.work.wait_until(&mut queue, until);
        }
        None
    }

    fn choose(&self, queue: &Queue, now: Instant) -> Option<Uuid> {
        let rested = queue.waiting.values().filter(|waiting| waiting.not_before.is_none_or(|at| at <= now));
        let is_free = |waiting: &&Waiting| !queue.busy.contains(&waiting.table.uuid);
        let due = rested.clone().filter(is_free).filter(|waiting| waiting.turn.is_some());
        // If the largest is busy it is waited for: committing small ones in its place would free little.
        let largest = || rested.max_by_key(|waiting| waiting.bytes).filter(is_free);
        let largest = (queue.waiting_bytes > self.high_water).then(largest).flatten();
        // Forced commits must not keep a full buffer waiting, nor the other way round.
        let due = due.min_by_key(|waiting| waiting.turn);
        let overdue = due.filter(|waiting| waiting.turn <= Some(now));
        overdue.or(largest).or(due).map(|waiting| waiting.table.uuid)
    }

    /// Ends a table's commit, and says whether that was the last one under way.
    pub fn done(&self, table: &Table) -> bool {
        let mut queue = self.queue.lock();
        queue.busy.remove(&table.uuid);
        queue.busy.is_empty()
    }

    /// Forgets a table that is gone.
    pub fn remove(&self, table: &Table) {
        let mut queue = self.queue.lock();
        queue.waiting_bytes -= queue.waiting.remove(&table.uuid).map_or(0, |waiting| waiting.bytes);
    }

    /// Waits for `time`, and says whether the lake is still running.
    pub fn sleep(&self, time: Duration) -> bool {
        let mut queue = self.queue.lock();
        self.stopped.wait_while_for(&mut queue, |queue| !queue.stopping, time);
        !queue.stopping
    }

    /// The same, but it ends at a [nudge](Self::nudge) too. For one thread.
    pub fn sleep_unless_nudged(&self, time: Duration) -> bool {
        let mut queue = self.queue.lock();
        self.stopped.wait_while_for(&mut queue, |queue| !queue.stopping && !queue.nudged, time);
        queue.nudged = false;
        !queue.stopping
    }

    pub fn nudge(&self) {
        self.queue.lock().nudged = true;
        self.stopped.notify_all();
    }

    pub fn stop(&self) {
        self.queue.lock().stopping = true;
        self.work.notify_all();
        self.stopped.notify_all();
    }
}
