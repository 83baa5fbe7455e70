//! A JSON document as a row.

use arrow::array::RecordBatch;

use super::RequestError;
use super::built_in::{Layout, event, span};
use super::mapping::Mapping;
use super::rows::{Rejection, Rows};
use super::scan::{Scanner, Syntax};
use super::time::Time;
use super::value::Value;

/// Reads the documents of one request for one index.
pub struct Documents<'a> {
    rows: Rows<'a>,
    arrival: Time,
    /// The field that came after each field last time, and last the one that came first. A logger writes its fields
    /// in one order, so this guess nearly always saves looking a name up.
    successors: Vec<usize>,
    /// The open document's members that no field has taken so far.
    others: Vec<(Value<'a>, Value<'a>)>,
    scratch: Vec<u8>,
}

impl<'a> Documents<'a> {
    pub fn new(mapping: &'a Mapping, expected: usize, arrival: Time) -> Self {
        let fields = mapping.fields.len();
        let successors = (1..fields).chain([0, 0]).collect();
        Documents { rows: Rows::new(mapping, expected), arrival, successors, others: Vec::new(), scratch: Vec::new() }
    }

    pub fn bytes(&self) -> usize {
        self.rows.bytes()
    }

    pub fn finish(self) -> Result<RecordBatch, RequestError> {
        self.rows.finish()
    }

    /// Adds `document` as a row, or else changes nothing.
    #[inline]
    pub fn add(&mut self, document: &'a [u8]) -> Result<(), Rejection> {
        self.others.clear();
        let filled = self.read_members(document).and_then(|()| self.complete(document));
        self.rows.close(filled)
    }

    fn read_members(&mut self, document: &'a [u8]) -> Result<(), Rejection> {
        let mapping = self.rows.mapping;
        let is_events = mapping.layout == Some(Layout::Events);
        let mut previous = mapping.fields.len();
        let mut scanner = Scanner::new(document)?;
        scanner.object(|scanner| {
            let mut place = self.successors[previous];
            if !scanner.eat_key(&mapping.keys[place]) {
                let key = scanner.raw_key()?;
                let Some(found) = key.text(&mut self.scratch).and_then(|name| mapping.place(name)) else {
                    self.others.push((key, scanner.value()?));
                    return Ok(());
                };
                place = found;
                self.successors[previous] = found;
            }
            previous = place;
            // Apart from the rest, the two usual kinds of value stay in registers all the way to their column.
            if let Some(text) = scanner.plain_string() {
                return self.rows.set(place, Value::Text(text));
            }
            if scanner.peek().is_ascii_digit() {
                return self.rows.set(place, Value::Number(scanner.number()?));
            }
            match scanner.value()? {
                value @ Value::Nested(_) if is_events => self.set_nested_in_event(place, value),
                value => self.rows.set(place, value),
            }
        })?;
        Ok(scanner.end()?)
    }

    /// In the Elastic Common Schema, which Beats and most log libraries follow, `host` and `source` are objects.
    fn set_nested_in_event(&mut self, place: usize, value: Value<'a>) -> Result<(), Rejection> {
        match place {
            event::HOST | event::SOURCE | event::SOURCETYPE | event::INDEX => {
                self.others.push((Value::Text(event::COLUMNS[place].0.as_bytes()), value));
                Ok(())
            }
            event::RAW => self.rows.set_any(place, value),
            _ => self.rows.set(place, value),
        }
    }

    /// Fills in the fields that have a fallback, and disposes of the members that are left.
    fn complete(&mut self, document: &'a [u8]) -> Result<(), Rejection> {
        let mapping = self.rows.mapping;
        if !self.rows.has(mapping.time_column()) {
            let time = self.take(b"@timestamp", |_| true).unwrap_or(Value::Time(self.arrival));
            self.rows.set(mapping.time_column(), time)?;
        }
        match mapping.layout {
            Some(Layout::Events) => self.complete_event(document)?,
            Some(Layout::Traces) => {
                self.complete_built_in(span::TIMESTAMP_NS)?;
                self.rows.or_set(span::SERVICE, Value::Text(b"unknown"))?;
            }
            None => {}
        }
        self.others.iter().try_for_each(|(key, value)| self.rows.unmapped(*key, *value))
    }

    fn complete_event(&mut self, document: &'a [u8]) -> Result<(), Rejection> {
        for (place, dotted, default) in [(event::HOST, "host.name", "unknown"), (event::SOURCE, "service.name", "bulk")]
        {
            if !self.rows.has(place) {
                let name = self.name(dotted.as_bytes()).unwrap_or(Value::Text(default.as_bytes()));
                self.rows.set(place, name)?;
            }
        }
        self.rows.or_set(event::SOURCETYPE, Value::Text(b"bulk"))?;
        self.rows.or_set(event::INDEX, Value::Text(b"main"))?;
        if !self.rows.has(event::RAW) {
            let raw = self.take(b"message", |_| true).unwrap_or(Value::Text(document));
            self.rows.set_any(event::RAW, raw)?;
        }
        self.complete_built_in(event::TIMESTAMP_NS)
    }

    fn complete_built_in(&mut self, exact_time: usize) -> Result<(), Rejection> {
        self.rows.normalize_ids();
        self.rows.or_set(exact_time, self.rows.time().unix_nanos().map_or(Value::Null, Value::Long))
    }

    /// The scalar called `<parent>.name`, or else the `name` in the object `<parent>`, which stays whole.
    fn name(&mut self, dotted: &[u8]) -> Option<Value<'a>> {
        self.take(dotted, |value| !value.is_nested()).or_else(|| {
            let at = self.find(dotted.strip_suffix(b".name")?)?;
            let Value::Nested(object) = self.others[at].1 else { return None };
            let mut name = None;
            let read = Scanner::new(object).ok()?.object(|scanner| {
                let is_name = scanner.key(&mut self.scratch)? == b"name";
                let value = scanner.value()?;
                name = if is_name { Some(value) } else { name };
                Ok::<_, Syntax>(())
            });
            name.filter(|name| read.is_ok() && !name.is_null() && !name.is_nested())
        })
    }

    /// Removes the member `name` from the others, if it is not null and `fits`.
    fn take(&mut self, name: &[u8], fits: impl Fn(Value) -> bool) -> Option<Value<'a>> {
        let at = self.find(name).filter(|at| !self.others[*at].1.is_null() && fits(self.others[*at].1))?;
        Some(self.others.remove(at).1)
    }

    fn find(&mut self, name: &[u8]) -> Option<usize> {
        self.others.iter().rposition(|(key, _)| key.text(&mut self.scratch) == Some(name))
    }
}
