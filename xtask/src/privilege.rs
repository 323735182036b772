//! Raises privilege for single commands.

use std::process::Command;

use anyhow::{Result, ensure};
use gputrace_testkit::{Program, tool};

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Has sudo ask for its password now, while the terminal is free and no time limit runs.
pub fn obtain(purpose: &str) -> Result<()> {
    if is_root() {
        return Ok(());
    }
    ensure!(tool::find("sudo").is_some(), "root is needed to {purpose}, and there is no sudo: run this as root");
    eprintln!("using sudo to {purpose}");
    ensure!(Command::new("sudo").arg("true").status()?.success(), "sudo refused, and root is needed to {purpose}");
    Ok(())
}

/// The command that runs `program` as root. Under sudo, only the program's own variables are sure to reach it.
pub fn as_root(program: &Program) -> Command {
    if is_root() {
        return program.command();
    }
    let mut sudo = Command::new("sudo");
    sudo.arg("env");
    for (name, value) in &program.env {
        sudo.arg([name.as_ref(), value.as_os_str()].join("=".as_ref()));
    }
    sudo.arg(&program.path).args(&program.args);
    sudo
}
