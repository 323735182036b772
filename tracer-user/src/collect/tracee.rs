//! The state of one traced process, from its first probe to its last. The child modules each keep a part of it up to
//! date.

mod copied_code;
mod cuda_use;
mod debugger;
mod foreign_returns;
pub mod handles;
mod mappings;
mod probing;

use std::{io, path::PathBuf, sync::Arc};

use anyhow::{Result, bail, ensure};
use gputrace_ebpf::{record, unwind::Rule};
use rustc_hash::{FxHashMap, FxHashSet};

use self::{copied_code::CopiedCode, cuda_use::CudaUse, debugger::Debugging, handles::Handles};
use super::{
    Notes, Sink,
    event::{self, Event},
    now_ns,
    preload::Helper,
    python::Python,
};
use crate::{
    arch::{Arch, Native},
    probes::{Coverage, Links, Optional, Tracer},
    symbols::{AddressSpace, FileId, LocationId, jit::Jit},
    target::{self, Pid, Process, ProcessId},
};

/// How a process comes to be traced.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arrival {
    Chosen,
    /// It was launched by `run`, and none of its code has run yet.
    Held,
    /// It is a child that existed before the attach.
    Found {
        parent: Pid,
    },
    Forked {
        parent: Pid,
        born_ns: u64,
    },
}

impl Arrival {
    fn parent(self) -> Option<Pid> {
        match self {
            Self::Chosen | Self::Held => None,
            Self::Found { parent } | Self::Forked { parent, .. } => Some(parent),
        }
    }
}

/// What has been looked up for the code addresses of one process. It holds until the next unload or exec.
#[derive(Default)]
pub struct Addresses {
    pub rules: FxHashMap<u64, Rule>,
    /// The same, in the order in which they were learnt.
    pub learnt: Vec<(u64, Rule)>,
    pub locations: FxHashMap<u64, LocationId>,
    pub jit: Jit,
}

pub struct Tracee {
    pub id: ProcessId,
    pub process: Arc<Process>,
    pub space: AddressSpace,
    pub addresses: Addresses,
    pub handles: Handles,
    pub python: Python,
    /// The helper of `--preload`, while it traces the heap of the program that the process runs.
    pub heap_helper: Option<Helper>,
    /// Whether `--preload` was given, and a probe has seen a heap call of that program.
    pub has_probed_heap_call: bool,
    /// Whether that program began with no probes on its heap, since the one before it had a helper.
    pub began_without_heap_probes: bool,
    /// The program that it runs, according to the records read so far.
    pub program: Option<PathBuf>,
    /// When its probes began to record.
    pub live_ns: u64,
    /// Whether its mappings could be read just after that.
    pub was_read: bool,
    /// When it was found to have exited.
    pub ended_ns: Option<u64>,
    /// Whether its probes have been given up.
    pub is_retired: bool,
    arrival: Arrival,
    pub coverage: Coverage,
    pub description: event::Process,
    /// Whether the model has been told of it.
    pub introduced: bool,
    /// Why it has no return probes, until that is reported. A note on every child of a script would crowd out the
    /// others.
    hazard_note: Option<String>,
    /// Whether it has been left without probes, because it must have no return probes and other tracers have some.
    is_spared: bool,
    /// Whether it has traced functions mapped.
    pub has_traced_code: bool,
    cuda_use: Option<CudaUse>,
    debugging: Debugging,
    copied_code: CopiedCode,
    /// The files whose probes wait for another run's return probes to go.
    awaited_files: FxHashSet<FileId>,
    /// Whether it was started with `run --nvtx`.
    has_nvtx_helper: bool,
    /// The program that it has exec'd, until its mappings have been read.
    unread_program: Option<PathBuf>,
    /// Perf links that do not fire any more. They are too slow to close during the run.
    old_links: Links,
    /// The generation that the records have reached, where each unload or exec starts a new one. The process itself may
    /// be further on.
    pub generation: u32,
    /// Whether something has been unloaded that `space` still has.
    stale: bool,
    /// The libraries that the probe in the dynamic loader has listed since the last load or unload was completed.
    listed: Vec<record::Library>,
    stopped: bool,
}

