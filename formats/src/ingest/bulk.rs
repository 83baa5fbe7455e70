//! Elasticsearch's bulk format: an action on one line, its document on the next.
//!
//! A request is read in two steps. [`Request::split`] checks the actions and names the indexes. Once the caller has
//! found those, [`Request::read`] parses the documents and words the reply.

use std::collections::HashMap;

use arrow::array::RecordBatch;

use super::document::Documents;
use super::mapping::Mapping;
use super::scan::{Scanner, Syntax};
use super::value::Value;
use super::{Batching, RequestError, without_bom};
use crate::json::write_string;
use crate::text::write_integer;

/// No tenant has more indexes than this.
const MAX_TARGETS: usize = 10_000;
/// Elasticsearch's own limit on an `_id`. It also bounds the `_index` that every item of the reply repeats.
const MAX_NAME_BYTES: usize = 512;
/// Room for `{"took":<u64>,"errors":false,"items":[`, which is known last.
const HEAD_BYTES: usize = 56;

/// A request whose actions are well formed.
pub struct Request<'a> {
    actions: Vec<Action<'a>>,
    /// Each index that an action names, or None for no index, and how many documents are for it.
    targets: Vec<(Option<String>, usize)>,
    /// Whether the reply is one item's object, not a list of items.
    single: bool,
}

#[derive(Clone, Copy)]
struct Action<'a> {
    verb: Verb,
    target: u32,
    id: Value<'a>,
    document: &'a [u8],
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verb {
    Index,
    Create,
    Update,
    Delete,
}

/// Why an index takes no documents.
#[derive(Clone, Debug)]
pub enum NoTarget {
    /// The name is bad, absent or read-only.
    Invalid(String),
    /// There is no such index.
    NotFound(String),
}

/// What a request comes to.
pub struct Outcome {
    /// The rows for each index that was found, in the order of [`Request::indexes`].
    pub rows: Vec<RecordBatch>,
    /// What to answer once they are stored.
    pub reply: Reply,
}

/// The answer to a request whose rows were stored.
pub struct Reply {
    json: Vec<u8>,
    single: bool,
    /// The HTTP status.
    pub status: u16,
    /// How many actions failed.
    pub failures: usize,
}

impl<'a> Request<'a> {
    /// Reads the actions of a bulk body. Those without an `_index` are for `path_index`.
    pub fn split(body: &'a [u8], path_index: Option<&str>, batching: &Batching) -> Result<Self, RequestError> {
        let mut request = Request { actions: Vec::new(), targets: Vec::new(), single: false };
        let mut places = HashMap::<Option<Vec<u8>>, u32>::new();
        let mut lines = Lines { rest: body, number: 0 };
        let (mut scratch, mut last_index, mut last_line) = (Vec::new(), None, &[][..]);
        let mut action = Action { verb: Verb::Index, target: 0, id: Value::Null, document: &[] };
        while let Some(line) = lines.next() {
            let number = lines.number;
            let malformed = |problem: &str| RequestError::Malformed(format!("line {number}: {problem}"));
            // Shippers repeat one action line, or change only its `_id`.
            if line != last_line {
                let index;
                (action.verb, index, action.id) = read_action(line, &mut scratch).map_err(|why| malformed(&why))?;
                if last_index != Some(index) {
                    let name = index.text(&mut scratch).or(path_index.map(str::as_bytes)).map(<[u8]>::to_vec);
                    action.target = *places.entry(name).or_insert_with_key(|name| {
                        request.targets.push((name.as_deref().map(|name| String::from_utf8_lossy(name).into()), 0));
                        request.targets.len() as u32 - 1
                    });
                    if places.len() > MAX_TARGETS {
                        return Err(malformed(&format!("a request may name at most {MAX_TARGETS} indexes")));
                    }
                }
                (last_line, last_index) = (line, Some(index));
            }
            if action.verb != Verb::Delete {
                action.document = lines.next().ok_or_else(|| malformed("no document follows this action"))?;
                // A blank line may be spacing or an empty document, and the next action must not be stored as a row.
                if lines.number > number + 1 && read_action(action.document, &mut scratch).is_ok() {
                    return Err(malformed("a blank line and another action follow this action, but no document"));
                }
            }
            request.targets[action.target as usize].1 += 1;
            request.actions.push(action);
            batching.check(request.bytes())?;
        }
        if request.actions.is_empty() {
            let remedy = r#"send a line such as {"index":{}} before each document"#;
            return Err(RequestError::Malformed(format!("the body is empty; {remedy}")));
        }
        Ok(request)
    }

