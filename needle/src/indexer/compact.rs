//! Merging fragments, without reading data files.

use std::sync::Arc;

use rayon::prelude::*;
use serde::Serialize;

use super::Indexer;
use super::session::Session;
use crate::build::FragmentWriter;
use crate::fragment::{check_whole, downloaded};
use crate::registry::{FragmentPart, Registry};
use crate::{Progress, Result, Silent};

/// How many fragments of like size make a merge worth its writing.
const TIER: usize = 8;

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
            new.fragments.extend(self.on_threads(1, || self.write_merged(&old, &chosen, progress))?);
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

    fn write_merged(
        &self,
        old: &Registry,
        parts: &[&FragmentPart],
        progress: &dyn Progress,
    ) -> Result<Option<FragmentPart>> {
        let (mut first_inputs, mut inputs) = (Vec::new(), 0);
        for part in parts {
            first_inputs.push(inputs);
            inputs += part.descriptor.files;
        }
        progress.begin("Merging fragments", parts.len() as u64);
        let rows = parts.iter().map(|part| part.descriptor.rows).sum();
        let writer = FragmentWriter::new(&self.index, &old.table, inputs as usize, rows)?;
        parts.par_iter().zip(first_inputs).with_max_len(1).try_for_each(|(part, first_input)| {
            // Layouts are copied unread, so damage in one must not get a new checksum.
            let mut live = part.open(&self.index, &self.blocks)?;
            match live.fragment.bytes.is_remote() {
                true => live.fragment = Arc::new(downloaded(&live.fragment)?),
                false => check_whole(&live.fragment, std::io::sink())?,
            }
            writer.add_fragment(&live, first_input).inspect(|()| progress.advance(1))
        })?;
        writer.finish(progress)
    }
}

/// The fragments that are mostly dropped, and the smallest ones once there is a tier of them. A fragment joins a tier
/// only if the merge makes it at least half as large again, so each entry is rewritten a logarithmic number of times.
fn worth_merging(parts: &[FragmentPart]) -> Vec<usize> {
    let live_size =
        |part: &FragmentPart| part.descriptor.size / u64::from(part.descriptor.files.max(1)) * part.live_files();
    let mut by_size: Vec<(u64, usize)> = parts.iter().map(live_size).zip(0..).collect();
    by_size.sort_unstable();
    let smaller = |count: usize| by_size[..count - 1].iter().map(|(size, _)| size).sum::<u64>();
    let tier = (TIER..=by_size.len()).rfind(|count| by_size[count - 1].0 <= 2 * smaller(*count)).unwrap_or(0);
    let is_hollow = |number: usize| parts[number].dropped.len() > parts[number].live_files();
    by_size
        .iter()
        .enumerate()
        .filter(|(rank, (_, number))| *rank < tier || is_hollow(*number))
        .map(|(_, part)| part.1)
        .collect()
}
