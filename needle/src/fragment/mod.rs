//! A fragment's bytes, wherever they are: mapped from a disk, fetched in blocks from a store, or all in memory.

mod blocks;
mod mapped;

use std::io::Write;
use std::ops::Range;

use bytes::Bytes;
use formats::fragment::{Descriptor, FragmentReader, HEADER, ReadAt};
use formats::wire::{Checksummer, Damage};

pub use self::blocks::BlockCache;
pub(crate) use self::blocks::Prefetch;
use self::blocks::RemoteBlocks;
use self::mapped::Mapped;
use crate::store::Location;
use crate::{Error, Result};

/// How much of a fragment is read at once when all of it is.
const PIECE: u64 = 8 << 20;

/// An open fragment.
pub type Fragment = FragmentReader<FragmentBytes>;

/// The bytes of a [`Fragment`].
#[derive(Debug)]
pub struct FragmentBytes {
    location: Location,
    backing: Backing,
}

#[derive(Debug)]
enum Backing {
    Mapped(Mapped),
    Remote(RemoteBlocks),
    Resident(Bytes),
}

impl FragmentBytes {
    /// Opens the fragment at `location`. This costs the same at any size, and makes no request to a store.
    pub fn open(location: Location, descriptor: Descriptor, cache: &BlockCache) -> Result<Fragment> {
        let reader = location.open(None).map_err(as_damage)?;
        let backing = match reader.as_file() {
            Some(file) => Backing::Mapped(Mapped::new(file).map_err(|error| Error::io(&location, error))?),
            None => Backing::Remote(RemoteBlocks::new(reader, &descriptor, cache.clone())),
        };
        let bytes = FragmentBytes { location, backing };
        if matches!(&bytes.backing, Backing::Mapped(map) if map.len() != descriptor.size) {
            return Err(bytes.damaged(Damage("it has the wrong length")));
        }
        Ok(Fragment { bytes, descriptor })
    }

    pub(crate) fn is_remote(&self) -> bool {
        matches!(self.backing, Backing::Remote(_))
    }

    /// Gives `range` to `each`, in pieces, past any cache.
    pub(crate) fn stream(&self, range: Range<u64>, mut each: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        // Local pieces are small enough to stay in the processor's cache.
        let piece = if self.is_remote() { PIECE } else { 128 << 10 };
        range.clone().step_by(piece as usize).map(|start| start..range.end.min(start + piece)).try_for_each(|piece| {
            each(&match &self.backing {
                Backing::Remote(blocks) => blocks.reader.read(piece).map_err(as_damage)?,
                _ => self.read_at(piece)?,
            })
        })
    }
}

impl ReadAt for FragmentBytes {
    type Error = Error;

    fn read_at(&self, range: Range<u64>) -> Result<Bytes> {
        let within = range.start as usize..range.end as usize;
        match &self.backing {
            Backing::Mapped(map) => map.copy(within).map(Bytes::from),
            Backing::Resident(bytes) => bytes.get(within).map(|part| bytes.slice_ref(part)),
            Backing::Remote(blocks) => Some(blocks.read(range).map_err(as_damage)?),
        }
        .ok_or_else(|| self.damaged(Damage("it is cut short")))
    }

    fn damaged(&self, damage: Damage) -> Error {
        if let Backing::Remote(blocks) = &self.backing {
            // The bytes may have been spoiled on their way here.
            blocks.evict();
        }
        Error::damaged(&self.location, damage)
    }
}

/// A missing or short file of the index is damage, not stale data.
fn as_damage(error: Error) -> Error {
    match error {
        Error::Stale(stale) => Error::damaged(stale.path, "it is missing or cut short"),
        error => error,
    }
}

/// Checks every byte of `fragment`, and writes them to `copy`.
pub(crate) fn check_whole(fragment: &Fragment, mut copy: impl Write) -> Result<()> {
    let (mut sum, mut header) = (Checksummer::default(), None);
    fragment.bytes.stream(0..fragment.descriptor.size, |piece| {
        header.get_or_insert(piece.starts_with(&HEADER));
        sum.add(piece);
        copy.write_all(piece).map_err(|error| Error::io(&fragment.bytes.location, error))
    })?;
    let whole = header == Some(true) && sum.finish() == fragment.descriptor.checksum;
    fragment.checked(whole.then_some(()).ok_or(Damage("it fails its checksum")))
}

/// A checked copy of `fragment` in memory.
pub(crate) fn resident(fragment: &Fragment) -> Result<Fragment> {
    let mut bytes = Vec::with_capacity(fragment.descriptor.size as usize);
    check_whole(fragment, &mut bytes)?;
    Ok(with_backing(fragment, Backing::Resident(bytes.into())))
}

/// A checked copy of `fragment` in a temporary file, for reading all of one that is on a store.
pub(crate) fn downloaded(fragment: &Fragment) -> Result<Fragment> {
    let failed = |error| Error::io(std::env::temp_dir().display(), error);
    let file = tempfile::tempfile().map_err(failed)?;
    check_whole(fragment, &file)?;
    Ok(with_backing(fragment, Backing::Mapped(Mapped::new(&file).map_err(failed)?)))
}

fn with_backing(fragment: &Fragment, backing: Backing) -> Fragment {
    let bytes = FragmentBytes { location: fragment.bytes.location.clone(), backing };
    Fragment { bytes, descriptor: fragment.descriptor.clone() }
}
