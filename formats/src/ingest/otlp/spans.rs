//! A `Span` as the columns of `traces`.

use super::super::built_in::{Layout, span};
use super::super::mapping::Mapping;
use super::super::value::Value;
use super::super::{Batching, RequestError};
use super::protobuf::{Any, Attribute, Field, Fields, write_attributes, write_each, write_string};
use super::records::{Fault, Records, checked_id};
use super::{Reader, last_message};
use crate::text::write_integer;

pub const KINDS: &[&str] = &[
    "SPAN_KIND_UNSPECIFIED",
    "SPAN_KIND_INTERNAL",
    "SPAN_KIND_SERVER",
    "SPAN_KIND_CLIENT",
    "SPAN_KIND_PRODUCER",
    "SPAN_KIND_CONSUMER",
];
pub const STATUS_CODES: &[&str] = &["STATUS_CODE_UNSET", "STATUS_CODE_OK", "STATUS_CODE_ERROR"];
const TIMES: [usize; 2] = [span::TIMESTAMP, span::TIMESTAMP_NS];

pub struct Spans<'a> {
    records: Records<'a>,
    service: Any<'a>,
    /// The current resource's attributes, as JSON.
    resource: Vec<u8>,
    list: Vec<u8>,
}

#[derive(Default)]
struct Span<'a> {
    trace_id: &'a [u8],
    span_id: &'a [u8],
    parent_span_id: &'a [u8],
    name: &'a [u8],
    kind: u64,
    start: u64,
    end: u64,
    has_events: bool,
    has_links: bool,
    status_message: &'a [u8],
    status_code: u64,
}

impl<'a> Spans<'a> {
    pub fn new(mapping: &'a Mapping, expected: usize, batching: &Batching) -> Self {
        let records = Records::new(Layout::Traces, mapping, expected, batching);
        Spans { records, service: Any::NULL, resource: Vec::new(), list: Vec::new() }
    }

    fn fill(&mut self, span: &Span<'a>, message: &[u8]) -> Result<(), Fault> {
        let records = &mut self.records;
        let text = |text: &'static str| Any::Plain(Value::Text(text.as_bytes()));
        // A number from a later version of OTLP counts as unset.
        let name_of = |names: &[&'static str], number: u64| {
            names.get(number as usize).filter(|_| number != 0).map_or(Any::NULL, |name| text(name))
        };
        records.times(TIMES, span.start)?;
        records.id(span::TRACE_ID, span.trace_id, 16)?;
        records.id(span::SPAN_ID, span.span_id, 8)?;
        records.id(span::PARENT_SPAN_ID, span.parent_span_id, 8)?;
        records.column(span::SERVICE, self.service)?;
        records.column(span::NAME, Any::string(span.name))?;
        records.column(span::KIND, name_of(KINDS, span.kind))?;
        records.column(span::STATUS_CODE, name_of(STATUS_CODES, span.status_code))?;
        records.column(span::STATUS_MESSAGE, Any::string(span.status_message))?;
        if span.start != 0 && span.end != 0 {
            let duration = span.end.saturating_sub(span.start).try_into().unwrap_or(i64::MAX);
            records.column(span::DURATION_NANOS, Any::Plain(Value::Long(duration)))?;
        }
        if !records.resource.is_empty() {
            records.column(span::RESOURCE, Any::Plain(Value::Json(&self.resource)))?;
        }
        if span.has_events {
            self.list.clear();
            write_each(message, 11, *b"[]", &mut self.list, write_event)?;
            records.column(span::EVENTS, Any::Plain(Value::Json(&self.list)))?;
        }
        if span.has_links {
            self.list.clear();
            let mut ids = Ok(());
            write_each(message, 13, *b"[]", &mut self.list, |link, out| write_link(link, &mut ids, out))?;
            ids?;
            records.column(span::LINKS, Any::Plain(Value::Json(&self.list)))?;
        }
        records.place_attributes()?;
        records.place_resource()?;
        records.default(span::SERVICE, text("unknown"))?;
        records.default(span::NAME, text(""))?;
        records.default(span::KIND, text(KINDS[0]))?;
        records.default(span::STATUS_CODE, text(STATUS_CODES[0]))?;
        records.default(span::DURATION_NANOS, Any::Plain(Value::Long(0)))?;
        for (column, empty) in [(span::RESOURCE, b"{}"), (span::EVENTS, b"[]"), (span::LINKS, b"[]")] {
            records.default(column, Any::Plain(Value::Json(empty)))?;
        }
        records.complete_times(TIMES, span.start)
    }
}

