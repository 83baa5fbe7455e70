//! The bodies and parameters of query, explain and stats.

use serde_json::json;

use crate::support::*;

#[test]
fn a_query_has_the_frozen_shape_and_two_headers() {
    let scratch = Scratch::listens();
    let reply = scratch.serve("").get("/v1/query?key=cy&unknown=1&unknown=%FF");
    assert_eq!(Vec::from_iter(reply.headers.keys()), ["content-length", "content-type"]);
    let (body, at) = (reply.ok(), T0 + 8000);
    let expected = json!({
        "key": "cy",
        "rows": [{"k": "cy", "n": 8, "mail": "cy@m", "timestamp": "2026-01-01T00:00:08Z", "duration_ms": 100_000_000}],
        "covering": [format!("file=b.parquet listen_count=1 total_duration_ms=100000000 min_ts={at} max_ts={at}")],
        "covering_values": [{"file": "b.parquet", "value_count": 1, "listen_count": 1,
                             "total_duration_ms": 100_000_000, "min_ts": at, "max_ts": at}],
        "totals": {"rows": 1, "value_count": 1, "files_touched": 1, "skipped_by_predicate": 0, "offset": 0, "limit": 100_000},
    });
    assert_has(&body, expected);
    assert!(body["totals"]["index_version"].is_string());
    assert!(["bytes_ranged", "pages_touched"].iter().all(|name| body["totals"][name].as_u64() > Some(0)));
    for phase in ["index_lookup", "metadata_resolve", "ranged_read", "decode_extract", "total"] {
        let [ms, us] = ["ms", "us"].map(|unit| body["timings"][format!("{phase}_{unit}")].as_u64().unwrap());
        assert_eq!(ms, us / 1000, "{phase}");
    }
}

