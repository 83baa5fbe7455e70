//! What the ingest port does around a write: routes, credentials, limits and their answers.

use std::io::{Read, Write};

use super::*;

#[test]
fn each_family_of_routes_has_its_own_errors() {
    let scratch = scratch_with(&[]);
    let lake = Lake::start(&scratch);
    let cases = [
        ("GET /v1/logs", 405, false),
        ("POST /v1/metrics", 404, false),
        ("POST /v1/logs?commit=soon", 400, false),
        ("DELETE /_bulk", 405, true),
        ("POST /api/v1/_elastic/_bulk", 400, true),
        ("POST /events/_search", 501, true),
        ("GET /_license", 404, true),
    ];
    for (request, status, is_elastic) in cases {
        let reply = lake.ingest.send(request, &[], "");
        let (code, text) = if is_elastic { ("/status", "/error/reason") } else { ("/code", "/text") };
        assert_eq!((reply.status, reply.json().pointer(code)), (status, Some(&json!(status))), "{request}");
        assert!(reply.json().pointer(text).unwrap().is_string(), "{request}");
        let has = |header| reply.headers.contains_key(header);
        assert_eq!([has("x-elastic-product"), has("allow"), has("retry-after")], [is_elastic, status == 405, false]);
    }
}

#[test]
fn one_document_is_answered_with_its_item_and_its_status() {
    let scratch = scratch_with(&[]);
    let lake = Lake::with_orders(&scratch);
    let send = |request, document| {
        let reply = lake.ingest.send(request, &[], document);
        (reply.status, reply.json())
    };
    let created = json!({"_index": "orders", "_id": "a/1", "status": 201, "result": "created"});
    assert_eq!(send("PUT /orders/_doc/a%2F1", "{\n  \"k\": \"a\",\n  \"n\": 1\n}\n"), (201, created));
    assert_eq!([send("POST /orders/_doc", r#"{"k":"a","n":"x"}"#).0, send("POST /absent/_doc", "{}").0], [400, 404]);
    assert_eq!(lake.stored(), [1]);
    assert_eq!(["rows", "rejected_rows"].map(|name| lake.metric(&format!("needle_ingest_{name}_total"))), [1.0, 2.0]);
}

#[test]
fn all_but_the_probes_need_an_ingest_token_and_the_default_tenant() {
    let scratch = scratch_with(&[]);
    let lake = Lake::run(lake_command(&scratch, "--ingest-token old,new --query-token reader"));
    let status = |request, headers: &[&str]| lake.ingest.send(request, headers, "").status;
    assert_eq!(["GET /healthz", "GET /readyz", "GET /metrics"].map(|request| status(request, &[])), [200; 3]);
    let writes = ["POST /v1/logs", "POST /v1/traces", "POST /_bulk", "POST /events/_doc"];
    let reads = ["GET /", "GET /_cluster/health", "GET /_search", "GET /api/v1/stream", "GET /debug/metrics"];
    for request in writes.into_iter().chain(reads) {
        assert_eq!([status(request, &[]), status(request, &["Authorization: Bearer reader"])], [401; 2], "{request}");
        assert_eq!(status(request, &["Authorization: Bearer new", "X-Scope-OrgID: other"]), 403, "{request}");
    }
    assert_eq!(lake.metric(r#"siglake_ingest_tenant_denied_total{reason="header_not_trusted"}"#), 9.0);
    let scoped =
        |tenant: &str| status("POST /v1/logs", &["Authorization: ApiKey old", &format!("X-Scope-OrgID: {tenant}")]);
    assert_eq!(["default", "../a", ""].map(scoped), [200, 400, 400]);
    assert!(!lake.process.log().contains("old,new"));
    assert_mentions(&refusal(lake_command(&scratch, "--query-token reader")), &["--ingest-token"]);
    assert_mentions(&refusal(lake_command(&scratch, "--ingest-token new")), &["--query-token"]);
}

#[test]
fn a_write_past_the_rate_stores_nothing_and_keeps_its_connection() {
    let scratch = scratch_with(&[("NEEDLE_INGEST_RATE", "0.001")]);
    let lake = Lake::with_orders(&scratch);
    let connection = lake.ingest.connect();
    let send = |body: String| exchange(&connection, "POST /orders/_bulk", &[], body.as_bytes()).unwrap();
    send(orders("a", [1])).ok();
    for _ in 0..2 {
        let reply = send(orders("a", 2..20_000));
        assert_retryable(&reply, 429);
        assert_eq!(reply.json()["retry_after_secs"].to_string(), reply.headers["retry-after"]);
    }
    assert_eq!(lake.stored(), [1]);
}

#[test]
fn writes_give_way_to_lookups_while_too_many_bytes_are_in_flight() {
    let scratch = scratch_with(&[]);
    let lake = Lake::run(lake_command(&scratch, "--max-inflight-bytes 4MB"));
    lake.create("orders");
    let mut unfinished = lake.ingest.connect();
    unfinished.write_all(b"POST /orders/_bulk HTTP/1.1\r\nHost: needle\r\nContent-Length: 2000000\r\n\r\n").unwrap();
    unfinished.write_all(&vec![b'\n'; 1_500_000]).unwrap();
    let held = || lake.ingest.get("/debug/metrics").text().contains("needled_inflight_bytes 1500000");
    eventually("the body is held", held);
    assert_retryable(&lake.ingest.send("POST /orders/_bulk", &[], orders("a", [1])), 503);
    assert_eq!(lake.stored(), [0; 0]);
    drop(unfinished);
    eventually("there is room", || lake.ingest.send("POST /orders/_bulk", &[], orders("a", [2])).status == 200);
    assert_eq!(lake.stored(), [2]);
}

#[test]
fn a_stream_that_falls_behind_is_told_so_and_closed() {
    let scratch = scratch_with(&[]);
    let lake = Lake::with_orders(&scratch);
    let mut stream = lake.ingest.connect();
    stream.write_all(b"GET /api/v1/stream HTTP/1.1\r\nHost: needle\r\n\r\n").unwrap();
    stream.read_exact(&mut [0]).unwrap();
    lake.store("auto", 0..20_000);
    let mut rest = String::new();
    stream.read_to_string(&mut rest).unwrap();
    assert_mentions(&rest, &["event: lagged\ndata: 20000\n\n"]);
}

#[test]
fn a_web_page_can_neither_write_nor_make_an_index_unless_it_has_a_token() {
    let scratch = scratch_with(&[]);
    let attempt = |lake: &Lake| {
        let headers = ["Origin: https://example.com", "Content-Type: text/plain", "Authorization: Bearer t"];
        let config = json!({"index_id": "orders", "doc_mapping": mapping()}).to_string();
        let made = lake.query.send("POST /api/v1/indexes", &headers, config);
        [made.status, lake.ingest.send("POST /events/_doc", &headers, json!({"trace_id": TRACE}).to_string()).status]
    };
    let lake = Lake::start(&scratch);
    assert_eq!(attempt(&lake), [403; 2]);
    assert_eq!((lake.query.get("/api/v1/indexes/orders").status, lake.rows("events", TRACE).len()), (404, 0));
    drop(lake);
    assert_eq!(attempt(&Lake::run(lake_command(&scratch, "--ingest-token t --query-token t"))), [201; 2]);
}
