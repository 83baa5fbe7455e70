//! Entries: one key in one file, as its rows and its covering values.
//!
//! ```text
//! one row:  file * 2 + 1 | row                       | sum? | time?
//! more:     file * 2     | rows | runs' length | runs | sum? | times?
//! ```

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::wire::{Damage, Input, push_range, put_signed, put_varint};

/// Which covering values entries have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Covered {
    /// The total of the sum column.
    pub sum: bool,
    /// The span of the time column.
    pub time: bool,
}

/// The times of some rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimeSpan {
    /// The earliest and the latest, in Unix ms, unless all are null.
    pub bounds: Option<(i64, i64)>,
    /// Whether any is null.
    pub has_null: bool,
}

impl TimeSpan {
    /// The span of one row, whose time is in Unix nanoseconds.
    #[inline]
    pub fn of(nanos: Option<i128>) -> TimeSpan {
        let floor = |nanos: i128| match i64::try_from(nanos) {
            Ok(nanos) => nanos.div_euclid(1_000_000),
            Err(_) => nanos.div_euclid(1_000_000).clamp(i64::MIN.into(), i64::MAX.into()) as i64,
        };
        TimeSpan { bounds: nanos.map(floor).map(|ms| (ms, ms)), has_null: nanos.is_none() }
    }

    /// Widens the span to hold `other`.
    #[inline]
    pub fn add(&mut self, other: TimeSpan) {
        self.has_null |= other.has_null;
        self.bounds = match (self.bounds, other.bounds) {
            (Some(ours), Some(theirs)) => Some((ours.0.min(theirs.0), ours.1.max(theirs.1))),
            (ours, theirs) => ours.or(theirs),
        };
    }
}

/// The covering values of some rows. Those that are not [`Covered`] read back as the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cover {
    /// The total of the sum column.
    pub sum: i128,
    /// The span of the time column.
    pub times: TimeSpan,
}

impl Cover {
    /// Adds more rows' values.
    #[inline]
    pub fn add(&mut self, other: &Cover) {
        self.sum = self.sum.saturating_add(other.sum);
        self.times.add(other.times);
    }
}

/// A decoded entry. Its runs stay encoded until they are wanted.
#[derive(Clone, Debug)]
pub struct Entry<'a> {
    /// The file's number in its fragment.
    pub file: u32,
    /// How many rows the key has there.
    pub rows: u64,
    /// Their positions in the file.
    pub runs: Runs<'a>,
    /// Their covering values.
    pub cover: Cover,
    /// Its bytes after the file's number.
    body: &'a [u8],
}

/// Ascending ranges of rows. Each is stored as its gap from the last, doubled, plus 1 if a length follows.
#[derive(Clone, Debug)]
pub struct Runs<'a> {
    single: Option<u64>,
    input: Input<'a>,
    end: u64,
}

impl Iterator for Runs<'_> {
    type Item = Range<u64>;

    #[inline]
    fn next(&mut self) -> Option<Range<u64>> {
        if let Some(row) = self.single.take() {
            return Some(row..row.saturating_add(1));
        }
        let gap = self.input.varint().ok()?;
        let start = self.end.saturating_add(gap >> 1);
        self.end = start.saturating_add(if gap & 1 == 1 { self.input.varint().ok()? } else { 1 });
        Some(start..self.end)
    }
}

const NULL_TIME: u8 = 1;
const SOME_TIME: u8 = 2;

/// Appends an entry. `runs` ascend, and there is at least one.
pub fn put_entry(file: u32, runs: &[Range<u64>], cover: &Cover, covered: Covered, out: &mut Vec<u8>) {
    let single = matches!(runs, [only] if only.end - only.start == 1);
    put_varint(u64::from(file) << 1 | u64::from(single), out);
    if single {
        put_varint(runs[0].start, out);
    } else {
        let (mut encoded, mut end) = (Vec::new(), 0);
        for run in runs {
            let len = run.end - run.start;
            put_varint((run.start - std::mem::replace(&mut end, run.end)) << 1 | u64::from(len > 1), &mut encoded);
            if len > 1 {
                put_varint(len, &mut encoded);
            }
        }
        put_varint(runs.iter().map(|run| run.end - run.start).sum(), out);
        put_varint(encoded.len() as u64, out);
        out.extend_from_slice(&encoded);
    }
    if covered.sum {
        put_signed(cover.sum, out);
    }
    let TimeSpan { bounds, has_null } = cover.times;
    if covered.time && single {
        // Times from 0 up move one along, so that 0 can stand for null.
        put_signed(bounds.map_or(0, |(ms, _)| i128::from(ms) + i128::from(ms >= 0)), out);
    } else if covered.time {
        out.push(u8::from(has_null) * NULL_TIME + u8::from(bounds.is_some()) * SOME_TIME);
        if let Some((min, max)) = bounds {
            put_signed(min.into(), out);
            put_varint(max.abs_diff(min), out);
        }
    }
}

