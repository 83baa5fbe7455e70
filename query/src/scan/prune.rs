//! Ruling out files, row groups and pages by their statistics.
//!
//! Only longs, times and text are judged: a double's bounds say nothing of NaN.

use std::borrow::Cow;
use std::ops::RangeInclusive;

use arrow::datatypes::Schema;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::{BinaryExpr, Expr, Like, Operator};

/// A longer list is judged by its least and greatest value, since it is tried on every page.
const LONGEST_LIST: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Value<'a> {
    Long(i64),
    Text(Cow<'a, [u8]>),
}

/// What is known of one column in some rows. Bounds on longs are values that occur; those on text may be cut short.
#[derive(Default)]
pub(super) struct Bounds<'a> {
    pub rows: u64,
    pub nulls: Option<u64>,
    pub values: Option<(Value<'a>, Value<'a>)>,
}

/// A condition that holds for every row that passes some filter.
#[derive(Debug)]
pub(super) enum Test {
    /// The column has a value, within these bounds inclusive.
    Within {
        column: usize,
        low: Option<Value<'static>>,
        high: Option<Value<'static>>,
    },
    Null(usize),
    All(Vec<Test>),
    Any(Vec<Test>),
}

impl<'a> Value<'a> {
    pub fn text(bytes: &'a [u8]) -> Self {
        Value::Text(bytes.into())
    }

    /// The value of a literal.
    pub fn of(expr: &Expr) -> Option<Value<'static>> {
        let Expr::Literal(value, _) = expr else { return None };
        match value {
            ScalarValue::Int64(long) | ScalarValue::TimestampMicrosecond(long, _) => long.map(Value::Long),
            _ => Some(Value::Text(value.try_as_str()??.as_bytes().to_vec().into())),
        }
    }

    /// For a strict bound: the next long in the direction of `step`. Text has no next, so it stays.
    fn past(self, step: i64) -> Self {
        if let Value::Long(long) = self { Value::Long(long.saturating_add(step)) } else { self }
    }
}

impl Bounds<'_> {
    /// The bounds of a column that was added after these rows were written.
    pub fn absent(rows: u64) -> Self {
        Bounds { rows, nulls: Some(rows), values: None }
    }

    pub fn all_null(&self) -> bool {
        self.nulls == Some(self.rows)
    }

    pub fn longs(&self) -> Option<RangeInclusive<i64>> {
        if let Some((Value::Long(min), Value::Long(max))) = self.values { Some(min..=max) } else { None }
    }

    /// A span that holds every value of a column of times.
    pub fn times(&self) -> RangeInclusive<i64> {
        self.longs().unwrap_or(i64::MIN..=i64::MAX)
    }
}

impl Test {
    pub fn of(filter: &Expr, schema: &Schema) -> Option<Test> {
        let within = |expr, low, high| Some(Test::Within { column: column_of(expr, schema)?, low, high });
        match filter {
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => {
                Some(Test::All([left, right].into_iter().filter_map(|side| Test::of(side, schema)).collect()))
            }
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
                Some(Test::Any(vec![Test::of(left, schema)?, Test::of(right, schema)?]))
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
                let value = Value::of(right)?;
                match op {
                    Operator::Eq => within(left, Some(value.clone()), Some(value)),
                    Operator::Gt => within(left, Some(value.past(1)), None),
                    Operator::GtEq => within(left, Some(value), None),
                    Operator::Lt => within(left, None, Some(value.past(-1))),
                    Operator::LtEq => within(left, None, Some(value)),
                    Operator::NotEq => {
                        let (below, above) = (Some(value.clone().past(-1)), Some(value.past(1)));
                        Some(Test::Any(vec![within(left, None, below)?, within(left, above, None)?]))
                    }
                    _ => None,
                }
            }
            Expr::InList(InList { expr, list, negated: false }) => {
                let values: Vec<_> = list.iter().map(Value::of).collect::<Option<_>>()?;
                if values.len() > LONGEST_LIST {
                    return within(expr, values.iter().min().cloned(), values.iter().max().cloned());
                }
                let each = values.into_iter().map(|value| within(expr, Some(value.clone()), Some(value)));
                each.collect::<Option<_>>().map(Test::Any)
            }
            Expr::Like(Like { negated: false, expr, pattern, escape_char: None, case_insensitive: false }) => {
                let Value::Text(pattern) = Value::of(pattern)? else { return None };
                let prefix = pattern.split(|byte| b"%_\\".contains(byte)).next().filter(|prefix| !prefix.is_empty())?;
                // No UTF-8 has the byte 0xff.
                let [low, high] = [prefix.to_vec(), [prefix, &[0xff]].concat()].map(|text| Value::Text(text.into()));
                within(expr, Some(low), Some(high))
            }
            Expr::IsNull(expr) => column_of(expr, schema).map(Test::Null),
            Expr::IsNotNull(expr) => within(expr, None, None),
            _ => None,
        }
    }

    /// Whether any of some rows can pass, given the `bounds` of each of their columns.
    pub fn may_pass<'a>(&self, bounds: &impl Fn(usize) -> Bounds<'a>) -> bool {
        match self {
            Test::Within { column, low, high } => match bounds(*column) {
                Bounds { values: Some((min, max)), .. } => {
                    low.as_ref().is_none_or(|low| *low <= max) && high.as_ref().is_none_or(|high| *high >= min)
                }
                unknown => !unknown.all_null(),
            },
            Test::Null(column) => bounds(*column).nulls != Some(0),
            Test::All(tests) => tests.iter().all(|test| test.may_pass(bounds)),
            Test::Any(tests) => tests.iter().any(|test| test.may_pass(bounds)),
        }
    }
}

/// The place of the column that `expr` is.
pub(super) fn column_of(expr: &Expr, schema: &Schema) -> Option<usize> {
    schema.fields().find(&expr.try_as_col()?.name).map(|(place, _)| place)
}
