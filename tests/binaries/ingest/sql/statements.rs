//! What a statement may do, and how it is read.

use super::*;

#[test]
fn no_route_writes_or_reads_a_file_or_a_setting() {
    let scratch = scratch_with(&[]);
    let lake = Lake::with_logs(&scratch);
    std::fs::write(scratch.path("outside.csv"), "id\n1\n").unwrap();
    let statements = [
        "DROP TABLE logs",
        "TRUNCATE logs",
        "DELETE FROM logs",
        "UPDATE logs SET id = 1",
        "INSERT INTO logs SELECT * FROM logs",
        "WITH gone AS (DELETE FROM logs RETURNING id) SELECT * FROM gone",
        "WITH t AS (SELECT * FROM logs) INSERT INTO logs SELECT * FROM t",
        "SELECT id INTO other FROM logs",
        "SELECT * FROM (SELECT id INTO other FROM logs)",
        "CREATE VIEW v AS SELECT 1",
        "CREATE EXTERNAL TABLE t STORED AS CSV LOCATION 'outside.csv'",
        "CREATE FUNCTION f() RETURNS INT RETURN 1",
        "COPY logs TO 'copy.csv'",
        "SET datafusion.execution.batch_size = 1",
        "RESET datafusion.execution.batch_size",
        "SHOW ALL",
        "SHOW TABLES",
        "DESCRIBE logs",
        "PREPARE p AS SELECT 1",
        "EXECUTE p",
        "BEGIN",
        "SELECT 1; DROP TABLE logs",
        "SELECT * FROM information_schema.df_settings",
        "SELECT * FROM 'outside.csv'",
        "SELECT * FROM \"outside.csv\"",
        "SELECT * FROM read_csv('outside.csv')",
        "SELECT * FROM absent",
        "SELECT @@version",
        "EXPLAIN EXPLAIN SELECT 1",
        "",
    ];
    for statement in statements {
        for prefix in ["", "EXPLAIN ", "EXPLAIN ANALYZE "] {
            for route in ["", "/local", "/explain", "/shard"] {
                let reply = lake.try_sql(route, json!({"query": format!("{prefix}{statement}")}));
                assert_eq!(reply.status, 400, "{route} {prefix}{statement}: {}", reply.text());
            }
        }
    }
    assert_eq!(lake.sql("\u{feff}-- all\r\nselect COUNT(*) from LOGS;\r\n"), json!([[300]]));
    assert!(!scratch.path("copy.csv").exists());
}

#[test]
fn an_error_names_the_key_column_or_position() {
    let scratch = scratch_with(&[]);
    let lake = Lake::with_logs(&scratch);
    let sql = |query: &str| json!({"query": query});
    let cases = [
        (sql("SELEC 1"), &["SELEC", "line 1, column 1"][..]),
        (sql("SELECT id\nFROM logs WHERE )"), &["Line: 2, Column: 17"]),
        (sql("SELECT id,\n  hots FROM logs"), &["hots", "line 2, column 3"]),
        (sql("SELECT 1 FROM lgos"), &["lgos", "line 1, column 15"]),
        (sql("SELECT * FROM app-logs"), &["double quotes"]),
        (sql("SELECT * FROM app.logs"), &["double quotes"]),
        (sql("SELECT 'open"), &["Line: 1, Column: 8"]),
        (sql("SELECT CAST(host AS BIGINT) FROM logs"), &["web-"]),
        (sql("SELECT id FROM logs WHERE host ~ '('"), &["unclosed group"]),
        (sql("SELECT id FROM logs PREWHERE id = 1"), &["PREWHERE"]),
        (sql("SELECT id FROM logs TABLESAMPLE (1 PERCENT)"), &["TABLESAMPLE"]),
        (sql("WITH RECURSIVE n AS (SELECT 1 AS i UNION SELECT 2 FROM n LIMIT 1) SELECT * FROM n"), &["LIMIT"]),
        (sql("SELECT * ILIKE 'i%' FROM logs"), &["ILIKE"]),
        (sql("SELECT id FROM logs WHERE host SIMILAR TO 'web%'"), &["SIMILAR TO"]),
        (sql("SELECT 1 UNION ALL SELECT id FROM logs INTERSECT ALL SELECT 1"), &["INTERSECT ALL"]),
        (sql("SELECT host FROM logs EXCEPT ALL SELECT 'web-1'"), &["EXCEPT ALL"]),
        (sql("SELECT id FROM logs WHERE id > ALL (SELECT id FROM logs)"), &["> ALL", "max"]),
        (sql("SELECT 1 FROM logs a WHERE id NOT IN (SELECT b.id FROM logs b WHERE b.id > a.id)"), &["NOT EXISTS"]),
        (json!({}), &["query"]),
        (json!([1]), &["JSON object"]),
        (json!({"query": 1}), &["query"]),
        (json!({"query": BY_ID, "format": "csv"}), &["format", "ndjson"]),
        (json!({"query": BY_ID, "limits": {"timeout_seconds": "1"}}), &["limits.timeout_seconds"]),
        (json!({"query": BY_ID, "limits": {"max_rows_returned": -1}}), &["limits.max_rows_returned"]),
    ];
    for (request, mentions) in cases {
        assert_mentions(refused(&lake.try_sql("", request), 400)["error"].as_str().unwrap(), mentions);
    }
    refused(&lake.query.get("/api/v1/sql"), 405);
}

