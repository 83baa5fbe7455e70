//! What a copy's footers keep of the source's key-value metadata.
//!
//! Arrow writers add `ARROW:schema`, from which their readers restore time zones, durations, dictionaries and the like.
//! It must list exactly the file's columns, so it is rebuilt column by column.

use std::collections::HashSet;

use arrow::datatypes::{DataType, FieldRef, Fields, Schema};
use arrow::ipc::convert::try_schema_from_ipc_buffer;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use formats::schema::CopySchema;
use parquet::arrow::{ARROW_SCHEMA_META_KEY, encode_arrow_schema};
use parquet::file::metadata::{FileMetaData, KeyValue};

use crate::scan::guarded;

#[derive(Default)]
pub(super) struct CommonMetadata {
    /// The other entries that every file so far has; `None` before the first.
    entries: Option<Vec<KeyValue>>,
    /// The distinct columns of the files' Arrow schemas.
    hints: HashSet<Fields>,
}

impl CommonMetadata {
    pub fn add(&mut self, file: &FileMetaData) {
        let entries = file.key_value_metadata().into_iter().flatten();
        let (hint, others): (Vec<_>, Vec<_>) = entries.partition(|entry| entry.key == ARROW_SCHEMA_META_KEY);
        self.hints.extend(hint.first().and_then(|entry| decode_hint(entry.value.as_ref()?)));
        let common = self.entries.get_or_insert_with(|| others.iter().copied().cloned().collect());
        common.retain(|entry| others.contains(&entry));
    }

    pub fn for_copy(self, schema: &CopySchema) -> Vec<KeyValue> {
        // An entry may describe the columns, as Spark's does, so it is true only of a copy with the same ones.
        let mut entries = self.entries.filter(|_| !schema.kept.contains(&false)).unwrap_or_default();
        if self.hints.is_empty() {
            return entries;
        }
        let fields = schema.carried.iter().zip(&schema.kept).map(|(carried, kept)| {
            let hint = agreed_hint(&self.hints, carried.name()).filter(|_| *kept);
            let mut field = hint.unwrap_or(carried).as_ref().clone().with_nullable(carried.is_nullable());
            // Together, the files may have more distinct values than a narrow dictionary can number.
            if let DataType::Dictionary(_, values) = field.data_type() {
                field.set_data_type(DataType::Dictionary(DataType::Int32.into(), values.clone()));
            }
            field
        });
        let metadata = entries.iter().filter_map(|entry| Some((entry.key.clone(), entry.value.clone()?)));
        let hint = Schema::new_with_metadata(fields.collect::<Fields>(), metadata.collect());
        entries.push(KeyValue::new(ARROW_SCHEMA_META_KEY.into(), encode_arrow_schema(&hint)));
        entries
    }
}

fn agreed_hint<'a>(hints: &'a HashSet<Fields>, name: &str) -> Option<&'a FieldRef> {
    let mut fields = hints.iter().filter_map(|fields| Some(fields.find(name)?.1));
    let first = fields.next()?;
    fields.all(|other| other.data_type() == first.data_type() && other.metadata() == first.metadata()).then_some(first)
}

/// It is only a hint, so one that cannot be read is left out.
fn decode_hint(text: &str) -> Option<Fields> {
    let bytes = BASE64_STANDARD.decode(text).ok()?;
    guarded(ARROW_SCHEMA_META_KEY, || Ok(try_schema_from_ipc_buffer(&bytes).ok())).ok()?.map(|schema| schema.fields)
}
