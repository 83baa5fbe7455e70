//! Expressions that DataFusion's optimizer would get wrong keep their meaning.

use super::*;

#[test]
fn two_lists_of_one_column_are_null_where_sql_says_so() {
    let scratch = scratch_with(&[]);
    let lake = Lake::start(&scratch);
    let rows = "(VALUES (1, 2), (2, 2), (9, NULL), (NULL, 1)) t(a, b)";
    let cases = [
        ("a IN (1, 2) AND a NOT IN (2, NULL)", json!([null, false, false, null])),
        ("(a = 1 OR a = 2) AND NOT a IN (2, NULL)", json!([null, false, false, null])),
        ("a NOT IN (1, 3) OR a NOT IN (2, 4)", json!([true, true, true, null])),
        ("NOT (a IN (1, 3) AND a IN (2, 4))", json!([true, true, true, null])),
        ("NOT ((a = 1 OR a = 3) AND (a = 2 OR a = 4 OR a = 5))", json!([true, true, true, null])),
        ("a IN (b, 7) AND a IN (2, 8)", json!([false, true, false, null])),
        ("a IN (1, 2) AND a NOT IN (b, 8)", json!([true, false, false, null])),
    ];
    let values = |sql: String| {
        let body = lake.query.send("POST /api/v1/sql", &[JSON], json!({"query": sql}).to_string()).ok();
        Value::from_iter(body["rows"].as_array().unwrap().iter().map(|row| row[0].clone()))
    };
    for (predicate, expected) in cases {
        assert_eq!(values(format!("SELECT {predicate} FROM {rows} ORDER BY a NULLS LAST")), expected, "{predicate}");
        let passing = expected.as_array().unwrap().iter().filter(|value| **value == true).count();
        assert_eq!(values(format!("SELECT count(*) FROM {rows} WHERE {predicate}")), json!([passing]), "{predicate}");
    }
}

#[test]
fn casts_patterns_and_subqueries_pick_the_rows_that_sql_says() {
    let scratch = scratch_with(&[]);
    let lake = Lake::start(&scratch);
    lake.create_timed("t", &[("id", "long"), ("n", "long"), ("path", "text")]);
    let rows = [
        json!({"timestamp": "2026-01-01T00:00:00Z", "id": 1, "n": 1, "path": r"C:\logs"}),
        json!({"timestamp": "2026-01-01T00:00:00.5Z", "id": 2, "n": 1_i64 << 40, "path": "C:logs"}),
        json!({"timestamp": "2026-01-01T03:00:00Z", "id": 3}),
    ];
    lake.write_documents("t", "force", rows);
    let cases: &[(&str, &[i64])] = &[
        (r"path ~ ':\\logs'", &[1]),
        (r"path !~* '^c:\\'", &[2]),
        (r"regexp_like(path, ':' || '\\l')", &[1]),
        ("NOT path ~ '.*'", &[]),
        ("TRY_CAST(n AS INT) > 0", &[1]),
        ("CAST(timestamp AS TIMESTAMP(0)) = '2026-01-01'", &[1, 2]),
        ("timestamp::TIMESTAMP AT TIME ZONE '-05:00' > TIMESTAMPTZ '2026-01-01T06:00:00Z'", &[3]),
        ("CAST(CAST(id * 0.7 AS DECIMAL(5, 1)) AS INT) = 1", &[2]),
        ("id = ANY (SELECT id FROM t WHERE n = 1)", &[1]),
        ("id <> ALL (SELECT id FROM t WHERE n = 1)", &[2, 3]),
        ("id = 2 AND id NOT IN (SELECT n FROM t)", &[]),
        ("id > 1 AND id NOT IN (SELECT n FROM t WHERE id < 3)", &[2, 3]),
        ("n NOT IN (SELECT id FROM t)", &[2]),
        ("n NOT IN (SELECT id FROM t WHERE id > 9)", &[1, 2, 3]),
        ("5 NOT IN (SELECT n FROM t)", &[]),
        ("id = 2 OR id NOT IN (SELECT n FROM t)", &[2]),
        ("id = 0 OR n NOT IN (SELECT id FROM t)", &[2]),
        ("id = 0 OR n NOT IN (SELECT id FROM t WHERE id > 9)", &[1, 2, 3]),
        ("(id IN (SELECT n FROM t)) IS NULL", &[2, 3]),
        ("NOT (id = 0 OR n IN (SELECT id FROM t))", &[2]),
        ("id IN (SELECT u.id FROM t u WHERE u.path = t.path)", &[1, 2]),
    ];
    for (predicate, ids) in cases {
        let expected = Value::from_iter(ids.iter().map(|id| json!([id])));
        assert_eq!(lake.sql(&format!("SELECT id FROM t WHERE {predicate} ORDER BY id")), expected, "{predicate}");
    }
    let grouped = "SELECT TRY_CAST(n AS INT) AS m, count(*) FROM t GROUP BY m HAVING m > 0 ORDER BY m";
    assert_eq!(lake.sql(grouped), json!([[1, 1]]));
}