    /// A request of one document, which may span lines.
    pub fn single(body: &'a [u8], index: &str, id: Option<&'a str>) -> Self {
        let id = id.map_or(Value::Null, |id| Value::Text(id.as_bytes()));
        let action = Action { verb: Verb::Index, target: 0, id, document: without_bom(body).trim_ascii() };
        Request { actions: vec![action], targets: vec![(Some(index.to_owned()), 1)], single: true }
    }

    /// About how much it takes, besides the body.
    pub fn bytes(&self) -> usize {
        size_of_val(&self.actions[..])
    }

    /// Each index that the request names, once. None stands for actions that name none, or that store nothing.
    pub fn indexes(&self) -> Vec<Option<&str>> {
        let mut written = vec![None; self.targets.len()];
        for action in self.actions.iter().filter(|action| matches!(action.verb, Verb::Index | Verb::Create)) {
            written[action.target as usize] = self.targets[action.target as usize].0.as_deref();
        }
        written
    }

    /// Parses the documents. `targets` has an entry for each of [`Request::indexes`], and `seed` is random: it makes
    /// the ids of documents that have none.
    pub fn read(
        &self,
        targets: &[Result<&Mapping, NoTarget>],
        seed: u64,
        batching: &Batching,
    ) -> Result<Outcome, RequestError> {
        let mut bytes = self.bytes();
        let mut readers = Vec::with_capacity(targets.len());
        for (target, (name, documents)) in targets.iter().zip(&self.targets) {
            let reader = target.as_ref().map(|mapping| Documents::new(mapping, *documents, batching.arrival.into()));
            bytes += reader.as_ref().map_or(0, Documents::bytes);
            batching.check(bytes)?;
            readers.push((reader, Wording::new(name.as_deref(), seed)));
        }
        let mut reply = Reply::new(self.single, self.actions.len(), batching);
        for (ordinal, action) in self.actions.iter().enumerate() {
            let (reader, wording) = &mut readers[action.target as usize];
            reply.open_item(action.verb);
            match (action.verb, reader) {
                (Verb::Update | Verb::Delete, _) => {
                    let reason = "rows are only ever added; use an index or create action";
                    reply.failed(wording, action.id, 400, "unsupported_operation_exception", reason);
                }
                (_, Err(NoTarget::Invalid(why))) => {
                    reply.failed(wording, action.id, 400, "invalid_index_name_exception", why)
                }
                (_, Err(NoTarget::NotFound(why))) => {
                    reply.failed(wording, action.id, 404, "index_not_found_exception", why)
                }
                (_, Ok(documents)) => {
                    let before = documents.bytes();
                    match documents.add(action.document) {
                        Ok(()) => reply.created(wording, action.id, ordinal),
                        Err(rejection) => reply.failed(wording, action.id, 400, rejection.kind(), rejection.reason()),
                    }
                    bytes += documents.bytes() - before;
                }
            }
            batching.check(bytes + reply.json.len())?;
        }
        let rows = readers.into_iter().filter_map(|(reader, _)| reader.ok()).map(Documents::finish);
        Ok(Outcome { rows: rows.collect::<Result<_, _>>()?, reply })
    }
}

/// The lines that are not blank, trimmed. Files joined end to end may have a byte order mark on any line.
struct Lines<'a> {
    rest: &'a [u8],
    number: usize,
}

impl<'a> Lines<'a> {
    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        while !self.rest.is_empty() {
            let end = memchr::memchr(b'\n', self.rest).map_or(self.rest.len(), |newline| newline + 1);
            let line = without_bom(self.rest.split_off(..end)?).trim_ascii();
            self.number += 1;
            if !line.is_empty() {
                return Some(line);
            }
        }
        None
    }
}

