//! The generic dialect, with a bound on the parser's work and SQL's precedence for `IS DISTINCT FROM`.
//!
//! The parser backtracks, so that a mistake inside thirty `CAST(` takes it 2³⁰ tries. It cannot be interrupted, and
//! takes any error as a reason to try something else. But it asks its dialect at every step, and that can unwind.

use std::any::TypeId;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use datafusion::error::DataFusionError;
use datafusion::sql::parser::{DFParser, DFParserBuilder};
use datafusion::sql::sqlparser::ast::Expr;
use datafusion::sql::sqlparser::dialect::{Dialect, GenericDialect, Precedence};
use datafusion::sql::sqlparser::keywords::Keyword::{DISTINCT, FROM, IS, NOT};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::TokenWithSpan;

use crate::{Error, Result};

/// How deep the parser may recurse. A pair of brackets takes one step, and a subquery two.
const MAX_RECURSION: usize = 100;
/// Without backtracking, it asks a few questions for each token.
const QUESTIONS_PER_TOKEN: usize = 50;
const SPARE_QUESTIONS: usize = 100_000;

/// Hands `read` a parser of `tokens`.
pub fn parse<T>(
    tokens: Vec<TokenWithSpan>,
    read: impl FnOnce(&mut DFParser) -> Result<T, DataFusionError>,
) -> Result<T> {
    let dialect = Impatient { questions: Cell::new(SPARE_QUESTIONS + QUESTIONS_PER_TOKEN * tokens.len()) };
    let mut parser = DFParserBuilder::new(tokens).with_dialect(&dialect).with_recursion_limit(MAX_RECURSION).build()?;
    match catch_unwind(AssertUnwindSafe(|| read(&mut parser))) {
        Ok(parsed) => Ok(parsed?),
        Err(cause) if cause.is::<OutOfPatience>() => {
            Err(Error::invalid("the statement is nested too deeply, and may have a mistake in its innermost part"))
        }
        Err(panic) => resume_unwind(panic),
    }
}

struct OutOfPatience;

#[derive(Debug)]
struct Impatient {
    questions: Cell<usize>,
}

impl Impatient {
    fn ask(&self) -> GenericDialect {
        let left = self.questions.get().checked_sub(1).unwrap_or_else(|| resume_unwind(Box::new(OutOfPatience)));
        self.questions.set(left);
        GenericDialect
    }
}

macro_rules! as_generic {
    ($($question:ident)*) => {
        $(fn $question(&self) -> bool {
            self.ask().$question()
        })*
    };
}

impl Dialect for Impatient {
    fn dialect(&self) -> TypeId {
        self.ask().dialect()
    }

    fn is_delimited_identifier_start(&self, character: char) -> bool {
        self.ask().is_delimited_identifier_start(character)
    }

    fn is_identifier_start(&self, character: char) -> bool {
        self.ask().is_identifier_start(character)
    }

    fn is_identifier_part(&self, character: char) -> bool {
        self.ask().is_identifier_part(character)
    }

    /// The parser's own takes the rest of the condition as the right side, with any `AND` or `OR`.
    fn parse_infix(&self, parser: &mut Parser, left: &Expr, _: u8) -> Option<Result<Expr, ParserError>> {
        let comparison = if parser.parse_keywords(&[IS, DISTINCT, FROM]) {
            Expr::IsDistinctFrom
        } else if parser.parse_keywords(&[IS, NOT, DISTINCT, FROM]) {
            Expr::IsNotDistinctFrom
        } else {
            return None;
        };
        let right = parser.parse_subexpr(self.prec_value(Precedence::Is));
        Some(right.map(|right| comparison(Box::new(left.clone()), Box::new(right))))
    }

    // All that the generic dialect overrides.
    as_generic! {
        supports_unicode_string_literal supports_partition_by_after_order_by supports_array_join_syntax
        supports_group_by_expr supports_group_by_with_modifier supports_left_associative_joins_without_parens
        supports_connect_by supports_match_recognize supports_pipe_operator supports_start_transaction_modifier
        supports_window_function_null_treatment_arg supports_dictionary_syntax
        supports_window_clause_named_window_reference supports_parenthesized_set_variables
        supports_select_wildcard_except support_map_literal_syntax allow_extract_custom allow_extract_single_quotes
        supports_extract_comma_syntax supports_create_view_comment_syntax supports_parens_around_table_factor
        supports_values_as_table_factor supports_create_index_with_clause supports_explain_with_utility_options
        supports_limit_comma supports_update_order_by supports_from_first_select supports_projection_trailing_commas
        supports_asc_desc_in_column_definition supports_try_convert supports_bitwise_shift_operators supports_comment_on
        supports_load_extension supports_named_fn_args_with_assignment_operator supports_struct_literal
        supports_empty_projections supports_nested_comments supports_multiline_comment_hints supports_user_host_grantee
        supports_string_escape_constant supports_array_typedef_with_brackets supports_match_against supports_set_names
        supports_comma_separated_set_assignments supports_filter_during_aggregation supports_select_wildcard_exclude
        supports_data_type_signed_suffix supports_interval_options supports_quote_delimited_string
        supports_select_wildcard_replace supports_select_wildcard_ilike supports_select_wildcard_rename
        supports_optimize_table supports_install supports_detach supports_prewhere supports_with_fill supports_limit_by
        supports_interpolate supports_settings supports_select_format supports_comment_optimizer_hint
        supports_constraint_keyword_without_name supports_key_column_option supports_comma_separated_trim
        supports_cte_without_as supports_select_item_multi_column_alias supports_xml_expressions
    }
}
