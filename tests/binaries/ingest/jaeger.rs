//! Jaeger's routes.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::*;

const MIDNIGHT: i64 = T0 * 1000;
const ROOT: &str = "00000000000000a1";

/// A span of one millisecond that starts this many seconds from midnight.
fn span(trace: u128, id: u64, second: i64) -> Value {
    let start = (MIDNIGHT + second * 1_000_000) * 1000;
    json!({"traceId": format!("{trace:032x}"), "spanId": format!("{id:016x}"), "name": "work",
        "startTimeUnixNano": start, "endTimeUnixNano": start + 1_000_000})
}

fn with(mut span: Value, field: &str, value: Value) -> Value {
    span[field] = value;
    span
}

fn column(list: &Value, field: &str) -> Vec<Value> {
    list.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

impl Lake {
    #[track_caller]
    fn send_spans(&self, index: &str, service: &str, commit: &str, spans: impl IntoIterator<Item = Value>) {
        let resource = json!({"attributes": [{"key": "service.name", "value": {"stringValue": service}}]});
        let body = json!({"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": Vec::from_iter(spans)}]}]});
        let (route, index) = (format!("POST /v1/traces?commit={commit}"), format!("X-Siglake-Index: {index}"));
        assert_eq!(self.ingest.send(&route, &[JSON, &index], body.to_string()).ok(), json!({}));
    }

    /// An index like `traces`, but for what `change` does to its mapping.
    fn create_for_spans(&self, index: &str, change: impl FnOnce(&mut Value)) {
        let mut config = with(self.query.get("/api/v1/indexes/traces").ok(), "index_id", json!(index));
        change(&mut config["doc_mapping"]);
        assert_eq!(self.query.send("POST /api/v1/indexes", &[JSON], config.to_string()).status, 201);
    }

    /// Each trace's id and number of spans.
    #[track_caller]
    fn traces(&self, target: &str) -> Vec<(u128, usize)> {
        let body = self.query.get(target).ok();
        let traces = body["data"].as_array().unwrap();
        assert_eq!(body["total"], traces.len());
        let id = |trace: &Value| u128::from_str_radix(trace["traceID"].as_str().unwrap(), 16).unwrap();
        traces.iter().map(|trace| (id(trace), trace["spans"].as_array().unwrap().len())).collect()
    }

    #[track_caller]
    fn jaeger_error(&self, target: &str, status: u16) -> String {
        let reply = self.query.get(target);
        let body = reply.json();
        assert_eq!(reply.status, status, "{target}: {body}");
        let errors = json!([{"code": status, "msg": body["error"]}]);
        assert_has(&body, json!({"data": null, "total": 0, "code": status, "errors": errors}));
        body["error"].as_str().unwrap().to_owned()
    }
}

#[test]
fn s2_ids_keep_their_leading_zeros_and_are_found_in_any_spelling() {
    let scratch = scratch_with(&[]);
    let (lake, id) = (Lake::start(&scratch), u128::from_str_radix(TRACE, 16).unwrap());
    lake.send_spans("traces", "shop", "force", [span(id, 0xa1, 0), with(span(id, 2, 1), "parentSpanId", json!(ROOT))]);
    for target in [format!("/{TRACE}"), format!("/{id:x}"), format!("/{id:032X}"), "?service=shop".into()] {
        let trace = &lake.query.get(&format!("/api/traces{target}")).ok()["data"][0];
        assert_eq!(trace["traceID"], TRACE);
        assert_eq!(column(&trace["spans"], "traceID"), [TRACE; 2]);
        assert_eq!(column(&trace["spans"], "spanID"), [ROOT, "0000000000000002"]);
        assert_eq!(trace["spans"][1]["references"], json!([{"refType": "CHILD_OF", "traceID": TRACE, "spanID": ROOT}]));
    }
}

