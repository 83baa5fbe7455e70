//! Looking after one table: choosing its next chore, and doing it.

use std::collections::HashMap;
use std::mem::{Discriminant, discriminant};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use iceberg::spec::ManifestFile;
use needle::parts::FragmentPart;
use needle::{Error, Result};
use rand::seq::SliceRandom;
use uuid::Uuid;

use super::agenda::NEVER;
use super::digest::Brief;
use super::inputs::Inputs;
use super::rewrite::{Extras, Rewrite};
use super::rows::times;
use super::tiers::{self, Merge};
use super::{Tenure, contained};
use crate::engine::commit::Change;
use crate::engine::committed::{Committed, SCRUB_DUE};
use crate::engine::layout::Staged;
use crate::engine::threads::{gently, half_the_cores};
use crate::engine::{Shared, millis, upkeep};

/// A day or a table is quiet after this many sweeps with no new file.
const QUIET_SWEEPS: i64 = 60;
const RETRY_SWEEPS: i64 = 12;
/// A table's turn ends after this many chores, or after the one that takes it past this time.
const TURN: (usize, Duration) = (16, Duration::from_secs(5));
/// Bounds on what a plan looks at, and on what one commit takes out.
const MOST_PLANNED: usize = 128 << 10;
const MOST_FILES: usize = 2048;
const MOST_BYTES: u64 = 512 << 20;

enum Chore {
    /// Remove the rows before `cutoff`, some of which these manifests have.
    Retain {
        cutoff: i64,
        manifests: Vec<ManifestFile>,
    },
    /// Write the fragments again that still know of removed files.
    Scrub,
    CollectOrphans,
    Compact(Vec<Merge>),
    MergeFragments(Vec<FragmentPart>),
    ExpireSnapshots,
}

enum Next {
    Do(Chore),
    RestUntil(i64),
}

impl Shared {
    /// Gives a turn to each table that has changed, or has something due at `now_ms`.
    pub(in crate::engine) fn tend_tables(&self, now_ms: i64) -> Result<()> {
        if !self.maintenance.has_swept.load(Relaxed) {
            self.catalog.wake_unexpired()?;
            self.maintenance.has_swept.store(true, Relaxed);
        }
        let (mut due, mut outcome) = (self.catalog.due_tables(now_ms)?, Ok(()));
        // Several compactors then seldom want the same table.
        due.shuffle(&mut rand::rng());
        for (uuid, orphans_ms) in due.into_iter().take_while(|_| self.is_running()) {
            match contained(|| self.tend(uuid, orphans_ms <= now_ms, now_ms)) {
                Ok(()) | Err(Error::Stopped | Error::Conflict(_)) => {}
                Err(error) => {
                    self.catalog.put_off(uuid, now_ms.saturating_add(self.options.sweeps(RETRY_SWEEPS)))?;
                    outcome = outcome.and(Err(error));
                }
            }
        }
        outcome
    }

    /// A chore that fails is left out for the rest of the turn, so that one bad file stops no erasure and no merge.
    fn tend(&self, uuid: Uuid, mut orphans_due: bool, now_ms: i64) -> Result<()> {
        let Some(table) = self.latest_table(uuid)? else { return self.catalog.strike_off(uuid) };
        let (mut tenure, started) = (None, Instant::now());
        let (mut failed, mut outcome) = (Vec::new(), Ok(()));
        for _ in (0..TURN.0).take_while(|_| started.elapsed() < TURN.1) {
            let version = table.committed();
            let next = self.next_chore(&version, orphans_due, &failed, now_ms);
            let chore = match next.inspect_err(|error| self.readers.notice(&table, &version, error))? {
                Next::Do(chore) => chore,
                Next::RestUntil(until_ms) => return outcome.and_then(|()| self.catalog.rest(&version.row, until_ms)),
            };
            if tenure.is_none() {
                tenure = Tenure::take(self, &table, false)?;
                // The last holder may have just done this very chore.
                self.refresh(&table)?;
                if tenure.is_some() && !Arc::ptr_eq(&version, &table.committed()) {
                    continue;
                }
            }
            let Some(tenure) = &tenure else { break };
            let kind = discriminant(&chore);
            let done = match chore {
                Chore::Retain { cutoff, manifests } => tenure.retain(&version, cutoff, &manifests),
                Chore::Scrub => tenure.scrub(&version),
                Chore::CollectOrphans => tenure.collect_orphans(now_ms).map(|()| orphans_due = false),
                Chore::Compact(merges) => tenure.compact(&version, merges),
                Chore::MergeFragments(parts) => tenure.merge_fragments(&version, parts),
                Chore::ExpireSnapshots => {
                    tenure.amend(&version, Staged::default(), |_| Ok(Some(Change::default()))).map(drop)
                }
            };
            match done {
                Ok(()) => {}
                Err(Error::Stopped | Error::Conflict(_) | Error::Catalog(_)) => return outcome.and(done),
                Err(_) => {
                    failed.push(kind);
                    outcome = outcome.and(done);
                }
            }
        }
        outcome
    }

