//! A request's limits, admission and the memory pool.

use super::*;

#[test]
fn each_format_says_when_the_row_cap_cut_it_short() {
    let scratch = scratch_with(&[("SIGLAKE_QUERY_MAX_ROWS", "20000")]);
    let lake = Lake::with_logs(&scratch);
    let ask = |query: &str, format: &str, cap: u64| {
        let limits = json!({"max_rows_returned": cap});
        lake.try_sql("", json!({"query": query, "format": format, "row_format": "objects", "limits": limits}))
    };
    let ids = Vec::from_iter((0..50).map(|id| json!({"id": id})));
    let reply = ask(BY_ID, "records", 50);
    assert_eq!(reply.status, 413);
    assert_has(&reply.json(), json!({"rows": ids, "row_count": 50, "truncated": true, "max_rows": 50}));
    let trailer = json!({"_meta": "truncated", "row_count": 50, "max_rows": 50});
    assert_eq!(lines(&ask(BY_ID, "ndjson", 50)), [&ids[..], &[trailer]].concat());
    assert_eq!(refused(&ask(BY_ID, "arrow", 50), 413)["max_rows"], 50);

    let whole = &format!("{BY_ID} LIMIT 50");
    assert_eq!(ask(whole, "records", 50).ok()["rows"], json!(ids));
    assert_eq!([lines(&ask(whole, "ndjson", 50)), arrow_rows(&ask(whole, "arrow", 50))], [&ids[..]; 2]);
    let clamped = ask("SELECT * FROM range(1000000000000)", "records", u64::MAX).json();
    assert_has(&clamped, json!({"row_count": 20000, "max_rows": 20000}));
}

#[test]
fn each_limit_refuses_with_its_own_status_and_is_counted() {
    let scratch = scratch_with(&[]);
    let lake = Lake::with_logs(&scratch);
    let scan = "SELECT id FROM logs WHERE host LIKE '%1'";
    let ask = |query: &str, limits: Value| lake.try_sql("", json!({"query": query, "limits": limits}));
    for (route, priority) in [("", "interactive"), ("", "batch"), ("/local", "interactive"), ("/explain", "batch")] {
        let reply = lake.try_sql(route, json!({"query": "SELEC", "priority": priority, "limits": {"max_rows": 5}}));
        assert_eq!((reply.status, &*reply.headers["content-type"]), (422, "text/plain; charset=utf-8"));
        assert_mentions(reply.text(), &["\"max_rows\""]);
    }
    let body = refused(&ask(scan, json!({"max_rows_scanned": 10})), 413);
    assert!(
        body["cost"].is_object() && body["stats"]["rows_scanned"].as_u64() > Some(10) && body.get("rows").is_none()
    );
    assert!(refused(&ask(scan, json!({"max_bytes_scanned": 1})), 400)["cost"].is_object());
    assert_eq!(ask(&format!("{scan} LIMIT 3"), json!({"max_bytes_scanned": 1})).ok()["row_count"], 3);
    refused(&ask(ENDLESS, json!({"timeout_seconds": 0.2, "circuit_breakers": false})), 504);
    let breakers = ["midflight_rows_scanned", "preflight_bytes", "timeout", "admission", "pool_exhausted"];
    assert_eq!(breakers.map(|breaker| lake.trips(breaker)), [1.0, 1.0, 1.0, 0.0, 0.0]);
}

#[test]
fn ndjson_that_has_begun_names_the_limit_that_ended_it() {
    let scratch = scratch_with(&[("NEEDLE_QUERY_MEMORY_POOL_BYTES", "8MiB")]);
    let lake = Lake::with_logs(&scratch);
    let last = |step: &str, limits: Value| {
        let query = format!("WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL {step}) SELECT i FROM n");
        let mut lines = lines(&lake.try_sql("", json!({"query": query, "format": "ndjson", "limits": limits})));
        let last = lines.pop().unwrap();
        assert!(!lines.is_empty() && lines.iter().all(|line| line["i"].is_i64()));
        last
    };
    let late = last("SELECT i + 1 FROM n", json!({"timeout_seconds": 2}));
    assert_has(&late, json!({"_meta": "error", "code": 504}));
    assert!(late.get("retry_after_secs").is_none());
    let scanned = last("SELECT id FROM n, logs", json!({"max_rows_scanned": 50}));
    assert_has(&scanned, json!({"_meta": "midflight_rows_scanned_exceeded", "max_rows_scanned": 50}));
    assert!(scanned["rows_scanned"].as_u64() > Some(50));
    let large = last("SELECT cardinality(array_agg(value)) FROM n, range(100000000)", json!({}));
    assert_has(&large, json!({"_meta": "error", "code": 503, "retry_after_secs": 5}));
}

