//! Finds a table's current metadata. Nothing here ever writes to a catalog.

mod hadoop;
mod metadata;
mod rest;
mod sql;
mod vended;

use std::sync::Arc;

use iceberg::spec::TableMetadata;
use needle::Result;
use needle::store::{Location, Stores};

use crate::spec::{Catalog, Secrets};

/// A table as its catalog has it now.
pub(crate) struct Loaded {
    pub metadata: TableMetadata,
    /// The metadata file, if the table was named by path and so may have been moved since it was written.
    pub found_at: Option<Location>,
}

pub(crate) enum Client {
    Path(Location),
    Rest(Arc<rest::Client>),
    Sql(Box<sql::Client>),
}

impl Client {
    /// Makes no request. Leaves `catalog` fit to be stored: its paths absolute, its passwords gone.
    pub fn new(stores: &Stores, catalog: &mut Catalog, secrets: Secrets) -> Result<Self> {
        Ok(match catalog {
            Catalog::Path { path } => {
                let location = stores.locate(path)?;
                // A location copied from a table's metadata is a `file:` URL that was never encoded.
                let literal = stores.locate_literal(path).ok();
                let location = literal.filter(|l| l.as_local().is_some_and(|path| path.exists())).unwrap_or(location);
                *path = location.to_string();
                Client::Path(location)
            }
            Catalog::Rest(catalog) => Client::Rest(rest::Client::new(stores, catalog.clone(), secrets)?),
            Catalog::Sql(catalog) => Client::Sql(Box::new(sql::Client::new(stores, catalog)?)),
        })
    }

    pub fn load(&self, stores: &Stores) -> Result<Loaded> {
        Ok(match self {
            Client::Path(path) => {
                let (file, metadata) = hadoop::load(path)?;
                Loaded { metadata, found_at: Some(file) }
            }
            Client::Rest(client) => Loaded { metadata: client.load()?, found_at: None },
            Client::Sql(client) => {
                let file = stores.locate_literal(&client.metadata_location()?)?;
                Loaded { metadata: metadata::read(&file)?, found_at: None }
            }
        })
    }

    /// Gets what the catalog vends for the table's files, and renews it for as long as this client lives.
    pub fn keep_access(&self) -> Result<()> {
        match self {
            Client::Rest(client) => client.keep_access(),
            Client::Path(_) | Client::Sql(_) => Ok(()),
        }
    }
}
