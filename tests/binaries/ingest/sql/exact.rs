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
        ("NOT (n = ANY([1])) OR NOT (n = ANY([2]))", &[1, 2, 3]),
        ("NOT array_has(range(1, 3), n) OR NOT array_has(range(5, 7), n)", &[1, 2, 3]),
        ("id = ANY([1, 2, 3]) AND id NOT IN (2) AND host = ANY(['a', 'c'])", &[1]),
        ("id + 0 IN (CASE WHEN n < 0 THEN 3 WHEN n + 1 > 9 THEN 1 END, 7)", &[1, 3]),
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
        ("timestamp < '9999-12-31' AND '0001-01-01 00:00:00' < timestamp", &[1, 2, 3, 4]),
        ("timestamp >= TIMESTAMP '9999-12-31' OR timestamp < TIMESTAMPTZ '1600-01-01' OR id = 1", &[1]),
        ("timestamp BETWEEN '2026-01-01T00:00:01Z' AND DATE '9999-12-31'", &[3, 4]),
        ("timestamp BETWEEN '2026-01-01T00:00:00.0000005Z' AND '9999-12-31 23:59:59.9999999'", &[2, 3, 4]),
        ("timestamp IN ('9999-12-31', '2026-01-01T00:00:01Z', '0001-01-01', '2026-01-02')", &[3]),
        ("date_bin(INTERVAL '1 day', timestamp) <> '3000-01-01' AND now() < '3000-01-01'", &[1, 2, 3, 4]),
        ("timestamp::TIMESTAMP < TIMESTAMP '9999-12-31' - INTERVAL '1 day' AND id < 3", &[1, 2]),
        ("(SELECT max(to_timestamp(id)) FROM t) < DATE '9999-12-31' AND id < 3", &[1, 2]),
        (
            "id IN (SELECT id FROM (SELECT id, to_timestamp(id) a, TIMESTAMP '9999-12-31' z FROM t) WHERE a < z)",
            &[1, 2, 3, 4],
        ),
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
        ("SELECT percentile_cont(DISTINCT n, 0.5) OVER (ORDER BY id ROWS 1 PRECEDING) FROM t", "(DISTINCT)"),
        ("SELECT count(*) OVER (ORDER BY id RANGE BETWEEN 5 PRECEDING AND 1 PRECEDING) FROM t", "one side"),
        ("SELECT max(n) OVER (ORDER BY id RANGE BETWEEN 1 FOLLOWING AND 5 FOLLOWING) FROM t", "one side"),
        ("SELECT lead(n, 2) IGNORE NULLS OVER (ORDER BY id) FROM t", "IGNORE NULLS"),
        ("SELECT n FROM t a FULL JOIN t b USING (n)", "FULL JOIN with USING"),
        ("SELECT * FROM t a NATURAL RIGHT JOIN t b", "NATURAL"),
        ("SELECT * FROM (SELECT n, id FROM t) b LEFT JOIN (SELECT n, host FROM t) a USING (n)", "LEFT JOIN with USING"),
        ("SELECT (SELECT max(n) FROM t u WHERE u.id = t.id HAVING count(*) = 0) FROM t", "HAVING"),
        ("SELECT id, c FROM (SELECT id, count(*) AS c FROM t GROUP BY id) GROUP BY id, ROLLUP (c)", "determine"),
        ("SELECT unnest([1, 2]) FROM t ORDER BY id", "not selected"),
        ("SELECT host, count(*) FROM t GROUP BY host WITH ROLLUP", "GROUP BY ... WITH"),
        ("SELECT sum(a) FROM (SELECT unnest(CASE WHEN id > 1 THEN [1] ELSE ['a'] END) a, unnest([1]) FROM t)", "type"),
        ("SELECT sum(host) FROM t", r#""error":"No function matches"#),
        ("SELECT attributes ->> 'a' FROM t", "attr_get"),
        ("SELECT id FROM t WHERE row_number() OVER () = 1", "QUALIFY"),
    ] {
        assert_refused(&lake, query, cause);
    }
}

