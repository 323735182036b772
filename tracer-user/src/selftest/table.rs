//! The selftest's result: comparisons between what is known and what was found.

use std::fmt::{self, Display};

use anyhow::{Result, bail, ensure};
use serde::Serialize;
use serde_json::{Value, json};

use super::{Absent, query::shown};
use crate::text;

/// The most characters of a cell in the printed table. The JSON has them all.
const CELL_WIDTH: usize = 400;

#[derive(Serialize)]
pub struct Table {
    schema: u32,
    tracer_version: &'static str,
    gpu: String,
    rows: Vec<Row>,
    #[serde(skip)]
    subject: &'static str,
}

#[derive(Serialize)]
struct Row {
    result: Outcome,
    subject: &'static str,
    check: String,
    expected: Value,
    found: Value,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Outcome {
    Passed,
    Failed,
    NotChecked,
    /// A fact that has no right value.
    Noted,
}

impl Table {
    pub(super) fn new(gpu: String) -> Self {
        Self { schema: 1, tracer_version: env!("CARGO_PKG_VERSION"), gpu, rows: Vec::new(), subject: "" }
    }

    /// Adds the rows of one subject. An error becomes a row too, so that later subjects are still checked.
    pub(super) fn of(&mut self, subject: &'static str, check: impl FnOnce(&mut Self) -> Result<()>) {
        self.subject = subject;
        let before = self.rows.len();
        match check(self) {
            Ok(()) => {}
            Err(error) if error.is::<Absent>() => {
                self.skip(if self.rows.len() == before { "all of it" } else { "the rest" }, format!("{error:#}"));
            }
            Err(error) => self.holds("it runs", "to its end", format!("{error:#}"), false),
        }
    }

    /// Adds a check that two values are equal. It fails if both are null.
    pub(super) fn equal(&mut self, check: &str, expected: impl Serialize, found: impl Serialize) {
        let (expected, found) = (json!(expected), json!(found));
        self.holds(check, &expected, &found, expected == found && !found.is_null());
    }

    pub(super) fn near(&mut self, check: &str, expected: u64, tolerance: u64, found: Option<u64>) {
        let passed = found.is_some_and(|found| found.abs_diff(expected) <= tolerance);
        self.holds(check, format!("{expected} ± {tolerance}"), found, passed);
    }

    pub(super) fn at_least(&mut self, check: &str, least: u64, found: u64) {
        self.holds(check, format!("{least} or more"), found, found >= least);
    }

    pub(super) fn holds(&mut self, check: &str, expected: impl Serialize, found: impl Serialize, passed: bool) {
        self.push(if passed { Outcome::Passed } else { Outcome::Failed }, check, json!(expected), json!(found));
    }

    pub(super) fn note(&mut self, fact: &str, found: impl Serialize) {
        self.push(Outcome::Noted, fact, Value::Null, json!(found));
    }

    pub(super) fn skip(&mut self, check: &str, reason: impl Serialize) {
        self.push(Outcome::NotChecked, check, Value::Null, json!(reason));
    }

    fn push(&mut self, result: Outcome, check: &str, expected: Value, found: Value) {
        self.rows.push(Row { result, subject: self.subject, check: check.into(), expected, found });
    }

    fn with(&self, result: Outcome) -> impl Iterator<Item = &Row> {
        self.rows.iter().filter(move |row| row.result == result)
    }

    /// Fails with the first row that did, or if no subject passed a check.
    pub fn verdict(&self) -> Result<()> {
        if let Some(Row { subject, check, found, .. }) = self.with(Outcome::Failed).next() {
            let failed = text::counted(self.with(Outcome::Failed).count() as u64, "check");
            bail!("{failed} failed, first in {subject}: {check}: found {}", shown(found));
        }
        let is_any_checked = self.with(Outcome::Passed).any(|row| row.subject != "tracing");
        ensure!(is_any_checked, "nothing could be checked. The table says what is missing");
        Ok(())
    }
}

/// Prints the table as Markdown.
impl Display for Table {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "### gputrace {} selftest on {}\n", self.tracer_version, cell(&self.gpu))?;
        writeln!(out, "| Result | Subject | Check | Expected | Found |\n|---|---|---|---|---|")?;
        for row in &self.rows {
            let result = match row.result {
                Outcome::Passed => "ok",
                Outcome::Failed => "**FAILED**",
                Outcome::NotChecked => "not checked",
                Outcome::Noted => "noted",
            };
            let has_expected = matches!(row.result, Outcome::Passed | Outcome::Failed);
            let expected = if has_expected { shown(&row.expected) } else { String::new() };
            let cells = [row.subject, &row.check, &expected, &shown(&row.found)].map(cell);
            writeln!(out, "| {result} | {} |", cells.join(" | "))?;
        }
        let [passed, failed, unchecked] =
            [Outcome::Passed, Outcome::Failed, Outcome::NotChecked].map(|result| self.with(result).count());
        writeln!(out, "\n{passed} passed, {failed} failed, {unchecked} not checked")
    }
}

/// Escapes text so that it stays on its line and in its column, and is not read as HTML.
fn cell(content: &str) -> String {
    let line = content.split_whitespace().collect::<Vec<_>>().join(" ");
    let line = text::elide(&text::printable(&line), CELL_WIDTH).into_owned();
    line.replace('\\', "\\\\").replace('|', "\\|").replace('<', "\\<")
}

#[cfg(test)]
mod tests {
    use super::{super::absent, *};

    #[test]
    fn only_a_comparison_that_holds_passes() {
        let mut table = Table::new("GPU".into());
        table.of("missing", |table| {
            table.note("fact", true);
            absent("no such tool")
        });
        assert!(table.verdict().unwrap_err().to_string().starts_with("nothing could be checked"));
        table.of("right", |table| {
            table.equal("same", 1, 1);
            table.near("close", 10, 2, Some(8));
            table.at_least("enough", 3, 3);
            Ok(())
        });
        assert!(table.verdict().is_ok());
        table.of("wrong", |table| {
            table.equal("other", 1, 2);
            table.equal("unknown", Value::Null, Value::Null);
            table.near("far", 10, 2, Some(13));
            table.near("unmeasured", 0, 2, None);
            table.at_least("few", 3, 2);
            bail!("a|b\n<c>")
        });
        assert_eq!(table.verdict().unwrap_err().to_string(), "6 checks failed, first in wrong: other: found 2");
        let printed = table.to_string();
        assert!(printed.ends_with("| to its end | a\\|b \\<c> |\n\n3 passed, 6 failed, 1 not checked\n"), "{printed}");
    }
}
