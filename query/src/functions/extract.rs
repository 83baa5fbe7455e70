//! One value out of a JSON object or a line of `key=value` pairs. Values are borrowed, unless they have escapes.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

/// Deeper than ingest lets a document nest.
const MAX_DEPTH: usize = 128;

/// The value of `key`, else of the path that its dots spell. A string is unquoted, and any other value is its JSON.
pub(super) fn attribute<'a>(json: &'a str, key: &str, scratch: &'a mut String) -> Option<&'a str> {
    let last = key.rsplit('.').next().unwrap_or(key);
    if !json.contains(last) && !json.contains('\\') {
        return None;
    }
    match find(json, key, MAX_DEPTH)? {
        "null" => None,
        string if string.starts_with('"') => string_of(string, scratch),
        other => Some(other),
    }
}

/// A name on the path may have dots of its own, as in `{"http.request": {"method": "GET"}}`.
fn find<'a>(json: &'a str, key: &str, depth: usize) -> Option<&'a str> {
    let (mut literal, mut nested) = (None, None);
    for_each_member(json, |name, value| match key.strip_prefix(name) {
        Some("") => literal = Some(value),
        Some(rest) if depth > 0 => {
            nested = rest.strip_prefix('.').and_then(|rest| find(value, rest, depth - 1)).or(nested);
        }
        _ => {}
    })?;
    literal.or(nested)
}

/// Gives each member's name and the JSON of its value. None unless `json` is one object.
pub(crate) fn for_each_member<'a>(json: &'a str, visit: impl FnMut(&str, &'a str)) -> Option<()> {
    // Refused here, it costs no error message.
    if !json.trim_start().starts_with('{') {
        return None;
    }
    let mut parser = serde_json::Deserializer::from_str(json);
    parser.deserialize_map(Members(visit)).and_then(|()| parser.end()).ok()
}

/// The text of a JSON string.
fn string_of<'a>(json: &'a str, scratch: &'a mut String) -> Option<&'a str> {
    if !json.contains('\\') {
        return json.strip_prefix('"')?.strip_suffix('"');
    }
    Text(scratch).deserialize(&mut serde_json::Deserializer::from_str(json)).ok()
}

struct Members<F>(F);

impl<'a, F: FnMut(&str, &'a str)> Visitor<'a> for Members<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(mut self, mut members: M) -> Result<(), M::Error> {
        let mut scratch = String::new();
        while let Some(name) = members.next_key_seed(Text(&mut scratch))? {
            self.0(name, members.next_value::<&RawValue>()?.get());
        }
        Ok(())
    }
}

/// Reads a string in place, or into this buffer if it has escapes.
struct Text<'s>(&'s mut String);

impl<'a: 's, 's> DeserializeSeed<'a> for Text<'s> {
    type Value = &'s str;

    fn deserialize<D: Deserializer<'a>>(self, parser: D) -> Result<&'s str, D::Error> {
        parser.deserialize_str(self)
    }
}

impl<'a: 's, 's> Visitor<'a> for Text<'s> {
    type Value = &'s str;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_borrowed_str<E>(self, text: &'a str) -> Result<&'s str, E> {
        Ok(text)
    }

    fn visit_str<E>(self, text: &str) -> Result<&'s str, E> {
        text.clone_into(self.0);
        Ok(self.0)
    }
}

/// The value of the first `key=value` or `key="a value"`. What is inside another pair's value is no pair.
pub(super) fn pair<'a>(text: &'a str, key: &str, scratch: &'a mut String) -> Option<&'a str> {
    let is_in_key = |character: char| character.is_alphanumeric() || matches!(character, '_' | '.' | '-');
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('=') {
        let wanted = !key.is_empty() && before.strip_suffix(key).is_some_and(|lead| !lead.ends_with(is_in_key));
        let quoted = after.strip_prefix('"');
        let value;
        (value, rest) = match quoted {
            Some(quoted) => quoted.split_at(closing_quote(quoted)),
            None => after.split_at(after.find(char::is_whitespace).unwrap_or(after.len())),
        };
        if wanted {
            return Some(if quoted.is_some() && value.contains('\\') { unescape(value, scratch) } else { value });
        }
    }
    None
}

/// The end of the text, if there is none.
fn closing_quote(text: &str) -> usize {
    let mut escaped = false;
    let closes = |byte: u8| {
        let closes = byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
        closes
    };
    text.bytes().position(closes).unwrap_or(text.len())
}

/// Undoes `\"` and `\\`. Any other backslash stays, as in a Windows path.
fn unescape<'a>(value: &str, out: &'a mut String) -> &'a str {
    out.clear();
    let mut characters = value.chars().peekable();
    while let Some(character) = characters.next() {
        out.push(characters.next_if(|next| character == '\\' && matches!(next, '"' | '\\')).unwrap_or(character));
    }
    out
}
