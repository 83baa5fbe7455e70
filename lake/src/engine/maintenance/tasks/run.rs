//! Running delete tasks.
//!
//! A task's end is written in the transaction that moves its table's pointer. So after a crash it is either done, with
//! its counts, or has changed nothing and runs again.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::Ordering::Relaxed;

use needle::{Error, Result};
use rayon::prelude::*;

use super::filter::Condition;
use super::ledger::{self, Entry};
use super::{DeleteTask, TaskState};
use crate::engine::Shared;
use crate::engine::catalog::Statement;
use crate::engine::committed::{Committed, SCRUB_DUE};
use crate::engine::maintenance::inputs::Inputs;
use crate::engine::maintenance::rewrite::{Extras, Rewrite};
use crate::engine::maintenance::{Tenure, agenda, contained};
use crate::engine::threads::{erasing_threads, gently};

impl Shared {
    /// Runs the tasks that are ready, each table's in their order. It passes over the tables that other threads have.
    pub(in crate::engine) fn run_tasks(&self, now_ms: i64) -> Result<()> {
        let (entries, mut seen, mut outcome) = (self.catalog.unfinished_tasks()?, HashSet::new(), Ok(()));
        for table in entries.iter().map(|entry| entry.task.table_uuid).filter(|table| seen.insert(*table)) {
            let Some(_held) = self.maintenance.running_tasks.take(table, false) else { continue };
            let tasks = entries.iter().filter(|entry| entry.task.table_uuid == table).take_while(|_| self.is_running());
            // The first that does not end holds up the rest.
            match tasks.map(|entry| self.run_task(entry, now_ms)).find(|ended| !matches!(ended, Ok(true))) {
                None | Some(Ok(_) | Err(Error::Stopped | Error::Conflict(_))) => {}
                Some(Err(error)) => outcome = outcome.and(Err(error)),
            }
        }
        outcome
    }

    /// Says whether the task has ended.
    fn run_task(&self, entry: &Entry, now_ms: i64) -> Result<bool> {
        let (task, id) = (&entry.task, entry.task.task_id);
        let Some(table) = self.latest_table(task.table_uuid)? else { return self.fail_for_its_table(entry) };
        let is_ready = self.catalog.barrier_passed(&id.to_string())?;
        if !is_ready && entry.claimant.is_some() {
            return Ok(false);
        }
        let Some(tenure) = Tenure::take(self, &table, true)? else { return Ok(false) };
        let mut claim = vec![ledger::claimed(id, self.holder())];
        claim.extend((is_ready && task.state == TaskState::Pending).then(|| ledger::running(id)));
        if !tenure.record(claim)? || !is_ready {
            return Ok(false);
        }
        self.refresh(&table)?;
        let reason = match contained(|| tenure.erase(task, &table.committed(), now_ms)) {
            Err(Error::BadQuery(reason)) => reason,
            Err(error @ (Error::Unreadable { .. } | Error::Stale(_))) => {
                tracing::error!("the delete task {id} failed: {error}");
                "a file of the table cannot be read; the daemon's log has the detail".into()
            }
            outcome => return outcome,
        };
        tenure.record(vec![ledger::failed(id, &reason)])
    }

    fn fail_for_its_table(&self, Entry { tenant, task, .. }: &Entry) -> Result<bool> {
        let (index, old) = (&task.request.index_id, task.table_uuid);
        let reason = match self.catalog.table_named(tenant, index)? {
            Some(new) => format!(
                "the index {index} was recreated: the task is for table {old}, and the index is now table {}; \
                 submit it again if it is meant for that",
                new.uuid
            ),
            None => format!("the index {index}, table {old}, was dropped"),
        };
        self.catalog.transact(vec![ledger::failed(task.task_id, &reason)])
    }
}

impl Tenure<'_> {
    /// Changes the ledger, unless the lease is lost or the task has ended.
    fn record(&self, changes: Vec<Statement>) -> Result<bool> {
        self.shared.catalog.transact([self.lease.fence()].into_iter().chain(changes).collect())
    }

    /// Removes the task's rows from `version`, and says whether that was committed.
    fn erase(&self, task: &DeleteTask, version: &Committed, now_ms: i64) -> Result<bool> {
        let shared = self.shared;
        let (threads, guard) = (erasing_threads(), Inputs::new(self));
        let rewrite = gently(threads, || {
            let condition = Condition::new(&shared.options, version, &task.request)?;
            let files = condition.candidates(&shared.readers.blocks);
            let files = files.inspect_err(|error| shared.readers.notice(self.table, &self.table.committed(), error))?;
            let rewrite = |file| {
                Rewrite::filtered(version, file, &guard, |name| condition.reads(name), |rows| condition.keeps(rows))
            };
            // A thread that waits for its columns takes other work, so only as many files as threads are on offer.
            let mut all = Rewrite::default();
            for files in files.chunks(threads) {
                let some: Vec<_> = files.par_iter().cloned().map(rewrite).collect::<Result<_>>()?;
                all = some.into_iter().fold(all, Rewrite::join);
            }
            Ok(all)
        })?;
        let (files, rows) = (rewrite.removed.len() as u64, rewrite.rows_lost());
        let done = ledger::done(task.task_id, files, rows);
        if rows == 0 {
            return self.record(vec![done]);
        }
        let summary = [
            ("needle.delete-task", task.task_id.to_string()),
            ("needle.files-rewritten", files.to_string()),
            ("needle.rows-deleted", rows.to_string()),
        ];
        let extras = Extras {
            summary: summary.into_iter().map(|(name, value)| (name.into(), value)).collect(),
            properties: HashMap::from([(SCRUB_DUE.into(), true.to_string())]),
            // The files of a killed commit may have the same rows.
            also: vec![done, agenda::search_by(task.table_uuid, shared.options.orphans_ripe(now_ms))],
        };
        let committed = self.commit(version, rewrite, extras)?;
        if committed {
            self.done().deleted_rows.fetch_add(rows, Relaxed);
        }
        Ok(committed)
    }
}
