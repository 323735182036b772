//! The JSON report, read as a script would read it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::path::Path;

use anyhow::Result;
use serde_json::{Map, Value, json};

use super::{gputrace, output};

/// Index it as a [`Value`].
#[derive(Debug)]
pub struct Report(pub Value);

impl Deref for Report {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0
    }
}

impl Report {
    pub fn of(capture: &Path) -> Result<Self> {
        let printed = output(gputrace().arg("report").arg(capture).args(["--format", "json"]))?.success()?;
        Ok(Self(serde_json::from_str(&printed.stdout)?))
    }

    /// The row of a function that was called.
    #[track_caller]
    pub fn call(&self, name: &str) -> &Value {
        let row = rows(&self["calls"]).iter().find(|call| call["name"] == name);
        row.unwrap_or_else(|| panic!("no {name} among {:?}; {}", self.counts(), self["quality"]))
    }

    /// The number of calls of each function.
    pub fn counts(&self) -> BTreeMap<&str, u64> {
        rows(&self["calls"]).iter().map(|call| (text(&call["name"]), number(&call["count"]))).collect()
    }

    /// `{function: {count, bytes}}`, as workloads print it: with 0 bytes for a function that has no size.
    pub fn tally(&self) -> Value {
        let row = |call: &Value| json!({"count": call["count"], "bytes": call["bytes"].as_u64().unwrap_or(0)});
        rows(&self["calls"]).iter().map(|call| (text(&call["name"]), row(call))).collect()
    }

    /// The count and the bytes of each direction.
    pub fn copies(&self) -> BTreeMap<&str, (u64, u64)> {
        let copies = rows(&self["copies"]).iter();
        copies.map(|row| (text(&row["direction"]), (number(&row["count"]), number(&row["bytes"])))).collect()
    }

    pub fn leaks(&self) -> &[Value] {
        rows(&self["leaks"])
    }

    /// The leaks that have `function` in their stack.
    pub fn leaks_through(&self, function: &str) -> Vec<&Value> {
        self.leaks().iter().filter(|leak| functions(leak).contains(&function)).collect()
    }

    /// The one leak that has `function` in its stack.
    #[track_caller]
    pub fn leak_through(&self, function: &str) -> &Value {
        let found = self.leaks_through(function);
        let stacks = || self.leaks().iter().map(functions).collect::<Vec<_>>();
        assert_eq!(found.len(), 1, "leaks through {function}, among {:?}", stacks());
        found[0]
    }

    /// The findings of one kind.
    pub fn findings(&self, kind: &str) -> Vec<&Value> {
        rows(&self["findings"]).iter().filter(|finding| finding["kind"] == kind).collect()
    }

    /// Whether the helper of `--preload` has traced the heap of the first process.
    pub fn is_preloaded(&self) -> bool {
        rows(&self["processes"][0]["allocators"]).contains(&"libgputrace-heap.so".into())
    }

    /// Whether a note on quality contains `words`.
    pub fn notes(&self, words: &str) -> bool {
        rows(&self["quality"]["notes"]).iter().any(|note| text(note).contains(words))
    }

    #[track_caller]
    pub fn assert_complete(&self) {
        let quality = &self["quality"];
        assert!(quality["complete"] == true && quality["lost_events"] == 0, "{quality:#}");
    }
}

#[track_caller]
pub fn rows(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value} is not a list"))
}

#[track_caller]
pub fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is not a whole number"))
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string"))
}

/// The frames of a row's stack, innermost first; none if it has no stack.
pub fn frames(row: &Value) -> &[Value] {
    row["stack"].as_array().map_or(&[], Vec::as_slice)
}

/// The functions of a row's stack, with `?` for one that has no name.
pub fn functions(row: &Value) -> Vec<&str> {
    frames(row).iter().map(|frame| frame["function"].as_str().unwrap_or("?")).collect()
}

#[track_caller]
pub fn entries(value: &Value) -> &Map<String, Value> {
    value.as_object().unwrap_or_else(|| panic!("{value} is not an object"))
}

/// Asserts that a figure is within a tenth of what the workload or an outside tool has measured.
#[track_caller]
pub fn assert_near(what: &str, actual: u64, expected: &Value) {
    assert!(actual.abs_diff(number(expected)) <= number(expected) / 10, "{what}: {actual}, not {expected}");
}

/// Adds up one member of some rows.
#[track_caller]
pub fn sum<'a>(rows: impl IntoIterator<Item = &'a Value>, member: &str) -> u64 {
    rows.into_iter().map(|row| number(&row[member])).sum()
}

/// Asserts that two objects are equal, and shows only the entries that are not.
#[track_caller]
pub fn assert_same_entries(actual: &Value, expected: &Value) {
    let keys: BTreeSet<_> = entries(actual).keys().chain(entries(expected).keys()).collect();
    let wrong = keys.into_iter().filter(|key| actual[key] != expected[key]);
    let wrong: Vec<_> = wrong.map(|key| format!("{key}: {}, not {}", actual[key], expected[key])).collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

/// Asserts that `actual` has every field of `expected`, at every depth. It may have more.
#[track_caller]
pub fn assert_fields(actual: &Value, expected: &Value) {
    assert_eq!(&select(actual, expected), expected);
}

fn select(actual: &Value, pattern: &Value) -> Value {
    match (actual, pattern) {
        (Value::Object(actual), Value::Object(pattern)) => {
            pattern.iter().filter_map(|(key, inner)| Some((key.clone(), select(actual.get(key)?, inner)))).collect()
        }
        _ => actual.clone(),
    }
}
