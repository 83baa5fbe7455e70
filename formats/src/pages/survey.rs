//! Mapping a column chunk's pages, once, when its file is indexed.

use parquet::basic::{Compression, Encoding};
use parquet::column::page::Page;
use parquet::schema::types::ColumnDescPtr;
use zerocopy::IntoBytes;

use super::hybrid::{Hybrid, bit_width};
use super::segments::{Cutter, Segment};
use super::values::Width;
use super::*;
use crate::wire::Input;

const MAX_PAGE_BYTES: usize = 1 << 30;

/// The plain size that a page's header claims, refused if it is past the cap on pages.
pub fn claimed_plain_len(header: &[u8]) -> Result<usize, Damage> {
    // In Thrift's compact form, the header opens with two 32-bit fields: the page's type, and this size.
    const NEXT_I32_FIELD: [u8; 1] = [0x15];
    let mut input = Input(header);
    let mut field =
        || if input.array()? == NEXT_I32_FIELD { input.signed() } else { Err(Damage("invalid page header")) };
    field()?;
    usize::try_from(field()?).ok().filter(|len| *len <= MAX_PAGE_BYTES).ok_or(Damage("a page claims over 1 GiB"))
}

/// The map of one column chunk, made page by page.
#[derive(Debug)]
pub struct ChunkSurvey {
    column: ColumnDescPtr,
    codec: Compression,
    pages: Vec<(PageInfo, Vec<u8>)>,
    rows: u64,
    /// Summed over rows: the plain bytes that reading that row alone would decompress.
    row_costs: u64,
    dictionary_cost: u64,
}

impl ChunkSurvey {
    /// Starts on a chunk of `column`.
    pub fn new(column: ColumnDescPtr, codec: Compression) -> Self {
        ChunkSurvey { column, codec, pages: Vec::new(), rows: 0, row_costs: 0, dictionary_cost: 0 }
    }

    /// The codec to parse pages with before they are [added](Self::add). Those with seek points stay compressed.
    pub fn parsing_codec(&self) -> Compression {
        if self.has_seek_points() { Compression::UNCOMPRESSED } else { self.codec }
    }

    fn has_seek_points(&self) -> bool {
        matches!(self.codec, Compression::UNCOMPRESSED | Compression::SNAPPY | Compression::ZSTD(_))
    }

    /// Maps the next page, whose `stored` bytes are at `offset` in the file, and returns it decompressed.
    pub fn add(&mut self, offset: u64, stored: &[u8], mut page: Page) -> Result<Page, PageError> {
        let Cutter { segments, stops, .. } = self.cut(stored, &mut page)?;
        let mut info = PageInfo {
            offset: offset.into(),
            plain_len: narrow(page.buffer().len()),
            levels: page.num_values().into(),
            values: page.num_values().into(),
            segments: narrow(segments.len()),
            codec: codec_number(self.codec),
            ..PageInfo::default()
        };
        if page.is_dictionary_page() {
            if !self.pages.is_empty() {
                return Err(Damage("a dictionary follows other pages").into());
            }
            info.flags |= IS_DICTIONARY;
        } else {
            locate_levels(&self.column, &page, &mut info)?;
            self.count_rows(page.buffer(), &mut info)?;
        }
        let marks = mark_values(&self.column, &page, &mut info)?;
        if info.has(USES_DICTIONARY) && !self.pages.first().is_some_and(|(first, _)| first.has(IS_DICTIONARY)) {
            return Err(Damage("a page needs a dictionary that is not there").into());
        }
        self.add_cost(&info, &segments);
        if info.has(IS_DICTIONARY) || info.rows > 0 {
            self.pages.push((info, [segments.as_bytes(), marks.as_bytes(), stops.as_bytes()].concat()));
        }
        Ok(page)
    }

    /// About how many plain bytes reading one row decompresses.
    pub fn row_cost(&self) -> u64 {
        self.row_costs / self.rows.max(1)
    }

