//! A virtual machine that runs jobs one after another, and is booted anew when one of them breaks it.
//!
//! It has no network. It reads the host's files, and writes only to a folder through which the two talk.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{iter, slice, thread};

use anyhow::{Context, Result, bail, ensure};
use gputrace_testkit::{Arch, Program, build_dir, cache_dir, guest, tool};
use rustix::process::{Signal, set_parent_process_death_signal};
use tempfile::TempDir;

use super::initramfs;
use super::kernel::Kernel;
use super::root::{self, Size};
use crate::{cargo, system};

/// Emulation makes the mitigations dear, and each perf link waits for several grace periods as it closes. A busy host
/// would make the kernel give up its fast clock.
const BOOT_OPTIONS: &str = "quiet loglevel=5 panic=-1 oops=panic mitigations=off rcupdate.rcu_expedited=1 \
    tsc=reliable cryptomgr.notests init_on_alloc=0 audit=0";
const BOOT_LIMIT: Duration = Duration::from_secs(300);
/// How many times longer the tests' waits may take, unless the user has said.
const SLOWDOWN: &str = "3";
/// What begins the kernel's reports of its own faults.
const COMPLAINTS: [&str; 7] =
    ["WARNING:", "BUG:", "Oops", "Call Trace:", "Call trace:", "detected stall", "blocked for more than"];

pub struct Machine {
    pub kernel: Kernel,
    pub size: Size,
    pub cpus: u8,
    /// How long a job may take, not counting what the host builds for it.
    pub limit: Duration,
}

/// How a job ended.
pub struct Outcome {
    /// Why it failed, if it did.
    pub failure: Option<String>,
    pub output: String,
    pub took: Duration,
}

/// A booted machine. Dropping it ends QEMU.
struct Booted {
    qemu: Child,
    exchange: TempDir,
}

