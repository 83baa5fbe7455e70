//! Warnings for input that is valid but was probably not meant, since it would pass for keys that have no rows.

use chrono::DateTime;
use needle::{Answer, Snapshot};

use super::output::count;
use crate::render::Lookup;

/// As milliseconds, a year, a date without hyphens and Unix seconds all come before this, which is in 1973.
const EARLY_MS: i64 = 100_000_000_000;

pub fn warn(index: &Snapshot, lookup: &Lookup, answer: &Answer) -> needle::Result<()> {
    if lookup.keys.is_empty() {
        tracing::warn!("the keys file has no keys");
    }
    let (mut wrapped, mut mistyped) = (Vec::new(), Vec::new());
    for (key, _) in lookup.keys.iter().zip(&answer.keys).filter(|(_, found)| found.value_count == 0) {
        if key.trim_matches(|c: char| c.is_whitespace() || "\"',;".contains(c)) != key.as_str() {
            wrapped.push(key);
        } else if !index.is_key(key, lookup.query.by.as_deref())? {
            mistyped.push(key);
        }
    }
    let kinds = [
        (wrapped, "with space, a quote or a separator at either end", "keys are not trimmed"),
        (mistyped, "not of the key's type", "`needle stats` shows the type, and || joins a compound key's parts"),
    ];
    for (keys, fault, advice) in kinds {
        if let Some(first) = keys.first() {
            tracing::warn!("no rows for {} {fault}, such as {first:?}; {advice}", count(keys.len() as u64, "key"));
        }
    }
    for (flag, bound) in [("--since", lookup.query.since_ms), ("--until", lookup.query.until_ms)] {
        if let Some(time) = bound.filter(|ms| (1..EARLY_MS).contains(ms)).and_then(DateTime::from_timestamp_millis) {
            tracing::warn!("{flag} is {time}; a number means Unix milliseconds, and a date is like 2026-01-31");
        }
    }
    Ok(())
}
