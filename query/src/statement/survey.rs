//! One walk over a parsed statement: what it reads, how large it is, and whether it does anything but read.

use std::collections::{BTreeSet, HashMap};
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    self, Expr, Ident, ObjectName, Query, Select, SelectItem, SetExpr, SetOperator, SetQuantifier, TableFactor, Visit,
    Visitor,
};

use super::tokens::MAX_JOINS;
use super::{casts, only_reads};
use crate::guard::check_type_name;
use crate::{Error, Result};

/// `a OR b OR c` is as deep as it is long.
const MAX_DEPTH: usize = 500;
/// The optimizer goes over a subquery in an expression again for each one around it.
const MAX_SUBQUERY_DEPTH: usize = 8;
/// Each SELECT can multiply the fields of a struct, by putting it in another more than once.
const MAX_STRUCT_FIELDS: usize = 100_000;
const MAX_COLUMNS: usize = 2000;
/// A cube has a grouping set for each subset of its columns.
const MAX_CUBE: usize = 10;
/// With each CTE written out wherever it is used, as the planner does.
const MAX_SIZE: Size = Size { relations: 500, expressions: 200_000 };

#[derive(Default)]
pub struct Survey {
    pub tables: BTreeSet<String>,
    pub has_limit: bool,
    pub has_casts: bool,
    pub has_distinct: bool,
    depth: usize,
    subquery_depth: usize,
    /// The columns that the latest SELECT has put in structs, and the product of that over the earlier ones.
    struct_fields: (usize, usize),
    /// The size so far of each query that the walk is in.
    open: Vec<Size>,
    /// The name of the CTE whose query is at an address.
    cte_names: HashMap<usize, String>,
    cte_sizes: HashMap<String, Size>,
}

#[derive(Clone, Copy, Default)]
struct Size {
    relations: u64,
    expressions: u64,
}

type Step = ControlFlow<Error>;

impl Survey {
    pub fn of(tree: &impl Visit) -> Result<Self> {
        let mut survey = Survey { open: vec![Size::default()], ..Survey::default() };
        tree.visit(&mut survey).break_value().map_or(Ok(survey), Err)
    }

    fn add(&mut self, more: Size) -> Step {
        let Some(size) = self.open.last_mut() else { return Step::Continue(()) };
        size.relations += more.relations;
        size.expressions += more.expressions;
        at_most(
            size.relations as usize,
            MAX_SIZE.relations as usize,
            "SELECTs and tables, counting each use of a CTE",
        )?;
        at_most(size.expressions as usize, MAX_SIZE.expressions as usize, "expressions, counting each use of a CTE")
    }
}

impl Visitor for Survey {
    type Break = Error;

    fn pre_visit_statement(&mut self, _: &ast::Statement) -> Step {
        Step::Break(only_reads())
    }

    fn pre_visit_query(&mut self, query: &Query) -> Step {
        refuse_ignored(&[
            ("SETTINGS", query.settings.is_some()),
            ("FORMAT", query.format_clause.is_some()),
            ("FOR", query.for_clause.is_some() || !query.locks.is_empty()),
        ])?;
        for cte in query.with.iter().flat_map(|with| &with.cte_tables) {
            self.cte_names.insert(address(&cte.query), name_of(&cte.alias.name));
        }
        self.has_limit |= query.limit_clause.as_ref().is_some_and(|clause| match clause {
            ast::LimitClause::LimitOffset { limit, .. } => limit.is_some(),
            ast::LimitClause::OffsetCommaLimit { .. } => true,
        });
        self.open.push(Size::default());
        // A chain of set operations is as deep as it is long, and is counted before the walk goes down it.
        let chain = std::iter::successors(Some(&*query.body), |body| match body {
            SetExpr::SetOperation { left, .. } => Some(left),
            _ => None,
        });
        at_most(chain.count() + query.pipe_operators.len(), MAX_SIZE.relations as usize, "set operations and pipes")?;
        refuse_miscounted(&query.body)
    }

    fn post_visit_query(&mut self, query: &Query) -> Step {
        let size = self.open.pop().unwrap_or_default();
        if let Some(name) = self.cte_names.remove(&address(query)) {
            // Two CTEs may have one name, in different scopes.
            let known = self.cte_sizes.entry(name).or_default();
            known.relations = known.relations.max(size.relations);
            known.expressions = known.expressions.max(size.expressions);
            return self.add(Size { relations: 1, expressions: 0 });
        }
        self.add(size)
    }

