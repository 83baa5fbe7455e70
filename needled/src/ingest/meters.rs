//! The metrics of writes.

use prometheus::{IntCounter, IntCounterVec};

use crate::metrics::Metrics;

pub struct Meters {
    /// By route and status.
    pub requests: IntCounterVec,
    pub rows: IntCounter,
    pub rejected_rows: IntCounter,
    pub bytes: IntCounter,
}

impl Meters {
    pub fn new(metrics: &Metrics) -> Self {
        let requests =
            metrics.counters("needle_ingest_requests_total", "HTTP requests answered.", &["route", "status"]);
        // A family with no series yet would be missing from the first scrape.
        requests.with_label_values(&["/_bulk", "200"]);
        Meters {
            requests,
            rows: metrics.counter("needle_ingest_rows_total", "Rows stored."),
            rejected_rows: metrics
                .counter("needle_ingest_rejected_rows_total", "Documents and records that failed alone."),
            bytes: metrics.counter("needle_ingest_bytes_total", "Bytes of writes, after decompression."),
        }
    }
}
