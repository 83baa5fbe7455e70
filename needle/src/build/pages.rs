//! Reading a column chunk once, both to map its pages and, if it is a key, time or sum, to decode them.

use std::sync::Arc;

use bytes::Bytes;
use formats::pages::{ChunkSurvey, claimed_plain_len};
use formats::wire::Span;
use parking_lot::Mutex;
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::types::ColumnDescPtr;

use crate::scan::ReadAhead;

/// The pages of one chunk, mapped as they pass. Clones share their place.
#[derive(Clone)]
pub(super) struct SurveyedPages(Arc<Mutex<State>>);

struct State {
    pages: SerializedPageReader<Recorder>,
    recorder: Arc<Recorder>,
    survey: ChunkSurvey,
}

/// Sees which bytes the page reader takes for each page, which it does not tell.
struct Recorder {
    chunk: ReadAhead,
    /// The latest page, header included, and where it starts.
    latest: Mutex<(u64, Bytes)>,
}

fn external(error: impl std::error::Error + Send + Sync + 'static) -> ParquetError {
    ParquetError::External(Box::new(error))
}

impl Length for Recorder {
    fn len(&self) -> u64 {
        self.chunk.len()
    }
}

impl ChunkReader for Recorder {
    type T = <ReadAhead as ChunkReader>::T;

    fn get_read(&self, start: u64) -> Result<Self::T> {
        self.chunk.get_read(start)
    }

    /// Called once for each page's body. Its header is what lies between that and the page before.
    fn get_bytes(&self, body_start: u64, body_len: usize) -> Result<Bytes> {
        let mut latest = self.latest.lock();
        let start = latest.0 + latest.1.len() as u64;
        let header_len = (body_start - start) as usize;
        *latest = (start, self.chunk.get_bytes(start, header_len + body_len)?);
        claimed_plain_len(&latest.1).map_err(external)?;
        Ok(latest.1.slice(header_len..))
    }
}

impl SurveyedPages {
    pub fn new(chunk: ReadAhead, metadata: &ColumnChunkMetaData, column: ColumnDescPtr) -> Result<Self> {
        let survey = ChunkSurvey::new(column, metadata.compression());
        let recorder = Arc::new(Recorder { chunk, latest: Mutex::new((metadata.byte_range().0, Bytes::new())) });
        let metadata = metadata.clone().into_builder().set_compression(survey.parsing_codec()).build()?;
        let pages = SerializedPageReader::new(recorder.clone(), &metadata, 0, None)?;
        Ok(SurveyedPages(Arc::new(Mutex::new(State { pages, recorder, survey }))))
    }

    /// Maps the pages that nobody has read.
    pub fn map_rest(&self) -> Result<()> {
        self.clone().try_for_each(|page| page.map(drop))
    }

    /// The same, and appends all maps to `layout`. Gives their table, and a row's cost.
    pub fn finish(self, rows: u64, layout: &mut Vec<u8>) -> Result<(Span, u64)> {
        self.map_rest()?;
        let survey = &mut self.0.lock().survey;
        Ok((survey.finish(rows, layout).map_err(external)?, survey.row_cost()))
    }
}

impl Iterator for SurveyedPages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}

impl PageReader for SurveyedPages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        let State { pages, recorder, survey } = &mut *self.0.lock();
        while let Some(page) = pages.get_next_page()? {
            let (offset, stored) = &*recorder.latest.lock();
            let page = survey.add(*offset, stored, page).map_err(external)?;
            // The library would take an empty data page for the end of the column.
            if page.is_dictionary_page() || page.num_values() > 0 {
                return Ok(Some(page));
            }
        }
        Ok(None)
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.0.lock().pages.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.get_next_page().map(drop)
    }
}
