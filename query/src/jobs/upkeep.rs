//! What a process does for jobs on its timers: renewals, the cancel poll, reruns, recovery and expiry.

use std::time::Duration;

use lake::engine::{self, Ender, Job, JobStatus, Outcome};
use serde::Deserialize;
use uuid::Uuid;

use super::run::Run;
use super::{EXECUTOR_GONE, JobTimers, Jobs};
use crate::{Request, Result};

/// A job that takes its process down must not do so at every start.
const MOST_RUNS: i64 = 2;
const RETRY_AFTER: Duration = Duration::from_secs(1);

impl Jobs {
    pub(super) fn start_upkeep(&self, timers: JobTimers) {
        let [renewer, poller, sweeper] = [(); 3].map(|()| self.clone());
        self.until_stopped(async move {
            let every = renewer.0.store.lease() / 3;
            loop {
                let pause = if renewer.renew().await.is_ok() { every } else { every.min(RETRY_AFTER) };
                tokio::time::sleep(pause).await;
            }
        });
        self.until_stopped(async move {
            loop {
                tokio::time::sleep(timers.cancel_poll).await;
                poller.poll_cancellations().await;
            }
        });
        self.until_stopped(async move {
            // Recovery comes second, since the leases of this process's own jobs may have lapsed while it was down.
            while sweeper.resume_all().await.is_err() {
                tokio::time::sleep(RETRY_AFTER).await;
            }
            loop {
                tokio::time::sleep(timers.sweep).await;
                // The store has logged each failure, and the next sweep tries again.
                let _ = sweeper.recover_all().await;
                let _ = sweeper.store(|store| store.delete_expired()).await;
            }
        });
    }

    fn until_stopped(&self, work: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.0.stopping.clone().run_until_cancelled_owned(work));
    }

    async fn renew(&self) -> Result<()> {
        let held: Vec<_> = self.0.held.lock().keys().copied().collect();
        if held.is_empty() { Ok(()) } else { self.store(move |store| store.renew(&held)).await }
    }

    /// Only a cancellation aborts. A job that recovery has failed runs on, and then says so in its error.
    async fn poll_cancellations(&self) {
        let executing: Vec<_> =
            self.0.held.lock().iter().filter_map(|(id, abort)| abort.as_ref().and(Some(*id))).collect();
        for id in executing {
            let job = self.store(move |store| store.find(id)).await;
            if job.is_ok_and(|job| job.is_some_and(|job| job.status == JobStatus::Cancelled)) && self.abort(id) {
                self.0.meters.cancels_propagated.inc();
            }
        }
    }

    /// Takes up the jobs that an earlier run of this process left.
    async fn resume_all(&self) -> Result<()> {
        for id in self.store(|store| store.own()).await? {
            let Some((job, saved)) = self.abandoned(id).await? else { continue };
            match Request::deserialize(&job.request) {
                Ok(request) if saved.is_none() && job.runs < MOST_RUNS => {
                    if self.store(move |store| store.rerun(id)).await? {
                        tokio::spawn(Run::hold(self, id, job.caller, request).resume());
                    }
                }
                _ => {
                    _ = self.end(&job, saved.unwrap_or_else(|| Outcome::failed(EXECUTOR_GONE)), Ender::Executor).await?
                }
            }
        }
        Ok(())
    }

    /// Ends the jobs whose executors have stopped renewing their leases.
    async fn recover_all(&self) -> Result<()> {
        for id in self.store(|store| store.lapsed()).await? {
            if let Some((job, saved)) = self.abandoned(id).await? {
                self.end(&job, saved.unwrap_or_else(|| Outcome::failed(EXECUTOR_GONE)), Ender::Recovery).await?;
            }
        }
        Ok(())
    }

    /// A job that this process is not running, with the outcome that it has saved. Damage holds up no other job.
    async fn abandoned(&self, id: Uuid) -> Result<Option<(Job, Option<Outcome>)>> {
        fn unless_damaged<T>(read: engine::Result<Option<T>>) -> engine::Result<Option<T>> {
            if let Err(engine::Error::Storage(_)) = read { Ok(None) } else { read }
        }
        if self.0.held.lock().contains_key(&id) {
            return Ok(None);
        }
        let read = self.store(move |store| match unless_damaged(store.find(id))? {
            Some(job) => Ok(Some((job, unless_damaged(store.saved(id))?))),
            None => Ok(None),
        });
        read.await
    }
}
