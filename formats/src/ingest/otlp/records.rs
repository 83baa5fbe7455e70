//! Records as rows of any index.
//!
//! A record first stands for the columns of its built-in table. An index's field takes the column of its name, else
//! the record's attribute, else the resource's, else the column's default. What is left goes to `attributes`.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use arrow::array::RecordBatch;
use foldhash::fast::RandomState;

use super::super::built_in::{Layout, event};
use super::super::config::Mode;
use super::super::mapping::Mapping;
use super::super::rows::{Rejection, Rows};
use super::super::time::Time;
use super::super::value::Value;
use super::super::{Batching, RequestError};
use super::for_each_message;
use super::protobuf::{Any, Attribute, utf8};

/// What a resource's key gets before it when the record has that key too.
const SHADOWED: &[u8] = b"resource.";
/// What the name of a column that has no field gets before it when an attribute has that name too.
const DISPLACED: &[u8] = b"otel.";
/// How often a prefix is repeated to make a key unique. Only a crafted request needs a second.
const MAX_PREFIXES: usize = 4;
/// An empty attribute takes two bytes to send and forty to hold. SDKs stop at 128 by default.
const MAX_ATTRIBUTES: usize = 65_536;

/// What stops a record.
pub enum Fault {
    Record(Rejection),
    Request(RequestError),
}

impl From<Rejection> for Fault {
    fn from(rejection: Rejection) -> Self {
        Fault::Record(rejection)
    }
}

impl From<RequestError> for Fault {
    fn from(error: RequestError) -> Self {
        Fault::Request(error)
    }
}

/// One attribute of the current resource, with all that can be worked out once for its records.
pub struct Shared<'a> {
    pub attribute: Attribute<'a>,
    field: Option<usize>,
    /// Its `"key":value` in `Records::members`.
    member: Range<usize>,
    /// The last record that has its key too.
    shadowed_in: u64,
    /// The last record that made a column of it.
    taken_in: u64,
}

pub struct Records<'a> {
    rows: Rows<'a>,
    layout: Layout,
    /// The field that takes each of the signal's columns.
    fields: Vec<Option<usize>>,
    /// Fields before this one are the built-in table's own, and take no attributes.
    first_open_field: usize,
    arrival: Time,
    pub resource: Vec<Shared<'a>>,
    resource_keys: HashMap<&'a [u8], usize, RandomState>,
    members: Vec<u8>,
    /// The open record's attributes.
    pub attributes: Vec<Attribute<'a>>,
    /// Counts records from 1.
    ordinal: u64,
    rejected: u64,
    first_reason: String,
    key_scratch: Vec<u8>,
    scratch: Vec<u8>,
}

impl<'a> Records<'a> {
    pub fn new(layout: Layout, mapping: &'a Mapping, expected: usize, batching: &Batching) -> Self {
        Records {
            rows: Rows::new(mapping, expected),
            layout,
            fields: layout.columns().iter().map(|(name, _)| mapping.place(name.as_bytes())).collect(),
            first_open_field: if mapping.layout == Some(layout) { layout.columns().len() } else { 0 },
            arrival: batching.arrival.into(),
            resource: Vec::new(),
            resource_keys: HashMap::default(),
            members: Vec::new(),
            attributes: Vec::new(),
            ordinal: 1,
            rejected: 0,
            first_reason: String::new(),
            key_scratch: Vec::new(),
            scratch: Vec::new(),
        }
    }

    pub fn bytes(&self) -> usize {
        self.rows.bytes()
    }

    pub fn width(&self) -> usize {
        self.rows.mapping.fields.len()
    }

    /// The rows, how many records were rejected, and why the first was.
    pub fn finish(self) -> Result<(RecordBatch, u64, String), RequestError> {
        Ok((self.rows.finish()?, self.rejected, self.first_reason))
    }

    pub fn begin_resource(&mut self, resource: &'a [u8]) -> Result<(), RequestError> {
        self.resource.drain(..).for_each(|shared| _ = self.resource_keys.remove(shared.attribute.key));
        self.members.clear();
        for_each_message(resource, 1, |attribute| {
            let attribute = Attribute::read(attribute)?;
            let start = self.members.len();
            attribute.write_member(0, &mut self.members)?;
            let (field, member) = (self.field_for(attribute.key), start..self.members.len());
            self.resource_keys.insert(attribute.key, self.resource.len());
            self.resource.push(Shared { attribute, field, member, shadowed_in: 0, taken_in: 0 });
            check_attribute_count(self.resource.len())
        })
    }

    /// Adds an attribute to the open record.
    #[inline(always)]
    pub fn push_attribute(&mut self, attribute: Attribute<'a>) -> Result<(), RequestError> {
        self.attributes.push(attribute);
        check_attribute_count(self.attributes.len())
    }

