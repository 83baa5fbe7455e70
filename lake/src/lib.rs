//! Iceberg tables: those of others as a source of files for the key index, and in `engine` Needle's own.
//!
//! An [`IcebergTable`] is an [`Origin`](needle::origin::Origin): it lists one snapshot's data files, and says which of
//! their rows are deleted. Deletes are thus resolved when a file is indexed, and cost a lookup nothing.
//!
//! ```no_run
//! use lake::{Catalog, IcebergTable, Secrets, TableSpec};
//! use needle::origin::Origin;
//!
//! let spec = TableSpec { catalog: Catalog::Path { path: "s3://lake/db/listens".into() }, snapshot_id: None };
//! let table = IcebergTable::new(&Default::default(), spec, Secrets::default())?;
//! for file in table.list(None)?.into_iter().flat_map(|listing| listing.files) {
//!     println!("{}: {} deleted rows", file.path, table.deleted_rows(&file)?.len());
//! }
//! # Ok::<(), needle::Error>(())
//! ```

mod catalog;
mod columns;
mod deletes;
#[cfg(feature = "lake")]
pub mod engine;
mod file_io;
mod manifest;
mod paths;
mod spec;
mod state;
mod table;
#[cfg(test)]
mod tests;

pub use file_io::file_io;
pub use spec::{Catalog, RestCatalog, Secrets, SqlCatalog, TableName, TableSpec};
pub use table::IcebergTable;
