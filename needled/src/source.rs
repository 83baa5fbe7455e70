//! Where an index's files come from, and how they are indexed: the flags that `needle index` and `needled` share.

use arrow::datatypes::TimeUnit;
use clap::{Args, ValueEnum};
use needle::folder::Folder;
use needle::origin::{Origin, OriginSpec};
use needle::store::{Location, Stores};
use needle::{Indexer, Settings};

use crate::table::TableFlags;

/// The flags that name an origin.
#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Data")]
pub struct SourceFlags {
    /// Parquet to index: a file, folder, glob or object-store URL
    #[arg(long, value_name = "PATH")]
    pub data: Option<String>,

    #[command(flatten)]
    pub table: TableFlags,
}

impl SourceFlags {
    /// The origin that the flags name, if they name one.
    pub fn spec(&self) -> needle::Result<Option<OriginSpec>> {
        Ok(self.table.spec()?.or(self.data.clone().map(|data| OriginSpec::Folder { data })))
    }

    /// Opens the origin that the flags name, or else the one that `index` was built from.
    pub fn open(&self, stores: &Stores, index: &Location, allow_empty: bool) -> needle::Result<Box<dyn Origin>> {
        let spec = match self.spec()? {
            Some(spec) => spec,
            None => Indexer::new(stores, index.clone()).origin()?,
        };
        self.open_spec(spec, stores, index, allow_empty)
    }

    /// Opens the origin `spec` of `index`, with the secrets of the flags.
    pub fn open_spec(
        &self,
        spec: OriginSpec,
        stores: &Stores,
        index: &Location,
        allow_empty: bool,
    ) -> needle::Result<Box<dyn Origin>> {
        match spec {
            OriginSpec::Folder { data } => {
                Ok(Box::new(Folder::new(stores, &data, Some(index))?.allow_empty(allow_empty)))
            }
            OriginSpec::Table { settings } => self.table.open(stores, settings),
        }
    }
}

/// The flags that choose an index's columns. One that is left out keeps what the index has.
#[derive(Args, Clone, Default, PartialEq)]
#[command(next_help_heading = "Columns (a change rebuilds the index; what is left out is kept)")]
pub struct ColumnFlags {
    /// The column to look rows up by; repeat it for a compound key
    #[arg(long, value_name = "COLUMN")]
    key_column: Vec<String>,

    /// Another column to look rows up by; may repeat
    #[arg(long, value_name = "COLUMN")]
    secondary_column: Vec<String>,

    /// Drop the index's secondary keys
    #[arg(long, conflicts_with = "secondary_column")]
    no_secondary_columns: bool,

    /// The column that time bounds and ordering use [default: timestamp, if it has a timestamp type]
    #[arg(long, value_name = "COLUMN")]
    time_column: Option<String>,

    /// The unit of an integer time column
    #[arg(long, value_name = "UNIT", ignore_case = true)]
    time_unit: Option<Unit>,

    /// The column to total for each key and file [default: duration_ms, if there is one]
    #[arg(long, value_name = "COLUMN")]
    sum_column: Option<String>,

    /// Keep only row counts for each key and file, for a smaller index; time bounds still work
    #[arg(long)]
    no_covering: bool,

    /// Undo --no-covering
    #[arg(long, conflicts_with = "no_covering")]
    covering: bool,

    /// Read binary columns as text, as some older writers intend
    #[arg(long)]
    binary_as_string: bool,

    /// Undo --binary-as-string
    #[arg(long, conflicts_with = "binary_as_string")]
    no_binary_as_string: bool,
}

#[derive(ValueEnum, Clone, Copy, PartialEq)]
enum Unit {
    S,
    Ms,
    Us,
    Ns,
}

impl ColumnFlags {
    /// The flags as the library takes them.
    pub fn settings(&self) -> Settings {
        let switch = |on: bool, off: bool| (on || off).then_some(on);
        let names_secondaries = self.no_secondary_columns || !self.secondary_column.is_empty();
        Settings {
            key_columns: self.key_column.clone(),
            secondary_columns: names_secondaries.then(|| self.secondary_column.clone()),
            time_column: self.time_column.clone(),
            time_unit: self.time_unit.map(|unit| match unit {
                Unit::S => TimeUnit::Second,
                Unit::Ms => TimeUnit::Millisecond,
                Unit::Us => TimeUnit::Microsecond,
                Unit::Ns => TimeUnit::Nanosecond,
            }),
            sum_column: self.sum_column.clone(),
            covering: switch(self.covering, self.no_covering),
            binary_as_string: switch(self.binary_as_string, self.no_binary_as_string),
        }
    }
}