#[track_caller]
fn assert_answers(lake: &Lake, cases: &[(&str, Value)]) {
    for (query, expected) in cases {
        let reply = lake.try_sql("", json!({"query": query}));
        assert_eq!(reply.json()["rows"], *expected, "{query}: {:.300}", reply.text());
    }
}

#[test]
fn sums_of_decimals_and_durations_are_exact_or_an_error() {
    let scratch = scratch_with(&[]);
    let lake = Lake::start(&scratch);
    let over = |value: &str, call: &str| format!("SELECT {call} FROM (SELECT value AS i, {value} AS v FROM range(6))");
    let (nines, centuries) = ("9".repeat(38), "TIMESTAMP '2200-01-01' - TIMESTAMP '2000-01-01'");
    let (decimal, widest) = (format!("'{nines}'::DECIMAL(38, 0)"), format!("'{nines}{nines}'::DECIMAL(76, 0)"));
    for value in [&decimal, &widest, centuries] {
        assert_refused(&lake, &over(value, "sum(v)"), "overflow");
        assert_refused(&lake, &format!("{} GROUP BY i % 2", over(value, "sum(v)")), "overflow");
        assert_refused(&lake, &over(value, "sum(v) OVER (ORDER BY i ROWS 3 PRECEDING)"), "overflow");
    }
    // The sums of these do not fit, and their averages do.
    for value in ["'0.875'::DECIMAL(38, 38)", centuries] {
        let means = "avg(v) = max(v) AND mean(DISTINCT v) = min(v) AND sum(DISTINCT v) = max(v)";
        assert_eq!(lake.sql(&over(value, means)), json!([[true]]), "{value}");
        assert_eq!(lake.sql(&format!("{} GROUP BY i % 2", over(value, means))), json!([[true], [true]]), "{value}");
        let sliding = over(value, "avg(v) OVER (ORDER BY i ROWS 3 PRECEDING) = v");
        assert_eq!(lake.sql(&sliding), json!(vec![[true]; 6]), "{value}");
    }
    assert_eq!(lake.sql(&over("value::DECIMAL(5, 2)", "sum(v), avg(v)")), json!([["15.00", "2.500000"]]));
}

#[test]
fn a_float_that_has_left_a_frame_leaves_no_trace() {
    let scratch = scratch_with(&[]);
    let rows = "(VALUES (1, 1e300), (2, 1.0), (3, 2.0), (4, 1e300 * 1e300), (5, NULL), (6, NULL), (7, 4.0)) v(i, x)";
    let query = format!("SELECT sum(x) OVER w, avg(x) OVER w FROM {rows} WINDOW w AS (ORDER BY i ROWS 1 PRECEDING)");
    let infinite = ["Infinity"; 2];
    let expected = json!([[1e300, 1e300], [1e300, 5e299], [3.0, 1.5], infinite, infinite, [null, null], [4.0, 4.0]]);
    assert_eq!(Lake::start(&scratch).sql(&query), expected);
}

#[test]
fn a_sliding_frame_gives_what_its_rows_alone_would() {
    let scratch = scratch_with(&[]);
    let lake = Lake::start(&scratch);
    let x = "CASE WHEN value = 3 THEN 1e15 WHEN value / 4 = 2 THEN NULL WHEN value > 19 THEN 0.1 ELSE value % 5 END";
    let rows = format!("WITH v AS (SELECT value AS i, {x} AS x, nullif(value % 7, 2) AS y FROM range(25))");
    let of_one = ["min", "max", "median", "var", "var_pop", "stddev", "stddev_pop"].map(|name| format!("{name}(x)"));
    let of_two =
        "covar_samp covar_pop corr regr_slope regr_intercept regr_r2 regr_avgx regr_avgy regr_sxx regr_syy regr_sxy";
    let of_two = of_two.split(' ').map(|name| format!("{name}(y, x)"));
    for call in of_one.into_iter().chain(of_two).chain(["bit_xor(x::BIGINT)".into()]) {
        let slid = lake.sql(&format!("{rows} SELECT {call} OVER (ORDER BY i ROWS 2 PRECEDING) FROM v ORDER BY i"));
        for (last, slid) in slid.as_array().unwrap().iter().enumerate() {
            let alone = lake.sql(&format!("{rows} SELECT {call} FROM v WHERE i BETWEEN {last} - 2 AND {last}"));
            let (slid, alone) = (&slid[0], &alone[0][0]);
            let is_near =
                slid.as_f64().zip(alone.as_f64()).is_some_and(|(a, b)| (a - b).abs() <= 1e-9 * b.abs().max(1.0));
            assert!(slid == alone || is_near, "{call} up to row {last}: {slid}, not {alone}");
        }
    }
}

