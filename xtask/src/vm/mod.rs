//! `vm-test`: gputrace on another kernel, under QEMU. It needs neither KVM nor root.

mod initramfs;
mod kernel;

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use gputrace_testkit::tool;

use self::kernel::Kernel;
use crate::checks::{Checks, totals};
use crate::report::Report;
use crate::{cargo, shell, system};

/// Perf links take about 80 ms each to detach, and a step has hundreds.
const TIME_LIMIT: &str = "900s";

#[derive(clap::Args)]
pub struct Options {
    /// The kernel to boot: 6.1 or 6.12
    #[arg(long, value_name = "SERIES", default_value = "6.1", value_parser = Kernel::named)]
    kernel: &'static Kernel,
    /// Give gputrace --debug, so that its logs have the verifier's
    #[arg(long)]
    debug: bool,
}

pub fn run(options: &Options) -> Result<()> {
    system::require(&[system::DOWNLOADS, system::COMPILERS, system::DEBIAN_ARCHIVE, system::VIRTUAL_MACHINE])?;
    let gputrace = cargo::gputrace()?;
    let dir = cargo::target_dir().join(format!("vm-{}", options.kernel.series));
    if dir.exists() {
        fs::remove_dir_all(&dir)?;
    }
    fs::create_dir_all(&dir)?;
    initramfs::write(&gputrace, &dir.join("initramfs"))?;
    boot(options, &dir)?;
    let outcome = check(&gputrace, options.kernel, &dir).conclude();
    outcome.with_context(|| format!("the logs and captures are in {}", dir.display()))
}

/// Runs `init.sh`, and unpacks its results into `dir`.
fn boot(options: &Options, dir: &Path) -> Result<()> {
    let (libraries, debug) = (initramfs::LIBRARIES, if options.debug { "--debug" } else { "" });
    let mut qemu = Command::new("timeout");
    qemu.args(["--foreground", TIME_LIMIT, "qemu-system-x86_64", "-accel", "tcg", "-smp", "2", "-m", "2G"])
        .args(["-nodefaults", "-nic", "none", "-display", "none", "-no-reboot"])
        .args(["-serial", "stdio", "-serial", "file:results.tar", "-initrd", "initramfs", "-kernel"])
        .arg(options.kernel.image()?)
        .arg("-append")
        .arg(format!("console=ttyS0 quiet panic=-1 LD_LIBRARY_PATH={libraries} TRACE_OPTIONS={debug}"));
    eprintln!("booting Linux {}", options.kernel.series);
    shell::run(qemu.current_dir(dir).stdin(Stdio::null()), &format!("QEMU, which is given {TIME_LIMIT},"))?;
    ensure!(fs::metadata(dir.join("results.tar"))?.len() > 0, "the machine sent no results: see its console above");
    tool::run(Command::new("tar").args(["--no-same-owner", "-xmf", "results.tar"]).current_dir(dir))?;
    Ok(())
}

fn check(gputrace: &Path, kernel: &Kernel, dir: &Path) -> Checks {
    let report = |checks: &mut Checks, step: &str| -> Result<Report> {
        log_of_success(dir, step)?;
        let report = Report::read(gputrace, &dir.join(format!("{step}.gtrace")))?;
        let release = &report.run.kernel_release;
        checks.holds("kernel", kernel.series, release, release.starts_with(&format!("{}.", kernel.series)));
        checks.equal("links", kernel.links, &report.run.links);
        Ok(report)
    };
    let mut checks = Checks::default();
    checks.of("doctor", |checks| {
        let log = log_of_success(dir, "doctor")?;
        let links = log.lines().find_map(|line| line.strip_prefix("links")?.trim().split(':').next());
        checks.equal("links", kernel.links, links.unwrap_or("not named"));
        Ok(())
    });
    for (step, leak) in [("vector", false), ("leak", true)] {
        checks.of(step, |checks| report(checks, step).and_then(|report| totals::vector(checks, &report, leak)));
    }
    checks.of("attach", |checks| {
        let report = report(checks, "attach")?;
        let printed = fs::read_to_string(dir.join("attach.totals"))?;
        let known = printed.lines().find(|line| line.starts_with('{')).context("the workload printed no totals")?;
        totals::deep_stack(checks, &report, &serde_json::from_str(known)?)
    });
    checks
}

/// What a step printed. If the step failed, the error has the end of that.
fn log_of_success(dir: &Path, step: &str) -> Result<String> {
    let read = |suffix| fs::read_to_string(dir.join(format!("{step}.{suffix}"))).context("the step left no result");
    let (status, log) = (read("status")?, read("log")?);
    let lines: Vec<_> = log.lines().collect();
    ensure!(status.trim() == "0", "status {}: {}", status.trim(), lines[lines.len().saturating_sub(5)..].join("\n"));
    Ok(log)
}
