//! The flags that name an Iceberg table, and the way from them, or from an index, to an origin.

// Without the feature the flags are still parsed, so that the error can name it.
#![cfg_attr(not(feature = "iceberg"), allow(dead_code))]

use clap::builder::NonEmptyStringValueParser as Text;
use clap::{ArgGroup, Args, ValueEnum};
use needle::origin::{Origin, OriginSpec};
use needle::store::Stores;
use needle::{Error, Result};
use serde_json::Value;

/// Set on each flag: a heading for the group would carry over to the flags after it.
const HEADING: &str = "Iceberg table";

/// The flags that name a table and let Needle into its catalog.
#[derive(Args, Clone, Default)]
#[command(group = ArgGroup::new("a_table").args(["table", "catalog"]).conflicts_with("data"))]
pub struct TableFlags {
    /// A Hadoop table's folder, or a *.metadata.json file
    #[arg(help_heading = HEADING, long, value_name = "PATH", value_parser = Text::new())]
    table: Option<String>,

    /// The kind of catalog that has the table
    #[arg(help_heading = HEADING, long, value_name = "KIND", ignore_case = true)]
    #[arg(requires_all = ["namespace", "table_name"])]
    catalog: Option<CatalogKind>,

    /// The table's namespace, with dots between levels
    #[arg(help_heading = HEADING, long, value_name = "NAME", requires = "catalog")]
    #[arg(conflicts_with = "table", value_parser = Text::new())]
    namespace: Option<String>,

    /// The table's name in its namespace
    #[arg(help_heading = HEADING, long, value_name = "NAME", requires = "catalog")]
    #[arg(conflicts_with = "table", value_parser = Text::new())]
    table_name: Option<String>,

    /// Stay at this snapshot, in the schema it was written with
    #[arg(help_heading = HEADING, long, value_name = "ID", requires = "a_table", allow_negative_numbers = true)]
    snapshot_id: Option<i64>,

    /// A SQL catalog's database: sqlite:///PATH or postgresql://USER@HOST/NAME (password: PGPASSWORD)
    #[arg(help_heading = HEADING, long, value_name = "URI", requires = "catalog")]
    #[arg(conflicts_with_all = ["table", "rest_uri"])]
    catalog_uri: Option<String>,

    /// A SQL catalog's name, if several in the database have the table
    #[arg(help_heading = HEADING, long, value_name = "NAME")]
    catalog_name: Option<String>,

    /// A REST catalog's URL, without /v1
    #[arg(help_heading = HEADING, long, value_name = "URL", requires = "catalog", conflicts_with = "table")]
    rest_uri: Option<String>,

    /// The warehouse to ask a REST catalog for
    #[arg(help_heading = HEADING, long, value_name = "NAME")]
    warehouse: Option<String>,

    /// A REST catalog's bearer token; never stored [env: NEEDLE_ICEBERG_TOKEN]
    #[arg(help_heading = HEADING, long, value_name = "TOKEN", allow_hyphen_values = true)]
    rest_token: Option<String>,

    /// OAuth2 client credentials for a REST catalog; never stored [env: NEEDLE_ICEBERG_CREDENTIAL]
    #[arg(help_heading = HEADING, long, value_name = "ID:SECRET", allow_hyphen_values = true)]
    #[arg(conflicts_with = "rest_token")]
    rest_credential: Option<String>,

    /// Where to exchange the client credentials [default: the catalog's /v1/oauth/tokens]
    #[arg(help_heading = HEADING, long, value_name = "URL")]
    rest_oauth2_uri: Option<String>,

    /// The OAuth2 scope to ask for [default: catalog]
    #[arg(help_heading = HEADING, long, value_name = "SCOPE")]
    rest_scope: Option<String>,

    /// Reach the table's files with the environment's settings, not with those a REST catalog offers
    #[arg(help_heading = HEADING, long)]
    no_vended_credentials: bool,
}

#[derive(ValueEnum, Clone, Copy, PartialEq)]
enum CatalogKind {
    Rest,
    Sql,
}

