//! Making a summary on several threads, which take pieces from one queue, and merging what they make.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool, MemoryReservation};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::job::{BATCH_ROWS, Job, Pace, Rows};
use super::summary::Summary;
use super::unordered::{self, Found};
use super::{Measure, Part, Top, contenders, external};

pub(super) type Batches = BoxStream<'static, Result<RecordBatch>>;
type Partials = BoxStream<'static, Result<Partial>>;

/// A summary, and the memory that is reserved for it.
struct Partial {
    summary: Summary,
    memory: MemoryReservation,
    /// Whether it has outgrown that, and must be passed on as it is.
    is_full: bool,
}

struct Reader {
    job: Arc<Job>,
    measures: Vec<Measure>,
    /// Absent once it has ended.
    found: Option<BoxStream<'static, Result<Found>>>,
    memory: MemoryReservation,
}

struct Merger {
    job: Arc<Job>,
    partials: Partials,
    /// Only totals over all rows show which groups are the top, so this goes once any groups have been passed on.
    top: Option<Top>,
    merged: Option<Partial>,
}

/// The job's summary of the rows that were `looked_up`, or else of those that it scans.
pub(super) async fn summarize(
    job: &Arc<Job>,
    measures: &[Measure],
    looked_up: Option<Rows>,
    pool: &Arc<dyn MemoryPool>,
) -> Result<Batches> {
    let shape = &job.spec.shape;
    let sources = match looked_up {
        Some(rows) => vec![stream::iter([Ok(Found::Rows(rows))]).boxed()],
        None => {
            let queue = Arc::new(Mutex::new(unordered::pieces(job, 0).await?.into_iter()));
            let take = |queue: Arc<Mutex<std::vec::IntoIter<_>>>| std::iter::from_fn(move || queue.lock().next());
            (0..shape.readers).map(|_| unordered::scan(job.clone(), take(queue.clone()))).collect()
        }
    };
    let is_alone = sources.len() == 1;
    let step = move |reader: Reader| async move {
        match is_alone {
            true => reader.next().await,
            false => SpawnedTask::spawn(reader.next()).join_unwind().await.map_err(external)?,
        }
    };
    let partials = stream::select_all(sources.into_iter().map(|found| {
        let memory = MemoryConsumer::new("ScanExec groups").with_can_spill(true).register(pool);
        let reader = Reader { job: job.clone(), measures: measures.to_vec(), found: Some(found), memory };
        stream::try_unfold(reader, step).boxed()
    }));
    let top = shape.top.filter(|top| shape.part == Part::All && top.place < measures.len());
    let partials = match top.filter(|top| !is_alone && top.order.descending && measures[top.place].is_count()) {
        Some(top) => narrowed(partials.boxed(), top).await?,
        None => partials.boxed(),
    };
    let merger = Merger { job: job.clone(), partials: partials.fuse().boxed(), top, merged: None };
    Ok(stream::try_unfold(merger, Merger::next).try_flatten().boxed())
}

/// The same partials with only their [`contenders`], unless one is full and so cannot wait for the others.
async fn narrowed(mut partials: Partials, top: Top) -> Result<Partials> {
    let mut held: Vec<Partial> = Vec::new();
    while !held.last().is_some_and(|partial| partial.is_full) {
        let Some(partial) = partials.try_next().await? else {
            contenders::keep(&mut Vec::from_iter(held.iter_mut().map(|partial| &mut partial.summary)), top)?;
            return Ok(stream::iter(held).map(Ok).boxed());
        };
        held.push(partial);
    }
    Ok(stream::iter(held).map(Ok).chain(partials).boxed())
}

impl Reader {
    /// Reads until its summary is full or nothing is left.
    async fn next(mut self) -> Result<Option<(Partial, Self)>> {
        let Some(mut found) = self.found.take() else { return Ok(None) };
        let (summary, mut pace) = (Summary::new(self.job.clone(), &self.measures), Pace::new());
        let mut partial = Partial { summary, memory: self.memory.new_empty(), is_full: false };
        while let Some(next) = found.try_next().await? {
            partial.summary.add(next)?;
            if !partial.reserve(&self.job) {
                self.found = Some(found);
                break;
            }
            pace.tick().await;
        }
        Ok(Some((partial, self)))
    }
}

impl Merger {
    async fn next(mut self) -> Result<Option<(Batches, Self)>> {
        while let Some(mut partial) = self.partials.try_next().await? {
            if let Some(earlier) = self.merged.take_if(|_| !partial.is_full) {
                partial.summary.merge(&earlier.summary);
                drop(earlier);
                partial.reserve(&self.job);
            }
            if partial.is_full {
                self.top = None;
                return Ok(Some((partial.batches(None), self)));
            }
            self.merged = Some(partial);
        }
        Ok(self.merged.take().map(|merged| (merged.batches(self.top), self)))
    }
}

impl Partial {
    /// Whether there is room for the summary as it is now.
    fn reserve(&mut self, job: &Job) -> bool {
        let bytes = self.summary.bytes();
        self.is_full = bytes > job.table.scans.scanner.most_group_bytes || self.memory.try_resize(bytes).is_err();
        !self.is_full
    }

    /// Its memory goes back to the pool at once, since the final aggregate needs room for the same groups.
    fn batches(self, top: Option<Top>) -> Batches {
        let (groups, summary) = (self.summary.groups(top), self.summary);
        let firsts = (0..groups.len()).step_by(BATCH_ROWS);
        stream::iter(firsts.map(move |first| summary.batch(&groups[first..groups.len().min(first + BATCH_ROWS)])))
            .boxed()
    }
}
