//! The OTLP reader against a plain one, which builds rows from the messages that `prost` decodes.

use base64::prelude::*;
use chrono::{DateTime, SecondsFormat};
use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceRequest;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::any_value::Value as Any;
use opentelemetry_proto::tonic::common::v1::{AnyValue, ArrayValue, InstrumentationScope, KeyValue, KeyValueList};
use opentelemetry_proto::tonic::logs::v1::{LogRecord, ResourceLogs, ScopeLogs};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span, Status, span};
use prost::Message;

use super::*;
use crate::ingest::otlp::{self, Encoding, Signal};

fn plain_value(value: &Option<AnyValue>) -> Json {
    match value.as_ref().and_then(|value| value.value.as_ref()) {
        Some(Any::StringValue(text)) => json!(text),
        Some(Any::BoolValue(bool)) => json!(bool),
        Some(Any::IntValue(long)) => json!(long),
        Some(Any::DoubleValue(double)) if double.is_finite() => json!(double),
        Some(Any::DoubleValue(double)) => json!(double.to_string().replace("inf", "Infinity")),
        Some(Any::BytesValue(bytes)) => json!(BASE64_STANDARD.encode(bytes)),
        Some(Any::ArrayValue(list)) => list.values.iter().map(|item| plain_value(&Some(item.clone()))).collect(),
        Some(Any::KvlistValue(map)) => plain_map(&map.values).into(),
        _ => Json::Null,
    }
}

fn plain_map(attributes: &[KeyValue]) -> Map<String, Json> {
    attributes.iter().map(|attribute| (attribute.key.clone(), plain_value(&attribute.value))).collect()
}

fn plain_id(id: &[u8], length: usize) -> Option<Json> {
    let hex = id.iter().any(|byte| *byte != 0).then(|| hex::encode(id));
    (id.is_empty() || id.len() == length).then(|| json!(hex))
}

fn scalar_text(value: &Json) -> Option<String> {
    value.as_str().map(str::to_owned).or((value.is_number() || value.is_boolean()).then(|| value.to_string()))
}

