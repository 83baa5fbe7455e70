//! Index configurations, and the parsers that turn bulk and OTLP requests into rows.
//!
//! ```text
//! bulk NDJSON -> bulk -> document -----------------------+
//!                                                        +-> rows -> RecordBatch
//! OTLP JSON -> otlp::json -> protobuf -> logs or spans --+
//! ```
//!
//! Values are borrowed from the request and copied once, into their column. An ordinary row allocates nothing.
//! A bad row fails alone, and a request that would outgrow [`Batching::max_bytes`] fails as a whole.

mod built_in;
pub mod bulk;
mod config;
mod document;
mod mapping;
mod number;
pub mod otlp;
mod rows;
mod scan;
mod template;
#[cfg(test)]
mod tests;
mod time;
mod value;

use std::time::SystemTime;

pub use built_in::{EVENTS, TRACES};
pub use config::{
    ConfigError, DocMapping, FieldMapping, FieldType, IndexConfig, Mode, Retention, Tokenizer, check_index_id,
};
pub use mapping::Mapping;
pub use template::Template;

/// The last column of every index: a JSON object of the values that no field took.
const ATTRIBUTES: &str = "attributes";

/// What a parser must know besides the body.
#[derive(Clone, Copy, Debug)]
pub struct Batching {
    /// The time of rows that have none.
    pub arrival: SystemTime,
    /// The most that the rows and the reply may take. A small body can stand for far more than that: every record
    /// repeats its resource, and every row has every column.
    pub max_bytes: usize,
}

/// Why a request is refused as a whole.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RequestError {
    /// The text says where and how.
    #[error("{0}")]
    Malformed(String),
    /// It stands for too much.
    #[error("the request's rows and reply would take over {0} bytes; send fewer at a time")]
    TooLarge(usize),
}

impl Batching {
    fn check(&self, bytes: usize) -> Result<(), RequestError> {
        if bytes > self.max_bytes { Err(RequestError::TooLarge(self.max_bytes)) } else { Ok(()) }
    }
}

fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}
