//! Batch jobs: queries that outlive their request.
//!
//! ```text
//! submit -> pending -> running -> execute -> save result and outcome -> end
//!                         \__ cancel, or recovery once the lease lapses __/
//! ```
//!
//! The store lets the first end stand. Whoever writes that end also writes the job's audit row, and a run whose own end
//! is refused discards what it saved.

mod meters;
mod run;
mod upkeep;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lake::engine::{self, Caller, Ender, Job, JobStatus, JobStore, Outcome, Tenant};
use needle::store::Reader;
use parking_lot::Mutex;
use prometheus::Registry;
use serde::Deserialize;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::audit::Ending;
use crate::scan::Cost;
use crate::{Audit, Engine, Error, ErrorKind, Finished, Priority, Request, Result};
use meters::Meters;
use run::Run;

/// Where jobs are submitted.
const ENDPOINT: &str = "/api/v1/sql";
const EXECUTOR_GONE: &str = "batch executor gone: the replica running this job stopped heartbeating";

/// How often a process looks after jobs.
#[derive(Clone, Copy)]
pub struct JobTimers {
    /// Between checks for cancellations on other processes.
    pub cancel_poll: Duration,
    /// Between recoveries, and deletions of expired jobs.
    pub sweep: Duration,
}

/// Runs this process's jobs, and serves those of every process. Clones share it.
#[derive(Clone)]
pub struct Jobs(Arc<Shared>);

struct Shared {
    engine: Engine,
    store: JobStore,
    audit: Audit,
    /// The jobs whose leases this process renews, with a way to abort each that is still executing.
    held: Mutex<HashMap<Uuid, Option<CancellationToken>>>,
    /// Lets one job at a time try a failing store again, so that any number of them hold one thread.
    retrying: tokio::sync::Mutex<()>,
    stopping: CancellationToken,
    meters: Meters,
}

impl Jobs {
    /// Starts on the current runtime, which does no more than wait. At `stopping`, jobs are left for the next start.
    pub fn start(
        engine: Engine,
        audit: Audit,
        timers: JobTimers,
        stopping: CancellationToken,
        registry: &Registry,
    ) -> prometheus::Result<Self> {
        let (store, meters, (held, retrying)) = (engine.lake().jobs(), Meters::new(registry)?, Default::default());
        let jobs = Jobs(Arc::new(Shared { engine, store, audit, held, retrying, stopping, meters }));
        jobs.start_upkeep(timers);
        Ok(jobs)
    }

    /// Checks and admits a query, and gives the id of its job once that is stored.
    pub async fn submit(&self, caller: Caller, request: Request) -> Result<Uuid> {
        let (engine, arrived) = (&self.0.engine, Instant::now());
        let accepted = async {
            engine.check(&request).await?;
            let share = engine.admit(Priority::Batch).await?;
            let run = Run::hold(self, Uuid::now_v7(), caller.clone(), request.clone());
            // A job that is stored must run, even if its client has hung up.
            tokio::spawn(run.begin(share)).await?
        };
        accepted.await.inspect_err(|error| {
            let (request, duration, outcome) = (Arc::new(request), arrived.elapsed(), Err(error.clone()));
            self.0.audit.record(Finished { caller, endpoint: ENDPOINT, request, duration, cost: None, outcome });
        })
    }

    /// One of a tenant's jobs.
    pub async fn get(&self, tenant: &Tenant, id: Uuid) -> Result<Job> {
        let tenant = tenant.clone();
        let job = self.store(move |store| store.get(&tenant, id)).await?;
        job.ok_or_else(|| Error::new(ErrorKind::NotFound, "there is no such job; a job expires 24 hours after it ends"))
    }

    /// The result of a job that has succeeded, as `records`, and its length.
    pub async fn result(&self, tenant: &Tenant, id: Uuid) -> Result<(Reader, u64)> {
        match self.get(tenant, id).await?.status {
            JobStatus::Succeeded => self.store(move |store| store.result(id)).await,
            JobStatus::Pending | JobStatus::Running => {
                Err(Error::new(ErrorKind::NotFound, "the job has not ended, so it has no result yet"))
            }
            status => {
                Err(Error::new(ErrorKind::Conflict, format!("the job has no result: it ended as {}", status.name())))
            }
        }
    }

    /// Ends a job that has not ended.
    pub async fn cancel(&self, tenant: &Tenant, id: Uuid) -> Result<()> {
        let (job, jobs) = (self.get(tenant, id).await?, self.clone());
        let cancel = async move {
            if job.ended_ms.is_some()
                || !jobs.end(&job, Outcome::new(JobStatus::Cancelled), Ender::Cancellation).await?
            {
                return Err(Error::new(ErrorKind::Conflict, "the job has ended already"));
            }
            jobs.abort(id);
            Ok(())
        };
        // Once the end is written the work must stop, even if the client has hung up.
        tokio::spawn(cancel).await?
    }

    /// Ends a job from outside its run, and says whether this end was the first.
    async fn end(&self, job: &Job, outcome: Outcome, by: Ender) -> Result<bool> {
        let (id, written) = (job.id, outcome.clone());
        let is_first = self.store(move |store| store.end(id, &written, by)).await?;
        if is_first && let Ok(request) = Request::deserialize(&job.request) {
            let age_ms = chrono::Utc::now().timestamp_millis().saturating_sub(job.submitted_ms);
            let duration = Duration::from_millis(age_ms.try_into().unwrap_or_default());
            self.audit(job.caller.clone(), &request, duration, outcome);
        }
        Ok(is_first)
    }

    fn audit(&self, caller: Caller, request: &Request, duration: Duration, outcome: Outcome) {
        let status = if outcome.truncated { "truncated" } else { outcome.status.name() };
        let cost = outcome.cost.and_then(|cost| Cost::deserialize(cost).ok());
        self.0.audit.add(caller, ENDPOINT, request, Ending { duration, status, cost, error: outcome.error });
    }

    /// Stops a job's work, and says whether this process was doing any.
    fn abort(&self, id: Uuid) -> bool {
        self.0.held.lock().get_mut(&id).and_then(Option::take).inspect(CancellationToken::cancel).is_some()
    }

    /// Calls the store, off the runtime's threads.
    async fn store<T: Send + 'static>(
        &self,
        call: impl FnOnce(&JobStore) -> engine::Result<T> + Send + 'static,
    ) -> Result<T> {
        let store = self.0.store.clone();
        Ok(tokio::task::spawn_blocking(move || call(&store)).await??)
    }
}
