//! Where DataFusion would wrap, round or lose a null, the answer is right or the query is refused.

use super::*;

const BIG: i64 = 1 << 62;

fn with_numbers(scratch: &Scratch) -> Lake {
    let lake = Lake::start(scratch);
    lake.create_timed("t", &[("id", "long"), ("n", "long"), ("host", "text")]);
    let rows = [
        json!({"timestamp": "2026-01-01T00:00:00Z", "id": 1, "n": BIG, "host": "a"}),
        json!({"timestamp": "2026-01-01T00:00:00.000001Z", "id": 2, "n": BIG, "host": "a"}),
        json!({"timestamp": "2026-01-01T00:00:01Z", "id": 3, "n": -5, "host": "b"}),
        json!({"timestamp": "2026-01-01T00:00:02Z", "id": 4, "host": "b"}),
    ];
    lake.write_documents("t", "force", rows);
    lake
}

#[track_caller]
fn assert_refused(lake: &Lake, query: &str, cause: &str) {
    let reply = lake.try_sql("", json!({"query": query}));
    assert!(reply.status == 400 && reply.text().contains(cause), "{query}: {}", reply.text());
}

#[test]
fn integers_are_exact_or_overflow_is_an_error() {
    let scratch = scratch_with(&[]);
    let lake = with_numbers(&scratch);
    for query in [
        "SELECT 9223372036854775807 + 1",
        "SELECT n + n FROM t",
        "SELECT -n - n - 1 FROM t",
        "SELECT -(-n - n) FROM t",
        "SELECT id FROM t WHERE n * 4 = 0",
        "SELECT CAST(id AS INT) * CAST(2000000000 AS INT) FROM t",
        "SELECT sum(n) FROM t WHERE id < 3",
        "SELECT host, sum(n) FROM t GROUP BY host",
        "SELECT host, sum(n) AS s FROM t GROUP BY host ORDER BY s DESC LIMIT 1",
        "SELECT sum(n + 5) FROM t",
        "SELECT sum(DISTINCT n + id) FROM t",
        "SELECT id / 3, sum(n) FROM t GROUP BY 1",
        "SELECT sum(n) OVER (ORDER BY id) FROM t",
        "SELECT sum(n) OVER (ORDER BY id ROWS 1 PRECEDING) FROM t",
    ] {
        assert_refused(&lake, query, "overflow");
    }
    let cases = [
        ("SELECT sum(n) FROM t", json!([[i64::MAX - 4]])),
        ("SELECT sum(n - 1), sum(DISTINCT id / 2), sum(id * 0.5) FROM t", json!([[i64::MAX - 7, 3, 5.0]])),
        ("SELECT sum(n) FROM t WHERE id = 4", json!([[null]])),
        ("SELECT host, sum(n) FROM t WHERE id % 5 > 2 GROUP BY host", json!([["b", -5]])),
        ("SELECT id % 2 + 1, sum(n) FROM t GROUP BY id % 2 + 1 ORDER BY 1", json!([[1, BIG], [2, BIG - 5]])),
        ("SELECT sum(id) OVER (ORDER BY -id ROWS 1 PRECEDING) FROM t ORDER BY id + 1 LIMIT 1 + 1", json!([[3], [5]])),
        ("SELECT (id + 4) * 3 / 2 % 5 - 0.5 FROM t WHERE id = 3 - 2", json!([[1.5]])),
        ("SELECT a + 1 FROM (SELECT 1 AS a UNION ALL SELECT 1.5) ORDER BY 1", json!([[2.0], [2.5]])),
        ("SELECT count(*) FROM range(2 * 3)", json!([[6]])),
    ];
    for (query, expected) in cases {
        assert_eq!(lake.sql(query), expected, "{query}");
    }
}

#[test]
fn nulls_zeros_and_nanoseconds_compare_as_sql_says() {
    let scratch = scratch_with(&[]);
    let lake = with_numbers(&scratch);
    let cases: &[(&str, &[i64])] = &[
        ("(n ^ n) IS NULL AND (n ^ (n ^ id)) IS NULL", &[4]),
        ("power(n, 0) IS NULL AND pow(n, 0) IS NULL", &[4]),
        ("log(n, 1) IS NULL AND log(n, n) IS NULL", &[4]),
        ("power(id, 2) = 9 AND power(id, NULL) IS NULL", &[3]),
        ("-0.0 < 0.0 OR n * 0.0 < 0", &[]),
        ("n * 0.0 IN (0, 7) AND n * 0.0 BETWEEN 0 AND 1", &[1, 2, 3]),
        ("timestamp >= '2026-01-01T00:00:00.0000005Z'", &[2, 3, 4]),
        ("timestamp < TIMESTAMP '2026-01-01T00:00:00.0000005Z'", &[1]),
        ("to_timestamp_nanos(1767225600000000500) > timestamp", &[1]),
        ("timestamp = '2026-01-01T00:00:00.0000005Z'", &[]),
        ("timestamp = '2026-01-01T00:00:00.000001000Z'", &[2]),
        ("timestamp IN ('2026-01-01T00:00:00.0000005Z', '2026-01-01T00:00:01Z')", &[3]),
        ("timestamp BETWEEN '2026-01-01T00:00:00.0000005Z' AND '2026-01-01T00:00:01.0000005Z'", &[2, 3]),
        ("EXISTS (SELECT 1 FROM t u WHERE u.id = t.id + 2 LIMIT 1)", &[1, 2]),
        ("(SELECT count(*) FROM t u WHERE u.id = t.id + 2) = 0", &[3, 4]),
    ];
    for (predicate, ids) in cases {
        let expected = Value::from_iter(ids.iter().map(|id| json!([id])));
        assert_eq!(lake.sql(&format!("SELECT id FROM t WHERE {predicate} ORDER BY id")), expected, "{predicate}");
    }
}

#[test]
fn what_would_be_answered_wrongly_is_refused_with_its_cause() {
    let scratch = scratch_with(&[]);
    let lake = with_numbers(&scratch);
    for (query, cause) in [
        ("SELECT id FROM t WHERE id = 1 OR EXISTS (SELECT count(*) FROM t u WHERE u.id = t.id + 5000)", "aggregate"),
        ("SELECT id FROM t WHERE EXISTS (SELECT 1 FROM t u WHERE u.id = t.id OFFSET 1)", "OFFSET"),
        ("SELECT id FROM t WHERE id - 1 IN (SELECT count(*) FROM t u WHERE u.id = t.n)", "aggregate"),
        ("SELECT sum(DISTINCT n) OVER (ORDER BY id ROWS 1 PRECEDING) FROM t", "sum(DISTINCT)"),
        ("SELECT unnest([1, 2]) FROM t ORDER BY id", "not selected"),
    ] {
        assert_refused(&lake, query, cause);
    }
}
