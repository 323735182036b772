//! `mypy`: type-checks every Python source, strictly.

use std::process::Command;

use anyhow::Result;
use gputrace_testkit::tool;

use crate::{cargo, shell, system};

pub fn run() -> Result<()> {
    system::require(&[system::DOWNLOADS])?;
    let sources = tool::run(Command::new("git").args(["ls-files", "-z", "*.py"]).current_dir(cargo::root()))?;
    let mypy = gputrace_testkit::mypy()?
        .args(["-m", "mypy", "--config-file", "tests/mypy.ini", "--cache-dir"])
        .arg(cargo::target_dir().join("mypy"))
        .args(sources.split_terminator('\0'));
    shell::run(mypy.command().current_dir(cargo::root()), "mypy")
}
