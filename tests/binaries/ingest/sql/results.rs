//! Answers, in each format.

use super::*;

#[test]
fn s1_counts_are_exact_while_rows_move_from_the_wal_to_the_lake() {
    let scratch = scratch_with(&[("NEEDLE_SWEEP_SECS", "0.2")]);
    let lake = Lake::start(&scratch);
    lake.create_timed("logs", &[("id", "long"), ("host", "text")]);
    let counts = || lake.sql("SELECT count(*), count(DISTINCT id) FROM logs")[0].clone();
    std::thread::scope(|scope| {
        let writer =
            scope.spawn(|| (1..=500).for_each(|id| lake.write_logs(if id % 25 == 0 { "force" } else { "auto" }, [id])));
        let mut last = 0;
        while !writer.is_finished() {
            let counts = counts();
            assert!(counts[0] == counts[1] && counts[0].as_i64().unwrap() >= last, "{counts} after {last}");
            last = counts[0].as_i64().unwrap();
        }
    });
    assert_eq!(counts(), json!([500, 500]));
}

#[test]
fn records_have_their_columns_cost_and_statistics() {
    let scratch = scratch_with(&[]);
    let lake = Lake::with_logs(&scratch);
    let query = "SELECT timestamp, host FROM logs WHERE id = 0";
    let body = lake.try_sql("", json!({"query": query, "unknown": 1, "format": null})).ok();
    let expected =
        json!({"columns": ["timestamp", "host"], "row_count": 1, "rows": [["2026-01-01T00:00:00Z", "web-0"]]});
    assert_has(&body, expected);
    assert_has(&body["stats"], json!({"served_by": "key_index", "scan": null, "spill_bytes": 0}));
    assert!(body.get("truncated").is_none() && body.get("max_rows").is_none());
    assert!(body["cost"]["estimated_bytes_scanned"].is_u64());
    for phase in ["plan_micros", "buffer_delta_micros", "collect_micros", "render_micros"] {
        assert!(body["stats"]["phases"][phase].is_u64(), "{phase}");
    }
    let scanned = lake.try_sql("/local", json!({"query": "SELECT id FROM logs WHERE host LIKE '%1'"})).ok();
    assert_has(&scanned, json!({"row_count": 100, "stats": {"served_by": "scan", "scan": {"files_read": 2}}}));

    let pair = "SELECT a.id, b.id FROM logs a JOIN logs b ON b.id = a.id + 1 WHERE a.id = 7";
    assert_has(&lake.try_sql("", json!({"query": pair})).ok(), json!({"columns": ["id", "id"], "rows": [[7, 8]]}));
    let objects = lake.try_sql("", json!({"query": pair, "row_format": "objects"})).ok();
    assert_eq!(objects["rows"], json!([{"a.id": 7, "b.id": 8}]));
}

