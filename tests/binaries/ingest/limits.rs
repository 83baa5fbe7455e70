//! Clients that send too much, too slowly, or not to the end.

use std::io::Write;

use super::*;

fn head(length: usize) -> String {
    format!("POST /orders/_bulk HTTP/1.1\r\nHost: needle\r\nContent-Length: {length}\r\n\r\n")
}

#[test]
fn f20_a_body_that_stops_arriving_is_cut_off_and_stores_nothing() {
    let scratch = scratch_with(&[]);
    let lake = Lake::run(lake_command(&scratch, "--client-timeout-secs 1"));
    lake.create("orders");
    let (mut slow, body) = (lake.ingest.connect(), orders("a", [1]));
    slow.write_all((head(body.len() + 1) + &body).as_bytes()).unwrap();
    let silent = lake.grpc.connect();
    assert!((400..500).contains(&read_reply(slow).unwrap().status));
    assert!(read_reply(silent).is_none());
    lake.store("wait_for", [2]);
    assert_eq!(lake.stored(), [2]);
}

#[test]
fn f20_connections_past_the_cap_get_503_and_ingest_recovers() {
    let scratch = scratch_with(&[]);
    let lake = Lake::run(lake_command(&scratch, "--max-connections 4"));
    lake.create("orders");
    let kept = [(); 4].map(|()| lake.ingest.connect());
    assert_retryable(&lake.ingest.send("POST /orders/_bulk", &[], orders("a", [1])), 503);
    drop(kept);
    eventually("there is room", || lake.ingest.send("POST /orders/_bulk", &[], orders("a", [2])).status == 200);
    assert_eq!(lake.stored(), [2]);
}

#[test]
fn f21_a_gzip_bomb_is_refused_in_bounded_memory() {
    let scratch = scratch_with(&[]);
    let lake = Lake::start(&scratch);
    let gibibyte = gzip(vec![b'\n'; 1 << 20]).repeat(1024);
    for route in ["POST /events/_bulk", "POST /events/_doc", "POST /v1/logs", "POST /v1/traces"] {
        assert_eq!(lake.ingest.send(route, &["Content-Encoding: gzip"], &gibibyte).status, 413, "{route}");
    }
    assert_eq!(lake.metric("needle_wal_appends_total"), 0.0);
    #[cfg(target_os = "linux")]
    {
        let status = std::fs::read_to_string(format!("/proc/{}/status", lake.process.id())).unwrap();
        let peak_kib = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap();
        assert!(peak_kib.parse::<u64>().unwrap() < 400 << 10, "{peak_kib}");
    }
}

