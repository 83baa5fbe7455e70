//! Statements that would take the process's stack, memory or cores.

use super::*;

fn nest(open: &str, middle: &str, close: &str, depth: usize) -> String {
    format!("{}{middle}{}", open.repeat(depth), close.repeat(depth))
}

/// `steps` CTEs, each of which is `step` with the one before it for `$`.
fn chain(step: &str, steps: usize) -> String {
    let ctes = (0..steps).map(|n| format!(", t{} AS ({})", n + 1, step.replace('$', &format!("t{n}"))));
    format!(
        "WITH t0 AS (SELECT value AS a FROM range(3)){} SELECT * FROM t{steps} WHERE a IS NULL",
        String::from_iter(ctes)
    )
}

#[track_caller]
fn assert_all_refused(lake: &Lake, queries: &[String]) {
    for query in queries {
        let reply = lake.try_sql("", json!({"query": query}));
        assert_eq!(reply.status, 400, "{query:.80}: {:.200}", reply.text());
        assert!(reply.body.len() < 5000, "{query:.80}");
    }
    #[cfg(target_os = "linux")]
    {
        let status = std::fs::read_to_string(format!("/proc/{}/status", lake.process.id())).unwrap();
        let peak_kib = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap();
        assert!(peak_kib.parse::<u64>().unwrap() < 700 << 10, "{peak_kib}");
    }
}

