//! `gpu-check`: builds gputrace, and runs its selftest as root.

use std::path::{self, Path, PathBuf};

use anyhow::Result;
use gputrace_testkit::torch::Release;
use gputrace_testkit::{Program, selftest};

use crate::gpu::Gpu;
use crate::{cargo, privilege, shell, system};

#[derive(clap::Args)]
pub struct Options {
    /// Use the stand-in libraries, which tests the selftest and says nothing about a GPU
    #[arg(long)]
    stand_ins: bool,
    /// Use the PyTorch that the tests pin, which is a download of 3 GB
    #[arg(long)]
    pytorch: bool,
    /// Check this binary instead of building one
    #[arg(long, value_name = "PATH")]
    gputrace: Option<PathBuf>,
    /// Options of `gputrace selftest`
    #[arg(last = true)]
    rest: Vec<String>,
}

pub fn run(options: &Options) -> Result<()> {
    if options.stand_ins || options.pytorch {
        system::require(&[system::DOWNLOADS, system::COMPILERS])?;
    }
    let gputrace = match &options.gputrace {
        Some(binary) => path::absolute(binary)?,
        None => cargo::gputrace()?,
    };
    let mut command = match options.stand_ins {
        true => selftest::on_standins(&gputrace)?,
        // sudo drops the search path, through which nvcc and Python are found.
        false => Program::new(&gputrace).arg("selftest").env("PATH", std::env::var_os("PATH").unwrap_or_default()),
    };
    if options.pytorch {
        command = selftest::with_pytorch(command, Release::current()?)?;
    }
    let command = command.args(&options.rest);
    if options.stand_ins {
        eprintln!("this is on stand-in libraries, NOT a GPU");
        return on_standins(command);
    }
    let command = match options.pytorch {
        true => command.on_real_gpu()?,
        false => std::env::var_os("LD_LIBRARY_PATH").iter().fold(command, |it, path| it.env("LD_LIBRARY_PATH", path)),
    };
    // Without root it still checks what it can, and says why it could not trace.
    match privilege::obtain("load BPF programs") {
        Ok(()) => shell::run(&mut privilege::as_root(&command), "gputrace selftest"),
        Err(_) => shell::run(&mut command.command(), "gputrace selftest"),
    }
}

/// Runs one subject of a binary's selftest on the stand-ins.
pub fn subject(gputrace: &Path, name: &str) -> Result<()> {
    on_standins(selftest::on_standins(gputrace)?.args(["--only", name]))
}

fn on_standins(command: Program) -> Result<()> {
    privilege::obtain("load BPF programs")?;
    let scratch = tempfile::tempdir()?;
    // A debug build on a busy machine is slow.
    let is_limited = command.args.iter().any(|argument| argument.to_string_lossy().starts_with("--timeout"));
    let command = Gpu::StandIn.workload(command.args((!is_limited).then_some("--timeout=2m")), scratch.path())?;
    shell::run(&mut privilege::as_root(&command), "gputrace selftest")
}
