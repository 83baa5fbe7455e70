//! A request's parameters, from its query string and from a batch's JSON fields.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use needle::{Order, Query};
use percent_encoding::percent_decode_str;
use serde::de::{Deserializer, Error as _, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::error::ApiError;
use crate::render::{Format, Lookup};

/// The most keys in a batch.
const MAX_KEYS: usize = 10_000;

const NAMES: [&str; 15] = [
    "key",
    "keys",
    "index",
    "by",
    "columns",
    "offset",
    "limit",
    "since_ms",
    "until_ms",
    "covering_only",
    "covering",
    "min_listens",
    "verify",
    "order",
    "format",
];

/// The known parameters, not yet typed: an unknown index is 404 whatever else is wrong.
#[derive(Default)]
pub struct Params<'a> {
    given: Vec<(&'static str, Given<'a>)>,
}

enum Given<'a> {
    /// Still form-encoded.
    Form(&'a str),
    Json(&'a RawValue),
    Repeated,
}

impl<'a> Params<'a> {
    pub fn from_query(query: Option<&'a str>) -> Self {
        let mut params = Params::default();
        for pair in query.unwrap_or_default().split('&') {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            if let Some(name) = form_decode(name) {
                params.add(&name, Given::Form(value));
            }
        }
        params
    }

    /// Adds the fields of a JSON object. A null is the same as no field.
    pub fn add_json(&mut self, body: &'a [u8]) -> Result<(), ApiError> {
        let mut json = serde_json::Deserializer::from_slice(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body));
        (json.deserialize_map(Fields(self)).and_then(|()| json.end()))
            .map_err(|error| ApiError::BadRequest(format!(r#"the body must be like {{"keys": ["a", "b"]}}: {error}"#)))
    }

    fn add(&mut self, name: &str, value: Given<'a>) {
        if let Some((_, earlier)) = self.given.iter_mut().find(|(known, _)| *known == name) {
            *earlier = Given::Repeated;
        } else if let Some(name) = NAMES.iter().find(|known| **known == name) {
            self.given.push((name, value));
        }
    }

    /// The index that is asked for.
    pub fn index(&self) -> Result<Option<Cow<'a, str>>, ApiError> {
        self.text("index")
    }

    /// The lookup that is asked for, with the limit as it was given.
    pub fn lookup(&self, batch: bool, accepted: Format) -> Result<Lookup, ApiError> {
        let (name, keys) = match batch {
            true => ("keys", self.get("keys").filter(|keys| !matches!(keys, Given::Form(_))).and(self.list("keys")?)),
            false => ("key", self.text("key")?.map(|key| vec![key.into_owned()])),
        };
        let keys = keys.ok_or_else(|| bad(name, "is required"))?;
        if keys.iter().any(String::is_empty) {
            return Err(bad(name, if batch { "must not hold an empty key" } else { "must not be empty" }));
        }
        const COUNT: &str = "must be a whole number, 0 or more";
        const TIME: &str = "must be a whole number of Unix milliseconds";
        let query = Query {
            by: self.text("by")?.map(Cow::into_owned),
            columns: self.list("columns")?,
            offset: self.number("offset", COUNT)?.unwrap_or(0),
            limit: self.number("limit", COUNT)?,
            since_ms: self.number("since_ms", TIME)?,
            until_ms: self.number("until_ms", TIME)?,
            covering_only: self.boolean("covering_only")? == Some(true),
            min_rows: self.number("min_listens", COUNT)?.unwrap_or(0),
            skip_verify: self.boolean("verify")? == Some(false),
            order: self.choice("order", &[("newest", Order::Newest), ("oldest", Order::Oldest)])?,
            max_bytes: None,
        };
        let format = self.choice("format", &[("json", Format::Json), ("arrow", Format::Arrow)])?.unwrap_or(accepted);
        let omit_covering = self.boolean("covering")? == Some(false);
        Ok(Lookup { keys, batch, query, format, omit_covering, ..Lookup::default() })
    }

    fn get(&self, name: &str) -> Option<&Given<'a>> {
        self.given.iter().find(|(known, _)| *known == name).map(|(_, value)| value)
    }

    fn text(&self, name: &str) -> Result<Option<Cow<'a, str>>, ApiError> {
        let text = match self.get(name) {
            None => return Ok(None),
            Some(Given::Form(value)) => form_decode(value).ok_or("is not valid UTF-8"),
            Some(Given::Json(value)) => scalar(value).ok_or("must be a string, a number or a boolean"),
            Some(Given::Repeated) => Err("is given more than once"),
        };
        text.map(Some).map_err(|problem| bad(name, problem))
    }

    fn list(&self, name: &str) -> Result<Option<Vec<String>>, ApiError> {
        let Some(Given::Json(list)) = self.get(name) else {
            return Ok(self.text(name)?.map(|text| text.split(',').map(String::from).collect()));
        };
        let items = serde_json::Deserializer::from_str(list.get()).deserialize_seq(Items);
        items.map(Some).map_err(|_| bad(name, &format!("must be a list of at most {MAX_KEYS} strings")))
    }

    fn number<T: FromStr>(&self, name: &str, rule: &str) -> Result<Option<T>, ApiError> {
        self.text(name)?.map(|text| text.parse().map_err(|_| bad(name, rule))).transpose()
    }

    fn boolean(&self, name: &str) -> Result<Option<bool>, ApiError> {
        let yes = [("1", true), ("true", true), ("yes", true), ("on", true)];
        let no = [("0", false), ("false", false), ("no", false), ("off", false)];
        self.choice(name, [yes, no].as_flattened())
    }

    fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>, ApiError> {
        let Some(text) = self.text(name)? else { return Ok(None) };
        match choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(&text)) {
            Some((_, choice)) => Ok(Some(*choice)),
            None => {
                let words: Vec<&str> = choices.iter().map(|(word, _)| *word).collect();
                Err(bad(name, &format!("must be one of {}", words.join(", "))))
            }
        }
    }
}

