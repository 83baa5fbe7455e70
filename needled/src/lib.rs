//! The `needle` command and the `needled` daemon.
//!
//! `listen` is what every port shares, and knows no route. `api` is the lookup port, `serve` the daemon around it,
//! and `cli` the commands. Both `api` and `cli` take their JSON from `render`, and their files from `source`.

mod api;
#[cfg(feature = "lake")]
mod auth;
mod cli;
mod console;
mod flags;
#[cfg(feature = "lake")]
mod grpc;
#[cfg(feature = "lake")]
mod ingest;
mod listen;
mod log;
mod metrics;
#[cfg(feature = "lake")]
mod query_port;
mod render;
mod serve;
mod source;
mod table;
mod text;

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs the `needle` command with this process's arguments.
pub fn needle() -> ExitCode {
    let command = cli::Cli::parse();
    run(|| command.run())
}

/// Runs the daemon with this process's arguments.
pub fn needled() -> ExitCode {
    let daemon = serve::Daemon::parse();
    run(|| daemon.run())
}

fn run(program: impl FnOnce() -> anyhow::Result<()>) -> ExitCode {
    match log::start().and_then(|()| program()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            // With standard error closed, the exit code is all that is left to say it.
            let _ = writeln!(std::io::stderr(), "error: {}", text::printable(&text::causes(&error)));
            ExitCode::FAILURE
        }
    }
}