    fn pre_visit_select(&mut self, select: &Select) -> Step {
        if select.into.is_some() {
            return Step::Break(only_reads());
        }
        self.has_distinct |= select.distinct.is_some();
        let picks_by_name = |item: &SelectItem| match item {
            SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options) => options.opt_ilike.is_some(),
            _ => false,
        };
        let (ast::GroupByExpr::All(modifiers) | ast::GroupByExpr::Expressions(_, modifiers)) = &select.group_by;
        refuse_ignored(&[
            ("GROUP BY ... WITH", !modifiers.is_empty()),
            ("PREWHERE", select.prewhere.is_some()),
            ("CONNECT BY", !select.connect_by.is_empty()),
            ("* ILIKE", select.projection.iter().any(picks_by_name)),
        ])?;
        at_most(select.from.len(), MAX_JOINS, "tables in a FROM")?;
        let (latest, earlier) = self.struct_fields;
        self.struct_fields = (0, latest.max(1) * earlier.max(1));
        at_most(select.projection.len(), MAX_COLUMNS, "columns in a SELECT")?;
        self.add(Size { relations: 1, expressions: 0 })
    }

    fn pre_visit_table_factor(&mut self, table: &TableFactor) -> Step {
        let mut size = Size { relations: 1, expressions: 0 };
        if let TableFactor::Table { name, args, sample, version, partitions, with_ordinality, .. } = table {
            refuse_ignored(&[
                ("TABLESAMPLE", sample.is_some()),
                ("AS OF", version.is_some()),
                ("PARTITION", !partitions.is_empty()),
                ("WITH ORDINALITY", *with_ordinality),
            ])?;
            if let Some(name) = table_name(name).filter(|_| args.is_none()) {
                size = self.cte_sizes.get(&name).copied().unwrap_or(size);
                self.tables.insert(name);
            }
        }
        self.add(size)
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> Step {
        self.depth += 1;
        self.has_casts |= casts::needs_name(expr);
        at_most(self.depth, MAX_DEPTH, "operators applied to each other; write a long OR as IN")?;
        self.subquery_depth += usize::from(is_subquery(expr));
        at_most(self.subquery_depth, MAX_SUBQUERY_DEPTH, "subqueries nested in each other's expressions")?;
        self.struct_fields.0 += struct_fields(expr);
        at_most(
            self.struct_fields.0 * self.struct_fields.1,
            MAX_STRUCT_FIELDS,
            "fields in structs that may be nested",
        )?;
        if let Err(error) = check_arrow_cast(expr) {
            return Step::Break(error);
        }
        // DataFusion would take its pattern for a regular expression.
        if let Expr::SimilarTo { .. } = expr {
            return Step::Break(Error::invalid("not supported: SIMILAR TO; use LIKE, or ~ with a regular expression"));
        }
        if let Expr::Cube(columns) = expr {
            at_most(columns.len(), MAX_CUBE, "columns in a CUBE")?;
        }
        self.add(Size { relations: 0, expressions: 1 })
    }

    fn post_visit_expr(&mut self, expr: &Expr) -> Step {
        self.depth -= 1;
        self.subquery_depth -= usize::from(is_subquery(expr));
        Step::Continue(())
    }
}

/// `arrow_cast` names its type in a string, which the planner parses.
fn check_arrow_cast(expr: &Expr) -> Result<()> {
    let Expr::Function(ast::Function { name, args: ast::FunctionArguments::List(list), .. }) = expr else {
        return Ok(());
    };
    if !matches!(table_name(name).as_deref(), Some("arrow_cast" | "arrow_try_cast")) {
        return Ok(());
    }
    match list.args.get(1) {
        Some(ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(Expr::Value(kind)))) => {
            Ok(check_type_name(&kind.value.clone().into_string().unwrap_or_default())?)
        }
        _ => Err(Error::invalid(format!("{name} takes a value, and the name of a type in single quotes"))),
    }
}

fn is_subquery(expr: &Expr) -> bool {
    matches!(expr, Expr::Subquery(_) | Expr::InSubquery { .. } | Expr::Exists { .. })
}

/// How many fields `expr` gives a struct, leaving out the literals of a tuple, of which `IN` takes long lists.
fn struct_fields(expr: &Expr) -> usize {
    match expr {
        Expr::Struct { values, .. } | Expr::Tuple(values) => {
            values.iter().filter(|value| !matches!(value, Expr::Value(_))).count()
        }
        Expr::Dictionary(fields) => fields.len(),
        Expr::Map(_) => 2,
        Expr::Function(ast::Function { name, args: ast::FunctionArguments::List(list), .. }) => {
            match table_name(name).as_deref() {
                Some("named_struct") => list.args.len() / 2,
                Some("struct" | "row" | "map" | "make_map" | "arrays_zip" | "list_zip") => list.args.len(),
                _ => 0,
            }
        }
        _ => 0,
    }
}

/// The index that `name` may stand for.
pub fn table_name(name: &ObjectName) -> Option<String> {
    match &name.0[..] {
        [only] => only.as_ident().map(name_of),
        _ => None,
    }
}

/// What an identifier names: only a quoted one keeps its case.
pub fn name_of(ident: &Ident) -> String {
    if ident.quote_style.is_some() { ident.value.clone() } else { ident.value.to_ascii_lowercase() }
}

fn address(query: &Query) -> usize {
    std::ptr::from_ref(query).addr()
}

fn at_most(count: usize, limit: usize, what: &str) -> Step {
    match count > limit {
        true => Step::Break(Error::invalid(format!("the statement has more than {limit} {what}"))),
        false => Step::Continue(()),
    }
}

/// DataFusion parses these clauses of other dialects, and would then answer as if they were not there.
fn refuse_ignored(clauses: &[(&str, bool)]) -> Step {
    match clauses.iter().find(|(_, present)| *present) {
        Some((clause, _)) => Step::Break(Error::invalid(format!("not supported: the {clause} clause"))),
        None => Step::Continue(()),
    }
}

/// DataFusion answers `INTERSECT ALL` and `EXCEPT ALL` with all of a row's copies or none.
fn refuse_miscounted(body: &SetExpr) -> Step {
    let SetExpr::SetOperation { left, op, set_quantifier, right } = body else { return Step::Continue(()) };
    if *op != SetOperator::Union && matches!(set_quantifier, SetQuantifier::All | SetQuantifier::AllByName) {
        return Step::Break(Error::invalid(format!("not supported: {op} ALL; leave out ALL, or compare counts")));
    }
    refuse_miscounted(left)?;
    refuse_miscounted(right)
}
