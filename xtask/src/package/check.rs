//! Installs each package with its own installer, outside the checkout, and uses it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use gputrace_testkit::{Arch, Cuda, Program, regions, tool, workloads};

use super::{binary, formats::Packages};
use crate::checks::{Checks, totals};
use crate::gpu::Gpu;
use crate::report::Report;
use crate::{gpu_check, privilege};

const HELPERS: [&str; 3] =
    ["lib/gputrace/libgputrace-nvtx.so", "lib/gputrace/libgputrace-cupti.so", "lib/gputrace/libgputrace-heap.so"];

/// Installs a package under a folder, and returns the prefix.
type Installer = fn(&Path, &Path) -> Result<PathBuf>;

pub fn run(packages: &Packages) -> Result<()> {
    privilege::obtain("trace with the packages")?;
    for_each_installed(packages, |checks, prefix, scratch| {
        let gputrace = prefix.join("bin/gputrace");
        checks.equal("the selftest of --gpu-timing passes", true, gpu_check::subject(&gputrace, "gpu-timing").is_ok());
        inlined_ranges(checks, &gputrace, scratch)?;
        helpers(checks, prefix, scratch)?;
        manual(checks, prefix)
    })
}

/// Traces once with each package, through one of its helpers. Under emulation every trace is slow.
pub fn briefly(packages: &Packages) -> Result<()> {
    for_each_installed(packages, |checks, prefix, scratch| {
        inlined_ranges(checks, &prefix.join("bin/gputrace"), scratch)
    })
}

/// `check` is given each prefix, and a folder for its own files.
fn for_each_installed(packages: &Packages, check: fn(&mut Checks, &Path, &Path) -> Result<()>) -> Result<()> {
    let mut checks = Checks::default();
    let installers: [(&str, &Path, Installer); 3] =
        [("tarball", &packages.tarball, untar), (".deb", &packages.deb, dpkg), ("wheel", &packages.wheel, pip)];
    for (name, package, install) in installers {
        checks.of(name, |checks| {
            let scratch = tempfile::tempdir()?;
            let prefix = install(package, &scratch.path().canonicalize()?)?;
            check(checks, &prefix, scratch.path())?;
            // The binary is the same in all three.
            if name == "tarball" { on_old_glibc(checks, &prefix, scratch.path()) } else { Ok(()) }
        });
    }
    checks.conclude()
}

fn untar(package: &Path, dir: &Path) -> Result<PathBuf> {
    tool::run(Command::new("tar").args(["--strip-components=1", "-xf"]).arg(package).arg("-C").arg(dir))?;
    Ok(dir.into())
}

/// Into a root of its own, where dpkg knows the machine's packages, and so checks the dependencies.
fn dpkg(package: &Path, dir: &Path) -> Result<PathBuf> {
    let database = dir.join("var/lib/dpkg");
    ["info", "updates"].iter().try_for_each(|folder| fs::create_dir_all(database.join(folder)))?;
    let libraries = ["libc6", "libgcc-s1"].map(|name| format!("{name}:{}", Arch::THIS.debian()));
    let libraries = Command::new("dpkg-query").arg("--status").args(libraries).output()?;
    fs::write(database.join("status"), libraries.stdout)?;
    fs::write(database.join("info/format"), "1\n")?;
    let mut dpkg = Command::new("dpkg");
    dpkg.arg(format!("--root={}", dir.display())).arg(format!("--log={}/log", dir.display()));
    // Container images often leave out manuals.
    tool::run(dpkg.args(["--force-not-root", "--force-bad-path", "--path-include=*", "--install"]).arg(package))?;
    Ok(dir.join("usr"))
}

fn pip(package: &Path, dir: &Path) -> Result<PathBuf> {
    tool::run(Command::new("python3").args(["-m", "venv", "--without-pip"]).arg(dir))?;
    let mut pip = Command::new("python3");
    pip.args(["-m", "pip", "--python"]).arg(dir.join("bin/python"));
    tool::run(pip.args(["install", "--quiet", "--no-index"]).arg(package))?;
    Ok(dir.into())
}

