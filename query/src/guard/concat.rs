//! The operator `||` as a function, so that it can be bounded like one.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use datafusion::common::utils::take_function_args;
use datafusion::error::Result;
use datafusion::logical_expr::binary::BinaryTypeCoercer;
use datafusion::logical_expr::{ColumnarValue, Operator, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{BinaryExpr, Column};

pub const NAME: &str = "||";

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Concat(Signature);

impl Default for Concat {
    fn default() -> Self {
        Concat(Signature::user_defined(Volatility::Immutable))
    }
}

impl ScalarUDFImpl for Concat {
    fn name(&self) -> &str {
        NAME
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        let [left, right] = take_function_args(NAME, types)?;
        let (left, right) = BinaryTypeCoercer::new(left, &Operator::StringConcat, right).get_input_types()?;
        Ok(vec![left, right])
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        let [left, right] = take_function_args(NAME, types)?;
        BinaryTypeCoercer::new(left, &Operator::StringConcat, right).get_result_type()
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let names = ["left", "right"];
        let operands = call.args.into_iter().map(|operand| operand.into_array(call.number_rows));
        let operands = RecordBatch::try_from_iter(names.into_iter().zip(operands.collect::<Result<Vec<_>>>()?))?;
        let [left, right] = [0, 1].map(|index| Arc::new(Column::new(names[index], index)));
        BinaryExpr::new(left, Operator::StringConcat, right).evaluate(&operands)
    }
}