impl<'a> Entry<'a> {
    /// Reads the entry at the front of `bytes`, and moves past it.
    #[inline]
    pub fn read(bytes: &mut &'a [u8], covered: Covered) -> Result<Self, Damage> {
        let mut input = Input(bytes);
        let (tag, body, number) = (input.varint()?, input.0, input.varint()?);
        let (rows, runs) = match tag & 1 {
            1 => (1, Runs { single: Some(number), input: Input(&[]), end: 0 }),
            _ => (number, Runs { single: None, input: Input(input.counted()?), end: 0 }),
        };
        let mut cover = Cover { sum: if covered.sum { input.signed()? } else { 0 }, ..Cover::default() };
        if covered.time && runs.single.is_some() {
            let ms = Some(input.signed()?).filter(|ms| *ms != 0).map(|ms| (ms - i128::from(ms > 0)) as i64);
            cover.times = TimeSpan { bounds: ms.map(|ms| (ms, ms)), has_null: ms.is_none() };
        } else if covered.time {
            let [flags] = input.array()?;
            cover.times.has_null = flags & NULL_TIME != 0;
            if flags & SOME_TIME != 0 {
                let min = input.signed()? as i64;
                cover.times.bounds = Some((min, min.wrapping_add_unsigned(input.varint()?)));
            }
        }
        *bytes = input.0;
        Ok(Entry { file: (tag >> 1) as u32, rows, runs, cover, body: &body[..body.len() - input.0.len()] })
    }

    /// Appends this entry as one of `file`.
    #[inline]
    pub fn put_as(&self, file: u32, out: &mut Vec<u8>) {
        put_varint(u64::from(file) << 1 | u64::from(self.runs.single.is_some()), out);
        out.extend_from_slice(self.body);
    }

    /// The entries in `bytes`.
    pub fn all(mut bytes: &'a [u8], covered: Covered) -> impl Iterator<Item = Result<Self, Damage>> {
        std::iter::from_fn(move || {
            (!bytes.is_empty()).then(|| Entry::read(&mut bytes, covered).inspect_err(|_| bytes = &[]))
        })
    }
}

/// Appends `parts`, which are one key's entries for successive stretches of one file, as one entry of `file`.
pub fn merge_entries(file: u32, parts: &[Entry], covered: Covered, out: &mut Vec<u8>) {
    if let [only] = parts {
        return only.put_as(file, out);
    }
    let (mut runs, mut cover) = (Vec::new(), Cover::default());
    for part in parts {
        part.runs.clone().for_each(|run| push_range(&mut runs, run));
        cover.add(&part.cover);
    }
    put_entry(file, &runs, &cover, covered, out);
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn entries_round_trip_and_merge_to_the_entry_of_all_their_rows() {
        let mut rng = StdRng::seed_from_u64(3);
        let covered = Covered { sum: true, time: true };
        for _ in 0..2000 {
            let (mut parts, mut runs, mut cover, mut row) = (Vec::new(), Vec::new(), Cover::default(), 0);
            for _ in 0..rng.random_range(1..5) {
                row += rng.random_range(0..2) << rng.random_range(0..40);
                let ms = [None, Some(0), Some(-1), Some(i64::MIN), Some(i64::MAX), Some(rng.random())];
                let nanos = ms.choose(&mut rng).unwrap().map(|ms| i128::from(ms) * 1_000_000 + 999_999);
                let own = Cover { sum: rng.random::<i64>().into(), times: TimeSpan::of(nanos) };
                let run = row..row + rng.random_range(1..3);
                put_entry(7, std::slice::from_ref(&run), &own, covered, &mut parts);
                row = run.end;
                push_range(&mut runs, run);
                cover.add(&own);
            }
            let mut merged = Vec::new();
            let parts: Vec<Entry> = Entry::all(&parts, covered).map(Result::unwrap).collect();
            merge_entries(u32::MAX, &parts, covered, &mut merged);
            let entry = Entry::read(&mut &merged[..], covered).unwrap();
            assert_eq!(entry.rows, runs.iter().map(|run| run.end - run.start).sum::<u64>());
            assert_eq!((entry.file, entry.cover, entry.runs.collect::<Vec<_>>()), (u32::MAX, cover, runs));
            assert!((0..merged.len()).all(|cut| Entry::read(&mut &merged[..cut], covered).is_err()));
        }
    }
}
