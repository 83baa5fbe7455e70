//! SQL with its values, so that one module can add to another's transaction.

use std::borrow::Cow;

use needle::Result;
use sqlx::any::{AnyArguments, AnyRow};
use sqlx::{AnyConnection, AnyPool, Arguments, FromRow};
use uuid::Uuid;

use super::Catalog;

/// Portable SQL. `$1` and so on are its values, and `$now` is the database's clock in Unix milliseconds.
#[derive(Clone)]
pub(in crate::engine) struct Statement {
    sql: Cow<'static, str>,
    values: Vec<Value>,
    required: bool,
}

#[derive(Clone)]
pub(in crate::engine) enum Value {
    Text(Option<String>),
    Number(Option<i64>),
}

macro_rules! values {
    ($($kind:ty => |$value:ident| $conversion:expr;)*) => {$(
        impl From<$kind> for Value {
            fn from($value: $kind) -> Self {
                $conversion
            }
        }
    )*};
}

values! {
    Option<String> => |text| Value::Text(text);
    String => |text| Value::Text(Some(text));
    &String => |text| Value::Text(Some(text.clone()));
    &str => |text| Value::Text(Some(text.into()));
    Uuid => |uuid| Value::Text(Some(uuid.to_string()));
    Option<i64> => |number| Value::Number(number);
    i64 => |number| Value::Number(Some(number));
}

impl Statement {
    pub fn new(sql: impl Into<Cow<'static, str>>) -> Self {
        Statement { sql: sql.into(), values: Vec::new(), required: false }
    }

    pub fn bind(mut self, value: impl Into<Value>) -> Self {
        self.values.push(value.into());
        self
    }

    /// Its transaction is rolled back unless it changes a row.
    pub fn required(self) -> Self {
        Statement { required: true, ..self }
    }

    fn prepare(self, now: &str) -> sqlx::Result<(String, AnyArguments<'static>)> {
        let mut arguments = AnyArguments::default();
        for value in self.values {
            let added = match value {
                Value::Text(text) => arguments.add(text),
                Value::Number(number) => arguments.add(number),
            };
            added.map_err(sqlx::Error::Encode)?;
        }
        Ok((self.sql.replace("$now", now), arguments))
    }

    async fn execute(self, connection: &mut AnyConnection, now: &'static str) -> sqlx::Result<u64> {
        let (sql, arguments) = self.prepare(now)?;
        Ok(sqlx::query_with(&sql, arguments).execute(connection).await?.rows_affected())
    }

    pub(super) async fn execute_alone(self, pool: AnyPool, now: &'static str) -> sqlx::Result<u64> {
        let mut connection = pool.acquire().await?;
        self.execute(&mut connection, now).await
    }
}

impl Catalog {
    /// Gives the number of rows that changed.
    pub fn change(&self, statement: Statement) -> Result<u64> {
        self.run(|pool| statement.execute_alone(pool, self.dialect.now))
    }

    pub fn select<T>(&self, statement: Statement) -> Result<Vec<T>>
    where
        T: for<'row> FromRow<'row, AnyRow> + Send + Unpin + 'static,
    {
        let prepared = statement.prepare(self.dialect.now);
        self.run(|pool| async move {
            let (sql, arguments) = prepared?;
            sqlx::query_as_with(&sql, arguments).fetch_all(&pool).await
        })
    }

    /// Runs all of `statements`, or none if a required one changes nothing. Says whether they ran.
    pub fn transact(&self, statements: Vec<Statement>) -> Result<bool> {
        let now = self.dialect.now;
        self.run(|pool| async move {
            let mut change = pool.begin().await?;
            for statement in statements {
                let required = statement.required;
                if statement.execute(&mut change, now).await? == 0 && required {
                    return change.rollback().await.map(|()| false);
                }
            }
            change.commit().await.map(|()| true)
        })
    }
}
