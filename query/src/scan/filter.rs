//! A scan's filters, split by what serves each: the order of files, the key index, statistics, or the rows.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{Array, AsArray, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Schema, TimeUnit, TimestampMicrosecondType};
use datafusion::common::cast::as_boolean_array;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{BinaryExpr, Cast, Expr, Operator};
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};

use super::keyed::Keys;
use super::prune::{Bounds, Test, column_of};
use super::{LakeTable, ScanSpec, Slice};

pub(super) struct Filter {
    /// The event times that pass. Files are sorted by time, so there this is a range of rows.
    pub window: RangeInclusive<i64>,
    /// For each key field that a row must have one of some values in, those values.
    pub keys: Vec<Keys>,
    /// What statistics can check of each of the other conditions, with the columns that it names.
    pub tests: Vec<(Test, Vec<usize>)>,
    /// The columns that [`Self::passing`] takes, in order.
    pub columns: Vec<usize>,
    /// One of those, if only the rows with its first values are wanted.
    pub ranked_by: Option<usize>,
    rest: Option<Arc<dyn PhysicalExpr>>,
    slice: Option<Slice>,
    time: usize,
}

impl Filter {
    pub fn new(table: &LakeTable, spec: &ScanSpec, properties: &ExecutionProps) -> Result<Self> {
        let (schema, time, slice) = (&table.schema, table.view().time_column(), table.slice());
        let (mut window, mut rest) = (i64::MIN..=i64::MAX, Vec::new());
        for filter in spec.filters.iter().flat_map(split_conjunction) {
            match window_of(filter, schema, time) {
                Some(times) => window = overlap(&window, &times),
                None => rest.push(filter),
            }
        }
        let named = |filter: &Expr| -> Vec<usize> {
            filter.column_refs().iter().filter_map(|column| schema.index_of(&column.name).ok()).collect()
        };
        let ranked_by = spec.shape.ranked_by();
        let unnamed = slice.map(|_| time).into_iter().chain(ranked_by);
        let columns: BTreeSet<_> = rest.iter().flat_map(|filter| named(filter)).chain(unnamed).collect();
        let columns = Vec::from_iter(columns);
        let compile = |all: Expr| {
            let read = DFSchema::try_from(schema.project(&columns)?)?;
            create_physical_expr(&crate::mend::guarded(all, &read)?, &read, properties)
        };
        let key_fields = &table.view().config().doc_mapping.key_fields;
        Ok(Filter {
            window,
            keys: key_fields.iter().filter_map(|field| Keys::of(field, &rest)).collect(),
            tests: rest.iter().filter_map(|filter| Some((Test::of(filter, schema)?, named(filter)))).collect(),
            rest: conjunction(rest.into_iter().cloned()).map(compile).transpose()?,
            columns,
            ranked_by,
            slice,
            time,
        })
    }

    /// Whether every row in the window passes.
    pub fn is_window(&self) -> bool {
        self.rest.is_none() && self.slice.is_none() && self.ranked_by.is_none()
    }

    pub fn has_window(&self) -> bool {
        self.window != (i64::MIN..=i64::MAX)
    }

    /// Whether the window holds all of these times.
    pub fn covers(&self, times: &RangeInclusive<i64>) -> bool {
        self.window.start() <= times.start() && times.end() <= self.window.end()
    }

    /// Whether a row with one of these times can pass.
    pub fn may_pass_at(&self, times: &RangeInclusive<i64>) -> bool {
        let times = overlap(&self.window, times);
        !times.is_empty() && self.slice.is_none_or(|slice| slice.may_have(&times))
    }

    /// Whether any of some rows can pass, given the `bounds` of each of their columns.
    pub fn may_pass<'a>(&self, bounds: &impl Fn(usize) -> Bounds<'a>) -> bool {
        self.tests.iter().all(|(test, _)| test.may_pass(bounds))
    }

    /// Which of some rows in the window pass, given their [`Self::columns`].
    pub fn passing(&self, rows: &RecordBatch) -> Result<BooleanBuffer> {
        let mut passing = match &self.rest {
            Some(rest) => known_true(as_boolean_array(&rest.evaluate(rows)?.into_array(rows.num_rows())?)?),
            None => BooleanBuffer::new_set(rows.num_rows()),
        };
        if let Some(slice) = self.slice {
            let times = micros(rows.column(self.columns.partition_point(|column| *column < self.time)));
            passing = &passing & &BooleanBuffer::collect_bool(times.len(), |row| slice.has(times[row]));
        }
        Ok(passing)
    }
}

pub(super) fn known_true(verdicts: &BooleanArray) -> BooleanBuffer {
    verdicts.nulls().map_or_else(|| verdicts.values().clone(), |known| verdicts.values() & known.inner())
}

/// The values of a column of event times.
pub(super) fn micros(times: &dyn Array) -> &[i64] {
    times.as_primitive::<TimestampMicrosecondType>().values()
}

pub(super) fn overlap(a: &RangeInclusive<i64>, b: &RangeInclusive<i64>) -> RangeInclusive<i64> {
    *a.start().max(b.start())..=*a.end().min(b.end())
}

/// The times that pass `filter`, if it compares the event time with a literal.
fn window_of(filter: &Expr, schema: &Schema, time: usize) -> Option<RangeInclusive<i64>> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = filter else { return None };
    // The latest microsecond that is not after the literal, and the earliest that is not before it.
    let (column, floor, ceiling) = match (&**left, right.as_literal()?) {
        (column, ScalarValue::TimestampMicrosecond(Some(micros), _)) => (column, *micros, *micros),
        (Expr::Cast(Cast { expr, field }), ScalarValue::TimestampNanosecond(Some(nanos), _))
            if matches!(field.data_type(), DataType::Timestamp(TimeUnit::Nanosecond, _)) =>
        {
            let floor = nanos.div_euclid(1000);
            (&**expr, floor, floor + i64::from(nanos % 1000 != 0))
        }
        _ => return None,
    };
    column_of(column, schema).filter(|column| *column == time)?;
    Some(match op {
        Operator::Eq => ceiling..=floor,
        Operator::Gt => floor.checked_add(1)?..=i64::MAX,
        Operator::GtEq => ceiling..=i64::MAX,
        Operator::Lt => i64::MIN..=ceiling.checked_sub(1)?,
        Operator::LtEq => i64::MIN..=floor,
        _ => return None,
    })
}
