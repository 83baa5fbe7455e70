//! Several processes that share a lake and a SQLite catalog, and run SQL together.

mod answers;
mod faults;
mod peers;
mod pins;

use std::ops::Range;

use super::*;

const PEER: &str = "Authorization: Bearer peer-secret";
const SUM: &str = "SELECT count(*), sum(n) FROM orders";

/// No result is cached, and no file is rewritten, so every query reads what the test wrote.
fn shared_scratch() -> Scratch {
    scratch_with(&[
        ("SIGLAKE_QUERY_RESULT_CACHE", "off"),
        ("NEEDLE_SWEEP_SECS", "3600"),
        ("NEEDLE_PEER_TOKEN", "peer-secret"),
    ])
}

/// The flags of the process that has the data folder `name`.
fn member(scratch: &Scratch, name: &str) -> String {
    format!("--lake-catalog sqlite://{} --data-dir {name}", scratch.path("catalog.sqlite").display())
}

/// A process with the query role alone.
struct Worker {
    process: Running,
    url: String,
    query: Port,
}

impl Worker {
    fn start(scratch: &Scratch, name: &str, flags: &str) -> Worker {
        Worker::run(Worker::command(scratch, name, 0, flags))
    }

    fn command(scratch: &Scratch, name: &str, port: u16, flags: &str) -> Command {
        let binds = format!("--bind 127.0.0.1:0 --query-bind 127.0.0.1:{port}");
        scratch.needled(&format!("--lake lake --roles query {binds} {} {flags}", member(scratch, name)))
    }

    fn run(command: Command) -> Worker {
        let (mut process, mut url) = (Running::start(command), None);
        eventually("the worker listens", || {
            assert!(!process.has_ended(), "the worker ended");
            let log = process.log();
            url =
                log.split_once("query port: listening on ").and_then(|(_, rest)| Some(rest.split_once('\n')?.0.into()));
            url.is_some()
        });
        let url: String = url.unwrap();
        Worker { process, query: Port(url.rsplit(':').next().unwrap().parse().unwrap()), url }
    }

    fn reserved_bytes(&self) -> u64 {
        self.query.get("/debug/memory-pool").ok()["reserved_bytes"].as_u64().unwrap()
    }
}

/// A process with every role that spreads its queries over `workers`.
fn coordinator(scratch: &Scratch, workers: &[Worker], flags: &str) -> Lake {
    let peers: Vec<_> = workers.iter().map(|worker| worker.url.as_str()).collect();
    let flags = format!("{} --query-peers {} {flags}", member(scratch, "coordinator"), peers.join(","));
    Lake::run(lake_command(scratch, &flags))
}

/// A coordinator whose `orders` holds the numbers up to 3,000, in six files, and its `N` workers.
fn cluster<const N: usize>(scratch: &Scratch, worker_flags: &str) -> (Lake, [Worker; N]) {
    let workers = std::array::from_fn(|index| Worker::start(scratch, &format!("worker-{index}"), worker_flags));
    let lake = coordinator(scratch, &workers, "");
    lake.create("orders");
    (0..6).for_each(|file| write(&lake, "force", file * 500..(file + 1) * 500));
    (lake, workers)
}

/// Rows with seven keys, or none.
fn write(lake: &Lake, commit: &str, ns: Range<i64>) {
    let rows = ns.map(|n| json!({"at": T0 + n, "k": (n % 11 != 0).then(|| format!("k{}", n % 7)), "n": n}));
    assert_eq!(
        lake.ingest.send(&format!("POST /orders/_bulk?commit={commit}"), &[], bulk_body(rows)).ok()["errors"],
        false
    );
}

/// What [`SUM`] gives for the numbers up to `end`.
fn sum_to(end: i64) -> Value {
    json!([[end, end * (end - 1) / 2]])
}

impl Port {
    fn post_sql(self, route: &str, body: Value) -> Reply {
        self.send(&format!("POST /api/v1/sql{route}"), &[JSON], body.to_string())
    }

    fn spread(self, query: &str) -> Reply {
        self.post_sql("/distributed", json!({"query": query}))
    }

    fn pins(self, outcome: &str) -> u64 {
        let (metrics, series) =
            (self.get("/metrics"), format!("siglake_query_shard_pin_total{{outcome=\"{outcome}\"}} "));
        metrics.text().lines().find_map(|line| line.strip_prefix(&series)?.parse().ok()).unwrap()
    }
}

/// The body of a refusal with this status, which must have no rows.
#[track_caller]
fn refused(reply: Reply, status: u16) -> Value {
    assert_eq!(reply.status, status, "{}", reply.text());
    assert_eq!(reply.headers.contains_key("retry-after"), matches!(status, 429 | 503));
    assert!(reply.json().get("rows").is_none());
    reply.json()
}
