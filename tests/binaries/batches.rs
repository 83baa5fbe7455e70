//! `POST /v1/batch`, and rows as Arrow.

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::ipc::reader::StreamReader;
use serde_json::json;

use crate::support::*;

const ARROW: &str = "application/vnd.apache.arrow.stream";

#[track_caller]
fn arrow_rows(reply: Reply) -> RecordBatch {
    assert_eq!((reply.status, &*reply.headers["content-type"]), (200, ARROW));
    let stream = StreamReader::try_new(&reply.body[..], None).unwrap();
    concat_batches(&stream.schema(), &stream.map(Result::unwrap).collect::<Vec<_>>()).unwrap()
}

#[test]
fn a_batch_gives_each_keys_query_body_in_request_order() {
    let scratch = Scratch::listens();
    let daemon = scratch.serve("");
    let keys = ["cy", "nope", "ada", "cy"];
    let request = json!({"keys": keys, "columns": ["n"], "limit": 2, "verify": true, "by": null, "unknown": {}});
    let results = daemon.batch(request).ok()["results"].take();
    assert_eq!(results.as_array().unwrap().len(), keys.len());
    for (position, key) in keys.iter().enumerate() {
        let mut alone = daemon.query(&format!("key={key}&columns=n&limit=2"));
        alone.as_object_mut().unwrap().remove("timings");
        alone["totals"].as_object_mut().unwrap().retain(|name, _| name != "bytes_ranged" && name != "pages_touched");
        assert_has(&results[position], alone);
    }
    assert_eq!(daemon.batch(json!({"keys": []})).ok(), json!({"results": []}));
    let marked = daemon.send("POST /v1/batch?limit=1", &[], "\u{feff}{\"keys\": [\"ada\"]}\r\n".as_bytes());
    assert_eq!(numbers(&marked.ok()["results"][0]), [0]);
}

#[test]
fn a_malformed_or_oversized_batch_is_a_bad_request() {
    let scratch = Scratch::listens();
    let daemon = scratch.serve("");
    let keys = |count| json!({"keys": vec!["x"; count]}).to_string();
    let padded = |bytes: usize| keys(1) + &" ".repeat(bytes - keys(1).len());
    let nested = format!(r#"{{"keys": {}{}}}"#, "[".repeat(100_000), "]".repeat(100_000));
    let malformed = [
        "",
        "[]",
        "{}",
        r#"{"keys": "a"}"#,
        r#"{"keys": [""]}"#,
        r#"{"keys": [null]}"#,
        r#"{"keys": ["a"]} x"#,
        r#"{"keys": ["a"], "keys": ["b"]}"#,
        r#"{"keys": ["a"], "limit": -1}"#,
        r#"{"keys": ["a"], "verify": "flase"}"#,
        r#"{"keys": ["a"], "columns": ["nope"]}"#,
        &nested,
        &keys(10_001),
        &padded((8 << 20) + 1),
    ];
    for body in malformed {
        daemon.send("POST /v1/batch", &[], body.as_bytes()).error(400, "bad_request");
    }
    for body in [keys(10_000), padded(8 << 20)] {
        daemon.send("POST /v1/batch", &[], body.as_bytes()).ok();
    }
    let body = padded(9 << 20);
    let chunked =
        format!("POST /v1/batch HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n{:x}\r\n{body}\r\n0\r\n\r\n", body.len());
    read_reply(daemon.begin(chunked)).unwrap().error(400, "bad_request");
}

#[test]
fn arrow_is_asked_for_by_parameter_or_by_accept() {
    let scratch = Scratch::listens();
    let daemon = scratch.serve("");
    let rows = arrow_rows(daemon.get("/v1/query?key=ada&format=arrow&limit=3&columns=n"));
    assert_eq!(rows.columns(), [integers(0..3)]);
    assert_eq!(["needle.value_count", "needle.limit"].map(|name| rows.schema().metadata()[name].clone()), ["5", "3"]);
    let none = arrow_rows(daemon.get("/v1/query?key=nope&format=arrow"));
    assert_eq!((none.num_rows(), none.num_columns()), (0, 5));

    let cases = [
        ("", format!("application/json;q=0.5, {ARROW}"), ARROW),
        ("", format!("application/json, {ARROW};q=0.5"), "application/json"),
        ("", "*/*".into(), "application/json"),
        ("&format=json", ARROW.into(), "application/json"),
    ];
    for (parameter, accept, content_type) in cases {
        let reply = daemon.send(&format!("GET /v1/query?key=ada{parameter}"), &[&format!("Accept: {accept}")], b"");
        assert_eq!(reply.headers["content-type"], content_type, "{accept}");
    }

    let rows =
        arrow_rows(daemon.batch(json!({"keys": ["cy", "no", "ada"], "columns": ["n"], "limit": 2, "format": "arrow"})));
    assert_eq!(rows.schema().field(0).name(), "_key");
    assert_eq!(rows.columns(), [strings(["cy", "ada", "ada"]), integers([8, 0, 1])]);
}

#[test]
fn a_batch_past_the_cap_lowers_every_keys_limit_alike() {
    let scratch = Scratch::new();
    let key = |n: usize| ["a", "b"][n % 2];
    scratch.write("data/f.parquet", [("k", strings((0..4000).map(key))), ("n", integers(0..4000))]);
    let daemon = scratch.index().serve("--max-response-bytes 8000");

    let reply = daemon.batch(json!({"keys": ["a", "b"]}));
    assert!((2000..=8000).contains(&reply.body.len()), "{} bytes", reply.body.len());
    let results = reply.ok()["results"].take();
    let limit = results[0]["totals"]["limit"].as_i64().unwrap();
    for first in [0, 1] {
        assert_eq!(numbers(&results[first as usize]), Vec::from_iter((0..limit).map(|n| first + 2 * n)));
    }

    let reply = daemon.batch(json!({"keys": ["a", "b"], "format": "arrow"}));
    assert!((2000..=8000).contains(&reply.body.len()), "{} bytes", reply.body.len());
    let rows = arrow_rows(reply);
    let limit: i64 = rows.schema().metadata()["needle.limit"].parse().unwrap();
    assert_eq!(&rows["n"], &integers([0, 1].into_iter().flat_map(|first| (0..limit).map(move |n| first + 2 * n))));
    assert_eq!(&rows["_key"], &rows["k"]);
}
