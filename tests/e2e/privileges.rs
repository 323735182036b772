//! The capabilities that `docs/install.md` names, held by a user who is not root.

use std::fs;
use std::os::unix::fs::chown;
use std::process::Command;

use anyhow::Result;
use gputrace_testkit::{Cuda, Program, standins, workloads};
use rustix::process::Signal;

use crate::harness::{self, NOBODY, Report, Running, send};

const ANOTHER_USER: u32 = NOBODY - 1;
const OWN_PROCESS: &str = "+bpf,+perfmon";
const ANY_PROCESS: &str = "+bpf,+perfmon,+sys_ptrace,+dac_read_search,+checkpoint_restore";

/// Adds what a kernel without multi links asks for.
fn on_this_kernel(capabilities: &str) -> Result<String> {
    Ok(format!("{capabilities}{}", if harness::has_multi_links()? { "" } else { ",+sys_admin,+sys_resource" }))
}

fn as_user(user: u32, capabilities: &str) -> Program {
    Program::new("setpriv")
        .args([format!("--reuid={user}"), format!("--regid={user}"), "--clear-groups".into()])
        .args(["inh-caps", "ambient-caps"].map(|set| format!("--{set}={capabilities}")))
}

/// Traces a user's process as [`NOBODY`]. `unlink` deletes its runtime first. An error has what gputrace said.
fn trace(owner: u32, capabilities: &str, flags: &[&str], unlink: bool) -> Result<Report> {
    let (dir, standins) = (harness::scratch()?, standins(Cuda::V13)?);
    chown(&dir, Some(NOBODY), None)?;
    let [gputrace, program, runtime, _] =
        [harness::binary(), workloads::lost_on_device()?.path, standins.runtime, standins.driver]
            .map(|file| harness::copy_into(&file, dir.path()));
    let mut workload = as_user(owner, "-all").arg(program?).library_dir(dir.path()).spawn()?;
    if unlink {
        fs::remove_file(runtime?)?;
    }
    let mut command: Command = as_user(NOBODY, capabilities).arg(gputrace?).command();
    command.args(["attach", "-o", "capture", &format!("--pid={}", workload.pid())]).args(flags).current_dir(&dir);
    let mut tracer = Running::spawn(&mut command)?;
    tracer.wait_stderr("gputrace: tracing")?;
    harness::work(&mut workload)?;
    send(tracer.pid(), Signal::INT)?;
    tracer.wait()?.success()?;
    Report::of(&dir.path().join("capture"))
}

#[track_caller]
fn assert_refused(result: Result<Report>, remedy: &str) {
    let said = result.err().map(|error| format!("{error:#}")).unwrap_or_default();
    assert!(said.contains(remedy), "{said}");
}

#[test]
fn bpf_and_perfmon_trace_ones_own_process_and_neither_will_do_alone() -> Result<()> {
    let report = trace(NOBODY, &on_this_kernel(OWN_PROCESS)?, &["--host"], false)?;
    report.assert_complete();
    report.leak_through("device_lost");
    for alone in ["+bpf", "+perfmon"] {
        assert_refused(trace(NOBODY, alone, &[], false), "CAP_BPF and CAP_PERFMON");
    }
    Ok(())
}

#[test]
fn three_more_trace_and_scan_anyones_process_whatever_became_of_its_files() -> Result<()> {
    let report = trace(ANOTHER_USER, &on_this_kernel(ANY_PROCESS)?, &["--host", "--scan"], true)?;
    report.assert_complete();
    assert_eq!(report.leak_through("device_lost")["class"], "definite");
    assert!(report.counts().contains_key("cudaMalloc"));
    Ok(())
}

#[test]
fn without_one_of_those_what_is_lost_is_said() -> Result<()> {
    let all = on_this_kernel(ANY_PROCESS)?;
    let without = |name: &str| all.replace(&format!(",+{name}"), "");
    assert_refused(trace(ANOTHER_USER, &without("sys_ptrace"), &[], false), "CAP_SYS_PTRACE");
    // `CAP_SYS_ADMIN` replaces the second.
    let needed = if all.contains("sys_admin") { 1 } else { 2 };
    for name in &["dac_read_search", "checkpoint_restore"][..needed] {
        let report = trace(ANOTHER_USER, &without(name), &[], true)?;
        assert!(report["quality"]["complete"] == false && report.notes("which cannot be read"), "{name}");
    }
    Ok(())
}
