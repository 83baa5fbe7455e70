//! Workers that die, hang or refuse. None of that may give fewer rows.

use std::io::Write;
use std::thread;

use super::*;

/// Holds memory on each worker, and takes hours.
const ENDLESS: &str = "SELECT count(*) FROM orders a, orders b, orders c, orders d WHERE a.n + b.n + c.n + d.n = -1";

fn signal(worker: &Worker, signal: i32) {
    // SAFETY: `kill` touches no memory, and the id is still our child's, since nothing has reaped it.
    assert_eq!(unsafe { libc::kill(worker.process.id() as i32, signal) }, 0);
}

/// Sends a query whose answer nobody reads.
fn begin(port: Port, route: &str, query: &str) -> TcpStream {
    let (mut stream, body) = (port.connect(), json!({"query": query}).to_string());
    let head = format!("POST /api/v1/sql{route} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: {}", body.len());
    write!(stream, "{head}\r\n\r\n{body}").unwrap();
    stream
}

fn await_busy(workers: &[Worker]) {
    eventually("the workers are busy", || workers.iter().all(|worker| worker.reserved_bytes() > 0));
}

fn await_idle(workers: &[Worker]) {
    eventually("the workers have let go", || workers.iter().all(|worker| worker.reserved_bytes() == 0));
}

#[test]
fn a_worker_killed_mid_query_is_an_error_and_is_used_again_once_restarted() {
    let scratch = shared_scratch();
    let (lake, workers) = cluster::<2>(&scratch, "");
    let port = lake.query;
    let running = thread::spawn(move || port.spread(ENDLESS));
    await_busy(&workers);
    let [victim, survivor] = workers;
    let Port(freed) = victim.query;
    drop(victim);
    let error = refused(running.join().unwrap(), 500);
    assert!(!error.to_string().contains("127.0.0.1"), "{error}");
    // The survivor reads from the victim too, and may be the first to miss it.
    let logs = || lake.process.log() + &survivor.process.log();
    eventually("a log names the victim", || logs().contains(&format!(":{freed}/ failed")));
    await_idle(std::slice::from_ref(&survivor));
    refused(port.spread(SUM), 500);
    assert_eq!(port.post_sql("", json!({"query": SUM})).ok()["rows"], sum_to(3000));

    let restarted = Worker::run(Worker::command(&scratch, "worker-0", freed, ""));
    assert_eq!(port.spread(SUM).ok()["rows"], sum_to(3000));
    assert_eq!(restarted.query.pins("pinned"), 1);
}

#[test]
fn a_stopped_worker_ends_the_query_at_its_deadline() {
    let scratch = shared_scratch();
    let (lake, workers) = cluster::<2>(&scratch, "");
    signal(&workers[0], libc::SIGSTOP);
    refused(lake.query.post_sql("/distributed", json!({"query": SUM, "limits": {"timeout_seconds": 1}})), 504);
    signal(&workers[0], libc::SIGCONT);
    assert_eq!(lake.query.spread(SUM).ok()["rows"], sum_to(3000));
}

#[test]
fn workers_stop_when_the_client_hangs_up_and_at_the_deadline_of_a_stopped_coordinator() {
    let scratch = shared_scratch();
    let (lake, workers) = cluster::<2>(&scratch, "");
    let client = begin(lake.query, "/distributed", ENDLESS);
    await_busy(&workers);
    drop(client);
    await_idle(&workers);

    let stopped = Worker::start(&scratch, "stopped", &format!("--query-peers {},{}", workers[0].url, workers[1].url));
    let (port, body) = (stopped.query, json!({"query": ENDLESS, "limits": {"timeout_seconds": 4}}));
    let running = thread::spawn(move || port.post_sql("/distributed", body));
    await_busy(&workers);
    signal(&stopped, libc::SIGSTOP);
    await_idle(&workers);
    signal(&stopped, libc::SIGCONT);
    refused(running.join().unwrap(), 504);
}

#[test]
fn a_workers_refusal_reaches_the_client_as_it_is() {
    let mut scratch = shared_scratch();
    let settings = [
        ("SIGLAKE_QUERY_ADMISSION_MAX_SHARE_DIVISOR", "1"),
        ("SIGLAKE_QUERY_ADMISSION_BUDGET_BYTES", "1"),
        ("SIGLAKE_QUERY_ADMISSION_WAIT_MS", "1000"),
        ("NEEDLE_QUERY_MEMORY_POOL_BYTES", "20000000"),
    ];
    scratch.env.extend(settings.map(|(name, value)| (name, value.into())));
    let (lake, workers) = cluster::<2>(&scratch, "");

    let error = refused(lake.query.spread("SELECT k, sum(1 / (n - 2000)) FROM orders GROUP BY k"), 400);
    assert_mentions(error["error"].as_str().unwrap(), &["zero"]);
    for total in ["max(n * 9000000000000000000)", "sum(n + 9000000000000000000)"] {
        let error = refused(lake.query.spread(&format!("SELECT k, {total} FROM orders GROUP BY k")), 400);
        assert_mentions(error["error"].as_str().unwrap(), &["overflow"]);
    }
    let limited =
        |rows| lake.query.post_sql("/distributed", json!({"query": SUM, "limits": {"max_rows_scanned": rows}}));
    for (rows, who) in [(100, "each worker"), (2999, "their sum")] {
        let error = refused(limited(rows), 413);
        assert!(error["cost"].is_object() && error["stats"].is_object(), "{who}");
    }
    assert_eq!(limited(3000).ok()["rows"], sum_to(3000));
    let greedy = "SELECT length(string_agg(repeat(k, 50000), '')) FROM orders GROUP BY n % 2";
    refused(lake.query.spread(greedy), 503);
    await_idle(&workers);

    let client = begin(workers[0].query, "/local", ENDLESS);
    await_busy(&workers[..1]);
    refused(lake.query.spread(SUM), 429);
    drop(client);
    eventually("the worker has room", || lake.query.spread(SUM).status == 200);
}

#[test]
fn a_damaged_file_on_a_worker_is_an_error_that_names_no_path() {
    let scratch = shared_scratch();
    let (lake, _workers) = cluster::<2>(&scratch, "");
    let is_data =
        |file: &PathBuf| file.to_string_lossy().contains("/orders-") && file.extension() == Some("parquet".as_ref());
    let file = files_under(&scratch.path("lake")).into_iter().find(is_data).unwrap();
    std::fs::write(&file, vec![7; file.metadata().unwrap().len() as usize]).unwrap();
    assert!(!refused(lake.query.spread(SUM), 500).to_string().contains("parquet"));
}
