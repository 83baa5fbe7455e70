//! Tables for people. Every cell passes through [`printable`].

use arrow::array::RecordBatch;
use comfy_table::presets::{NOTHING, UTF8_FULL_CONDENSED};
use comfy_table::{CellAlignment, ContentArrangement, Table};
use formats::json::{JsonOptions, RowWriter};

use crate::text::printable;

/// A table that is being filled.
pub struct Grid {
    header: Vec<String>,
    rows: Vec<Vec<String>>,
}

impl Grid {
    pub fn new(header: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        Grid { header: cells(header), rows: Vec::new() }
    }

    pub fn push(&mut self, row: impl IntoIterator<Item = impl AsRef<str>>) {
        self.rows.push(cells(row));
    }

    /// The rows of a batch, each value as a [`cell`].
    pub fn of_rows(batch: &RecordBatch) -> anyhow::Result<Self> {
        let writer = RowWriter::new(batch, JsonOptions::default())?;
        let mut grid = Grid::new(batch.schema_ref().fields().iter().map(|field| field.name()));
        for row in 0..batch.num_rows() {
            let value = |column| {
                let mut json = Vec::new();
                writer.write_value(row, column, &mut json);
                cell(&json)
            };
            grid.push((0..batch.num_columns()).map(value).collect::<anyhow::Result<Vec<_>>>()?);
        }
        Ok(grid)
    }

    /// Puts a column before the others.
    pub fn prepend<'a>(&mut self, name: &str, values: impl IntoIterator<Item = &'a str>) {
        self.header.insert(0, name.into());
        for (row, value) in self.rows.iter_mut().zip(values) {
            row.insert(0, printable(value).into());
        }
    }

    /// The table, or one block for each row if the terminal is too narrow for it.
    pub fn render(&self) -> String {
        let mut table = Table::new();
        table.load_preset(UTF8_FULL_CONDENSED).set_header(&self.header).add_rows(&self.rows);
        let needed: usize = table.column_max_content_widths().iter().map(|width| usize::from(*width) + 3).sum();
        if table.width().is_some_and(|width| width > 0 && needed >= width.into()) {
            let blocks = self.rows.iter().map(|row| pairs(self.header.iter().zip(row)));
            return blocks.collect::<Vec<_>>().join("\n\n");
        }
        for (position, column) in table.column_iter_mut().enumerate() {
            let is_number = |cell: &str| cell == "null" || cell.parse::<f64>().is_ok();
            if self.rows.iter().all(|row| is_number(&row[position])) {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        table.to_string()
    }
}

/// A JSON value, less the quotes if it is text.
pub fn cell(json: &[u8]) -> anyhow::Result<String> {
    Ok(if json.starts_with(b"\"") { serde_json::from_slice(json)? } else { str::from_utf8(json)?.into() })
}

/// Names beside their values, with no frame.
pub fn pairs(pairs: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>) -> String {
    let mut table = Table::new();
    table.load_preset(NOTHING).set_content_arrangement(ContentArrangement::Disabled);
    table.add_rows(pairs.into_iter().map(|(name, value)| cells([name.as_ref(), value.as_ref()])));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 1)));
    table.trim_fmt()
}

fn cells(texts: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<String> {
    texts.into_iter().map(|text| printable(text.as_ref()).into()).collect()
}
