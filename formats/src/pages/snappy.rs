//! Seek points in Snappy.
//!
//! A stream is a length and then elements: literals, and copies from earlier output. Any run of elements whose copies
//! stay inside it is a valid stream once it has a length of its own. Compressors happen to restart every 64 KiB, but
//! the format does not promise it, so each segment records how far back its copies really reach.

use super::segments::{Cutter, Piece};
use super::{PageError, STRIDE};
use crate::wire::{Damage, Input, put_varint};

const INVALID: Damage = Damage("invalid Snappy data");

/// A literal this long gets segments of its own, which need no decompression before them.
const LONG_LITERAL: usize = 1024;

/// Decompresses the stream that starts at `start` of the stored page onto `plain`, and cuts it into segments.
pub(super) fn cut(cutter: &mut Cutter, start: usize, plain: &mut Vec<u8>, plain_len: usize) -> Result<(), Damage> {
    let (stored, first, mut out) = (cutter.stored, plain.len(), plain.len());
    let mut stream = Input(&stored[start..]);
    // No element gives more than 64 bytes for 3, so a larger claim is not worth allocating for.
    if stream.varint()? != (plain_len - out) as u64 || (plain_len - out) / 22 > stream.0.len() {
        return Err(INVALID);
    }
    plain.resize(plain_len, 0);
    snap::raw::Decoder::new().decompress(&stored[start..], &mut plain[out..]).map_err(|_| INVALID)?;

    let mut at = stored.len() - stream.0.len();
    cutter.cut_verbatim(at..at);
    while at < stored.len() {
        // Stops are counted from the stream's start, so that one falls on each boundary between blocks.
        let (stop, mut reach) = (first + (out - first + 1).next_multiple_of(STRIDE), out);
        let mut long_literal = None;
        while at < stored.len() && out < stop {
            let element = Element::at(stored, at);
            if element.literal_len >= LONG_LITERAL {
                long_literal = Some(element);
                break;
            }
            reach = reach.min(out - element.distance);
            (at, out) = (at + element.stored_len, out + element.plain_len);
        }
        cutter.cut(at, out, reach);
        if let Some(element) = long_literal {
            (at, out) = (at + element.stored_len, out + element.plain_len);
            cutter.cut_verbatim(at - element.literal_len..at);
        }
    }
    Ok(())
}

struct Element {
    stored_len: usize,
    plain_len: usize,
    /// 0 for a copy.
    literal_len: usize,
    /// 0 for a literal.
    distance: usize,
}

impl Element {
    /// Reads an element of a valid stream. Literals and copies alternate at random, so the common ones take no branch.
    #[inline(always)]
    fn at(stream: &[u8], at: usize) -> Element {
        let tag = usize::from(stream[at]);
        let after = match stream[at + 1..].first_chunk() {
            Some(word) => u32::from_le_bytes(*word) as usize,
            None => stream[at + 1..].iter().rev().fold(0, |high, &byte| high << 8 | usize::from(byte)),
        };
        let (kind, high) = (tag & 3, tag >> 2);
        if kind == 3 || tag & 0xf3 == 0xf0 {
            return Element::rare(kind, high, after);
        }
        let pick = std::hint::select_unpredictable::<usize>;
        Element {
            stored_len: pick(kind == 0, high + 2, kind + 1),
            plain_len: pick(kind == 1, (high & 7) + 4, high + 1),
            literal_len: 0,
            distance: pick(kind == 0, 0, pick(kind == 1, (high >> 3) << 8 | after & 0xff, after & 0xffff)),
        }
    }

    /// A copy with a four-byte distance, or a literal whose length follows its tag.
    #[cold]
    fn rare(kind: usize, high: usize, after: usize) -> Element {
        if kind == 3 {
            return Element { stored_len: 5, plain_len: high + 1, literal_len: 0, distance: after };
        }
        let len_bytes = high - 59;
        let len = (after & (u32::MAX >> (32 - 8 * len_bytes)) as usize) + 1;
        Element { stored_len: 1 + len_bytes + len, plain_len: len, literal_len: len, distance: 0 }
    }
}

/// Decompresses a run of segments by making a stream of them.
pub(super) fn decompress<'a>(
    pieces: impl Iterator<Item = Piece<'a>>,
    stored_len: usize,
    plain_len: usize,
) -> Result<Vec<u8>, PageError> {
    const LITERAL_WITH_FOUR_BYTE_LENGTH: u8 = 63 << 2;
    let mut stream = Vec::with_capacity(stored_len + stored_len / 128 + 32);
    put_varint(plain_len as u64, &mut stream);
    for piece in pieces {
        match piece {
            Piece::Compressed(elements) => stream.extend_from_slice(elements),
            Piece::Verbatim([]) => {}
            Piece::Verbatim(literal) => {
                stream.push(LITERAL_WITH_FOUR_BYTE_LENGTH);
                stream.extend_from_slice(&(literal.len() as u32 - 1).to_le_bytes());
                stream.extend_from_slice(literal);
            }
        }
    }
    Ok(snap::raw::Decoder::new().decompress_vec(&stream).map_err(|_| INVALID)?)
}
