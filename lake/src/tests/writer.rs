//! Writes small Hadoop tables, with the `iceberg` crate's manifest writers and through our FileIO.

use std::sync::Arc;

use arrow::array::{RecordBatch, new_null_array};
use arrow::compute::{cast, concat};
use arrow::datatypes::{DataType, FieldRef};
use iceberg::spec::*;
use needle::store::{Location, block_on};
use roaring::RoaringTreemap;
use serde_json::{Value, json};

use crate::{columns, file_io};

pub const UUID: &str = "00000000-0000-4000-8000-000000000001";

pub struct Writer {
    pub root: Location,
    /// The next metadata file.
    pub metadata: Value,
    pub manifests: Vec<ManifestFile>,
    version: u32,
    files: u32,
}

/// Columns as `(id, name, type)`.
pub fn columns(columns: &[(i32, &str, Value)]) -> Value {
    let column = |(id, name, kind): &(_, _, _)| json!({"id": id, "name": name, "required": false, "type": kind});
    json!({"type": "struct", "fields": columns.iter().map(column).collect::<Vec<_>>()})
}

pub fn vector_blob(positions: &[u64]) -> Vec<u8> {
    let mut body = vec![0xD1, 0xD3, 0x39, 0x64];
    positions.iter().collect::<RoaringTreemap>().serialize_into(&mut body).unwrap();
    [&(body.len() as u32).to_be_bytes(), &body[..], &crc32fast::hash(&body).to_be_bytes()].concat()
}

impl Writer {
    pub fn create(root: Location, schema: Value) -> Self {
        let metadata = json!({
            "format-version": 3, "table-uuid": UUID, "location": root.to_string(), "next-row-id": 0,
            "last-sequence-number": 0, "last-updated-ms": 0, "last-column-id": 99, "last-partition-id": 1099,
            "schemas": [], "partition-specs": [{"spec-id": 0, "fields": []}], "default-spec-id": 0,
            "sort-orders": [{"order-id": 0, "fields": []}], "default-sort-order-id": 0,
            "properties": {}, "snapshots": [],
        });
        let mut writer = Writer { root, metadata, manifests: Vec::new(), version: 0, files: 0 };
        writer.evolve(schema);
        writer
    }

    fn push(&mut self, list: &str, mut item: Value, id: &str, current: &str) {
        let list = self.metadata[list].as_array_mut().unwrap();
        let number = list.len();
        item[id] = number.into();
        list.push(item);
        self.metadata[current] = number.into();
        self.publish();
    }

    pub fn evolve(&mut self, schema: Value) {
        self.push("schemas", schema, "schema-id", "current-schema-id");
    }

    /// Partitions new files by the identity of a string column, or not at all.
    pub fn partition_by(&mut self, column: Option<i32>) {
        let field = |id| json!({"source-id": id, "field-id": 1000, "name": "zone", "transform": "identity"});
        let fields: Vec<_> = column.into_iter().map(field).collect();
        self.push("partition-specs", json!({"fields": fields}), "spec-id", "default-spec-id");
    }

    pub fn publish(&mut self) {
        self.version += 1;
        self.put(&format!("metadata/v{}.metadata.json", self.version), self.metadata.to_string().into());
    }

    pub fn put(&self, name: &str, bytes: Vec<u8>) -> String {
        let path = self.root.join(name).unwrap().to_string();
        let output = file_io(self.root.stores()).new_output(&path).unwrap();
        block_on(async move { output.write(bytes.into()).await }).unwrap();
        path
    }

    fn table(&self) -> TableMetadata {
        serde_json::from_value(self.metadata.clone()).unwrap()
    }

    /// A file of these bytes, in the partition `zone` if the table has partitions.
    pub fn file(&mut self, zone: &str, bytes: Vec<u8>) -> DataFileBuilder {
        self.files += 1;
        let partition =
            self.table().default_partition_spec().fields().iter().map(|_| Some(Literal::string(zone))).collect();
        let mut file = DataFileBuilder::default();
        file.content(DataContentType::Data).file_format(DataFileFormat::Parquet).partition(partition).record_count(1);
        file.file_size_in_bytes(bytes.len() as u64).file_path(self.put(&format!("data/a%2Fb+c/{}", self.files), bytes));
        file
    }

    /// A Parquet file of those columns of the current schema that the first row names.
    pub fn data(&mut self, zone: &str, rows: Value) -> DataFileBuilder {
        let fields = columns::fields(self.table().current_schema().as_struct().fields()).unwrap();
        let fields: Vec<_> = fields.iter().filter(|field| rows[0].get(field.name()).is_some()).cloned().collect();
        self.file(zone, parquet(&fields, &rows))
    }

