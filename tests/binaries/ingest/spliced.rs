//! A file whose row groups a delete task has partly copied.

use super::*;

#[test]
fn sql_reads_a_row_group_that_a_delete_has_copied_to_another_offset() {
    // A little more than one row group.
    const ROWS: i64 = 136_000;
    let scratch = scratch_with(&[("NEEDLE_SWEEP_SECS", "0.02")]);
    let lake = Lake::with_orders(&scratch);
    let rows = (0..ROWS).map(|n| json!({"at": T0, "k": if n < 500 { "gone" } else { "a" }, "n": n}));
    lake.ingest.send("POST /orders/_bulk?commit=force", &[], bulk_body(rows)).ok();
    let request = json!({"index_id": "orders", "predicate_sql": "k = 'gone'"});
    assert_eq!(lake.query.send("POST /api/v1/delete-tasks", &[JSON], request.to_string()).status, 201);
    eventually("the rows are deleted", || lake.metric("needle_lake_deleted_rows_total") == 500.0);

    let select =
        |sql: &str| lake.query.send("POST /api/v1/sql", &[JSON], json!({"query": sql}).to_string()).ok()["rows"].take();
    let totals = select("SELECT count(*), min(n), max(n), sum(n), max(k) FROM orders");
    assert_eq!(totals, json!([[ROWS - 500, 500, ROWS - 1, (500..ROWS).sum::<i64>(), "a"]]));
    assert_eq!(select("SELECT k, n FROM orders WHERE n = 135900"), json!([["a", 135_900]]));
}
