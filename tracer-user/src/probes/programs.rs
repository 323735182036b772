//! Loads the BPF programs, and attaches them by whichever kind of link the kernel has.

use std::{
    io,
    num::NonZeroU32,
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use aya::{
    Ebpf,
    programs::{ProgramError, RawTracePoint, UProbe},
};
use gputrace_ebpf::{control::Cookie, record::Kin, regions::Watch};
use rustc_hash::FxHashMap;

use super::{Links, group::Group, holder, multi, object::Object, turns::Work};
use crate::{
    symbols::Elf,
    sys::{bpf, uprobe},
    target::{Pid, path_of, proc_file},
};

/// Each pair is the name of a program and that of its tracepoint.
const LIFECYCLE: [(&str, &str); 3] = [
    ("process_exec", "sched_process_exec"),
    ("process_fork", "sched_process_fork"),
    ("thread_exit", "sched_process_exit"),
];
const SYSTEM_CALLS: [(&str, &str); 2] = [("map_entry", "sys_enter"), ("map_return", "sys_exit")];

/// These programs are attached to nothing. User space runs them with `BPF_PROG_TEST_RUN`, to read the kernel's state.
const HAS_TRAPPED: &str = "has_trapped";
pub(super) const CALLER_OF: &str = "caller_of";
/// This is attached only at times, by [`Pace`](super::Pace).
pub(super) const WAKING: &str = "thread_waking";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum LinkPolicy {
    /// uprobe_multi links where the kernel has them
    #[default]
    Auto,
    /// A perf event per probe, as on kernels before 6.6: slow to detach
    Perf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkKind {
    Multi,
    Perf,
}

impl LinkKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Multi => "uprobe_multi",
            Self::Perf => "perf",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Program {
    Entry,
    Return,
    /// Goes on a `ret`, in place of a return probe.
    Exit,
    /// Goes on `longjmp`.
    Jump,
    /// Goes on the entry or an exit of a `--region` function.
    RegionEdge,
    Loader,
    /// Goes on CPython's destructor of code objects.
    CodeFreed,
    /// These two do nothing. The benchmarks use them to measure the cost of a bare probe.
    EmptyEntry,
    EmptyReturn,
}

impl Program {
    fn name(self) -> &'static str {
        match self {
            Self::Entry => "call_entry",
            Self::Return => "call_return",
            Self::Exit => "call_exit",
            Self::Jump => "long_jump",
            Self::RegionEdge => "region_edge",
            Self::Loader => "loader_changed",
            Self::CodeFreed => "code_freed",
            Self::EmptyEntry => "empty_entry",
            Self::EmptyReturn => "empty_return",
        }
    }
}

/// A probe's address in its file, and its cookie.
pub type Point = (u64, Cookie);

pub struct Programs {
    ebpf: Ebpf,
    object: Object,
    attachment: Attachment,
}

enum Attachment {
    /// It has the programs as loaded for `uprobe_multi` links.
    Multi(FxHashMap<Program, OwnedFd>),
    Perf(uprobe::EventType),
}

impl Programs {
    /// Loads the uprobe programs. It must be called before any map is taken from `ebpf`.
    pub fn load(ebpf: Ebpf, policy: LinkPolicy, host: bool) -> Result<Self> {
        Self::load_from(Object::Modern, ebpf, policy, host)
    }

    /// As [`Self::load`], for an `ebpf` that was made from `object`.
    pub(super) fn load_from(object: Object, mut ebpf: Ebpf, policy: LinkPolicy, host: bool) -> Result<Self> {
        use Program::*;
        let always = [Entry, Return, Jump, RegionEdge, Loader, CodeFreed, EmptyEntry, EmptyReturn];
        let all = always.into_iter().chain(host.then_some(Exit));
        let tries_multi = policy == LinkPolicy::Auto && object == Object::Modern;
        let loader = tries_multi.then(|| multi::Loader::new(object.bytes(), &ebpf)).transpose()?;
        let works = |loader: &multi::Loader| {
            loader.load(EmptyEntry.name()).is_ok_and(|empty| multi::is_supported(empty.as_fd()))
        };
        let attachment = if let Some(loader) = loader.filter(works) {
            let loaded = all.map(|program| Ok((program, loader.load(program.name())?)));
            Attachment::Multi(loaded.collect::<Result<_>>()?)
        } else {
            for name in all.map(Program::name) {
                let program: &mut UProbe = ebpf.program_mut(name).context(name)?.try_into()?;
                program.load().map_err(|error| without_log(name, error))?;
            }
            Attachment::Perf(uprobe::EventType::read().context("the kernel has no perf events for uprobes")?)
        };
        Ok(Self { ebpf, object, attachment })
    }

    pub(crate) fn object(&self) -> Object {
        self.object
    }

    pub fn ebpf(&mut self) -> &mut Ebpf {
        &mut self.ebpf
    }

    pub fn link_kind(&self) -> LinkKind {
        match self.attachment {
            Attachment::Multi(_) => LinkKind::Multi,
            Attachment::Perf(_) => LinkKind::Perf,
        }
    }

    /// Starts following execs, forks and thread exits, and with `mappings` every system call, until this is dropped.
    pub fn attach_tracepoints(&mut self, mappings: bool) -> Result<()> {
        for (name, tracepoint) in LIFECYCLE.into_iter().chain(SYSTEM_CALLS.into_iter().filter(|_| mappings)) {
            self.attach_tracepoint(name, tracepoint)?;
        }
        for name in [HAS_TRAPPED, CALLER_OF, WAKING] {
            self.load_tracepoint(name)?;
        }
        Ok(())
    }

    /// Starts sampling page faults, until this is dropped.
    pub(crate) fn attach_page_faults(&mut self) -> Result<()> {
        ensure!(cfg!(target_arch = "x86_64"), "only x86-64 has a tracepoint for them");
        self.attach_tracepoint("page_fault", "page_fault_user")
    }

    fn load_tracepoint(&mut self, name: &'static str) -> Result<&mut RawTracePoint> {
        let program: &mut RawTracePoint = self.ebpf.program_mut(name).context(name)?.try_into()?;
        program.load().map_err(|error| without_log(name, error))?;
        Ok(program)
    }

    fn attach_tracepoint(&mut self, name: &'static str, tracepoint: &str) -> Result<()> {
        self.load_tracepoint(name)?
            .attach(tracepoint)
            .map(drop)
            .with_context(|| format!("cannot attach to {tracepoint}"))
    }

    fn loaded(&self, name: &str) -> Option<BorrowedFd<'_>> {
        Some(self.ebpf.program(name)?.fd().ok()?.as_fd())
    }

    /// Returns a descriptor of its own for a loaded program.
    pub(super) fn descriptor(&self, name: &str) -> Option<OwnedFd> {
        self.loaded(name)?.try_clone_to_owned().ok()
    }

    /// Whether a new child has run into any breakpoint so far, if that can be told.
    pub fn has_trapped(&self, child: Pid) -> Option<bool> {
        Kin::trapped(bpf::run_program(self.loaded(HAS_TRAPPED)?, &[child.0.into()])? as u8)
    }

    /// The return address of a thread's open call, which the kernel has taken off its stack.
    pub fn caller_of(&self, watch: &Watch) -> Option<u64> {
        caller_of(self.loaded(CALLER_OF)?, watch)
    }

    /// Stops following system calls.
    pub(super) fn detach_mappings(&mut self) {
        for (name, _) in SYSTEM_CALLS {
            if let Some(aya::programs::Program::RawTracePoint(program)) = self.ebpf.program_mut(name) {
                // It fails only if the program is not loaded.
                let _ = program.unload();
            }
        }
    }

    /// How often the kernel skipped a tracepoint program, for any process, because it was already running on that CPU.
    /// See `__bpf_trace_run` in <https://github.com/gregkh/linux/blob/v6.12.122/kernel/trace/bpf_trace.c>.
    pub fn skipped_runs(&self) -> u64 {
        let skipped = |(name, _): (&str, &str)| {
            let fd = self.loaded(name)?.as_raw_fd();
            let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{fd}")).ok()?;
            proc_file::field(&info, "recursion_misses")?.parse::<u64>().ok()
        };
        LIFECYCLE.into_iter().chain(SYSTEM_CALLS).filter_map(skipped).sum()
    }

    /// Probes `points` of a file, in order, in one process only. The process need not have mapped the file yet.
    pub fn attach(&mut self, program: Program, elf: &Elf, pid: Pid, points: &[Point]) -> Result<Links> {
        let path = path_of(elf.file.as_fd());
        let scope = NonZeroU32::new(pid.0).context("a probe must be scoped to a process")?;
        let offsets = points.iter().map(|(address, _)| elf.file_offset(*address)).collect::<Option<Vec<_>>>();
        let offsets = offsets.context("a function lies outside the file")?;
        let cookies: Vec<u64> = points.iter().map(|(_, cookie)| cookie.0).collect();
        let (mut links, on_return) = (Links::default(), matches!(program, Program::Return | Program::EmptyReturn));
        holder::add_carrier(pid, pid);
        match &self.attachment {
            _ if points.is_empty() => {}
            Attachment::Multi(programs) => {
                let link =
                    bpf::link_uprobes(programs[&program].as_fd(), &path, scope.get(), &offsets, &cookies, on_return)?;
                links.push_multi(link, pid, on_return);
            }
            Attachment::Perf(events) => {
                let loaded = self.loaded(program.name()).context(program.name())?;
                let _announcement = Work::Setting.announce();
                let group = Arc::new(Group::new(pid, on_return.then_some(elf.id)).map_err(explain_refusal)?);
                for (offset, cookie) in offsets.into_iter().zip(cookies) {
                    let event = events
                        .open(&path, (scope.get(), group.leader()), offset, cookie, on_return)
                        .map_err(explain_refusal)?;
                    let link = match self.object {
                        Object::Modern => bpf::link_event(loaded, event.as_fd(), cookie),
                        Object::Legacy => uprobe::set_program(event.as_fd(), loaded).map(|()| event),
                    };
                    let link = link.context("cannot attach a program to a perf event")?;
                    links.push_perf(link, group.clone(), pid, Cookie(cookie), on_return);
                }
            }
        }
        Ok(links)
    }
}

pub(super) fn caller_of(program: BorrowedFd, watch: &Watch) -> Option<u64> {
    let half = |shift| Some(u64::from(bpf::run_program(program, &[watch.task, watch.sp, shift])?) << shift);
    Some(half(0)? | half(32)?).filter(|address| *address != 0)
}

fn explain_refusal(error: io::Error) -> anyhow::Error {
    let is_denied = error.raw_os_error() == Some(libc::EACCES);
    anyhow::Error::new(error).context(match is_denied {
        true => "perf links need CAP_SYS_ADMIN here. Run gputrace with sudo",
        false => "cannot open a perf event",
    })
}

/// The verifier's log runs to thousands of lines, so it is shown with `--debug` only.
fn without_log(name: &str, error: ProgramError) -> anyhow::Error {
    match error {
        ProgramError::LoadError { io_error, verifier_log } => {
            log::debug!("{verifier_log}");
            anyhow::Error::new(io_error)
        }
        error => error.into(),
    }
    .context(format!("cannot load {name}"))
}
