mod catalogs;
mod deletes;
#[path = "../../../needle/src/store/mock.rs"]
mod mock;
mod schemas;
mod snapshots;
pub(crate) mod writer;

use formats::json::{JsonOptions, RowWriter};
use formats::schema::Binding;
use needle::origin::{Columns, Listing, Origin};
use needle::scan::ParquetFile;
use needle::store::{Location, Stores};
use needle::{Error, Result};
use serde_json::{Value, json};
use tempfile::TempDir;
use writer::{Writer, columns};

use crate::{Catalog, IcebergTable, Secrets, TableSpec};

/// The columns `k` (1), `tier` (2) and `zone` (3).
fn usual_columns() -> Value {
    columns(&[(1, "k", json!("int")), (2, "tier", json!("string")), (3, "zone", json!("string"))])
}

fn new_table(schema: Value) -> (TempDir, Writer) {
    let folder = tempfile::tempdir().unwrap();
    let root = Stores::with_options([]).locate(folder.path().join("t").to_str().unwrap()).unwrap();
    (folder, Writer::create(root, schema))
}

fn open(path: &Location, snapshot_id: Option<i64>) -> IcebergTable {
    let spec = TableSpec { catalog: Catalog::Path { path: path.to_string() }, snapshot_id };
    IcebergTable::new(path.stores(), spec, Secrets::default()).unwrap()
}

fn list(table: &IcebergTable) -> Listing {
    table.list(None).unwrap().unwrap()
}

/// The live rows of a listing, as an index would hold them.
fn scan(table: &IcebergTable, listing: &Listing) -> Result<Vec<Value>> {
    let Columns::Declared { fields, name_mapping } = listing.columns.clone() else { panic!("a table has a schema") };
    let (binding, mut rows) = (Binding::ById { name_mapping }, Vec::new());
    for file in &listing.files {
        let (deleted, mut positions) = (table.deleted_rows(file)?, 0..);
        let parquet = ParquetFile::open(&listing.root.join(&file.path)?, &file.identity)?;
        for batch in parquet.batches(&binding, &fields, &file.constants)? {
            let batch = batch?;
            let writer = RowWriter::new(&batch, JsonOptions::default()).unwrap();
            for row in (0..batch.num_rows()).filter(|_| !deleted.contains(positions.next().unwrap())) {
                let mut text = Vec::new();
                writer.write_object(row, &mut text);
                rows.push(serde_json::from_slice(&text).unwrap());
            }
        }
    }
    rows.sort_by_key(Value::to_string);
    Ok(rows)
}

fn try_rows(table: &IcebergTable) -> Result<Vec<Value>> {
    scan(table, &table.list(None)?.unwrap())
}

fn rows(writer: &Writer) -> Vec<Value> {
    try_rows(&open(&writer.root, None)).unwrap()
}

fn keys(writer: &Writer) -> Vec<i64> {
    rows(writer).iter().map(|row| row["k"].as_i64().unwrap()).collect()
}

fn catalog_error<T>(result: Result<T>) -> String {
    match result.err() {
        Some(Error::Catalog(message)) => message,
        other => panic!("expected a catalog error, got {other:?}"),
    }
}
