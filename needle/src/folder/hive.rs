//! Hive folders (`day=7/`) as columns.

use std::collections::HashMap;

use arrow::datatypes::{DataType, Field, Fields};
use formats::file::{ColumnId, Constant, Scalar};
use percent_encoding::percent_decode_str;

use super::Files;
use crate::origin::ListedFile;

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";

/// Gives each file its folders' values, and returns their columns in order of appearance.
pub(super) fn read_folders(files: Files) -> (Vec<ListedFile>, Fields) {
    let mut columns = FolderColumns::default();
    let mut listed: Vec<ListedFile> = Vec::with_capacity(files.len());
    for (path, identity) in files {
        let constants = match listed.last() {
            Some(neighbour) if folder_of(&neighbour.path) == folder_of(&path) => neighbour.constants.clone(),
            _ => columns.read(folder_of(&path)),
        };
        listed.push(ListedFile { path, identity, constants, revision: 0 });
    }
    (listed, columns.fields())
}

#[derive(Default)]
struct FolderColumns {
    names: Vec<String>,
    /// For each column, whether all its values are integers; `None` while all are null.
    integers: HashMap<String, Option<bool>>,
}

impl FolderColumns {
    fn read(&mut self, folder: &str) -> Vec<Constant> {
        let mut constants: Vec<Constant> = Vec::new();
        for (name, value) in folder.split('/').filter_map(|part| part.split_once('=')) {
            if name.is_empty() {
                continue;
            }
            let (name, value) = (decode(name), Some(decode(value)).filter(|value| value != NULL));
            let integers = self.integers.entry(name.clone()).or_insert_with(|| {
                self.names.push(name.clone());
                None
            });
            if let Some(value) = &value {
                // Only a value that prints back the same may be a number: `007` is not `7`.
                let is_integer = value.parse::<i64>().is_ok_and(|number| number.to_string() == *value);
                *integers = Some(integers.unwrap_or(true) && is_integer);
            }
            let column = ColumnId::Name(name);
            constants.retain(|outer| outer.column != column);
            constants.push(Constant { column, value: value.map_or(Scalar::Null, Scalar::Text) });
        }
        constants
    }

    fn fields(&self) -> Fields {
        let type_of = |name| if self.integers[name] == Some(true) { DataType::Int64 } else { DataType::Utf8 };
        self.names.iter().map(|name| Field::new(name, type_of(name), true)).collect()
    }
}

fn folder_of(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(folder, _)| folder)
}

/// Text that does not decode to UTF-8 was not encoded in the first place.
fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8().map_or_else(|_| text.to_owned(), String::from)
}
