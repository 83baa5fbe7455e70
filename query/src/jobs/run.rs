//! One run of a job, from its admission until its end is in the store.

use std::time::{Duration, Instant};

use bytes::Bytes;
use lake::engine::{Caller, Ender, JobStatus, Outcome};
use serde_json::json;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::{EXECUTOR_GONE, Jobs};
use crate::{ErrorKind, Priority, Request, Result, Share};

/// How often an end is tried while the job holds its share.
const TRIES: u32 = 3;
const RETRY_AFTER: Duration = Duration::from_secs(5);
const LATE: &str = "a result for this job was computed after recovery declared its executor gone; it was discarded, \
                    so resubmit the query";
const UNSAVED: &str = "the result could not be stored in the lake; resubmit the query";

/// While this exists, the job's lease is renewed.
pub(super) struct Run {
    jobs: Jobs,
    id: Uuid,
    caller: Caller,
    request: Request,
    aborted: CancellationToken,
    began: Instant,
}

/// What is left to write of a run that has finished.
struct Finish {
    outcome: Outcome,
    result: Option<Bytes>,
    must_save: bool,
    duration: Duration,
}

impl Drop for Run {
    fn drop(&mut self) {
        self.jobs.0.held.lock().remove(&self.id);
    }
}

impl Run {
    pub fn hold(jobs: &Jobs, id: Uuid, caller: Caller, request: Request) -> Self {
        let aborted = jobs.0.stopping.child_token();
        jobs.0.held.lock().insert(id, Some(aborted.clone()));
        Run { jobs: jobs.clone(), id, caller, request, aborted, began: Instant::now() }
    }

    /// Stores a new job, and sets it going.
    pub async fn begin(self, share: Share) -> Result<Uuid> {
        let (id, caller, request) = (self.id, self.caller.clone(), json!(self.request));
        self.jobs.store(move |store| store.add(id, &caller, request)).await?;
        tokio::spawn(self.run(share));
        Ok(id)
    }

    /// Runs a job that was accepted before a restart, so there is nobody to refuse.
    pub async fn resume(self) {
        while let Some(admitted) = self.aborted.run_until_cancelled(self.jobs.0.engine.admit(Priority::Batch)).await {
            match admitted {
                Ok(share) => return self.run(share).await,
                Err(_) => sleep(RETRY_AFTER).await,
            }
        }
    }

    async fn run(self, share: Share) {
        let (jobs, id) = (&self.jobs, self.id);
        // After an error the job runs on: its next renewal or its end says the same.
        if let Ok(false) = jobs.store(move |store| store.start(id)).await {
            drop(share);
            if let Ok(actual) = jobs.store(move |store| store.find(id)).await {
                jobs.0.meters.conflict(JobStatus::Running, actual.as_ref());
            }
            return;
        }
        let Some(mut finish) = self.aborted.run_until_cancelled(self.execute()).await else { return };
        jobs.0.held.lock().insert(id, None);

        for tried in 1..=TRIES {
            match self.settle(&mut finish).await {
                Ok(()) => return,
                Err(_) if tried < TRIES => sleep(RETRY_AFTER).await,
                Err(error) => tracing::warn!("cannot write the end of job {id}, and will keep trying: {error}"),
            }
        }
        // Without a share there is no room to keep a result in memory.
        if finish.result.take().is_some() {
            finish.outcome = Outcome { cost: finish.outcome.cost, ..Outcome::failed(UNSAVED) };
        }
        finish.must_save = false;
        drop(share);
        self.reconcile(finish).await;
    }

    async fn execute(&self) -> Finish {
        let records = self.jobs.0.engine.records(self.caller.tenant.clone(), self.request.clone()).await;
        let (outcome, result) = match records {
            Ok(records) => {
                let (cost, truncated) = (Some(json!(records.cost)), records.truncated);
                (Outcome { cost, truncated, ..Outcome::new(JobStatus::Succeeded) }, Some(records.body.into()))
            }
            Err(error) => {
                let status = if error.kind == ErrorKind::Timeout { JobStatus::Timeout } else { JobStatus::Failed };
                (Outcome { status, cost: error.details.get("cost").cloned(), ..Outcome::failed(error.message) }, None)
            }
        };
        Finish { outcome, result, must_save: true, duration: self.began.elapsed() }
    }

    async fn reconcile(&self, mut finish: Finish) {
        let shared = &self.jobs.0;
        shared.meters.unreconciled.inc();
        loop {
            sleep(RETRY_AFTER).await;
            let _turn = shared.retrying.lock().await;
            if self.settle(&mut finish).await.is_ok() {
                return shared.meters.unreconciled.dec();
            }
        }
    }

    /// Saves the outcome and ends the job. It may be repeated after an error.
    async fn settle(&self, finish: &mut Finish) -> Result<()> {
        let (jobs, id) = (&self.jobs, self.id);
        if finish.must_save {
            let (outcome, result) = (finish.outcome.clone(), finish.result.clone());
            jobs.store(move |store| store.save(id, &outcome, result.as_deref())).await?;
            (finish.must_save, finish.result) = (false, None);
        }
        let outcome = finish.outcome.clone();
        if !jobs.store(move |store| store.end(id, &outcome, Ender::Executor)).await? {
            let actual = jobs.store(move |store| store.find(id)).await?;
            // If the executor ended it, an earlier try landed and its answer was lost.
            if actual.as_ref().is_none_or(|job| job.ended_by != Some(Ender::Executor)) {
                self.give_way(actual.as_ref().and_then(|job| job.outcome.as_ref())).await?;
                jobs.0.meters.conflict(finish.outcome.status, actual.as_ref());
                return Ok(());
            }
        }
        jobs.audit(self.caller.clone(), &self.request, finish.duration, finish.outcome.clone());
        Ok(())
    }

    /// Clears up after an end that came second to `standing`.
    async fn give_way(&self, standing: Option<&Outcome>) -> Result<()> {
        // Only this run's saved outcome can have made it succeed.
        if standing.is_some_and(|outcome| outcome.status == JobStatus::Succeeded) {
            return Ok(());
        }
        let (id, was_given_up) =
            (self.id, standing.and_then(|outcome| outcome.error.as_deref()) == Some(EXECUTOR_GONE));
        let clear = self.jobs.store(move |store| {
            store.discard(id)?;
            if was_given_up { store.amend(id, &Outcome::failed(format!("{EXECUTOR_GONE}; {LATE}"))) } else { Ok(()) }
        });
        clear.await
    }
}
