//! Two `IN` lists of one column keep SQL's rules for nulls.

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