#[test]
fn the_two_zeros_are_one_value_wherever_values_are_compared() {
    let scratch = scratch_with(&[]);
    let lake = Lake::start(&scratch);
    lake.create_timed("t", &[("id", "long"), ("x", "double")]);
    let row = |(id, x): (i64, f64)| json!({"timestamp": T0, "id": id, "x": x});
    lake.write_documents("t", "force", [(1, 0.0), (2, -0.0)].map(row));
    lake.write_documents("t", "wait_for", [(3, 0.0), (4, 1.5)].map(row));
    assert_eq!(lake.sql("SELECT x FROM t WHERE id = 2").to_string(), "[[-0.0]]");
    let cases = [
        ("SELECT x, count(*) FROM t GROUP BY x ORDER BY x", json!([[0.0, 3], [1.5, 1]])),
        ("SELECT count(*) FROM t GROUP BY ROLLUP (x) ORDER BY 1", json!([[1], [3], [4]])),
        ("SELECT count(*) FROM t GROUP BY [x], struct(x) ORDER BY 1", json!([[1], [3]])),
        ("SELECT DISTINCT x FROM t ORDER BY x", json!([[0.0], [1.5]])),
        ("SELECT DISTINCT ON (x) id FROM t ORDER BY x, id", json!([[1], [4]])),
        ("SELECT count(DISTINCT x) FROM t", json!([[2]])),
        (
            "SELECT count(DISTINCT x), count(DISTINCT id), array_agg(id ORDER BY x, id) FROM t",
            json!([[2, 4, [1, 2, 3, 4]]]),
        ),
        ("SELECT array_agg(DISTINCT x ORDER BY x) FROM t", json!([[[0.0, 1.5]]])),
        ("SELECT count(*) FROM (SELECT 0 UNION SELECT x FROM t)", json!([[2]])),
        ("WITH RECURSIVE n(z) AS (SELECT 0.0 UNION SELECT -z FROM n) SELECT count(*) FROM n", json!([[1]])),
        ("SELECT x FROM t EXCEPT SELECT 0.0", json!([[1.5]])),
        ("SELECT x FROM t WHERE id = 2 INTERSECT SELECT 0.0", json!([[0.0]])),
        ("SELECT id FROM t ORDER BY x, id LIMIT 2", json!([[1], [2]])),
        (
            "SELECT count(*) OVER (PARTITION BY x), rank() OVER (ORDER BY x) FROM t ORDER BY id LIMIT 2",
            json!([[3, 1], [3, 1]]),
        ),
        ("SELECT count(*) FROM t a JOIN t b USING (x)", json!([[10]])),
        ("SELECT count(*) FROM t WHERE x IN (SELECT x FROM t WHERE id = 2)", json!([[3]])),
        ("SELECT id FROM t WHERE x NOT IN (SELECT x FROM t WHERE id = 2)", json!([[4]])),
        (
            "SELECT CASE x WHEN 0 THEN 1 END, nullif(x, 0), array_has([0.0], x), [x] = [0.0] FROM t WHERE id = 2",
            json!([[1, null, true, true]]),
        ),
        ("SELECT count(*) FROM t WHERE CASE WHEN id = 4 THEN 1 ELSE x END = 0", json!([[3]])),
    ];
    assert_answers(&lake, &cases);
}

