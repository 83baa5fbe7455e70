mod basics;
mod damage;
mod failures;
mod golden;
mod sweeps;

use std::path::Path;
use std::sync::{Arc, LazyLock};

use arrow::array::{AsArray, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef};
use uuid::Uuid;

use crate::disk::Disk;
use crate::fake::FakeDisk;
use crate::{Hold, Options, Receipt, Replay, Result, Wal};

const DIR: &str = "wal";
const TABLE: Uuid = Uuid::from_u128(1);
static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| Arc::new(Schema::new(vec![field("id", 1, DataType::Int64)])));

fn field(name: &str, id: i32, data_type: DataType) -> Field {
    Field::new(name, data_type, true).with_metadata([("PARQUET:field_id".into(), id.to_string())].into())
}

fn rows(ids: impl IntoIterator<Item = i64>) -> RecordBatch {
    RecordBatch::try_new(SCHEMA.clone(), vec![Arc::new(Int64Array::from_iter_values(ids))]).unwrap()
}

fn options(disk: &FakeDisk) -> Options {
    Options { disk: Arc::new(disk.clone()), runway_bytes: 0, ..Options::default() }
}

fn try_open(disk: &FakeDisk) -> Result<(Wal, Replay)> {
    Wal::open(Path::new(DIR), options(disk))
}

fn open(disk: &FakeDisk) -> Wal {
    try_open(disk).unwrap().0
}

fn append(wal: &Wal, id: i64) -> Result<(Receipt, Hold)> {
    wal.append(&[(TABLE, &rows([id]))]).map(|(receipt, mut holds)| (receipt, holds.remove(0)))
}

/// Appends, and waits for the fsync.
fn store(wal: &Wal, id: i64) -> Result<Hold> {
    append(wal, id).and_then(|(receipt, hold)| receipt.wait().map(|()| hold))
}

fn ids(replay: Replay) -> Result<Vec<i64>> {
    let batches = replay.map(|record| Ok(record?.load(&SCHEMA)?.0)).collect::<Result<Vec<_>>>()?;
    Ok(batches.iter().flat_map(|batch| batch.column(0).as_primitive::<Int64Type>().values().to_vec()).collect())
}

/// Opens the log, replays it without releasing anything, and closes it.
fn replayed(disk: &FakeDisk) -> Result<Vec<i64>> {
    try_open(disk).and_then(|(_wal, replay)| ids(replay))
}

fn segments(disk: &FakeDisk) -> Vec<String> {
    disk.list(Path::new(DIR)).unwrap().into_iter().filter(|name| name.ends_with(".wal")).collect()
}
