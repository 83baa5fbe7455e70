//! OTLP's JSON, rewritten as protobuf.
//!
//! It is protobuf's JSON mapping, but for ids, which are hex. Names may be camel or snake case, 64-bit integers and
//! enums may be numbers or strings, and null or unknown members are skipped.

use std::sync::LazyLock;

use super::super::number::parse_integer;
use super::super::scan::{Key, Scanner, Syntax};
use super::super::value::Value;
use super::super::{RequestError, without_bom};
use super::Signal;
use super::protobuf::{COUNTED, FIXED64, VARINT, put_bytes, put_tag};
use super::spans::{KINDS, STATUS_CODES};
use crate::wire::put_varint;
use Kind::{Base64, Bool, Double, Enum, Id, Int64, Many, One, Text, Time};
use Message::*;

#[derive(Clone, Copy)]
enum Message {
    LogsRequest,
    ResourceLogs,
    ScopeLogs,
    LogRecord,
    TracesRequest,
    ResourceSpans,
    ScopeSpans,
    Span,
    Event,
    Link,
    Status,
    Resource,
    Scope,
    KeyValue,
    AnyValue,
    ArrayValue,
    KeyValueList,
}

#[derive(Clone, Copy)]
enum Kind {
    One(Message),
    Many(Message),
    Text,
    Id,
    Base64,
    Time,
    Int64,
    Double,
    Bool,
    Enum(&'static [&'static str]),
}

#[rustfmt::skip]
const SEVERITIES: &[&str] = &[
    "SEVERITY_NUMBER_UNSPECIFIED",
    "SEVERITY_NUMBER_TRACE", "SEVERITY_NUMBER_TRACE2", "SEVERITY_NUMBER_TRACE3", "SEVERITY_NUMBER_TRACE4",
    "SEVERITY_NUMBER_DEBUG", "SEVERITY_NUMBER_DEBUG2", "SEVERITY_NUMBER_DEBUG3", "SEVERITY_NUMBER_DEBUG4",
    "SEVERITY_NUMBER_INFO", "SEVERITY_NUMBER_INFO2", "SEVERITY_NUMBER_INFO3", "SEVERITY_NUMBER_INFO4",
    "SEVERITY_NUMBER_WARN", "SEVERITY_NUMBER_WARN2", "SEVERITY_NUMBER_WARN3", "SEVERITY_NUMBER_WARN4",
    "SEVERITY_NUMBER_ERROR", "SEVERITY_NUMBER_ERROR2", "SEVERITY_NUMBER_ERROR3", "SEVERITY_NUMBER_ERROR4",
    "SEVERITY_NUMBER_FATAL", "SEVERITY_NUMBER_FATAL2", "SEVERITY_NUMBER_FATAL3", "SEVERITY_NUMBER_FATAL4",
];

/// The fields that become columns, in the order of [`Message`].
#[rustfmt::skip]
const FIELDS: [&[(&str, u8, Kind)]; 17] = [
    &[("resourceLogs", 1, Many(ResourceLogs))],
    &[("resource", 1, One(Resource)), ("scopeLogs", 2, Many(ScopeLogs))],
    &[("scope", 1, One(Scope)), ("logRecords", 2, Many(LogRecord))],
    &[
        ("timeUnixNano", 1, Time), ("observedTimeUnixNano", 11, Time), ("severityNumber", 2, Enum(SEVERITIES)),
        ("severityText", 3, Text), ("body", 5, One(AnyValue)), ("attributes", 6, Many(KeyValue)),
        ("traceId", 9, Id), ("spanId", 10, Id), ("eventName", 12, Text),
    ],
    &[("resourceSpans", 1, Many(ResourceSpans))],
    &[("resource", 1, One(Resource)), ("scopeSpans", 2, Many(ScopeSpans))],
    &[("spans", 2, Many(Span))],
    &[
        ("traceId", 1, Id), ("spanId", 2, Id), ("parentSpanId", 4, Id), ("name", 5, Text), ("kind", 6, Enum(KINDS)),
        ("startTimeUnixNano", 7, Time), ("endTimeUnixNano", 8, Time), ("attributes", 9, Many(KeyValue)),
        ("events", 11, Many(Event)), ("links", 13, Many(Link)), ("status", 15, One(Status)),
    ],
    &[("timeUnixNano", 1, Time), ("name", 2, Text), ("attributes", 3, Many(KeyValue))],
    &[("traceId", 1, Id), ("spanId", 2, Id), ("attributes", 4, Many(KeyValue))],
    &[("message", 2, Text), ("code", 3, Enum(STATUS_CODES))],
    &[("attributes", 1, Many(KeyValue))],
    &[("name", 1, Text)],
    &[("key", 1, Text), ("value", 2, One(AnyValue))],
    &[
        ("stringValue", 1, Text), ("intValue", 3, Int64), ("boolValue", 2, Bool), ("doubleValue", 4, Double),
        ("arrayValue", 5, One(ArrayValue)), ("kvlistValue", 6, One(KeyValueList)), ("bytesValue", 7, Base64),
    ],
    &[("values", 1, Many(AnyValue))],
    &[("values", 1, Many(KeyValue))],
];