#[test]
fn every_type_has_the_same_value_in_every_format() {
    let cases = [
        ("9007199254740993", json!(9_007_199_254_740_993_i64)),
        ("CAST(18446744073709551615 AS BIGINT UNSIGNED)", json!(u64::MAX)),
        ("CAST('NaN' AS DOUBLE)", json!("NaN")),
        ("CAST(1.5 AS DECIMAL(5, 2))", json!("1.50")),
        ("'a\"\n' || 'é'", json!("a\"\né")),
        ("CAST('view' AS TEXT)", json!("view")),
        ("x'00ff'", json!("00ff")),
        ("NULL", json!(null)),
        ("1 = 1", json!(true)),
        ("DATE '2026-01-31'", json!("2026-01-31")),
        ("TIME '01:02:03'", json!("01:02:03")),
        ("CAST('2026-01-31T01:00:00+01:00' AS TIMESTAMPTZ)", json!("2026-01-31T00:00:00Z")),
        ("to_timestamp(0)", json!("1970-01-01T00:00:00Z")),
        ("INTERVAL '1 day'", json!("P0M1DT0S")),
        ("[CAST('a' AS TEXT), NULL]", json!(["a", null])),
        ("{a: 1, b: [2]}", json!({"a": 1, "b": [2]})),
        ("MAP {1: 'one'}", json!({"1": "one"})),
        ("arrow_cast('d', 'Dictionary(Int32, Utf8)')", json!("d")),
        ("arrow_cast([1, 2], 'FixedSizeList(2 x Int64)')", json!([1, 2])),
        ("arrow_cast([1, 2], 'LargeList(Int64)')", json!([1, 2])),
    ];
    let scratch = scratch_with(&[]);
    let lake = Lake::start(&scratch);
    for (expression, value) in cases {
        let query = format!("SELECT {expression} AS v");
        let ask = |format| lake.try_sql("", json!({"query": query, "format": format}));
        assert_eq!(ask("records").ok()["rows"], json!([[value]]), "{expression}");
        assert_eq!(lines(&ask("ndjson")), [json!({"v": value})], "{expression}");
        assert_eq!(arrow_rows(&ask("arrow")), [json!({"v": value})], "{expression}");
    }
    let none = |format| lake.try_sql("", json!({"query": "SELECT raw FROM events", "format": format}));
    assert_has(&none("records").ok(), json!({"columns": ["raw"], "rows": [], "row_count": 0}));
    assert!(lines(&none("ndjson")).is_empty() && arrow_rows(&none("arrow")).is_empty());
}

#[test]
fn a_failure_after_the_first_rows_ends_ndjson_with_one_trailer_and_fails_the_other_formats() {
    let scratch = scratch_with(&[]);
    let lake = Lake::start(&scratch);
    let ask = |format| {
        lake.try_sql("", json!({"query": "SELECT 1 / (value - 20000) AS v FROM range(30000)", "format": format}))
    };
    let mut lines = lines(&ask("ndjson"));
    assert_has(&lines.pop().unwrap(), json!({"_meta": "error", "code": 500, "error": "Divide by zero error"}));
    assert!(!lines.is_empty() && lines.iter().all(|line| line.get("_meta").is_none()));
    refused(&ask("records"), 400);
    refused(&ask("arrow"), 400);
    refused(&lake.try_sql("", json!({"query": "SELECT 1 AS _meta", "format": "ndjson"})), 400);
}

#[test]
fn shards_are_disjoint_and_together_the_table() {
    let scratch = scratch_with(&[]);
    let lake = Lake::with_logs(&scratch);
    let mut ids = Vec::new();
    for index in 0..3 {
        let mut request = json!({"query": BY_ID, "shard": {"index": index, "count": 3}, "row_format": "objects"});
        let records = lake.try_sql("", request.clone()).ok();
        request["limits"] = json!({"max_rows": 1, "max_rows_returned": 1});
        let rows = arrow_rows(&lake.try_sql("/shard", request));
        assert!(!rows.is_empty() && records["rows"] == json!(rows));
        ids.extend(rows.iter().map(|row| row["id"].as_i64().unwrap()));
    }
    ids.sort();
    assert_eq!(ids, Vec::from_iter(0..300));
    for route in ["", "/shard"] {
        refused(&lake.try_sql(route, json!({"query": BY_ID, "shard": {"index": 3, "count": 3}})), 400);
    }
}

#[test]
fn explain_and_a_dry_run_give_the_plan_and_run_nothing() {
    let scratch = scratch_with(&[]);
    let lake = Lake::start(&scratch);
    let requests = [
        ("/explain", json!({"query": ENDLESS, "format": "arrow"})),
        ("", json!({"query": ENDLESS, "dry_run": true, "format": "ndjson"})),
        ("", json!({"query": ENDLESS, "dry_run": true, "priority": "batch"})),
        ("/explain", json!({"query": format!("EXPLAIN ANALYZE {ENDLESS}")})),
    ];
    for (route, request) in requests {
        let body = lake.try_sql(route, request).ok();
        assert!(body["plan"].as_str().unwrap().contains("RecursiveQueryExec"), "{body}");
        assert!(body["cost"].is_object() && body.get("rows").is_none());
    }
}
