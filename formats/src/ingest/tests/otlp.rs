use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceResponse;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceResponse;
use prost::Message;

use super::*;
use crate::ingest::otlp::{self, Encoding, Signal};

const TRACE: &str = "000c1d2e3f405162738495a6b7c8d9ea";

fn attributes(values: Json) -> Json {
    let attribute = |(key, value): (&String, &Json)| {
        let kind = if value.is_string() { "stringValue" } else { "intValue" };
        json!({"key": key, "value": if value.is_object() { value.clone() } else { json!({kind: value}) }})
    };
    values.as_object().unwrap().iter().map(attribute).collect()
}

/// The resource comes last, as JSON allows.
fn request(signal: Signal, resource: Json, records: Json) -> String {
    let resource = json!({"attributes": attributes(resource)});
    match signal {
        Signal::Logs => json!({"resourceLogs": [{"scopeLogs": [{"logRecords": records}], "resource": resource}]}),
        Signal::Traces => json!({"resourceSpans": [{"scopeSpans": [{"spans": records}], "resource": resource}]}),
    }
    .to_string()
}

fn export(signal: Signal, mapping: &Mapping, body: &str) -> Result<(Vec<Json>, Json), RequestError> {
    let export = otlp::read(signal, Encoding::Json, body.as_bytes(), mapping, &batching())?;
    Ok((rows_of(&export.rows, mapping), serde_json::from_slice(&export.response).unwrap()))
}

fn events() -> Mapping {
    prepared(&IndexConfig::events("events"))
}

fn logs(mapping: &Mapping, resource: Json, records: Json) -> (Vec<Json>, Json) {
    export(Signal::Logs, mapping, &request(Signal::Logs, resource, records)).unwrap()
}

/// A field that holds bytes, a string or a message.
fn counted(number: u8, bytes: &[u8]) -> Vec<u8> {
    let mut field = Vec::new();
    prost::encoding::bytes::encode(number.into(), &bytes.to_vec(), &mut field);
    field
}

#[test]
fn g4_integers_and_enums_may_be_numbers_or_strings_and_names_snake_case() {
    let (start, large) = (1_798_761_600_123_456_789_u64, (1_u64 << 53) + 1);
    let spans = json!([
        {"startTimeUnixNano": start, "endTimeUnixNano": start + 1, "kind": 2, "status": {"code": 2},
            "attributes": [{"key": "n", "value": {"intValue": large}}], "events": [{"timeUnixNano": start}]},
        {"start_time_unix_nano": start.to_string(), "end_time_unix_nano": (start + 1).to_string(), "name": null,
            "kind": "SPAN_KIND_SERVER", "status": {"code": "2"}, "later": [{"a": 1}], "parentSpanId": "", "links": null,
            "attributes": [{"value": {"int_value": large.to_string()}, "key": "n"}],
            "events": [{"timeUnixNano": start.to_string()}]},
    ]);
    let body = format!("\u{feff}{}\r\n", request(Signal::Traces, json!({}), spans));
    let (rows, response) = export(Signal::Traces, &prepared(&IndexConfig::traces()), &body).unwrap();
    let row = json!({"timestamp": "2027-01-01T00:00:00.123456Z", "timestamp_ns": start, "duration_nanos": 1,
        "service": "unknown", "name": "", "kind": "SPAN_KIND_SERVER", "status_code": "STATUS_CODE_ERROR", "resource": {},
        "events": [{"time_unix_nano": start, "name": "", "attributes": {}}], "links": [], "attributes": {"n": large}});
    assert_eq!((rows, response), (vec![row; 2], json!({})));
}

#[test]
fn g5_a_log_without_a_time_takes_its_observed_time_and_then_its_arrival() {
    let records = json!([{"timeUnixNano": "0", "observedTimeUnixNano": "1798790400000000000"}, {}]);
    let (rows, _) = logs(&events(), json!({}), records);
    assert_eq!([&rows[0]["timestamp"], &rows[1]["timestamp"]], ["2027-01-01T08:00:00Z", ARRIVAL]);
}

