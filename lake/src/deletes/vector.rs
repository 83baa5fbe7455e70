//! Deletion vectors: `deletion-vector-v1` blobs of Puffin files.
//!
//! Layout: `length of magic and bitmap: u32 BE | magic | portable 64-bit Roaring bitmap | CRC-32 of the same: u32 BE`.

use needle::Result;
use roaring::RoaringTreemap;

use super::{identity, unsupported};
use crate::manifest::Entry;
use crate::paths::Paths;

const MAGIC: [u8; 4] = [0xD1, 0xD3, 0x39, 0x64];

pub(super) fn read(paths: &Paths, file: &Entry, offset: u64, length: u64) -> Result<RoaringTreemap> {
    let reader = paths.locate(&file.path)?.open(Some(&identity(file)))?;
    let blob = reader.read(offset..offset.saturating_add(length))?;
    decode(&blob).ok_or_else(|| unsupported(&file.path, &format!("the deletion vector at {offset} is damaged")))
}

fn decode(blob: &[u8]) -> Option<RoaringTreemap> {
    let (length, rest) = blob.split_first_chunk()?;
    let (body, checksum) = rest.split_last_chunk()?;
    if u32::from_be_bytes(*length) as usize != body.len() || u32::from_be_bytes(*checksum) != crc32fast::hash(body) {
        return None;
    }
    RoaringTreemap::deserialize_from(body.strip_prefix(&MAGIC)?).ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::tests::writer::vector_blob;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_vector_is_read_whole_or_refused(
            positions in prop::collection::vec(0..1u64 << 34, 0..50),
            damage: prop::sample::Index,
        ) {
            let mut blob = vector_blob(&positions);
            prop_assert_eq!(decode(&blob), Some(positions.into_iter().collect()));
            let at = damage.index(blob.len());
            prop_assert_eq!(decode(&blob[..at]), None);
            blob[at] ^= 4;
            prop_assert_eq!(decode(&blob), None);
        }
    }
}