#[test]
fn what_can_fail_is_not_run_on_rows_that_a_condition_rules_out() {
    let scratch = scratch_with(&[]);
    let lake = Lake::start(&scratch);
    lake.create_timed("t", &[("id", "long"), ("m", "long"), ("s", "text")]);
    let rows = [(1, Some(0), "none"), (2, Some(2), "12"), (3, Some(5), "7"), (4, None, "9")];
    lake.write_documents("t", "force", rows.map(|(id, m, s)| json!({"timestamp": T0, "id": id, "m": m, "s": s})));
    let cases = [
        ("SELECT id FROM t WHERE m <> 0 AND 10 / m > 2", json!([[2]])),
        ("SELECT id FROM t WHERE 10 % m = 0 AND m <> 0 ORDER BY id", json!([[2], [3]])),
        ("SELECT id FROM t WHERE m = 0 OR 10 / m > 2 ORDER BY id", json!([[1], [2]])),
        ("SELECT id FROM t WHERE s ~ '^[0-9]+$' AND s::INT > 9", json!([[2]])),
        ("SELECT id FROM t WHERE length(s) < 3 AND (id = 3 OR s::INT > 9) ORDER BY id", json!([[2], [3]])),
        ("SELECT id FROM (SELECT id, s::INT AS n FROM t WHERE id > 1) WHERE n > 9", json!([[2]])),
        ("SELECT value FROM range(5) WHERE value <> 0 AND 10 / value > 5", json!([[1]])),
        ("SELECT id FROM t GROUP BY id HAVING sum(m) <> 0 AND 10 / sum(m) > 2", json!([[2]])),
        ("SELECT a.id FROM t a JOIN t b ON a.id = b.id AND a.m + b.m <> 0 AND 20 / (a.m + b.m) > 2", json!([[2]])),
        ("SELECT sum(s::INT) FILTER (WHERE id > 1), count(10 / m) FILTER (WHERE m <> 0) FROM t", json!([[28, 2]])),
        (
            "SELECT value <> 0 AND 4 / value > 2 AS b, count(*) FROM range(3) GROUP BY b ORDER BY b",
            json!([[false, 2], [true, 1]]),
        ),
    ];
    assert_answers(&lake, &cases);
    for (value, expected) in [
        ("m <> 0 AND 10 / m > 2", json!([[false], [true], [false], [null]])),
        ("m <> 0 AND s::INT > 9", json!([[false], [true], [false], [false]])),
        ("m = 0 OR s::INT > 8", json!([[true], [true], [false], [true]])),
        ("CASE WHEN m <> 0 THEN 10 / m > 2 ELSE id = 4 END", json!([[false], [true], [false], [true]])),
        ("CASE WHEN m = 0 THEN NULL ELSE 10 / m > 2 END", json!([[null], [true], [false], [null]])),
    ] {
        assert_eq!(lake.sql(&format!("SELECT {value} FROM t ORDER BY id")), expected, "{value}");
    }
    assert_refused(&lake, "SELECT id FROM t WHERE id < 4 AND 10 / m > 2", "Divide by zero");
}

#[test]
fn a_subquery_with_no_row_is_null_and_a_cast_is_not_taken_for_its_operand() {
    let scratch = scratch_with(&[]);
    let cases = [
        ("SELECT (SELECT count(*) FROM t LIMIT 0)", json!([[null]])),
        ("SELECT (SELECT 1 FROM t WHERE id = 9) IS NULL, coalesce((SELECT 1 WHERE false), 2)", json!([[true, 2]])),
        (
            "SELECT (SELECT count(*) FROM t u WHERE u.id = t.id + 3 GROUP BY u.id) FROM t ORDER BY id LIMIT 2",
            json!([[1], [null]]),
        ),
        ("SELECT id::TEXT FROM t ORDER BY id DESC LIMIT 1", json!([["4"]])),
        ("SELECT sum(id * 4)::TEXT FROM t GROUP BY id ORDER BY sum(id * 4)", json!([["4"], ["8"], ["12"], ["16"]])),
        ("SELECT id::DOUBLE / 2 FROM t ORDER BY id / 2, id DESC", json!([[0.5], [1.5], [1.0], [2.0]])),
        (
            "SELECT DISTINCT id / 2, timestamp::DATE FROM t ORDER BY timestamp::DATE, id / 2 DESC LIMIT 1",
            json!([[2, "2026-01-01"]]),
        ),
        (
            "SELECT grouping(timestamp::DATE), grouping(id * 0) FROM t GROUP BY ROLLUP (timestamp::DATE, id * 0) ORDER BY 1, 2",
            json!([[0, 0], [0, 1], [1, 1]]),
        ),
        ("SELECT max((id * 4)::TEXT), max(id * 4) FROM t", json!([["8", 16]])),
        (
            "SELECT a FROM (VALUES (1.9), (1.2), (1.5)) v(a) GROUP BY a ORDER BY a::INT, a DESC",
            json!([[1.9], [1.5], [1.2]]),
        ),
        ("SELECT unnest([(id * 1.5)::INT]), unnest([id * 1.5]) FROM t WHERE id = 1", json!([[1, 1.5]])),
        (
            "SELECT timestamp::DATE AS day, count(*) FROM t GROUP BY day HAVING day > '2020-01-01'",
            json!([["2026-01-01", 4]]),
        ),
        (
            "SELECT host || '!', count(*) FROM t GROUP BY ROLLUP (host || '!') ORDER BY 1",
            json!([["a!", 2], ["b!", 2], [null, 4]]),
        ),
    ];
    assert_answers(&with_numbers(&scratch), &cases);
}

