//! Pinned generations, on `/sql/shard` and in a fan-out.

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use arrow::ipc::reader::StreamReader;

use super::*;

/// A worker that would not see a commit of its own accord.
fn stale_worker(scratch: &Scratch) -> Worker {
    let mut command = Worker::command(scratch, "stale", 0, "");
    command.env("SIGLAKE_ICEBERG_METADATA_CACHE_TTL_SECS", "3600");
    Worker::run(command)
}

fn generation(lake: &Lake) -> Value {
    let status = lake.status("orders");
    let [snapshot, schema, uuid] = ["snapshot_id", "schema_id", "table_uuid"].map(|part| &status[part]);
    json!({"table": "orders", "snapshot_id": snapshot, "schema_id": schema, "table_uuid": uuid, "unknown": 1})
}

/// The number of columns, and the values of `n`.
#[track_caller]
fn read(port: Port, filter: &str, pin: &Value) -> (usize, Vec<i64>) {
    let reply =
        port.post_sql("/shard", json!({"query": format!("SELECT * FROM orders {filter} ORDER BY n"), "pin": pin}));
    assert_eq!(reply.status, 200, "{}", reply.text());
    let stream = StreamReader::try_new(&reply.body[..], None).unwrap();
    let columns = stream.schema().fields().len();
    (columns, stream.flat_map(|batch| batch.unwrap()["n"].as_primitive::<Int64Type>().values().to_vec()).collect())
}

#[test]
fn a_pin_reads_exactly_its_generation_or_is_refused() {
    let scratch = shared_scratch();
    let workers = [stale_worker(&scratch)];
    let (lake, worker) = (coordinator(&scratch, &workers, ""), workers[0].query);
    lake.create("orders");
    write(&lake, "force", 1..2);
    let first = generation(&lake);
    assert_eq!(read(worker, "", &first), (4, vec![1]));

    let mut wider = mapping();
    wider["field_mappings"].as_array_mut().unwrap().push(json!({"name": "extra", "type": "text"}));
    wider["key_fields"] = json!(["k", "extra"]);
    lake.query
        .send("PUT /api/v1/indexes/orders", &[], json!({"index_id": "orders", "doc_mapping": wider}).to_string())
        .ok();
    write(&lake, "force", 2..3);
    write(&lake, "wait_for", 3..4);
    for port in [worker, lake.query] {
        assert_eq!(read(port, "", &generation(&lake)), (5, vec![1, 2]));
        assert_eq!(read(port, "", &json!({"table": "orders"})), (5, vec![1, 2]));
        assert_eq!(read(port, "WHERE k IN ('k1', 'k2', 'k3')", &first), (4, vec![1]));
        assert_eq!(read(port, "", &json!({"table": "orders", "empty": true})), (5, vec![]));
    }
    assert_eq!(read(lake.query, "", &Value::Null), (5, vec![1, 2, 3]));
    let pinned = |pin: &Value| worker.post_sql("/shard", json!({"query": SUM, "pin": pin}));
    for malformed in [json!({"table": "orders", "empty": true, "snapshot_id": 1}), json!({}), json!("orders")] {
        refused(pinned(&malformed), 400);
    }

    let other_uuid = json!("00000000-0000-4000-8000-000000000000");
    for (part, value) in
        [("snapshot_id", json!(1)), ("schema_id", json!(9)), ("table_uuid", other_uuid), ("table", json!("x"))]
    {
        let mut pin = first.clone();
        pin[part] = value;
        let error = refused(pinned(&pin), 503);
        assert_mentions(error["error"].as_str().unwrap(), &[part.split('_').next().unwrap()]);
        let echo = json!({"table": pin["table"], "snapshot_id": pin["snapshot_id"], "schema_id": pin["schema_id"]});
        assert_eq!((&error["reason"], &error["pin"]), (&json!("shard_pin_unresolved"), &echo));
    }
    assert_eq!([worker.pins("pinned"), worker.pins("miss")], [5, 4]);
}

#[test]
fn workers_read_the_coordinators_generation_whether_theirs_is_older_or_newer() {
    let scratch = shared_scratch();
    let workers = [Worker::start(&scratch, "worker", "")];
    let lake = coordinator(&scratch, &workers, "");
    lake.create("orders");
    write(&lake, "force", 0..10);
    let mut command = Worker::command(&scratch, "behind", 0, &format!("--query-peers {}", workers[0].url));
    command.env("SIGLAKE_ICEBERG_METADATA_CACHE_TTL_SECS", "3600");
    let behind = Worker::run(command);
    assert_eq!(behind.query.spread(SUM).ok()["rows"], sum_to(10));

    write(&lake, "force", 10..20);
    assert_eq!(lake.query.spread(SUM).ok()["rows"], sum_to(20));
    assert_eq!(behind.query.spread(SUM).ok()["rows"], sum_to(10));

    assert_eq!(lake.query.send("DELETE /api/v1/indexes/orders", &[], "").status, 204);
    lake.create("orders");
    write(&lake, "force", 0..5);
    assert_eq!(lake.query.spread(SUM).ok()["rows"], sum_to(5));
    assert_eq!(refused(behind.query.spread(SUM), 503)["reason"], "shard_pin_unresolved");
}
