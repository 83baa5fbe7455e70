//! The small parts that stored formats are made of: varints, checksums and checked references.

use std::hash::Hasher;
use std::ops::Range;

use twox_hash::XxHash3_64;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// Bytes that break their format, and the check that showed it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Damage(pub &'static str);

/// The XXH3-64 of `bytes`.
pub fn checksum(bytes: &[u8]) -> u64 {
    XxHash3_64::oneshot(bytes)
}

/// The [`checksum`] of bytes that come in pieces.
#[derive(Default)]
pub struct Checksummer(XxHash3_64);

impl Checksummer {
    /// Adds the next piece.
    pub fn add(&mut self, bytes: &[u8]) {
        self.0.write(bytes);
    }

    /// The checksum of the pieces so far.
    pub fn finish(&self) -> u64 {
        self.0.finish()
    }
}

/// The hash that an index with this `seed` files a key's canonical bytes under.
pub fn key_hash(seed: u64, key: &[u8]) -> u64 {
    XxHash3_64::oneshot_with_seed(seed, key)
}

/// A reference that vouches for the bytes it points to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub struct Span {
    offset: U64,
    len: U32,
    checksum: U64,
}

impl Span {
    /// Refers to `bytes`, which are stored at `offset`.
    pub fn of(bytes: &[u8], offset: u64) -> Result<Span, Damage> {
        let len = u32::try_from(bytes.len()).map_err(|_| Damage("a part is over 4 GiB"))?;
        Ok(Span { offset: offset.into(), len: len.into(), checksum: checksum(bytes).into() })
    }

    /// Appends `bytes` to `out` and refers to them there.
    pub fn append(bytes: &[u8], out: &mut Vec<u8>) -> Result<Span, Damage> {
        let span = Span::of(bytes, out.len() as u64)?;
        out.extend_from_slice(bytes);
        Ok(span)
    }

    /// Where the bytes are, for offsets that count from `base`.
    pub fn range(&self, base: u64) -> Range<u64> {
        let start = base.saturating_add(self.offset.get());
        start..start.saturating_add(self.len.get().into())
    }

    /// The checksum of the bytes, which also serves as their name in a cache.
    pub fn checksum(&self) -> u64 {
        self.checksum.get()
    }
}

/// Stores a [`Span`] inside a serde structure as its 20 bytes.
pub(crate) mod span_bytes {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::Span;

    type Raw = [u8; size_of::<Span>()];

    pub fn serialize<S: Serializer>(span: &Span, to: S) -> Result<S::Ok, S::Error> {
        let raw: Raw = zerocopy::transmute!(*span);
        raw.serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Span, D::Error> {
        Raw::deserialize(from).map(|raw| zerocopy::transmute!(raw))
    }
}

/// The little-endian number in at most eight bytes.
#[inline]
pub(crate) fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |high, &byte| high << 8 | u64::from(byte))
}

/// Views `bytes` as fixed-width records.
pub(crate) fn records<T: FromBytes + Immutable + Unaligned>(bytes: &[u8]) -> Result<&[T], Damage> {
    <[T]>::ref_from_bytes(bytes).map_err(|_| Damage("a table has a partial record"))
}

#[inline]
pub(crate) fn put_varint(mut value: u64, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// Zigzag, as a varint of up to 19 bytes.
pub(crate) fn put_signed(value: i128, out: &mut Vec<u8>) {
    let mut value = ((value << 1) ^ (value >> 127)) as u128;
    while value > u128::from(u64::MAX) {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    put_varint(value as u64, out);
}

/// Reads from the front of a slice.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Input<'a>(pub &'a [u8]);

const CUT_SHORT: Damage = Damage("bytes end too soon");
const LONG_VARINT: Damage = Damage("a varint does not end");

impl<'a> Input<'a> {
    #[inline]
    pub fn take(&mut self, len: usize) -> Result<&'a [u8], Damage> {
        self.0.split_off(..len).ok_or(CUT_SHORT)
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Damage> {
        let (head, rest) = self.0.split_first_chunk().ok_or(CUT_SHORT)?;
        self.0 = rest;
        Ok(*head)
    }

    #[inline]
    pub fn varint(&mut self) -> Result<u64, Damage> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let [byte] = self.array()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(LONG_VARINT)
    }

    #[inline]
    pub fn signed(&mut self) -> Result<i128, Damage> {
        let mut value = 0u128;
        for shift in (0..128).step_by(7) {
            let [byte] = self.array()?;
            value |= u128::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok((value >> 1) as i128 ^ -((value & 1) as i128));
            }
        }
        Err(LONG_VARINT)
    }

    #[inline]
    pub fn skip_varint(&mut self) -> Result<(), Damage> {
        let last = self.0.iter().position(|byte| *byte < 0x80).ok_or(CUT_SHORT)?;
        self.take(last + 1).map(drop)
    }

    /// Bytes that follow their own length.
    #[inline]
    pub fn counted(&mut self) -> Result<&'a [u8], Damage> {
        let len = self.varint()?;
        self.take(len as usize)
    }
}

/// Adds `next` to ranges in order of their starts, joining it to the last if they touch.
pub fn push_range<T: Ord + Copy>(ranges: &mut Vec<Range<T>>, next: Range<T>) {
    match ranges.last_mut() {
        _ if next.is_empty() => {}
        Some(last) if next.start <= last.end => last.end = last.end.max(next.end),
        _ => ranges.push(next),
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn numbers_of_every_width_round_trip() {
        let mut rng = StdRng::seed_from_u64(1);
        let edges = [i128::MIN, i128::MAX, 0, -1];
        for signed in edges.into_iter().chain((0..2000).map(|n| rng.random::<i128>() >> (n % 128))) {
            let mut out = Vec::new();
            put_signed(signed, &mut out);
            put_varint(signed as u64, &mut out);
            let mut input = Input(&out);
            assert_eq!((input.signed(), input.varint()), (Ok(signed), Ok(signed as u64)));
            assert_eq!(input.varint(), Err(CUT_SHORT));
        }
    }

    #[test]
    fn hashes_are_the_published_xxh3() {
        assert_eq!(checksum(b""), 0x2d06_8005_38d3_94c2);
        assert_ne!(key_hash(1, b"ada"), key_hash(2, b"ada"));
    }
}
