//! Key lookups on unmodified Parquet files.

mod control;
mod error;
pub mod folder;
pub mod optimize;
pub mod origin;
pub mod scan;
pub mod store;
pub mod write;

pub use control::{Budget, Control, Progress, Reservation, Silent};
pub use error::{Error, Result, StaleFile};