#[test]
fn parameters_choose_the_rows() {
    let scratch = Scratch::listens();
    let daemon = scratch.serve("");
    let between = format!("since_ms={}&until_ms={}", T0 + 1000, T0 + 3000);
    // The parameters, then the rows, `value_count`, the entries and `skipped_by_predicate`.
    let cases: [(&str, &[i64], u64, usize, u64); 15] = [
        ("key=ada", &[0, 1, 2, 3, 4], 5, 2, 0),
        ("key=Ada", &[], 0, 0, 0),
        ("key=ada+", &[], 0, 0, 0),
        ("key=ada&offset=2&limit=2", &[2, 3], 5, 2, 0),
        ("key=ada&offset=18446744073709551615", &[], 5, 2, 0),
        ("key=ada&limit=0", &[], 5, 2, 0),
        (&format!("key=ada&{between}"), &[1, 2, 3], 3, 2, 0),
        (&format!("key=ada&{between}&offset=1&columns=n"), &[2, 3], 3, 2, 0),
        (&format!("key=ada&since_ms={}", T0 + 3000), &[3, 4], 2, 1, 1),
        (&format!("key=ada&{between}&covering_only=On"), &[], 5, 2, 0),
        ("key=ada&min_listens=3", &[0, 1, 2], 3, 1, 1),
        ("key=ada&covering=0&verify=TRUE", &[0, 1, 2, 3, 4], 5, 0, 0),
        ("key=ada&order=newest&offset=1&limit=3", &[3, 2, 1], 5, 2, 0),
        ("key=ada&order=oldest&limit=2", &[0, 1], 5, 2, 0),
        ("key=bob%40m&by=mail", &[7], 1, 1, 0),
    ];
    for (parameters, rows, value_count, entries, skipped) in cases {
        let body = daemon.query(parameters);
        assert_eq!(numbers(&body), rows, "{parameters}");
        let totals = json!({"rows": rows.len(), "value_count": value_count, "skipped_by_predicate": skipped});
        assert_has(&body["totals"], totals);
        assert_eq!(["covering", "covering_values"].map(|list| body[list].as_array().unwrap().len()), [entries; 2]);
    }
    assert_eq!(daemon.query("key=cy&columns=n,k")["rows"].to_string(), r#"[{"n":8,"k":"cy"}]"#);
}

#[test]
fn the_limit_is_clamped_unless_there_is_no_cap() {
    let scratch = Scratch::listens();
    for (max_limit, parameter, rows, limit) in
        [(2, "", 2, json!(2)), (2, "limit=50", 2, json!(2)), (0, "", 5, json!(null)), (0, "limit=4", 4, json!(4))]
    {
        let body = scratch.serve(&format!("--max-limit {max_limit}")).query(&format!("key=ada&{parameter}"));
        assert_has(&body["totals"], json!({"rows": rows, "limit": limit, "value_count": 5}));
    }
}

#[test]
fn a_response_past_the_cap_gets_a_lower_limit_and_pages_to_the_end() {
    let scratch = Scratch::new();
    let text = |n: i64| "\"".repeat(if n == 150 { 30_000 } else { n as usize });
    let columns = [("k", strings(["a"; 300])), ("n", integers(0..300)), ("text", strings((0..300).map(text)))];
    scratch.write("data/f.parquet", columns);
    let daemon = scratch.index().serve("--max-response-bytes 10000");
    let (mut all, mut pages) = (Vec::<i64>::new(), 0);
    while all.len() < 300 {
        let reply = daemon.get(&format!("/v1/query?key=a&offset={}", all.len()));
        let (body, page) = (reply.ok(), numbers(&reply.ok()));
        assert!(!page.is_empty() && (reply.body.len() <= 10_000 || page == [150]), "{} bytes", reply.body.len());
        all.extend(&page);
        assert!(all.len() == 300 || body["totals"]["limit"] == page.len());
        pages += 1;
    }
    assert_eq!(all, Vec::from_iter(0..300));
    assert!(pages < 60, "{pages} pages");
}

#[test]
fn the_index_alone_answers_covering_only_explain_and_stats() {
    let scratch = Scratch::listens();
    let daemon = scratch.serve("--cache-bytes 0");
    let read = daemon.query("key=ada&columns=n")["totals"]["bytes_ranged"].as_u64();
    std::fs::remove_dir_all(scratch.path("data")).unwrap();

    assert_has(&daemon.query("key=ada&covering_only=1"), json!({"rows": [], "totals": {"bytes_ranged": 0}}));
    assert!(daemon.get("/v1/explain?key=ada&columns=n").ok()["estimated_bytes"].as_u64() >= read);
    let plan = daemon.get(&format!("/v1/explain?key=ada&columns=n&since_ms={}", T0 + 3000)).ok();
    let expected = json!({
        "key": "ada", "num_entries": 2, "num_entries_after_predicates": 1, "files": ["b.parquet"], "covering_only": false,
        "columns": ["n"], "since_ms": T0 + 3000, "until_ms": null, "skipped_by_predicate": 1,
    });
    assert_has(&plan, expected);
    assert!(plan["bucket"].is_u64() && plan["estimated_range_gets"].as_u64() > Some(0));
    assert!(plan["page_descriptions"][0].is_string() && plan["covering"][0].is_string());

    let stats = daemon.get("/v1/stats").ok();
    let first = &stats["fragments"][0];
    let repeated = json!({"fragment_id": first["fragment_id"], "num_buckets": first["num_buckets"]});
    assert_has(&stats, repeated);
    assert_has(&stats, json!({"lazy_buckets": true, "num_files": 2, "num_fragments": 1}));
    assert_has(first, json!({"num_files": 2, "key_columns": ["k"]}));
    assert!(first["fragment_id"].is_string() && first["value_columns"].is_array() && stats["index"].is_string());
    chrono::DateTime::parse_from_rfc3339(first["created_at"].as_str().unwrap()).unwrap();
    let resident = scratch.serve("--full-index").get("/v1/stats").ok();
    assert_has(&resident, json!({"lazy_buckets": false, "num_keys": 3, "num_entries": 4}));
}

#[test]
fn a_repeated_lookup_reads_nothing_unless_the_cache_is_off() {
    let scratch = Scratch::listens();
    for (flags, cached) in [("", true), ("--cache-bytes 0", false)] {
        let daemon = scratch.serve(flags);
        let [first, second] = [(); 2].map(|()| daemon.query("key=ada")["totals"]["bytes_ranged"].as_f64().unwrap());
        assert_eq!(second, if cached { 0.0 } else { first });
        assert_eq!(daemon.metric("needled_bytes_ranged_total"), first + second);
        assert_eq!(daemon.metric("needled_cache_hits_total") > 0.0, cached);
    }
}

#[test]
fn timestamps_can_be_unix_milliseconds() {
    let scratch = Scratch::listens();
    assert_eq!(scratch.serve("--timestamps ms").rows("cy")[0]["timestamp"], T0 + 8000);
}

#[test]
fn indexes_are_picked_by_name_and_listed() {
    let scratch = Scratch::listens();
    scratch.run("index --data data --index by=n --key-column n");
    let daemon = Daemon::start(scratch.needle("daemon --index users=idx --index numbers=by=n"));
    assert_eq!([daemon.numbers("key=cy"), daemon.numbers("key=7&index=numbers")], [[8], [7]]);
    daemon.get("/v1/query?index=nope&limit=x").error(404, "not_found");
    assert_eq!(daemon.get("/v1/stats?index=numbers").ok()["fragments"][0]["key_columns"], json!(["n"]));
    let listed = daemon.get("/v1/indexes").ok()["indexes"].take();
    assert_has(&listed[0], json!({"name": "users", "key_columns": ["k"], "snapshot": null, "last_error": null}));
    assert_eq!((&listed[1]["name"], &listed[1]["schema"][1]["name"]), (&json!("numbers"), &json!("n")));
    assert!(listed[0]["last_refresh"].is_string());
    assert_mentions(&scratch.fail("daemon --index idx --index ./by=n --bind 127.0.0.1:0"), &["NAME=PATH"]);
}

#[test]
fn metrics_count_requests_and_hold_nothing_of_theirs() {
    let scratch = Scratch::listens();
    let daemon = scratch.serve("");
    for target in ["/v1/query?key=ada", "/v1/query?key=bob", "/v1/query", "/private"] {
        daemon.get(target);
    }
    let expected = [
        (r#"needled_requests_total{route="/v1/query",status="200"}"#, 2.0),
        (r#"needled_requests_total{route="/v1/query",status="400"}"#, 1.0),
        (r#"needled_requests_total{route="other",status="404"}"#, 1.0),
        (r#"needled_errors_total{code="bad_request"}"#, 1.0),
        (r#"needled_errors_total{code="internal"}"#, 0.0),
        (r#"needled_request_duration_seconds_count{route="/v1/query"}"#, 3.0),
        ("needled_rows_returned_total", 6.0),
    ];
    for (series, value) in expected {
        assert_eq!(daemon.metric(series), value, "{series}");
    }
    let reply = daemon.get("/metrics");
    assert_eq!(reply.headers["content-type"], "text/plain; version=0.0.4");
    assert!(reply.text().lines().filter(|line| line.starts_with("# TYPE")).all(|line| line.ends_with(" counter")));
    assert!(!["ada", "parquet", "private"].iter().any(|word| reply.text().contains(word)));
}