#[test]
fn an_offset_inside_a_query_skips_the_rows_that_its_order_puts_first() {
    let scratch = scratch_with(&[]);
    let lake = with_numbers(&scratch);
    for (query, rows) in [
        ("SELECT sum(id) FROM (SELECT id FROM t ORDER BY host DESC, id OFFSET 2)", json!([[3]])),
        ("SELECT id FROM (SELECT id FROM t ORDER BY id DESC OFFSET 2) ORDER BY id", json!([[1], [2]])),
        ("SELECT id FROM (SELECT id FROM t ORDER BY id DESC LIMIT NULL OFFSET 3) ORDER BY id", json!([[1]])),
        ("SELECT id FROM (SELECT id FROM t ORDER BY timestamp DESC OFFSET 3) ORDER BY id", json!([[1]])),
        ("SELECT id FROM (SELECT id FROM (SELECT id FROM t ORDER BY -id LIMIT 3) OFFSET 2) ORDER BY id", json!([[2]])),
        ("SELECT (SELECT id FROM t ORDER BY host DESC, id OFFSET 3)", json!([[2]])),
        ("SELECT id FROM t ORDER BY host DESC, id OFFSET 3", json!([[2]])),
    ] {
        assert_eq!(lake.try_sql("", json!({"query": query})).ok()["rows"], rows, "{query}");
    }
}

#[test]
fn the_largest_counts_are_those_of_all_readers_together() {
    let scratch = scratch_with(&[]);
    let lake = Lake::start(&scratch);
    lake.create_timed("t", &[("buyer", "text"), ("n", "long")]);
    // Each write is a file with a leader of its own, and `steady` leads in none.
    for file in 0..4 {
        let rare = (0..30_000).map(|n| json!(format!("rare-{}", n + file * 15_000)));
        let common = [(json!(format!("burst-{file}")), 100 + file), (json!("steady"), 60), (Value::Null, 30)];
        let users = common.into_iter().flat_map(|(user, count)| std::iter::repeat_n(user, count)).chain(rare);
        lake.write_documents("t", "force", users.map(|user| json!({"timestamp": T0, "buyer": user, "n": file})));
    }
    let top = "SELECT buyer, count(*) AS c, sum(n) FROM t WHERE n >= 0 GROUP BY 1 ORDER BY c DESC, 1 LIMIT";
    assert_eq!(lake.sql(&format!("{top} 2")), json!([["steady", 240, 360], [null, 120, 180]]));
    assert_eq!(lake.sql(&format!("{top} 1 OFFSET 2")), json!([["burst-3", 103, 309]]));
    assert_eq!(lake.sql(&format!("{top} 1 OFFSET 6")), json!([["rare-15000", 2, 1]]));
}

#[test]
fn a_long_array_is_as_good_as_a_list() {
    let scratch = scratch_with(&[]);
    let lake = with_numbers(&scratch);
    let hosts = Vec::from_iter((0..1000).map(|n| format!("'{n:032}'"))).join(", ");
    let query = format!("SELECT count(*) FROM t, range(5000) WHERE concat(host, value) = ANY(['a7', {hosts}])");
    assert_eq!(lake.sql(&query), json!([[2]]));
}

