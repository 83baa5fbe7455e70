//! Fragments on their own, for an owner that publishes them itself, as a table does with each of its snapshots.
//!
//! A fragment is stored as `parts/<id>` under a folder that the caller names. It is durable when a call returns.

use std::sync::Arc;

use rayon::prelude::*;

use crate::build::{FileScan, FragmentWriter};
use crate::fragment::{BlockCache, check_whole, downloaded};
use crate::origin::ListedFile;
pub use crate::registry::FragmentPart;
use crate::store::Location;
use crate::table::Table;
use crate::{Progress, Result, Silent};

/// How many fragments of like size make a merge worth its writing.
const TIER: usize = 8;

/// Makes fragments of one table.
pub struct PartWriter<'a> {
    /// Where they go.
    pub folder: &'a Location,
    /// What they index.
    pub table: &'a Table,
    /// Entries past this many bytes go to a temporary file.
    pub memory: usize,
}

impl PartWriter<'_> {
    /// Indexes `files`, which are under `root` and have about `rows` rows. Without files there is no fragment.
    pub fn build(&self, root: &Location, files: &[ListedFile], rows: u64) -> Result<Option<FragmentPart>> {
        let writer = FragmentWriter::with_memory(self.folder, self.table, files.len(), rows, self.memory)?;
        let scan = FileScan { table: self.table, forgotten: &Default::default(), writer: &writer, progress: &Silent };
        files.par_iter().enumerate().with_max_len(1).try_for_each(|(input, file)| {
            scan.run(input as u32, &root.join(&file.path)?, file, &Default::default()).map(drop)
        })?;
        writer.finish(&Silent)
    }

    /// Joins the live files of `parts` into one fragment, unless they have none. No data file is read.
    pub fn merge(
        &self,
        parts: &[&FragmentPart],
        blocks: &BlockCache,
        progress: &dyn Progress,
    ) -> Result<Option<FragmentPart>> {
        let (mut first_inputs, mut inputs) = (Vec::new(), 0);
        for part in parts {
            first_inputs.push(inputs);
            inputs += part.descriptor.files;
        }
        progress.begin("Merging fragments", parts.len() as u64);
        let rows = parts.iter().map(|part| part.descriptor.rows).sum();
        let writer = FragmentWriter::with_memory(self.folder, self.table, inputs as usize, rows, self.memory)?;
        parts.par_iter().zip(first_inputs).with_max_len(1).try_for_each(|(part, first_input)| {
            // Layouts are copied unread, so damage in one must not get a new checksum.
            let mut live = part.open(self.folder, blocks)?;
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
pub fn worth_merging(parts: &[FragmentPart]) -> Vec<usize> {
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
