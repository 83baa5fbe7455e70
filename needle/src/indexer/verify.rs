//! Checking an index against itself and its data files.

use formats::fragment::RowGroupInfo;
use formats::pages::PageInfo;
use rayon::prelude::*;
use serde::Serialize;

use super::{FileProblem, Indexer, threads_for};
use crate::fragment::check_whole;
use crate::registry::{self, FragmentPart, Registry};
use crate::scan::ReadAhead;
use crate::source::{IndexedFile, LiveFragment};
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
    /// Checks every byte of the index, the identity of every data file, and the pages of those that have no ETag to
    /// vouch for them. It changes nothing.
    pub fn verify(&self, progress: &dyn Progress) -> Result<VerifyReport> {
        self.check(true, progress)
    }

    /// The same without reading data files, so it misses one that has changed but kept its size and time.
    pub fn verify_identities(&self, progress: &dyn Progress) -> Result<VerifyReport> {
        self.check(false, progress)
    }

    fn check(&self, read_pages: bool, progress: &dyn Progress) -> Result<VerifyReport> {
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
            note(&part.id, self.verify_fragment(part, &root, read_pages, progress))?;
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
        read_pages: bool,
        progress: &dyn Progress,
    ) -> Result<Vec<FileProblem>> {
        let live = part.open(&self.index, &self.blocks)?;
        check_whole(&live.fragment, std::io::sink())?;
        let check = |file: IndexedFile| {
            let outcome = check_file(&file, &root.join(&file.record.path)?, read_pages);
            progress.advance(1);
            match outcome {
                Err(stale @ Error::Stale(_)) => Ok(Some(FileProblem::new(&file.record.path, stale))),
                outcome => outcome.map(|()| None),
            }
        };
        let files = live.files()?;
        self.on_threads(threads_for(root), || {
            files.into_par_iter().filter_map(|file| check(file).transpose()).collect()
        })
    }
}

impl LiveFragment {
    /// Whether every page at `location` has the checksums of the fragment's file with this number.
    pub fn pages_match(&self, file: u32, location: &Location) -> Result<bool> {
        pages_match(&IndexedFile::load(&[(&*self.fragment, file)], true, &Default::default())?[0], location)
    }
}

/// Fails as stale unless the file at `location` is the one that was indexed.
fn check_file(file: &IndexedFile, location: &Location, read_pages: bool) -> Result<()> {
    let (stored, live) = (&file.record.identity, location.stat()?);
    let looks_the_same = live.as_ref().is_some_and(|live| stored.matches(live));
    let has_etag = stored.etag.is_some() && live.as_ref().is_some_and(|live| live.etag.is_some());
    if looks_the_same && (has_etag || !read_pages || pages_match(file, location)?) {
        return Ok(());
    }
    let (path, remote) = (location.to_string(), location.as_local().is_none());
    Err(StaleFile { path, remote, bad_checksum: looks_the_same, stored: stored.clone(), live }.into())
}

/// Whether every page has the checksums that were taken when it was indexed.
fn pages_match(file: &IndexedFile, location: &Location) -> Result<bool> {
    let IndexedFile { fragment, record, .. } = file;
    let data = ReadAhead::whole(location, &record.identity)?;
    for group in fragment.checked(RowGroupInfo::table(&file.follow(&record.row_groups)?))? {
        for pages in fragment.checked(RowGroupInfo::page_tables(&file.follow(group.columns())?))? {
            for page in fragment.checked(PageInfo::table(&file.follow(pages)?))? {
                let map = file.follow(page.map())?;
                let run = page.whole(&map);
                let range = run.stored_range();
                if !run.matches(&data.at(range.start, range.end - range.start)?) {
                    return Ok(false);
                }
            }
        }
    }
    Ok(true)
}
