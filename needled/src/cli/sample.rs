//! The demo's made-up listening history: each user's listens lie together in one of a few files.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, StringArray, TimestampMillisecondArray};
use needle::Progress;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rayon::prelude::*;

/// The column that the demo looks up by.
pub const KEY_COLUMN: &str = "user_id";

const FILES: u64 = 8;
const ROWS_PER_USER: u64 = 40;
const USERS_PER_BATCH: usize = 500;
/// 2026-01-01T00:00:00Z.
const START_MS: i64 = 1_767_225_600_000;

const MOODS: [&str; 16] = [
    "Amber", "Blue", "Broken", "Distant", "Electric", "Golden", "Hollow", "Late", "Little", "Neon", "Northern",
    "Paper", "Quiet", "Silver", "Slow", "Velvet",
];
const THINGS: [&str; 16] = [
    "Avenue", "Echo", "Engine", "Garden", "Harbor", "Heart", "Lights", "Moon", "Morning", "Orbit", "Rain", "River",
    "Signal", "Summer", "Tide", "Waltz",
];

struct Listen {
    user: u64,
    at_ms: i64,
    track: String,
    duration_ms: i64,
    skipped: bool,
}

/// The key of a user in the middle of a history of `rows` rows.
pub fn middle_user(rows: u64) -> String {
    user_id(rows / ROWS_PER_USER / 2)
}

fn user_id(user: u64) -> String {
    format!("user_{user:05}")
}

/// Writes `rows` listens into `folder`, the same ones every time, and gives the files.
pub fn write(folder: &Path, rows: u64, progress: &dyn Progress) -> anyhow::Result<Vec<PathBuf>> {
    std::fs::create_dir_all(folder)?;
    progress.begin("writing the sample", rows);
    let users = rows.div_ceil(ROWS_PER_USER);
    let write_file = |file: u64| {
        let path = folder.join(format!("part-{file}.parquet"));
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        let mut writer = ArrowWriter::try_new(File::create(&path)?, batch(&[])?.schema(), Some(properties))?;
        let mut random = SmallRng::seed_from_u64(file);
        let mut users = (file..users).step_by(FILES as usize).peekable();
        while users.peek().is_some() {
            let mut listens = Vec::new();
            for user in users.by_ref().take(USERS_PER_BATCH) {
                add_listens(user, ROWS_PER_USER.min(rows - user * ROWS_PER_USER), &mut random, &mut listens);
            }
            writer.write(&batch(&listens)?)?;
            progress.advance(listens.len() as u64);
        }
        writer.close()?;
        Ok(path)
    };
    (0..FILES.min(users)).into_par_iter().map(write_file).collect()
}

fn add_listens(user: u64, rows: u64, random: &mut SmallRng, listens: &mut Vec<Listen>) {
    let mut at_ms = START_MS;
    for _ in 0..rows {
        at_ms += random.random_range(400_000..130_000_000);
        let number = random.random_range(0..MOODS.len() * THINGS.len());
        let track = [MOODS[number % MOODS.len()], THINGS[number / MOODS.len()]].join(" ");
        let (length_ms, skipped) = (120_000 + 937 * number as i64, random.random_bool(0.2));
        let duration_ms = if skipped { random.random_range(1_000..30_000) } else { length_ms };
        listens.push(Listen { user, at_ms, track, duration_ms, skipped });
    }
}

fn batch(listens: &[Listen]) -> arrow::error::Result<RecordBatch> {
    let each = || listens.iter();
    let times = TimestampMillisecondArray::from_iter_values(each().map(|listen| listen.at_ms)).with_timezone("UTC");
    let columns: [(&str, ArrayRef); 5] = [
        (KEY_COLUMN, Arc::new(StringArray::from_iter_values(each().map(|listen| user_id(listen.user))))),
        ("timestamp", Arc::new(times)),
        ("track", Arc::new(StringArray::from_iter_values(each().map(|listen| &listen.track)))),
        ("duration_ms", Arc::new(Int64Array::from_iter_values(each().map(|listen| listen.duration_ms)))),
        ("skipped", Arc::new(BooleanArray::from_iter(each().map(|listen| Some(listen.skipped))))),
    ];
    RecordBatch::try_from_iter(columns)
}
