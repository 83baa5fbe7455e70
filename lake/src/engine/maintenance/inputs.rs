//! Checking a file before its rows are copied. Damage that still decodes would get new checksums in the copy, and
//! the file that could show it would then be collected.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::collections::hash_map::Entry;

use formats::wire::Checksummer;
use needle::parts::FragmentPart;
use needle::store::Location;
use needle::{Error, Result};
use parking_lot::Mutex;

use super::Tenure;
use super::digest::Brief;
use super::rows::identity;
use crate::engine::committed::Committed;
use crate::engine::data_name::DataName;
use crate::engine::keys;

const PIECE_BYTES: u64 = 8 << 20;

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

    /// Fails as unreadable unless `file` has the checksums that were taken when it was written.
    pub fn check(&self, file: &Brief) -> Result<()> {
        self.go_on()?;
        // The fragments that a long task began with may be deleted by now.
        let Tenure { shared, table, .. } = self.tenure;
        let latest = table.committed();
        let is_sound = match DataName::of(&file.path).checksum {
            Some(checksum) => self.checksum(&latest, file)? == checksum,
            None => {
                self.pages_match(&latest, file).inspect_err(|error| shared.readers.notice(table, &latest, error))?
            }
        };
        let damaged = || {
            Error::unreadable(&file.path, "it fails its checksums, so it is not rewritten; restore it from a backup")
        };
        is_sound.then_some(()).ok_or_else(damaged)
    }

    fn checksum(&self, version: &Committed, file: &Brief) -> Result<u64> {
        let (reader, mut sum) = (version.folder.join(&file.path)?.open(Some(&identity(file)))?, Checksummer::default());
        for start in (0..file.bytes).step_by(PIECE_BYTES as usize) {
            self.go_on()?;
            sum.add(&reader.read(start..file.bytes.min(start + PIECE_BYTES))?);
        }
        Ok(sum.finish())
    }

    /// Checks a file of version 0.2 or earlier against the key index. It is in no fragment if its table has no key, or
    /// has lost it. In that case no rewrite of it is committed.
    fn pages_match(&self, version: &Committed, file: &Brief) -> Result<bool> {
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
