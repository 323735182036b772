//! Development tasks. `cargo xtask --help` lists them.

mod cargo;
mod ebpf;
mod shell;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

/// Development tasks for gputrace.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Compile the BPF programs into tracer-ebpf/programs.bpf.o
    BuildEbpf(ebpf::Options),
}

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("xtask: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<()> {
    if ebpf::wrapper::is_requested() {
        return ebpf::wrapper::run();
    }
    match Task::parse() {
        Task::BuildEbpf(options) => ebpf::run(&options),
    }
}
