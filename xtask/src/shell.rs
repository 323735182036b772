//! Runs commands whose output the user should see.

use std::process::Command;

use anyhow::{Context, Result, ensure};

/// Runs a command to its end on this terminal. `what` names it if it fails.
pub fn run(command: &mut Command, what: &str) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot run `{}`", command.get_program().display()))?;
    ensure!(status.success(), "{what} failed ({status})");
    Ok(())
}
