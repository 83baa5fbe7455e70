//! The SQL functions for logs: text search, `attr_get` and `kv_extract`.
//!
//! A search follows its column's tokenizer, which only the table's mapping knows. [`bind`] writes it into the call as
//! a third argument, so a plan carries it to any process that has registered [`all`] the functions.

mod bind;
mod extract;
mod matcher;
#[cfg(test)]
mod tests;

use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, StringBuilder};
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{ScalarValue, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use formats::ingest::Tokenizer;

pub use self::bind::{bind, bind_expr};
pub(crate) use self::extract::for_each_member;
use self::matcher::{Matcher, Mode};

const TOKENIZERS: [(&str, Tokenizer); 3] =
    [("default", Tokenizer::Default), ("raw", Tokenizer::Raw), ("stem", Tokenizer::Stem)];

/// Every function, to be registered in each session.
pub fn all() -> Vec<Arc<ScalarUDF>> {
    static ALL: LazyLock<Vec<Arc<ScalarUDF>>> = LazyLock::new(|| {
        let matches = [Mode::Terms, Mode::Any, Mode::Phrase, Mode::Prefix].map(Kind::Match);
        matches.into_iter().chain([Kind::Search, Kind::AttrGet, Kind::KvExtract]).map(Kind::udf).collect()
    });
    ALL.clone()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Match(Mode),
    Search,
    AttrGet,
    KvExtract,
}

impl Kind {
    pub(crate) fn udf(self) -> Arc<ScalarUDF> {
        let aliases = if self == Kind::Match(Mode::Terms) { vec!["match".to_owned()] } else { Vec::new() };
        Arc::new(Function { kind: self, aliases, signature: Signature::user_defined(Volatility::Immutable) }.into())
    }

    fn name(self) -> &'static str {
        match self {
            Kind::Match(Mode::Terms) => "match_terms",
            Kind::Match(Mode::Any) => "match_any",
            Kind::Match(Mode::Phrase) => "match_phrase",
            Kind::Match(Mode::Prefix) => "match_prefix",
            Kind::Search => "search",
            Kind::AttrGet => "attr_get",
            Kind::KvExtract => "kv_extract",
        }
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Function {
    kind: Kind,
    aliases: Vec<String>,
    signature: Signature,
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        self.kind.name()
    }

    fn aliases(&self) -> &[String] {
        &self.aliases
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    /// Every kind of string is read as it is, since a cast would copy the column.
    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        let (counts, usage) = match self.kind {
            Kind::Match(_) => (2..=3, "(column, 'words')"),
            Kind::Search => (1..=1, "('words')"),
            Kind::AttrGet | Kind::KvExtract => (2..=2, "(column, 'key')"),
        };
        if !counts.contains(&types.len()) {
            return plan_err!("write it as {}{usage}", self.name());
        }
        let coerce = |given: &DataType| match given {
            text if text.is_string() => Ok(text.clone()),
            DataType::Null => Ok(DataType::Utf8),
            DataType::Dictionary(_, values) if values.is_string() => Ok(DataType::Utf8View),
            other => plan_err!("{} takes text, not {other}; use CAST(... AS TEXT)", self.name()),
        };
        types.iter().map(coerce).collect()
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(match self.kind {
            Kind::Match(_) | Kind::Search => DataType::Boolean,
            Kind::AttrGet | Kind::KvExtract => DataType::Utf8,
        })
    }

    fn return_field_from_args(&self, _: ReturnFieldArgs) -> Result<FieldRef> {
        let data_type = self.return_type(&[])?;
        let nullable = data_type != DataType::Boolean;
        Ok(Arc::new(Field::new(self.name(), data_type, nullable)))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let constant = call.args.iter().all(|argument| matches!(argument, ColumnarValue::Scalar(_)));
        let rows = if constant { 1 } else { call.number_rows };
        let values = match (self.kind, &call.args[..]) {
            (Kind::Match(mode), [text, words, tokenizer]) => matches(mode, text, words, tokenizer, rows)?,
            (Kind::AttrGet, [json, key]) => extracted(json, key, rows, extract::attribute)?,
            (Kind::KvExtract, [text, key]) => extracted(text, key, rows, extract::pair)?,
            _ => return plan_err!("{} cannot be used here, where no table gives it a tokenizer", self.name()),
        };
        Ok(if constant { ScalarValue::try_from_array(&values, 0)?.into() } else { values.into() })
    }
}

/// An argument's text in each row.
enum Texts<'a> {
    Constant(Option<&'a str>),
    Small(&'a arrow::array::StringArray),
    Large(&'a arrow::array::LargeStringArray),
    View(&'a arrow::array::StringViewArray),
}

impl<'a> Texts<'a> {
    fn new(argument: &'a ColumnarValue) -> Result<Self> {
        let texts = match argument {
            ColumnarValue::Scalar(value) => value.try_as_str().or(value.is_null().then_some(None)).map(Texts::Constant),
            ColumnarValue::Array(array) => (array.as_string_view_opt().map(Texts::View))
                .or_else(|| array.as_string_opt().map(Texts::Small))
                .or_else(|| array.as_string_opt().map(Texts::Large)),
        };
        texts.map_or_else(|| plan_err!("expected text, not {}", argument.data_type()), Ok)
    }

    #[inline]
    fn get(&self, row: usize) -> Option<&'a str> {
        match *self {
            Texts::Constant(text) => text,
            Texts::Small(array) => array.is_valid(row).then(|| array.value(row)),
            Texts::Large(array) => array.is_valid(row).then(|| array.value(row)),
            Texts::View(array) => array.is_valid(row).then(|| array.value(row)),
        }
    }
}

fn tokenizer_named(name: Option<&str>) -> Result<Tokenizer> {
    let found = TOKENIZERS.iter().find(|(known, _)| name.is_some_and(|name| name.eq_ignore_ascii_case(known)));
    found.map_or_else(|| plan_err!("the tokenizer must be 'default', 'raw' or 'stem'"), |(_, found)| Ok(*found))
}

fn matches(
    mode: Mode,
    texts: &ColumnarValue,
    words: &ColumnarValue,
    tokenizer: &ColumnarValue,
    rows: usize,
) -> Result<ArrayRef> {
    let (Texts::Constant(words), Texts::Constant(tokenizer)) = (Texts::new(words)?, Texts::new(tokenizer)?) else {
        return plan_err!("{} takes a column first, and then constants", Kind::Match(mode).name());
    };
    let (texts, mut found) = (Texts::new(texts)?, BooleanBufferBuilder::new(rows));
    match words {
        Some(words) => {
            let mut matcher = Matcher::new(mode, tokenizer_named(tokenizer)?, words)?;
            (0..rows).for_each(|row| found.append(texts.get(row).is_some_and(|text| matcher.matches(text))));
        }
        None => found.append_n(rows, false),
    }
    Ok(Arc::new(BooleanArray::new(found.finish(), None)))
}

fn extracted(
    texts: &ColumnarValue,
    keys: &ColumnarValue,
    rows: usize,
    extract: impl for<'a> Fn(&'a str, &str, &'a mut String) -> Option<&'a str>,
) -> Result<ArrayRef> {
    let (texts, keys) = (Texts::new(texts)?, Texts::new(keys)?);
    let (mut values, mut scratch) = (StringBuilder::with_capacity(rows, 0), String::new());
    for row in 0..rows {
        let value = match (texts.get(row), keys.get(row)) {
            (Some(text), Some(key)) => extract(text, key, &mut scratch),
            _ => None,
        };
        if values.values_slice().len() + value.map_or(0, str::len) > i32::MAX as usize {
            return plan_err!("the values of one batch take over 2 GiB; extract smaller ones");
        }
        values.append_option(value);
    }
    Ok(Arc::new(values.finish()))
}