impl<'a> Reader<'a> for Spans<'a> {
    fn records(&mut self) -> &mut Records<'a> {
        &mut self.records
    }

    fn into_records(self) -> Records<'a> {
        self.records
    }

    fn begin_resource(&mut self, resource: &'a [u8]) -> Result<(), RequestError> {
        self.records.begin_resource(resource)?;
        let service = self.records.find_in_resource("service.name");
        self.service = service.map_or(Any::NULL, |at| self.records.resource[at].attribute.value);
        self.resource.clear();
        write_attributes(resource, 1, &mut self.resource)
    }

    fn add(&mut self, _scope: &'a [u8], record: &'a [u8]) -> Result<(), RequestError> {
        let mut span = Span::default();
        let mut fields = Fields::new(record);
        while let Some(field) = fields.next()? {
            match field {
                (1, Field::Bytes(id)) => span.trace_id = id,
                (2, Field::Bytes(id)) => span.span_id = id,
                (4, Field::Bytes(id)) => span.parent_span_id = id,
                (5, Field::Bytes(name)) => span.name = name,
                (6, Field::Varint(kind)) => span.kind = kind,
                (7, Field::Fixed64(time)) => span.start = time,
                (8, Field::Fixed64(time)) => span.end = time,
                (9, Field::Bytes(attribute)) => self.records.push_attribute(Attribute::read(attribute)?)?,
                (11, Field::Bytes(_)) => span.has_events = true,
                (13, Field::Bytes(_)) => span.has_links = true,
                (15, Field::Bytes(status)) => read_status(status, &mut span)?,
                _ => {}
            }
        }
        let filled = self.fill(&span, record);
        self.records.close(filled)
    }
}

fn read_status<'a>(status: &'a [u8], span: &mut Span<'a>) -> Result<(), RequestError> {
    let mut fields = Fields::new(status);
    while let Some(field) = fields.next()? {
        match field {
            (2, Field::Bytes(message)) => span.status_message = message,
            (3, Field::Varint(code)) => span.status_code = code,
            _ => {}
        }
    }
    Ok(())
}

fn write_event(event: &[u8], out: &mut Vec<u8>) -> Result<(), RequestError> {
    let (mut time, mut name) = (0, &[][..]);
    let mut fields = Fields::new(event);
    while let Some(field) = fields.next()? {
        match field {
            (1, Field::Fixed64(nanos)) => time = nanos,
            (2, Field::Bytes(text)) => name = text,
            _ => {}
        }
    }
    out.extend_from_slice(br#"{"time_unix_nano":"#);
    write_integer(time, out);
    out.extend_from_slice(br#","name":"#);
    write_string(name, out);
    end_with_attributes(event, 3, out)
}

/// Notes a malformed id in `ids`.
fn write_link(link: &[u8], ids: &mut Result<(), Fault>, out: &mut Vec<u8>) -> Result<(), RequestError> {
    let parts = [(r#"{"trace_id":"#, "a link's trace_id", 1, 16), (r#","span_id":"#, "a link's span_id", 2, 8)];
    for (lead, name, number, length) in parts {
        out.extend_from_slice(lead.as_bytes());
        match checked_id(name, last_message(link, number)?, length) {
            Ok(id) => id.map_or(Value::Null, Value::Id).write_json(out),
            Err(rejection) => *ids = Err(rejection.into()),
        }
    }
    end_with_attributes(link, 4, out)
}

fn end_with_attributes(message: &[u8], number: u64, out: &mut Vec<u8>) -> Result<(), RequestError> {
    out.extend_from_slice(br#","attributes":"#);
    write_attributes(message, number, out)?;
    out.push(b'}');
    Ok(())
}