fn bad(name: &str, problem: &str) -> ApiError {
    ApiError::BadRequest(format!("`{name}` {problem}"))
}

/// `None` for invalid UTF-8, which a lossy decoder would turn into some other key.
fn form_decode(text: &str) -> Option<Cow<'_, str>> {
    if !text.contains('+') {
        return percent_decode_str(text).decode_utf8().ok();
    }
    Some(percent_decode_str(&text.replace('+', " ")).decode_utf8().ok()?.into_owned().into())
}

/// A JSON string's content, or a number or boolean as it was written, so that no digit is lost.
fn scalar(value: &RawValue) -> Option<Cow<'_, str>> {
    match value.get().as_bytes().first()? {
        b'"' => serde_json::from_str::<String>(value.get()).ok().map(Cow::Owned),
        b'[' | b'{' | b'n' => None,
        _ => Some(value.get().into()),
    }
}

/// Reads an object field by field, since a map would hide a repeated one.
struct Fields<'p, 'a>(&'p mut Params<'a>);

impl<'a> Visitor<'a> for Fields<'_, 'a> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut fields: M) -> Result<(), M::Error> {
        while let Some((name, value)) = fields.next_entry::<String, &RawValue>()? {
            if value.get() != "null" {
                self.0.add(&name, Given::Json(value));
            }
        }
        Ok(())
    }
}

/// Reads a list of scalars, and stops as soon as it is too long.
struct Items;

impl<'a> Visitor<'a> for Items {
    type Value = Vec<String>;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a list")
    }

    fn visit_seq<S: SeqAccess<'a>>(self, mut list: S) -> Result<Vec<String>, S::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element()? {
            let item = scalar(item).filter(|_| items.len() < MAX_KEYS).ok_or_else(|| S::Error::custom("refused"))?;
            items.push(item.into_owned());
        }
        Ok(items)
    }
}

#[cfg(test)]
mod tests {
    use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn batch(body: &[u8]) -> Result<Lookup, ApiError> {
        let mut params = Params::default();
        params.add_json(body)?;
        params.lookup(true, Format::Json)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_key_survives_both_encodings(key in "(?s).{1,20}|[ +%&=a2]{1,8}", plus: bool) {
            let encoded = utf8_percent_encode(&key, NON_ALPHANUMERIC).to_string();
            let query = format!("x=%FF&x&%6bey={}", if plus { encoded.replace("%20", "+") } else { encoded });
            let from_query = Params::from_query(Some(&query)).lookup(false, Format::Json).unwrap();
            let from_json = batch(serde_json::json!({"keys": [&key]}).to_string().as_bytes()).unwrap();
            prop_assert_eq!([from_query.keys, from_json.keys], [[key.clone()], [key]]);
        }

        #[test]
        fn any_input_is_a_lookup_or_a_bad_request(
            query in "(key|limit|columns|verify|[=&+,%]|%[0-9a-f]{2}|[0-9]|é){0,12}",
            body in r#"\{("keys":|"limit":|"a"|"\\ud800"|null|true|[\[\]{},1-]){0,10}\}"#,
        ) {
            for outcome in [Params::from_query(Some(&query)).lookup(false, Format::Json), batch(body.as_bytes())] {
                prop_assert!(matches!(outcome, Ok(_) | Err(ApiError::BadRequest(_))));
            }
        }
    }
}
