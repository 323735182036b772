//! Development tasks. `cargo xtask --help` lists them.

mod api;
mod bench;
mod cargo;
mod checks;
mod cross;
mod demo;
mod deploy;
mod ebpf;
mod fuzz;
mod gpu;
mod gpu_check;
mod mypy;
mod package;
mod privilege;
mod report;
mod shell;
mod system;
mod test;
mod vm;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

/// Development tasks for gputrace.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Start a leaking workload and attach to it
    Demo,
    /// Run the tests of the workspace
    Test(test::WorkspaceOptions),
    /// Run the tests on three releases of the real PyTorch, each a download of 3 GB
    PytorchTest(test::PyTorchOptions),
    /// Run end-to-end tests on other kernels and on arm64, under QEMU
    VmTest(vm::Options),
    /// Run a command in the virtual machines of vm-test
    VmRun(vm::CommandOptions),
    /// Build gputrace and run `gputrace selftest`, which checks it on a real GPU
    GpuCheck(gpu_check::Options),
    /// Check the systemd unit and the DaemonSet, and run the container image
    DeployCheck(deploy::Options),
    /// Measure overhead against the floor and other tracers, and check the targets
    Bench(bench::Options),
    /// Build a tarball, a .deb and a wheel
    Package(package::Options),
    /// Feed damaged input to the parsers
    Fuzz(fuzz::Options),
    /// Type-check the Python sources
    Mypy,
    /// Check that the library still has the public items of each release
    Api(api::Options),
    /// Compile the BPF programs into tracer-ebpf/objects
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
        Task::Demo => demo::run(),
        Task::Test(options) => test::workspace(&options),
        Task::PytorchTest(options) => test::pytorch(&options),
        Task::VmTest(options) => vm::run(&options),
        Task::VmRun(options) => vm::run_command(&options),
        Task::GpuCheck(options) => gpu_check::run(&options),
        Task::DeployCheck(options) => deploy::run(&options),
        Task::Bench(options) => bench::run(&options),
        Task::Package(options) => package::run(&options),
        Task::Fuzz(options) => fuzz::run(&options),
        Task::Mypy => mypy::run(),
        Task::Api(options) => api::run(&options),
        Task::BuildEbpf(options) => ebpf::run(&options),
    }
}