    /// Where in the resource the attribute `key` is, if it is a scalar.
    pub fn find_in_resource(&self, key: &str) -> Option<usize> {
        self.resource_keys.get(key.as_bytes()).copied().filter(|at| self.resource[*at].attribute.value.is_scalar())
    }

    /// Marks which of the resource's attributes the open record has too.
    #[inline]
    pub fn find_shadowed(&mut self) {
        if !self.resource.is_empty() {
            for attribute in &self.attributes {
                if let Some(at) = self.resource_keys.get(attribute.key) {
                    self.resource[*at].shadowed_in = self.ordinal;
                }
            }
        }
    }

    /// The value of the resource's attribute at `at`, which then stays out of the open row's `attributes`.
    #[inline(always)]
    pub fn take_from_resource(&mut self, at: usize) -> Option<Any<'a>> {
        let shared = Some(&mut self.resource[at]).filter(|shared| shared.shadowed_in != self.ordinal)?;
        shared.taken_in = self.ordinal;
        Some(shared.attribute.value)
    }

    #[inline]
    fn field_for(&self, key: &[u8]) -> Option<usize> {
        if self.first_open_field == self.width() {
            return None;
        }
        self.rows.mapping.place(key).filter(|field| *field >= self.first_open_field)
    }

    /// Sets a column to the attribute `key`, which stays one if the index has no field for the column.
    #[inline(always)]
    pub fn promote(&mut self, column: usize, key: &str, value: Any) -> Result<(), Fault> {
        if self.fields[column].is_some() {
            return self.column(column, value);
        }
        self.rows.keep(Value::Text(key.as_bytes()), value.value(&mut self.scratch)?);
        Ok(())
    }

    /// Sets a column of the built-in table to a value that the record holds.
    #[inline(always)]
    pub fn column(&mut self, column: usize, value: Any) -> Result<(), Fault> {
        match self.fields[column] {
            _ if value.is_null() => Ok(()),
            Some(field) => {
                let as_json = !value.is_scalar() || (self.layout, column) == (Layout::Events, event::RAW);
                let value = value.value(&mut self.scratch)?;
                Ok(if as_json { self.rows.set_any(field, value) } else { self.rows.set(field, value) }?)
            }
            None => self.keep(self.layout.columns()[column].0, value),
        }
    }

    /// Sets an id column. An id of all zeros means that there is none.
    #[inline(always)]
    pub fn id(&mut self, column: usize, id: &[u8], length: usize) -> Result<(), Fault> {
        let id = checked_id(self.layout.columns()[column].0, id, length)?;
        id.map_or(Ok(()), |id| self.column(column, Any::Plain(Value::Id(id))))
    }

    /// Keeps a part of the record that no field takes. It is no attribute, so even a strict mapping lets it be.
    pub fn keep(&mut self, name: &str, value: Any) -> Result<(), Fault> {
        if self.rows.mapping.mode == Mode::Lenient || value.is_null() {
            return Ok(());
        }
        let is_taken = |key: &[u8]| {
            self.attributes.iter().any(|attribute| attribute.key == key)
                || self.layout == Layout::Events && self.resource_keys.contains_key(key)
        };
        let mut key = name.as_bytes();
        if is_taken(key) {
            key = prefixed(DISPLACED, key, is_taken, &mut self.key_scratch);
        }
        self.rows.keep(Value::Text(key), value.value(&mut self.scratch)?);
        Ok(())
    }

    /// Gives the open record's attributes to the fields that are still empty.
    #[inline]
    pub fn place_attributes(&mut self) -> Result<(), Fault> {
        for attribute in &self.attributes {
            let field = self.field_for(attribute.key);
            if field.is_none() && self.rows.mapping.mode != Mode::Strict {
                self.rows.next_attribute().map_or(Ok(()), |out| attribute.write_member(0, out))?;
                continue;
            }
            let value = attribute.value.value(&mut self.scratch)?;
            match field {
                Some(field) if !self.rows.has(field) => self.rows.set(field, value)?,
                Some(_) => self.rows.keep(Value::Text(attribute.key), value),
                None => self.rows.unmapped(Value::Text(utf8(attribute.key, &mut self.key_scratch)), value)?,
            }
        }
        Ok(())
    }

    /// The same for the resource's attributes. A span has a column for them all, so only a log keeps those left.
    #[inline]
    pub fn place_resource(&mut self) -> Result<(), Fault> {
        let mut record_keys = None;
        for shared in self.resource.iter().filter(|shared| shared.taken_in != self.ordinal) {
            let (Attribute { key, value }, shadowed) = (shared.attribute, shared.shadowed_in == self.ordinal);
            match shared.field {
                Some(field) if !self.rows.has(field) => self.rows.set(field, value.value(&mut self.scratch)?)?,
                _ if self.layout == Layout::Traces => {}
                None if self.rows.mapping.mode == Mode::Strict && !shadowed => {
                    self.rows.unmapped(Value::Text(utf8(key, &mut self.key_scratch)), Value::Null)?;
                }
                _ if shadowed => {
                    let record_keys: &HashSet<&[u8], RandomState> = record_keys.get_or_insert_with(|| {
                        self.attributes.iter().map(|other| other.key).filter(|key| key.starts_with(SHADOWED)).collect()
                    });
                    let is_taken = |key: &[u8]| record_keys.contains(key) || self.resource_keys.contains_key(key);
                    let key = prefixed(SHADOWED, utf8(key, &mut self.scratch), is_taken, &mut self.key_scratch);
                    self.rows.keep(Value::Text(key), value.value(&mut self.scratch)?);
                }
                _ => {
                    if let Some(out) = self.rows.next_attribute() {
                        out.extend_from_slice(&self.members[shared.member.clone()]);
                    }
                }
            }
        }
        Ok(())
    }

    /// Sets a column that neither the record nor an attribute has set.
    #[inline(always)]
    pub fn default(&mut self, column: usize, value: Any) -> Result<(), Fault> {
        match self.fields[column] {
            Some(field) if !self.rows.has(field) => self.column(column, value),
            _ => Ok(()),
        }
    }

    /// Sets the columns `timestamp` and `timestamp_ns`, if the record has a time.
    #[inline]
    pub fn times(&mut self, columns: [usize; 2], unix_nanos: u64) -> Result<(), Fault> {
        if unix_nanos == 0 {
            return Ok(());
        }
        self.default_times(columns, Time::from_unix_nanos(unix_nanos))
    }

    /// Gives a time to the fields that must have one and still have none.
    #[inline]
    pub fn complete_times(&mut self, columns: [usize; 2], unix_nanos: u64) -> Result<(), Fault> {
        let time = if unix_nanos == 0 { self.arrival } else { Time::from_unix_nanos(unix_nanos) };
        self.rows.or_set(self.rows.mapping.time_column(), Value::Time(time))?;
        if unix_nanos == 0 { self.default_times(columns, self.rows.time()) } else { Ok(()) }
    }

    #[inline(always)]
    fn default_times(&mut self, [rounded, exact]: [usize; 2], time: Time) -> Result<(), Fault> {
        self.default(rounded, Any::Plain(Value::Time(time)))?;
        time.unix_nanos().map_or(Ok(()), |nanos| self.default(exact, Any::Plain(Value::Long(nanos))))
    }

    /// Stores the open record or counts it as rejected.
    #[inline]
    pub fn close(&mut self, filled: Result<(), Fault>) -> Result<(), RequestError> {
        let filled = match filled {
            Ok(()) => Ok(()),
            Err(Fault::Record(rejection)) => Err(rejection),
            Err(Fault::Request(error)) => return Err(error),
        };
        // In the other signal's table, an attribute may have filled an id.
        if self.first_open_field == 0 {
            self.rows.normalize_ids();
        }
        if let Err(rejection) = self.rows.close(filled) {
            if self.rejected == 0 {
                self.first_reason = format!("record {}: {}", self.ordinal, rejection.reason());
            }
            self.rejected += 1;
        }
        self.ordinal += 1;
        self.attributes.clear();
        Ok(())
    }
}

#[inline]
fn check_attribute_count(count: usize) -> Result<(), RequestError> {
    if count > MAX_ATTRIBUTES {
        return Err(RequestError::Malformed(format!("a record or resource has over {MAX_ATTRIBUTES} attributes")));
    }
    Ok(())
}

#[inline(always)]
pub fn checked_id<'a>(name: &str, id: &'a [u8], length: usize) -> Result<Option<&'a [u8]>, Rejection> {
    if !id.is_empty() && id.len() != length {
        return Err(Rejection::unfit(format!(
            "{name} must be {length} bytes, which in JSON is {} hex digits",
            length * 2
        )));
    }
    Ok(id.iter().any(|byte| *byte != 0).then_some(id))
}

fn prefixed<'s>(prefix: &[u8], key: &[u8], is_taken: impl Fn(&[u8]) -> bool, out: &'s mut Vec<u8>) -> &'s [u8] {
    for count in 1..=MAX_PREFIXES {
        out.clear();
        (0..count).for_each(|_| out.extend_from_slice(prefix));
        out.extend_from_slice(key);
        if !is_taken(out) {
            break;
        }
    }
    out
}
