//! Plain, full scans of Parquet files, in table types. Damaged files give errors, never a panic or an abort.

mod decode;
mod file;
mod guard;
mod read_ahead;
#[cfg(test)]
pub(crate) mod tests;

pub(crate) use decode::Decoder;
pub use file::{ParquetFile, is_parquet};
pub(crate) use guard::{guarded, typed};
pub(crate) use read_ahead::ReadAhead;
