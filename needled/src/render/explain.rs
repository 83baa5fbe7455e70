//! The frozen v1 explain body.

use needle::{Explanation, PlannedRead};
use serde_json::{Value, json};

use super::Lookup;

/// The plan of a lookup of one key.
pub fn explain(lookup: &Lookup, plan: &Explanation) -> Value {
    let covering = plan.entries.iter().filter(|_| !lookup.omit_covering);
    json!({
        "key": lookup.keys.first(),
        "bucket": plan.bucket,
        "num_entries": plan.num_entries,
        "num_entries_after_predicates": plan.entries.len(),
        "files": plan.entries.iter().map(|entry| &*entry.file).collect::<Vec<_>>(),
        "covering": covering.map(ToString::to_string).collect::<Vec<_>>(),
        "page_descriptions": plan.reads.iter().map(ToString::to_string).collect::<Vec<_>>(),
        "reads": plan.reads.iter().map(read).collect::<Vec<_>>(),
        "estimated_bytes": plan.estimated_bytes,
        "estimated_range_gets": plan.estimated_range_gets,
        "covering_only": lookup.query.covering_only,
        "columns": lookup.query.columns,
        "since_ms": lookup.query.since_ms,
        "until_ms": lookup.query.until_ms,
        "skipped_by_predicate": plan.skipped_by_predicate,
    })
}

fn read(PlannedRead { file, file_size, column, part, range }: &PlannedRead) -> Value {
    let (offset, length) = (range.start, range.end - range.start);
    json!({"file": &**file, "file_size": file_size, "column": column, "part": part, "offset": offset, "length": length})
}
