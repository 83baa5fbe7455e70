//! Serving `=` and `IN` on a key field from the key index.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::utils::split_binary;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use lake::engine::View;
use needle::{Answer, Control, Error, Query};

use super::job::{Job, Rows};
use super::prune::Value;
use super::{Output, Part, ServedBy, blocking, external};

/// Rows that take more than this are scanned for instead, which holds few at a time.
pub(super) const MOST_BYTES: u64 = 32 << 20;

/// Values of a key field, one of which every row that passes has.
pub(super) struct Keys {
    field: String,
    values: Arc<[String]>,
    /// Whether having one is all that the filter asks, its window aside.
    suffice: bool,
}

/// A lookup that gives every row that a job needs.
#[derive(Clone)]
pub(super) struct Lookup {
    keys: Arc<[String]>,
    query: Query,
    /// At most how many rows it gives, and from how many files.
    pub rows: u64,
    pub files: u64,
}

impl Keys {
    pub fn of(field: &str, conditions: &[&Expr]) -> Option<Keys> {
        let each = conditions.iter().filter_map(|condition| values(field, condition));
        let (mut values, suffice) = each.min_by_key(|(values, _)| values.len())?;
        values.sort_unstable();
        values.dedup();
        Some(Keys { field: field.into(), values: values.into(), suffice: suffice && conditions.len() == 1 })
    }
}

/// The values that `field` can have where `condition` is true, and whether it is true wherever it has one.
pub(super) fn values(field: &str, condition: &Expr) -> Option<(Vec<String>, bool)> {
    let is_field = |expr: &Expr| expr.try_as_col().is_some_and(|column| column.name == field);
    let key = |literal: &Expr| match Value::of(literal)? {
        Value::Long(long) => Some(long.to_string()),
        Value::Text(text) => String::from_utf8(text.into_owned()).ok(),
    };
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) if is_field(left) => {
            Some((vec![key(right)?], true))
        }
        Expr::InList(InList { expr, list, negated: false }) if is_field(expr) => {
            let not_null = list.iter().filter(|item| !item.as_literal().is_some_and(|value| value.is_null()));
            Some((not_null.map(key).collect::<Option<_>>()?, true))
        }
        Expr::BinaryExpr(BinaryExpr { op: Operator::Or, .. }) => split_binary(condition, Operator::Or)
            .into_iter()
            .try_fold((Vec::new(), true), |(mut all, suffice), side| {
                let (more, exact) = values(field, side)?;
                all.extend(more);
                Some((all, suffice && exact))
            }),
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => {
            Some((values(field, left).or_else(|| values(field, right))?.0, false))
        }
        _ => None,
    }
}

/// Asks the index, and no data file, how many rows the job's keys have, and sets the job to make the best of that.
/// Gives a warning if the index could not serve it.
pub(super) async fn choose(job: &mut Job) -> Option<String> {
    let (scanner, filter, shape) = (&job.table.scans.scanner, &job.filter, &job.spec.shape);
    if !scanner.key_index || shape.part != Part::All {
        return None;
    }
    let (mut best, mut warning) = (None::<(Lookup, Answer)>, None);
    for keys in &filter.keys {
        let mut query = Query { by: Some(keys.field.clone()), ..Query::default() };
        if filter.has_window() {
            // The index has milliseconds, and the filter is applied again to what it gives.
            query.since_ms = Some(filter.window.start().div_euclid(1000));
            query.until_ms = Some(filter.window.end().div_euclid(1000));
        } else if keys.suffice && job.table.slice().is_none() && matches!(shape.output, Output::Columns(_)) {
            query.limit = shape.limit.map(|limit| limit as u64).filter(|limit| *limit < scanner.most_keyed_rows);
        }
        let probe = Query { covering_only: true, max_bytes: Some(MOST_BYTES), ..query.clone() };
        let Ok(answer) = look_up(&job.table.view, &keys.values, probe).await else {
            warning = Some(format!("the key index of {} could not be used, so the table is scanned", keys.field));
            continue;
        };
        let counts = answer.keys.iter().map(|key| key.value_count);
        query.limit = query.limit.filter(|limit| counts.clone().any(|count| count > *limit));
        let rows = counts.map(|count| count.min(query.limit.unwrap_or(u64::MAX))).sum();
        if best.as_ref().is_none_or(|(best, _)| rows < best.rows) {
            best = Some((Lookup { keys: keys.values.clone(), query, rows, files: 0 }, answer));
        }
    }
    let Some((mut lookup, answer)) = best else { return warning };
    let files = answer.keys.into_iter().flat_map(|key| key.entries).map(|entry| entry.file);
    let files = job.keyed_files.insert(files.collect());
    lookup.files = (files.len() - usize::from(files.contains("wal"))) as u64;
    if lookup.rows > scanner.most_keyed_rows {
        return Some(format!("the keys have {} rows, so the files that hold them are scanned", lookup.rows));
    }
    let order = shape.order.filter(|_| lookup.query.limit.is_some());
    lookup.query.order =
        order.map(|order| if order.descending { needle::Order::Newest } else { needle::Order::Oldest });
    job.lookup = Some(lookup);
    None
}

impl Lookup {
    /// The job's rows, in its order, unless the index is damaged or they are too large to hold.
    pub async fn rows(&self, job: &Job) -> Result<Option<Rows>> {
        let columns = job.all_columns();
        let names = columns.iter().map(|column| job.table.schema.field(*column).name().clone()).collect();
        let query = Query { columns: Some(names), max_bytes: Some(MOST_BYTES), ..self.query.clone() };
        let answer = match look_up(&job.table.view, &self.keys, query).await {
            Ok(answer) if answer.limit == self.query.limit => answer,
            Ok(_) | Err(Error::Damaged { .. } | Error::BadQuery(_)) => return Ok(None),
            Err(error) => return Err(external(error)),
        };
        job.meter().count(|counts| counts.bytes += answer.io.bytes_ranged);
        job.meter().scanned(ServedBy::KeyIndex, answer.rows.num_rows())?;
        let column = |column| answer.rows.column(columns.partition_point(|other| *other < column));
        let rows = job.filter_rows(answer.rows.num_rows(), column)?;
        Ok(Some(match job.spec.shape.order {
            Some(order) => super::ordered::sort(job, order, rows)?,
            None => rows,
        }))
    }
}

async fn look_up(view: &Arc<View>, keys: &Arc<[String]>, query: Query) -> needle::Result<Answer> {
    if let Some(answer) = view.lookup_if_quick(keys, &query, &Control::default())? {
        return Ok(answer);
    }
    let (view, keys) = (view.clone(), keys.clone());
    blocking(move |control| view.lookup(&keys, &query, control)).await
}
