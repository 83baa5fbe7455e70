//! The checkpoint: what the last listing knew, so that the next one reads only new manifests.
//!
//! Layout: `version: u8 | table uuid: 16 bytes | fingerprint: u64 LE | hash of body: u64 LE | body`. The body is the
//! manifests in postcard, under zstd. It is only a cache: one that cannot be decoded is read again from the table.

use bytes::Bytes;
use formats::wire::checksum;
use iceberg::spec::ManifestFile;
use serde::{Deserialize, Serialize};

use crate::manifest::Entry;

const VERSION: u8 = 2;
const ZSTD_LEVEL: i32 = 1;

/// The live entries of a manifest, which never changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Manifest {
    /// See [`Manifest::id_of`].
    pub id: String,
    pub entries: Vec<Entry>,
}

impl Manifest {
    /// Entries inherit from the manifest list, so a manifest that is committed again is another one.
    pub fn id_of(file: &ManifestFile) -> String {
        format!("{} {} {}", file.sequence_number, file.added_snapshot_id, file.manifest_path)
    }
}

pub(crate) struct State<'a> {
    pub table: [u8; 16],
    /// A hash of all that a listing depends on.
    pub fingerprint: u64,
    body: &'a [u8],
}

impl<'a> State<'a> {
    pub fn encode(table: [u8; 16], fingerprint: u64, manifests: &[Manifest]) -> Bytes {
        let plain = postcard::to_stdvec(manifests).expect("plain data serializes");
        let body = zstd::bulk::compress(&plain, ZSTD_LEVEL).expect("compressing in memory succeeds");
        [&[VERSION], &table[..], &fingerprint.to_le_bytes(), &checksum(&body).to_le_bytes(), &body].concat().into()
    }

    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        let (table, rest) = bytes.strip_prefix(&[VERSION])?.split_first_chunk()?;
        let (fingerprint, body) = rest.split_first_chunk()?;
        Some(State { table: *table, fingerprint: u64::from_le_bytes(*fingerprint), body })
    }

    pub fn manifests(&self) -> Option<Vec<Manifest>> {
        let (_, body) = self.body.split_first_chunk().filter(|(hash, body)| checksum(body).to_le_bytes() == **hash)?;
        postcard::from_bytes(&zstd::decode_all(body).ok()?).ok()
    }
}

#[cfg(test)]
mod tests {
    use formats::file::Scalar;
    use proptest::prelude::*;

    use super::*;
    use crate::manifest::Content;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn manifests_come_back_whole_or_not_at_all(files: Vec<(String, u64, i64, i128)>, damage: prop::sample::Index) {
            let entries = files.into_iter().map(|(path, size, sequence, value)| {
                Entry { path, size, sequence, added_by: 5, spec_id: 1, partition: vec![Scalar::Int(value)], content: Content::Data }
            });
            let manifests = vec![Manifest { id: "m".into(), entries: entries.collect() }];
            let mut bytes = State::encode([7; 16], 9, &manifests).to_vec();
            let state = State::decode(&bytes).unwrap();
            prop_assert_eq!((state.table, state.fingerprint, state.manifests()), ([7; 16], 9, Some(manifests.clone())));

            let at = damage.index(bytes.len());
            bytes[at] ^= 1;
            for damaged in [&bytes[..], &bytes[..at]] {
                prop_assert!(State::decode(damaged).and_then(|state| state.manifests()).is_none_or(|m| m == manifests));
            }
        }
    }
}
