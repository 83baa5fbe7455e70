//! Which catalog the tests run on: SQLite, or Postgres if `NEEDLE_TEST_POSTGRES` is the URL of a server.

use std::path::Path;
use std::sync::LazyLock;

use formats::wire::checksum;
use sqlx::{Connection, Executor, PgConnection};

use super::*;

pub static POSTGRES: LazyLock<Option<String>> = LazyLock::new(|| std::env::var("NEEDLE_TEST_POSTGRES").ok());

/// The URL of a Postgres schema that goes with `path`, as a SQLite catalog goes with its folder.
pub fn postgres_for(path: &Path) -> Option<String> {
    let mut url = url::Url::parse(POSTGRES.as_ref()?).unwrap();
    let (server, schema) = (url.to_string(), format!("test_{}", checksum(path.to_str().unwrap().as_bytes())));
    let create = format!("CREATE SCHEMA IF NOT EXISTS {schema}");
    block_on(async move { PgConnection::connect(&server).await.unwrap().execute(&*create).await.unwrap() });
    url.query_pairs_mut().append_pair("options", &format!("-c search_path={schema}"));
    Some(url.into())
}

impl Fixture {
    /// Has the catalog fail every `INSERT`, `UPDATE` or `DELETE` on `table`.
    pub fn refuse(&self, verb: &str, table: &str) {
        let trigger = format!("CREATE TRIGGER down_{table} BEFORE {verb} ON {table}");
        self.script(match *POSTGRES {
            None => format!("{trigger} BEGIN SELECT RAISE(FAIL, 'down'); END"),
            Some(_) => format!(
                "CREATE OR REPLACE FUNCTION down() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''down''; END'; \
                 {trigger} FOR EACH ROW EXECUTE FUNCTION down()"
            ),
        });
    }

    pub fn allow(&self, table: &str) {
        let on = POSTGRES.as_ref().map(|_| format!("ON {table}")).unwrap_or_default();
        self.script(format!("DROP TRIGGER down_{table} {on}"));
    }

    fn script(&self, script: String) {
        self.lake.shared.catalog.run(|pool| async move { pool.execute(&*script).await }).unwrap();
    }
}
