//! Building a fragment: scan files in parallel, spill their entries by hash, then merge the spill into buckets.

mod file;
mod pages;
mod spill;
mod writer;

pub(crate) use self::file::FileScan;
pub(crate) use self::writer::{FragmentWriter, SPILL_MEMORY};
