//! Copying a SQLite catalog to another, table by table, whatever tables the schema has.

use needle::Result;
use sqlx::any::AnyRow;
use sqlx::{FromRow, Row};

use super::statement::Value;
use super::{Catalog, Owner, Statement};

const ROWS_AT_ONCE: usize = 100;

/// A row's values. A null is `None`, since its type is not known.
struct Values(Vec<Option<Value>>);

impl FromRow<'_, AnyRow> for Values {
    fn from_row(row: &AnyRow) -> sqlx::Result<Self> {
        let value = |column| match row.try_get::<Option<i64>, _>(column) {
            Ok(number) => Ok(number.map(Value::from)),
            Err(_) => Ok(row.try_get::<Option<String>, _>(column)?.map(Value::from)),
        };
        (0..row.len()).map(value).collect::<sqlx::Result<_>>().map(Values)
    }
}

impl Catalog {
    /// Replaces all that `target` holds by this SQLite catalog's rows, under a new `owner`. Nothing may be using either.
    pub fn copy_to(&self, target: &Catalog, owner: &Owner) -> Result<()> {
        const TABLES: &str = "SELECT name FROM sqlite_master WHERE type = 'table' AND name LIKE 'needle%' \
                              AND name NOT IN ('needle_format', 'needle_lake')";
        let own = Statement::new("INSERT INTO needle_lake VALUES ($1, $2)").bind(&owner.id).bind(&owner.lake);
        target.transact(vec![Statement::new("DELETE FROM needle_lake"), own])?;
        for (table,) in self.select::<(String,)>(Statement::new(TABLES))? {
            target.change(Statement::new(format!("DELETE FROM {table}")))?;
            for rows in self.select(Statement::new(format!("SELECT * FROM {table}")))?.chunks(ROWS_AT_ONCE) {
                target.change(insert(&table, rows))?;
            }
        }
        Ok(())
    }
}

fn insert(table: &str, rows: &[Values]) -> Statement {
    let mut parameters = (1..).map(|number| format!("${number}"));
    let mut place = |value: &Option<Value>| value.as_ref().and_then(|_| parameters.next()).unwrap_or("NULL".into());
    let tuples: Vec<_> = rows.iter().map(|row| row.0.iter().map(&mut place).collect::<Vec<_>>().join(", ")).collect();
    let insert = Statement::new(format!("INSERT INTO {table} VALUES ({})", tuples.join("), (")));
    rows.iter().flat_map(|row| row.0.iter().flatten().cloned()).fold(insert, Statement::bind)
}
