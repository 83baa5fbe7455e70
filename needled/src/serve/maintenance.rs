//! The flags and metrics of a lake's maintenance.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use clap::Args;
use lake::engine::{Done, Lake, Options};

use super::lake::delay;
use crate::metrics::Metrics;

#[derive(Args, Clone)]
pub struct MaintenanceFlags {
    /// Seconds that a dropped index's files stay
    #[arg(long, env = "NEEDLE_DROP_GRACE_SECS", value_name = "SECS", default_value = "3600", value_parser = delay)]
    drop_grace_secs: Duration,

    /// Seconds that a snapshot stays readable after the next one replaces it
    #[arg(long, env = "NEEDLE_SNAPSHOT_RETAIN_SECS", value_name = "SECS", default_value = "3600", value_parser = delay)]
    snapshot_retain_secs: Duration,
}

impl MaintenanceFlags {
    pub fn apply(&self, options: Options) -> Options {
        Options {
            drop_grace: self.drop_grace_secs,
            snapshot_retention: self.snapshot_retain_secs,
            predicates: Some(query::predicate::compile),
            ..options
        }
    }
}

pub fn watch(lake: &Lake, metrics: &Metrics) {
    type Read = fn(&Done) -> &AtomicU64;
    let figures: [(&str, &str, Read); 6] = [
        ("needle_lake_compactions_total", "Commits that merged files.", |done| &done.compactions),
        ("needle_lake_compacted_rows_total", "Rows that compaction wrote.", |done| &done.compacted_rows),
        ("needle_lake_deleted_rows_total", "Rows that delete tasks removed.", |done| &done.deleted_rows),
        ("needle_lake_expired_rows_total", "Rows that retention removed.", |done| &done.expired_rows),
        ("needle_lake_orphans_total", "Files deleted that no commit had named.", |done| &done.orphans),
        ("needle_lake_maintenance_failures_total", "Parts of a sweep that failed.", |done| &done.failures),
    ];
    for (name, help, read) in figures {
        let lake = lake.clone();
        metrics.publish(name, help, move || read(lake.maintained()).load(Relaxed));
    }
}
