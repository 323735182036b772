//! Hands each process's heap from the probes to its [helper](crate::collect::preload), and merges the helper's records with
//! those of the BPF programs by their time.

use std::path::Path;

use gputrace_ebpf::record::{self, Kin, Notice, kind};
use rustc_hash::FxHashMap;

use super::decoder::Decoder;
use crate::{
    collect::{
        Notes, Sink,
        preload::{Helper, Memory, Rules},
        reader::Record,
        roster::Roster,
        tracee::Tracee,
    },
    probes::{
        StackPolicy,
        api::{self, Kind},
    },
    samplers::socket::Socket,
    target::{Pid, clock::offset_ns_of, helpers::HEAP},
};

/// The most helpers that wait for their process to be traced.
const MAX_WAITING: usize = 512;

pub(super) struct Preloading {
    socket: Socket,
    /// The helpers whose time has not come. Those of one process are in the order in which they began.
    waiting: FxHashMap<Pid, Vec<Memory>>,
}

impl Preloading {
    pub fn new(socket: Socket) -> Self {
        Self { socket, waiting: FxHashMap::default() }
    }

    /// Call it before a batch. A helper connects before its first call, so none with a call in the batch is missed.
    pub fn accept(&mut self) {
        for (pid, (), file) in self.socket.receive(|_| Some(())) {
            // The probes stay where a helper is refused.
            if self.waiting.values().map(Vec::len).sum::<usize>() < MAX_WAITING
                && let Ok(memory) = Memory::open(&file, offset_ns_of(pid))
            {
                self.waiting.entry(pid).or_default().push(memory);
            }
        }
    }

    /// Passes on what a record's helper has recorded before it. Returns whether the record is left for others to decode.
    pub fn precede(
        &mut self,
        record: Record,
        roster: &mut Roster,
        decoder: &mut Decoder,
        sink: &mut impl Sink,
    ) -> bool {
        let (call, at) = (record.call, usize::from(record.call.header.process));
        let time_ns = match call.header.kind {
            kind::CALL | kind::CALL_PAIR => call.end_ns,
            kind::FORK | kind::EXEC | kind::EXIT | kind::LOADER_DONE | kind::THREAD_EXIT | kind::EDGE => {
                record::read::<Notice>(record.bytes).time_ns
            }
            _ => return true,
        };
        self.catch_up(at, time_ns, roster, decoder, sink);
        if call.header.kind == kind::EXEC {
            // A child that is not traced yet may have had a helper in the program that ends here.
            drop(self.take_begun(Pid(record::read::<Kin>(record.bytes).pid), time_ns));
        }
        let Roster { tracees, tracer, .. } = roster;
        let Some(tracee) = tracees.get_mut(at) else { return true };
        match (call.header.kind, api::row(call.row).map(|row| row.kind)) {
            (kind::CALL, Some(Kind::HeapHelper)) => {
                let stack = decoder.stacks.of_call(call, sink);
                if let Some(helper) = &mut tracee.heap_helper {
                    let rules = Rules { in_order: &tracee.addresses.learnt, by_address: &tracee.addresses.rules };
                    helper.teach(call, tracee.generation, rules, tracee.python.interpreter());
                    helper
                        .memory
                        .abridge_imports(tracee.python.importer().filter(|_| decoder.stacks.abridges_imports()));
                    helper.trapped(call, stack, stack.is_some_and(|id| decoder.stacks.is_provisional(id)));
                }
                false
            }
            (kind::CALL, Some(Kind::HeapAlloc | Kind::HeapFree | Kind::New)) => {
                tracee.has_probed_heap_call |= tracee.heap_helper.is_none();
                let is_repeat = tracee.heap_helper.as_ref().is_some_and(|it| call.start_ns >= it.memory.began_ns);
                is_repeat.then(|| decoder.stacks.take_recorded(call.stack)).is_none()
            }
            (kind::EXEC | kind::EXIT, _) => {
                let has_helper = end_program(tracee, sink);
                if call.header.kind == kind::EXEC && has_helper.is_some() {
                    has_helper.and_then(|it| it.detaching).into_iter().for_each(|thread| drop(thread.join()));
                    tracee.began_without_heap_probes = true;
                    tracee.probe_heap_again(tracer, sink);
                }
                true
            }
            _ => true,
        }
    }

