//! Two processes ingest, read, compact, delete, drop, collect and crash in a seeded order, against a set of rows.
//!
//! `NEEDLE_SIMULATION_SEEDS=0..500` runs more seeds than the usual few.

use std::collections::{BTreeMap, BTreeSet};

use chrono::DateTime;
use rand::prelude::*;
use uuid::Uuid;

use super::maintenance::{DAY_MS, keeping, put, request, task};
use super::races::{open_peer, shared_lake};
use super::*;

const STEPS: usize = 100;
const KEYS: [&str; 3] = ["a", "b", "c"];
/// Rows are younger than `YOUNG_DAYS`, which no sweep's clock makes expire, or older than the retention.
const YOUNG_DAYS: i64 = 5;
const RETAINED_DAYS: i64 = 10;

#[derive(Clone, Copy)]
struct Row {
    key: &'static str,
    is_expired: bool,
}

struct Simulation {
    lake: Fixture,
    peer: Lake,
    rng: StdRng,
    /// The rows that have been acknowledged and not removed.
    rows: BTreeMap<i64, Row>,
    next_id: i64,
    /// Unfinished tasks in their order, each with the ids that it means.
    tasks: Vec<(Uuid, BTreeSet<i64>)>,
    /// A reader that has been paused, and what it is to find.
    reader: Option<(View, Vec<i64>)>,
}

/// One sweep, on a clock that may be so far ahead that every file in flight looks like an orphan.
fn sweep(lake: &Lake, days_ahead: i64) -> needle::Result<()> {
    let (shared, now_ms) = (&lake.shared, now_ms() + days_ahead * DAY_MS);
    [shared.run_tasks(now_ms), shared.tend_tables(now_ms), shared.delete_garbage(now_ms)].into_iter().collect()
}

