//! The metrics of jobs.

use lake::engine::{Ender, Job, JobStatus};
use prometheus::{IntCounter, IntCounterVec, IntGauge, Opts, Registry};

pub struct Meters {
    pub cancels_propagated: IntCounter,
    pub unreconciled: IntGauge,
    conflicts: IntCounterVec,
}

impl Meters {
    pub fn new(registry: &Registry) -> prometheus::Result<Self> {
        let conflicts = Opts::new("siglake_query_job_terminal_conflict_total", "Writes refused as a job had ended.");
        let meters = Meters {
            cancels_propagated: IntCounter::new(
                "siglake_query_jobs_cancel_propagated_total",
                "Jobs aborted for a cancellation on another process.",
            )?,
            unreconciled: IntGauge::new("needle_jobs_unreconciled", "Finished jobs whose end cannot be written.")?,
            conflicts: IntCounterVec::new(conflicts, &["attempted", "actual", "cause"])?,
        };
        for attempted in ["running", "succeeded", "failed", "timeout"] {
            for (actual, cause) in [("cancelled", "cancellation"), ("failed", "recovery"), ("gone", "expired")] {
                meters.conflicts.with_label_values(&[attempted, actual, cause]);
            }
        }
        registry.register(Box::new(meters.cancels_propagated.clone()))?;
        registry.register(Box::new(meters.unreconciled.clone()))?;
        registry.register(Box::new(meters.conflicts.clone()))?;
        Ok(meters)
    }

    /// Counts a write that was refused because the job is as `actual` says, or gone.
    pub fn conflict(&self, attempted: JobStatus, actual: Option<&Job>) {
        let (actual, cause) = match actual {
            Some(job) => (job.status.name(), job.ended_by.unwrap_or(Ender::Recovery).name()),
            None => ("gone", "expired"),
        };
        self.conflicts.with_label_values(&[attempted.name(), actual, cause]).inc();
    }
}
