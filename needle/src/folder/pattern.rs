//! Globs: `*`, `?`, `[a-z]` and `{a,b}` within a name, `**` across folders.

use globset::{Glob, GlobBuilder, GlobMatcher, GlobSet};

use crate::store::Location;
use crate::{Error, Result};

/// Chooses among the paths below a root. A folder that matches brings all that it holds.
#[derive(Default)]
pub(super) struct Pattern {
    /// `None` matches everything.
    paths: Option<GlobSet>,
    /// What the names at the first few depths must match, which keeps a walk out of other folders.
    levels: Vec<GlobMatcher>,
}

impl Pattern {
    /// The folder above the first pattern in `data`, and the rest. A name that exists as written is no pattern.
    pub fn split(data: &Location) -> Result<(Location, Pattern)> {
        let folders: Vec<Location> = std::iter::successors(Some(data.clone()), Location::parent).collect();
        for pair in folders.windows(2).rev() {
            let (child, root) = (&pair[0], &pair[1]);
            if child.name().contains(['*', '?', '[', '{']) && !exists(child)? {
                let glob = data.relative_to(root).unwrap_or_default();
                let invalid = |error| Error::Settings(format!("{data} does not exist and is no valid glob: {error}"));
                return Ok((root.clone(), Pattern::new(glob).map_err(invalid)?));
            }
        }
        Ok((data.clone(), Pattern::default()))
    }

    fn new(text: &str) -> Result<Self, globset::Error> {
        let glob = |text: &str| -> Result<Glob, _> { GlobBuilder::new(text).literal_separator(true).build() };
        let paths = GlobSet::builder().add(glob(text)?).add(glob(&format!("{text}/**"))?).build()?;
        let levels = text.split('/').take_while(|part| !part.contains("**")).map_while(|part| glob(part).ok());
        Ok(Pattern { paths: Some(paths), levels: levels.map(|glob| glob.compile_matcher()).collect() })
    }

    pub fn is_everything(&self) -> bool {
        self.paths.is_none()
    }

    pub fn matches(&self, path: &str) -> bool {
        self.paths.as_ref().is_none_or(|paths| paths.is_match(path))
    }

    /// Whether an entry `depth` folders below the root may match, or hold what does.
    pub fn admits(&self, depth: usize, name: &str) -> bool {
        self.levels.get(depth).is_none_or(|level| level.is_match(name))
    }
}

fn exists(location: &Location) -> Result<bool> {
    match location.as_local() {
        Some(path) => Ok(path.exists()),
        None if location.name().contains('*') => Ok(false),
        None => Ok(location.stat()?.is_some() || !location.sample()?.is_empty()),
    }
}
