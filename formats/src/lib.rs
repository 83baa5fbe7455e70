//! Needle's pure codecs. Nothing here does I/O, and nothing panics on damaged bytes.

pub mod file;
pub mod json;
pub mod key;
pub mod schema;
mod text;
pub mod time;
mod view;
