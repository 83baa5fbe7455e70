//! A `LogRecord` as the columns of `events`.

use super::super::built_in::{Layout, event};
use super::super::mapping::Mapping;
use super::super::value::Value;
use super::super::{Batching, RequestError};
use super::Reader;
use super::protobuf::{Any, Attribute, Field, Fields};
use super::records::{Fault, Records};

/// The attributes that are columns, and those columns' defaults.
const PROMOTED: [(&str, usize, &str); 4] = [
    ("host.name", event::HOST, "unknown"),
    ("service.name", event::SOURCE, "otel"),
    ("sourcetype", event::SOURCETYPE, "otel:logs"),
    ("index", event::INDEX, "main"),
];
const TIMES: [usize; 2] = [event::TIMESTAMP, event::TIMESTAMP_NS];

pub struct Logs<'a> {
    records: Records<'a>,
    /// Where the current resource has each promoted attribute.
    promoted: [Option<usize>; 4],
}

#[derive(Default)]
struct Log<'a> {
    time: u64,
    observed_time: u64,
    severity_number: i32,
    severity_text: &'a [u8],
    body: &'a [u8],
    trace_id: &'a [u8],
    span_id: &'a [u8],
    event_name: &'a [u8],
}

impl<'a> Logs<'a> {
    pub fn new(mapping: &'a Mapping, expected: usize, batching: &Batching) -> Self {
        Logs { records: Records::new(Layout::Events, mapping, expected, batching), promoted: [None; 4] }
    }

    fn fill(&mut self, scope: &'a [u8], log: &Log<'a>) -> Result<(), Fault> {
        let records = &mut self.records;
        records.find_shadowed();
        for ((key, column, _), in_resource) in PROMOTED.into_iter().zip(self.promoted) {
            let is_it = |attribute: &Attribute| attribute.key == key.as_bytes() && attribute.value.is_scalar();
            let value = match records.attributes.iter().position(is_it) {
                Some(at) => Some(records.attributes.remove(at).value),
                None => in_resource.and_then(|at| records.take_from_resource(at)),
            };
            if let Some(value) = value {
                records.promote(column, key, value)?;
            }
        }
        let time = if log.time != 0 { log.time } else { log.observed_time };
        records.times(TIMES, time)?;
        records.column(event::RAW, Any::read(log.body).map_err(RequestError::from)?)?;
        records.id(event::TRACE_ID, log.trace_id, 16)?;
        records.id(event::SPAN_ID, log.span_id, 8)?;
        records.column(event::SEVERITY_TEXT, Any::string(log.severity_text))?;
        if log.severity_number != 0 {
            records.column(event::SEVERITY_NUMBER, Any::Plain(Value::Long(log.severity_number.into())))?;
        }
        if !log.event_name.is_empty() {
            records.keep("event_name", Any::String(log.event_name))?;
        }
        records.place_attributes()?;
        records.place_resource()?;
        records.default(event::SOURCE, Any::string(scope))?;
        for (_, column, default) in PROMOTED {
            records.default(column, Any::Plain(Value::Text(default.as_bytes())))?;
        }
        records.complete_times(TIMES, time)
    }
}

impl<'a> Reader<'a> for Logs<'a> {
    fn records(&mut self) -> &mut Records<'a> {
        &mut self.records
    }

    fn into_records(self) -> Records<'a> {
        self.records
    }

    fn begin_resource(&mut self, resource: &'a [u8]) -> Result<(), RequestError> {
        self.records.begin_resource(resource)?;
        self.promoted = PROMOTED.map(|(key, ..)| self.records.find_in_resource(key));
        Ok(())
    }

    fn add(&mut self, scope: &'a [u8], record: &'a [u8]) -> Result<(), RequestError> {
        let mut log = Log::default();
        let mut fields = Fields::new(record);
        while let Some(field) = fields.next()? {
            match field {
                (1, Field::Fixed64(time)) => log.time = time,
                (2, Field::Varint(number)) => log.severity_number = number as i32,
                (3, Field::Bytes(text)) => log.severity_text = text,
                (5, Field::Bytes(body)) => log.body = body,
                (6, Field::Bytes(attribute)) => self.records.push_attribute(Attribute::read(attribute)?)?,
                (9, Field::Bytes(id)) => log.trace_id = id,
                (10, Field::Bytes(id)) => log.span_id = id,
                (11, Field::Fixed64(time)) => log.observed_time = time,
                (12, Field::Bytes(name)) => log.event_name = name,
                _ => {}
            }
        }
        let filled = self.fill(scope, &log);
        self.records.close(filled)
    }
}