#[test]
fn index_ids_with_punctuation_and_fields_with_capitals_can_be_named() {
    let scratch = scratch_with(&[]);
    let lake = Lake::start(&scratch);
    lake.create_timed("app-logs.2026", &[("userId", "long"), ("Level", "text"), ("n", "long")]);
    lake.create_timed("other", &[("N", "long")]);
    lake.write_documents("other", "force", [json!({"N": 2})]);
    lake.write_documents("app-logs.2026", "force", [json!({"userId": 7, "Level": "warn", "n": 1})]);
    let cases = [
        (r#"SELECT "userId", userId + 1, USERID + 2, t.level FROM $ t WHERE userid = 7"#, json!([[7, 8, 9, "warn"]])),
        (r#"SELECT N, "N" FROM $, other"#, json!([[1, 2]])),
        ("SELECT userId FROM (SELECT max(userId) AS userId FROM $ GROUP BY Level) ORDER BY userId", json!([[7]])),
        ("WITH u(userId) AS (SELECT 7) SELECT Level FROM $ JOIN u USING (userId)", json!([["warn"]])),
        ("SELECT * EXCEPT (timestamp, userId, attributes) FROM $", json!([["warn", 1]])),
    ];
    for (query, rows) in cases {
        assert_eq!(lake.sql(&query.replace('$', "\"app-logs.2026\"")), rows, "{query}");
    }
}

#[test]
fn a_recursive_cte_knows_its_columns_by_name_and_keeps_those_that_only_it_uses() {
    let scratch = scratch_with(&[]);
    let lake = Lake::start(&scratch);
    let query =
        "WITH RECURSIVE f(a, b) AS (SELECT 1, 1 UNION ALL SELECT b, a + b FROM f WHERE b < 50) SELECT max(b) FROM f";
    assert_eq!(lake.sql(query), json!([[55]]));
    let query =
        "WITH RECURSIVE f AS (SELECT 1 a, 2 b UNION SELECT b, a + b FROM f WHERE b < 50) SELECT count(*) FROM f";
    assert_eq!(lake.sql(query), json!([[8]]));
}

#[test]
fn only_a_plain_select_of_a_table_timed_by_timestamp_comes_newest_first() {
    let scratch = scratch_with(&[]);
    let lake = Lake::with_logs(&scratch);
    lake.create("orders");
    let applied = || lake.metric("siglake_query_default_order_applied_total");
    let mut newest = Vec::from_iter(0..300);
    newest.sort_by_key(|id| -second_of(*id));
    let plain = [
        ("SELECT id FROM logs", &newest[..]),
        ("SELECT l.id FROM logs l WHERE id >= 0 LIMIT 5 OFFSET 2", &newest[2..7]),
        ("SELECT id, timestamp AS timestamp FROM logs LIMIT 3", &newest[..3]),
        ("SELECT id, timestamp, unnest([1]) FROM logs LIMIT 3", &newest[..3]),
        ("SELECT id, unnest([1]) FROM logs LIMIT 3", &newest[..3]),
        ("SELECT id, timestamp::DATE, timestamp AT TIME ZONE 'Europe/Oslo' FROM logs LIMIT 3", &newest[..3]),
        ("SELECT id, count(*) OVER (), (SELECT max(id) FROM logs) FROM logs LIMIT 3", &newest[..3]),
    ];
    for (query, ids) in plain {
        let rows = lake.sql(query);
        assert_eq!(Vec::from_iter(rows.as_array().unwrap().iter().map(|row| row[0].as_i64().unwrap())), ids, "{query}");
    }
    assert_eq!(applied(), plain.len() as f64);
    let others = [
        BY_ID,
        "SELECT host FROM logs GROUP BY host",
        "SELECT 1 + max(id) FROM logs",
        "SELECT DISTINCT host FROM logs",
        "SELECT a.id FROM logs a JOIN logs b ON a.id = b.id",
        "WITH t AS (SELECT id FROM logs) SELECT id FROM t",
        "SELECT id FROM logs UNION ALL SELECT id FROM logs",
        "EXPLAIN SELECT id FROM logs",
        "SELECT id AS timestamp FROM logs",
        "SELECT n FROM orders",
        "SELECT 1",
    ];
    others.iter().for_each(|query| drop(lake.sql(query)));
    lake.try_sql("", json!({"query": "SELECT id FROM logs", "default_order": false})).ok();
    assert_eq!(applied(), plain.len() as f64);
}

#[test]
fn requests_are_taken_as_people_and_probes_send_them() {
    let scratch = scratch_with(&[]);
    let lake = Lake::start(&scratch);
    let request = json!({"query": "SELECT 1 AS n", "format": "NDJSON", "priority": "Interactive"});
    assert_eq!(lines(&lake.try_sql("", request)), [json!({"n": 1})]);
    let request = json!({"query": "SELECT 1 AS n", "row_format": "OBJECTS"});
    assert_eq!(lake.try_sql("", request.clone()).ok()["rows"], json!([{"n": 1}]));
    refused(&lake.query.send("POST /api/v1/sql", &[JSON, "Content-Encoding: br"], request.to_string()), 415);
    for path in ["/healthz", "/readyz"] {
        let mut stream = lake.query.connect();
        write!(stream, "HEAD {path} HTTP/1.1\r\nHost: needle\r\nConnection: close\r\n\r\n").unwrap();
        let reply = std::io::read_to_string(stream).unwrap();
        assert!(reply.starts_with("HTTP/1.1 200") && reply.ends_with("\r\n\r\n"), "{reply}");
    }
}
