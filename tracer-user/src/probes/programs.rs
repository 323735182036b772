//! Loads the BPF programs, and attaches them by whichever kind of link the kernel has.

use std::{
    num::NonZeroU32,
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
};

use anyhow::{Context, Result};
use aya::{
    Ebpf,
    programs::{
        ProgramError, RawTracePoint, UProbe,
        uprobe::{UProbeAttachPoint, UProbeScope},
    },
};
use gputrace_ebpf::{control::Cookie, record::Kin, regions::Watch};
use rustc_hash::FxHashMap;

use super::{Links, holder, links::Handle, multi};
use crate::{
    symbols::Elf,
    sys::bpf,
    target::{Pid, path_of, proc_file},
};

/// The compiled BPF programs, which `cargo xtask build-ebpf` builds from `tracer-ebpf`.
pub static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../tracer-ebpf/programs.bpf.o");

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
    /// The programs as loaded for `uprobe_multi` links, or `None` if perf links are used.
    multi: Option<FxHashMap<Program, OwnedFd>>,
}

impl Programs {
    /// Loads the uprobe programs. It must be called before any map is taken from `ebpf`.
    pub fn load(ebpf: Ebpf, policy: LinkPolicy, host: bool) -> Result<Self> {
        use Program::*;
        let always = [Entry, Return, Jump, RegionEdge, Loader, CodeFreed, EmptyEntry, EmptyReturn];
        let all = always.into_iter().chain(host.then_some(Exit));
        let loader = (policy == LinkPolicy::Auto).then(|| multi::Loader::new(OBJECT, &ebpf)).transpose()?;
        let works = |loader: &multi::Loader| {
            loader.load(EmptyEntry.name()).is_ok_and(|empty| multi::is_supported(empty.as_fd()))
        };
        let mut programs = Self { ebpf, multi: None };
        if let Some(loader) = loader.filter(works) {
            let loaded = all.map(|program| Ok((program, loader.load(program.name())?)));
            programs.multi = Some(loaded.collect::<Result<_>>()?);
        } else {
            for program in all {
                programs.uprobe(program)?.load().map_err(|error| without_log(program.name(), error))?;
            }
        }
        Ok(programs)
    }

    pub fn ebpf(&mut self) -> &mut Ebpf {
        &mut self.ebpf
    }

    pub fn link_kind(&self) -> LinkKind {
        if self.multi.is_some() { LinkKind::Multi } else { LinkKind::Perf }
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
        match &self.multi {
            _ if points.is_empty() => {}
            Some(programs) => {
                let link =
                    bpf::link_uprobes(programs[&program].as_fd(), &path, scope.get(), &offsets, &cookies, on_return)?;
                links.push(Handle::Multi(link), pid, on_return);
            }
            None => {
                let uprobe = self.uprobe(program)?;
                for (offset, cookie) in offsets.into_iter().zip(cookies) {
                    let point = UProbeAttachPoint { location: offset.into(), cookie: Some(cookie) };
                    let id = uprobe.attach(point, &path, UProbeScope::OneProcess(scope)).map_err(explain_refusal)?;
                    links.push(Handle::Perf(uprobe.take_link(id)?), pid, on_return);
                }
            }
        }
        Ok(links)
    }

    fn uprobe(&mut self, program: Program) -> Result<&mut UProbe> {
        Ok(self.ebpf.program_mut(program.name()).context(program.name())?.try_into()?)
    }
}

pub(super) fn caller_of(program: BorrowedFd, watch: &Watch) -> Option<u64> {
    let half = |shift| Some(u64::from(bpf::run_program(program, &[watch.task, watch.sp, shift])?) << shift);
    Some(half(0)? | half(32)?).filter(|address| *address != 0)
}

fn explain_refusal(error: ProgramError) -> anyhow::Error {
    match &error {
        ProgramError::SyscallError(call) if call.io_error.raw_os_error() == Some(libc::EACCES) => {
            anyhow::Error::new(error).context("perf links need CAP_SYS_ADMIN here. Run gputrace with sudo")
        }
        _ => error.into(),
    }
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

#[cfg(test)]
mod tests {
    use aya_obj::{Object, ProgramSection, generated::bpf_map_type};

    use super::*;

    /// Uprobe programs can be preempted, so nothing per-CPU is private to them. A kernel that does not show the fault
    /// proves nothing, so the compiled object is checked instead.
    #[test]
    fn uprobe_programs_share_nothing_per_cpu() {
        const CALL: u8 = 0x85;
        const TAIL_CALL: i32 = 12;
        const FRAME_POINTER: u8 = 10;
        let object = Object::parse(OBJECT).unwrap();
        let mut guarded = 0;
        for (name, program) in &object.programs {
            let code = &object.functions[&program.function_key()].instructions;
            let uses_stack = code.iter().any(|step| step.src_reg() == FRAME_POINTER || step.dst_reg() == FRAME_POINTER);
            let calls = code.iter().any(|step| step.code == CALL);
            if matches!(program.section, ProgramSection::UProbe { .. } | ProgramSection::URetProbe { .. })
                && (uses_stack || calls)
            {
                let tail_call = code.iter().any(|step| (step.code, step.src_reg(), step.imm) == (CALL, 0, TAIL_CALL));
                assert!(tail_call, "{name} could be given a per-CPU stack");
                guarded += 1;
            }
        }
        assert_eq!(guarded, 7);

        let shared = [
            bpf_map_type::BPF_MAP_TYPE_ARRAY,
            bpf_map_type::BPF_MAP_TYPE_HASH,
            bpf_map_type::BPF_MAP_TYPE_PROG_ARRAY,
            bpf_map_type::BPF_MAP_TYPE_RINGBUF,
        ];
        for (name, map) in &object.maps {
            assert!(shared.map(|kind| kind as u32).contains(&map.map_type()), "{name} may be per-CPU");
        }
    }
}
