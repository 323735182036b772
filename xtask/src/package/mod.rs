//! `package`: a tarball, a `.deb` and a wheel of one binary, which runs on glibc 2.28.

mod binary;
mod check;
mod formats;

use std::fs;
use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use gputrace_testkit::{Arch, Program, tool};

use self::formats::Packages;
use crate::vm::{self, Kernel, Machine, Size};
use crate::{cargo, cross, system};

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(clap::Args)]
pub struct Options {
    /// The cargo profile
    #[arg(long, default_value = "release")]
    profile: String,
    /// Where the packages go [default: target/dist]
    #[arg(long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// The processor: x86_64 or aarch64
    #[arg(long, default_value_t = Arch::THIS)]
    arch: Arch,
    /// Then install each in a temporary folder, and trace a workload with it. That needs root, or for another
    /// processor happens in a virtual machine
    #[arg(long)]
    check: bool,
    /// The part of --check that runs in that machine
    #[arg(long, hide = true)]
    in_guest: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let output = path::absolute(options.output.clone().unwrap_or_else(|| cargo::target_dir().join("dist")))?;
    let (arch, packages) = (options.arch, Packages::in_folder(&output, options.arch));
    if options.in_guest {
        return check::briefly(&packages);
    }
    system::require(&[system::DOWNLOADS, system::COMPILERS, system::PACKAGING])?;
    fs::create_dir_all(&output)?;
    // The modes of the files that are made from here on end up in the packages.
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    let scratch = tempfile::tempdir()?;
    let prefix = scratch.path().join(format!("gputrace-{VERSION}"));
    lay_out(arch, &binary::build(arch, &options.profile)?, &prefix)?;
    packages.write(&prefix, scratch.path())?;
    for package in [&packages.tarball, &packages.deb, &packages.wheel] {
        println!("{}", package.display());
    }
    match options.check {
        true if arch == Arch::THIS => check::run(&packages),
        true => check_in_guest(arch, &output.canonicalize()?),
        false => Ok(()),
    }
}

/// Builds this program for that processor, and has it check the packages there.
fn check_in_guest(arch: Arch, output: &Path) -> Result<()> {
    let kernel = Kernel { arch, series: vm::NEWEST, has_large_pages: false };
    Machine::require(&[kernel])?;
    let built = cross::compile(arch, "build", &["--workspace", "--example", "xtask"])?;
    let xtask = built.first().context("cargo built no xtask")?.executable.canonicalize()?;
    let job = Program::new(&xtask).args(["package", "--in-guest", "--output"]).arg(output);
    let machine = Machine { kernel, size: Size::Small, cpus: 1, limit: Duration::from_secs(1800) };
    machine.run_alone(&job, &[output, xtask.parent().context("xtask has no folder")?])
}

/// Makes `prefix` what every package holds: `bin`, `lib` and `share`.
fn lay_out(arch: Arch, built: &Path, prefix: &Path) -> Result<()> {
    let (binary, docs) = (prefix.join("bin/gputrace"), prefix.join("share/doc/gputrace"));
    fs::create_dir_all(prefix.join("bin"))?;
    fs::create_dir_all(&docs)?;
    tool::run(Command::new(arch.tool("strip")).args(["--strip-debug", "-o"]).args([&binary, built]))?;
    tool::run(cross::runnable(arch, &binary).command().arg("extras").arg(prefix))?;
    binary::check_alignment(arch, &binary)?;
    for helper in fs::read_dir(prefix.join("lib/gputrace"))? {
        binary::check_alignment(arch, &helper?.path())?;
    }
    let mut copy = Command::new("cp");
    copy.current_dir(cargo::root()).args(["-r", "--no-preserve=mode", "README.md", "LICENSE", "docs"]);
    tool::run(copy.arg(docs)).map(drop)
}
