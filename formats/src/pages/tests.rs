//! Pages that are valid but that no writer at hand makes: rows that span pages, BIT_PACKED levels, and Snappy copies
//! that reach anywhere.

use std::sync::Arc;

use bytes::Bytes;
use parquet::column::reader::{get_column_reader, get_typed_column_reader};
use parquet::data_type::Int64Type;
use parquet::schema::parser::parse_message_type;
use parquet::schema::types::{ColumnDescPtr, SchemaDescriptor};
use rand::prelude::*;

use super::hybrid::RunWriter;
use super::*;
use crate::wire::{put_signed, put_varint};

/// A repetition level, and a value unless the list is empty.
type Level = (i16, Option<i64>);

struct File {
    column: ColumnDescPtr,
    bytes: Vec<u8>,
    layout: Vec<u8>,
    planned: Vec<PlannedRange>,
}

fn part(bytes: &[u8], range: Range<u64>) -> Bytes {
    Bytes::copy_from_slice(&bytes[range.start as usize..range.end as usize])
}

impl PageAccess for File {
    type Error = PageError;

    fn map(&self, page: &PageInfo) -> Result<Bytes, PageError> {
        Ok(part(&self.layout, page.map().range(0)))
    }

    fn stored(&self, run: &SegmentRun) -> Result<Bytes, PageError> {
        let range = run.stored_range();
        assert!(self.planned.iter().any(|plan| plan.range.start <= range.start && range.end <= plan.range.end));
        let bytes = part(&self.bytes, range);
        assert!(run.matches(&bytes));
        Ok(bytes)
    }

    fn plain(&self, run: &SegmentRun) -> Result<Bytes, PageError> {
        run.decompress(self.stored(run)?, &self.column)
    }

    fn admit(&self, _: usize) -> Result<(), PageError> {
        Ok(())
    }

    fn invalid(&self, error: PageError) -> PageError {
        error
    }
}

/// Snappy with literals of every length form, and copies from any distance that has the same bytes.
fn compress(plain: &[u8], rng: &mut StdRng) -> Vec<u8> {
    let (mut out, mut at) = (Vec::new(), 0);
    put_varint(plain.len() as u64, &mut out);
    while at < plain.len() {
        let reach = *[4, 300, 20_000].choose(rng).unwrap();
        let distance = 8 * rng.random_range(1..reach);
        let same =
            (at..plain.len()).take(64).take_while(|n| at >= distance && plain[*n] == plain[n - distance]).count();
        if same > 0 {
            let (kind, distance_len) = if distance < 1 << 16 && rng.random() { (2, 2) } else { (3, 4) };
            out.push((same as u8 - 1) << 2 | kind);
            out.extend(&(distance as u32).to_le_bytes()[..distance_len]);
            at += same;
            continue;
        }
        let len = (plain.len() - at).min(if rng.random_ratio(1, 500) { rng.random_range(1..9000) } else { 1 });
        let len_bytes = rng.random_range(if len == 1 { 0..3 } else { 2..5 });
        out.push(if len_bytes == 0 { 0 } else { (59 + len_bytes as u8) << 2 });
        out.extend(&(len as u32 - 1).to_le_bytes()[..len_bytes]);
        out.extend(&plain[at..at + len]);
        at += len;
    }
    out
}

/// A version 1 page, header included.
fn page(levels: &[Level], rng: &mut StdRng) -> Vec<u8> {
    let (mut plain, packed) = (Vec::new(), rng.random::<bool>());
    for level in [|level: &Level| level.0 as u8, |level: &Level| u8::from(level.1.is_some())] {
        if packed {
            plain.extend(levels.chunks(8).map(|byte| byte.iter().rev().fold(0, |high, one| high << 1 | level(one))));
        } else {
            let mut runs = RunWriter::new(1);
            levels.iter().for_each(|one| runs.push(level(one).into(), 1));
            let runs = runs.finish();
            plain.extend((runs.len() as u32).to_le_bytes().into_iter().chain(runs));
        }
    }
    plain.extend(levels.iter().filter_map(|level| level.1).flat_map(i64::to_le_bytes));
    let (body, level_encoding, mut out) = (compress(&plain, rng), if packed { 4 } else { 3 }, Vec::new());
    let fields = [0, plain.len(), body.len(), levels.len(), 0, level_encoding, level_encoding];
    for (number, value) in fields.into_iter().enumerate() {
        out.extend_from_slice(if number == 3 { &[0x2c, 0x15] } else { &[0x15] });
        put_signed(value as i128, &mut out);
    }
    [&out, &[0, 0][..], &body].concat()
}

fn survey(levels: &[Level], rows: usize, rng: &mut StdRng) -> (File, Bytes) {
    let schema = parse_message_type("message m { repeated int64 v; }").unwrap();
    let column = SchemaDescriptor::new(Arc::new(schema)).column(0);
    let mut survey = ChunkSurvey::new(column.clone(), Compression::SNAPPY);
    let mut file = File { column, bytes: Vec::new(), layout: Vec::new(), planned: Vec::new() };
    for levels in levels.chunks(*[3, 100, 20_000].choose(rng).unwrap()) {
        let stored = page(levels, rng);
        let parsed = whole::parse(&PageInfo::default(), stored.clone().into(), &file.column).unwrap();
        survey.add(file.bytes.len() as u64, &stored, parsed).unwrap();
        file.bytes.extend(stored);
    }
    let table = survey.finish(rows as u64, &mut file.layout).unwrap();
    let table = part(&file.layout, table.range(0));
    (file, table)
}

#[test]
fn picked_rows_are_the_rows_that_were_written() {
    for seed in 0..24 {
        let mut rng = StdRng::seed_from_u64(seed);
        let row = |_| match rng.random_range(0..9) {
            0 => vec![(0, None)],
            len => (0..len).map(|n| (i16::from(n > 0), Some(rng.random_range(0..500)))).collect(),
        };
        let rows: Vec<Vec<Level>> = (0..3000).map(row).collect();
        let (mut file, table) = survey(&rows.concat(), rows.len(), &mut rng);
        let column = file.column.clone();
        for (share, whole_pages) in [(0.001, false), (0.3, false), (0.01, true)] {
            let mut wanted = Vec::new();
            (0..3000)
                .filter(|_| rng.random_bool(share))
                .for_each(|row| crate::wire::push_range(&mut wanted, row..row + 1));
            let chunk = Chunk::new(&column, &table, whole_pages).unwrap();
            file.planned = plan(&chunk, &wanted, &file).unwrap();
            let pages = Box::new(PageQueue([pick(&chunk, &wanted, &file).unwrap()].into()));

            let (mut definition, mut repetition, mut values) = (Vec::new(), Vec::new(), Vec::new());
            let mut reader = get_typed_column_reader::<Int64Type>(get_column_reader(column.clone(), pages));
            reader.read_records(usize::MAX, Some(&mut definition), Some(&mut repetition), &mut values).unwrap();
            let mut values = values.into_iter();
            let found = repetition
                .into_iter()
                .zip(definition.iter().map(|level| (*level == 1).then(|| values.next().unwrap())));
            assert!(found.eq(wanted.into_iter().flatten().flat_map(|row| rows[row as usize].clone())), "seed {seed}");
        }
    }
}
