//! Bodies that count against the bytes in flight.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Body;
use needle::{Budget, Reservation};
use prometheus::IntCounter;
use tokio::time::{Instant, timeout_at};

/// Each time this many bytes of a body arrive, its client earns one more second.
const SLOWEST_BYTES_PER_SECOND: f64 = 65_536.0;
/// A body's buffer grows toward its claimed length by this factor, so that little is copied twice.
const TRUSTED_GROWTH: usize = 16;

/// Bytes that keep their reservation until the last of them is dropped, which for a response is once it is written.
pub fn charged(bytes: Vec<u8>, reservation: Reservation) -> Bytes {
    struct Charged {
        bytes: Vec<u8>,
        _reservation: Reservation,
    }
    impl AsRef<[u8]> for Charged {
        fn as_ref(&self) -> &[u8] {
            &self.bytes
        }
    }
    Bytes::from_owner(Charged { bytes, _reservation: reservation })
}

/// Why a request's body was not read.
#[derive(Debug, thiserror::Error)]
pub enum BodyError {
    #[error("the body is over {0} bytes")]
    TooLarge(usize),
    #[error("the body arrived too slowly")]
    TooSlow,
    #[error("the body was cut short or badly framed")]
    Broken,
    #[error("too many bytes in flight")]
    Busy,
}

/// Reads whole request bodies.
#[derive(Clone)]
pub struct BodyReader {
    pub(super) budget: Budget,
    pub(super) patience: Duration,
    pub(super) timeouts: IntCounter,
}

impl BodyReader {
    /// The same, with bodies counted against `budget`.
    #[cfg(feature = "lake")]
    pub fn within(self, budget: Budget) -> Self {
        BodyReader { budget, ..self }
    }

    /// Reads a body of at most `max_bytes`. Only bytes that have arrived are reserved, never a claimed length.
    pub async fn read(&self, body: impl Body<Data = Bytes> + Unpin, max_bytes: usize) -> Result<Bytes, BodyError> {
        let reservation = self.budget.reserve(0).map_err(|_| BodyError::Busy)?;
        // gRPC and chunked bodies claim no length.
        let claimed = body.size_hint().upper().map_or(max_bytes, |claimed| claimed as usize);
        let mut bytes = Vec::new();
        self.receive(body, max_bytes, |data| {
            reservation.grow(data.len() as u64).map_err(|_| BodyError::Busy)?;
            let needed = bytes.len() + data.len();
            if needed > bytes.capacity() && needed <= claimed {
                bytes.reserve_exact(claimed.min(needed * TRUSTED_GROWTH) - bytes.len());
            }
            bytes.extend_from_slice(data);
            Ok(())
        })
        .await?;
        Ok(charged(bytes, reservation))
    }

    /// Reads a body of at most `max_bytes`, and keeps none of it.
    #[cfg(feature = "lake")]
    pub async fn skip(&self, body: impl Body<Data = Bytes> + Unpin, max_bytes: usize) -> Result<(), BodyError> {
        self.receive(body, max_bytes, |_| Ok(())).await
    }

    async fn receive(
        &self,
        mut body: impl Body<Data = Bytes> + Unpin,
        max_bytes: usize,
        mut take: impl FnMut(&[u8]) -> Result<(), BodyError>,
    ) -> Result<(), BodyError> {
        if body.size_hint().lower() > max_bytes as u64 {
            return Err(BodyError::TooLarge(max_bytes));
        }
        let deadline = Instant::now() + self.patience;
        let mut received = 0;
        loop {
            let earned = Duration::from_secs_f64(received as f64 / SLOWEST_BYTES_PER_SECOND);
            let Ok(frame) = timeout_at(deadline + earned, body.frame()).await else {
                self.timeouts.inc();
                return Err(BodyError::TooSlow);
            };
            let Some(frame) = frame else { return Ok(()) };
            if let Some(data) = frame.map_err(|_| BodyError::Broken)?.data_ref() {
                received += data.len();
                if received > max_bytes {
                    return Err(BodyError::TooLarge(max_bytes));
                }
                take(data)?;
            }
        }
    }
}