fn unless_empty(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

fn plain_row(mut row: Json, nanos: u64, attributes: Map<String, Json>) -> Json {
    let nanos = if nanos == 0 { ARRIVAL_SECONDS * 1_000_000_000 } else { nanos };
    let time = DateTime::from_timestamp_micros((nanos / 1000) as i64).unwrap();
    row["timestamp"] = time.to_rfc3339_opts(SecondsFormat::AutoSi, true).into();
    row["timestamp_ns"] = json!(i64::try_from(nanos).ok());
    row["attributes"] = json!(Some(attributes).filter(|attributes| !attributes.is_empty()));
    row.as_object_mut().unwrap().retain(|_, value| !value.is_null());
    row
}

fn plain_log(resource: &[KeyValue], scope: &str, log: &LogRecord) -> Option<Json> {
    let mut attributes = plain_map(&log.attributes);
    for (key, value) in plain_map(resource) {
        attributes.insert(if attributes.contains_key(&key) { format!("resource.{key}") } else { key }, value);
    }
    let mut promote = |key: &str, default: &str| match attributes.get(key).and_then(scalar_text) {
        Some(text) => attributes.remove(key).map(|_| text),
        None => Some(default.to_owned()),
    };
    let raw = match log.body.as_ref().and_then(|body| body.value.as_ref()) {
        Some(Any::StringValue(text)) => Some(text.clone()),
        _ => Some(plain_value(&log.body)).filter(|body| !body.is_null()).map(|body| body.to_string()),
    };
    let row = json!({
        "host": promote("host.name", "unknown"), "source": promote("service.name", unless_empty(scope).unwrap_or("otel")),
        "sourcetype": promote("sourcetype", "otel:logs"), "index": promote("index", "main"), "raw": raw,
        "trace_id": plain_id(&log.trace_id, 16)?, "span_id": plain_id(&log.span_id, 8)?,
        "severity_text": unless_empty(&log.severity_text), "severity_number": Some(log.severity_number).filter(|n| *n != 0),
    });
    attributes.extend(unless_empty(&log.event_name).map(|name| ("event_name".to_owned(), name.into())));
    Some(plain_row(
        row,
        if log.time_unix_nano == 0 { log.observed_time_unix_nano } else { log.time_unix_nano },
        attributes,
    ))
}

fn plain_span(resource: &[KeyValue], span: &Span) -> Option<Json> {
    let event = |event: &span::Event| json!({"time_unix_nano": event.time_unix_nano, "name": event.name, "attributes": plain_map(&event.attributes)});
    let link = |link: &span::Link| {
        let (trace_id, span_id) = (plain_id(&link.trace_id, 16)?, plain_id(&link.span_id, 8)?);
        Some(json!({"trace_id": trace_id, "span_id": span_id, "attributes": plain_map(&link.attributes)}))
    };
    let (resource, status, start) =
        (plain_map(resource), span.status.clone().unwrap_or_default(), span.start_time_unix_nano);
    let row = json!({
        "trace_id": plain_id(&span.trace_id, 16)?, "span_id": plain_id(&span.span_id, 8)?,
        "parent_span_id": plain_id(&span.parent_span_id, 8)?, "name": span.name, "kind": span.kind().as_str_name(),
        "service": resource.get("service.name").and_then(scalar_text).unwrap_or("unknown".into()),
        "status_code": status.code().as_str_name(), "status_message": unless_empty(&status.message),
        "duration_nanos": if start == 0 { 0 } else { span.end_time_unix_nano.saturating_sub(start).min(i64::MAX as u64) },
        "resource": resource, "events": span.events.iter().map(event).collect::<Json>(),
        "links": span.links.iter().map(link).collect::<Option<Json>>()?,
    });
    Some(plain_row(row, start, plain_map(&span.attributes)))
}

/// Each record's row, or None if it is rejected.
fn plain_rows(signal: Signal, body: &[u8]) -> Vec<Option<Json>> {
    let mut rows = Vec::new();
    if signal == Signal::Logs {
        for group in ExportLogsServiceRequest::decode(body).unwrap().resource_logs {
            let resource = group.resource.unwrap_or_default().attributes;
            for scoped in group.scope_logs {
                let scope = scoped.scope.unwrap_or_default().name;
                rows.extend(scoped.log_records.iter().map(|log| plain_log(&resource, &scope, log)));
            }
        }
    } else {
        for group in ExportTraceServiceRequest::decode(body).unwrap().resource_spans {
            let resource = group.resource.unwrap_or_default().attributes;
            rows.extend(
                group.scope_spans.iter().flat_map(|scoped| &scoped.spans).map(|span| plain_span(&resource, span)),
            );
        }
    }
    rows
}

struct Generator(StdRng);

impl Generator {
    fn some<T>(&mut self, most: usize, mut make: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..self.0.random_range(0..=most)).map(|_| make(self)).collect()
    }

    fn text(&mut self) -> String {
        random_text(&mut self.0)
    }

    fn value(&mut self, depth: u32) -> AnyValue {
        let value = match self.0.random_range(0..if depth == 0 { 6 } else { 8 }) {
            0 => Any::BoolValue(self.0.random()),
            1 => Any::IntValue(self.0.random::<i64>() >> self.0.random_range(0..64)),
            2 => Any::DoubleValue(f64::from(self.0.random::<i16>()) / 8.0),
            3 => Any::BytesValue(self.text().into()),
            4 | 5 => Any::StringValue(self.text()),
            6 => Any::ArrayValue(ArrayValue { values: self.some(3, |this| this.value(depth - 1)) }),
            _ => Any::KvlistValue(KeyValueList { values: self.attributes(depth - 1) }),
        };
        AnyValue { value: Some(value) }
    }

    fn attributes(&mut self, depth: u32) -> Vec<KeyValue> {
        let keys = ["host.name", "service.name", "sourcetype", "index", "raw", "trace_id", "env", "é\"", ""];
        let count = self.0.random_range(0..5);
        let keys: Vec<_> = keys.choose_multiple(&mut self.0, count).collect();
        let attribute =
            |key: &&str| KeyValue { key: (*key).into(), value: Some(self.value(depth)), ..Default::default() };
        keys.into_iter().map(attribute).collect()
    }

    fn id(&mut self, length: usize) -> Vec<u8> {
        match self.0.random_range(0..30) {
            0 => vec![1; length - 1],
            1 => vec![0; length],
            2..6 => Vec::new(),
            _ => (0..length).map(|_| self.0.random()).collect(),
        }
    }

    fn time(&mut self) -> u64 {
        if self.0.random_bool(0.2) { 0 } else { self.0.random::<u64>() >> self.0.random_range(0..8) }
    }

    fn resource(&mut self) -> Option<Resource> {
        self.0.random_bool(0.9).then(|| Resource { attributes: self.attributes(1), ..Default::default() })
    }

    fn scope(&mut self) -> Option<InstrumentationScope> {
        self.0.random_bool(0.7).then(|| InstrumentationScope {
            name: self.text(),
            version: self.text(),
            ..Default::default()
        })
    }

    fn log(&mut self) -> LogRecord {
        LogRecord {
            time_unix_nano: self.time(),
            observed_time_unix_nano: self.time(),
            severity_number: self.0.random_range(0..25),
            severity_text: self.text(),
            body: self.0.random_bool(0.9).then(|| self.value(2)),
            attributes: self.attributes(2),
            dropped_attributes_count: self.0.random(),
            flags: self.0.random(),
            trace_id: self.id(16),
            span_id: self.id(8),
            event_name: self.text(),
        }
    }

    fn span(&mut self) -> Span {
        let event = |this: &mut Self| span::Event {
            time_unix_nano: this.time(),
            name: this.text(),
            attributes: this.attributes(1),
            ..Default::default()
        };
        let link = |this: &mut Self| span::Link {
            trace_id: this.id(16),
            span_id: this.id(8),
            attributes: this.attributes(1),
            ..Default::default()
        };
        Span {
            trace_id: self.id(16),
            span_id: self.id(8),
            parent_span_id: self.id(8),
            trace_state: self.text(),
            flags: self.0.random(),
            name: self.text(),
            kind: self.0.random_range(0..7),
            start_time_unix_nano: self.time(),
            end_time_unix_nano: self.time(),
            attributes: self.attributes(2),
            events: self.some(2, event),
            links: self.some(2, link),
            status: self.0.random_bool(0.7).then(|| Status { message: self.text(), code: self.0.random_range(0..4) }),
            ..Default::default()
        }
    }

    /// One request, as protobuf and as JSON.
    fn request(&mut self, signal: Signal) -> (Vec<u8>, Json) {
        if signal == Signal::Logs {
            let scoped = |this: &mut Self| ScopeLogs {
                scope: this.scope(),
                log_records: this.some(4, Self::log),
                schema_url: this.text(),
            };
            let resource_logs = self.some(3, |this| ResourceLogs {
                resource: this.resource(),
                scope_logs: this.some(2, scoped),
                schema_url: this.text(),
            });
            let request = ExportLogsServiceRequest { resource_logs };
            return (request.encode_to_vec(), json!(request));
        }
        let scoped = |this: &mut Self| ScopeSpans {
            scope: this.scope(),
            spans: this.some(4, Self::span),
            schema_url: this.text(),
        };
        let resource_spans = self.some(3, |this| ResourceSpans {
            resource: this.resource(),
            scope_spans: this.some(2, scoped),
            schema_url: this.text(),
        });
        let request = ExportTraceServiceRequest { resource_spans };
        (request.encode_to_vec(), json!(request))
    }
}

