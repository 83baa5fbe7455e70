//! Merging fragments, without reading data files.

use serde::Serialize;

use super::Indexer;
use super::session::Session;
use crate::build::SPILL_MEMORY;
use crate::parts::{FragmentPart, PartWriter, worth_merging};
use crate::{Progress, Result, Silent};

/// What a compaction did.
#[derive(Clone, Debug, Serialize)]
pub struct CompactReport {
    /// How many fragments there were.
    pub fragments_before: u64,
    /// How many there are.
    pub fragments_after: u64,
    /// Their size.
    pub index_bytes: u64,
    /// The index's own files that were deleted, since nothing has named them for an hour.
    pub files_deleted: u64,
}

impl Indexer {
    /// Merges all fragments into one, and deletes what nothing has named for an hour.
    pub fn compact(&self, progress: &dyn Progress) -> Result<CompactReport> {
        self.merge(progress, |parts| match parts {
            [only] if only.dropped.is_empty() => Vec::new(),
            all => (0..all.len()).collect(),
        })
    }

    /// The same, but merges only where that pays, so that it can follow every refresh.
    pub fn tidy(&self) -> Result<CompactReport> {
        self.merge(&Silent, worth_merging)
    }

    fn merge(&self, progress: &dyn Progress, choose: fn(&[FragmentPart]) -> Vec<usize>) -> Result<CompactReport> {
        let (session, old) = Session::existing(&self.index)?;
        let chosen: Vec<&FragmentPart> =
            choose(&old.fragments).into_iter().map(|number| &old.fragments[number]).collect();
        let mut new = old.clone();
        if !chosen.is_empty() {
            new.fragments.retain(|part| !chosen.iter().any(|merged| merged.id == part.id));
            let writer = PartWriter { folder: &self.index, table: &old.table, memory: SPILL_MEMORY };
            new.fragments.extend(self.on_threads(1, || writer.merge(&chosen, &self.blocks, progress))?);
        }
        let (fragments_before, fragments_after) = (old.fragments.len() as u64, new.fragments.len() as u64);
        let index_bytes = new.index_bytes();
        Ok(CompactReport {
            fragments_before,
            fragments_after,
            index_bytes,
            files_deleted: session.publish(Some(&old), new)?,
        })
    }
}
