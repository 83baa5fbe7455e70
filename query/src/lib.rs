//! SQL, batch jobs and Jaeger reads over the lake.

mod error;
pub mod functions;
pub mod scan;

pub use error::{Error, ErrorKind, Result};