impl TableFlags {
    /// The table that the flags name, if they name one.
    pub fn spec(&self) -> Result<Option<OriginSpec>> {
        let kind = self.catalog;
        let (rest, sql) = (kind == Some(CatalogKind::Rest), kind == Some(CatalogKind::Sql));
        let rest_options = [&self.warehouse, &self.rest_oauth2_uri, &self.rest_scope];
        let mistakes = [
            (rest && self.rest_uri.is_none(), "--catalog rest needs --rest-uri"),
            (sql && self.catalog_uri.is_none(), "--catalog sql needs --catalog-uri"),
            (!sql && self.catalog_name.is_some(), "--catalog-name needs --catalog sql"),
            (
                !rest && (self.no_vended_credentials || rest_options.iter().any(|option| option.is_some())),
                "--warehouse, --rest-oauth2-uri, --rest-scope and --no-vended-credentials need --catalog rest",
            ),
        ];
        if let Some((_, mistake)) = mistakes.iter().find(|(made, _)| *made) {
            return Err(Error::Settings(mistake.to_string()));
        }
        let names_table = kind.is_some() || self.table.is_some();
        names_table.then(|| Ok(OriginSpec::Table { settings: self.settings()? })).transpose()
    }
}

#[cfg(feature = "iceberg")]
impl TableFlags {
    fn settings(&self) -> Result<Value> {
        let text = |flag: &Option<String>| flag.clone().unwrap_or_default();
        let table = lake::TableName { namespace: text(&self.namespace), name: text(&self.table_name) };
        let catalog = match self.catalog {
            None => lake::Catalog::Path { path: text(&self.table) },
            Some(CatalogKind::Sql) => lake::Catalog::Sql(lake::SqlCatalog {
                uri: text(&self.catalog_uri),
                name: self.catalog_name.clone(),
                table,
            }),
            Some(CatalogKind::Rest) => lake::Catalog::Rest(lake::RestCatalog {
                uri: text(&self.rest_uri),
                table,
                warehouse: self.warehouse.clone(),
                oauth2_uri: self.rest_oauth2_uri.clone(),
                scope: self.rest_scope.clone(),
                own_credentials: self.no_vended_credentials,
            }),
        };
        Ok(serde_json::json!(lake::TableSpec { catalog, snapshot_id: self.snapshot_id }))
    }

    /// Opens the table that `settings` name, with the secrets of the flags or else of the environment.
    pub fn open(&self, stores: &Stores, settings: Value) -> Result<Box<dyn Origin>> {
        Ok(Box::new(self.open_table(stores, settings)?))
    }

    /// Lets `stores` read the files of `origin` for as long as the result lives, if that takes a catalog's credentials.
    pub fn access(&self, stores: &Stores, origin: &OriginSpec) -> Option<Box<dyn Origin>> {
        let OriginSpec::Table { settings } = origin else { return None };
        // The stores' own credentials may do, so a catalog that cannot be asked stops nothing.
        let warn = |error: &Error| tracing::warn!("going on without credentials from the catalog: {error}");
        let table = self.open_table(stores, settings.clone()).inspect_err(warn).ok()?;
        table.keep_access().inspect_err(warn).ok();
        Some(Box::new(table))
    }

    fn open_table(&self, stores: &Stores, settings: Value) -> Result<lake::IcebergTable> {
        let spec = serde_json::from_value(settings).map_err(|error| {
            Error::Settings(format!("the index names its table in an unknown way ({error}); give the table's flags"))
        })?;
        let (token, credential) = match (&self.rest_token, &self.rest_credential) {
            (None, None) => {
                (std::env::var("NEEDLE_ICEBERG_TOKEN").ok(), std::env::var("NEEDLE_ICEBERG_CREDENTIAL").ok())
            }
            (token, credential) => (token.clone(), credential.clone()),
        };
        lake::IcebergTable::new(stores, spec, lake::Secrets { token, credential })
    }
}

#[cfg(not(feature = "iceberg"))]
impl TableFlags {
    fn settings(&self) -> Result<Value> {
        Err(left_out())
    }

    /// Fails, and names the feature.
    pub fn open(&self, _stores: &Stores, _settings: Value) -> Result<Box<dyn Origin>> {
        Err(left_out())
    }

    /// A table's index is still served, with the stores' own credentials.
    pub fn access(&self, _stores: &Stores, _origin: &OriginSpec) -> Option<Box<dyn Origin>> {
        None
    }
}

#[cfg(not(feature = "iceberg"))]
fn left_out() -> Error {
    Error::Settings("reading a table needs a build of Needle with the `iceberg` feature".into())
}
