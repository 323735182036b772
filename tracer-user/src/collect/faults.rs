//! Turns the records of page faults into events, each with the name of the mapping that was touched.

use std::ops::Range;

use gputrace_ebpf::pace::Fault;
use rustc_hash::FxHashMap;

use super::{
    Sink,
    event::{Event, PageFault},
    now_ns,
    stacks::Stacks,
    tracee::Tracee,
};
use crate::target::ProcessId;

/// How long a process's list of mappings serves. The ring buffer is read about as often.
const FRESH_NS: u64 = 90_000_000;

/// The mappings of each process that has faulted lately.
#[derive(Default)]
pub struct Faults(FxHashMap<ProcessId, Mappings>);

struct Mappings {
    read_ns: u64,
    /// In order of address.
    named: Vec<(Range<u64>, String)>,
}

impl Faults {
    pub fn record(&mut self, fault: &Fault, tracee: &mut Tracee, stacks: &mut Stacks, sink: &mut impl Sink) {
        let stack = stacks.take_recorded(fault.stack);
        // A script's children all fault, and most have nothing to do with the job.
        if !tracee.introduced && tracee.description.libraries.is_empty() {
            return;
        }
        tracee.introduce(sink);
        let known = self.0.entry(tracee.id).or_insert(Mappings { read_ns: 0, named: Vec::new() });
        if known.read_ns + FRESH_NS < now_ns() {
            known.read_ns = now_ns();
            // A process that has exited keeps its last list.
            tracee.process.named_mappings().into_iter().for_each(|named| known.named = named);
        }
        let &Fault { header, address, instruction, weight, visible_id: thread, .. } = fault;
        let at = known.named.partition_point(|(range, _)| range.end <= address);
        let mapping = known.named.get(at).filter(|(range, _)| range.contains(&address)).map(|(_, name)| name.as_str());
        let (process, flags, weight) = (tracee.id, header.flags, weight.into());
        sink(Event::PageFault(PageFault { process, thread, address, instruction, flags, weight, stack, mapping }));
    }

    pub fn forget(&mut self, process: ProcessId) {
        self.0.remove(&process);
    }
}
