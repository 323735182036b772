//! A table of comparisons between what is known and what gputrace reported.

pub mod totals;

use std::fmt::{self, Display};

use anyhow::{Result, ensure};

#[derive(Default)]
pub struct Checks {
    subject: String,
    rows: Vec<Row>,
}

struct Row {
    cells: [String; 4],
    passed: bool,
}

impl Checks {
    /// Adds the rows of one subject. An error becomes a failed row, so that later subjects are still checked.
    pub fn of(&mut self, subject: &str, check: impl FnOnce(&mut Self) -> Result<()>) {
        self.subject = subject.to_owned();
        if let Err(error) = check(self) {
            self.holds("runs", "to its end", format!("{error:#}"), false);
        }
    }

    pub fn equal<T: PartialEq + Display>(&mut self, what: &str, expected: T, found: T) {
        self.holds(what, &expected, &found, expected == found);
    }

    pub fn holds(&mut self, what: &str, expected: impl Display, found: impl Display, passed: bool) {
        let cells = [self.subject.clone(), what.to_owned(), expected.to_string(), found.to_string()];
        self.rows.push(Row { cells, passed });
    }

    /// Prints the table, and fails if a row did.
    pub fn conclude(&self) -> Result<()> {
        println!("{self}");
        ensure!(self.count(false) == 0, "{} of the checks failed", self.count(false));
        Ok(())
    }

    fn count(&self, passed: bool) -> usize {
        self.rows.iter().filter(|row| row.passed == passed).count()
    }
}

impl Display for Checks {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "| Result | Subject | Check | Expected | Found |\n|---|---|---|---|---|")?;
        for row in &self.rows {
            let result = if row.passed { "ok" } else { "**FAILED**" };
            let cells = row.cells.each_ref().map(|cell| cell.trim().replace('|', "\\|").replace('\n', " "));
            writeln!(out, "| {result} | {} |", cells.join(" | "))?;
        }
        write!(out, "\n{} passed, {} failed", self.count(true), self.count(false))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_difference_or_an_error_fails_the_table() {
        let mut checks = Checks::default();
        checks.of("first", |checks| {
            checks.equal("same", 1, 1);
            Ok(())
        });
        assert!(checks.conclude().is_ok());
        checks.of("second", |checks| {
            checks.equal("other", 1, 2);
            anyhow::bail!("a|b\nc")
        });
        assert!(checks.conclude().is_err());
        assert!(checks.to_string().ends_with("| to its end | a\\|b c |\n\n1 passed, 2 failed"), "{checks}");
    }
}
