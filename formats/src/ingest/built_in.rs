//! The columns of `events` and `traces`.

use std::borrow::Cow;

use super::config::FieldType::{self, Datetime, Json, Long, Text};
use super::config::{DocMapping, FieldMapping, IndexConfig, Mode};

/// The index that logs go to by default.
pub const EVENTS: &str = "events";
/// The index that spans go to by default.
pub const TRACES: &str = "traces";

/// Declares a table's columns, and a constant for the place of each.
macro_rules! columns {
    ($($place:ident $name:literal $kind:ident,)*) => {
        #[allow(non_camel_case_types, clippy::upper_case_acronyms)]
        enum Place { $($place),* }
        $(pub const $place: usize = Place::$place as usize;)*
        pub const COLUMNS: &[(&str, FieldType)] = &[$(($name, $kind)),*];
    };
}

pub(super) mod event {
    use super::*;

    columns! {
        TIMESTAMP "timestamp" Datetime,
        HOST "host" Text,
        SOURCE "source" Text,
        SOURCETYPE "sourcetype" Text,
        INDEX "index" Text,
        RAW "raw" Text,
        TIMESTAMP_NS "timestamp_ns" Long,
        TRACE_ID "trace_id" Text,
        SPAN_ID "span_id" Text,
        SEVERITY_TEXT "severity_text" Text,
        SEVERITY_NUMBER "severity_number" Long,
    }
}

pub(super) mod span {
    use super::*;

    columns! {
        TIMESTAMP "timestamp" Datetime,
        TRACE_ID "trace_id" Text,
        SPAN_ID "span_id" Text,
        PARENT_SPAN_ID "parent_span_id" Text,
        SERVICE "service" Text,
        NAME "name" Text,
        KIND "kind" Text,
        STATUS_CODE "status_code" Text,
        DURATION_NANOS "duration_nanos" Long,
        TIMESTAMP_NS "timestamp_ns" Long,
        STATUS_MESSAGE "status_message" Text,
        RESOURCE "resource" Json,
        EVENTS "events" Json,
        LINKS "links" Json,
    }
}

/// Which built-in table's columns an index starts with. They bring that table's defaults with them, so an index that
/// was made in its image behaves as it does, and so does a built-in table with fields appended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Layout {
    Events,
    Traces,
}

impl Layout {
    pub(super) fn of(mapping: &DocMapping) -> Option<Layout> {
        [Layout::Events, Layout::Traces].into_iter().find(|layout| {
            let fields = mapping.field_mappings.iter().map(|field| (field.name.as_str(), field.kind));
            let columns = layout.columns();
            mapping.timestamp_field == columns[0].0 && fields.take(columns.len()).eq(columns.iter().copied())
        })
    }

    pub(super) fn columns(self) -> &'static [(&'static str, FieldType)] {
        match self {
            Layout::Events => event::COLUMNS,
            Layout::Traces => span::COLUMNS,
        }
    }

    /// The places of the columns in which hex is stored in lower case.
    pub(super) fn ids(self) -> &'static [usize] {
        match self {
            Layout::Events => &[event::TRACE_ID, event::SPAN_ID],
            Layout::Traces => &[span::TRACE_ID, span::SPAN_ID, span::PARENT_SPAN_ID],
        }
    }

    fn config(self, index_id: &str, searched: usize) -> IndexConfig {
        let columns = self.columns();
        let field = |&(name, kind): &(&str, FieldType)| FieldMapping {
            name: name.to_owned(),
            kind,
            required: kind == Datetime,
            tokenizer: None,
        };
        let doc_mapping = DocMapping {
            field_mappings: columns.iter().map(field).collect(),
            mode: Mode::Dynamic,
            timestamp_field: columns[0].0.to_owned(),
            tag_fields: Vec::new(),
            default_search_fields: vec![columns[searched].0.to_owned()],
            key_fields: vec!["trace_id".to_owned()],
        };
        IndexConfig { index_id: index_id.to_owned(), doc_mapping, retention: None, index_at_flush: None }
    }
}

#[inline]
pub(super) fn is_hex(id: &[u8]) -> bool {
    id.iter().fold(true, |hex, byte| hex & byte.is_ascii_hexdigit())
}

impl DocMapping {
    /// What a row holds if `key` was sent for the key field `by`, which defaults to the first.
    pub fn as_stored<'a>(&self, by: Option<&str>, key: &'a str) -> Cow<'a, str> {
        let field = by.or(self.key_fields.first().map(String::as_str));
        let holds_ids = |layout: Layout| layout.ids().iter().any(|id| Some(layout.columns()[*id].0) == field);
        let is_id = is_hex(key.as_bytes()) && Layout::of(self).is_some_and(holds_ids);
        if is_id { key.to_ascii_lowercase().into() } else { key.into() }
    }
}

impl IndexConfig {
    /// An index with the columns of `events`.
    pub fn events(index_id: &str) -> Self {
        Layout::Events.config(index_id, event::RAW)
    }

    /// The `traces` index.
    pub fn traces() -> Self {
        Layout::Traces.config(TRACES, span::NAME)
    }
}
