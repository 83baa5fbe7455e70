//! How far a table has the rows of each WAL. This alone makes each row land once.

use std::collections::{BTreeMap, HashMap, HashSet};

use iceberg::spec::TableMetadata;
use needle::Result;
use serde_json::json;
use uuid::Uuid;
use wal::Position;

use super::metadata::property;

pub(super) const POSITIONS: &str = "needle.wal-positions";
const FORGOTTEN_EPOCH: &str = "needle.wal-forgotten-epoch";
/// A table that has this many WALs forgets those that are done with, when it gets another.
pub(super) const MANY_WALS: usize = 64;

#[derive(Clone, Debug)]
pub(super) struct Positions {
    /// For each WAL and each of its epochs, the last sequence number whose rows are in the table.
    wals: BTreeMap<Uuid, BTreeMap<u64, u64>>,
    /// The latest epoch of any WAL that has been left out.
    forgotten_epoch: Option<u64>,
}

impl Positions {
    /// `file` names the metadata in errors.
    pub fn of(metadata: &TableMetadata, file: &str) -> Result<Self> {
        let has_forgotten = metadata.properties().contains_key(FORGOTTEN_EPOCH);
        let forgotten_epoch = has_forgotten.then(|| property(metadata, file, FORGOTTEN_EPOCH)).transpose()?;
        Ok(Positions { wals: property(metadata, file, POSITIONS)?, forgotten_epoch })
    }

    pub fn to_properties(&self) -> HashMap<String, String> {
        let forgotten = self.forgotten_epoch.map(|epoch| (FORGOTTEN_EPOCH.into(), epoch.to_string()));
        [(POSITIONS.into(), json!(self.wals).to_string())].into_iter().chain(forgotten).collect()
    }

    /// The last committed position of one WAL. A process commits its rows in order, so this covers all before it.
    pub fn last(&self, wal: Uuid) -> Option<Position> {
        self.wals.get(&wal)?.last_key_value().map(|(&epoch, &seq)| Position { epoch, seq })
    }

    /// Records a commit of `wal` up to `position`, and forgets its epochs before `oldest`.
    pub fn advance(&mut self, wal: Uuid, position: Position, oldest: u64) {
        let epochs = self.wals.entry(wal).or_default();
        epochs.retain(|epoch, _| *epoch >= oldest);
        epochs.insert(position.epoch, position.seq);
    }

    /// Whether `wal` would be one more of many.
    pub fn is_crowded_by(&self, wal: Uuid) -> bool {
        self.wals.len() >= MANY_WALS && !self.wals.contains_key(&wal)
    }

    /// Leaves out the WALs that have no frames any more. The catalog must have `listed` the others after this version
    /// was read: a WAL that is listed later can have only new frames.
    pub fn keep_only(&mut self, listed: &HashSet<Uuid>) {
        let gone = self.wals.extract_if(.., |wal, _| !listed.contains(wal));
        self.forgotten_epoch = gone.flat_map(|(_, epochs)| epochs.into_keys()).max().max(self.forgotten_epoch);
    }

    /// Whether the rows at `position` in an unlisted `wal` may be in the table with no record of it.
    pub fn may_have_forgotten(&self, wal: Uuid, position: Position) -> bool {
        self.last(wal) < Some(position) && Some(position.epoch) <= self.forgotten_epoch
    }
}
