//! The lookup port's metrics.

use std::sync::OnceLock;
use std::time::Duration;

use http::StatusCode;
use needle::IoStats;
use prometheus::{Counter, Histogram, IntCounter, IntCounterVec};

use super::error::CODES;
use super::route::{Guarded, Route};
use crate::metrics::Metrics;

pub struct Meters {
    requests: IntCounterVec,
    errors: IntCounterVec,
    routes: [RouteMeters; Route::ALL.len()],
    rows: IntCounter,
    bytes_ranged: IntCounter,
    range_gets: IntCounter,
    cache_hits: IntCounter,
    cache_misses: IntCounter,
    /// Lookups that went to the blocking pool.
    pub offloaded: IntCounter,
    /// Lookups that were run again on a newer index.
    pub retried: IntCounter,
}

struct RouteMeters {
    succeeded: OnceLock<IntCounter>,
    seconds: Counter,
    latency: Histogram,
}

impl Meters {
    pub fn new(metrics: &Metrics) -> Self {
        let errors = metrics.counters("needled_errors_total", "Error responses.", &["code"]);
        for code in CODES {
            errors.with_label_values(&[code]);
        }
        let seconds = metrics.seconds("needled_request_seconds_total", "Time spent answering.", &["route"]);
        let latency = metrics.latencies("needled_request_duration_seconds", "Time to answer.", &["route"]);
        let meters = Meters {
            requests: metrics.counters("needled_requests_total", "Requests answered.", &["route", "status"]),
            errors,
            routes: Route::ALL.map(|(_, label)| RouteMeters {
                succeeded: OnceLock::new(),
                seconds: seconds.with_label_values(&[label]),
                latency: latency.with_label_values(&[label]),
            }),
            rows: metrics.counter("needled_rows_returned_total", "Rows in responses."),
            bytes_ranged: metrics.counter("needled_bytes_ranged_total", "Bytes read from data files."),
            range_gets: metrics.counter("needled_range_gets_total", "Ranged reads of data files."),
            cache_hits: metrics.counter("needled_cache_hits_total", "Reads that the cache answered."),
            cache_misses: metrics.counter("needled_cache_misses_total", "Reads that the cache did not have."),
            offloaded: metrics.counter("needled_lookups_offloaded_total", "Lookups run on the blocking pool."),
            retried: metrics.counter("needled_lookups_retried_total", "Lookups run again on a newer index."),
        };
        // A family with no series yet would be missing from the first scrape.
        meters.succeeded(Route::Guarded(Guarded::Query));
        meters
    }

    pub fn request(&self, route: Route, status: StatusCode, time: Duration) {
        match status {
            StatusCode::OK => self.succeeded(route).inc(),
            _ => self.requests.with_label_values(&[route.label(), status.as_str()]).inc(),
        }
        let route = &self.routes[route.number()];
        route.seconds.inc_by(time.as_secs_f64());
        route.latency.observe(time.as_secs_f64());
    }

    pub fn error(&self, code: &str) {
        self.errors.with_label_values(&[code]).inc();
    }

    pub fn lookup(&self, rows: usize, io: &IoStats) {
        self.rows.inc_by(rows as u64);
        self.bytes_ranged.inc_by(io.bytes_ranged);
        self.range_gets.inc_by(io.range_gets);
        self.cache_hits.inc_by(io.cache_hits);
        self.cache_misses.inc_by(io.cache_misses);
    }

    fn succeeded(&self, route: Route) -> &IntCounter {
        self.routes[route.number()].succeeded.get_or_init(|| self.requests.with_label_values(&[route.label(), "200"]))
    }
}