fn latest(lake: &Lake) -> View {
    lake.refresh(&tenant(), "orders").unwrap();
    lake.view(&tenant(), "orders").unwrap()
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let lake = shared_lake(|options| (options.snapshot_retention, options.drop_grace) = Default::default());
        lake.lake.update_index(&tenant(), keeping(RETAINED_DAYS as u64)).unwrap();
        let (peer, rng) = (open_peer(&lake), StdRng::seed_from_u64(seed));
        Simulation { lake, peer, rng, rows: BTreeMap::new(), next_id: 0, tasks: Vec::new(), reader: None }
    }

    fn step(mut self) -> Self {
        let mut both = [self.lake.lake.clone(), self.peer.clone()];
        both.shuffle(&mut self.rng);
        let ([one, other], days_ahead) = (both, self.rng.random_range(0..2) * 2);
        match self.rng.random_range(0..100) {
            0..15 => self.write(&one),
            15..55 => self.commit(&one),
            55..70 => sweep(&one, days_ahead).unwrap(),
            70..78 => self.submit(&one),
            78..88 => std::thread::scope(|scope| {
                // Any of these may lose to another, which must cost nothing but its work.
                scope.spawn(|| sweep(&one, days_ahead));
                scope.spawn(|| sweep(&other, 0));
                for lake in [&one, &other, &one] {
                    self.write(lake);
                    let _ = lake.flush();
                }
            }),
            88..92 => {
                let view = latest(&one);
                self.reader = Some((latest(&one), look_up(&view, "k", "a").unwrap()));
            }
            92..94 => self.recreate(&one),
            _ => {
                // A commit that the catalog does not answer leaves what a kill just before that would.
                self.write(&other);
                self.lake.refuse("UPDATE", "needle_tables");
                let _ = (sweep(&one, days_ahead), other.flush());
                drop((one, other));
                return self.crash();
            }
        }
        self
    }

    fn write(&mut self, lake: &Lake) {
        let is_scattered = self.rng.random_bool(0.15);
        let mut rows = Vec::new();
        for id in self.next_id..self.next_id + if is_scattered { 30 } else { self.rng.random_range(1..6) } {
            let is_expired = is_scattered && self.rng.random_bool(0.5);
            let days = match is_expired {
                true => RETAINED_DAYS + self.rng.random_range(2..20),
                false => self.rng.random_range(0..if is_scattered { YOUNG_DAYS - 1 } else { 1 }),
            };
            let key = KEYS[self.rng.random_range(0..KEYS.len())];
            rows.push((id, (now_ms() - days * DAY_MS - self.rng.random_range(0..60_000)) * 1000, key));
            self.rows.insert(id, Row { key, is_expired });
        }
        self.next_id += rows.len() as i64;
        put(lake, &rows, CommitMode::WaitFor);
    }

    fn commit(&mut self, lake: &Lake) {
        self.write(lake);
        lake.flush().unwrap();
    }

    fn submit(&mut self, lake: &Lake) {
        let (divisor, rest) = (self.rng.random_range(2..9), self.rng.random_range(0..2));
        let start_ts = DateTime::from_timestamp_millis(now_ms() - YOUNG_DAYS * DAY_MS);
        let request = DeleteRequest { start_ts, ..request(&format!("{divisor} {rest} {}", self.next_id)) };
        let meant = self.rows.iter().filter(|(id, row)| *id % divisor == rest && !row.is_expired).map(|(id, _)| *id);
        self.tasks.push((lake.submit_delete(&tenant(), request).unwrap().task_id, meant.collect()));
        // Tasks of one millisecond have no order.
        std::thread::sleep(Duration::from_millis(1));
    }

    fn recreate(&mut self, lake: &Lake) {
        lake.drop_index(&tenant(), "orders").unwrap();
        lake.create_index(&tenant(), keeping(RETAINED_DAYS as u64)).unwrap();
        lake.shared.run_tasks(now_ms()).unwrap();
        assert!(self.tasks.drain(..).all(|(id, _)| task(lake, id).state == TaskState::Failed));
        self.rows.clear();
    }

    fn crash(self) -> Self {
        let Simulation { lake, peer, rng, rows, next_id, tasks, .. } = self;
        eventually("no task has the peer", || Arc::strong_count(&peer._workers) == 1);
        drop(peer);
        let lake = lake.restart(|_| {});
        lake.allow("needle_tables");
        Simulation { peer: open_peer(&lake), lake, rng, rows, next_id, tasks, reader: None }
    }

    fn check(&mut self) {
        while let Some(ended) = self.tasks.first().map(|(id, _)| task(&self.peer, *id))
            && matches!(ended.state, TaskState::Done | TaskState::Failed)
        {
            let removed = self.tasks.remove(0).1.iter().filter(|id| self.rows.remove(id).is_some()).count();
            assert_eq!(ended.rows_deleted, Some(removed as i64), "{ended:?}");
        }
        let mut seen = BTreeSet::new();
        // Each process has the committed rows, and those of its own WAL.
        for view in [latest(&self.lake.lake), latest(&self.peer)] {
            let scanned = sorted(in_files(&view).into_iter().chain(view.batches().flat_map(ids)).collect());
            assert!(scanned.is_sorted_by(|a, b| a < b), "a row is repeated");
            assert!(scanned.iter().all(|id| self.rows.contains_key(id)), "a row is back");
            for key in KEYS {
                let with_key: Vec<_> = scanned.iter().copied().filter(|id| self.rows[id].key == key).collect();
                assert_eq!(look_up(&view, "k", key).unwrap(), with_key);
            }
            seen.extend(scanned);
        }
        self.rows.retain(|id, row| !row.is_expired || seen.contains(id));
        assert!(seen.iter().eq(self.rows.keys()), "a row is lost");
        if let Some((view, expected)) = &self.reader {
            assert!(look_up(view, "k", "a").ok().is_none_or(|found| found == *expected));
        }
    }

    fn finish(mut self) {
        self.lake.lake.flush().and_then(|()| self.peer.flush()).unwrap();
        self = self.crash_at_rest();
        self.lake.lake.sweep().unwrap();
        self.lake.age();
        self.check();
        assert!(self.tasks.is_empty() && self.rows.values().all(|row| !row.is_expired));
        self.lake.assert_no_spare_files();
    }

    /// Ends the work that the processes do unasked.
    fn crash_at_rest(self) -> Self {
        self.lake.refuse("UPDATE", "needle_tables");
        self.crash()
    }
}

#[test]
fn no_row_is_lost_repeated_or_brought_back() {
    let seeds = std::env::var("NEEDLE_SIMULATION_SEEDS").unwrap_or("0..2".into());
    let (first, end) = seeds.split_once("..").unwrap();
    for seed in first.parse::<u64>().unwrap()..end.parse().unwrap() {
        println!("seed {seed}");
        let mut simulation = Simulation::new(seed);
        for _ in 0..STEPS {
            simulation = simulation.step();
            simulation.check();
        }
        simulation.finish();
    }
}