#[test]
fn empty_containers_and_special_floats_are_values_too() {
    let values = json!({"a": {"arrayValue": {}}, "m": {"kvlistValue": {}}, "e": {}, "n": {"doubleValue": "NaN"},
        "i": {"doubleValue": "-Infinity"}, "w": {"doubleValue": 1}, "y": {"bytesValue": "AP8"}});
    let record = json!({"attributes": attributes(values), "severityNumber": "SEVERITY_NUMBER_WARN2"});
    let (rows, _) = logs(&events(), json!({}), json!([record]));
    let expected = json!({"a": [], "m": {}, "e": null, "n": "NaN", "i": "-Infinity", "w": 1.0, "y": "AP8="});
    assert_eq!((&rows[0]["attributes"], &rows[0]["severity_number"]), (&expected, &json!(14)));
}

#[test]
fn g3_no_key_of_a_resource_or_a_record_hides_another() {
    let record = json!({"attributes": attributes(json!({"env": 1, "resource.env": 2, "host.name": "mine"}))});
    let (rows, _) = logs(&events(), json!({"env": 3, "host.name": "shared"}), json!([record, {}]));
    let expected = json!({"env": 1, "resource.env": 2, "resource.resource.env": 3, "resource.host.name": "shared"});
    assert_eq!((&rows[0]["host"], &rows[0]["attributes"]), (&json!("mine"), &expected));
    assert_eq!((&rows[1]["host"], &rows[1]["attributes"]), (&json!("shared"), &json!({"env": 3})));
}

#[test]
fn a_malformed_id_costs_its_record_and_is_reported_in_the_encoding_of_the_request() {
    let ids = [json!("abcd"), json!(TRACE.to_uppercase()), json!("z".repeat(32)), json!(TRACE.repeat(2)), json!(true)];
    let (rows, response) = logs(&events(), json!({}), ids.iter().map(|id| json!({"traceId": id})).collect());
    assert_eq!((rows.len(), &rows[0]["trace_id"]), (1, &json!(TRACE)));
    let message = "record 1: trace_id must be 16 bytes, which in JSON is 32 hex digits";
    assert_eq!(response, json!({"partialSuccess": {"rejectedLogRecords": "4", "errorMessage": message}}));

    let traces = prepared(&IndexConfig::traces());
    let linked = request(Signal::Traces, json!({}), json!([{"links": [{"spanId": "ab"}]}]));
    assert_eq!(export(Signal::Traces, &traces, &linked).unwrap().1["partialSuccess"]["rejectedSpans"], "1");

    let response = |signal, mapping: &Mapping, record: Vec<u8>| {
        let body = counted(1, &counted(2, &counted(2, &record)));
        otlp::read(signal, Encoding::Protobuf, &body, mapping, &batching()).unwrap().response
    };
    let logs = ExportLogsServiceResponse::decode(&response(Signal::Logs, &events(), counted(9, b"ab"))[..]);
    let partial = logs.unwrap().partial_success.unwrap();
    assert_eq!((partial.rejected_log_records, partial.error_message.as_str()), (1, message));
    let spans = ExportTraceServiceResponse::decode(&response(Signal::Traces, &traces, counted(2, b"ab"))[..]);
    assert_eq!(spans.unwrap().partial_success.unwrap().rejected_spans, 1);
    assert_eq!(response(Signal::Logs, &events(), Vec::new()), b"");
}

#[test]
fn a_managed_index_is_filled_from_columns_then_attributes_then_defaults() {
    let fields = "trace_id:text host:text source:text sourcetype:text qty:long! region:text";
    let values = json!({"qty": "7", "host": "mine", "trace_id": "other", "raw": 1});
    let record = json!({"timeUnixNano": 1000, "traceId": TRACE, "body": {"stringValue": "hi"}, "attributes": attributes(values)});
    let misfit = json!({"attributes": attributes(json!({"qty": "many"}))});
    let resource = json!({"service.name": "shop", "region": "eu"});
    let send = |mode| logs(&mapping(fields, mode), resource.clone(), json!([misfit, record, {}]));
    let mut row = json!({"at": "1970-01-01T00:00:00.000001Z", "trace_id": TRACE, "host": "mine", "source": "shop",
        "sourcetype": "otel:logs", "qty": 7, "region": "eu"});
    assert_eq!(send("lenient").0, [row.clone()]);
    row["attributes"] = json!({"otel.raw": "hi", "raw": 1, "trace_id": "other"});
    let (rows, response) = send("dynamic");
    assert_eq!((rows, &response["partialSuccess"]["rejectedLogRecords"]), (vec![row], &json!("2")));
    assert_eq!(send("strict").1["partialSuccess"]["rejectedLogRecords"], "3");

    let record = json!({"body": {"stringValue": "hi"}, "attributes": attributes(json!({"at": 1}))});
    let (rows, _) = logs(&mapping("", "strict"), json!({"host.name": "h"}), json!([record]));
    assert_eq!(rows, [json!({"at": "1970-01-01T00:00:01Z", "attributes": {"host.name": "h", "raw": "hi"}})]);

    let spans = request(Signal::Traces, json!({"region": "eu"}), json!([{"name": "pay", "kind": 2}]));
    let (rows, _) = export(Signal::Traces, &mapping("name:text region:text", "dynamic"), &spans).unwrap();
    let kept = json!({"kind": "SPAN_KIND_SERVER", "resource": {"region": "eu"}});
    assert_eq!(rows, [json!({"at": ARRIVAL, "name": "pay", "region": "eu", "attributes": kept})]);
}

