//! An index's configuration as the API takes it, and the rules it must keep.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::built_in::{EVENTS, TRACES};
use super::{ATTRIBUTES, without_bom};

const MAX_FIELDS: usize = 256;
const MAX_ID_BYTES: usize = 128;

/// A configuration that breaks a rule. The text names the rule.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub(super) String);

macro_rules! require {
    ($rule:expr, $($message:tt)*) => {
        let holds: bool = $rule;
        if !holds {
            return Err(ConfigError(format!($($message)*)));
        }
    };
}
pub(super) use require;

/// A managed index.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct IndexConfig {
    /// Its name in routes and in SQL.
    pub index_id: String,
    /// Its columns.
    pub doc_mapping: DocMapping,
    /// When its rows expire.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retention: Option<Retention>,
    /// A hint that never changes results.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub index_at_flush: Option<bool>,
}

/// How long rows are kept.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Retention {
    /// A row expires this long after its event time.
    pub period_secs: u64,
    /// Only stored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schedule: Option<String>,
}

/// How a document becomes a row.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DocMapping {
    /// The declared fields, in column order.
    pub field_mappings: Vec<FieldMapping>,
    /// What becomes of other fields.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mode: Mode,
    /// The field that holds the event time.
    pub timestamp_field: String,
    /// Fields to prune by.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tag_fields: Vec<String>,
    /// Text fields that `search()` looks in.
    #[serde(default, skip_serializing_if = "is_default")]
    pub default_search_fields: Vec<String>,
    /// Fields that have a key index.
    #[serde(default, skip_serializing_if = "is_default")]
    pub key_fields: Vec<String>,
}

/// One declared field.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FieldMapping {
    /// The name of both the document's member and the column.
    pub name: String,
    /// What it holds.
    #[serde(rename = "type")]
    pub kind: FieldType,
    /// Whether a document without it is rejected.
    #[serde(default, skip_serializing_if = "is_default")]
    pub required: bool,
    /// How text is cut into search terms.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tokenizer: Option<Tokenizer>,
}

/// The type of a declared field.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FieldType {
    /// Any scalar, as text.
    Text,
    /// A signed 64-bit integer.
    Long,
    /// A 64-bit float.
    Double,
    /// True or false.
    Bool,
    /// An instant, to the microsecond.
    Datetime,
    /// Bytes, sent as base64.
    Bytes,
    /// Any value, as JSON text.
    Json,
}

/// How text is cut into search terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Tokenizer {
    /// Runs of letters and digits, lowercased.
    Default,
    /// The whole value, lowercased.
    Raw,
    /// `Default`, then the Snowball English stemmer.
    Stem,
}

/// What becomes of fields that are not declared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// They are kept in `attributes`.
    #[default]
    Dynamic,
    /// They are dropped.
    Lenient,
    /// Their row is rejected.
    Strict,
}

/// Checks that `id` can name an index that takes writes.
pub fn check_index_id(id: &str) -> Result<(), ConfigError> {
    check_id("an index id", id)?;
    require!(id != "query_audit", "query_audit is read-only; choose another index id");
    Ok(())
}

pub(super) fn check_id(what: &str, id: &str) -> Result<(), ConfigError> {
    require!(id.len() <= MAX_ID_BYTES, "{what} has at most {MAX_ID_BYTES} characters");
    require!(
        id.starts_with(|first: char| first.is_ascii_alphanumeric()) && id.chars().all(is_id_character),
        "{id:?} is not {what}: use a-z, 0-9, `_`, `.` and `-`, and start with a letter or digit"
    );
    Ok(())
}

pub(super) fn is_id_character(character: char) -> bool {
    matches!(character, 'a'..='z' | '0'..='9' | '_' | '.' | '-')
}

