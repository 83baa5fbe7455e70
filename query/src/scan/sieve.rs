//! What a scan can rule out with no data file read, for a condition that is not part of a query.

use arrow::datatypes::SchemaRef;
use datafusion::logical_expr::Expr;
use formats::schema::field_id;
use iceberg::spec::ManifestEntryRef;

use super::files::bounds;
use super::keyed::values;
use super::prune::Test;

pub(crate) struct Sieve {
    schema: SchemaRef,
    test: Option<Test>,
    keys: Option<(String, Vec<String>)>,
}

impl Sieve {
    /// `condition` is simplified, and `schema` has field ids.
    pub fn new(condition: &Expr, schema: &SchemaRef, key_fields: &[String]) -> Self {
        let keys = key_fields.iter().filter_map(|field| Some((field.clone(), values(field, condition)?.0)));
        let keys = keys.min_by_key(|(_, values)| values.len());
        Sieve { schema: schema.clone(), test: Test::of(condition, schema), keys }
    }

    /// A key field, and the values that it can have in a row that passes.
    pub fn keys(&self) -> Option<(&str, &[String])> {
        self.keys.as_ref().map(|(field, values)| (field.as_str(), values.as_slice()))
    }

    pub fn may_pass(&self, file: &ManifestEntryRef) -> bool {
        let of_column = |column| bounds(file, field_id(self.schema.field(column)));
        self.test.as_ref().is_none_or(|test| test.may_pass(&of_column))
    }
}
