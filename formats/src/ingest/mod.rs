//! Index configurations, and the parsers that turn bulk and OTLP requests into rows.
#![expect(dead_code, reason = "the parsers read these")]

mod built_in;
mod config;
mod mapping;
mod template;

pub use built_in::{EVENTS, TRACES};
pub use config::{
    ConfigError, DocMapping, FieldMapping, FieldType, IndexConfig, Mode, Retention, Tokenizer, check_index_id,
};
pub use mapping::Mapping;
pub use template::Template;

/// The last column of every index: a JSON object of the values that no field took.
const ATTRIBUTES: &str = "attributes";

fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}
