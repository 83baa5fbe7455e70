//! Committing to a table that other processes commit to as well.
//!
//! The catalog's compare-and-swap keeps commits safe, but favours the last winner, who has nothing to read. So a loser
//! joins a queue in the catalog, and everyone who finds a queue joins it. The queue gives only fairness: a ticket that
//! lapses costs a lost race at worst.

use std::sync::Arc;
use std::time::{Duration, Instant};

use needle::{Error, Result};
use uuid::Uuid;

use super::catalog::Statement;
use super::commit::{Change, Committer};
use super::committed::Committed;
use super::layout::{Staged, unique_name};
use super::table::Table;
use super::{Shared, millis};

const MOST_TRIES: usize = 20;
/// How long a process that has died in the queue can hold it up, unless leases are shorter.
const TICKET_LIFE: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

/// A place in a table's queue, which is given up when this is dropped.
struct Ticket<'a> {
    shared: &'a Shared,
    table: Uuid,
    id: String,
    /// Whether a commit has taken it out of the queue.
    spent: bool,
}

impl Shared {
    /// Commits what `change` makes of the table's current version, and asks it again after each lost race.
    ///
    /// `written` are files that every try uses, made since the version `begun`. Gives false if `change` gave nothing.
    /// Fails with [`Error::Conflict`] if the table is gone, if orphans have been collected since `begun`, or if one of
    /// the change's required statements fails.
    pub(super) fn commit_in_turn(
        &self,
        table: &Table,
        begun: &Committed,
        written: Staged,
        mut change: impl FnMut(&Arc<Committed>) -> Result<Option<Change>>,
    ) -> Result<bool> {
        let (_in_process, mut ticket) = (table.turn.lock(), None);
        for tries in 0..MOST_TRIES {
            if self.shares_catalog() {
                if tries > 0 || self.first_in_queue(table.uuid)?.is_some() {
                    let new = || Ticket { shared: self, table: table.uuid, id: unique_name(), spent: false };
                    ticket.get_or_insert_with(new).wait()?;
                }
                self.refresh(table)?;
            }
            let committer = Committer::begin(self, table)?;
            let base = committer.base.clone();
            // A collection may have taken the written files for orphans.
            if table.is_dropped() || base.collections != begun.collections {
                break;
            }
            let Some(mut change) = change(&base)? else { return Ok(false) };
            change.also.extend(ticket.as_ref().map(Ticket::leave));
            match committer.commit(change) {
                Err(Error::Conflict(_)) if !Arc::ptr_eq(&base, &table.committed()) => {}
                // With no answer from the catalog, it may have landed.
                outcome @ (Ok(()) | Err(Error::Catalog(_))) => {
                    written.keep();
                    ticket.iter_mut().for_each(|ticket| ticket.spent = outcome.is_ok());
                    return outcome.map(|()| true);
                }
                Err(error) => return Err(error),
            }
        }
        Err(Error::Conflict(table.committed().folder.to_string()))
    }

    fn first_in_queue(&self, table: Uuid) -> Result<Option<String>> {
        const FIRST: &str = "SELECT ticket FROM needle_turns WHERE table_uuid = $1 AND expires_ms > $now \
                             ORDER BY since_ms, ticket LIMIT 1";
        Ok(self.catalog.select(Statement::new(FIRST).bind(table))?.pop().map(|(ticket,)| ticket))
    }
}

impl Ticket<'_> {
    /// Joins the queue if need be, and waits until it is first.
    fn wait(&self) -> Result<()> {
        const JOIN: &str = "INSERT INTO needle_turns VALUES ($1, $2, $now, $now + $3) \
                            ON CONFLICT (table_uuid, ticket) DO UPDATE SET expires_ms = excluded.expires_ms";
        let (life, mut pause) = (TICKET_LIFE.min(self.shared.options.lease), FIRST_PAUSE);
        let mut renew_at = Instant::now();
        loop {
            if Instant::now() >= renew_at {
                self.shared.catalog.change(Statement::new(JOIN).bind(self.table).bind(&self.id).bind(millis(life)))?;
                renew_at = Instant::now() + life / 4;
            }
            if self.shared.first_in_queue(self.table)?.is_none_or(|first| first == self.id) {
                return Ok(());
            }
            if !self.shared.schedule.sleep(pause) {
                return Err(Error::Stopped);
            }
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    /// Takes it out of the queue, with those that have lapsed.
    fn leave(&self) -> Statement {
        const LEAVE: &str = "DELETE FROM needle_turns WHERE table_uuid = $1 AND (ticket = $2 OR expires_ms <= $now)";
        Statement::new(LEAVE).bind(self.table).bind(&self.id)
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        if !self.spent {
            // Otherwise it lapses.
            let _ = self.shared.catalog.change(self.leave());
        }
    }
}
