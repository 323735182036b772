//! `gputrace selftest`, and the rows of its JSON.

use std::fs;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use gputrace_testkit::Program;
use gputrace_testkit::guest::scaled;
use serde_json::Value;

use super::{Output, binary, output, rows, scratch};

pub struct Selftest {
    pub output: Output,
    pub json: Value,
}

impl Selftest {
    /// The command on the stand-ins, for these subjects.
    pub fn of(subjects: &str) -> Result<Program> {
        Ok(gputrace_testkit::selftest::on_standins(&binary())?.args(["--only", subjects]))
    }

    pub fn run(program: Program) -> Result<Self> {
        Self::run_as(program, |command| command)
    }

    pub fn run_as(program: Program, configure: impl FnOnce(&mut Command) -> &mut Command) -> Result<Self> {
        let dir = scratch()?;
        // A workload may be another user's.
        fs::set_permissions(&dir, std::os::unix::fs::PermissionsExt::from_mode(0o777))?;
        let json = dir.path().join("table.json");
        let is_limited = program.args.iter().any(|argument| argument == "--timeout");
        let limit = format!("--timeout={}s", scaled(Duration::from_secs(100)).as_secs());
        let program = program.args((!is_limited).then_some(limit)).arg("--json").arg(&json);
        let mut command = program.env("STANDIN_STATE", dir.path().join("state")).command();
        configure(command.env_remove("SUDO_UID"));
        let output = output(&mut command)?;
        let json = serde_json::from_slice(&fs::read(json).with_context(|| format!("{output:#?}"))?)?;
        Ok(Self { output, json })
    }

    /// The rows with this result, as `subject: check`.
    pub fn checks(&self, result: &str) -> Vec<String> {
        let chosen = rows(&self.json["rows"]).iter().filter(|row| row["result"] == result);
        chosen.map(|row| format!("{}: {}", super::text(&row["subject"]), super::text(&row["check"]))).collect()
    }

    /// What the first row with `words` in its check found.
    #[track_caller]
    pub fn found(&self, words: &str) -> &Value {
        let row = rows(&self.json["rows"]).iter().find(|row| super::text(&row["check"]).contains(words));
        &row.unwrap_or_else(|| panic!("no check of {words}: {}", self.output.stdout))["found"]
    }

    /// Asserts that it passed, with a pass in each of `subjects`, and that exactly `unchecked` were left out.
    #[track_caller]
    pub fn assert_passed(&self, subjects: &str, unchecked: &[&str]) {
        let (Output { status, stdout, stderr }, passed) = (&self.output, self.checks("passed"));
        assert!(status.success(), "{stdout}{stderr}");
        for subject in subjects.split(',') {
            assert!(passed.iter().any(|check| check.starts_with(&format!("{subject}: "))), "{subject}: {stdout}");
        }
        assert_eq!(self.checks("not_checked"), unchecked, "{stdout}");
    }

    /// Asserts that exactly these checks failed, and that the command says so.
    #[track_caller]
    pub fn assert_failed(&self, checks: &[&str]) {
        let Output { status, stdout, stderr } = &self.output;
        assert_eq!(self.checks("failed"), checks, "{stdout}");
        assert_eq!((status.code(), stdout.matches("**FAILED**").count()), (Some(1), checks.len()), "{stdout}");
        assert!(stderr.contains(checks[0]), "{stderr}");
    }
}
