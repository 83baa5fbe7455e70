//! Tests that drive the real `needle` and `needled` binaries, on files and loopback servers of their own.
//!
//! `needled/Cargo.toml` declares this target, so Cargo builds both binaries before it runs.

mod batches;
mod commands;
mod crashes;
mod docs;
mod errors;
mod folders;
mod following;
#[cfg(feature = "lake")]
mod ingest;
mod keys;
mod network;
mod queries;
mod remote;
mod security;
mod support;
#[cfg(feature = "iceberg")]
mod tables;
