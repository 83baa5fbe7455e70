//! Finds the table's field behind each searched column, and writes its tokenizer into the call.

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion, TreeNodeRewriter};
use datafusion::common::{Column, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::{disjunction, grouping_set_to_exprlist};
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan, TableScan, ident, lit};
use formats::ingest::{DocMapping, Tokenizer};

use super::matcher::{Matcher, Mode};
use super::{Function, Kind, TOKENIZERS, tokenizer_named};

type MappingOf<'a> = &'a dyn Fn(&TableScan) -> Option<DocMapping>;

/// Binds every search in a plan that has not been optimized. `mapping_of` knows the tables.
pub fn bind(plan: LogicalPlan, mapping_of: MappingOf) -> Result<LogicalPlan> {
    let mut searches = false;
    plan.apply_with_subqueries(|node| {
        node.apply_expressions(|expr| {
            searches |= expr.exists(|expr| Ok(matches!(kind_of(expr), Some(Kind::Match(_) | Kind::Search))))?;
            Ok(TreeNodeRecursion::Continue)
        })
    })?;
    if !searches {
        return Ok(plan);
    }
    Ok(plan.rewrite_with_subqueries(&mut Binder { mapping_of, inputs: Vec::new() })?.data)
}

/// Binds every search in an expression over the columns of one table.
pub fn bind_expr(expr: Expr, mapping: &DocMapping) -> Result<Expr> {
    bind_in(expr, mapping).map(|bound| bound.data)
}

/// The columns that an expression can name.
trait Scope {
    fn tokenizer(&self, text: &Expr) -> Result<Tokenizer>;

    /// The columns that `search()` looks in.
    fn searched(&self) -> Result<Vec<Expr>>;
}

fn kind_of(expr: &Expr) -> Option<Kind> {
    let Expr::ScalarFunction(call) = expr else { return None };
    call.func.inner().downcast_ref::<Function>().map(|function| function.kind)
}

fn bind_in(expr: Expr, scope: &impl Scope) -> Result<Transformed<Expr>> {
    expr.transform_up(|expr| match (kind_of(&expr), expr) {
        (Some(Kind::Match(mode)), Expr::ScalarFunction(call)) => bound(mode, call.args, scope).map(Transformed::yes),
        (Some(Kind::Search), Expr::ScalarFunction(call)) => {
            let in_column = |column| bound(Mode::Terms, [&[column], &call.args[..]].concat(), scope);
            match disjunction(scope.searched()?.into_iter().map(in_column).collect::<Result<Vec<_>>>()?) {
                Some(any) => Ok(Transformed::yes(any)),
                None => plan_err!("search() needs a table with default_search_fields; use match_terms(column, ...)"),
            }
        }
        (_, expr) => Ok(Transformed::no(expr)),
    })
}

fn bound(mode: Mode, mut arguments: Vec<Expr>, scope: &impl Scope) -> Result<Expr> {
    if let [text, _] = &arguments[..] {
        let tokenizer = scope.tokenizer(text)?;
        arguments.extend(TOKENIZERS.iter().filter(|(_, known)| *known == tokenizer).map(|(name, _)| lit(*name)));
    }
    // Checked now as well, so that a bad search is refused whether or not there are rows.
    if arguments.iter().skip(1).any(|argument| argument.any_column_refs() || argument.contains_outer()) {
        return plan_err!("{} takes a column first, and then constants", Kind::Match(mode).name());
    }
    if let [_, Expr::Literal(words, _), Expr::Literal(tokenizer, _)] = &arguments[..] {
        let tokenizer = tokenizer_named(tokenizer.try_as_str().flatten())?;
        words.try_as_str().flatten().map(|words| Matcher::new(mode, tokenizer, words)).transpose()?;
    }
    Ok(Expr::ScalarFunction(ScalarFunction::new_udf(Kind::Match(mode).udf(), arguments)))
}

/// The expression, less any alias or cast around it.
fn bare(mut expr: &Expr) -> &Expr {
    loop {
        expr = match expr {
            Expr::Alias(alias) => &alias.expr,
            Expr::Cast(cast) => &cast.expr,
            Expr::TryCast(cast) => &cast.expr,
            _ => return expr,
        };
    }
}

fn tokenizer_of(mapping: &DocMapping, name: &str) -> Tokenizer {
    let field = mapping.field_mappings.iter().find(|field| field.name == name);
    field.and_then(|field| field.tokenizer).unwrap_or(Tokenizer::Default)
}

impl Scope for DocMapping {
    fn tokenizer(&self, text: &Expr) -> Result<Tokenizer> {
        Ok(bare(text).try_as_col().map_or(Tokenizer::Default, |column| tokenizer_of(self, &column.name)))
    }

