//! `vm-test`: the end-to-end tests on other kernels, under QEMU. It needs neither KVM nor root.
//!
//! The machine has no network. It sees the host's files, read-only, so the tests find their tools where they are.

mod initramfs;
mod kernel;

use std::ffi::OsStr;
use std::process::{Command, Stdio};
use std::time::Instant;
use std::{fs, iter, thread};

use anyhow::{Context, Result, bail, ensure};
use gputrace_testkit::{Program, tool};

use self::kernel::{KERNELS, Kernel};
use crate::{cargo, shell, system, test};

/// Between them these load every BPF program, and use each way in which gputrace depends on the kernel.
const CHOSEN: &[&str] = &[
    "kernel_versions::",
    "every_call::counts_bytes_copies_memory_and_kernels_are_exact",
    "scan::heap::a_stripped_library_loses_32_bytes_that_own_8",
    "python_frames::a_stack_that_is_too_deep_says_so",
    "children::children_that_exist_at_the_attach_are_traced",
    "processes::a_target_under_a_seccomp_allow_list_survives",
];
const SECONDS_PER_TEST: usize = 300;
/// The job's last line of output, if every test passed.
const PASSED: &str = "vm-test: passed";
/// Emulation makes the mitigations dear, and each perf link waits for several grace periods as it closes.
const BOOT_OPTIONS: &str = "console=ttyS0 quiet loglevel=3 panic=-1 mitigations=off rcupdate.rcu_expedited=1";

#[derive(clap::Args)]
pub struct Options {
    /// Run the tests whose names contain one of these, instead of the chosen few
    #[arg(value_name = "FILTER")]
    filters: Vec<String>,
    /// Run every end-to-end test. That takes hours
    #[arg(long, conflicts_with = "filters")]
    all: bool,
    /// The kernel to boot: 5.10, 6.1 or 6.12 [default: all at once]
    #[arg(long, value_name = "SERIES", value_parser = Kernel::named)]
    kernel: Option<&'static Kernel>,
}

pub fn run(options: &Options) -> Result<()> {
    system::require(&[system::VIRTUAL_MACHINE])?;
    let artifacts = test::build_and_prepare()?;
    let suite = artifacts.iter().find(|artifact| artifact.profile.test && artifact.target.name == "e2e");
    let suite = Program::new(&suite.context("cargo built no end-to-end tests")?.executable);
    let filters = match &options.filters[..] {
        [] if !options.all => CHOSEN.to_vec(),
        filters => filters.iter().map(String::as_str).collect(),
    };
    let count = |filters: &[&str]| -> Result<usize> {
        let listing = tool::run(suite.command().arg("--list").args(filters))?;
        Ok(listing.lines().filter(|line| line.ends_with(": test")).count())
    };
    for filter in &filters {
        ensure!(count(&[filter])? != 0, "no end-to-end test matches {filter}");
    }
    let seconds = count(&filters)? * SECONDS_PER_TEST;
    let suite = test::for_root(&suite.args(filters), &cargo::gputrace_in(&artifacts)?)?;

    let kernels = options.kernel.map_or(&KERNELS[..], std::slice::from_ref);
    let failed: Vec<_> = thread::scope(|scope| {
        let suite = &suite;
        let machines: Vec<_> = kernels.iter().map(|kernel| scope.spawn(move || boot(kernel, suite, seconds))).collect();
        let outcomes =
            machines.into_iter().map(|machine| machine.join().unwrap_or_else(|_| bail!("a thread panicked")));
        iter::zip(kernels, outcomes)
            .filter_map(|(kernel, outcome)| Some(format!("Linux {}: {:#}", kernel.series, outcome.err()?)))
            .collect()
    });
    ensure!(failed.is_empty(), "{}", failed.join("; "));
    Ok(())
}

/// Runs the suite on one kernel, and prints its console.
fn boot(kernel: &Kernel, suite: &Program, seconds: usize) -> Result<()> {
    let (files, dir) = (kernel.files()?, cargo::target_dir().join(format!("vm-{}", kernel.series)));
    fs::create_dir_all(&dir)?;
    initramfs::write(&files.join("modules"), &dir.join("initramfs"))?;
    fs::write(dir.join("job.sh"), job(suite))?;
    fs::write(dir.join("console"), "")?;
    let mut qemu = Command::new("timeout");
    qemu.args(["--foreground", &seconds.to_string(), "qemu-system-x86_64", "-accel", "tcg", "-m", "2G"])
        .args(["-nodefaults", "-nic", "none", "-display", "none", "-no-reboot", "-serial", "file:console"])
        .args(["-virtfs", "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"])
        .args(["-initrd", "initramfs", "-kernel"])
        .arg(files.join("vmlinuz"))
        .args(["-append", &format!("{BOOT_OPTIONS} JOB=\"{}\"", dir.join("job.sh").display())]);
    eprintln!("booting Linux {}; its console goes to {}", kernel.series, dir.join("console").display());
    let started = Instant::now();
    let ended = shell::run(qemu.current_dir(&dir).stdin(Stdio::null()), &format!("QEMU, which is given {seconds} s,"));
    let console = String::from_utf8_lossy(&fs::read(dir.join("console"))?).into_owned();
    println!("== Linux {}, {} s\n{console}", kernel.series, started.elapsed().as_secs());
    ended?;
    ensure!(console.lines().any(|line| line == PASSED), "tests failed");
    Ok(())
}

fn job(suite: &Program) -> String {
    let variables = suite.env.iter().map(|(name, value)| format!("export {name}={}\n", quoted(value)));
    let words = iter::once(suite.path.as_os_str()).chain(suite.args.iter().map(AsRef::as_ref));
    format!(
        "{}uname -r\ncd {} && {} --color never </dev/null && echo {PASSED}\nbusybox reboot -f\n",
        variables.collect::<String>(),
        quoted(cargo::root().join("tests").as_os_str()),
        words.map(quoted).collect::<Vec<_>>().join(" ")
    )
}

fn quoted(word: &OsStr) -> String {
    format!("'{}'", word.to_string_lossy().replace('\'', r"'\''"))
}
