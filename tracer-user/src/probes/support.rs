//! Finds out what keeps this machine from tracing, and says what would fix it.
//!
//! The kernel refuses for many reasons with the same few error codes, so each piece is tested by itself.

use std::{fs, io, os::unix::fs::MetadataExt, path::Path};

use anyhow::{Result, bail};
use rustix::process::{PidfdFlags, getpid, pidfd_open};

use super::{LinkKind, kernel};
use crate::{
    sys::trial,
    target::{self, DUMP_WORKS, proc_file},
};

const BTF: &str = "/sys/kernel/btf/vmlinux";
const LOCKDOWN: &str = "/sys/kernel/security/lockdown";
const EVENT_SOURCES: &str = "/sys/bus/event_source/devices";
/// gVisor claims this build of Linux, whatever the host runs. See
/// <https://github.com/google/gvisor/blob/master/pkg/sentry/syscalls/linux/linux64.go>.
const GVISOR_BUILD: &[u8] = b"#1 SMP Sun Jan 10 15:06:54 PST 2016";
/// The inode number of the host's user namespace, which is `PROC_USER_INIT_INO` in <linux/proc_ns.h>.
const HOST_USER_NAMESPACE: u64 = 0xEFFF_FFFD;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Missing {
    Gvisor,
    UserNamespace,
    /// A seccomp filter refuses the system call of this name.
    Filtered(&'static str),
    /// The kernel lacks this, and was built without that option.
    Feature(&'static str, &'static str),
    Pidfd,
    Lockdown,
    Sysfs,
    Btf,
}

impl Missing {
    fn explain(self) -> String {
        let linux = format!("Linux {}", kernel::release());
        match self {
            Self::Gvisor => "this is a gVisor sandbox, which has neither BPF nor uprobes. Run the job and gputrace \
                             under another runtime, such as runc"
                .into(),
            Self::UserNamespace => "gputrace is in a user namespace, as in a rootless container, where even root may \
                                    not use BPF. Trace from the host with sudo, or start the container as root with \
                                    --privileged and --userns=host"
                .into(),
            Self::Filtered(call) => format!(
                "a seccomp filter refuses the {call} system call, as in a container or a hardened service. Trace from \
                 the host, start the container with --privileged, or allow the call in its profile"
            ),
            Self::Feature(what, option) => {
                format!("{linux} has no {what}. Boot a kernel that is built with {option}, as distributions' are")
            }
            Self::Pidfd => format!("{linux} is too old: it has no pidfd_open. Tracing needs Linux 5.10 or later"),
            Self::Lockdown => "the kernel is locked down in confidentiality mode, where BPF may not read its memory. \
                               Boot with lockdown=integrity, which allows tracing"
                .into(),
            Self::Sysfs => "/sys/kernel is not there, and gputrace reads the kernel's type information (BTF) from it. \
                            Mount /sys, which may be read-only"
                .into(),
            Self::Btf => format!(
                "{linux} has no type information (BTF) in {BTF}. Boot Linux 5.10 or later, built with \
                 CONFIG_DEBUG_INFO_BTF, as distributions' kernels are"
            ),
        }
    }
}

/// Fails with every missing piece that more rights would not supply. It starts no thread.
pub fn require_platform() -> Result<()> {
    let reasons: Vec<_> = find_missing().into_iter().map(Missing::explain).collect();
    if reasons.is_empty() {
        return Ok(());
    }
    bail!("{}. {DUMP_WORKS}", reasons.join(". Also, "))
}

/// Fails with the cause and the fix, unless this process can be expected to load and attach the programs.
pub fn require_support() -> Result<()> {
    require_platform()?;
    target::require_tracing_rights()
}

fn find_missing() -> Vec<Missing> {
    if rustix::system::uname().version().to_bytes() == GVISOR_BUILD {
        return vec![Missing::Gvisor];
    }
    let in_namespace = fs::metadata("/proc/self/ns/user").is_ok_and(|it| it.ino() != HOST_USER_NAMESPACE);
    let has_rights = !in_namespace && target::require_tracing_rights().is_ok();
    let has_source = |name| Path::new(EVENT_SOURCES).join(name).exists();
    let has_sysfs = fs::read_dir("/sys/kernel").is_ok_and(|mut entries| entries.next().is_some());
    let no_pidfd = pidfd_open(getpid(), PidfdFlags::empty()).err().map(io::Error::from);
    let found = [
        in_namespace.then_some(Missing::UserNamespace),
        test_bpf(has_rights),
        no_pidfd.and_then(|error| unreachable_call("pidfd_open", &error, Missing::Pidfd)),
        is_locked_down(has_rights).then_some(Missing::Lockdown),
        (has_source("software") && !has_source("uprobe"))
            .then_some(Missing::Feature("uprobes", "CONFIG_UPROBE_EVENTS")),
        Path::new(BTF).try_exists().is_ok_and(|is| !is).then_some(if has_sysfs {
            Missing::Btf
        } else {
            Missing::Sysfs
        }),
    ];
    found.into_iter().flatten().collect()
}

fn test_bpf(has_rights: bool) -> Option<Missing> {
    let error = trial::reach_bpf().err();
    // Without rights, a refusal says nothing about the platform.
    if let Some(error) = error.filter(|error| has_rights || error.raw_os_error() == Some(libc::ENOSYS)) {
        return unreachable_call("bpf", &error, Missing::Feature("BPF", "CONFIG_BPF_SYSCALL"));
    }
    (has_rights && is_invalid(trial::load_probe_program(false)))
        .then_some(Missing::Feature("BPF programs for probes", "CONFIG_BPF_EVENTS"))
}

/// Judges the failure of a system call that the kernel would have accepted. `absent` is the verdict if it lacks the call.
fn unreachable_call(name: &'static str, error: &io::Error, absent: Missing) -> Option<Missing> {
    match error.raw_os_error()? {
        libc::ENOSYS | libc::EPERM | libc::EACCES if is_filtered() => Some(Missing::Filtered(name)),
        libc::ENOSYS => Some(absent),
        _ => None,
    }
}

fn is_filtered() -> bool {
    fs::read_to_string("/proc/self/status").is_ok_and(|status| proc_file::field(&status, "Seccomp") == Some("2"))
}

/// A container does not show the mode. But under it the verifier knows no helper that reads the kernel. See
/// `bpf_tracing_func_proto` in <https://github.com/gregkh/linux/blob/v6.1.176/kernel/trace/bpf_trace.c>.
fn is_locked_down(has_rights: bool) -> bool {
    fs::read_to_string(LOCKDOWN).is_ok_and(|modes| modes.contains("[confidentiality]"))
        || (has_rights && is_invalid(trial::load_probe_program(true)) && trial::load_probe_program(false).is_ok())
}

fn is_invalid(result: io::Result<()>) -> bool {
    result.is_err_and(|error| error.raw_os_error() == Some(libc::EINVAL))
}

/// Fails if a filter keeps this kind of link from being made.
pub fn require_links(kind: LinkKind) -> Result<()> {
    if kind == LinkKind::Multi {
        return Ok(());
    }
    let absent = Missing::Feature("perf events", "CONFIG_PERF_EVENTS");
    match trial::reach_perf_events().err().and_then(|error| unreachable_call("perf_event_open", &error, absent)) {
        Some(missing) => bail!("{}. {DUMP_WORKS}", missing.explain()),
        None => Ok(()),
    }
}

pub fn os_error(error: &anyhow::Error) -> Option<i32> {
    error.chain().find_map(|cause| cause.downcast_ref::<io::Error>()?.raw_os_error())
}

/// Puts the likely cause and its fix before a failure to load that [`require_support`] did not foresee.
pub fn explain(error: anyhow::Error) -> anyhow::Error {
    let code = os_error(&error);
    // The verifier also refuses with EACCES, but not a program that does nothing.
    let is_refused =
        code == Some(libc::EPERM) || (code == Some(libc::EACCES) && trial::load_probe_program(false).is_err());
    error.context(match code {
        _ if is_refused => format!(
            "the kernel does not let this process use BPF, although it has the capabilities. Look for a denial by SELinux \
             or AppArmor in the audit log, and before Linux 5.11 raise `ulimit -l`. {DUMP_WORKS}"
        ),
        Some(libc::ENOMEM) => "there is no memory for the BPF maps. Give a smaller --buffer".to_owned(),
        _ => format!(
            "Linux {} does not take gputrace's BPF programs. They need Linux 5.10 or later; if this is one, report what \
             --debug prints. {DUMP_WORKS}",
            kernel::release()
        ),
    })
}
