//! How a table is found. What the index stores is kept apart from what it must never store.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A table, and which of its snapshots to read.
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct TableSpec {
    /// What knows the table's current metadata.
    #[serde(flatten)]
    pub catalog: Catalog,
    /// A snapshot to stay at, in the schema it was written with. `None` follows the table.
    pub snapshot_id: Option<i64>,
}

/// What knows a table's current metadata.
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq)]
#[serde(tag = "catalog", rename_all = "snake_case")]
pub enum Catalog {
    /// No catalog.
    Path {
        /// A Hadoop table's folder, or one metadata file.
        path: String,
    },
    /// A REST catalog.
    Rest(RestCatalog),
    /// A SQL catalog, which Java calls JDBC.
    Sql(SqlCatalog),
}

/// A table in a REST catalog.
#[derive(Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
pub struct RestCatalog {
    /// The catalog's URL, without `/v1`.
    pub uri: String,
    /// The table.
    pub table: TableName,
    /// The warehouse to ask the catalog for.
    pub warehouse: Option<String>,
    /// Where [`Secrets::credential`] is exchanged for a token, if not at the catalog.
    pub oauth2_uri: Option<String>,
    /// The token's scope, if not `catalog`.
    pub scope: Option<String>,
    /// Whether to reach the table's files with the stores' own settings, ignoring what the catalog offers.
    pub own_credentials: bool,
}

/// A table in a SQL catalog.
#[derive(Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
pub struct SqlCatalog {
    /// A SQLite or Postgres URI. A password in it is used, and left out of what is stored.
    pub uri: String,
    /// The catalog's name, needed only if several in the database have this table.
    pub name: Option<String>,
    /// The table.
    pub table: TableName,
}

/// A table's name in its catalog.
#[derive(Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
pub struct TableName {
    /// Its namespace, with dots between the levels.
    pub namespace: String,
    /// Its name there.
    pub name: String,
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.namespace, self.name)
    }
}

/// What lets Needle into a catalog. It is given anew for each run.
#[derive(Clone, Default)]
pub struct Secrets {
    /// A REST catalog's bearer token.
    pub token: Option<String>,
    /// OAuth2 client credentials for a REST catalog, as `id:secret` or a secret alone.
    pub credential: Option<String>,
}