impl Tracee {
    pub fn new(id: ProcessId, process: Arc<Process>, arrival: Arrival, generation: u32) -> Self {
        let held = arrival == Arrival::Held;
        let description = event::Process {
            pid: process.pid(),
            namespace_pid: process.namespace_pid(),
            parent: arrival.parent(),
            rank: process.rank(),
            visible_devices: process.visible_devices(),
            hostname: Some(target::hostname()),
            command: process.command().unwrap_or_default(),
            held,
            from_start: held,
            ..event::Process::default()
        };
        Self {
            id,
            coverage: Coverage::new(id, process.pid()),
            has_nvtx_helper: target::helpers::NVTX.path_in(&process).is_some(),
            process,
            space: AddressSpace::default(),
            addresses: Addresses::default(),
            handles: Handles::default(),
            python: Python::default(),
            heap_helper: None,
            has_probed_heap_call: false,
            began_without_heap_probes: false,
            program: None,
            live_ns: u64::MAX,
            was_read: false,
            ended_ns: None,
            is_retired: false,
            arrival,
            description,
            introduced: false,
            hazard_note: None,
            is_spared: false,
            has_traced_code: false,
            cuda_use: None,
            debugging: Debugging::default(),
            copied_code: CopiedCode::default(),
            awaited_files: FxHashSet::default(),
            unread_program: None,
            old_links: Links::default(),
            generation,
            stale: false,
            listed: Vec::new(),
            stopped: false,
        }
    }

    /// Attaches the process's first probes. It is no failure if a child has exited by now.
    pub fn start(&mut self, tracer: &mut Tracer, sink: &mut impl Sink) -> Result<()> {
        let pid = self.process.pid();
        tracer.maps.watch(pid, self.id)?;
        if tracer.is_sampled {
            drop(self.coverage.window.close());
            tracer.maps.gates.set_open(self.id, false);
            tracer.maps.gates.set_sampled(self.id, true);
            tracer.maps.gates.change(self.id, |gate| gate.detached_ns = now_ns());
        }
        self.program = self.process.executable();
        if matches!(self.arrival, Arrival::Chosen | Arrival::Found { .. }) {
            self.look_for_cuda_use(tracer);
        } else {
            self.look_for_copier(tracer);
        }
        // The second look finds what was mapped before the loader's probe was in place.
        for _ in 0..2 {
            let was_read = self.look(tracer, sink)?;
            ensure!(was_read || self.arrival.parent().is_some(), "PID {pid} exited before it could be traced");
        }
        self.cover_ahead(tracer, sink)?;
        self.switch_on(tracer)?;
        self.live_ns = now_ns();
        // The third look shows whether a library that was probed ahead had been loaded before its probes were in place.
        self.was_read = self.look(tracer, sink)?;
        // A child that has just exec'd may have nothing mapped but its loader, which will report the C library.
        let is_loading = matches!(self.arrival, Arrival::Forked { .. })
            && self.space.modules().any(|module| tracer.survey(&module.elf).loader.is_some());
        if tracer.options.host && self.was_read && self.description.allocators.is_empty() && !is_loading {
            sink.note_missed(format!(
                "The heap of PID {pid} is not covered: no file of its has malloc among its symbols."
            ));
        }
        // A held process has moved nothing yet, and a fork has its parent's code.
        if self.has_traced_code && matches!(self.arrival, Arrival::Chosen | Arrival::Found { .. }) {
            self.note_unprobeable(tracer, sink);
        }
        if (self.has_traced_code || self.arrival == Arrival::Chosen) && self.process.has_lost_environment() {
            sink.note(format!(
                "PID {pid} has overwritten its environment, as setproctitle does, and no copy of it was found. Its \
                 rank, its CUDA_VISIBLE_DEVICES and where it will look for libraries are unknown."
            ));
        }
        self.description.from_start |= self.description.libraries.is_empty() && !self.has_postponed_probes();
        match self.arrival {
            Arrival::Chosen | Arrival::Held => self.introduced = true,
            Arrival::Found { .. } => self.introduced = self.has_traced_code,
            Arrival::Forked { born_ns, .. } => self.description.gap_ns = Some(self.live_ns.saturating_sub(born_ns)),
        }
        self.publish(tracer, sink)
    }