fn built_ins() -> [(Signal, Mapping); 2] {
    [(Signal::Logs, prepared(&IndexConfig::events("events"))), (Signal::Traces, prepared(&IndexConfig::traces()))]
}

#[test]
fn both_encodings_give_the_rows_of_a_plain_prost_reader() {
    let mut generator = Generator(StdRng::seed_from_u64(1));
    for (signal, mapping) in built_ins() {
        let mut stored = 0;
        for _ in 0..200 {
            let (protobuf, json) = generator.request(signal);
            let records = plain_rows(signal, &protobuf);
            let expected: Vec<_> = records.iter().flatten().cloned().collect();
            let json = spell(&mut generator.0, &json).into_bytes();
            for (encoding, body) in [(Encoding::Protobuf, protobuf), (Encoding::Json, json)] {
                let export = otlp::read(signal, encoding, &body, &mapping, &batching()).unwrap();
                assert_eq!(rows_of(&export.rows, &mapping), expected, "{encoding:?}");
                assert_eq!(export.rejected as usize, records.len() - expected.len());
            }
            stored += expected.len();
        }
        assert!(stored > 300, "{stored}");
    }
}

#[test]
fn damaged_requests_are_refused_or_give_sound_rows() {
    let mut generator = Generator(StdRng::seed_from_u64(2));
    let managed = mapping("raw:json name:bytes env:long trace_id:bytes index:double resource:text", "dynamic");
    let (mut refused, mut accepted) = (0, 0);
    for (signal, built_in) in built_ins() {
        for _ in 0..60 {
            let (protobuf, json) = generator.request(signal);
            let bodies = [(Encoding::Protobuf, protobuf), (Encoding::Json, json.to_string().into_bytes())];
            for ((encoding, body), mapping) in bodies.iter().cycle().zip([&built_in, &built_in, &managed].repeat(20)) {
                let damaged = mutated(&mut generator.0, body);
                let Ok(export) = otlp::read(signal, *encoding, &damaged, mapping, &batching()) else {
                    refused += 1;
                    continue;
                };
                let records = rows_of(&export.rows, mapping).len() + export.rejected as usize;
                assert_eq!(export.rows.column(mapping.time_column()).null_count(), 0);
                let decodes = match signal {
                    Signal::Logs => ExportLogsServiceRequest::decode(&damaged[..]).is_ok(),
                    Signal::Traces => ExportTraceServiceRequest::decode(&damaged[..]).is_ok(),
                };
                if *encoding == Encoding::Json {
                    serde_json::from_slice::<serde::de::IgnoredAny>(&damaged).unwrap();
                } else if decodes {
                    assert_eq!(records, plain_rows(signal, &damaged).len());
                }
                accepted += 1;
            }
        }
    }
    assert!(refused > 1000 && accepted > 500, "{refused} {accepted}");
}
