//! How to turn files of one schema into some of a table's columns. Working that out is slow, so it is cached.

use std::sync::Arc;

use formats::schema::{FileSchema, Projection};

use crate::source::IndexedFile;
use crate::table::Table;
use crate::{Error, Result};

#[derive(Debug)]
pub(crate) struct Decoder {
    pub schema: FileSchema,
    pub projection: Projection,
}

/// A table's decoders, by the checksum of a file's schema and the columns wanted.
#[derive(Debug)]
pub(crate) struct Decoders(quick_cache::sync::Cache<(u64, Vec<usize>), Arc<Decoder>>);

impl Default for Decoders {
    fn default() -> Self {
        Decoders(quick_cache::sync::Cache::new(256))
    }
}

/// A copy of a table may be changed, so it starts with none.
impl Clone for Decoders {
    fn clone(&self) -> Self {
        Decoders::default()
    }
}

/// They are no part of what a table is.
impl PartialEq for Decoders {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Table {
    /// The decoder for `columns` of files with the encoded schema that `schema` gives, whose checksum this is.
    pub(crate) fn decoder<B: AsRef<[u8]>>(
        &self,
        path: &str,
        checksum: u64,
        schema: impl FnOnce() -> Result<B>,
        columns: &[usize],
    ) -> Result<Arc<Decoder>> {
        self.decoders.0.get_or_insert_with(&(checksum, columns.to_vec()), || {
            let unreadable = |error| Error::unreadable(path, error);
            let schema = FileSchema::decode(schema()?.as_ref(), &self.binding).map_err(unreadable)?;
            let projection = Projection::new(&schema, self.project(columns).fields()).map_err(unreadable)?;
            Ok(Arc::new(Decoder { schema, projection }))
        })
    }
}

impl IndexedFile<'_> {
    pub(super) fn decoder(&self, table: &Table, columns: &[usize]) -> Result<Arc<Decoder>> {
        let record = &self.record;
        table.decoder(&record.path, record.schema.checksum(), || self.fragment.schema(record), columns)
    }
}
