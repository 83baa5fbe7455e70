//! Uncommitted rows with a hash table for each key.

use arrow::array::RecordBatch;
use needle::source::MemoryRows;
use needle::table::{Key, Table};

const NONE: u32 = u32::MAX;

/// One batch of a table's buffer. It never changes.
pub(super) struct Chunk {
    pub rows: RecordBatch,
    pub bytes: usize,
    keys: Vec<KeyTable>,
}

/// Chains of the rows whose hashes share their last bits, latest row first.
struct KeyTable {
    heads: Vec<u32>,
    next: Vec<u32>,
    hashes: Vec<u64>,
}

impl Chunk {
    /// `rows` have the schema of `table`.
    pub fn new(rows: RecordBatch, table: &Table) -> Self {
        let keys = table.keys.iter().map(|key| KeyTable::new(&rows, table, key)).collect();
        Chunk { bytes: rows.get_array_memory_size(), rows, keys }
    }

    /// The rows whose key number `key` has this hash, in order, if there are any.
    pub fn find(&self, key: usize, hash: u64) -> Option<MemoryRows<'_>> {
        let KeyTable { heads, next, hashes } = &self.keys[key];
        let (mut row, mut found) = (heads[hash as usize & (heads.len() - 1)], Vec::new());
        while row != NONE {
            found.extend((hashes[row as usize] == hash).then_some(row));
            row = next[row as usize];
        }
        found.reverse();
        (!found.is_empty()).then(|| MemoryRows { batch: &self.rows, rows: found.into() })
    }
}

impl KeyTable {
    fn new(rows: &RecordBatch, table: &Table, key: &Key) -> Self {
        let count = rows.num_rows();
        let (mut heads, mut next, mut hashes) =
            (vec![NONE; count.next_power_of_two()], vec![NONE; count], vec![0; count]);
        let mask = heads.len() - 1;
        let add = |row: usize, canonical: Option<&[u8]>| {
            if let Some(canonical) = canonical {
                hashes[row] = table.hash(canonical);
                next[row] = std::mem::replace(&mut heads[hashes[row] as usize & mask], row as u32);
            }
        };
        key.for_each(rows, add).expect("a table's keys fit its schema");
        KeyTable { heads, next, hashes }
    }
}
