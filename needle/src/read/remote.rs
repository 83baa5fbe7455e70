//! Reading from an object store, where time is round trips: every range that may be needed goes out in one wave.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use arrow::array::RecordBatch;
use formats::pages::PlannedRange;

use super::cache::Part;
use super::task::{Input, Task};
use super::{Allowance, Halt, RowReader, map_all};
use crate::store::{merge_ranges, read_wave};

/// Reading through a gap this wide costs about as much as one more request.
const MAX_GAP: u64 = 256 << 10;
/// One connection delivers about this much in the time of a round trip.
const MAX_MERGED: u64 = 2 << 20;
/// A read that needs more takes several waves, so that memory stays bounded.
const MAX_WAVE: u64 = 128 << 20;
/// What is read to learn that an object is still the same, when all else is cached.
const PROBE: Range<u64> = 0..4;

fn total(ranges: &[Range<u64>]) -> u64 {
    ranges.iter().map(|range| range.end - range.start).sum()
}

/// The bytes and the requests that these ranges take with a cold cache.
pub(super) fn estimate(planned: &[(usize, PlannedRange)]) -> (u64, u64) {
    let requests =
        merge_ranges(planned.iter().map(|(_, planned)| planned.range.clone()).collect(), MAX_GAP, MAX_MERGED);
    if requests.is_empty() { (total(&[PROBE]), 1) } else { (total(&requests), requests.len() as u64) }
}

/// A task that waits for a wave.
struct Waiting<'a> {
    task: &'a Task<'a>,
    input: Input,
    missing: Vec<Range<u64>>,
    requests: Vec<Range<u64>>,
}

pub(super) fn run(
    reader: &RowReader,
    tasks: &[Task],
    allowance: &Allowance,
    parallel: bool,
) -> Result<Vec<RecordBatch>, Halt> {
    let (mut batches, mut waiting, mut bytes) = (Vec::new(), Vec::new(), 0);
    for (number, task) in tasks.iter().enumerate() {
        let next = Waiting::new(reader, task)?;
        bytes += total(&next.requests);
        waiting.push(next);
        if bytes >= MAX_WAVE || number + 1 == tasks.len() {
            allowance.held.grow(bytes)?;
            fetch(reader, &mut waiting)?;
            batches.extend(map_all(&waiting, parallel, |ready| ready.task.run(&ready.input, allowance, parallel))?);
            waiting.clear();
            allowance.held.shrink(std::mem::take(&mut bytes));
        }
    }
    Ok(batches)
}

impl<'a> Waiting<'a> {
    fn new(reader: &RowReader, task: &'a Task<'a>) -> Result<Self, Halt> {
        let (searcher, version) = (reader.searcher, task.file.version());
        let (mut input, mut missing) = (Input::from(task.open()?), Vec::new());
        for (_, PlannedRange { range, .. }) in task.plan()? {
            match searcher.cache.get(version, Part::Stored(range.start, range.end)) {
                Some(bytes) => input.fetched.push((range.start, bytes)),
                None => missing.push(range),
            }
        }
        reader.counts.hits.fetch_add(input.fetched.len() as u64, Relaxed);
        let mut requests = merge_ranges(missing.clone(), MAX_GAP, MAX_MERGED);
        if requests.is_empty() && reader.verify && !searcher.cache.is_confirmed(version, searcher.trust_remote_for) {
            requests.push(PROBE);
        }
        Ok(Waiting { task, input, missing, requests })
    }
}

fn fetch(reader: &RowReader, waiting: &mut [Waiting]) -> Result<(), Halt> {
    let (cache, started) = (&reader.searcher.cache, Instant::now());
    let requests = waiting.iter().flat_map(|one| one.requests.iter().map(|range| (&one.input.reader, range.clone())));
    let replies = read_wave(&requests.collect::<Vec<_>>(), reader.control)?;
    reader.counts.add_reads(replies.len(), replies.iter().map(|reply| reply.len()).sum(), started);

    let mut replies = replies.into_iter();
    for Waiting { task, input, missing, requests } in waiting {
        let (version, own) = (task.file.version(), replies.by_ref().take(requests.len()).collect::<Vec<_>>());
        for range in missing {
            let request = requests.partition_point(|request| request.start <= range.start) - 1;
            let start = requests[request].start;
            let bytes = own[request].slice((range.start - start) as usize..(range.end - start) as usize);
            if reader.verify {
                cache.insert(version, Part::Stored(range.start, range.end), &bytes);
            }
            input.fetched.push((range.start, bytes));
        }
        input.fetched.sort_unstable_by_key(|(start, _)| *start);
        if reader.verify && !own.is_empty() {
            cache.confirm(version, started);
        }
    }
    Ok(())
}
