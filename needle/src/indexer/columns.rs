//! What a survey's files say of the columns, and the disagreements that an index must refuse.

use std::collections::HashSet;

use arrow::datatypes::{Field, Fields};
use formats::file::ColumnId;
use formats::key::KeyForm;
use formats::schema::{Binding, ColumnPath, FileSchema, Projection, unify};
use formats::time::is_timestamp;

use super::survey::{DataFile, Survey};
use crate::origin::Columns;
use crate::registry::NamedColumns;
use crate::table::Table;
use crate::{Error, Result};

impl Survey<'_> {
    fn fields_of(&self, file: &DataFile) -> &Fields {
        self.schemas[&file.schema].1.fields()
    }

    /// The columns of the rows, unless only files could tell and there are none.
    pub fn fields(&self, columns: &Columns) -> Option<Fields> {
        let folders = match columns {
            Columns::Declared { fields, .. } => return Some(fields.clone()),
            Columns::Inferred { .. } if self.files.is_empty() => return None,
            Columns::Inferred { folders } => folders,
        };
        let supplies = |name: &String, file: &DataFile| {
            let named = |column: &ColumnId| matches!(column, ColumnId::Name(folder) if folder == name);
            file.listed.constants.iter().any(|constant| named(&constant.column))
                && self.fields_of(file).find(name).is_none()
        };
        let folders = folders.iter().filter(|folder| self.files.iter().any(|file| supplies(folder.name(), file)));
        let folders: Fields = folders.cloned().collect();
        let schemas = |with_rows| self.one_of_each_schema(with_rows).map(|file| self.fields_of(file));
        let (filled, empty) = (unify(schemas(true).chain([&folders])), unify(schemas(false)));
        // A writer with no rows often has to guess their types, as pandas does, so those must not change a column's.
        let only_in_empty = empty.iter().filter(|field| filled.find(field.name()).is_none());
        Some(filled.iter().chain(only_in_empty).cloned().collect())
    }

    /// The first file of each schema, among those that have rows or those that have none.
    fn one_of_each_schema(&self, with_rows: bool) -> impl Iterator<Item = &DataFile<'_>> {
        let mut seen = HashSet::new();
        self.files.iter().filter(move |file| (file.rows > 0) == with_rows && seen.insert(file.schema))
    }

    /// Fails if files store a key in types whose union is text that spells one value in two ways: 7 and 7.0, or a string
    /// and the hex of its bytes. A lookup would miss some of the key's rows, and a forgotten key would show.
    pub fn check_key_types(&self, columns: &Columns, named: &NamedColumns) -> Result<()> {
        let Columns::Inferred { .. } = columns else { return Ok(()) };
        let distinct: Vec<_> = self.one_of_each_schema(true).collect();
        for name in named.key.iter().chain(&named.secondary) {
            let stored = distinct.iter().filter_map(|file| {
                let fields = self.fields_of(file);
                let field =
                    ColumnPath::find(fields, name)?.field(fields).filter(|field| !field.data_type().is_null())?;
                Some((KeyForm::of(field).ok(), format!("{} in {}", field.data_type(), file.listed.path)))
            });
            let stored: Vec<_> = stored.collect();
            let first = |test: fn(Option<KeyForm>) -> bool| stored.iter().find(|(form, _)| test(*form));
            let clashes = [
                (first(|form| form.is_none()), first(|form| form.is_some()), "rewrite or remove the first file"),
                (
                    first(|form| form == Some(KeyForm::Binary)),
                    first(|form| form == Some(KeyForm::Text)),
                    "pass --binary-as-string if the bytes are text",
                ),
            ];
            for clash in clashes {
                if let (Some((_, odd)), Some((_, other)), remedy) = clash {
                    return Err(Error::Settings(format!(
                        "the key column {name:?} is {odd} but {other}, so equal keys would not match; {remedy}"
                    )));
                }
            }
        }
        Ok(())
    }

    /// Fails if a file's type for the default time or sum column of the `old` table would leave the `new` one without.
    pub fn check_columns_are_kept(&self, old: &Table, new: &Table) -> Result<()> {
        let check = |role: &str, lost: Option<&ColumnPath>, fits: fn(&Field) -> bool| {
            let Some(column) = lost else { return Ok(()) };
            let misfit = self.one_of_each_schema(true).find_map(|file| {
                let fields = self.fields_of(file);
                let field = column.follow(fields)?.field(fields)?;
                (!fits(field) && !field.data_type().is_null()).then(|| (field.data_type(), &file.listed.path))
            });
            let Some((kind, path)) = misfit else { return Ok(()) };
            Err(Error::Settings(format!(
                "the {role} column \"{column}\" is {kind} in {path}; rewrite or remove that file, \
                 or pass --rebuild to go on with no {role} column"
            )))
        };
        let time = old.time.as_ref().filter(|_| new.time.is_none()).map(|time| &time.column);
        let sum = old.sum.as_ref().filter(|_| new.sum.is_none()).map(|sum| &sum.column);
        check("time", time, is_timestamp)?;
        check("sum", sum, |field| field.data_type().is_numeric())
    }

    /// Whether `file` has every column of the primary key, stored or constant.
    pub fn has_key(&self, file: &DataFile, table: &Table) -> bool {
        table.keys[0].columns.iter().all(|path| {
            let is_it = |column: &ColumnId| match column {
                ColumnId::Name(name) => path.names == [name.clone()],
                ColumnId::Id(id) => path.id == Some(*id),
            };
            path.follow(self.fields_of(file)).is_some()
                || file.listed.constants.iter().any(|constant| is_it(&constant.column))
        })
    }

    /// Whether the indexed columns are the same leaves of each file as they were under the `old` binding.
    pub fn binds_as(&self, old: &Binding, table: &Table) -> bool {
        let wanted = table.project(&table.indexed_columns());
        let leaves =
            |schema: &FileSchema| Projection::new(schema, wanted.fields()).ok().map(|found| found.leaves().to_vec());
        match (old, &table.binding) {
            (old, new) if old == new => true,
            (Binding::ById { .. }, Binding::ById { .. }) => self.schemas.values().all(|(encoded, bound)| {
                FileSchema::decode(encoded, old).is_ok_and(|before| leaves(&before) == leaves(bound))
            }),
            _ => false,
        }
    }
}