    /// Probes what is mapped now. Returns whether that could be read.
    fn look(&mut self, tracer: &mut Tracer, sink: &mut impl Sink) -> Result<bool> {
        let Some(mappings) = self.process.mappings() else { return Ok(false) };
        let failures = self.space.update(&self.process, mappings, &mut tracer.files);
        if !failures.is_empty() && self.process.mappings().is_none() {
            return Ok(false);
        }
        for (mapping, error) in failures {
            if error.kind() == io::ErrorKind::Unsupported && Some(&mapping.path) == self.process.executable().as_ref() {
                let (pid, processor) = (self.process.pid(), Native::NAME);
                bail!("PID {pid} is not an {processor} program, and gputrace traces no other kind");
            }
            self.note_unusable(&mapping.path, &error, sink);
        }
        self.cover_mapped(tracer, None, sink).map(|()| true)
    }

    /// Tells the model of the process. A child is introduced only at its first call, since a script can start any
    /// number.
    #[inline]
    pub fn introduce(&mut self, sink: &mut impl Sink) {
        if !self.introduced {
            self.introduced = true;
            self.describe(sink);
        }
    }

    pub fn learn_host_pid(&mut self, tracer: &Tracer, sink: &mut impl Sink) {
        let host_pid = tracer.maps.host_pid(self.id).filter(|pid| *pid != self.description.pid);
        if std::mem::replace(&mut self.description.host_pid, host_pid) != host_pid {
            self.describe(sink);
        }
    }

    pub fn describe(&mut self, sink: &mut impl Sink) {
        if self.introduced {
            sink(Event::Process(self.id, self.description.clone()));
            self.note_hazard(sink);
        }
    }

    fn note_hazard(&mut self, sink: &mut impl Sink) {
        self.hazard_note.take().into_iter().for_each(|text| sink.note(text));
    }

    /// Reports that the main thread has ended. The kernel scopes probes by that thread's address space, which it gives
    /// up when it ends. See `uprobe_multi_link_filter` in
    /// <https://github.com/torvalds/linux/blob/v6.12/kernel/trace/bpf_trace.c>.
    pub fn main_thread_gone(&self, sink: &mut impl Sink) {
        sink.note_missed(format!(
            "The main thread of PID {} ended before the others. The kernel ties probes to that thread, so later calls \
             may have been missed.",
            self.process.pid()
        ));
    }

    /// Stops recording new calls.
    pub fn stop(&mut self, tracer: &mut Tracer) {
        self.stopped = true;
        self.heap_helper.iter().for_each(|helper| helper.memory.close());
        self.coverage.switch_off(tracer);
        tracer.maps.unwatch(self.process.pid(), self.id);
    }

    pub fn is_stopped(&self) -> bool {
        self.stopped
    }

    /// Gives up the probes that serve a part of the work.
    pub fn shed(&mut self, part: Optional) -> Links {
        if part == Optional::Stacks { self.python.take_links() } else { self.coverage.shed(part) }
    }

    pub fn ended(&mut self, tracer: &mut Tracer) {
        if self.ended_ns.is_none() {
            self.stop(tracer);
            self.ended_ns = Some(now_ns());
        }
    }

    /// Gives up its probes and files. The ring buffer must have no record of the process left.
    pub fn retire(&mut self) -> Links {
        let links = [self.take_links(), std::mem::take(&mut self.old_links)].into_iter().collect();
        (self.space, self.addresses, self.handles, self.heap_helper) = Default::default();
        self.is_retired = true;
        links
    }

    fn take_links(&mut self) -> Links {
        [self.coverage.take_links(), std::mem::take(&mut self.python).take_links()].into_iter().collect()
    }
}
