//! What each test last did on one machine: a file `TEST.passed` or `TEST.failed` with its output.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;

use super::kernel::Kernel;
use super::machine::Outcome;
use crate::cargo;

pub struct Results {
    pub dir: PathBuf,
}

impl Results {
    pub fn of(kernel: &Kernel) -> Result<Self> {
        let dir = cargo::target_dir().join("vm").join(kernel.to_string());
        fs::create_dir_all(&dir)?;
        Ok(Self { dir })
    }

    /// Those of `tests` that have not passed: first those that have never run, and then those that failed.
    pub fn unfinished(&self, tests: &[String]) -> Vec<String> {
        let mut left: Vec<_> = tests.iter().filter(|test| !self.file(test, true).exists()).cloned().collect();
        left.sort_by_key(|test| self.file(test, false).exists());
        left
    }

    pub fn record(&self, test: &str, outcome: &Outcome) -> Result<()> {
        let has_passed = outcome.failure.is_none();
        if self.file(test, !has_passed).exists() {
            fs::remove_file(self.file(test, !has_passed))?;
        }
        let verdict = outcome.failure.as_deref().unwrap_or("passed");
        let text = format!("{verdict}, after {} s\n{}", outcome.took.as_secs(), outcome.output);
        Ok(fs::write(self.file(test, has_passed), text)?)
    }

    fn file(&self, test: &str, has_passed: bool) -> PathBuf {
        self.dir.join(format!("{test}.{}", if has_passed { "passed" } else { "failed" }))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_last_outcome_decides_what_is_left() -> Result<()> {
        let dir = tempfile::tempdir()?;
        let results = Results { dir: dir.path().into() };
        for (test, failure) in [("a", None), ("a", Some("status 1")), ("b", Some("status 1")), ("b", None)] {
            let outcome = Outcome { failure: failure.map(Into::into), output: String::new(), took: Duration::ZERO };
            results.record(test, &outcome)?;
        }
        assert_eq!(results.unfinished(&["a", "b", "c"].map(String::from)), ["c", "a"]);
        Ok(())
    }
}
