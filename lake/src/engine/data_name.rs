//! A data file's name, which says when it was written, what its bytes are, and how often its rows have been merged.
//!
//! `<id>-x<checksum>.parquet` is level 0, `<id>-x<checksum>-2.parquet` level 2, and with `-2s` the same but settled.
//! The id is a UUIDv7. Versions up to 0.2 wrote no checksum.

use std::io::{self, Write};

use formats::wire::Checksummer;
use uuid::Uuid;

use super::keys;
use super::layout::unique_name;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Level {
    /// No row of the file has been through more merges.
    pub merges: u8,
    /// Whether some rows have had their one merge of fewer files than make a tier.
    pub settled: bool,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct DataName {
    pub written_ms: i64,
    pub checksum: Option<u64>,
    pub level: Level,
}

impl Level {
    /// The name of a new file whose bytes have this `checksum`.
    pub fn file_name(self, checksum: u64) -> String {
        let level = match self {
            Level { merges: 0, .. } => String::new(),
            Level { merges, settled } => format!("-{merges}{}", if settled { "s" } else { "" }),
        };
        format!("{}-x{checksum:016x}{level}.parquet", unique_name())
    }
}

impl DataName {
    /// Any other name is an old file of level 0.
    pub fn of(path: &str) -> Self {
        let mut parts = keys::file_name(path).trim_end_matches(".parquet").split('-').peekable();
        let written = parts.next().and_then(|id| Uuid::try_parse(id).ok()?.get_timestamp()).map(|time| time.to_unix());
        let checksum = parts.next_if(|part| part.starts_with('x'));
        let level = parts.next().unwrap_or_default();
        DataName {
            written_ms: written.map_or(0, |(seconds, nanos)| seconds as i64 * 1000 + i64::from(nanos / 1_000_000)),
            checksum: checksum.and_then(|part| u64::from_str_radix(&part[1..], 16).ok()),
            level: Level { merges: level.trim_end_matches('s').parse().unwrap_or(0), settled: level.ends_with('s') },
        }
    }
}

/// A file that takes the checksum of what is written to it.
pub(super) struct Summed<W> {
    pub file: W,
    pub sum: Checksummer,
}

impl<W: Write> Write for Summed<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes).inspect(|written| self.sum.add(&bytes[..*written]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::now_ms;

    #[test]
    fn a_name_gives_back_its_time_checksum_and_level() {
        let levels = (1..=u8::MAX).flat_map(|merges| [false, true].map(|settled| Level { merges, settled }));
        for level in levels.chain([Level::default()]) {
            let (before, checksum) = (now_ms(), u64::MAX >> (level.merges % 64));
            let read = DataName::of(&format!("s3://a-b/data/2026-01-01/{}", level.file_name(checksum)));
            assert_eq!((read.level, read.checksum), (level, Some(checksum)));
            assert!((before..=now_ms() + 1).contains(&read.written_ms));
        }
        let released = DataName::of("data/2026-01-01/01a2d6f5e95a7398bafc824ea218ef81-2s.parquet");
        assert_eq!((released.level, released.checksum), (Level { merges: 2, settled: true }, None));
        assert_eq!(DataName::of("data/other-name.parquet"), DataName::default());
    }
}