impl Machine {
    /// Runs the jobs in the folder `tests`, and gives `ended` the index and outcome of each. Besides the workspace and
    /// the kit, they can read the folders in `shared`.
    pub fn run(
        &self,
        jobs: &[Program],
        shared: &[&Path],
        mut ended: impl FnMut(usize, Outcome) -> Result<()>,
    ) -> Result<()> {
        let mut next = 0;
        while next < jobs.len() {
            let mut booted = self.boot(&jobs[next..], shared)?;
            for number in 0..jobs.len() - next {
                let (outcome, is_sound) = booted.outcome(number, self.limit)?;
                ended(next, outcome)?;
                next += 1;
                if !is_sound {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Runs one job, prints its output, and fails if it does.
    pub fn run_alone(&self, job: &Program, shared: &[&Path]) -> Result<()> {
        self.run(slice::from_ref(job), shared, |_, outcome| {
            print!("{}", outcome.output);
            outcome.failure.map_or(Ok(()), |failure| bail!("it failed on {}: {failure}", self.kernel))
        })
    }

    /// Installs what it takes to run machines of these kernels. Two threads cannot use apt at once.
    pub fn require(kernels: &[Kernel]) -> Result<()> {
        let common = [system::DOWNLOADS, system::COMPILERS, system::DEBIAN_ARCHIVE, system::INITRAMFS];
        let own = kernels
            .iter()
            .flat_map(|kernel| [system::emulator(kernel.arch), system::cross_tools(kernel.arch), kernel.build_tools()]);
        system::require(&common.into_iter().chain(own).collect::<Vec<_>>())
    }

    fn boot(&self, jobs: &[Program], shared: &[&Path]) -> Result<Booted> {
        let arch = self.kernel.arch;
        let (files, root) = (self.kernel.files()?, root::folder(arch, self.size)?);
        let exchange = scratch()?;
        let dir = exchange.path();
        let busybox = if arch == Arch::THIS { tool::find("busybox") } else { Some(root.join("usr/bin/busybox")) };
        initramfs::write(&busybox.context("busybox is not on PATH")?, &files.join("modules"), &dir.join("initramfs"))?;
        fs::write(dir.join("root"), real_paths(&[root])?)?;
        let folders = [cargo::root(), cache_dir()?, build_dir()?].into_iter().chain(shared.iter().map(PathBuf::from));
        fs::write(dir.join("shared"), real_paths(&folders.collect::<Vec<_>>())?)?;
        fs::write(dir.join("jobs.sh"), script(jobs)?)?;

        let (hardware, console) = match arch {
            // The first model with all that x86-64-v2 asks for. The later features are slow to emulate.
            Arch::X86_64 => (["-machine", "pc", "-cpu", "Nehalem,+rdrand"], "ttyS0"),
            // QEMU's own cipher for pointer authentication is many times faster than the standard one.
            Arch::Aarch64 => (["-machine", "virt", "-cpu", "max,pauth-impdef=on,sve=off"], "ttyAMA0"),
        };
        let mut qemu = Command::new(format!("qemu-system-{arch}"));
        qemu.args(hardware)
            .args(["-accel", "tcg", "-m", "4G", "-smp", &self.cpus.to_string()])
            .args(["-nodefaults", "-nic", "none", "-display", "none", "-no-reboot", "-serial", "file:console"])
            .args(["-virtfs", "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"])
            .args(["-virtfs", "local,path=.,mount_tag=exchange,security_model=none"])
            .args(["-append", &format!("console={console} {BOOT_OPTIONS}"), "-initrd", "initramfs", "-kernel"])
            .arg(files.join("vmlinuz"));
        qemu.current_dir(dir).stdin(Stdio::null()).stderr(File::create(dir.join("qemu"))?);
        // SAFETY: the closure makes one system call, and allocates nothing.
        unsafe { qemu.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
        let mut booted = Booted { qemu: qemu.spawn().context("cannot run QEMU")?, exchange };
        let failure = booted.wait_for("0.output", BOOT_LIMIT, |_| true)?;
        ensure!(failure.is_none(), "it did not boot:\n{}{}", booted.read("qemu"), booted.read("console"));
        Ok(booted)
    }
}

impl Booted {
    /// Waits for a job. Also returns whether the machine is fit for another.
    fn outcome(&mut self, number: usize, limit: Duration) -> Result<(Outcome, bool)> {
        let (started, status) = (Instant::now(), format!("{number}.status"));
        let lost = self.wait_for(&status, limit, |text| text.ends_with('\n'))?;
        let log = self.read(&if lost.is_some() { "console".into() } else { format!("{number}.kernel") });
        let status = self.read(&status);
        let (status, taint) = status.trim().split_once(' ').unwrap_or_default();
        let harm = lost.or_else(|| kernel_fault(&log, taint));
        let mut output = self.read(&format!("{number}.output"));
        if !log.is_empty() {
            output += &format!("\nThe kernel's log:\n{log}");
        }
        let is_sound = harm.is_none();
        let failure = harm.or_else(|| (status != "0").then(|| format!("status {status}")));
        Ok((Outcome { failure, output, took: started.elapsed() }, is_sound))
    }

    /// Serves the machine's requests until it has written a file. Returns why it never will, if so.
    fn wait_for(&mut self, file: &str, limit: Duration, is_whole: fn(&str) -> bool) -> Result<Option<String>> {
        let mut deadline = Instant::now() + limit;
        loop {
            let has_stopped = self.qemu.try_wait()?.is_some();
            if fs::read(self.exchange.path().join(file)).is_ok_and(|bytes| is_whole(&String::from_utf8_lossy(&bytes))) {
                return Ok(None);
            }
            if has_stopped {
                return Ok(Some("the machine crashed".into()));
            }
            let now = Instant::now();
            if gputrace_testkit::serve(self.exchange.path())? {
                deadline += now.elapsed();
            } else if now > deadline {
                return Ok(Some(format!("it did not end within {} s", limit.as_secs())));
            }
            thread::sleep(Duration::from_millis(100));
        }
    }

    fn read(&self, file: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.exchange.path().join(file)).unwrap_or_default()).into_owned()
    }
}

impl Drop for Booted {
    fn drop(&mut self) {
        // Both are harmless when QEMU has already been reaped.
        let _ = self.qemu.kill();
        let _ = self.qemu.wait();
    }
}

/// A temporary folder that every user of a machine can read. One that an interrupted run leaves is under `target`.
pub fn scratch() -> Result<TempDir> {
    let runs = cargo::target_dir().join("vm/running");
    fs::create_dir_all(&runs)?;
    Ok(tempfile::Builder::new()
        .prefix("run-")
        .permissions(Permissions::from_mode(0o755))
        .tempdir_in(runs.canonicalize()?)?)
}

fn kernel_fault(log: &str, taint: &str) -> Option<String> {
    match log.lines().find(|line| COMPLAINTS.iter().any(|complaint| line.contains(complaint))) {
        Some(line) => Some(format!("the kernel said: {line}")),
        None => (taint != "0").then(|| format!("the kernel's taint is {taint}")),
    }
}

/// One on each line. Folders that the kit has yet to use are made.
fn real_paths(folders: &[PathBuf]) -> Result<String> {
    let line = |folder: &PathBuf| {
        fs::create_dir_all(folder)?;
        Ok(format!("{}\n", folder.canonicalize()?.display()))
    };
    folders.iter().map(line).collect()
}

fn script(jobs: &[Program]) -> Result<String> {
    let mut script = String::from(include_str!("jobs.sh"));
    let variables: [(&str, OsString); 5] = [
        ("PATH", "/usr/sbin:/usr/bin".into()),
        ("GPUTRACE_CACHE", cache_dir()?.into()),
        ("GPUTRACE_TESTKIT_DIR", build_dir()?.into()),
        (guest::EXCHANGE, "/run/exchange".into()),
        (guest::SLOWDOWN, SLOWDOWN.into()),
    ];
    script.extend(variables.map(|(name, value)| format!("export {name}={}\n", quoted(&value))));
    script += &format!("cd {}\n", quoted(cargo::root().join("tests").as_os_str()));
    for (number, job) in jobs.iter().enumerate() {
        let variables = job.env.iter().map(|(name, value)| format!("{name}={}", quoted(value)));
        let words = iter::once(job.path.as_os_str()).chain(job.args.iter().map(AsRef::as_ref)).map(quoted);
        script += &format!("job {number} env {}\n", variables.chain(words).collect::<Vec<_>>().join(" "));
    }
    Ok(script + "/run/busybox reboot -f\n")
}

fn quoted(word: &OsStr) -> String {
    format!("'{}'", word.to_string_lossy().replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_warning_or_a_taint_is_a_fault_and_a_programs_crash_is_not() {
        assert_eq!(kernel_fault("[ 9.1] busy[77]: segfault at 0 ip 0000555 sp 00007ff error 4\n", "0"), None);
        let warning = "[ 9.2] WARNING: CPU: 0 PID: 77 at kernel/events/uprobes.c:1";
        assert!(kernel_fault(&format!("[ 9.1] cut here\n{warning}\n"), "512").unwrap().ends_with(warning));
        assert_eq!(kernel_fault("", "64").unwrap(), "the kernel's taint is 64");
    }
}
