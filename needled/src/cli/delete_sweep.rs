//! `needle delete-sweep`.

use std::sync::atomic::Ordering::Relaxed;

use clap::Args;
use lake::engine::{Lake, Options};
use serde::Serialize;

use super::output::{OutputFlags, count};
use crate::serve::cluster::{ClusterFlags, Place};
use crate::serve::maintenance::MaintenanceFlags;

const EXAMPLES: &str = "\
Examples:
  needle delete-sweep --lake lake
  needle delete-sweep --lake s3://bucket/lake --lake-catalog postgres://needle@db/needle --data-dir sweep";

/// Run one sweep of a lake: its delete tasks, retention, compaction and cleanup
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct DeleteSweep {
    /// The lake: a folder or an object-store URL
    #[arg(long, value_name = "DIR_OR_URL", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    lake: String,

    #[command(flatten)]
    place: Place,

    #[command(flatten)]
    cluster: ClusterFlags,

    #[command(flatten)]
    maintenance: MaintenanceFlags,

    #[command(flatten)]
    output: OutputFlags,
}

#[derive(Serialize)]
struct Report {
    rows_deleted: u64,
    rows_expired: u64,
    rows_compacted: u64,
    tasks_unfinished: u64,
}

impl DeleteSweep {
    pub fn run(self) -> anyhow::Result<()> {
        let options = self.cluster.apply(self.maintenance.apply(self.place.options(&self.lake)?))?;
        let lake = Lake::open_existing(Options { sweep_every: None, ..options })?;
        // Tasks wait for the rows in this data folder's own WAL too.
        let swept = lake.flush().map_err(anyhow::Error::from).and_then(|()| Ok(lake.sweep()?));
        lake.close()?;
        swept?;
        let done = lake.maintained();
        let report = Report {
            rows_deleted: done.deleted_rows.load(Relaxed),
            rows_expired: done.expired_rows.load(Relaxed),
            rows_compacted: done.compacted_rows.load(Relaxed),
            tasks_unfinished: lake.unfinished_deletes()?,
        };
        self.output.report(&report, |report| {
            format!(
                "Deleted {}, expired {} and compacted {}. Unfinished delete tasks: {}.",
                count(report.rows_deleted, "row"),
                report.rows_expired,
                report.rows_compacted,
                report.tasks_unfinished,
            )
        })
    }
}
