//! What a thread other than the collector's needs of the BPF programs, to follow the traced threads between their calls.

use std::os::fd::{AsFd, OwnedFd};

use gputrace_ebpf::regions::Watch;

use super::{
    Tracer,
    programs::{CALLER_OF, WAKING},
    threads::Threads,
};
use crate::{sys::bpf, target::ProcessId};

pub(crate) struct Pace {
    threads: Threads,
    caller_of: Option<OwnedFd>,
    waking: Option<OwnedFd>,
    /// While this is open, wake-ups are reported.
    waking_link: Option<OwnedFd>,
}

impl Pace {
    pub fn of(tracer: &Tracer) -> Self {
        let [caller_of, waking] = [CALLER_OF, WAKING].map(|name| tracer.programs.descriptor(name));
        Self { threads: tracer.maps.threads.clone(), caller_of, waking, waking_link: None }
    }

    /// Reads the state of the thread that has this id in the initial PID namespace.
    pub fn watch(&self, thread: u32) -> Option<Watch> {
        self.threads.watch(thread)
    }

    /// Returns when a thread that feeds the process's GPU last returned from a call, or 0 if none has.
    pub fn fed_ns(&self, process: ProcessId) -> u64 {
        self.threads.fed_ns(process)
    }

    /// Returns the return address of a thread's open call.
    pub fn caller_of(&self, watch: &Watch) -> Option<u64> {
        super::programs::caller_of(self.caller_of.as_ref()?.as_fd(), watch)
    }

    /// Switches the reports of wake-ups on or off. Their tracepoint fires for the whole machine.
    pub fn report_wakes(&mut self, is_wanted: bool) {
        let link = || bpf::link_tracepoint(self.waking.as_ref()?.as_fd(), c"sched_waking").ok();
        self.waking_link = self.waking_link.take().filter(|_| is_wanted).or_else(|| is_wanted.then(link)?);
    }
}
