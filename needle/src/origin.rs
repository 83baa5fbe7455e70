//! Where an index's files come from: a folder, or a table's snapshot.

use arrow::datatypes::Fields;
use bytes::Bytes;
use formats::file::{Constant, Identity};
use formats::schema::MappedName;
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::store::Location;

/// A changing set of data files.
pub trait Origin: Send + Sync {
    /// What the index stores so that a later run finds this origin again.
    fn spec(&self) -> OriginSpec;

    /// The files there are now, or `None` if nothing has changed since `previous`. Only tables can tell.
    fn list(&self, previous: Option<&Checkpoint>) -> Result<Option<Listing>>;

    /// The files there are now, all read anew. `previous` serves only to refuse a table that has replaced that one.
    fn list_anew(&self, _previous: &Checkpoint) -> Result<Option<Listing>> {
        self.list(None)
    }

    /// The positions of the deleted rows in a file of the latest listing.
    ///
    /// Called in parallel, and only for files that are being indexed.
    fn deleted_rows(&self, _file: &ListedFile) -> Result<RoaringTreemap> {
        Ok(RoaringTreemap::new())
    }
}

/// An origin as the index remembers it. It holds no secret.
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum OriginSpec {
    /// Plain files.
    Folder {
        /// An absolute path, glob or URL.
        data: String,
    },
    /// A table.
    Table {
        /// How to find it, in the terms of the crate that reads it.
        settings: serde_json::Value,
    },
}

/// What an origin knew at one listing. The index stores it and hands it back.
#[derive(Clone, Debug)]
pub struct Checkpoint {
    /// The table's snapshot, if it has one.
    pub snapshot: Option<String>,
    /// The origin's own versioned bytes.
    pub state: Bytes,
}

/// An origin's files at one moment.
#[derive(Clone, Debug)]
pub struct Listing {
    /// What the files' paths are relative to.
    pub root: Location,
    /// Sorted by path.
    pub files: Vec<ListedFile>,
    /// The columns of the rows.
    pub columns: Columns,
    /// To be passed to the next listing.
    pub checkpoint: Option<Checkpoint>,
}

/// How the columns of an origin's rows are known.
#[derive(Clone, Debug)]
pub enum Columns {
    /// The union of the files' columns, matched by name. A file may turn out not to be Parquet.
    Inferred {
        /// Hive folders' columns, `Int64` or `Utf8`, which come after the files' own.
        folders: Fields,
    },
    /// A table's schema, matched by field id.
    Declared {
        /// The columns, with their field ids.
        fields: Fields,
        /// Gives ids to the columns of files that have none.
        name_mapping: Vec<MappedName>,
    },
}

/// One file of a listing.
#[derive(Clone, Debug, PartialEq)]
pub struct ListedFile {
    /// What the listing's root joins to reach it.
    pub path: String,
    /// Its version.
    pub identity: Identity,
    /// Values for columns that it does not store.
    pub constants: Vec<Constant>,
    /// Changes whenever its live rows may have though its identity has not, as by deletes. 0 in a folder.
    pub revision: u64,
}

impl OriginSpec {
    /// A table's listing is the truth about its rows: one with no file means that they were deleted.
    pub fn is_table(&self) -> bool {
        matches!(self, OriginSpec::Table { .. })
    }
}
