//! A scan in no order: row groups and uncommitted batches are dealt out to the partitions in turn.

use std::iter::{empty, once};
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::error::Result;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::group::Group;
use super::job::{BATCH_ROWS, Job, Planned, Rows};
use super::leaders::Leaders;
use super::summary::{Totals, known_totals};

/// How many row groups a partition fetches from a store at once.
const READ_AHEAD: usize = 4;

/// What a scan finds.
pub(super) enum Found {
    Rows(Rows),
    /// What statistics say of rows that all pass.
    Totals(Totals),
}

pub(super) enum Piece {
    Known(Totals),
    Group(Arc<Planned>, usize),
    Wal(RecordBatch),
}

/// Reads pieces, each when it is asked for.
pub(super) fn scan(
    job: Arc<Job>,
    pieces: impl Iterator<Item = Piece> + Send + 'static,
) -> BoxStream<'static, Result<Found>> {
    let ahead = if job.is_remote() { READ_AHEAD } else { 1 };
    let leaders = job.spec.shape.top.map(|top| Arc::new(Mutex::new(Leaders::new(top))));
    let readings = stream::iter(pieces).map(move |piece| read(job.clone(), piece, leaders.clone())).buffered(ahead);
    readings.map_ok(stream::iter).try_flatten().boxed()
}

/// What a partition has to read.
pub(super) async fn pieces(job: &Job, partition: usize) -> Result<Vec<Piece>> {
    let shape = &job.spec.shape;
    let (mut pieces, mut turns) = (Vec::new(), (0..shape.partitions).cycle().map(|turn| turn == partition));
    let mut deal = |piece: &mut dyn FnMut() -> Piece| pieces.extend((turns.next() == Some(true)).then(piece));
    for file in job.begin(partition == 0).await? {
        let (data, groups) = (&file.data, file.data.groups.clone());
        match known_totals(job, data.rows(), &data.times, |column| data.bounds(job.table.ids[column])) {
            Some(totals) if shape.part.has_group(groups.start) => deal(&mut || Piece::Known(totals.clone())),
            Some(_) => {}
            None => {
                for group in groups.clone().filter(|group| shape.part.has_group(*group)) {
                    deal(&mut || Piece::Group(file.clone(), group - groups.start));
                }
            }
        }
    }
    for rows in job.wal() {
        for first in (0..rows.num_rows()).step_by(BATCH_ROWS) {
            deal(&mut || Piece::Wal(rows.slice(first, BATCH_ROWS.min(rows.num_rows() - first))));
        }
    }
    Ok(pieces)
}

async fn read(
    job: Arc<Job>,
    piece: Piece,
    leaders: Option<Arc<Mutex<Leaders>>>,
) -> Result<Box<dyn Iterator<Item = Result<Found>> + Send>> {
    let group = match piece {
        Piece::Known(totals) => return Ok(Box::new(once(Ok(Found::Totals(totals))))),
        Piece::Wal(rows) if job.filter.is_window() && job.all_columns().is_empty() => {
            return Ok(Box::new(once(Ok(Found::Rows(Rows::all(Vec::new(), rows.num_rows()))))));
        }
        Piece::Wal(rows) => return Ok(Box::new(once(job.read_wal(&rows).map(Found::Rows)))),
        Piece::Group(file, number) => Group::open(&job, &file, once(number)).await?.pop(),
    };
    let Some(group) = group.filter(Group::may_pass) else { return Ok(Box::new(empty())) };
    let times = group.bounds(job.time).times();
    if let Some(totals) = known_totals(&job, group.rows() as u64, &times, |column| group.bounds(column)) {
        return Ok(Box::new(once(Ok(Found::Totals(totals)))));
    }
    let mut selected = group.select().await?;
    if let Some(limit) = job.spec.shape.limit.filter(|_| job.filter.is_window()) {
        selected = super::read::first_rows(&selected, limit, false);
    }
    Ok(Box::new(group.read(&selected, leaders.as_deref()).await?.map(|rows| rows.map(Found::Rows))))
}
