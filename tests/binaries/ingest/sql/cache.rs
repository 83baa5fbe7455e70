//! The result cache.

use super::*;

const EVENS: &str = "SELECT count(*) AS n FROM logs WHERE id % 2 = 0";

/// The first value, and whether the cache gave it.
#[track_caller]
fn ask(lake: &Lake, query: &str) -> (Value, bool) {
    let mut body = lake.try_sql("", json!({"query": query})).ok();
    (body["rows"][0][0].take(), body["stats"]["served_by"] == "cache")
}

#[test]
fn a_cached_result_is_never_stale() {
    let scratch = scratch_with(&[]);
    let lake = Lake::with_logs(&scratch);
    assert_eq!(ask(&lake, EVENS), (json!(150), false));
    assert_eq!(ask(&lake, &format!("/* again */ {};", EVENS.to_lowercase())), (json!(150), true));
    assert!(!lake.query.get("/metrics").text().contains("\nsiglake_query_sql_result_cache_bytes 0\n"));
    for (count, commit) in (151..).zip(["auto", "wait_for", "force"]) {
        lake.write_logs(commit, [0]);
        assert_eq!([ask(&lake, EVENS), ask(&lake, EVENS)], [(json!(count), false), (json!(count), true)]);
    }
    assert_eq!(lake.query.send("DELETE /api/v1/indexes/logs", &[], "").status, 204);
    refused(&lake.try_sql("", json!({"query": EVENS})), 400);
    lake.create_timed("logs", &[("id", "long")]);
    assert_eq!(ask(&lake, EVENS), (json!(0), false));
}

#[test]
fn only_small_complete_and_repeatable_results_are_cached_and_only_for_the_same_options() {
    let scratch = scratch_with(&[]);
    let lake = Lake::with_logs(&scratch);
    let cases = [
        (format!("{BY_ID} LIMIT 128"), true),
        (format!("{BY_ID} LIMIT 129"), false),
        ("SELECT count(*) FROM logs WHERE timestamp < now()".into(), false),
        ("SELECT 1 FROM logs WHERE id = (SELECT CAST(random() AS INT))".into(), false),
        ("SELECT current_date".into(), false),
        ("SELECT * FROM generate_series(now(), now(), INTERVAL '1 day')".into(), false),
    ];
    for (query, is_cached) in cases {
        assert_eq!([ask(&lake, &query).1, ask(&lake, &query).1], [false, is_cached], "{query}");
    }
    for _ in 0..2 {
        assert_eq!(lake.sql(EVENS), json!([[150]]));
        let with = |key: &str, value: Value| lake.try_sql("", json!({"query": EVENS, key: value}));
        assert_eq!(with("row_format", json!("objects")).ok()["rows"], json!([{"n": 150}]));
        assert_eq!(lines(&with("format", json!("ndjson"))), [json!({"n": 150})]);
        assert_eq!(arrow_rows(&with("format", json!("arrow"))), [json!({"n": 150})]);
        let refusals = [
            ("max_rows_returned", 413),
            ("max_rows_scanned", 413),
            ("max_bytes_scanned", 400),
            ("timeout_seconds", 504),
        ];
        for (limit, status) in refusals {
            assert_eq!(with("limits", json!({limit: 0})).status, status, "{limit}");
        }
    }
}

#[test]
fn the_cache_can_be_turned_off() {
    for off in ["0", "off"] {
        let scratch = scratch_with(&[("SIGLAKE_QUERY_RESULT_CACHE", off)]);
        let lake = Lake::start(&scratch);
        assert!(!ask(&lake, "SELECT 1").1 && !ask(&lake, "SELECT 1").1);
    }
}

#[test]
fn statements_that_differ_in_the_case_of_a_struct_field_share_no_entry() {
    let scratch = scratch_with(&[]);
    let lake = Lake::start(&scratch);
    for (query, name) in [("{Ab: 1}", "Ab"), ("{ab: 1}", "ab"), ("struct(1 AS Ab)", "Ab"), ("struct(1 AS ab)", "ab")] {
        assert_eq!(lake.sql(&format!("SELECT {query}")), json!([[{name: 1}]]));
    }
}
