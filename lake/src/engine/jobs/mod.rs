//! Where batch jobs are kept: their state in the catalog, and their outcomes and results in the lake.
//!
//! Every change of state is one statement that holds its own condition, so the first end stands whoever races for it.
//! Times are the catalog's, so processes need not agree on the time.

mod files;
mod job;

use uuid::Uuid;

use super::catalog::{Catalog, Statement};
use super::{Caller, Lake, Result, Tenant, millis};
use job::{COLUMNS, Submission};
pub use job::{Ender, Job, JobStatus, Outcome};

const UNFINISHED: &str = "ended_ms IS NULL";
const KEEP_MS: i64 = 24 * 3600 * 1000;

/// A lake's jobs. Its calls block, and after an error a write may or may not have landed.
#[derive(Clone)]
pub struct JobStore(Lake);

impl Lake {
    /// Its jobs.
    pub fn jobs(&self) -> JobStore {
        JobStore(self.clone())
    }
}

impl JobStore {
    /// How long a job stays its executor's without a [renewal](Self::renew).
    pub fn lease(&self) -> std::time::Duration {
        self.0.shared.options.lease
    }

    /// Adds a pending job for this process to run.
    pub fn add(&self, id: Uuid, caller: &Caller, request: serde_json::Value) -> Result<()> {
        const ADD: &str = "INSERT INTO needle_jobs \
                           (job_id, tenant, submission, executor, runs, status, submitted_ms, lease_ends_ms) \
                           VALUES ($1, $2, $3, $4, 1, 'pending', $now, $now + $5)";
        let submission = Submission { subject: caller.subject.clone(), email: caller.email.clone(), request };
        let add = Statement::new(ADD).bind(id).bind(caller.tenant.as_str());
        let add = add.bind(serde_json::json!(submission).to_string()).bind(self.0.shared.holder());
        self.changes(add.bind(millis(self.lease()))).map(drop)
    }

    /// A tenant's job, unless it has expired.
    pub fn get(&self, tenant: &Tenant, id: Uuid) -> Result<Option<Job>> {
        self.select(Self::live(id, "AND tenant = $2").bind(tenant.as_str()))
    }

    /// The same for any tenant.
    pub fn find(&self, id: Uuid) -> Result<Option<Job>> {
        self.select(Self::live(id, ""))
    }

    /// Marks a job as running, and renews its lease. False if it has ended.
    pub fn start(&self, id: Uuid) -> Result<bool> {
        self.changes(self.running(id))
    }

    /// The same for many. So a job whose start could not be written still comes to read as running.
    pub fn renew(&self, ids: &[Uuid]) -> Result<()> {
        Ok(self.catalog().transact(ids.iter().map(|id| self.running(*id)).collect()).map(drop)?)
    }

    /// Counts another run of a job, before it begins. False if the job has ended.
    pub fn rerun(&self, id: Uuid) -> Result<bool> {
        let rerun = "UPDATE needle_jobs SET runs = runs + 1, lease_ends_ms = $now + $2 WHERE job_id = $1";
        self.changes(Statement::new(format!("{rerun} AND {UNFINISHED}")).bind(id).bind(millis(self.lease())))
    }

    /// Ends a job. False if it has ended already, or if recovery finds its lease renewed.
    pub fn end(&self, id: Uuid, outcome: &Outcome, by: Ender) -> Result<bool> {
        let (started, lapsed) = match by {
            Ender::Executor => (", started_ms = COALESCE(started_ms, submitted_ms)", ""),
            Ender::Cancellation => ("", ""),
            Ender::Recovery => ("", "AND lease_ends_ms < $now"),
        };
        let end = Statement::new(format!(
            "UPDATE needle_jobs SET status = $2, outcome = $3, ended_by = $4, ended_ms = $now {started} \
             WHERE job_id = $1 AND {UNFINISHED} {lapsed}"
        ));
        self.changes(end.bind(id).bind(outcome.status.name()).bind(outcome.to_json()).bind(by.name()))
    }

    /// Replaces the outcome of a job that recovery has failed, to tell more in its error.
    pub fn amend(&self, id: Uuid, outcome: &Outcome) -> Result<()> {
        const AMEND: &str =
            "UPDATE needle_jobs SET outcome = $2 WHERE job_id = $1 AND status = 'failed' AND ended_by = 'recovery'";
        self.changes(Statement::new(AMEND).bind(id).bind(outcome.to_json())).map(drop)
    }

    /// The unfinished jobs of this data folder, from this run or an earlier one.
    pub fn own(&self) -> Result<Vec<Uuid>> {
        self.ids(Self::ids_where(&format!("{UNFINISHED} AND executor = $1")).bind(self.0.shared.holder()))
    }

    /// The unfinished jobs whose leases have run out.
    pub fn lapsed(&self) -> Result<Vec<Uuid>> {
        self.ids(Self::ids_where(&format!("{UNFINISHED} AND lease_ends_ms < $now")))
    }

    /// Deletes the jobs that ended a day ago. A row goes last, so that no file is forgotten.
    pub fn delete_expired(&self) -> Result<()> {
        for id in self.ids(Self::ids_where(&format!("ended_ms <= $now - {KEEP_MS} LIMIT 1000")))? {
            self.discard(id)?;
            self.changes(Statement::new("DELETE FROM needle_jobs WHERE job_id = $1").bind(id))?;
        }
        Ok(())
    }

    fn running(&self, id: Uuid) -> Statement {
        let running = Statement::new(format!(
            "UPDATE needle_jobs SET status = 'running', started_ms = COALESCE(started_ms, $now), \
             lease_ends_ms = $now + $2 WHERE job_id = $1 AND {UNFINISHED}"
        ));
        running.bind(id).bind(millis(self.lease()))
    }

    fn live(id: Uuid, and: &str) -> Statement {
        let is_live = format!("({UNFINISHED} OR ended_ms > $now - {KEEP_MS})");
        Statement::new(format!("SELECT {COLUMNS} FROM needle_jobs WHERE job_id = $1 AND {is_live} {and}")).bind(id)
    }

    fn ids_where(condition: &str) -> Statement {
        Statement::new(format!("SELECT job_id FROM needle_jobs WHERE {condition}"))
    }

    fn ids(&self, select: Statement) -> Result<Vec<Uuid>> {
        Ok(self.catalog().select::<(String,)>(select)?.iter().filter_map(|(id,)| id.parse().ok()).collect())
    }

    fn select(&self, select: Statement) -> Result<Option<Job>> {
        Ok(self.catalog().select(select)?.pop().map(Job::from_row).transpose()?)
    }

    fn changes(&self, statement: Statement) -> Result<bool> {
        Ok(self.catalog().change(statement)? > 0)
    }

    fn catalog(&self) -> &Catalog {
        &self.0.shared.catalog
    }
}