struct Member {
    key: Key,
    name: &'static str,
    number: u8,
    kind: Kind,
}

static MEMBERS: LazyLock<[Vec<Member>; 17]> = LazyLock::new(|| {
    FIELDS.map(|fields| {
        fields.iter().map(|&(name, number, kind)| Member { key: Key::new(name), name, number, kind }).collect()
    })
});

/// Rewrites an export request. What no column holds is left out.
pub fn to_protobuf(signal: Signal, json: &[u8]) -> Result<Vec<u8>, RequestError> {
    let mut writer = Writer { members: &MEMBERS, out: Vec::with_capacity(json.len() * 2 / 3), scratch: Vec::new() };
    let mut rewrite = || {
        let mut scanner = Scanner::new(without_bom(json))?;
        writer.message(if signal == Signal::Logs { LogsRequest } else { TracesRequest }, &mut scanner)?;
        scanner.end()
    };
    rewrite().map_err(|syntax| RequestError::Malformed(format!("the body is not an OTLP export request: {syntax}")))?;
    Ok(writer.out)
}

struct Writer {
    members: &'static [Vec<Member>; 17],
    out: Vec<u8>,
    scratch: Vec<u8>,
}

impl Writer {
    fn message(&mut self, message: Message, scanner: &mut Scanner) -> Result<(), Syntax> {
        let members = &self.members[message as usize];
        let mut next = 0;
        scanner.object(|scanner| {
            // Writers keep to the order of the definition, so the search starts after the last member.
            let found = match (next..members.len()).find(|at| scanner.eat_key(&members[*at].key)) {
                Some(at) => Some(at),
                None => {
                    let key = scanner.key(&mut self.scratch)?;
                    members.iter().position(|member| is_spelling_of(member.name, key))
                }
            };
            let Some(at) = found.filter(|_| scanner.peek() != b'n') else { return scanner.value().map(drop) };
            next = at + 1;
            let Member { number, kind, .. } = members[at];
            match kind {
                One(message) => self.nested(number, message, scanner),
                Many(message) => scanner.array(|scanner| self.nested(number, message, scanner)),
                _ => match (kind, scanner.plain_string()) {
                    (Text, Some(text)) => {
                        put_bytes(number, text, &mut self.out);
                        Some(())
                    }
                    (_, Some(text)) => self.scalar(number, kind, Value::Text(text)),
                    (_, None) => self.scalar(number, kind, scanner.value()?),
                }
                .ok_or_else(|| scanner.error(kind.complaint())),
            }
        })
    }

    #[inline]
    fn nested(&mut self, number: u8, message: Message, scanner: &mut Scanner) -> Result<(), Syntax> {
        let start = self.open(number);
        self.message(message, scanner)?;
        self.close(start);
        Ok(())
    }