    fn next_chore(
        &self,
        version: &Committed,
        orphans_due: bool,
        failed: &[Discriminant<Chore>],
        now_ms: i64,
    ) -> Result<Next> {
        let period = version.shape.config.retention.as_ref().map(|retention| retention.period_secs);
        let period_ms = period.map_or(NEVER, |seconds| millis(Duration::from_secs(seconds)));
        let cutoff = now_ms.saturating_sub(period_ms).saturating_mul(1000);
        let (mut mergeable, mut expired, mut rest_ms) = (Vec::new(), Vec::new(), NEVER);
        for manifest in version.manifests()? {
            let digest = self.maintenance.digests.of(version, manifest)?;
            mergeable.extend(digest.mergeable.iter().take(MOST_PLANNED - mergeable.len()).cloned());
            if period.is_some() {
                expired.extend((digest.expires <= cutoff).then(|| manifest.clone()));
                rest_ms = rest_ms.min((digest.expires / 1000 + 1).saturating_add(period_ms));
            }
        }
        let quiet = self.options.sweeps(QUIET_SWEEPS);
        let plan = tiers::plan(mergeable, now_ms.saturating_sub(quiet));
        // While rows come, whoever commits them merges the fragments.
        let fragments = upkeep::worth_merging(version.parts()?);
        let fragments_ms = if fragments.is_empty() { NEVER } else { version.updated_ms.saturating_add(quiet) };
        // Commits expire snapshots too. The slack spares a busy table commits that would do nothing else.
        let retention = millis(self.options.snapshot_retention);
        let expiry_ms = version.first_replaced_ms.map(|at| at.saturating_add(retention).saturating_add(retention / 10));
        let expiry_ms = expiry_ms.map_or(NEVER, |at| at.saturating_add(1));
        // Whatever erases comes first, so that no backlog of merges holds it up.
        let due = [
            (!expired.is_empty()).then_some(Chore::Retain { cutoff, manifests: expired }),
            version.scrub_due.then_some(Chore::Scrub),
            (expiry_ms <= now_ms.min(crate::engine::now_ms())).then_some(Chore::ExpireSnapshots),
            orphans_due.then_some(Chore::CollectOrphans),
            (!plan.merges.is_empty()).then_some(Chore::Compact(plan.merges)),
            (fragments_ms <= now_ms).then_some(Chore::MergeFragments(fragments)),
        ];
        let settle_ms = plan.unsettled_since.map_or(NEVER, |since| since.saturating_add(quiet));
        let rest = Next::RestUntil(rest_ms.min(settle_ms).min(fragments_ms).min(expiry_ms));
        Ok(due.into_iter().flatten().find(|chore| !failed.contains(&discriminant(chore))).map_or(rest, Next::Do))
    }
}

impl Tenure<'_> {
    /// A file that cannot be read fails this, but only after the other merges are committed.
    fn compact(&self, version: &Committed, merges: Vec<Merge>) -> Result<()> {
        let (guard, mut outcome) = (Inputs::new(self), Ok(()));
        let rewrite = gently(half_the_cores(), || {
            let (mut all, mut bytes) = (Rewrite::default(), 0);
            for merge in merges {
                bytes += merge.inputs.iter().map(|file| file.bytes).sum::<u64>();
                match Rewrite::merged(version, merge, &guard) {
                    Err(error @ (Error::Unreadable { .. } | Error::Stale(_))) => outcome = Err(error),
                    merged => all = all.join(merged?),
                }
                if all.removed.len().max(all.added.len()) >= MOST_FILES
                    || (bytes >= MOST_BYTES && !all.added.is_empty())
                {
                    break;
                }
            }
            Ok(all)
        })?;
        let rows = rewrite.rows_added();
        if rows > 0 && self.commit(version, rewrite, Extras::default())? {
            self.done().compactions.fetch_add(1, Relaxed);
            self.done().compacted_rows.fetch_add(rows, Relaxed);
        }
        outcome
    }

    /// Likewise, a file that cannot be read keeps no other file's rows.
    fn retain(&self, version: &Committed, cutoff: i64, manifests: &[ManifestFile]) -> Result<()> {
        let guard = Inputs::new(self);
        let keeps = |rows: &RecordBatch| Ok(times(rows.column(0)).iter().map(|time| Some(*time >= cutoff)).collect());
        let (mut rewrite, mut outcome) = (Rewrite::default(), Ok(()));
        for manifest in manifests {
            for file in Brief::all(version, manifest)?.into_iter().filter(|file| file.expires() <= cutoff) {
                if *file.times.end() < cutoff {
                    rewrite.removed.push(file);
                    continue;
                }
                match gently(half_the_cores(), || Rewrite::filtered(version, file, &guard, |_| false, keeps)) {
                    Err(error @ (Error::Unreadable { .. } | Error::Stale(_))) => outcome = Err(error),
                    filtered => rewrite = rewrite.join(filtered?),
                }
            }
            if rewrite.removed.len() >= MOST_FILES {
                break;
            }
        }
        let rows = rewrite.rows_lost();
        if !rewrite.removed.is_empty() && self.commit(version, rewrite, Extras::default())? {
            self.done().expired_rows.fetch_add(rows, Relaxed);
        }
        outcome
    }

    /// Writes some such fragments again, or records that there are none left.
    fn scrub(&self, version: &Committed) -> Result<()> {
        let stale = upkeep::with_dropped_files(version.parts()?);
        if !stale.is_empty() {
            return self.merge_fragments(version, stale);
        }
        let clean = |base: &Committed| {
            let properties = HashMap::from([(SCRUB_DUE.into(), false.to_string())]);
            Ok(upkeep::with_dropped_files(base.parts()?).is_empty().then(|| Change { properties, ..Change::default() }))
        };
        self.amend(version, Staged::default(), clean).map(drop)
    }

    fn merge_fragments(&self, version: &Committed, parts: Vec<FragmentPart>) -> Result<()> {
        let mut merged = self.shared.merge_parts(self.table, version, parts)?;
        let written = std::mem::take(&mut merged.staged);
        let change = |base: &Committed| {
            let parts = merged.put_in(base.parts()?);
            Ok(parts.map(|parts| Change { parts: Some(parts), ..Change::default() }))
        };
        self.amend(version, written, change).map(drop)
    }
}
