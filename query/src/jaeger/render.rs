//! Rows as the JSON of Jaeger's query service.
//!
//! A bulk document may put any JSON in `resource`, `events` or `links`. What has not the expected shape is left out.

use std::collections::HashMap;
use std::io::Write;

use arrow::array::{Array, Int64Array, RecordBatch, StringArray};
use formats::ingest::DocMapping;
use formats::json::{JsonOptions, RowWriter, write_string};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::Bounds;
use super::columns::{KIND_PREFIX, STATUS_PREFIX, added_fields, numbers, texts};
use super::id::{SPAN_DIGITS, TRACE_DIGITS, TraceId, canonical};
use crate::functions::for_each_member;
use crate::{Error, Result};

/// A list of names.
pub(super) fn names(names: &[String], bounds: &Bounds) -> Result<Vec<u8>> {
    let mut out = Json::begin();
    names.iter().for_each(|name| _ = out.item().string(name));
    out.end(names.len(), bounds)
}

/// Those of the traces that have spans in `batches`, in the order of `ids`, and how many they are.
pub(super) fn traces(
    ids: &[TraceId],
    batches: &[RecordBatch],
    mapping: &DocMapping,
    bounds: &Bounds,
) -> Result<(Vec<u8>, usize)> {
    let batches = batches.iter().map(|batch| Spans::new(batch, mapping)).collect::<Result<Vec<_>>>()?;
    let mut by_trace: HashMap<_, Vec<_>> = HashMap::new();
    for spans in &batches {
        for (row, id) in spans.trace_id.iter().enumerate() {
            by_trace.entry(canonical(id.unwrap_or_default(), TRACE_DIGITS)).or_default().push((spans, row));
        }
    }
    let (mut out, mut total) = (Json::begin(), 0);
    for id in ids.iter().map(TraceId::canonical) {
        if let Some(mut spans) = by_trace.remove(&id) {
            spans.sort_by_key(|(spans, row)| (number(&spans.start, *row), text(&spans.span_id, *row)));
            write_trace(&id, &spans, out.item(), bounds)?;
            total += 1;
        }
    }
    Ok((out.end(total, bounds)?, total))
}