#[test]
fn f21_deep_and_huge_statements_are_refused_and_those_at_the_limits_run() {
    let scratch = scratch_with(&[]);
    let lake = Lake::start(&scratch);
    let expressions = [
        nest("(", "1", ")", 41),
        nest("(", "1", ")", 400_000),
        nest("1 + ", "1", "", 501),
        nest("1+", "1", "", 19_000),
        nest("1+", "1", "", 400_000),
        nest("- ", "1", "", 19_000),
        nest("NOT ", "true", "", 19_000),
        nest("INTERVAL ", "'1'", "", 19_000),
        nest("CASE WHEN ", "true", " THEN true END", 2000),
        nest("CAST(", "1 1", ")", 39),
        nest("position(", "1", ")", 39),
        nest("(SELECT ", "1", ")", 9),
        nest("coalesce(", "random()", ", 1)", 39),
        format!("CAST(NULL AS {})", nest("STRUCT<a INT, b ", "INT", ">", 2000)),
        format!("CAST(NULL AS INT{})", "[]".repeat(100_000)),
        format!("arrow_cast(NULL, '{}')", nest("List(", "Int8", ")", 10_000)),
        format!("'{}'", "x".repeat((64 << 10) + 1)),
        format!("$${}$$", "x".repeat(900_000)),
        "9".repeat(900_000),
        format!("1 IN ({}1)", "1,".repeat(60_000)),
        format!("{}1", "1,".repeat(2000)),
    ];
    let mut queries = Vec::from_iter(expressions.iter().map(|expression| format!("SELECT {expression}")));
    queries.extend([
        nest("EXPLAIN ", "SELECT 1", "", 19_000),
        nest("SELECT 1 UNION ", "SELECT 1", "", 9000),
        nest("", "SELECT 1 FROM events", " JOIN events", 9000),
        format!("SELECT * FROM {}", nest("((SELECT * FROM ", "x y z", "))", 19)),
        format!("SELECT 1 FROM events GROUP BY CUBE({}host)", "raw,".repeat(40)),
        chain("SELECT x.a FROM $ x, $ y", 40),
        chain("SELECT a + a AS a FROM $", 60),
        chain("SELECT struct(a, a) AS a FROM $", 60),
    ]);
    assert_all_refused(&lake, &queries);
    refused(&lake.try_sql("", json!({"query": " ".repeat(2 << 20)})), 413);
    let deep_body = format!(r#"{{"query": "SELECT 1", "other": {}}}"#, nest("[", "", "]", 400_000));
    refused(&lake.query.send("POST /api/v1/sql", &[JSON], deep_body), 400);

    let values = Vec::from_iter((0..5000).map(|n| n.to_string())).join(",");
    let within = [
        (format!("SELECT {}", nest("(", "1", ")", 40)), 1),
        (format!("SELECT {}", nest("CAST(", "1", " AS INT)", 40)), 1),
        (format!("SELECT {} FROM range(1, 2)", nest("value + ", "1", "", 499)), 500),
        (format!("SELECT length('{}')", "x".repeat(64 << 10)), 64 << 10),
        (format!("SELECT count(*) FROM range(9000) WHERE value IN ({values})"), 5000),
        (format!("SELECT {}", nest("(SELECT ", "1", ")", 8)), 1),
    ];
    for (query, value) in within {
        assert_eq!(lake.sql(&query), json!([[value]]), "{query:.80}");
    }
}

#[test]
fn f21_values_that_would_not_fit_memory_are_refused_before_they_are_built() {
    let scratch = scratch_with(&[]);
    let lake = Lake::start(&scratch);
    let literal = format!("'{}'", "x".repeat(60_000));
    let queries = [
        "SELECT repeat('x', 2000000000)",
        "SELECT lpad('x', 2000000000, 'y')",
        "VALUES (rpad('x', 2000000000))",
        "SELECT repeat('x', 1000000) FROM range(100000)",
        "SELECT count(*) FROM range(100000) WHERE repeat('x', 1000000 + value) = ''",
        "SELECT * FROM range(length(repeat('x', 2000000000)))",
        "SELECT range(10000000000)",
        "SELECT generate_series(TIMESTAMP '2000-01-01', TIMESTAMP '2200-01-01', INTERVAL '1 microsecond')",
        "SELECT array_repeat(array_repeat(1, 100000), 100000)",
        "SELECT array_resize([1], 2000000000, 0)",
        "SELECT array_to_string(range(100000), repeat('x', 100000))",
        "SELECT replace(repeat('x', 100000), 'x', repeat('y', 100000))",
        "SELECT regexp_replace(repeat('x', 100000), 'x', repeat('y', 100000), 'g')",
        "SELECT position(repeat('a', 1000000) || 'b' IN repeat('a', 5000000))",
        "SELECT levenshtein(repeat('a', 1000000), repeat('b', 1000000))",
        "WITH RECURSIVE n(s) AS (SELECT 'xx' UNION ALL SELECT s || s || s || s || s || s || s FROM n) SELECT max(length(s)) FROM n",
        "SELECT max(s) FROM (SELECT unnest(range(1000000)) AS n, s FROM (SELECT repeat('x', 50000 + value) s FROM range(2))) WHERE n > 0",
        "SELECT a.s, b.value FROM (SELECT range(100000 + value) AS s FROM range(2)) a, range(100000) b",
        "SELECT array_agg(value) OVER () FROM range(100000)",
        "SELECT CAST(NULL AS INT[2000000000]) FROM range(10)",
        "SELECT arrow_cast(NULL, 'FixedSizeBinary(2000000000)')",
        &format!("SELECT {literal} FROM range(100000)"),
        &format!("SELECT string_agg('a', {literal}) FROM range(100000)"),
    ];
    assert_all_refused(&lake, &queries.map(String::from));
    let within = [
        ("SELECT length(repeat('x', 1000000))", json!(1_000_000)),
        ("SELECT position('b' IN trim(' ab ')) + length(trim(LEADING 'a' FROM 'ab'))", json!(3)),
        ("SELECT count(*) FROM (SELECT unnest(range(100000)))", json!(100_000)),
        ("SELECT max(value) AS m FROM range(9) GROUP BY value % 1 ORDER BY m DESC LIMIT 100000000000", json!(8)),
        // Its estimate is far over the limit, and its result is not.
        (
            "SELECT sum(length(replace(lpad('x', 300 + value % 1), 'x', lpad('', 100)))) FROM range(9000)",
            json!(9000 * 399),
        ),
        ("SELECT [1] || 2 || [3] = [1, 2, 3] AND 'a' || 1 = 'a1' AND 'a' || NULL IS NULL", json!(true)),
        (
            "SELECT array_agg(value) OVER (ORDER BY value ROWS 1 PRECEDING) FROM range(9) ORDER BY value DESC LIMIT 1",
            json!([7, 8]),
        ),
    ];
    for (query, value) in within {
        assert_eq!(lake.sql(query), json!([[value]]), "{query}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn the_deadline_frees_the_cores_of_work_that_never_yields() {
    let scratch = scratch_with(&[]);
    let lake = Lake::with_logs(&scratch);
    let queries = [
        ENDLESS,
        "SELECT count(*) FROM range(9000000000000000000) WHERE value < 0",
        "SELECT sum(a.id * b.id % (c.id + d.id + 1)) FROM logs a CROSS JOIN (logs b CROSS JOIN (logs c CROSS JOIN logs d))",
        "SELECT count(*) FROM range(1000000) a JOIN range(1000000) b ON a.value + b.value < 0",
        "SELECT count(*) FROM range(500000) a JOIN range(500000) b ON a.value % 1 = b.value % 1 AND a.value + b.value < 0",
        "SELECT median(value) OVER (ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING) FROM range(200000)",
        "SELECT sum(levenshtein(repeat('a', 1000 + value % 2), repeat('b', 1000))) FROM range(100000)",
    ];
    for query in queries {
        let reply = lake.try_sql("", json!({"query": query, "limits": {"timeout_seconds": 0.7}}));
        assert_eq!(reply.status, 504, "{query}: {}", reply.text());
    }
    lake.await_rest();
    assert_eq!(lake.reserved_bytes(), 0);
}
