//! The whole-page path: the `parquet` crate parses, decompresses and decodes, so any page that it reads works.
//!
//! It asks for stored bytes only, so a page is decompressed for each read. The plain bytes that callers cache lack the
//! page's header, and would not spare the decoding of every value before the wanted one.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::{Compression, Encoding};
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl, get_column_reader};
use parquet::data_type::{AsBytes, DataType};
use parquet::errors::Result as ParquetResult;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::types::ColumnDescPtr;

use super::picked::Picked;
use super::values::Width;
use super::view::{OrInvalid, PageAccess, PageView};
use super::{Chunk, PageError, PageInfo, codec_of};
use crate::claims::is_plausible;
use crate::wire::Damage;

/// Pages in memory, as the `parquet` crate's readers take them.
#[derive(Debug)]
pub struct PageQueue(pub VecDeque<Page>);

impl Iterator for PageQueue {
    type Item = ParquetResult<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.pop_front().map(Ok)
    }
}

impl PageReader for PageQueue {
    fn get_next_page(&mut self) -> ParquetResult<Option<Page>> {
        self.next().transpose()
    }

    fn peek_next_page(&mut self) -> ParquetResult<Option<PageMetadata>> {
        Ok(self.0.front().map(|page| PageMetadata {
            num_rows: None,
            num_levels: Some(page.num_values() as usize),
            is_dict: page.is_dictionary_page(),
        }))
    }

    fn skip_next_page(&mut self) -> ParquetResult<()> {
        self.get_next_page().map(drop)
    }
}

/// Parses and decompresses one stored page.
pub(super) fn parse(page: &PageInfo, stored: Bytes, column: &ColumnDescPtr) -> Result<Page, PageError> {
    parse_as(codec_of(page.codec)?, stored, column)
}

/// The same with any `codec`. With none, the page's body stays as it is stored.
pub(super) fn parse_as(codec: Compression, stored: Bytes, column: &ColumnDescPtr) -> Result<Page, PageError> {
    let chunk = ColumnChunkMetaData::builder(column.clone())
        .set_compression(codec)
        .set_total_compressed_size(stored.len() as i64)
        .build()?;
    let page = SerializedPageReader::new(Arc::new(stored), &chunk, 0, None)?.get_next_page()?;
    Ok(page.ok_or(Damage("a page is missing"))?)
}

/// Decodes the page up to the last of `rows`, and copies those to `out`. Keeps a dictionary it reads in `dictionary`.
pub(super) fn pick<A: PageAccess>(
    chunk: &Chunk,
    view: &PageView,
    dictionary: &mut Option<Page>,
    rows: &[Range<usize>],
    access: &A,
    out: &mut Picked,
) -> Result<(), A::Error> {
    let read = |view: &PageView| parse(view.info, access.stored(&view.whole())?, chunk.column).or_invalid(access);
    let mut pages = VecDeque::from([read(view)?]);
    // The survey has checked that the values of a dictionary are there, but not those of this page.
    if !is_plausible(&pages[0], chunk.column) {
        return Err(Damage("it claims more values than it holds")).or_invalid(access);
    }
    let encoding = pages[0].encoding();
    let uses_dictionary = matches!(encoding, Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY);
    if let Some(info) = chunk.dictionary.filter(|_| uses_dictionary) {
        let page = dictionary.take().map_or_else(|| read(&PageView::open(info, access)?), Ok)?;
        pages.push_front(dictionary.insert(page).clone());
    }
    match get_column_reader(chunk.column.clone(), Box::new(PageQueue(pages))) {
        ColumnReader::BoolColumnReader(reader) => copy_rows(reader, encoding, rows, access, out),
        ColumnReader::Int32ColumnReader(reader) => copy_rows(reader, encoding, rows, access, out),
        ColumnReader::Int64ColumnReader(reader) => copy_rows(reader, encoding, rows, access, out),
        ColumnReader::Int96ColumnReader(reader) => copy_rows(reader, encoding, rows, access, out),
        ColumnReader::FloatColumnReader(reader) => copy_rows(reader, encoding, rows, access, out),
        ColumnReader::DoubleColumnReader(reader) => copy_rows(reader, encoding, rows, access, out),
        ColumnReader::ByteArrayColumnReader(reader) => copy_rows(reader, encoding, rows, access, out),
        ColumnReader::FixedLenByteArrayColumnReader(reader) => copy_rows(reader, encoding, rows, access, out),
    }
}

fn copy_rows<T: DataType, A: PageAccess>(
    mut reader: ColumnReaderImpl<T>,
    encoding: Encoding,
    rows: &[Range<usize>],
    access: &A,
    out: &mut Picked,
) -> Result<(), A::Error> {
    let mut at = 0;
    for rows in rows {
        let (mut definition, mut repetition, mut values) = (Vec::new(), Vec::new(), Vec::new());
        let skip = rows.start - std::mem::replace(&mut at, rows.end);
        let skipped = skip_rows(&mut reader, encoding, skip).or_invalid(access)?;
        let (read, _, levels) = reader
            .read_records(rows.len(), Some(&mut definition), Some(&mut repetition), &mut values)
            .or_invalid(access)?;
        if (skipped, read) != (skip, rows.len()) {
            return Err(Damage("a page has fewer rows than it claims")).or_invalid(access);
        }
        access.admit(levels + values.iter().map(|value| value.as_bytes().len()).sum::<usize>())?;
        repetition.iter().for_each(|level| out.repetition.push(*level as u32, 1));
        definition.iter().for_each(|level| out.definition.push(*level as u32, 1));
        for value in values.iter().map(AsBytes::as_bytes) {
            if out.width == Width::Counted {
                out.values.extend_from_slice(&(value.len() as u32).to_le_bytes());
            }
            out.values.extend_from_slice(value);
        }
        out.levels += levels;
        out.value_count += values.len();
    }
    Ok(())
}

fn skip_rows<T: DataType>(reader: &mut ColumnReaderImpl<T>, encoding: Encoding, rows: usize) -> ParquetResult<usize> {
    if encoding != Encoding::DELTA_BINARY_PACKED {
        return reader.skip_records(rows);
    }
    // The crate skips only in miniblocks of 32 or 64 values, and DuckDB's have 256. It can read any.
    const STEP: usize = 4096;
    (0..rows).step_by(STEP).try_fold(0, |skipped, start| {
        let (mut definition, mut repetition, mut values) = (Vec::new(), Vec::new(), Vec::new());
        let step = STEP.min(rows - start);
        Ok(skipped + reader.read_records(step, Some(&mut definition), Some(&mut repetition), &mut values)?.0)
    })
}
