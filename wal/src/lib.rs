//! The write-ahead log: rows are durable here from their acknowledgement until their commit.
//!
//! One log serves every table of a process. [`Wal::append`] writes a request as one frame, on the
//! caller's thread. One other thread syncs, so all who wait at the same time share an fsync. The
//! caller keeps a [`Hold`] on each batch until it is committed elsewhere. Holds bound the rows that
//! wait, and [`Wal::trim`] deletes the segments that have none left.
//!
//! The log does not know what was committed. [`Replay`] gives all that it has, and the caller skips
//! what lies at or before the [`Position`] that it recorded with its last commit.
//!
//! ```
//! # use std::sync::Arc;
//! # use arrow::{array::{Int64Array, RecordBatch}, datatypes::{DataType, Field, Schema}};
//! # let id = [("PARQUET:field_id".to_owned(), "1".to_owned())];
//! # let schema = Arc::new(Schema::new(vec![Field::new("n", DataType::Int64, true).with_metadata(id.into())]));
//! # let rows = RecordBatch::try_new(schema.clone(), vec![Arc::new(Int64Array::from(vec![7]))])?;
//! # let (folder, table) = (tempfile::tempdir()?, uuid::Uuid::max());
//! let (log, _) = wal::Wal::open(folder.path(), wal::Options::default())?;
//! let (receipt, _holds) = log.append(&[(table, &rows)])?;
//! receipt.wait()?; // Now the rows may be acknowledged.
//! drop(log);
//!
//! let (log, mut replay) = wal::Wal::open(folder.path(), wal::Options::default())?;
//! let (replayed, hold) = replay.next().unwrap()?.load(&schema)?;
//! assert_eq!(replayed, rows);
//! hold.release(); // Once they are committed.
//! log.trim()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod active;
pub mod disk;
mod error;
#[cfg(any(test, feature = "fake-disk"))]
pub mod fake;
mod folder;
mod hold;
mod log;
mod receipt;
mod replay;
#[cfg(test)]
mod tests;
mod writer;

pub use error::{Error, Result};
pub use hold::Hold;
pub use log::{Options, SealedSegment, Stats, Wal};
pub use receipt::{Fate, Position, Receipt};
pub use replay::{Record, Replay};
