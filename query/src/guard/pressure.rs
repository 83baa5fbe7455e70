//! The last resort against memory that nothing counts: queries fail before the system would end the process.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use crate::{Error, ErrorKind, Result, total_memory};

const LOOK_EVERY_MS: u64 = 20;

static GAUGE: LazyLock<Gauge> = LazyLock::new(|| Gauge::new(total_memory() / 10 * 9));

struct Gauge {
    most_bytes: u64,
    began: Instant,
    next_look_ms: AtomicU64,
    is_over: AtomicBool,
}

/// Fails while the process holds nearly all the memory that it can have.
pub fn check(now: Instant) -> Result<()> {
    GAUGE.check(now)
}

impl Gauge {
    fn new(most_bytes: u64) -> Self {
        Gauge { most_bytes, began: Instant::now(), next_look_ms: AtomicU64::new(0), is_over: AtomicBool::new(false) }
    }

    fn check(&self, now: Instant) -> Result<()> {
        let now_ms = now.saturating_duration_since(self.began).as_millis() as u64;
        if now_ms >= self.next_look_ms.load(Relaxed) {
            self.next_look_ms.store(now_ms + LOOK_EVERY_MS, Relaxed);
            self.is_over.store(held_bytes().is_some_and(|held| held > self.most_bytes), Relaxed);
        }
        match self.is_over.load(Relaxed) {
            true => {
                Err(Error::new(ErrorKind::OutOfMemory, "the daemon is short of memory; narrow the query, or try later"))
            }
            false => Ok(()),
        }
    }
}

/// Resident memory without mapped files, which the system can take back. Only Linux tells it.
fn held_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    Some(status.split_once("RssAnon:")?.1.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn queries_fail_only_while_the_process_is_over_its_mark() {
        assert_eq!(Gauge::new(1).check(Instant::now()).unwrap_err().status(), 503);
        assert!(check(Instant::now()).is_ok());
    }
}
