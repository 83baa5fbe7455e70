//! Pages to rows, by the Parquet library, wherever the pages come from.

use std::cell::RefCell;
use std::fmt::Display;
use std::sync::{Arc, LazyLock};

use arrow::array::RecordBatch;
use formats::claims::is_plausible;
use formats::file::Constant;
use formats::schema::Projection;
use parking_lot::Mutex;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowGroups};
use parquet::column::page::{Page, PageIterator, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::metadata::{FileMetaData, ParquetMetaData, RowGroupMetaData};
use parquet::schema::types::{ColumnDescPtr, SchemaDescriptor, Type};

use super::{guarded, typed};
use crate::{Error, Result};

/// Decodes a projection's leaves into batches of its columns. Cheap enough to make for each lookup.
///
/// A page reader may fail with an [`Error`] (`?` wraps it), and the caller gets that same error back.
pub(crate) struct Decoder {
    reader: ParquetRecordBatchReader,
    rows_left: usize,
    failure: Failure,
}

/// The error of a page reader. The library would hand it on only as text.
type Failure = Arc<Mutex<Option<ParquetError>>>;

impl Decoder {
    /// `pages` is called once for each of the projection's leaves, in order. Each leaf's pages hold `rows` rows.
    /// A batch has at most `batch_rows`.
    pub(crate) fn new(
        path: impl Display,
        projection: &Projection,
        rows: usize,
        batch_rows: usize,
        pages: impl FnMut(usize) -> Result<Box<dyn PageReader>>,
    ) -> Result<Self> {
        let source = Source { projection, rows, pages: RefCell::new(pages), failure: Failure::default() };
        let batch_rows = batch_rows.min(rows).max(1);
        let reader = guarded(&path, || {
            ParquetRecordBatchReader::try_new_with_row_groups(projection.levels(), &source, batch_rows, None)
                .map_err(|error| typed(&path, error))
        })?;
        Ok(Decoder { reader, rows_left: rows, failure: source.failure })
    }

    /// The next batch, after [`Projection::apply`], or `None` once all rows are given. An error is the last item.
    pub(crate) fn next(
        &mut self,
        path: impl Display,
        projection: &Projection,
        constants: &[Constant],
    ) -> Option<Result<RecordBatch>> {
        let rows_left = std::mem::take(&mut self.rows_left);
        (rows_left > 0).then(|| {
            guarded(&path, || {
                let decoded = self.reader.next().transpose().map_err(|error| {
                    let failure = self.failure.lock().take();
                    failure.map_or_else(|| Error::unreadable(&path, error), |failure| typed(&path, failure))
                })?;
                let decoded = decoded.filter(|decoded| decoded.num_rows() <= rows_left).ok_or_else(|| {
                    Error::unreadable(&path, "its pages do not hold the number of rows that it claims")
                })?;
                let batch = projection.apply(&decoded, constants).map_err(|error| Error::unreadable(&path, error))?;
                self.rows_left = rows_left - batch.num_rows();
                Ok(batch)
            })
        })
    }
}

struct Source<'a, F> {
    projection: &'a Projection,
    rows: usize,
    pages: RefCell<F>,
    failure: Failure,
}

impl<F: FnMut(usize) -> Result<Box<dyn PageReader>>> RowGroups for Source<'_, F> {
    fn num_rows(&self) -> usize {
        self.rows
    }

    fn column_chunks(&self, leaf: usize) -> ParquetResult<Box<dyn PageIterator>> {
        let pages = (self.pages.borrow_mut())(leaf)?;
        let column = self.projection.descriptor().column(leaf);
        Ok(Box::new(OneChunk(Some(Box::new(Checked { pages, column, failure: self.failure.clone() })))))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::empty())
    }

    /// The library asks for this, but looks at it only for virtual columns.
    fn metadata(&self) -> &ParquetMetaData {
        static EMPTY: LazyLock<ParquetMetaData> = LazyLock::new(|| {
            let root = Type::group_type_builder("schema").build().expect("an empty group is valid");
            let schema = Arc::new(SchemaDescriptor::new(Arc::new(root)));
            ParquetMetaData::new(FileMetaData::new(1, 0, None, None, schema, None), Vec::new())
        });
        &EMPTY
    }
}

struct OneChunk(Option<Box<dyn PageReader>>);

impl Iterator for OneChunk {
    type Item = ParquetResult<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.take().map(Ok)
    }
}

impl PageIterator for OneChunk {}

/// Refuses implausible pages, and keeps errors as they were.
struct Checked {
    pages: Box<dyn PageReader>,
    column: ColumnDescPtr,
    failure: Failure,
}

impl Checked {
    fn keep<T>(&self, result: ParquetResult<T>) -> ParquetResult<T> {
        result.map_err(|error| {
            let text = ParquetError::General(error.to_string());
            *self.failure.lock() = Some(error);
            text
        })
    }
}

impl Iterator for Checked {
    type Item = ParquetResult<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}

impl PageReader for Checked {
    fn get_next_page(&mut self) -> ParquetResult<Option<Page>> {
        let page = match self.pages.get_next_page() {
            Ok(Some(page)) if !is_plausible(&page, &self.column) => {
                Err(ParquetError::General(format!("a page of {} claims more values than it holds", self.column.path())))
            }
            page => page,
        };
        self.keep(page)
    }

    fn peek_next_page(&mut self) -> ParquetResult<Option<PageMetadata>> {
        let peeked = self.pages.peek_next_page();
        self.keep(peeked)
    }

    fn skip_next_page(&mut self) -> ParquetResult<()> {
        let skipped = self.pages.skip_next_page();
        self.keep(skipped)
    }

    fn at_record_boundary(&mut self) -> ParquetResult<bool> {
        let boundary = self.pages.at_record_boundary();
        self.keep(boundary)
    }
}
