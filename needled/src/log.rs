//! The log, on standard error.

use std::io::{IsTerminal, stderr};
use std::time::{Duration, Instant};

use anyhow::Context;
use parking_lot::Mutex;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::text::printable;

/// `rustls` warns of each odd handshake, so any client could fill the log.
const DEFAULT_LEVELS: &str = "warn,needled=info,rustls=error";

/// Starts logging at the levels in `NEEDLE_LOG`.
pub fn start() -> anyhow::Result<()> {
    let levels = std::env::var("NEEDLE_LOG").ok().filter(|levels| !levels.is_empty());
    let levels: Targets = (levels.as_deref().unwrap_or(DEFAULT_LEVELS).parse())
        .context("NEEDLE_LOG must be a level such as `debug`, or a list such as `warn,needled=debug`")?;
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(stderr)
        .with_ansi(stderr().is_terminal())
        .with_target(false)
        .log_internal_errors(false);
    tracing_subscriber::registry().with(lines).with(levels).init();
    std::panic::set_hook(Box::new(|panic| tracing::error!("{}", printable(&panic.to_string()))));
    Ok(())
}

/// Keeps a fault that every request meets from flooding the log.
#[derive(Default)]
pub struct Throttle(Mutex<Option<(Instant, u32)>>);

impl Throttle {
    const LINES_PER_SECOND: u32 = 10;

    /// Whether one more line may be logged now.
    pub fn allows(&self) -> bool {
        let mut window = self.0.lock();
        window.take_if(|(began, _)| began.elapsed() >= Duration::from_secs(1));
        let (_, lines) = window.get_or_insert_with(|| (Instant::now(), 0));
        *lines = lines.saturating_add(1);
        *lines <= Self::LINES_PER_SECOND
    }
}
