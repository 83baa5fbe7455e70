//! Delete tasks in the catalog. A task that has ended never changes.

use needle::{Error, Result};
use uuid::Uuid;

use super::{DeleteTask, time_at};
use crate::engine::catalog::{Catalog, Statement};
use crate::engine::{Tenant, registry};

const UNFINISHED: &str = "state IN ('pending', 'running')";

pub(super) struct Entry {
    pub tenant: Tenant,
    pub task: DeleteTask,
    pub claimant: Option<String>,
    pub claimed_ms: Option<i64>,
}

type Text = Option<String>;
type Number = Option<i64>;
type Row = (String, String, String, String, i64, String, Number, Number, Text, Text, Number);

fn select(condition: &str) -> Statement {
    Statement::new(format!(
        "SELECT task_id, tenant, table_uuid, request, created_ms, state, files_rewritten, rows_deleted, error, \
         claimant, claimed_ms FROM needle_delete_tasks WHERE {condition} ORDER BY created_ms, task_id"
    ))
}

fn entry(row: Row) -> Option<Entry> {
    let (id, tenant, table, request, created_ms, state, files_rewritten, rows_deleted, error, claimant, claimed_ms) =
        row;
    let task = DeleteTask {
        task_id: id.parse().ok()?,
        request: serde_json::from_str(&request).ok()?,
        table_uuid: table.parse().ok()?,
        created_at: time_at(created_ms),
        state: serde_json::from_value(state.into()).ok()?,
        files_rewritten,
        rows_deleted,
        error,
        claim: None,
    };
    Some(Entry { tenant: Tenant(tenant.into()), task, claimant, claimed_ms })
}

/// Sets columns of the task `$1`. Its transaction is refused if the task has ended.
fn update(task: Uuid, columns: &str) -> Statement {
    Statement::new(format!("UPDATE needle_delete_tasks SET {columns} WHERE task_id = $1 AND {UNFINISHED}"))
        .bind(task)
        .required()
}

pub(super) fn claimed(task: Uuid, claimant: String) -> Statement {
    update(task, "claimant = $2, claimed_ms = $now").bind(claimant)
}

pub(super) fn running(task: Uuid) -> Statement {
    update(task, "state = 'running'")
}

pub(super) fn done(task: Uuid, files: u64, rows: u64) -> Statement {
    let done = update(task, "state = 'done', files_rewritten = $2, rows_deleted = $3, ended_ms = $now");
    done.bind(files as i64).bind(rows as i64)
}

pub(super) fn failed(task: Uuid, error: &str) -> Statement {
    // Postgres has no NUL in text.
    update(task, "state = 'failed', error = $2, ended_ms = $now").bind(error.replace('\0', "\\0"))
}

impl Catalog {
    pub(super) fn add_task(&self, tenant: &Tenant, task: &DeleteTask) -> Result<()> {
        let insert = "INSERT INTO needle_delete_tasks (task_id, tenant, index_id, table_uuid, request, created_ms, state) \
                      VALUES ($1, $2, $3, $4, $5, $6, 'pending')";
        let insert = Statement::new(insert).bind(task.task_id).bind(tenant.to_string()).bind(&task.request.index_id);
        let insert = insert.bind(task.table_uuid).bind(serde_json::json!(task.request).to_string());
        let barrier = registry::barrier(&task.task_id.to_string(), task.table_uuid);
        self.transact(vec![insert.bind(task.created_at.timestamp_millis()), barrier]).map(drop)
    }

    pub(super) fn task(&self, tenant: &Tenant, id: Uuid) -> Result<Option<Entry>> {
        Ok(self.entries(select("tenant = $1 AND task_id = $2").bind(tenant.to_string()).bind(id))?.pop())
    }

    pub(super) fn tasks_of(&self, tenant: &Tenant, index: Option<&str>) -> Result<Vec<Entry>> {
        self.entries(match index {
            Some(index) => select("tenant = $1 AND index_id = $2").bind(tenant.to_string()).bind(index),
            None => select("tenant = $1").bind(tenant.to_string()),
        })
    }

    pub(super) fn unfinished_tasks(&self) -> Result<Vec<Entry>> {
        self.entries(select(UNFINISHED))
    }

    /// How many tasks removed rows more than `age_ms` ago, and when the last did. Operators may delete old tasks, so
    /// the count alone can stay the same.
    pub(in crate::engine::maintenance) fn erasures(&self, age_ms: i64) -> Result<(i64, i64)> {
        let count = "SELECT count(*), COALESCE(max(ended_ms), 0) FROM needle_delete_tasks \
                     WHERE state = 'done' AND rows_deleted > 0 AND ended_ms <= $now - $1";
        Ok(self.select::<(i64, i64)>(Statement::new(count).bind(age_ms))?.pop().unwrap_or_default())
    }

    fn entries(&self, select: Statement) -> Result<Vec<Entry>> {
        let undecodable = || Error::unreadable("a delete task in the catalog", "it cannot be decoded");
        self.select::<Row>(select)?.into_iter().map(|row| entry(row).ok_or_else(undecodable)).collect()
    }
}
