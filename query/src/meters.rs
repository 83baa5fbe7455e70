//! The engine's metrics.

use std::sync::Arc;

use prometheus::{IntCounter, IntCounterVec, Opts, PullingGauge, Registry};

use crate::cache::ResultCache;
use crate::{Error, ErrorKind};

/// A limit that refuses or ends queries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Breaker {
    /// The memory pool or the spill cap.
    PoolExhausted,
    /// The admission budget.
    Admission,
    /// The deadline.
    Timeout,
    /// `max_bytes_scanned`.
    PreflightBytes,
    /// `max_rows_scanned`.
    MidflightRowsScanned,
    /// The size of a Jaeger request or answer.
    JaegerLimit,
}

/// In the order of [`Breaker`].
const BREAKERS: [&str; 6] =
    ["pool_exhausted", "admission", "timeout", "preflight_bytes", "midflight_rows_scanned", "jaeger_limit"];

pub(crate) struct Meters {
    trips: [IntCounter; BREAKERS.len()],
    pub default_orders: IntCounter,
}

impl Meters {
    pub fn new(registry: &Registry, cache: Option<Arc<ResultCache>>) -> prometheus::Result<Self> {
        let trips = Opts::new("siglake_query_breaker_trips_total", "Queries that a limit refused or ended.");
        let trips = IntCounterVec::new(trips, &["breaker"])?;
        let default_orders =
            IntCounter::new("siglake_query_default_order_applied_total", "Queries that were made newest first.")?;
        let cached = Box::new(move || cache.as_ref().map_or(0, |cache| cache.bytes()) as f64);
        let cached = PullingGauge::new("siglake_query_sql_result_cache_bytes", "Bytes in the result cache.", cached)?;
        registry.register(Box::new(trips.clone()))?;
        registry.register(Box::new(default_orders.clone()))?;
        registry.register(Box::new(cached))?;
        Ok(Meters { trips: BREAKERS.map(|breaker| trips.with_label_values(&[breaker])), default_orders })
    }

    pub fn trip(&self, breaker: Breaker) {
        self.trips[breaker as usize].inc();
    }

    /// Counts an error that ends a query, if a limit caused it.
    pub fn count(&self, error: &Error) {
        self.trip(match error.kind {
            ErrorKind::OutOfMemory => Breaker::PoolExhausted,
            ErrorKind::Busy => Breaker::Admission,
            ErrorKind::Timeout => Breaker::Timeout,
            ErrorKind::TooCostly => Breaker::PreflightBytes,
            ErrorKind::ScannedTooMuch => Breaker::MidflightRowsScanned,
            _ => return,
        });
    }
}