fn write_trace(id: &str, spans: &[(&Spans, usize)], out: &mut Json, bounds: &Bounds) -> Result<()> {
    let (mut processes, mut places) = (Vec::new(), HashMap::new());
    out.raw(r#"{"traceID":"#).string(id).raw(r#","spans":["#);
    for &(spans, row) in spans {
        let process = (text(&spans.service, row), text(&spans.resource, row));
        let place = *places.entry(process).or_insert_with(|| {
            processes.push(process);
            processes.len()
        });
        spans.write(row, id, out.item());
        out.raw(r#","processID":"p"#).number(place as i64).raw(r#""}"#);
        bounds.check_bytes(out.0.len())?;
    }
    out.raw(r#"],"processes":{"#);
    for (place, (service, resource)) in (1..).zip(processes) {
        out.item().raw(r#""p"#).number(place).raw(r#"":{"serviceName":"#).string(service).raw(r#","tags":["#);
        for_each_member(resource, |key, value| {
            if key != "service.name" {
                out.tag(key, value);
            }
        });
        bounds.check_bytes(out.raw("]}").0.len())?;
    }
    out.raw("}}");
    Ok(())
}

/// One batch's columns.
struct Spans<'a> {
    start: Int64Array,
    duration_nanos: Int64Array,
    trace_id: StringArray,
    span_id: StringArray,
    parent_span_id: StringArray,
    service: StringArray,
    name: StringArray,
    kind: StringArray,
    status_code: StringArray,
    status_message: StringArray,
    resource: StringArray,
    events: StringArray,
    links: StringArray,
    attributes: StringArray,
    /// The name and place of each of the [`added_fields`].
    added: Vec<(&'a str, usize)>,
    values: RowWriter<'a>,
}

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(default)]
    time_unix_nano: u64,
    #[serde(borrow)]
    name: Option<&'a RawValue>,
    #[serde(borrow)]
    attributes: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Link<'a> {
    trace_id: Option<&'a str>,
    span_id: Option<&'a str>,
}

fn text(column: &StringArray, row: usize) -> &str {
    if column.is_valid(row) { column.value(row) } else { "" }
}

fn number(column: &Int64Array, row: usize) -> i64 {
    if column.is_valid(row) { column.value(row) } else { 0 }
}

fn list<'a, T: Deserialize<'a>>(column: &'a StringArray, row: usize) -> Vec<T> {
    let items: Vec<&RawValue> = serde_json::from_str(text(column, row)).unwrap_or_default();
    items.into_iter().filter_map(|item| serde_json::from_str(item.get()).ok()).collect()
}

impl<'a> Spans<'a> {
    fn new(batch: &'a RecordBatch, mapping: &'a DocMapping) -> Result<Self> {
        let placed = |name| Some((name, batch.schema_ref().index_of(name).ok()?));
        Ok(Spans {
            start: numbers(batch, "timestamp")?,
            duration_nanos: numbers(batch, "duration_nanos")?,
            trace_id: texts(batch, "trace_id")?,
            span_id: texts(batch, "span_id")?,
            parent_span_id: texts(batch, "parent_span_id")?,
            service: texts(batch, "service")?,
            name: texts(batch, "name")?,
            kind: texts(batch, "kind")?,
            status_code: texts(batch, "status_code")?,
            status_message: texts(batch, "status_message")?,
            resource: texts(batch, "resource")?,
            events: texts(batch, "events")?,
            links: texts(batch, "links")?,
            attributes: texts(batch, "attributes")?,
            added: added_fields(mapping).filter_map(placed).collect(),
            values: RowWriter::new(batch, JsonOptions::default()).map_err(Error::internal)?,
        })
    }

    /// Leaves the span's object open for its process.
    fn write(&self, row: usize, trace_id: &str, out: &mut Json) {
        out.raw(r#"{"traceID":"#).string(trace_id);
        out.raw(r#","spanID":"#).string(&canonical(text(&self.span_id, row), SPAN_DIGITS));
        out.raw(r#","operationName":"#).string(text(&self.name, row)).raw(r#","references":["#);
        out.reference("CHILD_OF", trace_id, text(&self.parent_span_id, row));
        for Link { trace_id, span_id } in list(&self.links, row) {
            out.reference("FOLLOWS_FROM", trace_id.unwrap_or_default(), span_id.unwrap_or_default());
        }
        out.raw(r#"],"startTime":"#).number(number(&self.start, row));
        out.raw(r#","duration":"#).number(number(&self.duration_nanos, row).max(0) / 1000).raw(r#","tags":["#);
        self.write_tags(row, out);
        out.raw(r#"],"logs":["#);
        for Event { time_unix_nano, name, attributes } in list(&self.events, row) {
            out.item().raw(r#"{"timestamp":"#).number((time_unix_nano / 1000) as i64).raw(r#","fields":["#);
            if let Some(name) = name.map(RawValue::get).filter(|name| *name != r#""""#) {
                out.tag("event", name);
            }
            for_each_member(attributes.map_or("", RawValue::get), |key, value| out.tag(key, value));
            out.raw("]}");
        }
        out.raw("]");
    }

    fn write_tags(&self, row: usize, out: &mut Json) {
        for_each_member(text(&self.attributes, row), |key, value| out.tag(key, value));
        for &(name, column) in &self.added {
            let mut value = Vec::new();
            self.values.write_value(row, column, &mut value);
            if value != b"null" {
                out.tag(name, &String::from_utf8_lossy(&value));
            }
        }
        let kind = text(&self.kind, row).strip_prefix(KIND_PREFIX).filter(|kind| *kind != "UNSPECIFIED");
        out.text_tag("span.kind", &kind.unwrap_or_default().to_ascii_lowercase());
        let status = text(&self.status_code, row).strip_prefix(STATUS_PREFIX).filter(|status| *status != "UNSET");
        out.text_tag("otel.status_code", status.unwrap_or_default());
        out.text_tag("otel.status_description", text(&self.status_message, row));
        if status == Some("ERROR") {
            out.tag("error", "true");
        }
    }
}

/// A body being written.
struct Json(Vec<u8>);

impl Json {
    fn begin() -> Self {
        let mut out = Json(Vec::with_capacity(4096));
        out.raw(r#"{"data":["#);
        out
    }

    fn end(mut self, total: usize, bounds: &Bounds) -> Result<Vec<u8>> {
        self.raw(r#"],"total":"#).number(total as i64).raw("}");
        bounds.check_bytes(self.0.len()).map(|()| self.0)
    }

    fn raw(&mut self, json: &str) -> &mut Self {
        self.0.extend_from_slice(json.as_bytes());
        self
    }

    fn string(&mut self, text: &str) -> &mut Self {
        write_string(text, &mut self.0);
        self
    }

    fn number(&mut self, number: i64) -> &mut Self {
        write!(self.0, "{number}").expect("a vector takes any bytes");
        self
    }

    /// Begins the next element or member.
    fn item(&mut self) -> &mut Self {
        if matches!(self.0.last(), Some(b'[' | b'{')) { self } else { self.raw(",") }
    }

    /// Nothing, unless there are both ids.
    fn reference(&mut self, kind: &str, trace_id: &str, span_id: &str) {
        if !trace_id.is_empty() && span_id.bytes().any(|digit| digit != b'0') {
            self.item().raw(r#"{"refType":"#).string(kind);
            self.raw(r#","traceID":"#).string(&canonical(trace_id, TRACE_DIGITS));
            self.raw(r#","spanID":"#).string(&canonical(span_id, SPAN_DIGITS)).raw("}");
        }
    }

    fn open_tag(&mut self, key: &str, kind: &str) -> &mut Self {
        self.item().raw(r#"{"key":"#).string(key).raw(r#","type":""#).raw(kind).raw(r#"","value":"#)
    }

    /// Nothing, if the text is empty.
    fn text_tag(&mut self, key: &str, text: &str) {
        if !text.is_empty() {
            self.open_tag(key, "string").string(text).raw("}");
        }
    }

    /// A tag has no lists or objects, so those become their JSON text, as do numbers that do not fit.
    fn tag(&mut self, key: &str, json: &str) {
        let is_float = || json.contains(['.', 'e', 'E']) && json.parse().is_ok_and(f64::is_finite);
        let (kind, json) = match json {
            "null" => ("string", r#""""#),
            "true" | "false" => ("bool", json),
            _ if json.starts_with('"') => ("string", json),
            _ if json.parse::<i64>().is_ok() => ("int64", json),
            _ if is_float() => ("float64", json),
            _ => return self.text_tag(key, json),
        };
        self.open_tag(key, kind).raw(json).raw("}");
    }
}
