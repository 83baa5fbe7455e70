//! Delete tasks, from their routes and from the command line.

use super::*;

const TASKS: &str = "/api/v1/delete-tasks";

impl Lake {
    fn try_delete(&self, predicate: &str, more: Value) -> Reply {
        let mut request = json!({"index_id": "orders", "predicate_sql": predicate});
        request.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
        self.query.send(&format!("POST {TASKS}"), &[JSON], request.to_string())
    }

    /// Gives the task's path.
    #[track_caller]
    fn submit_delete(&self, predicate: &str, more: Value) -> String {
        let reply = self.try_delete(predicate, more);
        assert_eq!(reply.status, 201, "{predicate}: {}", reply.text());
        format!("{TASKS}/{}", serde_json::from_str::<Value>(reply.text()).unwrap()["task_id"].as_str().unwrap())
    }

    /// Gives the task once it has ended.
    #[track_caller]
    fn delete(&self, predicate: &str, more: Value) -> Value {
        let path = self.submit_delete(predicate, more);
        eventually("the task ends", || {
            ["done", "failed"].iter().any(|end| self.query.get(&path).ok()["state"] == *end)
        });
        self.query.get(&path).ok()
    }
}

#[test]
fn a_task_deletes_the_rows_that_a_query_with_its_predicate_finds() {
    let scratch = scratch_with(&[("NEEDLE_SWEEP_SECS", "0.02")]);
    let lake = Lake::with_orders(&scratch);
    let predicates = [
        "k = 'key-1'",
        "'key-2' = K and n > 30 -- a comment\r\n",
        "k IN ('key-3', NULL, 'absent') OR k = 'key-4'",
        "k = 'key-0' OR n = 5",
        "k NOT IN ('key-5', NULL)",
        "k <> 'key-5' AND n BETWEEN 10 AND 19",
        "k IS NULL AND n % 2 = 0",
        "match_terms(k, '6') AND n < 50",
        "attr_get(attributes, 'more') = '7'",
        "coalesce(k, 'none') LIKE 'no%'",
        "\"at\" >= '2100-01-01'",
        "1 = 0",
        "true",
    ];
    for first in (0..100).step_by(20) {
        let key = |n: i64| (n % 8 < 7).then(|| format!("key-{}", n % 8));
        let rows = (first..first + 20).map(|n| json!({"at": T0 + n, "k": key(n), "n": n, "more": n % 10}));
        lake.ingest.send("POST /orders/_bulk?commit=force", &[], bulk_body(rows)).ok();
    }
    let select =
        |sql: &str| lake.query.send("POST /api/v1/sql", &[JSON], json!({"query": sql}).to_string()).ok()["rows"].take();
    for predicate in predicates {
        let found = select(&format!("SELECT count(*) FROM orders WHERE {predicate}\n"));
        let kept = select(&format!("SELECT n FROM orders WHERE ({predicate}\n) IS NOT TRUE ORDER BY n"));
        assert_eq!(lake.delete(predicate, Value::Null)["rows_deleted"], found[0][0], "{predicate}");
        assert_eq!(select("SELECT n FROM orders ORDER BY n"), kept, "{predicate}");
    }
    assert_eq!(lake.metric("needle_lake_deleted_rows_total"), 100.0);
}

#[test]
fn a_field_with_capitals_needs_no_quotes_as_in_a_query() {
    let scratch = scratch_with(&[("NEEDLE_SWEEP_SECS", "0.02")]);
    let lake = Lake::with_orders(&scratch);
    let mut config = lake.query.get("/api/v1/indexes/orders").ok();
    config["doc_mapping"]["field_mappings"].as_array_mut().unwrap().push(json!({"name": "userId", "type": "long"}));
    lake.query.send("PUT /api/v1/indexes/orders", &[JSON], config.to_string()).ok();
    let rows = (0..4).map(|n| json!({"at": T0, "k": "a", "n": n, "userId": n}));
    lake.ingest.send("POST /orders/_bulk", &[], bulk_body(rows)).ok();
    lake.delete("userId = 0 OR USERID = 1 OR \"userId\" = 2", Value::Null);
    assert_eq!(lake.stored(), [3]);
}

#[test]
fn bounds_are_half_open_in_any_time_zone_and_reach_uncommitted_rows() {
    let scratch = scratch_with(&[("NEEDLE_SWEEP_SECS", "0.02")]);
    let lake = Lake::with_orders(&scratch);
    let rows = (0..5).map(|n| json!({"at": format!("2026-01-01T00:00:0{n}Z"), "k": "a", "n": n}));
    lake.ingest.send("POST /orders/_bulk", &[], bulk_body(rows)).ok();
    let task =
        lake.delete("6 / n > 0", json!({"start_ts": "2026-01-01T01:00:01+01:00", "end_ts": "2026-01-01T00:00:03Z"}));
    assert_eq!((&task["start_ts"], lake.stored()), (&json!("2026-01-01T00:00:01Z"), vec![0, 3, 4]));
    let task = lake.delete("6 / n > 0", Value::Null);
    assert_eq!((&task["state"], &task["rows_deleted"], lake.stored()), (&json!("failed"), &Value::Null, vec![0, 3, 4]));
    assert_mentions(task["error"].as_str().unwrap(), &["predicate_sql", "zero"]);
    let task = lake.delete("n * 4611686018427387904 = 0", Value::Null);
    assert_eq!((&task["state"], lake.stored()), (&json!("failed"), vec![0, 3, 4]));
    assert_mentions(task["error"].as_str().unwrap(), &["overflow"]);
}

