//! Making sure, before a write is acknowledged, that no other process has dropped its table.
//!
//! One thread asks the catalog for all who wait, as one fsync serves them all. A write is only ever answered by a
//! question that was put after it arrived. While the catalog gives no answer, writes do not wait for one.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, Sender};
use std::time::Duration;

use tokio::sync::oneshot;

use super::Shared;
use super::table::Table;

const PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Rechecks {
    /// `None` stops the thread.
    questions: Sender<Option<Question>>,
    /// Whether the question under way has outlasted a write's patience.
    overdue: AtomicBool,
}

pub(super) struct Question {
    tables: Vec<Arc<Table>>,
    answered: oneshot::Sender<()>,
}

impl Rechecks {
    pub fn new(questions: Sender<Option<Question>>) -> Self {
        Rechecks { questions, overdue: AtomicBool::new(false) }
    }

    pub fn stop(&self) {
        // There is no thread if nobody listens.
        let _ = self.questions.send(None);
    }
}

impl Shared {
    /// Closes those of `tables` that another process has dropped.
    pub(super) async fn recheck(&self, tables: &[Arc<Table>]) {
        let Rechecks { questions, overdue } = &self.rechecks;
        if self.shares_catalog() && !self.catalog.is_down() {
            let (answered, answer) = oneshot::channel();
            // It is put even if it is not waited for, so that an answer comes to end the delay.
            let asked = questions.send(Some(Question { tables: tables.into(), answered })).is_ok();
            if asked && !overdue.load(Relaxed) && tokio::time::timeout(PATIENCE, answer).await.is_err() {
                overdue.store(true, Relaxed);
            }
        }
    }

    /// The work of the thread that asks.
    pub(super) fn recheck_until_stopped(&self, questions: Receiver<Option<Question>>) {
        while let Some(group) = questions.recv().ok().and_then(|first| group(first, &questions)) {
            let tables: HashMap<_, _> =
                group.iter().flat_map(|question| &question.tables).map(|table| (table.uuid, table)).collect();
            let ask = || self.catalog.metadata_locations(tables.keys().copied());
            // One failure may be no more than a connection that the server has closed.
            let current = ask().or_else(|_| ask());
            if let Ok(current) = &current {
                tables.values().filter(|table| !current.contains_key(&table.uuid)).for_each(|table| self.forget(table));
            }
            self.rechecks.overdue.store(false, Relaxed);
            group.into_iter().for_each(|question| _ = question.answered.send(()));
        }
    }
}

fn group(first: Option<Question>, rest: &Receiver<Option<Question>>) -> Option<Vec<Question>> {
    std::iter::once(first).chain(rest.try_iter()).collect()
}
