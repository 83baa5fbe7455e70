//! SQL, batch jobs and Jaeger reads over the lake.

mod error;
pub mod functions;

pub use error::{Error, ErrorKind, Result};