    /// Appends the pages' maps and then their table to `layout`, and refers to the table.
    pub fn finish(&mut self, rows: u64, layout: &mut Vec<u8>) -> Result<Span, Damage> {
        if self.rows != rows {
            return Err(Damage("a column has another number of rows than its row group"));
        }
        let place = |(info, map): (PageInfo, Vec<u8>)| Ok(PageInfo { map: Span::append(&map, layout)?, ..info });
        let table = self.pages.drain(..).map(place).collect::<Result<Vec<_>, _>>()?;
        Span::append(table.as_bytes(), layout)
    }

    fn cut<'a>(&self, stored: &'a [u8], page: &mut Page) -> Result<Cutter<'a>, Damage> {
        let mut cutter = Cutter { stored, segments: Vec::new(), stops: Vec::new() };
        let uncompressed = uncompressed_len(page);
        let (Page::DataPage { buf: body, .. }
        | Page::DataPageV2 { buf: body, .. }
        | Page::DictionaryPage { buf: body, .. }) = page;
        if !self.has_seek_points() {
            cutter.cut(stored.len(), body.len(), 0);
            return Ok(cutter);
        }
        let body_start = stored.len() - body.len();
        if self.codec == Compression::UNCOMPRESSED || uncompressed >= body.len() {
            cutter.cut_verbatim(body_start..stored.len());
            return Ok(cutter);
        }
        let (start, plain_len) = (body_start + uncompressed, claimed_plain_len(stored)?);
        cutter.cut_verbatim(body_start..start);
        let levels = body.slice(..uncompressed);
        let plain = match self.codec {
            // What follows the levels of a page with no values is not always valid.
            _ if plain_len <= uncompressed => {
                cutter.cut_verbatim(stored.len()..stored.len());
                levels
            }
            Compression::SNAPPY => snappy::cut(&mut cutter, start, &levels, plain_len)?,
            _ => zstd::cut(&mut cutter, start, &levels, plain_len)?.into(),
        };
        if plain.len() != plain_len {
            return Err(Damage("a page decompresses to another size than it claims"));
        }
        *body = plain;
        Ok(cutter)
    }

    fn count_rows(&mut self, plain: &[u8], info: &mut PageInfo) -> Result<(), Damage> {
        let levels = info.levels.get() as usize;
        let mut begun = levels;
        if self.column.max_rep_level() > 0 && levels > 0 {
            let mut repetition = info.repetition_levels(&self.column, &plain[wide(info.repetition)]);
            if repetition.clone().count(1, 0)? == 0 {
                info.flags |= CONTINUES_ROW;
            }
            begun = repetition.count(levels, 0)?;
        }
        if self.column.max_def_level() > 0 {
            let mut definition = info.definition_levels(&self.column, &plain[wide(info.definition)]);
            info.values = narrow(definition.count(levels, self.column.max_def_level() as u32)?);
        }
        let continued = usize::from(info.has(CONTINUES_ROW));
        info.first_row = self.rows.checked_sub(continued as u64).ok_or(Damage("a column starts inside a row"))?.into();
        info.rows = narrow(begun + continued);
        self.rows += begun as u64;
        Ok(())
    }

    fn add_cost(&mut self, info: &PageInfo, segments: &[Segment]) {
        let middle = info.plain_len.get() as usize / 2;
        let cost = match self.codec {
            Compression::SNAPPY if info.values_kind != VALUES_OTHER => middle.min(32 << 10),
            _ if info.values_kind == VALUES_OTHER => middle * 4,
            _ => SegmentRun::new(info, segments, segments::covering(segments, middle..middle + 1)).plain_range().len(),
        } as u64;
        if info.has(IS_DICTIONARY) {
            self.dictionary_cost = cost;
        }
        let cost = cost + self.dictionary_cost * u64::from(info.has(USES_DICTIONARY));
        self.row_costs = self.row_costs.saturating_add(cost * u64::from(info.rows.get()));
    }
}

/// How much of the start of a page's body no codec applies to, which may be more than it has.
pub(super) fn uncompressed_len(page: &Page) -> usize {
    match *page {
        Page::DataPageV2 { is_compressed: false, .. } => usize::MAX,
        Page::DataPageV2 { def_levels_byte_len, rep_levels_byte_len, .. } => {
            def_levels_byte_len as usize + rep_levels_byte_len as usize
        }
        Page::DataPage { .. } | Page::DictionaryPage { .. } => 0,
    }
}

