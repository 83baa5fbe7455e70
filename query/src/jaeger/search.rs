//! The parameters of a search for traces, and the filter that they stand for. Each becomes a literal in an
//! expression; none is ever part of SQL text.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, ident, lit, try_cast};
use formats::ingest::DocMapping;
use serde_json::Value;

use super::columns::{KIND_PREFIX, STATUS_PREFIX, added_fields};
use super::id::TraceId;
use crate::functions::Kind;
use crate::{Error, Result};

const DEFAULT_LIMIT: usize = 20;
const MAX_LIMIT: usize = 1500;
const MAX_TAGS: usize = 64;

/// What `/api/traces` is asked for. A trace is found if one of its spans meets every condition.
#[derive(Clone, Debug, Default)]
pub struct Search {
    pub(super) limit: usize,
    /// If there are any, they take the place of the conditions.
    pub(super) ids: Vec<TraceId>,
    service: Option<String>,
    operation: Option<String>,
    start_micros: Option<i64>,
    end_micros: Option<i64>,
    min_nanos: Option<i64>,
    max_nanos: Option<i64>,
    tags: Vec<(String, String)>,
}

impl Search {
    /// Reads a URL's query string. As in Jaeger, an empty parameter is absent and an unknown one is ignored.
    pub fn parse(query: &str) -> Result<Self> {
        let mut search = Search { limit: DEFAULT_LIMIT, ..Search::default() };
        for (name, value) in url::form_urlencoded::parse(query.as_bytes()).filter(|(_, value)| !value.is_empty()) {
            let must_be = |what: &str| Error::invalid(format!("{name} must be {what}"));
            let time = || value.trim().parse().map_err(|_| must_be("a whole number of Unix microseconds"));
            let duration = || nanoseconds(value.trim()).ok_or_else(|| must_be("a duration such as 100ms or 1.5s"));
            match &*name {
                "service" => search.service = Some(value.to_string()),
                "operation" => search.operation = Some(value.to_string()),
                "start" => search.start_micros = Some(time()?),
                "end" => search.end_micros = Some(time()?),
                "minDuration" => search.min_nanos = Some(duration()?),
                "maxDuration" => search.max_nanos = Some(duration()?),
                "limit" => search.limit = limit(value.trim())?,
                "traceID" => search.ids.push(TraceId::parse(&value)?),
                "tags" => search.tags.extend(tags(&value).ok_or_else(|| must_be(r#"like {"http.status":"500"}"#))?),
                "tag" => {
                    let (key, value) = value.split_once(':').ok_or_else(|| must_be("key:value"))?;
                    search.tags.push((key.to_owned(), value.to_owned()));
                }
                _ => {}
            }
        }
        if search.min_nanos.zip(search.max_nanos).is_some_and(|(min, max)| min > max) {
            return Err(Error::invalid("minDuration must not be over maxDuration"));
        }
        if search.tags.len() > MAX_TAGS || search.ids.len() > MAX_LIMIT {
            return Err(Error::invalid(format!("a search takes at most {MAX_TAGS} tags and {MAX_LIMIT} trace ids")));
        }
        Ok(search)
    }

    pub(super) fn filter(&self, mapping: &DocMapping) -> Expr {
        let conditions = [
            self.service.as_ref().map(|service| ident("service").eq(text(service))),
            self.operation.as_ref().map(|operation| ident("name").eq(text(operation))),
            self.start_micros.map(|start| ident("timestamp").gt_eq(instant(start))),
            self.end_micros.map(|end| ident("timestamp").lt_eq(instant(end))),
            self.min_nanos.map(|min| ident("duration_nanos").gt_eq(lit(min))),
            self.max_nanos.map(|max| ident("duration_nanos").lt_eq(lit(max))),
        ];
        let tags = self.tags.iter().map(|(key, value)| has_tag(key, value, mapping));
        conditions.into_iter().flatten().chain(tags).fold(ident("trace_id").is_not_null(), Expr::and)
    }
}

/// A literal of the type that the tables' text columns have.
pub(super) fn text(value: &str) -> Expr {
    lit(ScalarValue::Utf8View(Some(value.to_owned())))
}

pub(super) fn instant(micros: i64) -> Expr {
    lit(ScalarValue::TimestampMicrosecond(Some(micros), Some("UTC".into())))
}

/// Whether a span or its process is shown with this tag.
fn has_tag(key: &str, value: &str, mapping: &DocMapping) -> Expr {
    let is_added = added_fields(mapping).any(|name| name == key);
    let in_column = match (key, value) {
        ("span.kind", "internal" | "server" | "client" | "producer" | "consumer") => {
            Some(ident("kind").eq(text(&format!("{KIND_PREFIX}{}", value.to_ascii_uppercase()))))
        }
        ("otel.status_code", "OK" | "ERROR") => Some(ident("status_code").eq(text(&format!("{STATUS_PREFIX}{value}")))),
        ("otel.status_description", _) => Some(ident("status_message").eq(text(value))),
        ("error", "true") => Some(ident("status_code").eq(text(&format!("{STATUS_PREFIX}ERROR")))),
        _ => None,
    };
    let in_field = is_added.then(|| try_cast(ident(key), DataType::Utf8View).eq(text(value)));
    let in_json = |column| Kind::AttrGet.udf().call(vec![ident(column), lit(key)]).eq(lit(value));
    in_column.into_iter().chain(in_field).fold(in_json("attributes").or(in_json("resource")), Expr::or)
}

fn limit(text: &str) -> Result<usize> {
    match text.parse() {
        Ok(limit @ ..=MAX_LIMIT) => Ok(limit),
        _ if text.bytes().all(|byte| byte.is_ascii_digit()) => {
            Err(Error::invalid(format!("limit is {text}, and the most is {MAX_LIMIT}")))
        }
        _ => Err(Error::invalid(format!("limit must be a whole number from 0 to {MAX_LIMIT}"))),
    }
}

fn tags(json: &str) -> Option<Vec<(String, String)>> {
    let as_text = |(key, value)| match value {
        Value::String(text) => Some((key, text)),
        Value::Bool(_) | Value::Number(_) => Some((key, value.to_string())),
        _ => None,
    };
    serde_json::from_str::<serde_json::Map<_, _>>(json).ok()?.into_iter().map(as_text).collect()
}

/// A duration as Go writes them, such as `1h2m3.5s`.
fn nanoseconds(text: &str) -> Option<i64> {
    if text == "0" {
        return Some(0);
    }
    let is_in_number = |character: char| character.is_ascii_digit() || character == '.';
    let (mut rest, mut total) = (text, 0_u128);
    loop {
        let (number, after) = rest.split_at(rest.find(|character| !is_in_number(character))?);
        let unit;
        (unit, rest) = after.split_at(after.find(is_in_number).unwrap_or(after.len()));
        let unit: u128 = match unit {
            "ns" => 1,
            "us" | "\u{b5}s" | "\u{3bc}s" => 1_000,
            "ms" => 1_000_000,
            "s" => 1_000_000_000,
            "m" => 60_000_000_000,
            "h" => 3_600_000_000_000,
            _ => return None,
        };
        // Whole numbers throughout, since a float would make 4.35s miss a span of exactly that length.
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let scaled = format!("{whole}{fraction}").parse::<u128>().ok()?.checked_mul(unit)?;
        total = total.checked_add(scaled / 10_u128.checked_pow(fraction.len().try_into().ok()?)?)?;
        if rest.is_empty() {
            return total.try_into().ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn durations_are_read_as_go_reads_them() {
        let good = [("0", 0), ("4.35s", 4_350_000_000), (".5us", 500), ("1.µs", 1000), ("1m0.9ns", 60_000_000_000)];
        for (text, nanos) in good {
            assert_eq!(nanoseconds(text), Some(nanos), "{text}");
        }
        for text in ["", "5", "s", ".s", "1d", "-1s", "1.2.3s", "1s2", "1 s", "9999999h"] {
            assert_eq!(nanoseconds(text), None, "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_duration_is_read_back_exactly(nanos in 0..i64::MAX, noise in "[0-9.nuµmsh-]{0,60}") {
            let (seconds, fraction) = (nanos / 1_000_000_000, nanos % 1_000_000_000);
            let text = format!("{}h{}m{}.{fraction:09}s", seconds / 3600, seconds / 60 % 60, seconds % 60);
            prop_assert_eq!(nanoseconds(&text), Some(nanos));
            nanoseconds(&noise);
        }
    }
}
