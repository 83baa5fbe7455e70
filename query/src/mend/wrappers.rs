//! Functions of one value that mended plans call.

use std::sync::Arc;

use arrow::array::make_array;
use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::internal_err;
use datafusion::error::Result;
use datafusion::logical_expr::{
    Cast, ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TryCast,
    Volatility,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Wrapper {
    /// Gives a cast a name that its operand does not have.
    NamedCast,
    /// Says that its value may be null.
    Nullable,
    /// Gives its value once for each row, so that it is never taken for a constant.
    PerRow,
    /// Turns each `-0.0` inside a list or a struct into `0.0`.
    PositiveZeros,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Function(Wrapper, Signature);

impl Wrapper {
    pub(super) const ALL: [Wrapper; 4] =
        [Wrapper::NamedCast, Wrapper::Nullable, Wrapper::PerRow, Wrapper::PositiveZeros];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Wrapper::NamedCast => "named_cast",
            Wrapper::Nullable => "nullable",
            Wrapper::PerRow => "per_row",
            Wrapper::PositiveZeros => "positive_zeros",
        }
    }

    pub(super) fn udf(self) -> ScalarUDF {
        Function(self, Signature::any(1, Volatility::Immutable)).into()
    }

    pub(super) fn around(self, expr: Expr) -> Expr {
        self.udf().call(vec![expr])
    }

    pub(super) fn is(self, expr: &Expr) -> bool {
        matches!(expr, Expr::ScalarFunction(call) if call.name() == self.name() && call.args.len() == 1)
    }
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_name(&self, args: &[Expr]) -> Result<String> {
        let (function, operand, field) = match (self.0, args) {
            (Wrapper::NamedCast, [Expr::Cast(Cast { expr, field })]) => ("CAST", expr, field),
            (Wrapper::NamedCast, [Expr::TryCast(TryCast { expr, field })]) => ("TRY_CAST", expr, field),
            _ => {
                let names = Vec::from_iter(args.iter().map(|arg| arg.schema_name().to_string()));
                return Ok(format!("{}({})", self.name(), names.join(",")));
            }
        };
        Ok(format!("{function}({} AS {})", operand.schema_name(), field.data_type()))
    }

    fn signature(&self) -> &Signature {
        &self.1
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("the field of {}() is that of its argument", self.name())
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let field = (*call.arg_fields[0]).clone();
        let is_nullable = field.is_nullable() || self.0 == Wrapper::Nullable;
        Ok(Arc::new(field.with_name(self.name()).with_nullable(is_nullable)))
    }

    fn invoke_with_args(&self, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let value = call.args.swap_remove(0);
        Ok(ColumnarValue::Array(match self.0 {
            Wrapper::NamedCast | Wrapper::Nullable => return Ok(value),
            Wrapper::PerRow => value.into_array(call.number_rows)?,
            Wrapper::PositiveZeros => {
                make_array(super::zeros::positive_values(value.into_array(call.number_rows)?.to_data())?)
            }
        }))
    }
}
