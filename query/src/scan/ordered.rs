//! A scan in time order, which reads no further than its consumer asks.
//!
//! Files are sorted, but may overlap each other and the WAL. So what is unread waits in a heap, by the first rank that
//! it can hold, and a row that has been read is given only once nothing unread can come before it.

use std::cmp::Ordering;
use std::collections::{BinaryHeap, VecDeque};
use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::compute::interleave;
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::filter::micros;
use super::group::{Group, Selection};
use super::job::{BATCH_ROWS, Job, Pace, Planned, Rows};
use super::read::{count, first_rows, intersection};
use super::{Order, external};

/// The first read of a row group takes about this many rows, and later ones more, up to [`MOST_STEP_ROWS`].
const FIRST_STEP_ROWS: usize = 1024;
const MOST_STEP_ROWS: usize = 64 << 10;
/// Most scans with a limit end within so many waves, and reading ahead for them would be a waste.
const NARROW_WAVES: u32 = 4;
/// With more than this waiting to be given, reads are small and one at a time.
const CROWDED_BYTES: usize = 16 << 20;

enum Source {
    File(Arc<Planned>),
    /// A row group, and its unread rows once they have been selected.
    Group(Group, Option<Selection>),
    Wal(RecordBatch),
}

struct Unread {
    first_rank: i64,
    source: Source,
}

/// Rows that have been read.
struct Run {
    rows: Rows,
    /// The rank and place of those not given yet, in order.
    ranks: VecDeque<(i64, usize)>,
    bytes: usize,
}

struct Merge {
    job: Arc<Job>,
    order: Order,
    unread: BinaryHeap<Unread>,
    runs: Vec<Run>,
    /// How many more rows may be given.
    room: usize,
    waves: u32,
    most_width: usize,
    memory: MemoryReservation,
}

/// The rows of a job in order. It makes up to `most_width` reads at once.
pub(super) fn scan(
    job: Arc<Job>,
    order: Order,
    most_width: usize,
    memory: MemoryReservation,
) -> BoxStream<'static, Result<Rows>> {
    let rows = async move {
        job.meter().count(|counts| counts.ordered = true);
        let file = |file: &Arc<Planned>| Unread::new(order, &file.data.times, Source::File(file.clone()));
        let mut unread: BinaryHeap<_> = job.begin(true).await?.iter().map(file).collect();
        job.meter().on_wal(|| {
            for rows in job.wal() {
                let widen = |(min, max): (i64, i64), time: &i64| (min.min(*time), max.max(*time));
                let (min, max) = micros(rows.column(job.time)).iter().fold((i64::MAX, i64::MIN), widen);
                if job.filter.may_pass_at(&(min..=max)) {
                    unread.push(Unread::new(order, &(min..=max), Source::Wal(rows.clone())));
                }
            }
        });
        let room = job.spec.shape.limit.unwrap_or(usize::MAX);
        let merge = Merge { job, order, unread, runs: Vec::new(), room, waves: 0, most_width, memory };
        Result::<_>::Ok(stream::try_unfold(merge, Merge::next))
    };
    stream::once(rows).try_flatten().boxed()
}

/// Puts rows that are all in memory in order.
pub(super) fn sort(job: &Job, order: Order, rows: Rows) -> Result<Rows> {
    let run = Run::new(job, order, rows)?;
    gather(&[&run], &Vec::from_iter(run.ranks.iter().map(|(_, row)| (0, *row))))
}

impl Merge {
    async fn next(mut self) -> Result<Option<(Rows, Self)>> {
        let mut pace = Pace::new();
        while self.room > 0 {
            if let Some(rows) = self.take_ready()? {
                self.room -= rows.count;
                return Ok(Some((rows, self)));
            }
            if self.unread.is_empty() {
                break;
            }
            self.read_wave().await?;
            pace.tick().await;
        }
        Ok(None)
    }

    /// The next batch of the rows that nothing unread can come before.
    fn take_ready(&mut self) -> Result<Option<Rows>> {
        let most = self.room.min(BATCH_ROWS);
        // No run offers much more than its share of a batch, so that little is sorted in vain when runs overlap.
        let share = (most / self.runs.len().max(1)).max(most.min(128));
        let ends = self.runs.iter().filter_map(|run| run.ranks.get(share - 1)).map(|(rank, _)| *rank);
        let bound = ends.chain(self.unread.peek().map(|next| next.first_rank)).min().unwrap_or(i64::MAX);
        let is_ready = |run: &&mut Run| run.ranks.front().is_some_and(|first| first.0 <= bound);
        let mut runs: Vec<&mut Run> = self.runs.iter_mut().filter(is_ready).collect();
        if runs.is_empty() {
            return Ok(None);
        }
        let mut ready = Vec::new();
        for (number, run) in runs.iter().enumerate() {
            let ranks = run.ranks.iter().take(most).take_while(|(rank, _)| *rank <= bound);
            ready.extend(ranks.map(|(rank, row)| (*rank, number, *row)));
        }
        // Stable, so that what is taken of each run is its front.
        ready.sort_by_key(|(rank, ..)| *rank);
        let taken: Vec<_> = ready.into_iter().take(most).map(|(_, run, row)| (run, row)).collect();
        for (run, _) in &taken {
            runs[*run].ranks.pop_front();
        }
        let rows = gather(&Vec::from_iter(runs.iter().map(|run| &**run)), &taken)?;
        self.runs.retain(|run| !run.ranks.is_empty());
        self.memory.try_resize(self.runs.iter().map(|run| run.bytes).sum())?;
        Ok(Some(rows.compacted()))
    }

