//! The folder that a copy is written to.
//!
//! Stores cannot publish several files at once. So the first file written is a marker that is named like Parquet but
//! is not, and it is deleted last: until then, readers fail on the folder instead of missing rows.

use std::fs::File;
use std::path::PathBuf;

use parking_lot::Mutex;

use crate::origin::Listing;
use crate::store::Location;
use crate::{Error, Result};

pub(super) const MARKER: &str = "needle-optimize-unfinished.parquet";
const MARKER_TEXT: &str =
    "`needle optimize` has not finished this copy. Unless it is still running, delete this folder.\n";

/// A copy in progress. Dropped before [`Output::finish`], it deletes what it wrote.
pub(super) struct Output {
    folder: Location,
    /// The marker, then the parts.
    written: Mutex<Vec<Location>>,
}

impl Output {
    /// Refuses a folder that is inside the source, around it, or not empty.
    pub fn check(out: &Location, data: &Location, listing: &Listing) -> Result<()> {
        let is_one_file = matches!(&listing.files[..], [file] if data.relative_to(&listing.root) == Some(&file.path));
        let source = if is_one_file { data } else { &listing.root };
        let refuse = |problem: String| Err(Error::Settings(format!("cannot write the copy to {out}: {problem}")));
        if holds(source, out) || holds(out, source) {
            return refuse(format!("it overlaps the source, {source}; choose a folder apart from it"));
        }
        let names = out.sample()?;
        if names.iter().any(|name| name == MARKER) {
            return refuse("it holds an unfinished copy; unless that run is still going, delete the folder".into());
        }
        // A fresh volume has `lost+found`.
        if names.iter().any(|name| !matches!(name.as_str(), "" | "lost+found")) || out.stat()?.is_some() {
            return refuse("it is not an empty folder; choose a new one".into());
        }
        Ok(())
    }

    pub fn begin(folder: &Location) -> Result<Self> {
        let marker = folder.join(MARKER)?;
        marker.put_if(MARKER_TEXT.into(), None).map_err(|error| match error {
            Error::Conflict(_) => Error::Settings(format!("another run is writing a copy to {folder}")),
            other => other,
        })?;
        Ok(Output { folder: folder.clone(), written: Mutex::new(vec![marker]) })
    }

    /// Publishes what `fill` writes as one of `count` parts, and returns its size. Names sort as numbers do.
    pub fn write_part(
        &self,
        number: usize,
        count: usize,
        fill: impl FnOnce(&Location, &File) -> Result<()>,
    ) -> Result<u64> {
        let width = count.to_string().len().max(5);
        let part = self.folder.join(&format!("part-{number:0width$}.parquet"))?;
        let file = part.temp_file()?;
        fill(&part, file.as_file())?;
        let size = file.as_file().metadata().map_err(|error| Error::io(&part, error))?.len();
        // An upload that reports failure may still have landed.
        self.written.lock().push(part.clone());
        part.put_file(file)?;
        Ok(size)
    }

    pub fn finish(mut self) -> Result<()> {
        // If this fails, the parts stay: the marker may be gone, and then a copy that lacked some would look whole.
        self.written.get_mut().clear();
        self.folder.join(MARKER)?.delete()
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        // The marker goes last, and stays if a part does.
        let written = self.written.get_mut();
        if let Err(error) = written.iter().rev().try_for_each(Location::delete) {
            tracing::warn!("an unfinished copy is left in {}: {error}", self.folder);
        }
    }
}

/// Whether `inner` is `outer` or lies under it, by name or through symbolic links.
fn holds(outer: &Location, inner: &Location) -> bool {
    let real = |location: &Location| -> Option<PathBuf> {
        let path = location.as_local()?;
        path.ancestors().find_map(|known| Some(known.canonicalize().ok()?.join(path.strip_prefix(known).ok()?)))
    };
    inner.relative_to(outer).is_some()
        || real(inner).zip(real(outer)).is_some_and(|(inner, outer)| inner.starts_with(outer))
}
