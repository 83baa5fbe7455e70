//! `power` and `log` without their identities, such as `power(x, 0) = 1`, which do not hold for a null `x`.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature};

#[derive(Debug, PartialEq, Eq, Hash)]
struct Unsimplified(Arc<ScalarUDF>);

pub(super) fn mend(functions: &mut [Arc<ScalarUDF>]) {
    for function in functions.iter_mut().filter(|function| matches!(function.name(), "power" | "log")) {
        *function = Arc::new(Unsimplified(function.clone()).into());
    }
}

impl ScalarUDFImpl for Unsimplified {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn aliases(&self) -> &[String] {
        self.0.aliases()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.0.inner().invoke_with_args(call)
    }

    /// The functions leave an untyped null to this step.
    fn simplify(&self, args: Vec<Expr>, context: &SimplifyContext) -> Result<ExprSimplifyResult> {
        match args.iter().any(|arg| context.get_data_type(arg).is_ok_and(|kind| kind.is_null())) {
            true => self.0.simplify(args, context),
            false => Ok(ExprSimplifyResult::Original(args)),
        }
    }
}
