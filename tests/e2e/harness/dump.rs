//! Runs `gputrace dump`.

use std::process::Command;

use anyhow::Result;

use super::{Report, gputrace, output};

pub fn dump_command(pid: u32, options: &[&str]) -> Command {
    let mut command = gputrace();
    command.arg("dump").arg(format!("--pid={pid}")).args(options);
    command
}

/// The JSON report of a dump.
pub fn dump(pid: u32, options: &[&str]) -> Result<Report> {
    let printed = output(dump_command(pid, options).args(["--format", "json"]))?.success()?;
    Ok(Report(serde_json::from_str(&printed.stdout)?))
}
