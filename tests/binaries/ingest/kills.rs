//! Writers in every commit mode, and a process that is killed or stopped under them.
//!
//! `NEEDLE_TEST_KILLS=200 cargo test --test binaries every_acknowledged_row` is the long run.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::*;

const TABLES: [&str; 2] = ["orders", "refunds"];
const MODES: [&str; 5] = ["wait_for", "wait_for", "wait_for", "auto", "force"];
const ROWS: i64 = 8;
const MOST_REQUESTS: i64 = 2000;

/// One round's requests. Each has [`ROWS`] rows for each table, under the round's key.
#[derive(Default)]
struct Round {
    key: String,
    acknowledged: BTreeSet<i64>,
    /// Sent, and never answered.
    in_doubt: BTreeSet<i64>,
}

impl Round {
    /// Writes until the lake is gone. `end` makes it go, once this many requests are acknowledged.
    fn run(key: String, port: Port, acknowledgements: usize, end: impl FnOnce()) -> Round {
        let (mut round, count) = (Round { key, ..Round::default() }, AtomicUsize::new(0));
        let outcomes: Vec<_> = thread::scope(|scope| {
            let (key, count) = (&round.key, &count);
            let writers: Vec<_> = (0..MODES.len()).map(|id| scope.spawn(move || write(port, key, id, count))).collect();
            let started = Instant::now();
            while count.load(Relaxed) < acknowledgements && started.elapsed() < PATIENCE {
                thread::sleep(Duration::from_millis(1));
            }
            end();
            writers.into_iter().flat_map(|writer| writer.join().unwrap()).collect()
        });
        for (request, status) in outcomes {
            match status {
                Some(200) => round.acknowledged.insert(request),
                None => round.in_doubt.insert(request),
                Some(503) => continue,
                Some(status) => panic!("request {request} got {status}"),
            };
        }
        assert!(round.acknowledged.len() >= acknowledgements, "the lake stopped taking writes");
        round
    }

    /// Every acknowledged row is there once, no refused one is, and the others are whole requests.
    /// What has been seen once must stay, and what has not must never appear.
    fn check(&mut self, lake: &Lake) {
        let found = TABLES.map(|table| lake.numbers(table, &self.key));
        let in_doubt = std::mem::take(&mut self.in_doubt).into_iter();
        self.acknowledged.extend(in_doubt.filter(|request| found[0].binary_search(&(request * ROWS)).is_ok()));
        let expected: Vec<_> = self.acknowledged.iter().flat_map(|request| rows_of(*request)).collect();
        assert_eq!(found, [expected.clone(), expected], "{}", self.key);
    }
}

fn rows_of(request: i64) -> std::ops::Range<i64> {
    request * ROWS..(request + 1) * ROWS
}

fn write(port: Port, key: &str, writer: usize, acknowledged: &AtomicUsize) -> Vec<(i64, Option<u16>)> {
    let mut outcomes = Vec::new();
    for request in (0..MOST_REQUESTS).map(|count| writer as i64 * MOST_REQUESTS + count) {
        let rows = orders(key, rows_of(request));
        let body = TABLES.map(|table| rows.replace("{}", &json!({"_index": table}).to_string())).concat();
        let reply = port.try_send(&format!("POST /_bulk?commit={}", MODES[writer]), &[], body);
        outcomes.push((request, reply.as_ref().map(|reply| reply.status)));
        match reply {
            Some(reply) if reply.status == 200 => {
                assert_eq!(reply.json()["errors"], false, "{}", reply.text());
                acknowledged.fetch_add(1, Relaxed);
            }
            Some(_) => thread::sleep(Duration::from_millis(5)),
            None => break,
        }
    }
    outcomes
}

/// A buffer so small that commits and refusals are part of every round.
fn busy_lake() -> (Scratch, Lake) {
    let scratch = scratch_with(&[("NEEDLE_COMMIT_SECS", "1"), ("NEEDLE_WAL_BUFFER_BYTES", "262144")]);
    let lake = Lake::start(&scratch);
    TABLES.iter().for_each(|table| lake.create(table));
    (scratch, lake)
}

#[test]
fn f12_every_acknowledged_row_is_found_exactly_once_after_kills() {
    let kills = std::env::var("NEEDLE_TEST_KILLS").map_or(8, |kills| kills.parse().unwrap());
    let (scratch, mut lake) = busy_lake();
    let (mut random, mut rounds) = (SmallRng::seed_from_u64(1), Vec::new());
    let mut start_up = Duration::ZERO;
    for kill in 0..kills {
        let mut round = Round::run(format!("round-{kill}"), lake.ingest, random.random_range(1..150), || drop(lake));
        if kill % 3 == 2 {
            let _recovering = Running::start(lake_command(&scratch, ""));
            thread::sleep(start_up.mul_f64(random.random()));
        }
        let started = Instant::now();
        lake = Lake::start(&scratch);
        start_up = started.elapsed();
        round.check(&lake);
        rounds.push(round);
    }
    for table in TABLES {
        lake.ingest.send(&format!("POST /{table}/_bulk?commit=force"), &[], orders("last", [0])).ok();
        assert_eq!(lake.status(table)["wal_rows"], 0);
    }
    let lake = lake.crash_and_restart(&scratch);
    rounds.iter_mut().for_each(|round| round.check(&lake));
    let requests: usize = rounds.iter().map(|round| round.acknowledged.len()).sum();
    println!("{kills} kills under load, {} more at start-up, {requests} requests stored", kills / 3);
}

#[test]
fn f23_sigterm_under_load_exits_cleanly_and_keeps_every_acknowledged_row() {
    let (scratch, mut lake) = busy_lake();
    let mut round = Round::run("stopped".into(), lake.ingest, 50, || {
        lake.process.terminate();
        assert!(lake.process.wait().success());
    });
    let lake = Lake::start(&scratch);
    assert!(!lake.process.log().contains("torn"), "{}", lake.process.log());
    round.check(&lake);
}