    /// A length is known only at the end. It gets one byte, and the few fields that need more are then moved.
    #[inline]
    fn open(&mut self, number: u8) -> usize {
        put_tag(number, COUNTED, &mut self.out);
        self.out.push(0);
        self.out.len()
    }

    #[inline]
    fn close(&mut self, start: usize) {
        let length = self.out.len() - start;
        if length < 0x80 {
            self.out[start - 1] = length as u8;
            return;
        }
        self.out[start - 1] = length as u8 | 0x80;
        put_varint(length as u64 >> 7, &mut self.out);
        let more = self.out.len() - start - length;
        self.out[start..].rotate_right(more);
    }

    fn scalar(&mut self, number: u8, kind: Kind, value: Value) -> Option<()> {
        let scratch = &mut self.scratch;
        let (wire_type, word) = match kind {
            Text | Id | Base64 => return self.bytes(number, kind, value),
            Bool => (VARINT, value.bool(scratch)?.into()),
            Int64 => (VARINT, value.long(scratch)? as u64),
            Time => (FIXED64, parse_integer(value.text(scratch)?)?.try_into().ok()?),
            Double => (FIXED64, str::from_utf8(value.text(scratch)?).ok()?.parse::<f64>().ok()?.to_bits()),
            Enum(names) => match value.long(scratch) {
                Some(number) => (VARINT, i32::try_from(number).ok()? as u64),
                // A name from a later version of OTLP counts as unset.
                None => {
                    let sent = value.text(scratch)?;
                    (
                        VARINT,
                        names.iter().position(|name| sent.eq_ignore_ascii_case(name.as_bytes())).unwrap_or(0) as u64,
                    )
                }
            },
            One(_) | Many(_) => return None,
        };
        put_tag(number, wire_type, &mut self.out);
        match wire_type {
            VARINT => put_varint(word, &mut self.out),
            _ => self.out.extend_from_slice(&word.to_le_bytes()),
        }
        Some(())
    }

    fn bytes(&mut self, number: u8, kind: Kind, value: Value) -> Option<()> {
        match kind {
            Id => {
                let mut bytes = [0; 16];
                let id = value.text(&mut self.scratch).and_then(|hex| decode_hex(hex, &mut bytes));
                // A bad id must cost only its record, so it is passed on as one of a length that no id has.
                put_bytes(number, id.unwrap_or(&[0xff]), &mut self.out);
            }
            Base64 => {
                let start = self.open(number);
                value.write_bytes(&mut self.scratch, &mut self.out)?;
                self.close(start);
            }
            _ => put_bytes(number, value.text(&mut self.scratch)?, &mut self.out),
        }
        Some(())
    }
}

impl Kind {
    fn complaint(self) -> &'static str {
        match self {
            Time => "expected Unix nanoseconds",
            Int64 => "expected a 64-bit integer",
            Double => "expected a number",
            Bool => "expected true or false",
            Base64 => "expected base64",
            Enum(_) => "expected an enum's number or name",
            _ => "expected a string",
        }
    }
}

/// The `hex` crate branches on every digit, which for random ids is a tenth of the work on a record.
fn decode_hex<'a>(hex: &[u8], bytes: &'a mut [u8; 16]) -> Option<&'a [u8]> {
    let (pairs, odd) = hex.as_chunks::<2>();
    let bytes = bytes.get_mut(..pairs.len())?;
    let value = |digit: u8| (digit & 15) + 9 * (digit >> 6);
    for (byte, [high, low]) in bytes.iter_mut().zip(pairs) {
        *byte = value(*high) << 4 | value(*low);
    }
    hex.iter().fold(odd.is_empty(), |valid, digit| valid & digit.is_ascii_hexdigit()).then_some(bytes)
}

/// Whether `sent` is `name`, or its snake case.
fn is_spelling_of(name: &str, sent: &[u8]) -> bool {
    let snake = name
        .bytes()
        .flat_map(|byte| byte.is_ascii_uppercase().then_some(b'_').into_iter().chain([byte.to_ascii_lowercase()]));
    sent == name.as_bytes() || sent.len() > name.len() && snake.eq(sent.iter().copied())
}
