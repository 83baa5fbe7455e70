//! The step of a refresh that reads data files, and writes fragments for them.

use rayon::prelude::*;

use super::refresh::{Refresh, RefreshReport};
use super::survey::{DataFile, Tolerance};
use super::threads_for;
use crate::Result;
use crate::build::{FileScan, FragmentWriter};
use crate::origin::Listing;
use crate::registry::{FragmentPart, Registry};

/// A build of more rows makes several fragments, so that its memory stops growing.
const FRAGMENT_ROWS: u64 = 1 << 29;

impl Refresh<'_> {
    /// Indexes the `files` that are not current. One that fails, and whose older version is to stay, becomes current.
    pub fn add_files(
        &self,
        listing: &Listing,
        files: &mut [DataFile],
        new: &Registry,
        tolerance: Tolerance,
        report: &mut RefreshReport,
    ) -> Result<Vec<FragmentPart>> {
        let mut files: Vec<_> = files.iter_mut().filter(|file| !file.current).collect();
        let (mut added, mut rest) = (Vec::new(), &mut files[..]);
        while !rest.is_empty() {
            let mut rows = 0;
            let fits =
                |file: &&&mut DataFile| (rows < FRAGMENT_ROWS).then(|| rows = file.rows.saturating_add(rows)).is_some();
            let count = rest.iter().take_while(fits).count();
            let (files, later) = rest.split_at_mut(count);
            added.extend(self.build_fragment(listing, files, new, tolerance, report)?);
            rest = later;
        }
        self.indexer.checked.lock().extend(added.iter().map(|part| part.id.clone()));
        Ok(added)
    }

    fn build_fragment(
        &self,
        listing: &Listing,
        files: &mut [&mut DataFile],
        new: &Registry,
        tolerance: Tolerance,
        report: &mut RefreshReport,
    ) -> Result<Option<FragmentPart>> {
        /// A large file on a store is read in large pieces, which take memory.
        const REMOTE_MEMORY: u64 = 512 << 20;
        let sizes = files.iter().map(|file| file.listed.identity.size);
        self.progress.begin_bytes("Indexing", sizes.clone().sum());
        let largest = sizes.max().unwrap_or(0).clamp(1, 64 << 20);
        let threads = threads_for(&listing.root).min((REMOTE_MEMORY / largest) as usize);
        let rows = files.iter().map(|file| file.rows).fold(0, u64::saturating_add);
        let writer = FragmentWriter::new(&self.indexer.index, &new.table, files.len(), rows)?;
        let scan = FileScan { table: &new.table, forgotten: &new.forgotten, writer: &writer, progress: self.progress };
        let scan_one = |(input, file): (usize, &&mut DataFile)| {
            let (location, deleted) = (listing.root.join(&file.listed.path)?, self.origin.deleted_rows(file.listed)?);
            match scan.run(input as u32, &location, file.listed, &deleted) {
                Ok(scanned) => Ok(Ok(scanned)),
                Err(error) => tolerance.excuse(file.listed, error).map(Err),
            }
        };
        let scan_all = || files.par_iter().enumerate().with_max_len(1).map(scan_one).collect::<Result<Vec<_>>>();
        for (outcome, file) in self.indexer.on_threads(threads, scan_all)?.into_iter().zip(files) {
            match outcome {
                Ok(scanned) => {
                    report.files_added += 1;
                    report.rows_indexed += scanned.rows;
                    report.null_keys += scanned.null_keys;
                }
                Err(problem) => {
                    report.unreadable.push(problem);
                    file.current = tolerance.keep_older;
                }
            }
        }
        self.indexer.on_threads(1, || writer.finish(self.progress))
    }
}