#[test]
fn f22_a_client_that_hangs_up_frees_its_share_its_memory_and_its_cores() {
    let settings = [("SIGLAKE_QUERY_ADMISSION_BUDGET_BYTES", "16"), ("SIGLAKE_QUERY_ADMISSION_MAX_SHARE_DIVISOR", "1")];
    let scratch = scratch_with(&[&settings[..], &[("SIGLAKE_QUERY_ADMISSION_WAIT_MS", "50")]].concat());
    let lake = Lake::with_logs(&scratch);
    let joined = "FROM logs a, logs b, range(1000000000000) c";
    let requests = [
        json!({"query": format!("SELECT sum(a.id * b.id % (c.value + 1)) {joined}")}),
        json!({"query": format!("SELECT a.id, b.id, c.value {joined}"), "format": "ndjson"}),
    ];
    let small = || lake.try_sql("", json!({"query": "SELECT sum(id) FROM logs"}));
    small().ok();
    for mut request in requests {
        request["limits"] = json!({"timeout_seconds": 300});
        let client = lake.begin_sql(request);
        eventually("the query holds memory", || lake.reserved_bytes() > 0);
        refused(&small(), 429);
        assert_eq!(lake.find("logs", "7")["rows"][0]["id"], 7);
        drop(client);
        eventually("its memory is free", || lake.reserved_bytes() == 0);
        #[cfg(target_os = "linux")]
        lake.await_rest();
        small().ok();
    }
    assert_eq!(lake.trips("admission"), 2.0);
}

#[test]
fn a_client_that_stops_reading_holds_nothing_past_the_deadline() {
    let scratch = scratch_with(&[]);
    let lake = Lake::with_logs(&scratch);
    let query = "SELECT repeat(host, 10) AS wide FROM logs, range(1000000000000)";
    let client = lake.begin_sql(json!({"query": query, "format": "ndjson", "limits": {"timeout_seconds": 3}}));
    let is_joining = || lake.query.get("/debug/memory-pool").text().contains("Join");
    eventually("the query runs", is_joining);
    eventually("the query has ended", || !is_joining());
    assert_has(lines(&read_reply(client).unwrap()).last().unwrap(), json!({"_meta": "error", "code": 504}));
}

#[test]
fn a_query_too_large_for_the_pool_spills_and_one_too_large_for_the_spill_cap_is_refused() {
    let scratch = scratch_with(&[("NEEDLE_QUERY_MEMORY_POOL_BYTES", "16MiB"), ("NEEDLE_QUERY_SPILL_BYTES", "48MiB")]);
    let lake = Lake::start(&scratch);
    let sort = |rows: u64| {
        let rows = format!("SELECT value, concat('{}', value) AS wide FROM range({rows})", "x".repeat(200));
        let query = format!(
            "SELECT sum(n), max(wide) IS NULL FROM (SELECT wide, row_number() OVER (ORDER BY value % 7) n FROM ({rows}))"
        );
        lake.try_sql("", json!({"query": query}))
    };
    assert_eq!(refused(&sort(100_000_000), 503)["code"], 503);
    assert_eq!(lake.trips("pool_exhausted"), 1.0);
    eventually("the pool is empty", || lake.reserved_bytes() == 0);
    let body = sort(100_000).ok();
    assert_eq!(body["rows"], json!([[5_000_050_000_u64, false]]));
    assert!(body["stats"]["spill_bytes"].as_u64() > Some(0), "{body}");

    let wide = lake.try_sql("", json!({"query": "SELECT repeat(CAST(value AS TEXT), 100) FROM range(1000000)"}));
    assert_eq!((refused(&wide, 503)["code"].as_u64(), &*wide.headers["retry-after"]), (Some(503), "5"));
}

#[test]
fn the_pool_report_names_operators_and_no_sql() {
    let scratch = scratch_with(&[("NEEDLE_QUERY_MEMORY_POOL_BYTES", "64MiB")]);
    let lake = Lake::start(&scratch);
    let _client = lake.begin_sql(
        json!({"query": "SELECT sum(value + 31337) AS secret FROM range(1000000000000) GROUP BY value % 9"}),
    );
    let report = || lake.query.get("/debug/memory-pool").ok();
    eventually("the query runs", || report()["top_consumers"].as_str().unwrap().contains("Aggregate"));
    let report = report();
    assert!(report["limit_bytes"] == 64 << 20 && !report.to_string().contains(['(', '+']), "{report}");

    let scratch = scratch_with(&[("NEEDLE_QUERY_MEMORY_POOL_BYTES", "0")]);
    let unbounded = Lake::start(&scratch).query.get("/debug/memory-pool").ok();
    assert_eq!(unbounded, json!({"limit_bytes": null, "reserved_bytes": null, "top_consumers": null}));
}

#[test]
fn a_join_with_no_equality_that_outgrows_the_pool_is_refused() {
    let scratch = scratch_with(&[("NEEDLE_QUERY_MEMORY_POOL_BYTES", "3MiB")]);
    let lake = Lake::start(&scratch);
    let join = |rows: u64| {
        let right = format!("SELECT value FROM range({}) WHERE value % 1000000 = 3", 8 * rows);
        let both = format!("SELECT max(value) AS value FROM ({right}) UNION ALL SELECT value FROM ({right})");
        let query = format!("SELECT count(*) FROM range({rows}) a LEFT JOIN ({both}) b ON a.value + b.value < 0");
        lake.try_sql("", json!({"query": query}))
    };
    assert_eq!(join(1000).ok()["rows"], json!([[1000]]));
    refused(&join(500_000), 503);
    // Each step of a recursion may run that side anew.
    let step = "SELECT i + 1 FROM range(2) r JOIN n ON r.value + i < 4 AND r.value * 2 < 1";
    assert_eq!(
        lake.sql(&format!("WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL {step}) SELECT max(i) FROM n")),
        json!([[4]])
    );
}
