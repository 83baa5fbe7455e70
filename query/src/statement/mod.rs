//! SQL text to one statement that only reads, and that is small enough to plan.
//!
//! The parser and the planner recurse, and cannot be interrupted. So the text is measured before it is parsed
//! (`tokens`), and the tree before it is planned (`survey`).

mod casts;
mod dialect;
mod distinct;
mod names;
mod order;
mod recursion;
mod survey;
#[cfg(test)]
mod tests;
mod tokens;

use datafusion::logical_expr::planner::ContextProvider;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::parser;
use datafusion::sql::planner::SqlToRel;
use datafusion::sql::sqlparser::ast::{self, Query};

use crate::{Error, Result, mend};
use survey::Survey;

/// One `SELECT`, or the `EXPLAIN` of one.
pub struct Statement {
    tree: parser::Statement,
    survey: Survey,
    normalized: String,
    /// Whether its last column is there only to be sorted by.
    has_sort_column: bool,
}

impl Statement {
    /// Parses `sql`. The deepest statements that pass need a stack of tens of MiB.
    pub fn parse(sql: &str) -> Result<Self> {
        let tokens = tokens::read(sql)?;
        tokens::check_is_one_query(&tokens)?;
        let normalized = tokens::normalize(&tokens);
        let mut tree =
            dialect::parse(tokens, |parser| parser.parse_statements())?.pop_front().ok_or_else(only_reads)?;
        let survey = Survey::of(query_of(&mut tree)?)?;
        recursion::mend(query_of(&mut tree)?)?;
        if survey.has_distinct {
            distinct::order_by_position(query_of(&mut tree)?);
        }
        if survey.has_casts {
            casts::name(query_of(&mut tree)?);
        }
        Ok(Statement { tree, survey, normalized, has_sort_column: false })
    }

    /// Its plan over `tables`, before any check or optimization.
    pub(crate) fn into_plan(self, tables: &impl ContextProvider) -> Result<LogicalPlan> {
        let mut plan = SqlToRel::new(tables).statement_to_plan(self.tree)?;
        if self.survey.has_casts {
            plan = mend::without_cast_names(plan)?;
        }
        if self.has_sort_column {
            let asked_for = 0..plan.schema().fields().len() - 1;
            plan = LogicalPlanBuilder::new(plan).select(asked_for)?.build()?;
        }
        Ok(plan)
    }

    /// The statement, for a planner that has its own tables. The plan needs [`mend::without_cast_names`].
    pub(crate) fn into_inner(self) -> parser::Statement {
        self.tree
    }

    /// The names that it uses as tables, those of its own CTEs included.
    pub(crate) fn tables(&self) -> impl Iterator<Item = &str> {
        self.survey.tables.iter().map(String::as_str)
    }

    pub(crate) fn has_limit(&self) -> bool {
        self.survey.has_limit
    }

    pub(crate) fn is_explain(&self) -> bool {
        matches!(self.tree, parser::Statement::Explain(_))
    }

    /// The same for all texts that differ only in space, comments and the case of unquoted words.
    pub(crate) fn normalized(&self) -> &str {
        &self.normalized
    }
}

/// Parses exactly one expression over `fields`, within the limits of a statement.
pub fn parse_expression<'a>(sql: &str, fields: impl Iterator<Item = &'a str> + Clone) -> Result<ast::Expr> {
    let mut parsed = dialect::parse(tokens::read(sql)?, |parser| parser.parse_into_expr())?;
    if let Some(alias) = parsed.alias {
        return Err(Error::invalid(format!("expected the end of the expression, found {alias}{}", at(alias.span))));
    }
    Survey::of(&parsed.expr)?;
    names::spell_expression(&mut parsed.expr, fields);
    Ok(parsed.expr)
}

fn query_of(tree: &mut parser::Statement) -> Result<&mut Query> {
    match tree {
        parser::Statement::Explain(explain) => query_of(&mut explain.statement),
        parser::Statement::Statement(statement) => match &mut **statement {
            ast::Statement::Query(query) => Ok(query),
            _ => Err(only_reads()),
        },
        _ => Err(only_reads()),
    }
}

fn only_reads() -> Error {
    Error::invalid("SQL only reads here: send one SELECT, or the EXPLAIN of one")
}

/// Says where a part of the text starts.
fn at(span: datafusion::sql::sqlparser::tokenizer::Span) -> String {
    format!(" (line {}, column {})", span.start.line, span.start.column)
}
