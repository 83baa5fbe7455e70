//! SQL, batch jobs and Jaeger reads over the lake.
