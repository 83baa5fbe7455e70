//! A data file's name, which says when it was written and how often its rows have been merged.
//!
//! `<id>.parquet` is level 0, `<id>-2.parquet` level 2, and `<id>-2s.parquet` the same but settled. The id is a UUIDv7.

use uuid::Uuid;

use crate::engine::keys;
use crate::engine::layout::unique_name;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::engine) struct Level {
    /// No row of the file has been through more merges.
    pub merges: u8,
    /// Whether some rows have had their one merge of fewer files than make a tier.
    pub settled: bool,
}

impl Level {
    /// A new file's name.
    pub fn file_name(self) -> String {
        match self {
            Level { merges: 0, .. } => format!("{}.parquet", unique_name()),
            Level { merges, settled } => {
                format!("{}-{merges}{}.parquet", unique_name(), if settled { "s" } else { "" })
            }
        }
    }

    /// The level of the file at `path`, and when it was written. Any other name is an old file of level 0.
    pub fn of(path: &str) -> (Level, i64) {
        let stem = keys::file_name(path).trim_end_matches(".parquet");
        let (id, level) = stem.split_once('-').unwrap_or((stem, ""));
        let written = Uuid::try_parse(id).ok().and_then(|id| id.get_timestamp()).map(|time| time.to_unix());
        let written_ms = written.map_or(0, |(seconds, nanos)| seconds as i64 * 1000 + i64::from(nanos / 1_000_000));
        (Level { merges: level.trim_end_matches('s').parse().unwrap_or(0), settled: level.ends_with('s') }, written_ms)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::now_ms;

    #[test]
    fn a_name_gives_back_its_level_and_time() {
        let levels = (1..=u8::MAX).flat_map(|merges| [false, true].map(|settled| Level { merges, settled }));
        for level in levels.chain([Level::default()]) {
            let before = now_ms();
            let (read, written_ms) = Level::of(&format!("s3://a-b/data/2026-01-01/{}", level.file_name()));
            assert!(read == level && (before..=now_ms() + 1).contains(&written_ms), "{level:?}");
        }
        assert_eq!(Level::of("data/other-name.parquet"), (Level::default(), 0));
    }
}
