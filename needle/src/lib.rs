//! Key lookups on unmodified Parquet files.
//!
//! An [`Indexer`] reads a lake once, and records for each key the files and rows that hold it, and for each file where
//! its pages can be entered. An [`Index`] then gives a key's rows with a few small reads of those same files.
//!
//! ```
//! use std::sync::Arc;
//!
//! use arrow::array::{Int64Array, RecordBatch, StringArray};
//! use needle::folder::Folder;
//! use needle::store::Stores;
//! use needle::{Control, Index, Indexer, Query, RefreshOptions, Settings, Silent};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let (data, index) = (tempfile::tempdir()?, tempfile::tempdir()?);
//! # let (data, index) = (data.path().to_str().unwrap(), index.path().to_str().unwrap());
//! let listens = RecordBatch::try_from_iter([
//!     ("user_id", Arc::new(StringArray::from(vec!["ada", "bob", "ada"])) as _),
//!     ("duration_ms", Arc::new(Int64Array::from(vec![900, 40, 100])) as _),
//! ])?;
//! let file = std::fs::File::create(format!("{data}/listens.parquet"))?;
//! let mut writer = parquet::arrow::ArrowWriter::try_new(file, listens.schema(), None)?;
//! writer.write(&listens)?;
//! writer.close()?;
//!
//! let stores = Stores::default();
//! let settings = Settings { key_columns: vec!["user_id".into()], ..Settings::default() };
//! let indexer = Indexer::new(&stores, stores.locate(index)?);
//! indexer.refresh(&Folder::new(&stores, data, None)?, &settings, &RefreshOptions::default(), &Silent)?;
//!
//! let answer = Index::open(index)?.snapshot().lookup(&["ada"], &Query::default(), &Control::default())?;
//! assert_eq!(answer.rows.num_rows(), 2);
//! assert_eq!(answer.keys[0].entries[0].sum, 1000);
//! # Ok(())
//! # }
//! ```
//!
//! # What to know
//! - Every call blocks. In async code, try [`Snapshot::lookup_if_quick`] and fall back to a blocking thread.
//! - A lookup gives the rows of the file versions that were indexed, or an error: [`Error::Stale`] if a file has
//!   changed, [`Error::Damaged`] if the index has.
//! - Two process-wide hooks are installed, and both pass on what is not theirs: a SIGBUS handler, for a fragment that
//!   is cut short while it is mapped, and a panic hook that keeps a decoder's contained panic off standard error.

mod build;
mod control;
mod error;
pub mod folder;
pub mod fragment;
mod index;
mod indexer;
mod lookup;
pub mod optimize;
pub mod origin;
pub mod parts;
mod read;
mod registry;
pub mod scan;
pub mod source;
pub mod store;
pub mod table;
mod values;
pub mod write;

pub use control::{Budget, Control, Progress, Reservation, Silent};
pub use error::{Error, Result, StaleFile};
pub use index::{ColumnSummary, FragmentStats, Index, OpenOptions, Snapshot, Stats, Summary};
pub use indexer::{
    CompactReport, FileProblem, ForgetReport, Indexer, RefreshOptions, RefreshReport, Settings, VerifyReport,
};
pub use lookup::{Answer, Covering, Explanation, IoStats, KeyAnswer, Order, PlannedRead, Query, Searcher, Timings};
pub use read::Cache;
