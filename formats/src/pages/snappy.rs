//! Seek points in Snappy.
//!
//! A stream is a length and then elements: literals, and copies from earlier output. Any run of elements whose copies
//! stay inside it can be decoded alone. Compressors happen to restart every 64 KiB, but the format does not promise
//! it, so each segment records how far back its copies really reach.

use bytes::Bytes;

use super::STRIDE;
use super::inflater::{INVALID, Inflater};
use super::segments::{Cutter, Piece};
use crate::wire::{Damage, Input};

/// Cuts the stream that starts at `start` of the stored page into segments, and returns it decompressed, after `levels`.
pub(super) fn cut(cutter: &mut Cutter, start: usize, levels: &[u8], plain_len: usize) -> Result<Bytes, Damage> {
    let (stored, len) = (cutter.stored, plain_len - levels.len());
    let mut stream = Input(&stored[start..]);
    // No element gives more than 64 bytes for 3, so a larger claim is not worth allocating for.
    if stream.varint()? != len as u64 || len / 22 > stream.0.len() {
        return Err(INVALID);
    }
    let (mut rest, mut inflater) = (stream.0, Inflater::new(plain_len));
    let offset_of = |rest: &[u8]| stored.len() - rest.len();
    inflater.push(levels)?;
    cutter.cut_verbatim(offset_of(rest)..offset_of(rest));
    while !rest.is_empty() {
        // Stops are counted from the stream's start, so that one falls on each boundary between blocks.
        let stop = levels.len() + (inflater.len() - levels.len() + 1).next_multiple_of(STRIDE);
        let stop = inflater.run(&mut rest, stop)?;
        if stop.reach < levels.len() {
            return Err(INVALID);
        }
        cutter.cut(offset_of(rest), inflater.len(), stop.reach);
        if let Some((literal, after)) = stop.long_literal {
            inflater.push(literal)?;
            cutter.cut_verbatim(offset_of(after) - literal.len()..offset_of(after));
            rest = after;
        }
    }
    inflater.finish()
}

/// Decompresses a run of segments that give `plain_len` bytes.
pub(super) fn decompress<'a>(pieces: impl Iterator<Item = Piece<'a>>, plain_len: usize) -> Result<Bytes, Damage> {
    let mut inflater = Inflater::new(plain_len);
    for piece in pieces {
        match piece {
            Piece::Verbatim(literal) => inflater.push(literal)?,
            Piece::Compressed(mut elements) => _ = inflater.run(&mut elements, usize::MAX)?,
        }
    }
    inflater.finish()
}
