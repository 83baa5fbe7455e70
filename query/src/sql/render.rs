//! Rows to the bytes of a result. Those count against the memory pool until the client has them.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Schema, SchemaRef};
use arrow::ipc::writer::StreamWriter;
use bytes::Bytes;
use datafusion::common::DFSchema;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool, MemoryReservation};
use formats::json::{JsonOptions, RowWriter, write_string};

use crate::{Error, Format, Request, Result, RowFormat, guard};

/// A result may be this much ahead of its reservation, so that a small one is served from a full pool.
const UNCOUNTED_BYTES: usize = 256 << 10;

pub struct Renderer {
    layout: Layout,
    out: Counted,
    pub rows: u64,
}

enum Layout {
    /// Each row is an array.
    Arrays,
    /// Each row is an object with these keys, written as `"a":`. A line each, or else in an array.
    Objects {
        keys: Vec<Vec<u8>>,
        as_lines: bool,
    },
    Arrow(Box<StreamWriter<Vec<u8>>>, SchemaRef),
}

struct Counted {
    bytes: Vec<u8>,
    held: MemoryReservation,
}

impl Counted {
    /// Counts the bytes so far, and `more` that are about to come.
    fn count(&self, more: usize) -> Result<()> {
        let total = self.bytes.len() + more;
        if total > self.held.size() + UNCOUNTED_BYTES {
            self.held.try_resize(total)?;
        }
        Ok(())
    }
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Renderer {
    /// `columns` names the columns, and `schema` has their types as the plan gives them.
    pub fn new(request: &Request, columns: &DFSchema, schema: &Schema, pool: &Arc<dyn MemoryPool>) -> Result<Self> {
        let as_objects = match request.format {
            Format::Records => request.row_format == RowFormat::Objects,
            format => format == Format::Ndjson,
        };
        let names = names(columns, as_objects);
        let mut bytes = Vec::with_capacity(4096);
        let layout = match request.format {
            Format::Ndjson if names.iter().any(|name| name == "_meta") => {
                return Err(Error::invalid("in NDJSON, the key _meta marks a trailer; give the column another name"));
            }
            Format::Ndjson => Layout::Objects { keys: keys(&names), as_lines: true },
            Format::Records => {
                bytes.extend_from_slice(b"{\"columns\":");
                serde_json::to_writer(&mut bytes, &names).map_err(Error::internal)?;
                bytes.extend_from_slice(b",\"rows\":[");
                if as_objects { Layout::Objects { keys: keys(&names), as_lines: false } } else { Layout::Arrays }
            }
            Format::Arrow => {
                let schema = without_views(schema);
                Layout::Arrow(Box::new(StreamWriter::try_new(Vec::new(), &schema)?), schema)
            }
        };
        Ok(Renderer { layout, out: Counted { bytes, held: MemoryConsumer::new("Result").register(pool) }, rows: 0 })
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let (keys, as_lines) = match &mut self.layout {
            Layout::Arrays => (None, false),
            Layout::Objects { keys, as_lines } => (Some(&*keys), *as_lines),
            Layout::Arrow(writer, schema) => {
                self.out.count(guard::batch_bytes(batch) as usize)?;
                let columns = batch.columns().iter().zip(schema.fields());
                let columns =
                    columns.map(|(column, field)| cast(column, field.data_type())).collect::<Result<_, _>>()?;
                let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
                writer.write(&RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)?;
                self.out.bytes.append(writer.get_mut());
                self.rows += batch.num_rows() as u64;
                return Ok(());
            }
        };
        let values = RowWriter::new(batch, JsonOptions::default()).map_err(Error::invalid)?;
        let [open, close] = if keys.is_some() { *b"{}" } else { *b"[]" };
        for row in 0..batch.num_rows() {
            if self.rows > 0 && !as_lines {
                self.out.bytes.push(b',');
            }
            self.out.bytes.push(open);
            for column in 0..batch.num_columns() {
                if column > 0 {
                    self.out.bytes.push(b',');
                }
                if let Some(keys) = keys {
                    self.out.bytes.extend_from_slice(&keys[column]);
                }
                values.write_value(row, column, &mut self.out.bytes);
                self.out.count(0)?;
            }
            self.out.bytes.push(close);
            if as_lines {
                self.out.bytes.push(b'\n');
            }
            self.rows += 1;
        }
        Ok(())
    }

    /// Ends the rows. Records stay open for the keys that follow them.
    pub fn finish(&mut self) -> Result<()> {
        match &mut self.layout {
            Layout::Objects { as_lines: true, .. } => {}
            Layout::Arrow(writer, _) => {
                writer.finish()?;
                self.out.bytes.append(writer.get_mut());
            }
            _ => write!(self.out.bytes, "],\"row_count\":{}", self.rows).map_err(Error::internal)?,
        }
        Ok(())
    }

    /// What has been written and not taken.
    pub fn bytes(&mut self) -> &mut Vec<u8> {
        &mut self.out.bytes
    }

    pub fn take(&mut self) -> Bytes {
        Bytes::from_owner(Counted { bytes: std::mem::take(&mut self.out.bytes), held: self.out.held.take() })
    }
}

/// The columns' names. As keys they must differ, so there the `id` of two tables become `a.id` and `b.id`.
fn names(columns: &DFSchema, as_keys: bool) -> Vec<String> {
    let is_shared = |name: &String| columns.fields().iter().filter(|field| field.name() == name).count() > 1;
    let names = columns.iter().map(|(table, field)| match table {
        Some(table) if as_keys && is_shared(field.name()) => format!("{table}.{}", field.name()),
        _ => field.name().clone(),
    });
    names.collect()
}

fn keys(names: &[String]) -> Vec<Vec<u8>> {
    let key = |name: &String| {
        let mut key = Vec::new();
        write_string(name, &mut key);
        key.push(b':');
        key
    };
    names.iter().map(key).collect()
}

/// Not every Arrow reader knows view types, and a view would carry the whole page that it points into.
fn without_views(schema: &Schema) -> SchemaRef {
    fn plain(kind: &DataType) -> DataType {
        let field =
            |field: &arrow::datatypes::FieldRef| Arc::new((**field).clone().with_data_type(plain(field.data_type())));
        match kind {
            DataType::Utf8View => DataType::Utf8,
            DataType::BinaryView => DataType::Binary,
            DataType::List(item) => DataType::List(field(item)),
            DataType::Struct(fields) => DataType::Struct(fields.iter().map(field).collect()),
            other => other.clone(),
        }
    }
    let fields = schema.fields().iter().map(|field| {
        // An operator's claim that it has no nulls is not checked until a batch is made with it.
        (**field).clone().with_data_type(plain(field.data_type())).with_nullable(true)
    });
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}