    /// Reads on in the sources that come first.
    async fn read_wave(&mut self) -> Result<()> {
        let crowded = self.memory.size() > CROWDED_BYTES;
        // Without a filter or a store to wait for, the consumer is slower than one reader.
        let is_slow = !self.job.filter.is_window() || self.job.is_remote();
        let width = if is_slow && !crowded && self.waves >= NARROW_WAVES { self.most_width } else { 1 };
        let step = if crowded { FIRST_STEP_ROWS } else { MOST_STEP_ROWS.min(FIRST_STEP_ROWS << self.waves.min(8)) };
        self.waves = self.waves.saturating_add(1);

        let reader = Reader { job: self.job.clone(), order: self.order, step, room: self.room };
        let mut reads =
            std::iter::from_fn(|| self.unread.pop()).take(width).map(|next| reader.clone().read(next.source));
        let Some(first) = reads.next() else { return Ok(()) };
        let others: Vec<_> = reads.map(SpawnedTask::spawn).collect();
        let mut outcomes = vec![first.await?];
        for other in others {
            outcomes.push(other.join_unwind().await.map_err(external)??);
        }
        for (runs, unread) in outcomes {
            self.memory.try_grow(runs.iter().map(|run| run.bytes).sum())?;
            self.runs.extend(runs.into_iter().filter(|run| !run.ranks.is_empty()));
            self.unread.extend(unread);
        }
        Ok(())
    }
}

#[derive(Clone)]
struct Reader {
    job: Arc<Job>,
    order: Order,
    step: usize,
    room: usize,
}

impl Reader {
    /// Takes one step in `source`, and gives what it read and what is left.
    async fn read(self, source: Source) -> Result<(Vec<Run>, Vec<Unread>)> {
        let Reader { job, order, .. } = &self;
        match source {
            Source::Wal(rows) => Ok((vec![Run::new(job, *order, job.read_wal(&rows)?)?], Vec::new())),
            Source::File(file) => {
                let numbers = file.data.groups.clone().filter(|number| job.spec.shape.part.has_group(*number));
                let places: Vec<_> = numbers.map(|number| number - file.data.groups.start).collect();
                let groups = Group::open(job, &file, places.into_iter()).await?.into_iter().filter(Group::may_pass);
                let unread = |group: Group| {
                    let times = group.bounds(job.time).times();
                    Unread::new(*order, &times, Source::Group(group, None))
                };
                Ok((Vec::new(), groups.map(unread).collect()))
            }
            Source::Group(group, selected) => {
                let mut selected = match selected {
                    Some(selected) => selected,
                    None => group.select().await?,
                };
                if job.filter.is_window() {
                    selected = first_rows(&selected, self.room, order.descending);
                }
                let (now, later) = self.cut(&group, &selected);
                let runs =
                    group.read(&now, None).await?.map(|rows| Run::new(job, *order, rows?)).collect::<Result<_>>()?;
                let unread =
                    later.map(|(first_rank, rows)| Unread { first_rank, source: Source::Group(group, Some(rows)) });
                Ok((runs, Vec::from_iter(unread)))
            }
        }
    }

    /// Splits the rows to read now from the rest, between two pages of times, whose index has the rest's first rank.
    fn cut(&self, group: &Group, selected: &Selection) -> (Selection, Option<(i64, Selection)>) {
        let mut pages = group.pages(self.job.time);
        if self.order.descending {
            pages.reverse();
        }
        let mut taken = 0;
        for (rows, page) in pages {
            let here = count(&intersection(selected, std::slice::from_ref(&rows)));
            if here > 0 && taken >= self.step {
                let (now, later) = match self.order.descending {
                    true => (rows.end..usize::MAX, 0..rows.end),
                    false => (0..rows.start, rows.start..usize::MAX),
                };
                let [now, later] = [now, later].map(|rows| intersection(selected, &[rows]));
                return (now, Some((self.order.first_rank(&page.times()), later)));
            }
            taken += here;
        }
        (selected.clone(), None)
    }
}

impl Run {
    fn new(job: &Job, order: Order, rows: Rows) -> Result<Self> {
        let rows = rows.filtered()?;
        let times = micros(&rows.columns[job.place(job.time)]);
        let mut ranks: Vec<_> = times.iter().map(|time| order.rank(*time)).zip(0..).collect();
        // Of rows with one time, the newest first is the last that came.
        if order.descending {
            ranks.reverse();
        }
        ranks.sort_by_key(|(rank, _)| *rank);
        let bytes = rows.columns.iter().map(|column| column.get_buffer_memory_size()).sum::<usize>();
        Ok(Run { bytes: bytes + size_of_val(&ranks[..]), rows, ranks: ranks.into() })
    }
}

/// The rows with these places in these runs.
fn gather(runs: &[&Run], places: &[(usize, usize)]) -> Result<Rows> {
    let column = |place: usize| {
        interleave(&Vec::from_iter(runs.iter().map(|run| run.rows.columns[place].as_ref() as &dyn Array)), places)
    };
    Ok(Rows::all((0..runs[0].rows.columns.len()).map(column).collect::<Result<_, _>>()?, places.len()))
}

impl Unread {
    fn new(order: Order, times: &std::ops::RangeInclusive<i64>, source: Source) -> Self {
        Unread { first_rank: order.first_rank(times), source }
    }
}

impl Ord for Unread {
    /// The greatest is the one to read next.
    fn cmp(&self, other: &Self) -> Ordering {
        other.first_rank.cmp(&self.first_rank)
    }
}

impl PartialOrd for Unread {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Unread {
    fn eq(&self, other: &Self) -> bool {
        self.first_rank == other.first_rank
    }
}

impl Eq for Unread {}
