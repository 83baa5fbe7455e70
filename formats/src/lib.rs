//! Needle's pure codecs. Nothing here does I/O, and nothing panics on damaged bytes.

pub mod file;
