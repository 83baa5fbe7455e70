//! Delete tasks: what one is, and how it is submitted and read.

mod filter;
mod ledger;
mod run;

use chrono::{DateTime, Utc};
use formats::ingest::check_index_id;
use formats::time::Instant;
use serde::{Deserialize, Deserializer, Serialize};
use uuid::Uuid;

pub use self::filter::{Predicates, RowFilter};
use crate::engine::threads::aside;
use crate::engine::{Error, Lake, Result, Tenant, now_ms};

/// Which rows to delete.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
// A misspelt bound that was ignored would delete too much.
#[serde(deny_unknown_fields)]
pub struct DeleteRequest {
    /// The index that has them.
    pub index_id: String,
    /// A SQL expression that is true for them.
    pub predicate_sql: String,
    /// Their earliest event time.
    #[serde(default, deserialize_with = "event_time")]
    pub start_ts: Option<DateTime<Utc>>,
    /// The first event time after them.
    #[serde(default, deserialize_with = "event_time")]
    pub end_ts: Option<DateTime<Utc>>,
}

/// Reads a time, and cuts it to microseconds as a row's is.
fn event_time<'de, D: Deserializer<'de>>(from: D) -> Result<Option<DateTime<Utc>>, D::Error> {
    let parse = |text: String| {
        let micros = Instant::parse(&text).and_then(|time| time.unix_nanos().div_euclid(1000).try_into().ok());
        let invalid = || serde::de::Error::custom("start_ts and end_ts are times such as 2026-01-31T12:00:00Z");
        micros.and_then(DateTime::from_timestamp_micros).ok_or_else(invalid)
    };
    Option::<String>::deserialize(from)?.map(parse).transpose()
}

impl DeleteRequest {
    /// Reads a request's body.
    pub fn parse(json: &[u8]) -> Result<Self> {
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        serde_json::from_slice(json).map_err(|error| Error::Invalid(format!("invalid delete task: {error}")))
    }
}

/// How far a task has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TaskState {
    /// It waits for a sweep, or for the rows that WALs held when it was submitted.
    Pending,
    /// A compactor has begun it.
    Running,
    /// Its rows are gone.
    Done,
    /// It removed nothing, and never will.
    Failed,
}

/// A request, and what has become of it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct DeleteTask {
    /// A UUIDv7.
    pub task_id: Uuid,
    /// What it deletes.
    #[serde(flatten)]
    pub request: DeleteRequest,
    /// The one table that it may change.
    pub table_uuid: Uuid,
    /// When it was submitted.
    pub created_at: DateTime<Utc>,
    /// How far it has got.
    pub state: TaskState,
    /// How many files held its rows, once it is done.
    pub files_rewritten: Option<i64>,
    /// How many rows it removed, once it is done.
    pub rows_deleted: Option<i64>,
    /// Why it failed.
    pub error: Option<String>,
    /// Only for a pending task that is read by its id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub claim: Option<Claim>,
}

/// Which compactor last took a task up. It may have died since.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Claim {
    /// Whether any has.
    pub present: bool,
    /// When this was read.
    pub observed_at: DateTime<Utc>,
    /// The id of its data folder.
    pub claimant: Option<String>,
    /// When it did.
    pub claimed_at: Option<DateTime<Utc>>,
    /// How long ago that was.
    pub age_seconds: Option<i64>,
}

fn time_at(ms: i64) -> DateTime<Utc> {
    DateTime::from_timestamp_millis(ms).unwrap_or_default()
}

impl Lake {
    /// Records a task, which a `compact` process runs once every WAL has committed the rows that it holds now.
    pub fn submit_delete(&self, tenant: &Tenant, request: DeleteRequest) -> Result<DeleteTask> {
        let shared = &*self.shared;
        if request.index_id == crate::engine::audit::AUDIT {
            return Err(Error::Invalid("query_audit is read-only".into()));
        }
        if request.start_ts.zip(request.end_ts).is_some_and(|(start, end)| start >= end) {
            return Err(Error::Invalid("start_ts must be before end_ts".into()));
        }
        // Another process may have just made the index anew.
        let version = shared.current_table(tenant, &request.index_id)?.committed();
        match aside(1, || filter::Condition::new(&shared.options, &version, &request).map(drop)) {
            Err(needle::Error::BadQuery(reason)) => return Err(Error::Invalid(reason)),
            checked => checked?,
        }
        let task = DeleteTask {
            task_id: Uuid::now_v7(),
            request,
            table_uuid: version.row.uuid,
            created_at: time_at(now_ms()),
            state: TaskState::Pending,
            files_rewritten: None,
            rows_deleted: None,
            error: None,
            claim: None,
        };
        shared.catalog.add_task(tenant, &task)?;
        shared.wake_registry();
        Ok(task)
    }

    /// A tenant's tasks, or those of one index, oldest first.
    pub fn delete_tasks(&self, tenant: &Tenant, index: Option<&str>) -> Result<Vec<DeleteTask>> {
        if index.is_some_and(|index| check_index_id(index).is_err()) {
            return Ok(Vec::new());
        }
        let entries = self.shared.catalog.tasks_of(tenant, index)?;
        self.follow_tasks(&entries)?;
        Ok(entries.into_iter().map(|entry| entry.task).collect())
    }

    /// One of a tenant's tasks.
    pub fn delete_task(&self, tenant: &Tenant, id: &str) -> Result<DeleteTask> {
        let id =
            id.parse().map_err(|_| Error::NotFound("there is no such delete task; a task's id is a UUID".into()))?;
        let entry = self.shared.catalog.task(tenant, id)?;
        self.follow_tasks(entry.as_slice())?;
        let ledger::Entry { task, claimant, claimed_ms, .. } =
            entry.ok_or_else(|| Error::NotFound(format!("there is no delete task {id}")))?;
        let now_ms = now_ms();
        let claim = Claim {
            present: claimant.is_some(),
            observed_at: time_at(now_ms),
            claimant,
            claimed_at: claimed_ms.map(time_at),
            age_seconds: claimed_ms.map(|claimed_ms| (now_ms - claimed_ms).max(0) / 1000),
        };
        Ok(DeleteTask { claim: (task.state == TaskState::Pending).then_some(claim), ..task })
    }

    /// How many tasks of all tenants are pending or running.
    pub fn unfinished_deletes(&self) -> Result<u64> {
        Ok(self.shared.catalog.unfinished_tasks()?.len() as u64)
    }

    /// Catches up with the commits of tasks that are done, so that this process shows no row after saying it is gone.
    fn follow_tasks(&self, entries: &[ledger::Entry]) -> Result<()> {
        let done = entries.iter().filter(|entry| entry.task.state == TaskState::Done);
        let open = done.filter_map(|entry| self.shared.open_table(&entry.tenant, &entry.task.request.index_id));
        let open: std::collections::HashMap<_, _> = open.map(|table| (table.uuid, table)).collect();
        Ok(open.values().try_for_each(|table| self.shared.refresh(table))?)
    }
}
