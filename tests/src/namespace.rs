//! A PID namespace, in which `attach --all` finds only the processes that were started for it.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result};

use crate::{Program, Workload};

/// Dropping it kills every process inside.
pub struct Namespace(Workload);

impl Namespace {
    pub fn new() -> Result<Self> {
        let mut command = Command::new("unshare");
        command.args(["--pid", "--fork", "--mount-proc", "--kill-child", "sh", "-c", "echo ready; read line"]);
        Workload::spawn(command).map(Self)
    }

    /// The PID of its first process, as seen from outside.
    pub fn init(&self) -> Result<u32> {
        child_of(self.0.pid())
    }

    /// Returns a program that runs `program` inside, as its child. That has no parent there.
    pub fn enter(&self, program: &Program) -> Result<Program> {
        let nsenter = Program { env: program.env.clone(), ..Program::new("nsenter") };
        let nsenter = nsenter.args(["--pid", "--mount", "--target", &self.init()?.to_string()]);
        Ok(nsenter.arg(&program.path).args(&program.args))
    }
}

/// The first child of a process.
pub fn child_of(pid: u32) -> Result<u32> {
    let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children"))?;
    Ok(children.split_whitespace().next().with_context(|| format!("PID {pid} has no child"))?.parse()?)
}