/// An action's verb, `_index` and `_id`.
fn read_action<'a>(line: &'a [u8], scratch: &mut Vec<u8>) -> Result<(Verb, Value<'a>, Value<'a>), String> {
    let (mut verb, mut index, mut id) = (None, Value::Null, Value::Null);
    let mut read = || {
        let mut scanner = Scanner::new(line)?;
        scanner.object(|scanner| {
            verb = Some(match (verb, scanner.key(scratch)?) {
                (None, b"index") => Verb::Index,
                (None, b"create") => Verb::Create,
                (None, b"update") => Verb::Update,
                (None, b"delete") => Verb::Delete,
                _ => return Err(scanner.error("expected just one of index, create, update and delete")),
            });
            scanner.object(|scanner| {
                let wanted = match scanner.key(scratch)? {
                    b"_index" => &mut index,
                    b"_id" => &mut id,
                    _ => return scanner.value().map(drop),
                };
                *wanted = scanner.value()?;
                match wanted.text(scratch) {
                    Some(text) if text.len() <= MAX_NAME_BYTES => Ok(()),
                    None if wanted.is_null() => Ok(()),
                    _ => Err(scanner.error("expected a string of at most 512 bytes")),
                }
            })
        })?;
        scanner.end()?;
        verb.ok_or_else(|| scanner.error("the action is empty"))
    };
    let explain = |syntax: Syntax| {
        format!(r#"not an action such as {{"index":{{"_index":"logs"}}}}: {syntax}; {}"#, remedy(line))
    };
    let verb = read().map_err(explain)?;
    Ok((verb, index, id))
}

/// The likely way to mend a line that is no action.
#[cold]
fn remedy(line: &[u8]) -> &'static str {
    if line.starts_with(b"\x1f\x8b") {
        "send a gzip file with Content-Encoding: gzip"
    } else if line.contains(&b'\r') {
        "end lines with LF or CRLF, not CR alone"
    } else if memchr::memmem::find(line, b"}}{").is_some() {
        "end each action and document with a line break, which curl keeps with --data-binary and not with -d"
    } else {
        r#"send each document on one line, after a line such as {"index":{}}"#
    }
}

/// The parts that all of one index's items share.
struct Wording {
    /// `{"_index":"logs","_id":"<the start of generated ids>`
    lead: Vec<u8>,
    index_end: usize,
}

impl Wording {
    fn new(index: Option<&str>, seed: u64) -> Self {
        let mut lead = br#"{"_index":"#.to_vec();
        match index {
            Some(index) => write_string(&index[..index.floor_char_boundary(MAX_NAME_BYTES)], &mut lead),
            None => lead.extend_from_slice(b"null"),
        }
        let index_end = lead.len();
        lead.extend_from_slice(format!(r#","_id":"{seed:016x}"#).as_bytes());
        Wording { lead, index_end }
    }

    fn write(&self, id: Value, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.lead[..self.index_end]);
        if !id.is_null() {
            out.extend_from_slice(br#","_id":"#);
            id.write_as_string(out);
        }
    }
}

impl Reply {
    fn new(single: bool, items: usize, batching: &Batching) -> Self {
        let mut json = Vec::with_capacity(HEAD_BYTES + (items * 120).min(batching.max_bytes));
        json.resize(HEAD_BYTES, b' ');
        Reply { json, single, status: if single { 201 } else { 200 }, failures: 0 }
    }

    /// Also closes the item before. [`Reply::finish`] leaves out what that writes before the first.
    #[inline]
    fn open_item(&mut self, verb: Verb) {
        match verb {
            _ if self.single => {}
            Verb::Index => self.json.extend_from_slice(br#"},{"index":"#),
            Verb::Create => self.json.extend_from_slice(br#"},{"create":"#),
            Verb::Update => self.json.extend_from_slice(br#"},{"update":"#),
            Verb::Delete => self.json.extend_from_slice(br#"},{"delete":"#),
        }
    }

    #[inline]
    fn created(&mut self, wording: &Wording, id: Value, ordinal: usize) {
        if id.is_null() {
            self.json.extend_from_slice(&wording.lead);
            write_integer(ordinal, &mut self.json);
            self.json.push(b'"');
        } else {
            wording.write(id, &mut self.json);
        }
        self.json.extend_from_slice(br#","status":201,"result":"created"}"#);
    }

    #[cold]
    fn failed(&mut self, wording: &Wording, id: Value, status: u16, kind: &str, reason: &str) {
        wording.write(id, &mut self.json);
        self.json.extend_from_slice(format!(r#","status":{status},"error":{{"type":"{kind}","reason":"#).as_bytes());
        write_string(reason, &mut self.json);
        self.json.extend_from_slice(b"}}");
        self.failures += 1;
        if self.single {
            self.status = status;
        }
    }

    /// About how long the JSON is.
    pub fn bytes(&self) -> usize {
        self.json.len()
    }

    /// A buffer, and where in it the JSON starts. `errors` comes before `items`, as in Elasticsearch, so that a client
    /// can tell success from the start of a reply.
    pub fn finish(mut self, took_millis: u64) -> (Vec<u8>, usize) {
        if self.single {
            return (self.json, HEAD_BYTES);
        }
        let head = format!(r#"{{"took":{took_millis},"errors":{},"items":["#, self.failures > 0);
        let end = HEAD_BYTES + b"},".len();
        self.json[end - head.len()..end].copy_from_slice(head.as_bytes());
        self.json.extend_from_slice(b"}]}");
        (self.json, end - head.len())
    }
}