#[test]
fn f21_deep_nesting_is_refused_in_every_encoding() {
    const DEPTH: usize = 50_000;
    let scratch = scratch_with(&[]);
    let lake = Lake::start(&scratch);
    let nest = |open: &str, close: &str| open.repeat(DEPTH) + "{}" + &close.repeat(DEPTH);
    let document = format!("{{\"index\":{{}}}}\n{}\n", nest(r#"{"a":["#, "]}"));
    assert_eq!(lake.ingest.send("POST /events/_bulk", &[], document).ok()["items"][0]["index"]["status"], 400);

    let json = logs(json!([{"body": "@"}])).to_string().replace(r#""@""#, &nest(r#"{"arrayValue":{"values":["#, "]}}"));
    assert_eq!(lake.ingest.send("POST /v1/logs", &[JSON], json).status, 400);

    // From the inside out, and so written backwards: arrays of values, then the way to a record's body.
    let mut protobuf = Vec::new();
    for field in [5, 1].repeat(DEPTH).into_iter().chain([5, 5, 2, 2, 1]) {
        let mut prefix = vec![field << 3 | 2];
        prost::encode_length_delimiter(protobuf.len(), &mut prefix).unwrap();
        protobuf.extend(prefix.iter().rev());
    }
    protobuf.reverse();
    assert_eq!(lake.ingest.send("POST /v1/logs", &[PROTOBUF], protobuf).status, 400);
    assert_eq!(lake.metric("needle_wal_appends_total"), 0.0);
}

#[test]
fn f22_a_client_that_hangs_up_leaves_its_rows_whole_or_absent() {
    let scratch = scratch_with(&[]);
    let lake = Lake::with_orders(&scratch);
    let hang_up = |key: &str, unsent: usize, after_micros: u64| {
        let body = orders(key, 0..100);
        let mut stream = lake.ingest.connect();
        stream.write_all((head(body.len() + unsent) + &body).as_bytes()).unwrap();
        std::thread::sleep(std::time::Duration::from_micros(after_micros));
    };
    hang_up("cut", 1, 0);
    let keys: Vec<_> = (0..30).map(|key| key.to_string()).collect();
    keys.iter().zip(0..).for_each(|(key, wait)| hang_up(key, 0, wait * 200));
    let idle = || lake.metric("needled_requests_in_flight{listener=\"ingest\"}") == 0.0;
    eventually("nothing is in flight", || idle() && lake.metric("needled_inflight_bytes") == 0.0);

    lake.store("force", [1]);
    let counts = |lake: &Lake| Vec::from_iter(keys.iter().map(|key| lake.numbers("orders", key).len()));
    let seen = counts(&lake);
    assert!(seen.iter().all(|rows| [0, 100].contains(rows)), "{seen:?}");
    let lake = lake.crash_and_restart(&scratch);
    assert_eq!((counts(&lake), lake.numbers("orders", "cut")), (seen, vec![]));
}

#[test]
fn while_commits_fail_a_full_buffer_answers_503_and_loses_nothing() {
    let scratch = scratch_with(&[("NEEDLE_WAL_BUFFER_BYTES", "2000")]);
    let lake = Lake::with_orders(&scratch);
    let (table, aside) = (PathBuf::from(lake.status("orders")["location"].as_str().unwrap()), scratch.path("aside"));
    std::fs::rename(&table, &aside).unwrap();
    std::fs::write(&table, "in the way").unwrap();
    lake.store("wait_for", 0..200);
    let send = |n| lake.ingest.send("POST /orders/_bulk", &[], orders("a", [n]));
    assert_retryable(&send(-1), 503);
    assert_eq!(lake.stored(), Vec::from_iter(0..200));

    std::fs::remove_file(&table).unwrap();
    std::fs::rename(aside, table).unwrap();
    eventually("writes are taken again", || send(200).status == 200);
    assert_eq!(lake.crash_and_restart(&scratch).stored(), Vec::from_iter(0..=200));
}

#[test]
fn a_refused_write_makes_no_index_and_takes_no_tenants_place() {
    let scratch = scratch_with(&[("NEEDLE_WAL_BUFFER_BYTES", "100000")]);
    let lake = Lake::run(lake_command(&scratch, "--auto-create --trust-scope-header --max-tenants 2"));
    let send = |tenant: &str, body: &str| {
        lake.ingest.send("POST /new/_doc", &[&format!("X-Scope-OrgID: {tenant}")], body).status
    };
    assert_eq!([send("default", "{"), send("a", "{"), send("b", "{}")], [400, 400, 201]);

    // Each record repeats its resource.
    let mut export = logs(json!(vec![json!({}); 200]));
    let attribute = json!({"key": "large", "value": {"stringValue": "x".repeat(1 << 20)}});
    export["resourceLogs"][0]["resource"] = json!({"attributes": [attribute]});
    assert_eq!(lake.ingest.send("POST /v1/logs", &[JSON, "X-Siglake-Index: new"], export.to_string()).status, 413);

    lake.create("orders");
    let table = PathBuf::from(lake.status("orders")["location"].as_str().unwrap());
    std::fs::write(table.join("data"), "in the way").unwrap();
    lake.store("wait_for", 0..10_000);
    assert_eq!([send("default", "{}"), send("c", "{}")], [503, 503]);
    assert_eq!(lake.query.get("/api/v1/indexes/new").status, 404);
    std::fs::remove_file(table.join("data")).unwrap();
    eventually("the last place is given", || send("d", "{}") == 201);
    assert_eq!([send("a", "{}"), send("c", "{}")], [403, 403]);
}
