//! Integer arithmetic that fails where DataFusion's would wrap.
//!
//! Its operators can check, but that setting is lost when a constant is folded or a plan is sent to a peer. A function
//! is not. It takes a whole chain, `a * b + c` as `("*+", a, b, c)`, since nested calls take cubic time to plan.
//! `^` is here because the simplifier cancels `x ^ x` even for a null `x`.

use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::cast_with_options;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::format::DEFAULT_CAST_OPTIONS;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, ScalarValue, internal_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::binary::BinaryTypeCoercer;
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, Operator, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility, lit,
};
use datafusion::physical_expr::{PhysicalExpr, expressions};

pub(crate) const NAME: &str = "checked";
const OPERATORS: [(char, Operator); 6] = [
    ('+', Operator::Plus),
    ('-', Operator::Minus),
    ('*', Operator::Multiply),
    ('/', Operator::Divide),
    ('%', Operator::Modulo),
    ('^', Operator::BitwiseXor),
];

pub(super) static CHECKED: LazyLock<Arc<ScalarUDF>> =
    LazyLock::new(|| Arc::new(Checked(Signature::variadic_any(Volatility::Immutable)).into()));

#[derive(Debug, PartialEq, Eq, Hash)]
struct Checked(Signature);

/// Whether [`mend`] needs to see it.
pub(super) fn may_be_at_risk(expr: &Expr) -> bool {
    use Operator::{BitwiseXor, Minus, Multiply, Plus};
    matches!(expr, Expr::Negative(_) | Expr::BinaryExpr(BinaryExpr { op: Plus | Minus | Multiply | BitwiseXor, .. }))
}

pub(super) fn mend(expr: Expr, columns: &DFSchema) -> Result<Transformed<Expr>> {
    // A column of a union has the type of its first branch until the plan is analyzed, and that may be null.
    let is_integer = |operand: &Expr| operand.get_type(columns).is_ok_and(|kind| kind.is_integer() || kind.is_null());
    let is_at_risk = may_be_at_risk(&expr);
    match expr {
        Expr::Negative(operand) => match operand.get_type(columns) {
            Ok(kind) if kind.is_signed_integer() => {
                Ok(Transformed::yes(CHECKED.call(vec![lit("-"), lit(ScalarValue::new_zero(&kind)?), *operand])))
            }
            _ => Ok(Transformed::no(Expr::Negative(operand))),
        },
        Expr::BinaryExpr(BinaryExpr { mut left, op, right }) => {
            if let Some((sign, _)) = OPERATORS.iter().find(|(_, known)| *known == op) {
                if let Expr::ScalarFunction(call) = &mut *left
                    && call.name() == NAME
                    && let Some(Expr::Literal(ScalarValue::Utf8(Some(signs)), _)) = call.args.first_mut()
                {
                    signs.push(*sign);
                    call.args.push(*right);
                    return Ok(Transformed::yes(*left));
                }
                if is_at_risk && is_integer(&right) && is_integer(&left) {
                    return Ok(Transformed::yes(CHECKED.call(vec![lit(sign.to_string()), *left, *right])));
                }
            }
            Ok(Transformed::no(Expr::BinaryExpr(BinaryExpr { left, op, right })))
        }
        other => Ok(Transformed::no(other)),
    }
}

/// The operators that a call of so many arguments names in its first.
fn operators(signs: Option<&ScalarValue>, arguments: usize) -> Result<Vec<Operator>> {
    let named = |sign| OPERATORS.iter().find(|(known, _)| *known == sign).map(|(_, op)| *op);
    let signs = signs.and_then(|signs| signs.try_as_str().flatten());
    match signs.and_then(|signs| signs.chars().map(named).collect::<Option<Vec<_>>>()) {
        Some(operators) if operators.len() + 2 == arguments => Ok(operators),
        _ => plan_err!("{NAME}() is not for use in a statement; write the operators themselves"),
    }
}

fn apply(left: &ArrayRef, op: Operator, right: &ArrayRef) -> Result<ArrayRef> {
    let types = BinaryTypeCoercer::new(left.data_type(), &op, right.data_type()).get_input_types()?;
    let operands = RecordBatch::try_from_iter([
        ("left", cast_with_options(left, &types.0, &DEFAULT_CAST_OPTIONS)?),
        ("right", cast_with_options(right, &types.1, &DEFAULT_CAST_OPTIONS)?),
    ])?;
    let column = |name: &str| expressions::col(name, operands.schema_ref());
    let checked = expressions::BinaryExpr::new(column("left")?, op, column("right")?).with_fail_on_overflow(true);
    checked.evaluate(&operands)?.into_array(operands.num_rows())
}

impl ScalarUDFImpl for Checked {
    fn name(&self) -> &str {
        NAME
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("the type of {NAME}() depends on its operators")
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let fields = call.arg_fields;
        let operators = operators(call.scalar_arguments.first().copied().flatten(), fields.len())?;
        let mut kind = fields[1].data_type().clone();
        for (op, field) in operators.iter().zip(&fields[2..]) {
            kind = BinaryTypeCoercer::new(&kind, op, field.data_type()).get_result_type()?;
        }
        Ok(Arc::new(Field::new(NAME, kind, fields.iter().any(|field| field.is_nullable()))))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let signs = if let Some(ColumnarValue::Scalar(signs)) = call.args.first() { Some(signs) } else { None };
        let operators = operators(signs, call.args.len())?;
        let mut value = call.args[1].to_array(call.number_rows)?;
        for (op, operand) in operators.into_iter().zip(&call.args[2..]) {
            value = apply(&value, op, &operand.to_array(call.number_rows)?)?;
        }
        Ok(ColumnarValue::Array(value))
    }
}
