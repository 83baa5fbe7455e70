//! Needle's pure codecs. Nothing here does I/O, and nothing panics on damaged bytes.

pub mod claims;
pub mod file;
pub mod footer;
pub mod fragment;
#[cfg(feature = "lake")]
pub mod ingest;
pub mod json;
pub mod key;
pub mod pages;
#[cfg(test)]
mod samples;
pub mod schema;
mod text;
pub mod time;
mod view;
#[cfg(feature = "lake")]
pub mod wal;
pub mod wire;