    /// Passes on what all helpers have recorded before `complete_to_ns`. Those of processes that are not `followed` are
    /// switched off.
    pub fn advance(
        &mut self,
        complete_to_ns: u64,
        followed: impl Fn(Pid) -> bool,
        roster: &mut Roster,
        decoder: &mut Decoder,
        sink: &mut impl Sink,
    ) {
        let mut just_traced = Vec::new();
        for at in 0..roster.tracees.len() {
            // The record of an exec from before the process was traced may be still to come, and end a helper that waits.
            let tracee = &roster.tracees[at];
            if tracee.live_ns >= complete_to_ns && tracee.ended_ns.is_none() && tracee.heap_helper.is_none() {
                just_traced.push(tracee.process.pid());
                continue;
            }
            self.catch_up(at, complete_to_ns, roster, decoder, sink);
            let tracee = &mut roster.tracees[at];
            tracee.heap_helper.iter_mut().for_each(|helper| helper.report_losses(tracee.id, sink));
        }
        self.waiting.retain(|pid, helpers| {
            helpers.retain(|memory| memory.began_ns >= complete_to_ns || just_traced.contains(pid) || followed(*pid));
            !helpers.is_empty()
        });
    }

    /// Removes a process's waiting helpers that began before `until_ns`, and returns the last of them.
    fn take_begun(&mut self, pid: Pid, until_ns: u64) -> Option<Memory> {
        self.waiting.get_mut(&pid)?.extract_if(.., |memory| memory.began_ns < until_ns).last()
    }

    fn catch_up(&mut self, at: usize, until_ns: u64, roster: &mut Roster, decoder: &mut Decoder, sink: &mut impl Sink) {
        let Some(tracee) = roster.tracees.get(at).filter(|tracee| !tracee.is_retired) else { return };
        if let Some(memory) = self.take_begun(tracee.process.pid(), until_ns) {
            take_over(at, memory, roster, sink);
        }
        let tracee = &mut roster.tracees[at];
        if let Some(helper) = &mut tracee.heap_helper {
            helper.drain(tracee.id, until_ns, |sink| decoder.stacks.lost(sink), sink);
        }
    }
}

/// Has a helper stand in for the probes on a process's heap, unless the process has an allocator besides glibc's.
fn take_over(at: usize, memory: Memory, Roster { tracees, tracer, detacher, .. }: &mut Roster, sink: &mut impl Sink) {
    let tracee = &mut tracees[at];
    if tracee.other_allocator(tracer).is_some() {
        return;
    }
    if tracer.options.stacks == StackPolicy::None {
        memory.forgo_stacks();
    }
    if tracee.is_stopped() {
        memory.close();
    }
    memory.have_threads_introduced();
    let detaching =
        detacher.detach(tracee.coverage.spare_heap()).or(tracee.heap_helper.take().and_then(|it| it.detaching));
    tracee.heap_helper = Some(Helper::new(memory, detaching));
    if !tracee.description.allocators.iter().any(|file| file == HEAP.file) {
        tracee.description.allocators.push(HEAP.file.into());
    }
    tracee.introduced = true;
    tracee.describe(sink);
}

/// Call it when a process's program, or its trace, ends. Returns the helper that it had, and says what no helper has seen.
pub(super) fn end_program(tracee: &mut Tracee, sink: &mut impl Sink) -> Option<Helper> {
    let mut helper = tracee.heap_helper.take();
    helper.iter_mut().for_each(|helper| helper.report_losses(tracee.id, sink));
    let program = tracee.program.as_deref().map_or("a program".into(), Path::to_string_lossy);
    if std::mem::take(&mut tracee.began_without_heap_probes) && helper.is_none() {
        sink.note_missed(format!(
            "The first heap calls of {program} may have been missed. It got no helper, and the probes came back only \
             after its exec. Without --preload they stay in place."
        ));
    }
    if helper.as_ref().is_some_and(|it| it.memory.is_bypassed()) {
        sink.note_missed(format!(
            "{program} asked for a library with RTLD_DEEPBIND or dlmopen. That library's heap calls are not seen, so a \
             block that it frees shows as a leak. To see them, trace without --preload."
        ));
    }
    if std::mem::take(&mut tracee.has_probed_heap_call) && helper.is_none() {
        sink.note(format!(
            "The heap of {program} was traced by probes, although --preload was given. The helper serves only programs that \
             load glibc and use its allocator, and that keep their environment."
        ));
    }
    helper
}