#[test]
fn s3_a_trace_is_whole_across_days_and_commits_with_or_without_a_key_index() {
    let scratch = scratch_with(&[]);
    let lake = Lake::start(&scratch);
    lake.create_for_spans("unkeyed", |mapping| mapping["key_fields"] = json!([]));
    for index in ["traces", "unkeyed"] {
        for (id, second, commit) in [(2, 120, "force"), (3, 6 * 3600, "force"), (1, -10, "wait_for")] {
            lake.send_spans(index, "shop", commit, [span(0xab, id, second), span(0xcd, id, 0)]);
        }
        let body = lake.query.get(&format!("/api/v1/jaeger/{index}/api/traces/AB")).ok();
        let starts = [-10, 120, 6 * 3600].map(|second| MIDNIGHT + second * 1_000_000);
        assert_eq!(column(&body["data"][0]["spans"], "startTime"), starts);
        let search = format!("/api/v1/jaeger/{index}/api/traces?start={MIDNIGHT}&end={}", starts[1]);
        assert_eq!(lake.traces(&search), [(0xab, 3), (0xcd, 3)]);
    }
}

#[test]
fn spans_from_bulk_are_found_however_their_ids_are_written() {
    let scratch = scratch_with(&[]);
    let lake = Lake::start(&scratch);
    // With its fields in another order, an index keeps ids as they are sent.
    lake.create_for_spans("other", |mapping| mapping["field_mappings"].as_array_mut().unwrap().reverse());
    let events = json!([7, {"time_unix_nano": 1000, "name": "a"}, {"time_unix_nano": "soon", "name": "b"}]);
    let document =
        |id| json!({"timestamp": T0, "trace_id": id, "span_id": "A1", "events": events, "links": {"no": "list"}});
    let ids = [format!("{:032X}", 0xab), format!("{:016x}", 0xab), "AB".into()];
    for index in ["traces", "other"] {
        let documents = ids.iter().map(|id| document(json!(id))).chain([document(Value::Null)]);
        assert_eq!(lake.ingest.send(&format!("POST /{index}/_bulk"), &[], bulk_body(documents)).ok()["errors"], false);
        for target in ["/ab", "/0Ab", ""] {
            assert_eq!(lake.traces(&format!("/api/v1/jaeger/{index}/api/traces{target}")), [(0xab, 3)]);
        }
    }
    let span = &lake.query.get("/api/traces/ab").ok()["data"][0]["spans"][0];
    assert_eq!((&span["spanID"], span["logs"].as_array().unwrap().len()), (&json!(ROOT), 1));
}

#[test]
fn a_search_gets_past_a_large_trace_whose_spans_share_one_time() {
    let scratch = scratch_with(&[]);
    let lake = Lake::start(&scratch);
    lake.send_spans("traces", "shop", "force", (1..=300).map(|id| span(9, id, 50)).chain([span(1, 1, 10)]));
    lake.send_spans("traces", "shop", "wait_for", [span(2, 1, 20), span(3, 1, 5), span(3, 2, 30)]);
    assert_eq!(lake.traces("/api/traces?limit=3"), [(9, 300), (3, 2), (2, 1)]);
    assert_eq!(lake.traces("/api/traces?limit=1500&service=&minDuration=&lookback=1h").len(), 4);
    assert_eq!(lake.traces("/api/traces?limit=0"), []);
    assert_eq!(lake.traces("/api/traces/9"), [(9, 300)]);
    assert_eq!(lake.traces("/api/traces?traceID=1&traceID=7&traceID=03&traceID=3"), [(1, 1), (3, 2)]);
}

