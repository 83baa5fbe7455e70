//! The levels and values of picked rows, on their way to becoming one PLAIN page.

use parquet::basic::Encoding;
use parquet::column::page::Page;
use parquet::schema::types::ColumnDescriptor;

use super::hybrid::RunWriter;
use super::values::Width;
use crate::wire::Damage;

pub struct Picked {
    pub width: Width,
    pub repetition: RunWriter,
    pub definition: RunWriter,
    pub levels: usize,
    pub value_count: usize,
    /// PLAIN, but booleans take a byte each.
    pub values: Vec<u8>,
}

impl Picked {
    pub fn new(column: &ColumnDescriptor) -> Self {
        Picked {
            width: Width::of(column),
            repetition: RunWriter::new(column.max_rep_level()),
            definition: RunWriter::new(column.max_def_level()),
            levels: 0,
            value_count: 0,
            values: Vec::new(),
        }
    }

    pub fn into_page(self, rows: u64) -> Result<Page, Damage> {
        let count = |count: u64| u32::try_from(count).map_err(|_| Damage("too many values for one read"));
        let (repetition, definition) = (self.repetition.finish(), self.definition.finish());
        let pack = |bits: &[u8]| bits.iter().rev().fold(0, |high, bit| high << 1 | bit & 1);
        let values = if self.width == Width::Bit { self.values.chunks(8).map(pack).collect() } else { self.values };
        Ok(Page::DataPageV2 {
            buf: [&repetition[..], &definition, &values].concat().into(),
            num_values: count(self.levels as u64)?,
            encoding: Encoding::PLAIN,
            num_nulls: count((self.levels - self.value_count) as u64)?,
            num_rows: count(rows)?,
            def_levels_byte_len: count(definition.len() as u64)?,
            rep_levels_byte_len: count(repetition.len() as u64)?,
            is_compressed: false,
            statistics: None,
        })
    }
}
