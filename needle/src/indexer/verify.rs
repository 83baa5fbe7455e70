//! Checking an index against itself and its data files.

use rayon::prelude::*;
use serde::Serialize;

use super::{FileProblem, Indexer, threads_for};
use crate::fragment::check_whole;
use crate::registry::{self, FragmentPart, Registry};
use crate::source::IndexedFile;
use crate::store::Location;
use crate::{Error, Progress, Result, StaleFile};

/// What a check found.
#[derive(Clone, Debug, Serialize)]
pub struct VerifyReport {
    /// The data files in the index.
    pub files: u64,
    /// Its fragments.
    pub fragments: u64,
    /// Every data file that has changed or gone, and every damaged file of the index.
    pub problems: Vec<FileProblem>,
}

impl Indexer {
    /// Checks every byte of the index, and the identity of every data file. It changes nothing.
    pub fn verify(&self, progress: &dyn Progress) -> Result<VerifyReport> {
        let registry = Registry::read(&self.index)?;
        let root = self.stores.locate(&registry.root.location)?;
        progress.begin("Checking files", registry.file_count());
        let mut problems = Vec::new();
        let mut note = |id: &str, outcome: Result<Vec<FileProblem>>| {
            match outcome {
                Err(error @ Error::Damaged { .. }) => {
                    problems.push(FileProblem::new(&registry::part(&self.index, id)?.to_string(), error));
                }
                found => problems.extend(found?),
            }
            Ok::<_, Error>(())
        };
        for part in &registry.fragments {
            note(&part.id, self.verify_fragment(part, &root, progress))?;
        }
        if let Some(state) = &registry.state {
            note(&state.id, state.read(&self.index).map(|_| Vec::new()))?;
        }
        problems.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(VerifyReport { files: registry.file_count(), fragments: registry.fragments.len() as u64, problems })
    }

    fn verify_fragment(
        &self,
        part: &FragmentPart,
        root: &Location,
        progress: &dyn Progress,
    ) -> Result<Vec<FileProblem>> {
        let live = part.open(&self.index, &self.blocks)?;
        check_whole(&live.fragment, std::io::sink())?;
        let check = |IndexedFile { record, .. }: IndexedFile| {
            let location = root.join(&record.path)?;
            let live = location.stat()?;
            progress.advance(1);
            if live.as_ref().is_some_and(|live| record.identity.matches(live)) {
                return Ok(None);
            }
            let (path, remote) = (location.to_string(), location.as_local().is_none());
            let stale = StaleFile { path, remote, bad_checksum: false, stored: record.identity, live };
            Ok(Some(FileProblem::new(&record.path, stale.into())))
        };
        let files = live.files()?;
        self.on_threads(threads_for(root), || {
            files.into_par_iter().filter_map(|file| check(file).transpose()).collect()
        })
    }
}
