//! SQL, batch jobs and Jaeger reads over the lake.

pub mod functions;
