//! Lets a field such as `userId` be named without quotes. SQL would read that as `userid`, which no table has.

use std::collections::HashMap;
use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    ExcludeSelectItem, Expr, Ident, JoinConstraint, JoinOperator, ObjectName, ObjectNamePart, Query, Select,
    SelectItem, TableAlias, TableFactor, VisitMut, VisitorMut, WildcardAdditionalOptions,
};

use super::{Statement, query_of};
use crate::Result;

impl Statement {
    /// Spells each unquoted column name as the one of `fields` that equals it but for case, if only one does.
    pub(crate) fn spell_as<'a>(&mut self, fields: impl Iterator<Item = &'a str> + Clone) -> Result<()> {
        if let Some(mut speller) = Speller::of(fields) {
            let ControlFlow::Continue(()) = VisitMut::visit(query_of(&mut self.tree)?, &mut speller);
        }
        Ok(())
    }
}

/// The same for an expression.
pub(super) fn spell_expression<'a>(expr: &mut Expr, fields: impl Iterator<Item = &'a str> + Clone) {
    if let Some(mut speller) = Speller::of(fields) {
        let ControlFlow::Continue(()) = VisitMut::visit(expr, &mut speller);
    }
}

/// Each lower-case name, and the only field that has it.
struct Speller<'a>(HashMap<String, Option<&'a str>>);

type Step = ControlFlow<Infallible>;

impl<'a> Speller<'a> {
    /// `None` if SQL's own lower case spells them all.
    fn of(fields: impl Iterator<Item = &'a str> + Clone) -> Option<Self> {
        if !fields.clone().any(|field| field.contains(|c: char| c.is_ascii_uppercase())) {
            return None;
        }
        let mut spellings = HashMap::new();
        for field in fields {
            let spelling = spellings.entry(field.to_ascii_lowercase()).or_insert(Some(field));
            spelling.take_if(|spelling| *spelling != field);
        }
        Some(Speller(spellings))
    }

    fn spell(&self, ident: &mut Ident) {
        if ident.quote_style.is_none()
            && let Some(Some(field)) = self.0.get(&ident.value.to_ascii_lowercase())
        {
            *ident = Ident::with_quote_and_span('"', ident.span, *field);
        }
    }

    fn spell_last(&self, name: &mut ObjectName) {
        if let Some(ObjectNamePart::Identifier(ident)) = name.0.last_mut() {
            self.spell(ident);
        }
    }

    fn spell_columns(&self, alias: &mut TableAlias) {
        alias.columns.iter_mut().for_each(|column| self.spell(&mut column.name));
    }

    fn spell_wildcard(&self, options: &mut WildcardAdditionalOptions) {
        if let Some(except) = &mut options.opt_except {
            self.spell(&mut except.first_element);
            except.additional_elements.iter_mut().for_each(|name| self.spell(name));
        }
        match &mut options.opt_exclude {
            Some(ExcludeSelectItem::Single(name)) => self.spell_last(name),
            Some(ExcludeSelectItem::Multiple(names)) => names.iter_mut().for_each(|name| self.spell_last(name)),
            None => {}
        }
        let replaced = options.opt_replace.iter_mut().flat_map(|replace| &mut replace.items);
        replaced.for_each(|item| self.spell(&mut item.column_name));
    }
}

/// Aliases are spelled like the names that refer to them, so that the two still meet.
impl VisitorMut for Speller<'_> {
    type Break = Infallible;

    fn pre_visit_query(&mut self, query: &mut Query) -> Step {
        let ctes = query.with.iter_mut().flat_map(|with| &mut with.cte_tables);
        ctes.for_each(|cte| self.spell_columns(&mut cte.alias));
        Step::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> Step {
        use JoinOperator::{FullOuter, Inner, Join, Left, LeftOuter, Right, RightOuter};
        for item in &mut select.projection {
            match item {
                SelectItem::ExprWithAlias { alias, .. } => self.spell(alias),
                SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options) => {
                    self.spell_wildcard(options)
                }
                _ => {}
            }
        }
        for join in select.from.iter_mut().flat_map(|from| &mut from.joins) {
            if let Join(on) | Inner(on) | Left(on) | LeftOuter(on) | Right(on) | RightOuter(on) | FullOuter(on) =
                &mut join.join_operator
                && let JoinConstraint::Using(names) = on
            {
                names.iter_mut().for_each(|name| self.spell_last(name));
            }
        }
        Step::Continue(())
    }

    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> Step {
        if let TableFactor::Table { alias: Some(alias), .. }
        | TableFactor::Derived { alias: Some(alias), .. }
        | TableFactor::UNNEST { alias: Some(alias), .. } = table
        {
            self.spell_columns(alias);
        }
        Step::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> Step {
        match expr {
            Expr::Identifier(ident) => self.spell(ident),
            Expr::CompoundIdentifier(idents) => idents.iter_mut().skip(1).for_each(|ident| self.spell(ident)),
            _ => {}
        }
        Step::Continue(())
    }
}