pub(super) fn from_json<T: DeserializeOwned>(json: &[u8]) -> Result<T, ConfigError> {
    serde_json::from_slice(without_bom(json)).map_err(|error| ConfigError(format!("invalid configuration: {error}")))
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl IndexConfig {
    /// Reads and validates the body of a request for a new index.
    pub fn parse(json: &[u8]) -> Result<Self, ConfigError> {
        let config = Self::parse_update(json)?;
        config.doc_mapping.check_new_names(0).map(|()| config)
    }

    /// The same for a request to change one, which must also pass [`check_update`](Self::check_update).
    pub fn parse_update(json: &[u8]) -> Result<Self, ConfigError> {
        let config: IndexConfig = from_json(json)?;
        check_index_id(&config.index_id)?;
        config.doc_mapping.check()?;
        config.retention.iter().try_for_each(Retention::check)?;
        Ok(config)
    }

    /// Whether this is `events` or `traces`, which always exist.
    pub fn is_built_in(&self) -> bool {
        [EVENTS, TRACES].contains(&self.index_id.as_str())
    }

    /// Checks that `next` may replace this configuration: every stored row must still fit it.
    pub fn check_update(&self, next: &IndexConfig) -> Result<(), ConfigError> {
        let (id, old, new) = (&self.index_id, &self.doc_mapping, &next.doc_mapping);
        require!(*id == next.index_id, "index_id must stay {id:?}");
        require!(old.timestamp_field == new.timestamp_field, "timestamp_field must stay {:?}", old.timestamp_field);
        let mut fields = new.field_mappings.iter();
        for (place, FieldMapping { name, kind, required, .. }) in (1..).zip(&old.field_mappings) {
            let Some(field) = fields.next().filter(|field| field.name == *name) else {
                return Err(ConfigError(format!("{name:?} must stay field {place}: fields can only be appended")));
            };
            require!(field.kind == *kind, "{name:?} must stay {}; append a new field instead", kind.name());
            require!(*required || !field.required, "{name:?} must stay optional, as stored rows may lack it");
        }
        for field in fields {
            require!(!field.required, "the new field {:?} must be optional, as stored rows lack it", field.name);
        }
        new.check_new_names(old.field_mappings.len())?;
        require!(
            !self.is_built_in() || new.key_fields.first() == old.key_fields.first(),
            "trace_id must stay the first of the key_fields of {id}"
        );
        Ok(())
    }
}

impl Retention {
    pub(super) fn check(&self) -> Result<(), ConfigError> {
        require!(self.period_secs > 0, "retention.period_secs must be over 0; leave retention out to keep all rows");
        Ok(())
    }
}

impl DocMapping {
    pub(super) fn check(&self) -> Result<(), ConfigError> {
        let fields = &self.field_mappings;
        require!(fields.len() <= MAX_FIELDS, "there are {} field_mappings; the most is {MAX_FIELDS}", fields.len());
        for (place, field) in fields.iter().enumerate() {
            field.check()?;
            require!(fields[..place].iter().all(|other| other.name != field.name), "{:?} is mapped twice", field.name);
        }
        let time = self.declared("timestamp_field", &self.timestamp_field)?;
        require!(
            time.kind == FieldType::Datetime && time.required,
            "the timestamp_field {:?} must have \"type\":\"datetime\" and \"required\":true",
            time.name
        );
        self.check_list("tag_fields", &self.tag_fields, None)?;
        self.check_list("default_search_fields", &self.default_search_fields, Some(&[FieldType::Text]))?;
        self.check_list("key_fields", &self.key_fields, Some(&[FieldType::Text, FieldType::Long]))
    }

    /// Checks the names of the fields after the first `stored`, which may be older than this rule.
    pub(super) fn check_new_names(&self, stored: usize) -> Result<(), ConfigError> {
        let names = self.field_mappings.iter().map(|field| field.name.as_str());
        for (place, name) in names.clone().enumerate().skip(stored) {
            let mut others = names.clone().take(place).chain([ATTRIBUTES]);
            if let Some(other) = others.find(|other| other.eq_ignore_ascii_case(name)) {
                return Err(ConfigError(format!(
                    "{name:?} and {other:?} differ only by case, which Spark and other readers cannot tell apart; \
                     choose another field name"
                )));
            }
        }
        Ok(())
    }

    fn check_list(&self, list: &str, names: &[String], kinds: Option<&[FieldType]>) -> Result<(), ConfigError> {
        for (place, name) in names.iter().enumerate() {
            let kind = self.declared(list, name)?.kind;
            require!(!names[..place].contains(name), "{list} names {name:?} twice");
            if let Some(kinds) = kinds {
                let allowed = || kinds.iter().map(|kind| kind.name()).collect::<Vec<_>>().join(" or ");
                require!(kinds.contains(&kind), "{list} must be {}, but {name:?} is {}", allowed(), kind.name());
            }
        }
        Ok(())
    }

    fn declared(&self, setting: &str, name: &str) -> Result<&FieldMapping, ConfigError> {
        let field = self.field_mappings.iter().find(|field| field.name == name);
        field.ok_or_else(|| ConfigError(format!("{setting} names {name:?}, which is not in field_mappings")))
    }
}

impl FieldMapping {
    fn check(&self) -> Result<(), ConfigError> {
        let name = &self.name;
        require!(
            name.starts_with(|first: char| !first.is_ascii_digit())
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_'),
            "{name:?} is not a field name: use ASCII letters, digits and `_`, and do not start with a digit"
        );
        require!(name != ATTRIBUTES, "the column {ATTRIBUTES:?} holds unmapped fields; choose another field name");
        require!(self.tokenizer.is_none() || self.kind == FieldType::Text, "{name:?} is not text, so has no tokenizer");
        Ok(())
    }
}

impl FieldType {
    pub(super) fn name(self) -> &'static str {
        match self {
            FieldType::Text => "text",
            FieldType::Long => "long",
            FieldType::Double => "double",
            FieldType::Bool => "bool",
            FieldType::Datetime => "datetime",
            FieldType::Bytes => "bytes",
            FieldType::Json => "json",
        }
    }
}