/// `run --nvtx`, on a program in which NVTX is inlined.
fn inlined_ranges(checks: &mut Checks, gputrace: &Path, scratch: &Path) -> Result<()> {
    let (workload, capture) = (regions::nvtx_ranges_inlined(Cuda::V13)?, scratch.join("nvtx.gtrace"));
    let mut run =
        Program::new(gputrace).args(["run", "--nvtx", "-o"]).arg(&capture).arg(workload.path).args(workload.args);
    run.env.extend(workload.env);
    tool::run(&mut privilege::as_root(&run))?;
    let report = Report::read(gputrace, &capture)?;
    for (name, passes) in [("step", 3), ("net:registered", 1)] {
        let region = report.regions.iter().find(|region| region.name == name);
        checks.equal(&format!("passes of {name}"), passes, region.map_or(0, |region| region.count));
    }
    Ok(())
}

fn helpers(checks: &mut Checks, prefix: &Path, scratch: &Path) -> Result<()> {
    let run =
        Program::new(prefix.join("bin/gputrace")).args(["run", "--nvtx", "--gpu-timing", "--host", "--preload", "-o"]);
    let run = run.arg(scratch.join("helpers.gtrace")).args([
        "printenv",
        "NVTX_INJECTION64_PATH",
        "CUDA_INJECTION64_PATH",
        "LD_PRELOAD",
    ]);
    let printed = tool::run(&mut privilege::as_root(&run))?;
    let own = printed.lines().map(PathBuf::from).eq(HELPERS.map(|helper| prefix.join(helper)));
    checks.holds("the helpers that are loaded", "the package's", printed, own);
    Ok(())
}

fn manual(checks: &mut Checks, prefix: &Path) -> Result<()> {
    for (page, word) in [("gputrace", "attach"), ("gputrace-run", "--gpu-timing")] {
        let mut man = Command::new("man");
        let text = tool::run(man.env("LC_ALL", "C").arg("-M").arg(prefix.join("share/man")).arg(page))?;
        checks.equal(&format!("`man {page}` has {word}"), true, text.contains(word));
    }
    let script =
        r#". "$1"; COMP_WORDS=(gputrace run --gpu) COMP_CWORD=2; _gputrace gputrace --gpu run; echo "$COMPREPLY""#;
    let completions = prefix.join("share/bash-completion/completions/gputrace");
    let offered = tool::run(Command::new("bash").args(["-c", script, "bash"]).arg(completions))?;
    checks.equal("bash completes `gputrace run --gpu`", "--gpu-timing", offered.trim());
    Ok(())
}

/// Traces under the old system's loader and libraries. The helpers are loaded too, with every symbol bound.
fn on_old_glibc(checks: &mut Checks, prefix: &Path, scratch: &Path) -> Result<()> {
    let (loader, arguments) = binary::old_loader()?;
    let (gputrace, capture) = (prefix.join("bin/gputrace"), scratch.join("old.gtrace"));
    let old = Program::new(loader).args(&arguments).arg(&gputrace);

    let preload = std::env::join_paths(HELPERS.map(|helper| prefix.join(helper)))?;
    let loaded = old.clone().arg("--version").env("LD_PRELOAD", preload).env("LD_DEBUG", "libs").command().output()?;
    let log = String::from_utf8_lossy(&loaded.stderr);
    ensure!(loaded.status.success() && !log.contains("error"), "the helpers do not load on glibc 2.28: {log}");
    let libc = format!("calling init: {}/libc.so.6", arguments[1].display());
    checks.equal("the old loader runs it on the old libc", true, log.contains(&libc));

    let workload = workloads::vector(Gpu::StandIn.shared())?;
    let mut run = old.args(["run", "-o"]).arg(&capture).arg(workload.path).arg("--leak");
    run.env.extend(workload.env);
    tool::run(&mut privilege::as_root(&run))?;
    checks.of("on glibc 2.28", |checks| totals::vector(checks, &Report::read(&gputrace, &capture)?, true));
    Ok(())
}
