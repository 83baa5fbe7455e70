//! Runs lookups: small local ones where they arrive, since a hop between threads would cost a good part of their
//! time, and the rest on the blocking pool, where they can be timed out and cancelled.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use bytes::Bytes;
use clap::{Args, ValueEnum};
use needle::{Answer, Budget, Control};

use super::error::ApiError;
use super::indexes::Version;
use super::meters::Meters;
use crate::flags;
use crate::listen::charged;
use crate::render::{self, DEFAULT_MAX_LIMIT, Found, Lookup};

/// The bounds on lookups, and the form of their rows.
#[derive(Args, Clone)]
#[command(next_help_heading = "Lookups")]
pub struct LookupFlags {
    /// Most rows for one key in one response (0: no cap)
    #[arg(long, value_name = "ROWS", default_value_t = DEFAULT_MAX_LIMIT)]
    max_limit: u64,

    /// A response that would be larger gets a lower limit, and the client pages (0: no cap)
    #[arg(long, value_name = "BYTES", default_value = "256MiB", value_parser = flags::bytes)]
    max_response_bytes: u64,

    /// Seconds that a lookup may take; past them, 503
    #[arg(long = "timeout-secs", value_name = "SECS", default_value = "30", value_parser = flags::seconds)]
    timeout: Duration,

    /// How timestamps are written in JSON rows
    #[arg(long, value_name = "FORM", default_value = "rfc3339", ignore_case = true)]
    timestamps: Timestamps,
}

#[derive(ValueEnum, Clone, Copy, PartialEq)]
enum Timestamps {
    Rfc3339,
    Ms,
}

pub struct Runner {
    flags: LookupFlags,
    budget: Budget,
    meters: Arc<Meters>,
    pace: Pace,
}

impl Runner {
    pub fn new(flags: LookupFlags, budget: Budget, meters: Arc<Meters>) -> Self {
        Runner { flags, budget, meters, pace: Pace::new(Instant::now()) }
    }

    /// The body of a query or a batch. One that meets a stale file is run once more if a newer index comes quickly.
    pub async fn rows(&self, index: Version, lookup: Lookup, started: Instant) -> Result<Bytes, ApiError> {
        let lookup = Arc::new(self.bounded(lookup));
        match self.run(&index, &lookup, started).await {
            Err(stale @ ApiError::Stale(_)) => {
                let Some(newer) = index.catch_up(started + self.flags.timeout).await else {
                    return Err(stale);
                };
                self.meters.retried.inc();
                self.run(&newer, &lookup, started).await
            }
            outcome => outcome,
        }
    }

    /// The body of an explain.
    pub async fn explain(&self, index: Version, lookup: Lookup, started: Instant) -> Result<Bytes, ApiError> {
        let lookup = self.bounded(lookup);
        self.offload(self.control(started), started, move |control| {
            let plan = index.explain(&lookup, control)?;
            let body = render::explain(&lookup, &plan).to_string().into_bytes();
            let reservation = control.budget.reserve(body.len() as u64)?;
            Ok(charged(body, reservation))
        })
        .await
    }

    fn bounded(&self, mut lookup: Lookup) -> Lookup {
        let cap = |max: u64| (max > 0).then_some(max);
        lookup.query.limit = lookup.query.limit.into_iter().chain(cap(self.flags.max_limit)).min();
        lookup.query.max_bytes = cap(self.flags.max_response_bytes);
        lookup.json.timestamps_as_ms = self.flags.timestamps == Timestamps::Ms;
        lookup
    }

    fn control(&self, started: Instant) -> Control {
        Control {
            deadline: Some(started + self.flags.timeout),
            cancel: Default::default(),
            budget: self.budget.clone(),
        }
    }

    async fn run(&self, index: &Version, lookup: &Arc<Lookup>, started: Instant) -> Result<Bytes, ApiError> {
        let control = self.control(started);
        let now = Instant::now();
        if self.pace.allows_inline(now) {
            let quick = index.lookup_if_quick(lookup, &control);
            self.pace.record(now, now.elapsed());
            if let Some(answer) = quick? {
                return body(index, lookup, &answer, &control, &self.meters, started);
            }
        }
        self.meters.offloaded.inc();
        let (index, lookup, meters) = (index.clone(), lookup.clone(), self.meters.clone());
        self.offload(control, started, move |control| {
            let answer = index.lookup(&lookup, control)?;
            control.check()?;
            body(&index, &lookup, &answer, control, &meters, started)
        })
        .await
    }

    /// Runs `work` on the blocking pool. It is told to stop at the deadline, or if this future is dropped.
    async fn offload(
        &self,
        control: Control,
        started: Instant,
        work: impl FnOnce(&Control) -> Result<Bytes, ApiError> + Send + 'static,
    ) -> Result<Bytes, ApiError> {
        let _stop = control.cancel.clone().drop_guard();
        let task = tokio::task::spawn_blocking(move || {
            control.check()?;
            work(&control)
        });
        let joined = tokio::time::timeout_at((started + self.flags.timeout).into(), task).await;
        joined.map_err(|_| ApiError::TIMED_OUT)??
    }
}

fn body(
    index: &Version,
    lookup: &Lookup,
    answer: &Answer,
    control: &Control,
    meters: &Meters,
    started: Instant,
) -> Result<Bytes, ApiError> {
    let reservation = control.budget.reserve(0)?;
    let body = Found { lookup, answer, index_version: index.name(), started }.render(&reservation)?;
    meters.lookup(body.rows, &answer.io);
    Ok(charged(body.bytes, reservation))
}

/// Notices when lookups that should be quick are not, as on a cold disk, where they would stall other connections.
///
/// Threads may overwrite each other's updates, which only blurs an estimate.
struct Pace {
    epoch: Instant,
    /// A moving average, so that one preempted lookup changes nothing.
    mean_ns: AtomicU64,
    paused_until_ns: AtomicU64,
}

impl Pace {
    const WINDOW: u64 = 32;
    const TOO_SLOW: Duration = Duration::from_millis(1);
    const PAUSE: Duration = Duration::from_secs(1);

    fn new(epoch: Instant) -> Self {
        Pace { epoch, mean_ns: AtomicU64::new(0), paused_until_ns: AtomicU64::new(0) }
    }

    fn allows_inline(&self, now: Instant) -> bool {
        (now - self.epoch).as_nanos() as u64 >= self.paused_until_ns.load(Relaxed)
    }

    fn record(&self, began: Instant, took: Duration) {
        let mut mean = (self.mean_ns.load(Relaxed) * (Self::WINDOW - 1) + took.as_nanos() as u64) / Self::WINDOW;
        if Duration::from_nanos(mean) > Self::TOO_SLOW {
            self.paused_until_ns.store((began + took + Self::PAUSE - self.epoch).as_nanos() as u64, Relaxed);
            mean = Self::TOO_SLOW.as_nanos() as u64 / 2;
        }
        self.mean_ns.store(mean, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_of_slow_lookups_leaves_the_async_workers_for_a_while() {
        let (now, ms) = (Instant::now(), Duration::from_millis);
        let pace = Pace::new(now);
        pace.record(now, ms(8));
        (0..100).for_each(|_| pace.record(now, Duration::from_micros(100)));
        assert!(pace.allows_inline(now), "one hiccup");
        (0..5).for_each(|_| pace.record(now, ms(8)));
        assert!(!pace.allows_inline(now + ms(900)));
        assert!(pace.allows_inline(now + ms(1100)));
    }
}
