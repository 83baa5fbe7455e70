//! OTLP export requests, for logs and for traces.
//!
//! Protobuf is read in place, field by field, with no tree of messages between the body and the columns. JSON is
//! first rewritten as protobuf, so that one reader gives both the same meaning. Field numbers are those of
//! `opentelemetry/proto/{common,resource,logs,trace}/v1`.

mod json;
mod logs;
mod protobuf;
mod records;
mod spans;

use arrow::array::RecordBatch;

use super::built_in::{EVENTS, TRACES};
use super::mapping::Mapping;
use super::{Batching, RequestError};
use crate::json::write_string;
use crate::wire::{Damage, put_varint};
use protobuf::{Field, Fields};
use records::Records;

/// What an export request carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    /// Log records.
    Logs,
    /// Spans.
    Traces,
}

/// How an export request, and so its response, is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// OTLP's JSON.
    Json,
    /// Binary protobuf.
    Protobuf,
}

/// What an export request comes to.
#[derive(Debug)]
pub struct Export {
    /// The records that fit.
    pub rows: RecordBatch,
    /// How many did not.
    pub rejected: u64,
    /// What to answer once the rows are stored.
    pub response: Vec<u8>,
}

impl Signal {
    /// The index that takes this signal when the request names none.
    pub fn default_index(self) -> &'static str {
        match self {
            Signal::Logs => EVENTS,
            Signal::Traces => TRACES,
        }
    }
}

impl From<Damage> for RequestError {
    fn from(damage: Damage) -> Self {
        let hint = "if it is JSON, send Content-Type: application/json";
        RequestError::Malformed(format!("the body is not an OTLP export request: {}; {hint}", damage.0))
    }
}

/// Reads an export request into rows of `mapping`.
pub fn read(
    signal: Signal,
    encoding: Encoding,
    body: &[u8],
    mapping: &Mapping,
    batching: &Batching,
) -> Result<Export, RequestError> {
    let rewritten;
    let request = match encoding {
        Encoding::Protobuf => body,
        Encoding::Json => {
            rewritten = json::to_protobuf(signal, body)?;
            &rewritten
        }
    };
    let mut count = 0;
    for_each_message(request, 1, |group| {
        for_each_message(group, 2, |scoped| {
            for_each_message(scoped, 2, |_| {
                count += 1;
                Ok(())
            })
        })
    })?;
    let (rows, rejected, reason) = match signal {
        Signal::Logs => read_records(logs::Logs::new(mapping, count, batching), request, batching),
        Signal::Traces => read_records(spans::Spans::new(mapping, count, batching), request, batching),
    }?;
    Ok(Export { rows, rejected, response: response(signal, encoding, rejected, &reason) })
}

/// Reads one signal's records. Both signals nest them alike: a request has resources, which have scopes.
trait Reader<'a> {
    fn records(&mut self) -> &mut Records<'a>;

    fn into_records(self) -> Records<'a>;

    /// Starts on the records of an encoded `Resource`.
    fn begin_resource(&mut self, resource: &'a [u8]) -> Result<(), RequestError>;

    /// Adds or rejects a record of the scope called `scope`.
    fn add(&mut self, scope: &'a [u8], record: &'a [u8]) -> Result<(), RequestError>;
}

fn read_records<'a>(
    mut reader: impl Reader<'a>,
    request: &'a [u8],
    batching: &Batching,
) -> Result<(RecordBatch, u64, String), RequestError> {
    // A record that stores little or nothing still costs the work of its resource and its columns.
    let mut work = 0;
    let columns = reader.records().width();
    for_each_message(request, 1, |group| {
        let resource = last_message(group, 1)?;
        reader.begin_resource(resource)?;
        for_each_message(group, 2, |scoped| {
            let scope = last_message(last_message(scoped, 1)?, 1)?;
            for_each_message(scoped, 2, |record| {
                reader.add(scope, record)?;
                work += resource.len() + scope.len() + columns;
                batching.check(work.max(reader.records().bytes()))
            })
        })
    })?;
    reader.into_records().finish()
}

#[inline]
fn for_each_message<'a>(
    message: &'a [u8],
    number: u64,
    mut each: impl FnMut(&'a [u8]) -> Result<(), RequestError>,
) -> Result<(), RequestError> {
    let mut fields = Fields::new(message);
    while let Some(field) = fields.next()? {
        match field {
            (found, Field::Bytes(bytes)) if found == number => each(bytes)?,
            _ => {}
        }
    }
    Ok(())
}

/// A singular message or string, which is empty if absent.
fn last_message(message: &[u8], number: u64) -> Result<&[u8], RequestError> {
    let mut last = &[][..];
    for_each_message(message, number, |bytes| {
        last = bytes;
        Ok(())
    })?;
    Ok(last)
}

/// An `Export*ServiceResponse`, which is empty unless it reports a partial success.
fn response(signal: Signal, encoding: Encoding, rejected: u64, message: &str) -> Vec<u8> {
    match encoding {
        Encoding::Json if rejected == 0 => b"{}".to_vec(),
        Encoding::Protobuf if rejected == 0 => Vec::new(),
        Encoding::Json => {
            let what = if signal == Signal::Logs { "rejectedLogRecords" } else { "rejectedSpans" };
            let mut json = format!(r#"{{"partialSuccess":{{"{what}":"{rejected}","errorMessage":"#).into_bytes();
            write_string(message, &mut json);
            json.extend_from_slice(b"}}");
            json
        }
        Encoding::Protobuf => {
            let (mut partial, mut response) = (Vec::new(), Vec::new());
            protobuf::put_tag(1, protobuf::VARINT, &mut partial);
            put_varint(rejected, &mut partial);
            protobuf::put_bytes(2, message.as_bytes(), &mut partial);
            protobuf::put_bytes(1, &partial, &mut response);
            response
        }
    }
}
