//! Which files to merge.
//!
//! Within a day, six files of one level become one of the next, with all of lower levels. Those are the latest, so rows
//! that came in order stay with their neighbours in time. A file of level `n` then stands for 6^n commits. A day that
//! has gone quiet is *settled*: its files are merged though they are fewer. That happens to a row once at most, so
//! it takes 6^5 = 7,776 commits in one day before any row is rewritten a sixth time.

use super::digest::Brief;
use crate::engine::data_name::Level;

const FAN_IN: usize = 6;
/// A file of this size is left alone.
const FULL_BYTES: u64 = 64 << 20;
const TARGET_BYTES: u64 = 2 * FULL_BYTES;
/// Each input of a merge has a batch in memory.
const MOST_INPUTS: usize = 32;

/// Files to be written again as one, or as one for each day.
#[derive(Debug)]
pub(super) struct Merge {
    pub inputs: Vec<Brief>,
    pub level: Level,
    pub splits: bool,
}

pub(super) struct Plan {
    pub merges: Vec<Merge>,
    /// The earliest last write of the days that would be merged if they were quiet.
    pub unsettled_since: Option<i64>,
}

/// Whether a commit wrote it with rows of many days.
fn needs_splitting(file: &Brief) -> bool {
    file.day.is_none() && file.level.merges == 0
}

pub(super) fn is_mergeable(file: &Brief) -> bool {
    file.bytes < FULL_BYTES || needs_splitting(file)
}

/// `files` are [mergeable](is_mergeable). A day is quiet if none of them is newer than `quiet_ms`.
pub(super) fn plan(mut files: Vec<Brief>, quiet_ms: i64) -> Plan {
    let group = |file: &Brief| (file.day, needs_splitting(file));
    files.sort_by_key(|file| (group(file), *file.times.start(), file.written_ms));
    let mut plan = Plan { merges: Vec::new(), unsettled_since: None };
    for files in files.chunk_by(|a, b| group(a) == group(b)) {
        if let Some(top) = full_tier(files) {
            plan.merges.extend(cut(files.iter().filter(|file| file.level.merges <= top), false));
            continue;
        }
        let settling = cut(files.iter().filter(|file| !file.level.settled), true);
        let last_ms = files.iter().map(|file| file.written_ms).max().unwrap_or(0);
        if last_ms <= quiet_ms {
            plan.merges.extend(settling);
        } else if !settling.is_empty() {
            plan.unsettled_since = Some(plan.unsettled_since.map_or(last_ms, |since| since.min(last_ms)));
        }
    }
    plan
}

/// The highest level that is full, or would be once those below it were merged.
fn full_tier(files: &[Brief]) -> Option<u8> {
    let mut top: Option<u8> = None;
    for level in 0..=files.iter().map(|file| file.level.merges).max()? {
        let carried = top.is_some_and(|top| top + 1 == level);
        if files.iter().filter(|file| file.level.merges == level).count() + usize::from(carried) >= FAN_IN {
            top = Some(level);
        }
    }
    top
}

/// Cuts files that are in time order into merges of a bounded size.
fn cut<'a>(files: impl Iterator<Item = &'a Brief>, settles: bool) -> Vec<Merge> {
    let (mut runs, mut bytes) = (Vec::<Vec<Brief>>::new(), 0);
    for file in files {
        bytes += file.bytes;
        match runs.last_mut().filter(|run| run.len() < MOST_INPUTS && bytes <= TARGET_BYTES) {
            Some(run) => run.push(file.clone()),
            None => {
                runs.push(vec![file.clone()]);
                bytes = file.bytes;
            }
        }
    }
    let merge = |inputs: Vec<Brief>| {
        let splits = needs_splitting(&inputs[0]);
        let merges = inputs.iter().map(|file| file.level.merges).max()?.saturating_add(1);
        let settled = settles || splits || inputs.iter().any(|file| file.level.settled);
        (splits || inputs.len() > 1).then_some(Merge { inputs, level: Level { merges, settled }, splits })
    };
    runs.into_iter().filter_map(merge).collect()
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    /// One day's files, with each one's true count of rewrites in `rows`.
    #[derive(Default)]
    struct Day(Vec<Brief>);

    impl Day {
        fn commit(&mut self, time: i64, bytes: u64) {
            let (path, manifest, level) = (time.to_string().into(), "".into(), Level::default());
            self.0.push(Brief {
                path,
                manifest,
                day: Some(0),
                times: time..=time,
                bytes,
                rows: 0,
                level,
                written_ms: 1,
            });
        }

        fn sweep(&mut self, quiet: bool) {
            loop {
                let merges =
                    plan(self.0.iter().filter(|file| is_mergeable(file)).cloned().collect(), quiet.into()).merges;
                if merges.is_empty() {
                    return;
                }
                for Merge { inputs, level, .. } in merges {
                    self.0.retain(|file| inputs.iter().all(|input| input.path != file.path));
                    self.0.push(Brief {
                        times: *inputs[0].times.start()..=inputs.iter().map(|file| *file.times.end()).max().unwrap(),
                        bytes: inputs.iter().map(|file| file.bytes).sum(),
                        rows: inputs.iter().map(|file| file.rows).max().unwrap() + 1,
                        level,
                        ..inputs[0].clone()
                    });
                }
            }
        }
    }

    #[test]
    fn five_thousand_commits_rewrite_no_row_more_than_five_times_whenever_sweeps_and_lulls_come() {
        for (seed, sweeps, lulls) in [(1, 1.0, 0.0), (2, 0.3, 0.0), (3, 0.02, 0.1), (4, 1.0, 1.0), (5, 0.5, 0.02)] {
            let (mut rng, mut day) = (StdRng::seed_from_u64(seed), Day::default());
            for time in 0..5000 {
                day.commit(time, rng.random_range(1000..20_000));
                if rng.random_bool(sweeps) {
                    day.sweep(rng.random_bool(lulls));
                }
            }
            day.sweep(true);
            assert!(day.0.len() <= 25 && day.0.iter().all(|file| file.rows <= 5), "{seed}: {:?}", day.0);
            if lulls == 0.0 {
                assert_eq!(day.0.len(), 1, "{seed}");
            }
        }
    }

    #[test]
    fn forty_commits_leave_at_most_ten_files_that_do_not_overlap() {
        for seed in 0..200 {
            let (mut rng, mut day) = (StdRng::seed_from_u64(seed), Day::default());
            let sweeps = rng.random_range(0.0..1.0);
            for time in 0..40 {
                day.commit(time, 3000);
                if rng.random_bool(sweeps) || time == 39 {
                    day.sweep(false);
                }
            }
            day.0.sort_by_key(|file| *file.times.start());
            assert!(day.0.len() <= 10 && day.0.windows(2).all(|two| two[0].times.end() < two[1].times.start()));
        }
    }

    #[test]
    fn large_commits_are_merged_once_into_files_of_a_bounded_size() {
        let mut day = Day::default();
        for time in 0..60 {
            day.commit(time, 40 << 20);
            day.sweep(false);
        }
        assert!(day.0.iter().all(|file| file.rows == 1 && (FULL_BYTES..=TARGET_BYTES).contains(&file.bytes)));
    }
}