    fn searched(&self) -> Result<Vec<Expr>> {
        Ok(self.default_search_fields.iter().map(ident).collect())
    }
}

struct Binder<'a> {
    mapping_of: MappingOf<'a>,
    /// The inputs of each node from the root to the current one. A subquery can name the columns of any.
    inputs: Vec<Vec<LogicalPlan>>,
}

impl TreeNodeRewriter for Binder<'_> {
    type Node = LogicalPlan;

    fn f_down(&mut self, node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
        self.inputs.push(node.inputs().into_iter().cloned().collect());
        let names = NamePreserver::new(&node);
        let bind_named = |expr: Expr| {
            let name = names.save(&expr);
            let bound = bind_in(expr, &*self)?;
            Ok(if bound.transformed { bound.update_data(|expr| name.restore(expr)) } else { bound })
        };
        node.map_expressions(|expr| match expr {
            Expr::GroupingSet(_) => expr.map_children(bind_named),
            _ => bind_named(expr),
        })
    }

    fn f_up(&mut self, node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
        self.inputs.pop();
        Ok(Transformed::no(node))
    }
}

impl Scope for Binder<'_> {
    fn tokenizer(&self, text: &Expr) -> Result<Tokenizer> {
        let (Expr::Column(column) | Expr::OuterReferenceColumn(_, column)) = bare(text) else {
            return Ok(Tokenizer::Default);
        };
        let origins = locate(self.inputs.iter().rev().flatten(), column).map(origins).unwrap_or_default();
        let mut tokenizers = origins.into_iter().map(|(scan, name)| {
            (self.mapping_of)(scan).map_or(Tokenizer::Default, |mapping| tokenizer_of(&mapping, name))
        });
        let first = tokenizers.next().unwrap_or(Tokenizer::Default);
        if tokenizers.any(|other| other != first) {
            let remedy = "name one as a third argument: 'default', 'raw' or 'stem'";
            return plan_err!("{} unites columns with different tokenizers; {remedy}", column.name);
        }
        Ok(first)
    }

    fn searched(&self) -> Result<Vec<Expr>> {
        let inputs = self.inputs.last().map_or(&[][..], Vec::as_slice);
        let mut mappings = Vec::new();
        for input in inputs {
            input.apply(|node| {
                if let LogicalPlan::TableScan(scan) = node {
                    mappings.push((self.mapping_of)(scan));
                }
                Ok(TreeNodeRecursion::Continue)
            })?;
        }
        let ([input], [mapping]) = (inputs, &mappings[..]) else {
            return plan_err!("search() needs exactly one table to search; use match_terms(column, ...)");
        };
        let column_of = |field: &String| {
            let holds_field = |at: &usize| origins((input, *at)).iter().any(|(_, name)| name == field);
            match (0..input.schema().fields().len()).find(holds_field) {
                Some(at) => Ok(Expr::Column(input.schema().qualified_field(at).into())),
                None => plan_err!("search() looks in the column {field}, which is not selected at that point"),
            }
        };
        mapping.iter().flat_map(|mapping| &mapping.default_search_fields).map(column_of).collect()
    }
}

/// A plan and the number of one of its columns.
type Place<'a> = (&'a LogicalPlan, usize);

fn locate<'a>(plans: impl IntoIterator<Item = &'a LogicalPlan>, column: &Column) -> Option<Place<'a>> {
    plans.into_iter().find_map(|plan| Some((plan, plan.schema().maybe_index_of_column(column)?)))
}

/// The tables' fields whose values reach a place unchanged. Only a union has several.
fn origins(place: Place<'_>) -> Vec<(&TableScan, &str)> {
    let (mut origins, mut pending) = (Vec::new(), vec![place]);
    while let Some((plan, at)) = pending.pop() {
        let source = |expr: Option<&Expr>| locate(plan.inputs(), bare(expr?).try_as_col()?);
        match plan {
            LogicalPlan::TableScan(scan) => origins.push((scan, plan.schema().field(at).name().as_str())),
            LogicalPlan::Projection(projection) => pending.extend(source(projection.expr.get(at))),
            LogicalPlan::Distinct(Distinct::On(distinct)) => pending.extend(source(distinct.select_expr.get(at))),
            LogicalPlan::Aggregate(aggregate) => {
                let groups = grouping_set_to_exprlist(&aggregate.group_expr).unwrap_or_default();
                pending.extend(source(groups.get(at).copied()));
            }
            LogicalPlan::RecursiveQuery(query) => pending.push((&*query.static_term, at)),
            LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) => {
                let inputs = plan.inputs().into_iter().filter(|input| at < input.schema().fields().len());
                pending.extend(inputs.map(|input| (input, at)));
            }
            _ => pending.extend(locate(plan.inputs(), &plan.schema().qualified_field(at).into())),
        }
    }
    origins
}