#[test]
fn tags_keep_their_types_and_parameters_are_only_values() {
    let scratch = scratch_with(&[]);
    let (lake, odd) = (Lake::start(&scratch), "a/b' OR '1'='1");
    let added = json!({"name": "shard", "type": "long"});
    lake.create_for_spans("spans", |mapping| mapping["field_mappings"].as_array_mut().unwrap().push(added));
    let attributes = json!([
        {"key": odd, "value": {"stringValue": odd}},
        {"key": "whole", "value": {"doubleValue": 2.0}},
        {"key": "list", "value": {"arrayValue": {"values": [{"intValue": 1}]}}},
        {"key": "shard", "value": {"intValue": i64::MAX}},
    ]);
    lake.send_spans("spans", odd, "force", [with(span(1, 1, 0), "attributes", attributes)]);
    let api = "/api/v1/jaeger/spans/api";
    assert_eq!(lake.query.get(&format!("{api}/services")).ok()["data"], json!([odd]));
    lake.send_spans("spans", "Shop", "wait_for", [with(span(2, 1, 0), "name", json!("other"))]);
    assert_eq!(lake.query.get(&format!("{api}/services")).ok(), json!({"data": ["Shop", odd], "total": 2}));

    let tags = &lake.query.get(&format!("{api}/traces/1")).ok()["data"][0]["spans"][0]["tags"];
    assert_eq!(column(tags, "type"), ["string", "float64", "string", "int64"]);
    assert_eq!(column(tags, "value"), [json!(odd), json!(2.0), json!("[1]"), json!(i64::MAX)]);
    let encoded = |text: &str| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string();
    let tags = encoded(&json!({odd: odd, "shard": i64::MAX}).to_string());
    for parameter in [format!("service={}", encoded(odd)), format!("tags={tags}")] {
        assert_eq!(lake.traces(&format!("{api}/traces?{parameter}")), [(1, 1)]);
    }
    assert_eq!(lake.traces(&format!("{api}/traces?operation={}", encoded(odd))), []);
    assert_eq!(lake.traces(&format!("{api}/traces?start={}&end={}", i64::MIN, i64::MAX)).len(), 2);
    assert_eq!(lake.query.get(&format!("{api}/services/{}/operations", encoded(odd))).ok()["data"], json!(["work"]));
}

#[test]
fn an_answer_that_is_too_large_is_refused_whole() {
    let budget = ("SIGLAKE_QUERY_ADMISSION_BUDGET_BYTES", "400000");
    let scratch = scratch_with(&[("SIGLAKE_QUERY_MAX_ROWS", "3"), budget]);
    let lake = Lake::start(&scratch);
    lake.create_for_spans("unkeyed", |mapping| mapping["key_fields"] = json!([]));
    for index in ["traces", "unkeyed"] {
        let named = |id: u64| with(span(4, id, 0), "name", json!(id.to_string()));
        lake.send_spans(index, "many", "force", (1..=4).map(named));
        lake.send_spans(index, "few", "force", (1..=3).map(|id| span(3, id, 0)).chain([span(1, 1, 0)]));
        lake.send_spans(index, "long", "force", [with(span(2, 1, 0), "name", json!("x".repeat(200_000)))]);
        let api = format!("/api/v1/jaeger/{index}/api");
        assert_eq!(lake.traces(&format!("{api}/traces/3")), [(3, 3)]);
        let cases = [
            ("traces/4", "3 spans"),
            ("traces?service=few", "3 spans"),
            ("services/many/operations", "3 names"),
            ("traces/2", "bytes"),
            ("services/long/operations", "bytes"),
        ];
        for (target, bound) in cases {
            assert_mentions(&lake.jaeger_error(&format!("{api}/{target}"), 413), &[bound]);
        }
    }
    assert_eq!(lake.metric(r#"siglake_query_breaker_trips_total{breaker="jaeger_limit"}"#), 10.0);
}

#[test]
fn errors_name_their_cause_in_both_shapes() {
    let scratch = scratch_with(&[]);
    let lake = Lake::start(&scratch);
    let cases = [
        ("/api/traces/ff", 404, "trace not found"),
        ("/api/traces/0", 404, "trace not found"),
        ("/api/traces/+f", 400, "hex digits"),
        (&format!("/api/traces/0{TRACE}"), 400, "hex digits"),
        ("/api/traces?end=1.5", 400, "end must be"),
        ("/api/traces?maxDuration=5", 400, "maxDuration must be"),
        ("/api/traces?tags=%5B%5D", 400, "tags must be"),
        ("/api/traces?limit=-1", 400, "limit must be"),
        ("/api/v1/jaeger/absent/api/traces?limit=1501", 400, "1501, and the most is 1500"),
        ("/api/v1/jaeger/absent/api/traces/ff", 404, "absent"),
        ("/api/v1/jaeger/events/api/traces/ff", 400, "parent_span_id"),
        ("/api/v1/jaeger/events/api/services", 400, "parent_span_id"),
    ];
    for (target, status, cause) in cases {
        assert_mentions(&lake.jaeger_error(target, status), &[cause]);
    }
    assert_eq!(lake.query.get("/api/services").ok(), json!({"data": [], "total": 0}));
    drop(lake);
    let guarded = Lake::run(lake_command(&scratch, "--ingest-token a --query-token b"));
    guarded.jaeger_error("/api/traces/ff", 401);
}
