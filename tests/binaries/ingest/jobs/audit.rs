//! The table `query_audit`.

use super::*;

const AUDITED: &str = "SELECT query, status, priority, truncated, subject, complexity IS NOT NULL, error IS NOT NULL \
                       FROM query_audit WHERE query NOT LIKE '%query_audit%' ORDER BY timestamp";

fn ask(lake: &Lake, query: &str, limits: Value) -> Reply {
    lake.query.send("POST /api/v1/sql", &[JSON], json!({"query": query, "limits": limits}).to_string())
}

#[test]
fn every_query_and_job_has_one_row_that_says_how_it_ended() {
    let scratch = scratch_with(&[]);
    let lake = Lake::start(&scratch);
    let two_rows = "VALUES (1), (2)";
    ask(&lake, "SELECT 1", json!({})).ok();
    assert_eq!(ask(&lake, two_rows, json!({"max_rows_returned": 1})).status, 413);
    assert_eq!(lake.try_submit("DROP TABLE events", json!({})).status, 400);
    lake.await_job(&lake.submit(two_rows, json!({"max_rows_returned": 1})), "succeeded");
    assert_eq!(lake.cancel(&lake.submit(ENDLESS, json!({}))).status, 202);
    let expected = json!([
        ["SELECT 1", "succeeded", "interactive", false, "anonymous", true, false],
        [two_rows, "truncated", "interactive", true, "anonymous", true, false],
        ["DROP TABLE events", "rejected", "batch", false, "anonymous", false, true],
        [two_rows, "truncated", "batch", true, "anonymous", true, false],
        [ENDLESS, "cancelled", "batch", false, "anonymous", false, false],
    ]);
    let rows = || ask(&lake, AUDITED, json!({})).ok()["rows"].take();
    eventually("the rows are committed", || rows().as_array().unwrap().len() >= 5);
    assert_eq!(rows(), expected);
    assert_eq!(lake.metric("needle_wal_appends_total"), 0.0);
}

#[test]
fn a_process_that_only_queries_keeps_its_last_rows_when_it_stops() {
    let scratch = scratch_with(&[]);
    let mut process = Running::start(lake_command(&scratch, "--roles query"));
    let mut port = None;
    eventually("it listens", || {
        let log = process.log();
        let rest = log.split_once("query port: listening on http://127.0.0.1:");
        port = rest.and_then(|(_, rest)| rest.split_once('\n')?.0.parse().ok());
        port.is_some()
    });
    let long = format!("SELECT '{}'", "é".repeat(20_000));
    Port(port.unwrap()).send("POST /api/v1/sql", &[JSON], json!({"query": long}).to_string()).ok();
    process.terminate();
    assert!(process.wait().success());
    let rows = ask(&Lake::start(&scratch), AUDITED, json!({})).ok()["rows"].take();
    assert!(rows[0][0] == long[..16 << 10] && rows[1].is_null());
}

#[test]
fn the_table_is_read_only_and_unlisted_and_its_commits_leave_other_results_cached() {
    let scratch = scratch_with(&[]);
    let lake = Lake::with_orders(&scratch);
    lake.store("force", 0..3);
    let served_by = || ask(&lake, "SELECT sum(n) FROM orders", json!({})).ok()["stats"]["served_by"].take();
    assert_ne!(served_by(), "cache");
    eventually("it is committed", || ask(&lake, AUDITED, json!({})).ok()["row_count"] == 1);
    assert_eq!(served_by(), "cache");

    let mut config = lake.query.get("/api/v1/indexes/query_audit").ok();
    assert_eq!(config["retention"].take(), json!({"period_secs": 30 * 24 * 3600}));
    let task = json!({"index_id": "query_audit", "predicate_sql": "true"});
    let refused = [
        lake.ingest.send("POST /query_audit/_doc", &[], "{}"),
        lake.ingest.send("POST /v1/logs", &[JSON, "X-Siglake-Index: query_audit"], logs(json!([{}])).to_string()),
        lake.query.send("PUT /api/v1/indexes/query_audit", &[JSON], config.to_string()),
        lake.query.send("DELETE /api/v1/indexes/query_audit", &[], ""),
        lake.query.send("POST /api/v1/delete-tasks", &[JSON], task.to_string()),
    ];
    assert_eq!(refused.map(|reply| reply.status), [400; 5]);
    for list in [lake.query.get("/api/v1/indexes"), lake.lookups.get("/v1/indexes")] {
        assert!(!list.text().contains("query_audit"));
    }
}
