//! Checking a file before its rows are copied. Damage that still decodes would get new checksums in the copy, and
//! the file that could show it would then be collected.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::collections::hash_map::Entry;

use needle::parts::FragmentPart;
use needle::store::Location;
use needle::{Error, Result};
use parking_lot::Mutex;

use super::Tenure;
use super::digest::Brief;
use crate::engine::committed::Committed;
use crate::engine::keys;

/// Watches over the files that one chore or task rewrites.
pub(super) struct Inputs<'a> {
    tenure: &'a Tenure<'a>,
    /// For each fragment that has been searched, its files' numbers by name.
    numbers: Mutex<HashMap<String, HashMap<String, u32>>>,
}

impl<'a> Inputs<'a> {
    pub fn new(tenure: &'a Tenure<'a>) -> Self {
        Inputs { tenure, numbers: Mutex::default() }
    }

    /// Fails once more work would be wasted.
    pub fn go_on(&self) -> Result<()> {
        self.tenure.go_on()
    }

    /// Fails as unreadable unless the pages of `file` have the checksums that the key index took.
    pub fn check(&self, file: &Brief) -> Result<()> {
        self.go_on()?;
        // The fragments that a long task began with may be deleted by now.
        let Tenure { shared, table, .. } = self.tenure;
        let latest = table.committed();
        match self.is_sound(&latest, file).inspect_err(|error| shared.readers.notice(table, &latest, error))? {
            true => Ok(()),
            false => Err(Error::unreadable(
                &file.path,
                "its pages fail their checksums, so it is not rewritten; restore it from a backup",
            )),
        }
    }

    /// A file is in no fragment if its table has no key, or has lost it. In that case no rewrite of it is committed.
    fn is_sound(&self, version: &Committed, file: &Brief) -> Result<bool> {
        let folder = keys::folder(&version.folder)?;
        // The latest first, since rewrites mostly take young files.
        let mut parts: Vec<_> = version.parts()?.iter().collect();
        parts.sort_by_key(|part| Reverse(part.created_at));
        for part in parts {
            if let Some(number) = self.number_in(&folder, part, keys::file_name(&file.path))? {
                let live = part.open(&folder, &self.tenure.shared.readers.blocks)?;
                return live.pages_match(number, &version.folder.join(&file.path)?);
            }
        }
        Ok(true)
    }

    fn number_in(&self, folder: &Location, part: &FragmentPart, name: &str) -> Result<Option<u32>> {
        let mut searched = self.numbers.lock();
        let numbers = match searched.entry(part.id.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                let live = part.open(folder, &self.tenure.shared.readers.blocks)?;
                let files = (0..part.descriptor.files).filter(|file| !part.dropped.contains(*file));
                let named = files.map(|file| Ok((keys::name_in(&live.fragment, file)?, file)));
                unknown.insert(named.collect::<Result<HashMap<_, _>>>()?)
            }
        };
        Ok(numbers.get(name).copied())
    }
}
