//! Many ranged requests at once. A wave is as slow as its slowest request, so a straggler is asked for twice.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::reader::RemoteFile;
use crate::{Control, Error, Result};

const MAX_IN_FLIGHT: usize = 512;
const MIN_PATIENCE: Duration = Duration::from_millis(50);
/// A connection slower than this (10 MB/s) counts as straggling.
const MIN_BYTES_PER_MICROSECOND: u64 = 10;
/// A longer read's time tells of bandwidth, not of latency.
const MAX_SAMPLED_BYTES: u64 = 1 << 20;

/// A moving average of the microseconds that a store takes over a small read.
pub(super) struct Latency(AtomicU64);

impl Default for Latency {
    fn default() -> Self {
        Latency(AtomicU64::new(100_000))
    }
}

impl Latency {
    fn record(&self, took: Duration) {
        // A sample lost to a race does no harm.
        self.0.store((self.0.load(Relaxed) * 7 + took.as_micros() as u64) / 8, Relaxed);
    }

    /// How long a read of `bytes` may take before it is a straggler.
    fn patience(&self, bytes: u64) -> Duration {
        MIN_PATIENCE.max(Duration::from_micros(3 * self.0.load(Relaxed) + bytes / MIN_BYTES_PER_MICROSECOND))
    }
}

/// The bytes of each request, in order. The first failure, the deadline or a cancellation abandons the rest.
pub(super) async fn fetch(requests: Vec<(Arc<RemoteFile>, Range<u64>)>, control: Control) -> Result<Vec<Bytes>> {
    let deadline = async {
        match control.deadline {
            Some(deadline) => tokio::time::sleep_until(deadline.into()).await,
            None => std::future::pending().await,
        }
    };
    tokio::select! {
        replies = fetch_all(requests) => replies,
        () = control.cancel.cancelled() => Err(Error::Stopped),
        () = deadline => Err(Error::Stopped),
    }
}

async fn fetch_all(requests: Vec<(Arc<RemoteFile>, Range<u64>)>) -> Result<Vec<Bytes>> {
    let mut replies = vec![Bytes::new(); requests.len()];
    // A store that is slow for every request must not have its load doubled.
    let second_tries = Arc::new(Semaphore::new(2 + requests.len().min(MAX_IN_FLIGHT) / 8));
    let mut waiting = requests.into_iter().enumerate();
    // One task for each request spreads signing and TLS over the workers.
    let mut in_flight = JoinSet::new();
    loop {
        for (position, (file, range)) in waiting.by_ref().take(MAX_IN_FLIGHT - in_flight.len()) {
            let second_tries = second_tries.clone();
            in_flight.spawn(async move { (position, fetch_one(&file, range, &second_tries).await) });
        }
        let Some(finished) = in_flight.join_next().await else { return Ok(replies) };
        let (position, reply) = finished.unwrap_or_else(|failed| std::panic::resume_unwind(failed.into_panic()));
        replies[position] = reply?;
    }
}

async fn fetch_one(file: &RemoteFile, range: Range<u64>, second_tries: &Semaphore) -> Result<Bytes> {
    let (latency, length, start) = (&file.object.bucket.latency, range.end - range.start, Instant::now());
    let read = || file.object.read(range.clone(), file.expected.as_ref());
    let second_try = async {
        sleep(latency.patience(length)).await;
        let _permit = match second_tries.try_acquire() {
            Ok(permit) => Some(permit),
            Err(_) => {
                // A permit comes free when slow replies start to arrive, and this one may be among them.
                let permit = second_tries.acquire().await.ok();
                sleep(latency.patience(length)).await;
                permit
            }
        };
        Box::pin(read()).await
    };
    let bytes = tokio::select! {
        biased;
        reply = read() => reply?,
        Ok(bytes) = second_try => bytes,
    };
    if length <= MAX_SAMPLED_BYTES {
        latency.record(start.elapsed());
    }
    Ok(bytes)
}