    pub fn append(&mut self, zone: &str, rows: Value) -> String {
        let file = self.data(zone, rows);
        self.commit(&[&file]);
        path(&file)
    }

    pub fn equality_deletes(&mut self, zone: &str, ids: &[i32], rows: Value) -> DataFileBuilder {
        let mut file = self.data(zone, rows);
        file.content(DataContentType::EqualityDeletes).equality_ids(Some(ids.into()));
        file
    }

    pub fn position_deletes(&mut self, rows: &[(&str, i64)]) -> DataFileBuilder {
        let schema = columns(&[(2147483546, "file_path", json!("string")), (2147483545, "pos", json!("long"))]);
        let fields = columns::fields(serde_json::from_value::<StructType>(schema).unwrap().fields()).unwrap();
        let rows = rows.iter().map(|(path, position)| json!({"file_path": path, "pos": position})).collect();
        let mut file = self.file("", parquet(&fields, &rows));
        file.content(DataContentType::PositionDeletes);
        file
    }

    pub fn vector(&mut self, target: &str, positions: &[u64]) -> DataFileBuilder {
        let blob = vector_blob(positions);
        let mut file = self.file("", [b"PFA1", &blob[..], b"PFA1"].concat());
        file.content(DataContentType::PositionDeletes).file_format(DataFileFormat::Puffin);
        file.referenced_data_file(Some(target.into())).content_offset(Some(4));
        file.content_size_in_bytes(Some(blob.len() as i64));
        file
    }

    /// Commits a snapshot with `self.manifests` and one more for each file. Its id is its sequence number.
    pub fn commit(&mut self, files: &[&DataFileBuilder]) -> i64 {
        let (table, io) = (self.table(), file_io(self.root.stores()));
        let id = table.last_sequence_number() + 1;
        let output = |name: String| io.new_output(self.root.join(&name).unwrap().to_string()).unwrap();
        for (number, file) in files.iter().enumerate() {
            let (schema, spec) = (table.current_schema().clone(), table.default_partition_spec().as_ref().clone());
            let builder =
                ManifestWriterBuilder::new(output(format!("metadata/m{id}-{number}")), Some(id), schema, spec);
            let file = file.build().unwrap();
            let is_data = file.content_type() == DataContentType::Data;
            let mut writer = if is_data { builder.build_v3_data() } else { builder.build_v3_deletes() };
            writer.add_file(file, UNASSIGNED_SEQUENCE_NUMBER).unwrap();
            let manifest = block_on(writer.write_manifest_file()).unwrap();
            self.manifests.push(ManifestFile { sequence_number: id, min_sequence_number: id, ..manifest });
        }
        let (list, manifests) = (output(format!("metadata/snap-{id}")), self.manifests.clone());
        let snapshot = json!({
            "snapshot-id": id, "sequence-number": id, "timestamp-ms": 0, "manifest-list": list.location(),
            "summary": {"operation": "overwrite"}, "schema-id": table.current_schema_id(),
        });
        let written = block_on(async move {
            let mut writer = ManifestListWriter::v2(list.writer().await?, id, None, id);
            writer.add_manifests(manifests.into_iter())?;
            writer.close().await
        });
        written.unwrap();
        self.metadata["snapshots"].as_array_mut().unwrap().push(snapshot);
        self.metadata["last-sequence-number"] = id.into();
        self.metadata["current-snapshot-id"] = id.into();
        self.publish();
        id
    }
}

pub fn path(file: &DataFileBuilder) -> String {
    file.build().unwrap().file_path().to_owned()
}

/// `rows`, an array of objects, as a Parquet file.
pub fn parquet(fields: &[FieldRef], rows: &Value) -> Vec<u8> {
    fn array(value: &Value, data_type: &DataType) -> arrow::array::ArrayRef {
        match (value, data_type) {
            (Value::Null, _) => new_null_array(data_type, 1),
            (_, DataType::Struct(fields)) => {
                let members = fields.iter().map(|field| array(&value[field.name()], field.data_type())).collect();
                Arc::new(arrow::array::StructArray::new(fields.clone(), members, None))
            }
            _ => {
                let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
                cast(&arrow::array::StringArray::from(vec![text]), data_type).unwrap()
            }
        }
    }
    let data_type = DataType::Struct(fields.into());
    let rows: Vec<_> = rows.as_array().unwrap().iter().map(|row| array(row, &data_type)).collect();
    let rows = concat(&rows.iter().map(AsRef::as_ref).collect::<Vec<_>>()).unwrap();
    let batch = RecordBatch::from(arrow::array::as_struct_array(&rows));
    let mut writer = parquet::arrow::ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}