#[test]
fn text_that_is_not_utf8_is_repaired() {
    let record = [counted(5, &counted(1, b"caf\xe9")), counted(6, &counted(1, b"\xff"))].concat();
    let body = counted(1, &counted(2, &counted(2, &record)));
    let export = otlp::read(Signal::Logs, Encoding::Protobuf, &body, &events(), &batching()).unwrap();
    let row = &rows_of(&export.rows, &events())[0];
    assert_eq!((&row["raw"], &row["attributes"]), (&json!("caf\u{fffd}"), &json!({"\u{fffd}": null})));
}

#[test]
fn what_is_no_export_request_is_refused() {
    let with = |record: Json| request(Signal::Logs, json!({}), json!([record]));
    let bodies = ["", "{", "[]", "{} {}", r#"{"resourceLogs":{}}"#].map(String::from);
    let records = [json!({"timeUnixNano": -1}), json!({"timeUnixNano": "noon"}), json!({"body": "bare"}), json!(1)];
    for body in bodies.into_iter().chain(records.map(with)) {
        assert!(matches!(export(Signal::Logs, &events(), &body), Err(RequestError::Malformed(_))), "{body}");
    }
    let mislabelled = otlp::read(Signal::Logs, Encoding::Protobuf, with(json!({})).as_bytes(), &events(), &batching());
    assert!(mislabelled.unwrap_err().to_string().contains("application/json"));
}

#[test]
fn f21_values_nest_to_the_limit_and_no_further() {
    let json = |depth: usize| {
        let (open, close) = (r#"{"kvlistValue":{"values":[{"key":"k","value":"#.repeat(depth), "}]}}".repeat(depth));
        let spans = json!([{"events": [{"attributes": [{"value": "?"}]}]}]);
        let body = request(Signal::Traces, json!({}), spans).replace("\"?\"", &format!("{open}{{}}{close}"));
        export(Signal::Traces, &prepared(&IndexConfig::traces()), &body).is_ok()
    };
    let protobuf = |depth: usize| {
        let value = (0..depth).fold(Vec::new(), |value, _| counted(5, &counted(1, &value)));
        let body = counted(1, &counted(2, &counted(2, &counted(5, &value))));
        otlp::read(Signal::Logs, Encoding::Protobuf, &body, &events(), &batching()).is_ok()
    };
    assert_eq!([24, 25, 100_000].map(json), [true, false, false]);
    assert_eq!([24, 25, 3000].map(protobuf), [true, false, false]);
}

#[test]
fn f21_a_large_resource_cannot_be_repeated_without_bound() {
    let body = request(Signal::Logs, json!({"large": "a".repeat(100_000)}), vec![json!({}); 10_000].into());
    for mapping in [events(), mapping("", "lenient"), mapping("", "strict")] {
        assert_eq!(export(Signal::Logs, &mapping, &body), Err(RequestError::TooLarge(batching().max_bytes)));
    }
    let attributes = counted(1, &counted(2, &counted(2, &counted(6, b"").repeat(70_000))));
    assert!(otlp::read(Signal::Logs, Encoding::Protobuf, &attributes, &events(), &batching()).is_err());
}

#[test]
fn an_attribute_that_fills_an_id_of_the_other_table_is_made_lower_case() {
    let records = json!([{"attributes": attributes(json!({"parent_span_id": "00AB"}))}]);
    assert_eq!(logs(&prepared(&IndexConfig::traces()), json!({}), records).0[0]["parent_span_id"], "00ab");
}
