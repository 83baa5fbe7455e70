//! SQL catalogs, read with one `SELECT`. The `iceberg` crate's own client would create tables in the user's database.

use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use needle::store::{Stores, block_on};
use needle::{Error, Result};
use sqlx::postgres::PgConnectOptions;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions, Connection};
use url::Url;

use crate::spec::{SqlCatalog, TableName};

const TIMEOUT: Duration = Duration::from_secs(15);
const QUERY: &str = "SELECT catalog_name, metadata_location FROM iceberg_tables \
                     WHERE table_namespace = $1 AND table_name = $2 ORDER BY catalog_name";

#[derive(Clone)]
enum Database {
    Sqlite(SqliteConnectOptions),
    Postgres(PgConnectOptions),
}

pub(crate) struct Client {
    catalog: SqlCatalog,
    database: Database,
}

impl Client {
    /// Also rewrites `catalog.uri` into the form that may be stored and shown.
    pub fn new(stores: &Stores, catalog: &mut SqlCatalog) -> Result<Self> {
        let uri = catalog.uri.trim();
        let (scheme, rest) = uri.strip_prefix("jdbc:").unwrap_or(uri).split_once(':').unwrap_or_default();
        // SQLAlchemy names its driver after a plus sign.
        let (database, stored) = match scheme.split('+').next().unwrap_or(scheme).to_ascii_lowercase().as_str() {
            "sqlite" => sqlite(stores, rest)?,
            "postgres" | "postgresql" => postgres(rest).ok_or_else(|| {
                Error::Settings(
                    "--catalog-uri is no valid Postgres URI; write postgresql://user@host:5432/database, \
                     and give the password in PGPASSWORD"
                        .into(),
                )
            })?,
            _ => return Err(Error::Settings("--catalog-uri must start with sqlite: or postgresql:".into())),
        };
        catalog.uri = stored;
        Ok(Client { catalog: catalog.clone(), database })
    }

    pub fn metadata_location(&self) -> Result<String> {
        let SqlCatalog { uri, name, table } = &self.catalog;
        let select = self.database.clone().select(table.clone());
        let rows = match block_on(async { tokio::time::timeout(TIMEOUT, select).await }) {
            Ok(Ok(rows)) => rows,
            Ok(Err(error)) => {
                let hint = if error.to_string().contains("password") { "; give it in PGPASSWORD" } else { "" };
                return Err(Error::Catalog(format!("cannot read the catalog {uri}: {error}{hint}")));
            }
            Err(_) => return Err(Error::Catalog(format!("the catalog {uri} did not answer in {TIMEOUT:?}"))),
        };
        let named: Vec<_> = rows.iter().filter(|row| name.as_ref().is_none_or(|name| *name == row.0)).collect();
        match named[..] {
            [(_, Some(location))] => Ok(location.clone()),
            _ if rows.is_empty() || named.len() == 1 => {
                Err(Error::Catalog(format!("the catalog {uri} has no table {table}")))
            }
            _ => {
                let names: Vec<_> = rows.iter().map(|row| &row.0).collect();
                Err(Error::Catalog(format!("in {uri}, {table} belongs to {names:?}; choose one with --catalog-name")))
            }
        }
    }
}

impl Database {
    async fn select(self, table: TableName) -> sqlx::Result<Vec<(String, Option<String>)>> {
        // The two arms differ in their types alone.
        macro_rules! select_with {
            ($options:expr) => {{
                let mut connection = $options.disable_statement_logging().connect().await?;
                let query = sqlx::query_as(QUERY).bind(&table.namespace).bind(&table.name).persistent(false);
                let rows = query.fetch_all(&mut connection).await?;
                connection.close().await.map(|()| rows)
            }};
        }
        match self {
            Database::Sqlite(options) => select_with!(options),
            Database::Postgres(options) => select_with!(options),
        }
    }
}

fn sqlite(stores: &Stores, rest: &str) -> Result<(Database, String)> {
    let path = rest.split('?').next().unwrap_or(rest);
    let path = path.strip_prefix("//").or(path.strip_prefix("file:")).unwrap_or(path);
    // After three slashes SQLAlchemy means a relative path, and everything else an absolute one.
    let relative = path.strip_prefix('/').filter(|relative| !Path::new(path).exists() && Path::new(relative).is_file());
    let file = stores.locate(relative.unwrap_or(path))?.to_string();
    let options = SqliteConnectOptions::new().filename(&file).read_only(true);
    Ok((Database::Sqlite(options), format!("sqlite://{file}")))
}

fn postgres(rest: &str) -> Option<(Database, String)> {
    let mut url = Url::parse(&format!("postgresql:{rest}")).ok()?;
    // A password with an unescaped `/`, `?` or `#` would be taken for another part of the URI, and stored.
    let misread = url.query_pairs().any(|(name, _)| name.contains('@')) || url.path().contains('@');
    if misread || url.fragment().is_some() {
        return None;
    }
    let (secret, public): (Vec<_>, Vec<_>) =
        url.query_pairs().into_owned().partition(|(name, _)| name.to_ascii_lowercase().contains("password"));
    url.set_query(None);
    if !public.is_empty() {
        url.query_pairs_mut().extend_pairs(public);
    }
    let mut options = PgConnectOptions::from_str(url.as_str()).ok()?;
    if let Some((_, password)) = secret.iter().find(|(name, _)| name == "password") {
        options = options.password(password);
    }
    if url.password().is_some() {
        url.set_password(None).ok()?;
    }
    Some((Database::Postgres(options), url.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_tools_spelling_of_a_uri_is_stored_in_one_form_without_its_password() {
        let cases = [
            ("sqlite:///data/c.db", Some("sqlite:///data/c.db")),
            ("sqlite:////data/c.db", Some("sqlite:///data/c.db")),
            ("jdbc:sqlite:file:/data/c.db?mode=rwc", Some("sqlite:///data/c.db")),
            ("postgres://me:hush@db:1/ice", Some("postgresql://me@db:1/ice")),
            ("postgresql+psycopg2://me:hu%2Fsh@db/ice", Some("postgresql://me@db/ice")),
            ("jdbc:postgresql://db/ice?user=me&password=hush", Some("postgresql://db/ice?user=me")),
            ("postgresql://me:1/hush@db/ice", None),
            ("postgresql://me:1#hush@db/ice", None),
            ("mysql://me:hush@db/ice", None),
        ];
        for (uri, stored) in cases {
            let mut catalog = SqlCatalog { uri: uri.into(), ..SqlCatalog::default() };
            match Client::new(&Stores::with_options([]), &mut catalog) {
                Ok(_) => assert_eq!(Some(catalog.uri.as_str()), stored),
                Err(error) => assert!(stored.is_none() && !error.to_string().contains("hush"), "{uri}: {error}"),
            }
        }
    }
}
