//! Ranges of one version of a file.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use formats::file::Identity;

use super::local::LocalFile;
use super::object::Object;
use super::{block_on, wave};
use crate::{Control, Result};

/// What a stale-file error gives as the stored version when the caller named none.
pub(super) const UNKNOWN: Identity = Identity { size: 0, mtime_ns: None, etag: None };

/// An open file. Clones share its descriptor.
#[derive(Clone)]
pub struct Reader(pub(super) Source);

#[derive(Clone)]
pub(super) enum Source {
    Local(Arc<LocalFile>),
    Remote(Arc<RemoteFile>),
}

pub(super) struct RemoteFile {
    pub object: Object,
    pub expected: Option<Identity>,
}

impl Reader {
    /// Exactly the bytes of `range`. A file that has changed, or is too short, is [`crate::Error::Stale`].
    pub fn read(&self, range: Range<u64>) -> Result<Bytes> {
        match &self.0 {
            Source::Local(file) => file.read(range),
            Source::Remote(_) => Ok(read_wave(&[(self, range)], &Control::default())?.swap_remove(0)),
        }
    }

    /// The version being read: a local file's as it was when opened, an object's as the caller named it.
    pub fn identity(&self) -> Option<&Identity> {
        match &self.0 {
            Source::Local(file) => Some(&file.identity),
            Source::Remote(file) => file.expected.as_ref(),
        }
    }

    /// The descriptor, if the file is local.
    pub fn as_file(&self) -> Option<&std::fs::File> {
        match &self.0 {
            Source::Local(file) => Some(&file.file),
            Source::Remote(_) => None,
        }
    }
}

/// The bytes of every range, in order. Those on stores are requested all at once, within the bounds of `control`.
pub fn read_wave(requests: &[(&Reader, Range<u64>)], control: &Control) -> Result<Vec<Bytes>> {
    control.check()?;
    let mut replies = Vec::with_capacity(requests.len());
    let (mut positions, mut remote) = (Vec::new(), Vec::new());
    for (reader, range) in requests {
        replies.push(match &reader.0 {
            _ if range.is_empty() => Bytes::new(),
            Source::Local(file) => file.read(range.clone())?,
            Source::Remote(file) => {
                positions.push(replies.len());
                remote.push((file.clone(), range.clone()));
                Bytes::new()
            }
        });
    }
    if !remote.is_empty() {
        for (position, bytes) in positions.into_iter().zip(block_on(wave::fetch(remote, control.clone()))?) {
            replies[position] = bytes;
        }
    }
    Ok(replies)
}
