//! What is known of a data file without opening it.

use serde::{Deserialize, Serialize};

/// One version of a file. Parts that a store does not report, or that need no check, are `None`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Identity {
    /// Length in bytes.
    pub size: u64,
    /// Modification time in Unix nanoseconds.
    pub mtime_ns: Option<i64>,
    /// An object's entity tag, exactly as its store gave it.
    pub etag: Option<String>,
}

impl Identity {
    /// Whether `live` is still this version.
    pub fn matches(&self, live: &Identity) -> bool {
        if self.size != live.size {
            return false;
        }
        if let (Some(stored), Some(live)) = (&self.etag, &live.etag) {
            return stored.trim_matches('"') == live.trim_matches('"');
        }
        match (self.mtime_ns, live.mtime_ns) {
            // Archives and some file systems keep a time only to a coarser unit.
            (Some(stored), Some(live)) => {
                [1, 100, 1_000, 1_000_000, 1_000_000_000].iter().any(|unit| stored - stored.rem_euclid(*unit) == live)
            }
            _ => true,
        }
    }

    /// Modification time in Unix milliseconds.
    pub fn mtime_ms(&self) -> Option<i64> {
        self.mtime_ns.map(|ns| ns.div_euclid(1_000_000))
    }
}

/// The value that a column has in every row of a file which does not store it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Constant {
    /// The column.
    pub column: ColumnId,
    /// Its value.
    pub value: Scalar,
}

/// How a column is known across files.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ColumnId {
    /// A top-level column, by name.
    Name(String),
    /// A field at any depth, by its Iceberg field id.
    Id(i32),
}

/// One value, which takes its meaning from its column's type.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Scalar {
    /// No value.
    Null,
    /// A boolean.
    Bool(bool),
    /// An integer, a decimal's unscaled digits, or a date, time or timestamp in the column's unit.
    Int(i128),
    /// A float of either width.
    Float(f64),
    /// A string, or a Hive folder's value, to be read as the column's type.
    Text(String),
    /// Binary, or a UUID.
    Bytes(Vec<u8>),
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_known_by_size_then_etag_then_time() {
        let id = |size, mtime_ns, etag: Option<&str>| Identity { size, mtime_ns, etag: etag.map(String::from) };
        let cases = [
            ("same", id(1, Some(5), None), id(1, Some(5), None), true),
            ("other size", id(1, None, Some("a")), id(2, None, Some("a")), false),
            ("same second", id(1, Some(1_000_000_007), None), id(1, Some(1_000_000_009), None), false),
            ("unpacked from an archive", id(1, Some(1_234_567_891), None), id(1, Some(1_000_000_000), None), true),
            ("etag outranks time", id(1, Some(5), Some("a")), id(1, Some(9), Some("\"a\"")), true),
            ("other etag", id(1, Some(5), Some("a")), id(1, Some(5), Some("b")), false),
            ("size alone", id(1, None, None), id(1, Some(9), Some("b")), true),
        ];
        for (name, stored, live, same) in cases {
            assert_eq!(stored.matches(&live), same, "{name}");
        }
    }
}
