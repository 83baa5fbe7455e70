//! The queries of `docs/sql.md`.

use super::*;

const PAGE: &str = include_str!("../../../../docs/sql.md");

#[test]
fn each_query_of_the_cookbook_finds_rows() {
    let scratch = scratch_with(&[]);
    let lake = Lake::start(&scratch);
    let log = json!({
        "message": "disk full on /var user=ann", "host": "web-1", "severity_text": "ERROR", "trace_id": TRACE,
        "http": {"status": 503},
    });
    lake.write_documents("events", "force", [log]);
    let now = chrono::Utc::now().timestamp_nanos_opt().unwrap();
    let span = json!({
        "traceId": TRACE, "spanId": "00000000000000a1", "name": "checkout",
        "startTimeUnixNano": now - 2_000_000_000, "endTimeUnixNano": now,
    });
    let export = json!({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]});
    assert_eq!(lake.ingest.send("POST /v1/traces", &[JSON], export.to_string()).ok(), json!({}));

    let blocks = PAGE.split("```sql\n").skip(1).map(|block| block.split_once("```").unwrap().0);
    let queries = Vec::from_iter(blocks.flat_map(|block| block.split_terminator(";\n")));
    assert!(queries.len() >= 8);
    for query in queries {
        assert_ne!(lake.sql(query), json!([]), "{query}");
    }
}

#[test]
fn the_page_lists_the_metrics_of_sql() {
    let scratch = scratch_with(&[]);
    let metrics = Lake::start(&scratch).query.get("/metrics");
    let listed = Vec::from_iter(PAGE.lines().filter_map(|line| line.strip_prefix("| `siglake_")?.split('`').next()));
    assert_eq!(listed.len(), 3);
    listed.iter().for_each(|name| assert_mentions(metrics.text(), &[&format!("# TYPE siglake_{name} ")]));
}