#[test]
fn a_deleted_value_leaves_the_wal_its_mirror_the_lake_and_another_processs_results() {
    const SECRET: &str = "zz-private";
    let scratch = scratch_with(&[("NEEDLE_COMMIT_SECS", "0.05"), ("NEEDLE_SNAPSHOT_RETAIN_SECS", "0.5")]);
    let catalog = format!("--lake-catalog sqlite://{}", scratch.path("shared.sqlite").display());
    let join = |flags: &str| Lake::run(lake_command(&scratch, &format!("{catalog} {flags}")));
    let holds = |folder: &str| {
        let files = if scratch.path(folder).exists() { files_under(&scratch.path(folder)) } else { Vec::new() };
        let mut contents = files.into_iter().filter_map(|file| std::fs::read(file).ok());
        contents.any(|bytes| bytes.windows(SECRET.len()).any(|bytes| bytes == SECRET.as_bytes()))
    };
    let lake = join("--data-dir a --roles ingest,query --drain claim --wal-mirror mirror");
    let has_results = || !lake.query.get("/metrics").text().contains("\nsiglake_query_sql_result_cache_bytes 0\n");
    lake.create("orders");
    let rows = [json!({"at": T0, "k": SECRET, "n": 0}), json!({"at": T0, "k": "a", "n": 1})];
    lake.ingest.send("POST /orders/_bulk", &[], bulk_body(rows)).ok();
    lake.query.send("POST /api/v1/sql", &[JSON], json!({"query": "SELECT k FROM orders"}).to_string()).ok();
    eventually("it is mirrored", || holds("mirror"));
    assert!(holds("a") && has_results());

    let task = lake.submit_delete("n = 0", Value::Null);
    eventually("it is committed", || holds("lake"));
    let _compactor = join("--data-dir b --sweep-secs 0.05");
    eventually("the task is done", || lake.query.get(&task).ok()["rows_deleted"] == 1);
    eventually("it is gone", || !["a", "b", "mirror", "lake"].into_iter().any(holds) && !has_results());
    assert_eq!(lake.stored(), [1]);
}

#[test]
fn a_bad_request_names_its_fault_and_makes_no_task() {
    let scratch = scratch_with(&[]);
    let lake = Lake::with_orders(&scratch);
    let (deep, long) =
        (format!("{}n = 1{}", "(".repeat(50_000), ")".repeat(50_000)), "n = 1 OR ".repeat(50_000) + "n = 1");
    let doubling = format!("{}n{} = 1", "coalesce(".repeat(18), ", n)".repeat(18));
    let cases = [
        ("n", Value::Null, "true or false"),
        ("absent = 1", Value::Null, "absent"),
        ("n = 1; DROP TABLE orders", Value::Null, "predicate_sql"),
        ("n = 1 oops", Value::Null, "oops"),
        ("n = (SELECT 1)", Value::Null, "subquery"),
        ("count(*) > 0", Value::Null, "aggregate"),
        ("\"at\" < current_date", Value::Null, "varies"),
        ("k = $1", Value::Null, "parameter"),
        (&doubling, Value::Null, "terms"),
        (&deep, Value::Null, "predicate_sql"),
        (&long, Value::Null, "predicate_sql"),
        ("true", json!({"start": "2026-01-01T00:00:00Z"}), "start_ts"),
        ("true", json!({"end_ts": "soon"}), "times such as"),
        ("true", json!({"start_ts": "2026-01-01T01:00:00+01:00", "end_ts": "2026-01-01T00:00:00Z"}), "before"),
        ("true", json!({"index_id": "query_audit"}), "read-only"),
    ];
    for (predicate, more, fault) in cases {
        let reply = lake.try_delete(predicate, more);
        assert!(reply.status == 400 && reply.text().contains(fault), "{predicate:.40}: {:.400}", reply.text());
    }
    assert_eq!(lake.try_delete("true", json!({"index_id": "absent"})).status, 404);
    assert_eq!(lake.query.get(&format!("{TASKS}/7")).status, 404);
    assert_eq!([TASKS, &format!("{TASKS}?index_id=%00")].map(|path| lake.query.get(path).ok()), [json!([]), json!([])]);
}

#[test]
fn delete_sweep_runs_the_tasks_of_a_stopped_lake_and_makes_no_new_one() {
    let scratch = scratch_with(&[]);
    let lake = Lake::run(lake_command(&scratch, "--roles ingest,query"));
    lake.create("orders");
    lake.store("wait_for", 0..4);
    let task = lake.submit_delete("n < 3", Value::Null);
    assert_eq!(lake.query.get(&task).ok()["claim"]["present"], false);
    drop(lake);

    let report: Value = serde_json::from_str(&scratch.run("delete-sweep --lake lake --json")).unwrap();
    assert_eq!((&report["rows_deleted"], &report["tasks_unfinished"]), (&json!(3), &json!(0)));
    let lake = Lake::start(&scratch);
    assert_eq!((&lake.query.get(&task).ok()["state"], lake.stored()), (&json!("done"), vec![3]));
    assert_mentions(&refusal(scratch.needle("delete-sweep --lake typo")), &["no lake"]);
    assert!(!scratch.path("typo").exists());
}
