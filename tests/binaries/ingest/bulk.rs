//! The Elasticsearch routes, and the event stream.

use std::io::{BufRead, BufReader, Write};

use super::*;

#[test]
fn g1_a_bad_document_fails_alone_with_its_reason() {
    let scratch = scratch_with(&[]);
    let lake = Lake::with_orders(&scratch);
    let body =
        [r#"{"k":"a","n":1}"#, r#"{"n":"#, r#"{"k":"a","n":3}"#].map(|doc| format!("{{\"create\":{{}}}}\n{doc}\n"));
    let reply = lake.ingest.send("POST /orders/_bulk", &[], body.concat()).ok();
    let items: Vec<_> = reply["items"].as_array().unwrap().iter().map(|item| &item["create"]).collect();
    assert_eq!(Vec::from_iter(items.iter().map(|item| &item["status"])), [201, 400, 201]);
    assert_eq!((&reply["errors"], &items[1]["error"]["type"]), (&json!(true), &json!("mapper_parsing_exception")));
    assert!(!items[1]["error"]["reason"].as_str().unwrap().is_empty());
    assert_eq!(lake.stored(), [1, 3]);
}

#[test]
fn g2_g3_unmapped_fields_of_any_type_and_name_come_back_as_sent() {
    let scratch = scratch_with(&[]);
    let lake = Lake::with_orders(&scratch);
    let colliding = json!({"req": {"user_id": 1}, "req_user": {"id": 2}, "req_user_id": 3, "Level": "x", "level": "y"});
    let sizes = [json!(3), json!(2.5), json!("large"), json!({"w": 1})].map(|size| json!({"size": size}));
    let sent = [&sizes[..], &[colliding]].concat();
    let documents = |key: &'static str| {
        sent.iter().cloned().zip(0..).map(move |(mut document, n)| {
            (document["k"], document["n"]) = (json!(key), json!(n));
            document
        })
    };
    for document in documents("apart") {
        lake.ingest.send("POST /orders/_bulk?commit=force", &[], bulk_body([document])).ok();
    }
    lake.ingest.send("POST /orders/_bulk", &[], bulk_body(documents("together"))).ok();
    for key in ["apart", "together"] {
        let mut rows = lake.rows("orders", key);
        rows.sort_by_key(|row| row["n"].as_i64());
        assert_eq!(Vec::from_iter(rows.iter().map(|row| parsed(&row["attributes"]))), sent, "{key}");
    }
}

#[test]
fn a_body_gives_the_same_rows_however_it_was_saved() {
    let scratch = scratch_with(&[]);
    let lake = Lake::start(&scratch);
    let plain = bulk_body([1, 2].map(|n| json!({"timestamp": T0 + n, "trace_id": TRACE, "n": n})));
    let crlf = plain.replace('\n', "\r\n");
    let all = format!("\u{feff}\r\n{}", crlf.replace('\n', "\n\r\n").trim_end());
    let bodies = [&plain, &crlf, &format!("\u{feff}{plain}"), &plain.replace('\n', "\n\n"), plain.trim_end(), &all];
    for body in bodies {
        assert_eq!(lake.ingest.send("POST /events/_bulk", &[], body).ok()["errors"], false, "{body:?}");
    }
    let mut rows = lake.rows("events", TRACE);
    rows.sort_by_key(|row| row["timestamp_ns"].as_i64());
    assert_eq!(rows.len(), 2 * bodies.len());
    rows.dedup();
    assert_eq!(rows.len(), 2, "{rows:?}");
}

#[test]
fn a_request_refused_at_its_last_line_stores_nothing() {
    let scratch = scratch_with(&[]);
    let lake = Lake::with_orders(&scratch);
    let reply = lake.ingest.send("POST /orders/_bulk", &[], orders("a", 0..2000) + "{\"upsert\":{}}\n{}\n");
    assert_has(&reply.json(), json!({"status": 400}));
    assert_eq!((lake.status("orders")["wal_rows"].as_u64(), lake.metric("needle_wal_appends_total")), (Some(0), 0.0));
}

#[test]
fn the_stream_sends_stored_rows_and_does_not_delay_a_stop() {
    let scratch = scratch_with(&[]);
    let mut lake = Lake::run(lake_command(&scratch, "--shutdown-secs 3600"));
    lake.create("orders");
    lake.store("wait_for", [1]);
    let mut stream = lake.ingest.connect();
    stream.write_all(b"GET /api/v1/stream HTTP/1.1\r\nHost: needle\r\n\r\n").unwrap();
    let mut lines = BufReader::new(stream).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.to_lowercase().starts_with("content-type: text/event-stream")));
    lake.ingest.send("POST /orders/_bulk", &[], bulk_body([json!({"n": "misfit"}), json!({"n": 2})])).ok();
    let event = lines.find_map(|line| serde_json::from_str(line.strip_prefix("data: ")?).ok());
    assert_has(&event.unwrap(), json!({"_index": "orders", "n": 2}));
    lake.process.terminate();
    assert!(lake.process.wait().success());
}
