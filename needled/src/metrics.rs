//! The process's metrics. Each part registers its own at start-up and keeps the handles, so a request hashes no label.

use prometheus::core::Collector;
use prometheus::{
    CounterVec, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGaugeVec, Opts, PullingGauge, Registry,
    TextEncoder,
};

/// The content type of both expositions.
pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4";

/// Counters, which anyone may read, and gauges and histograms, which are behind the token.
#[derive(Clone, Default)]
pub struct Metrics {
    counters: Registry,
    debug: Registry,
}

impl Metrics {
    /// Where another crate registers figures that anyone may read.
    #[cfg(feature = "lake")]
    pub fn registry(&self) -> &Registry {
        &self.counters
    }

    /// A counter with no labels.
    pub fn counter(&self, name: &str, help: &str) -> IntCounter {
        register(&self.counters, IntCounter::new(name, help))
    }

    /// A family of counters.
    pub fn counters(&self, name: &str, help: &str, labels: &[&str]) -> IntCounterVec {
        register(&self.counters, IntCounterVec::new(Opts::new(name, help), labels))
    }

    /// A family of counters of seconds.
    pub fn seconds(&self, name: &str, help: &str, labels: &[&str]) -> CounterVec {
        register(&self.counters, CounterVec::new(Opts::new(name, help), labels))
    }

    /// A family of gauges.
    pub fn gauges(&self, name: &str, help: &str, labels: &[&str]) -> IntGaugeVec {
        register(&self.debug, IntGaugeVec::new(Opts::new(name, help), labels))
    }

    /// A gauge that is read at each scrape.
    pub fn watch(&self, name: &str, help: &str, read: impl Fn() -> u64 + Send + Sync + 'static) {
        register(&self.debug, PullingGauge::new(name, help, Box::new(move || read() as f64)));
    }

    /// An open figure that is read at each scrape: a counter if its name ends in `_total`, else a gauge.
    #[cfg(feature = "lake")]
    pub fn publish(&self, name: &str, help: &str, read: impl Fn() -> u64 + Send + Sync + 'static) {
        let gauge = PullingGauge::new(name, help, Box::new(move || read() as f64));
        match name.ends_with("_total") {
            true => drop(register(&self.counters, gauge.map(PullingCounter))),
            false => drop(register(&self.counters, gauge)),
        }
    }

    /// A family of latency histograms, with buckets that double from 25 µs to 52 s.
    pub fn latencies(&self, name: &str, help: &str, labels: &[&str]) -> HistogramVec {
        let buckets = (0..22).map(|doublings| f64::from(25 << doublings) / 1e6).collect();
        register(&self.debug, HistogramVec::new(HistogramOpts::new(name, help).buckets(buckets), labels))
    }

    /// The counters, as Prometheus text.
    pub fn counters_text(&self) -> prometheus::Result<String> {
        TextEncoder::new().encode_to_string(&self.counters.gather())
    }

    /// The gauges and histograms, as Prometheus text.
    pub fn debug_text(&self) -> prometheus::Result<String> {
        TextEncoder::new().encode_to_string(&self.debug.gather())
    }
}

/// A counter that something else keeps.
#[cfg(feature = "lake")]
#[derive(Clone)]
struct PullingCounter(PullingGauge);

#[cfg(feature = "lake")]
impl Collector for PullingCounter {
    fn desc(&self) -> Vec<&prometheus::core::Desc> {
        self.0.desc()
    }

    fn collect(&self) -> Vec<prometheus::proto::MetricFamily> {
        let mut families = self.0.collect();
        for family in &mut families {
            family.set_field_type(prometheus::proto::MetricType::COUNTER);
            for metric in family.mut_metric() {
                let mut counter = prometheus::proto::Counter::default();
                counter.set_value(metric.get_gauge().get_value());
                metric.set_counter(counter);
            }
        }
        families
    }
}

fn register<M: Collector + Clone + 'static>(registry: &Registry, metric: prometheus::Result<M>) -> M {
    let metric = metric.expect("metric names and labels are valid constants");
    registry.register(Box::new(metric.clone())).expect("each metric is registered once");
    metric
}
