//! `demo`: attaches to a workload that leaks.

use std::fs;
use std::io::{self, IsTerminal};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::Result;
use gputrace_testkit::{Program, Workload, workloads};

use crate::gpu::Gpu;
use crate::{cargo, privilege, shell, system};

const HEADLESS_DURATION: &str = "5s";

pub fn run() -> Result<()> {
    system::require(&[system::DOWNLOADS, system::COMPILERS])?;
    let gputrace = cargo::gputrace()?;
    let gpu = Gpu::detect().unwrap_or_else(|reason| {
        eprintln!("no usable GPU ({reason:#}), so the demo runs on stand-ins for CUDA and NVML");
        Gpu::StandIn
    });
    let dir = cargo::target_dir().join("demo");
    fs::create_dir_all(&dir)?;
    let capture = dir.join("demo.gtrace");
    let program = gpu.workload(workloads::demo(gpu.shared())?, &dir)?;
    let mut attach = gpu.tracer(Program::new(&gputrace).args(["attach", "--force", "-o"]).arg(&capture), &dir)?;
    privilege::obtain("load BPF programs")?;

    // Dropping it kills it. Should this process be killed first, it ends with its input.
    let mut workload = Workload::spawn({
        let mut command = program.command();
        command.process_group(0);
        command
    })?;
    workload.go()?;
    attach = attach.args(["--pid", &workload.pid().to_string()]);
    if io::stdout().is_terminal() {
        shell::run(&mut privilege::as_root(&attach), "gputrace attach")?;
        drop(workload);
    } else {
        // The full report repeats the summary.
        let mut attach = privilege::as_root(&attach.args(["--duration", HEADLESS_DURATION]));
        shell::run(attach.stdout(Stdio::null()), "gputrace attach")?;
        drop(workload);
        shell::run(Command::new(&gputrace).arg("report").arg(&capture), "gputrace report")?;
    }
    println!("\nThe capture is {0}. To read it:\n  {1} report {0}", capture.display(), gputrace.display());
    Ok(())
}
