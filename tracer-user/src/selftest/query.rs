//! Reads JSON as a user's script would: the reports, and what the workloads say.

use anyhow::{Context, Result};
use serde_json::Value;

/// Yields the rows of a list. A value that is not a list has none.
pub fn all(list: &Value) -> impl Iterator<Item = &Value> + Clone {
    list.as_array().into_iter().flatten()
}

/// Yields the rows that have every field of `pattern`.
pub fn matching(list: &Value, pattern: Value) -> impl Iterator<Item = &Value> {
    all(list).filter(move |row| pattern.as_object().into_iter().flatten().all(|(name, value)| row[name] == *value))
}

/// Returns the first row that has every field of `pattern`, or null.
pub fn first(list: &Value, pattern: Value) -> &Value {
    matching(list, pattern).next().unwrap_or(&Value::Null)
}

/// Adds up one field over the rows that match.
pub fn sum(list: &Value, pattern: Value, field: &str) -> u64 {
    matching(list, pattern).filter_map(|row| row[field].as_u64()).sum()
}

pub fn number(object: &Value, field: &str) -> Result<u64> {
    object[field].as_u64().with_context(|| format!("{field} is {}, and no number", object[field]))
}

pub fn shown(value: &Value) -> String {
    match value {
        Value::Null => "n/a".into(),
        Value::String(text) => text.clone(),
        Value::Array(items) if items.is_empty() => "none".into(),
        Value::Array(items) => items.iter().map(shown).collect::<Vec<_>>().join(", "),
        other => other.to_string(),
    }
}

/// Counts the launches of the kernels whose name contains `part`.
pub fn launches_of(report: &Value, part: &str) -> u64 {
    let named = all(&report["kernels"]).filter(|row| row["name"].as_str().is_some_and(|name| name.contains(part)));
    named.filter_map(|row| row["count"].as_u64()).sum()
}
