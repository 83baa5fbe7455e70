//! Key lookups on unmodified Parquet files.

mod control;
mod error;

pub use control::{Budget, Control, Progress, Reservation, Silent};
pub use error::{Error, Result, StaleFile};