/// Finds the levels and the values in a data page's plain form.
fn locate_levels(column: &ColumnDescPtr, page: &Page, info: &mut PageInfo) -> Result<(), Damage> {
    let plain = page.buffer();
    let mut input = Input(plain);
    let mut take = |len: Option<usize>| {
        let len = len.map_or_else(|| input.array().map(|len| u32::from_le_bytes(len) as usize), Ok)?;
        input.take(len)?;
        let end = plain.len() - input.0.len();
        Ok::<_, Damage>([narrow(end - len), narrow(end)])
    };
    match *page {
        Page::DataPageV2 { rep_levels_byte_len, def_levels_byte_len, .. } => {
            info.repetition = take(Some(rep_levels_byte_len as usize))?;
            info.definition = take(Some(def_levels_byte_len as usize))?;
        }
        Page::DataPage { rep_level_encoding, def_level_encoding, num_values, .. } => {
            let mut levels = |max: i16, encoding: Encoding, packed: u8| match encoding {
                _ if max == 0 => take(Some(0)),
                Encoding::RLE => take(None),
                #[expect(deprecated, reason = "old files have it")]
                Encoding::BIT_PACKED => {
                    info.flags |= packed;
                    take(Some((num_values as usize * usize::from(bit_width(max))).div_ceil(8)))
                }
                _ => Err(Damage("levels have an unknown encoding")),
            };
            let repetition = levels(column.max_rep_level(), rep_level_encoding, PACKED_REPETITION)?;
            let definition = levels(column.max_def_level(), def_level_encoding, PACKED_DEFINITION)?;
            (info.repetition, info.definition) = (repetition, definition);
        }
        Page::DictionaryPage { .. } => {}
    }
    info.values_start = info.definition[1];
    Ok(())
}

/// Says how the page's values can be reached, checks that they are all there, and marks some if their sizes vary.
fn mark_values(column: &ColumnDescPtr, page: &Page, info: &mut PageInfo) -> Result<Vec<ValueMark>, Damage> {
    let (plain, count, width) = (page.buffer(), info.values.get() as usize, Width::of(column));
    let mut input = Input(&plain[info.values_start.get() as usize..]);
    info.values_kind = match page.encoding() {
        _ if page.is_dictionary_page() || count == 0 => VALUES_PLAIN,
        Encoding::PLAIN => VALUES_PLAIN,
        Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY => {
            info.flags |= USES_DICTIONARY;
            [info.index_width] = input.array()?;
            VALUES_HYBRID
        }
        Encoding::RLE if width == Width::Bit => {
            input.array::<4>()?;
            info.index_width = 1;
            VALUES_HYBRID
        }
        _ => VALUES_OTHER,
    };
    info.values_start = narrow(plain.len() - input.0.len());

    let (mut marks, mut next) = (Vec::new(), plain.len() - input.0.len() + STRIDE);
    let mut mark = |value: usize, unread: usize| {
        let offset = plain.len() - unread;
        if offset >= next {
            marks.push(ValueMark { value: narrow(value), offset: narrow(offset) });
            next = offset + STRIDE;
        }
    };
    match (info.values_kind, width) {
        (VALUES_HYBRID, _) if info.index_width > 32 => return Err(Damage("dictionary indices are too wide")),
        (VALUES_HYBRID, _) => {
            let (mut runs, mut value) = (Hybrid::new(input.0, info.index_width), 0);
            while value < count {
                mark(value, runs.unread());
                value += runs.skip_run()?;
            }
        }
        (VALUES_PLAIN, Width::Counted) => {
            for value in 0..count {
                mark(value, input.0.len());
                values::next_counted(&mut input)?;
            }
        }
        (VALUES_PLAIN, Width::Bytes(len)) => _ = input.take(count * len)?,
        (VALUES_PLAIN, Width::Bit) => _ = input.take(count.div_ceil(8))?,
        _ => {}
    }
    Ok(marks)
}
