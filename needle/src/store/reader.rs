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

/// Requests that hold all of `ranges`, in order. Neighbours within `max_gap` share one, up to `max_len` bytes.
pub fn merge_ranges(mut ranges: Vec<Range<u64>>, max_gap: u64, max_len: u64) -> Vec<Range<u64>> {
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, last| {
        let near = next.start <= last.end + max_gap && next.end - last.start <= max_len;
        let joins = near || next.start < last.end;
        if joins {
            last.end = last.end.max(next.end);
        }
        joins
    });
    ranges
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nearby_ranges_share_one_request() {
        let (gap, most) = (10, 100);
        let cases = [
            ("touching", vec![(4, 9), (0, 4)], vec![(0, 9)]),
            ("gap at the limit", vec![(0, 4), (gap + 4, gap + 9)], vec![(0, gap + 9)]),
            ("gap past the limit", vec![(0, 4), (gap + 5, gap + 9)], vec![(0, 4), (gap + 5, gap + 9)]),
            ("too long together", vec![(0, most), (most, most + 1)], vec![(0, most), (most, most + 1)]),
            ("inside a long one", vec![(0, 2 * most), (1, most + 1)], vec![(0, 2 * most)]),
            ("none", vec![], vec![]),
        ];
        let ranges = |pairs: Vec<(u64, u64)>| pairs.into_iter().map(|(start, end)| start..end).collect::<Vec<_>>();
        for (name, planned, requests) in cases {
            assert_eq!(merge_ranges(ranges(planned), gap, most), ranges(requests), "{name}");
        }
    }
}
