//! OTLP over HTTP.

use chrono::{DateTime, Utc};

use super::*;

const NANOS: u64 = 1_798_761_600_123_456_789;

#[test]
fn g4_64_bit_numbers_are_exact_as_strings_and_as_numbers() {
    let scratch = scratch_with(&[]);
    let lake = Lake::start(&scratch);
    let span = |spell: fn(u64) -> Value| {
        json!({
            "traceId": TRACE, "spanId": "00000000000000a1", "name": "pay",
            "startTimeUnixNano": spell(NANOS), "endTimeUnixNano": spell(NANOS + 3),
            "attributes": [{"key": "code", "value": {"intValue": spell(NANOS + 1)}}],
            "events": [{"timeUnixNano": spell(NANOS + 2), "name": "retry"}],
        })
    };
    let spans = [span(|n| json!(n)), span(|n| json!(n.to_string()))];
    let export = json!({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]});
    assert_eq!(lake.ingest.send("POST /v1/traces?commit=force", &[JSON], export.to_string()).ok(), json!({}));
    let rows = lake.rows("traces", TRACE);
    assert_eq!((rows.len(), &rows[0]), (2, &rows[1]));
    assert_has(&rows[0], json!({"timestamp_ns": NANOS, "duration_nanos": 3}));
    assert_eq!(parsed(&rows[0]["attributes"]), json!({"code": NANOS + 1}));
    assert_mentions(rows[0]["events"].as_str().unwrap(), &[&(NANOS + 2).to_string()]);
}

#[test]
fn g5_a_record_without_a_time_keeps_its_observed_or_arrival_time_through_a_replay() {
    let scratch = scratch_with(&[]);
    let lake = Lake::start(&scratch);
    let records = json!([{"traceId": TRACE, "observedTimeUnixNano": "1000000007"}, {"traceId": TRACE}]);
    let sent = Utc::now();
    assert_eq!(lake.ingest.send("POST /v1/logs", &[PROTOBUF], logs_as_protobuf(records)).status, 200);
    let answered = Utc::now();
    let rows = lake.crash_and_restart(&scratch).rows("events", TRACE);
    let mut times: Vec<_> = rows.iter().map(|row| row["timestamp_ns"].as_i64().unwrap()).collect();
    times.sort();
    assert_eq!((times.len(), times[0]), (2, 1_000_000_007));
    assert!((sent..=answered).contains(&DateTime::from_timestamp_nanos(times[1])));
}

#[test]
fn g6_compressed_exports_give_the_plain_row_and_cut_ones_nothing() {
    let scratch = scratch_with(&[]);
    let lake = Lake::start(&scratch);
    let records = json!([{"traceId": TRACE, "timeUnixNano": NANOS.to_string(), "body": {"stringValue": "é"}}]);
    for (kind, body) in [(JSON, logs(records.clone()).to_string().into_bytes()), (PROTOBUF, logs_as_protobuf(records))]
    {
        let (zipped, headers) = (gzip(&body), [kind, "Content-Encoding: gzip"]);
        assert_eq!(lake.ingest.send("POST /v1/logs", &[kind], body).status, 200);
        assert_eq!(lake.ingest.send("POST /v1/logs", &headers, &zipped).status, 200);
        for cut in [zipped.len() / 2, zipped.len() - 1] {
            assert_eq!(lake.ingest.send("POST /v1/logs", &headers, &zipped[..cut]).status, 400);
        }
    }
    let rows = lake.rows("events", TRACE);
    assert_eq!(rows, vec![rows[0].clone(); 4]);
}

#[test]
fn a_malformed_export_makes_no_index() {
    let scratch = scratch_with(&[]);
    let lake = Lake::run(lake_command(&scratch, "--auto-create"));
    let export = |body: String| {
        let reply = lake.ingest.send("POST /v1/logs", &[JSON, "X-Siglake-Index: app"], body);
        [reply.status, lake.query.get("/api/v1/indexes/app").status]
    };
    assert_eq!(export("{".into()), [400, 404]);
    assert_eq!(export(logs(json!([{"traceId": TRACE}])).to_string()), [200, 200]);
    assert_eq!((lake.rows("app", TRACE).len(), lake.rows("events", TRACE).len()), (1, 0));
}

#[test]
fn an_id_sent_in_upper_case_is_found_as_it_was_sent() {
    let scratch = scratch_with(&[]);
    let (lake, upper) = (Lake::start(&scratch), TRACE.to_uppercase());
    assert_eq!(
        lake.ingest.send("POST /events/_doc?commit=force", &[], json!({"trace_id": upper}).to_string()).status,
        201
    );
    let export = json!({"resourceLogs": [{"scopeLogs": [{"logRecords": [{"traceId": upper}]}]}]});
    assert_eq!(lake.ingest.send("POST /v1/logs", &[JSON], export.to_string()).status, 200);
    let rows = lake.rows("events", &upper);
    assert_eq!(rows.iter().map(|row| &row["trace_id"]).collect::<Vec<_>>(), [TRACE; 2]);
    assert_eq!(rows, lake.rows("events", TRACE));
}
