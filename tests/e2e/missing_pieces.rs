//! Machines on which tracing is impossible: each command names the piece that is missing, and `dump` still works.

use anyhow::Result;
use gputrace_testkit::{Program, hazards, python, workloads};
use serde_json::Value;

use crate::harness::{self, Report, Running, entries, functions, rows};

/// A phrase of each diagnosis. A message has exactly the expected ones.
const DIAGNOSES: [&str; 8] = [
    "seccomp",
    "user namespace",
    "locked down",
    "no type information",
    "/sys/kernel is",
    "no uprobes",
    "no privilege",
    "gVisor",
];

fn gputrace_under(wrapper: &Program, arguments: &[&str]) -> Result<harness::Output> {
    let dir = harness::scratch()?;
    let output = harness::output(wrapper.command().arg(harness::binary()).args(arguments).current_dir(&dir))?;
    assert_eq!(dir.path().read_dir()?.count(), 0, "{output:?}");
    Ok(output)
}

/// Runs a command in a mount namespace of its own, after `script`.
fn after_mounting(script: &str) -> Program {
    Program::new("unshare").args(["--mount", "sh", "-c", &format!(r#"{script} && exec "$0" "$@""#)])
}

fn start(wrapper: &Program) -> Result<(Running, Value)> {
    let python = python()?.arg(workloads::source("python_threads.py"));
    let mut running = Running::spawn(wrapper.command().envs(&python.env).arg(&python.path).args(&python.args))?;
    let printed = serde_json::from_str(&running.wait_stdout("{")?)?;
    Ok((running, printed))
}

#[track_caller]
fn assert_explained(output: &harness::Output, status: i32, diagnoses: &[&str], fix: &str) {
    let found: Vec<_> = DIAGNOSES.into_iter().filter(|words| output.stderr.contains(words)).collect();
    assert_eq!((output.status.code(), &found[..]), (Some(status), diagnoses), "{output:?}");
    assert!(output.stderr.contains(fix) && output.stderr.contains("`gputrace dump` works"), "{output:?}");
}

/// Checks every command under `wrapper`, against a job that is already running.
fn check_on((job, printed): (Running, Value), wrapper: &Program, diagnoses: &[&str], fix: &str) -> Result<()> {
    let pid = format!("--pid={}", job.pid());
    for (arguments, status) in [(&["attach", &pid][..], 1), (&["run", "touch", "ran"], 125), (&["doctor"], 1)] {
        assert_explained(&gputrace_under(wrapper, arguments)?, status, diagnoses, fix);
    }
    let dumped = gputrace_under(wrapper, &["dump", &pid, "--format=json"])?.success()?;
    let report = Report(serde_json::from_str(&dumped.stdout)?);
    assert_eq!(entries(&printed["stacks"]).len(), 5);
    for (id, expected) in entries(&printed["stacks"]) {
        let id: u32 = id.parse()?;
        let stack =
            rows(&report["threads"]).iter().find(|thread| thread["tid"] == id).map(functions).unwrap_or_default();
        let innermost = harness::text(&expected[0][0]);
        assert!(stack.iter().any(|name| name.ends_with(innermost)), "{innermost}: {stack:?}");
    }
    Ok(())
}

fn check(wrapper: &Program, diagnoses: &[&str], fix: &str) -> Result<()> {
    check_on(start(&Program::new("env"))?, wrapper, diagnoses, fix)
}

#[test]
fn no_btf_is_told_from_no_sysfs() -> Result<()> {
    check(&after_mounting("mount -t tmpfs none /sys/kernel/btf"), &["no type information"], "CONFIG_DEBUG_INFO_BTF")?;
    check(&after_mounting("mount -t tmpfs none /sys/kernel"), &["/sys/kernel is"], "Mount /sys")
}

/// Real lockdown cannot be undone, so only the file that shows it is made.
#[test]
fn lockdown_stops_tracing_only_in_confidentiality_mode() -> Result<()> {
    let in_mode = |modes| {
        after_mounting(&format!(
            "mount -t tmpfs none /sys/kernel/security && echo '{modes}' >/sys/kernel/security/lockdown"
        ))
    };
    check(&in_mode("none integrity [confidentiality]"), &["locked down"], "lockdown=integrity")?;
    gputrace_under(&in_mode("none [integrity] confidentiality"), &["doctor"])?.success().map(drop)
}

#[test]
fn a_kernel_without_uprobes_and_btf_has_both_named() -> Result<()> {
    let sources = "/sys/bus/event_source/devices";
    let script =
        format!("mount -t tmpfs none {sources} && mkdir {sources}/software && mount -t tmpfs none /sys/kernel/btf");
    check(&after_mounting(&script), &["no type information", "no uprobes"], "CONFIG_UPROBE_EVENTS")
}

#[test]
fn a_seccomp_filter_is_named_with_the_call_that_it_refuses() -> Result<()> {
    let refusing = |calls, error: i32| hazards::refusing().map(|it| it.arg(calls).arg(error.to_string()));
    check(&refusing("bpf,perf_event_open", libc::EPERM)?, &["seccomp"], "the bpf system call")?;
    check(&refusing("bpf,perf_event_open,pidfd_open", libc::ENOSYS)?, &["seccomp"], "the pidfd_open system call")?;
    let output = gputrace_under(&refusing("perf_event_open", libc::EPERM)?, &["run", "--links=perf", "true"])?;
    assert_explained(&output, 125, &["seccomp"], "the perf_event_open system call");
    Ok(())
}

#[test]
fn root_of_a_user_namespace_is_not_told_to_use_sudo_there() -> Result<()> {
    let job = start(&Program::new("unshare").args(["--user", "--map-root-user"]))?;
    let inside =
        Program::new("nsenter").args(["--user", "--preserve-credentials", "--target", &job.0.pid().to_string()]);
    check_on(job, &inside, &["user namespace"], "from the host")
}

#[test]
fn root_without_its_capabilities_is_told_of_containers() -> Result<()> {
    check(&Program::new("setpriv").arg("--bounding-set=-bpf,-perfmon,-sys_admin"), &["no privilege"], "--privileged")
}