#[test]
fn a_condition_or_a_projection_stays_where_it_means_the_same() {
    let scratch = scratch_with(&[]);
    let lake = with_numbers(&scratch);
    let sides =
        "(VALUES (-1, 2), (1, 2), (0, 3)) l(a, b) RIGHT JOIN (SELECT a FROM (VALUES (2), (3), (0)) v(a) WHERE a > 1) r";
    let cases = [
        (&*format!("SELECT l.a, count(*) FROM {sides} ON l.b = r.a GROUP BY l.a HAVING l.a > 0"), json!([[1, 1]])),
        ("SELECT count(DISTINCT 2), min(id) FROM t WHERE id % 9 = 8", json!([[0, null]])),
        ("SELECT 'all', count(*) FROM t WHERE id % 9 = 8 GROUP BY 1", json!([])),
        ("SELECT * FROM (SELECT count(*) AS c FROM t) WHERE c IN (NULL, NULL)", json!([])),
        ("SELECT count(*) FROM t GROUP BY ROLLUP (host) HAVING (SELECT max(id) FROM t) > 9", json!([])),
        (
            "SELECT a, c FROM (SELECT value + 1 AS a, value * 2 AS b, -value AS c FROM range(100000)) \
             WHERE b IN (SELECT id FROM t) ORDER BY a",
            json!([[2, -1], [3, -2]]),
        ),
        (
            "SELECT * FROM (SELECT 1 AS k, 2 AS x) a LEFT JOIN (SELECT 3 AS k, 4 AS y) b USING (k)",
            json!([[1, 2, null]]),
        ),
        (
            "SELECT k, y FROM (SELECT 1 AS k, 2 AS x) b LEFT JOIN (SELECT 3 AS k, 4 AS y) a USING (k)",
            json!([[1, null]]),
        ),
        (
            "SELECT DISTINCT host FROM (SELECT host FROM t GROUP BY 1) g JOIN t USING (host) ORDER BY 1",
            json!([["a"], ["b"]]),
        ),
        (
            "SELECT count(*) FROM (SELECT a, b, count(*) FROM \
             (SELECT value / 7 AS a, value % 2 AS b FROM range(70000) ORDER BY 1 LIMIT 70000) GROUP BY a, ROLLUP (b))",
            json!([[30_000]]),
        ),
        (
            "SELECT count(*) FROM (SELECT DISTINCT host, item FROM \
             (SELECT host, unnest(ids) AS item FROM (SELECT host, array_agg(id) AS ids FROM t GROUP BY host)))",
            json!([[4]]),
        ),
        (
            "SELECT value FROM range(3) WHERE value = 1 GROUP BY ROLLUP (value) ORDER BY 1 NULLS FIRST",
            json!([[null], [1]]),
        ),
        (
            "SELECT value FROM range(3) WHERE value = 1 GROUP BY ROLLUP (value) ORDER BY 1 NULLS LAST",
            json!([[1], [null]]),
        ),
        ("SELECT id FROM t WHERE n IS DISTINCT FROM -5 AND id > 1 ORDER BY id", json!([[2], [4]])),
        ("SELECT false IS NOT DISTINCT FROM false AND false, 1 IS DISTINCT FROM 0 + 1 OR true", json!([[false, true]])),
    ];
    assert_answers(&lake, &cases);
}

#[test]
fn only_the_keys_of_is_not_distinct_from_match_nulls() {
    let scratch = scratch_with(&[]);
    let lake = with_numbers(&scratch);
    for (joins, rows) in [
        ("JOIN t b ON a.id IS NOT DISTINCT FROM b.id WHERE a.n = b.n", 3),
        ("LEFT JOIN t b ON a.id IS NOT DISTINCT FROM b.id WHERE a.n = b.n", 3),
        ("JOIN t b ON a.n IS NOT DISTINCT FROM b.n JOIN t c ON c.id = b.id", 6),
        ("JOIN t b ON a.n = b.n JOIN t c ON c.id IS NOT DISTINCT FROM b.id", 5),
    ] {
        assert_eq!(lake.sql(&format!("SELECT count(*) FROM t a {joins}")), json!([[rows]]), "{joins}");
    }
}
