//! Hands each process's heap from the probes to its [helper](crate::collect::preload), and merges the helper's records with
//! those of the BPF programs by their time.

use gputrace_ebpf::record::{self, Notice, kind};

use super::decoder::Decoder;
use crate::{
    collect::{
        Notes, Sink,
        preload::{Helper, Memory},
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
    /// The helpers whose time has not come, in the order in which they began.
    waiting: Vec<(Pid, Memory)>,
}

impl Preloading {
    pub fn new(socket: Socket) -> Self {
        Self { socket, waiting: Vec::new() }
    }

    /// Call it before a batch. A helper connects before its first call, so none with a call in the batch is missed.
    pub fn accept(&mut self) {
        for (pid, (), file) in self.socket.receive(|_| Some(())) {
            // The probes stay where a helper is refused.
            let memory = Memory::open(&file, offset_ns_of(pid)).ok().filter(|_| self.waiting.len() < MAX_WAITING);
            self.waiting.extend(memory.map(|memory| (pid, memory)));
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
        let Roster { tracees, tracer, .. } = roster;
        let Some(tracee) = tracees.get_mut(at) else { return true };
        match (call.header.kind, api::row(call.row).map(|row| row.kind)) {
            (kind::CALL, Some(Kind::HeapHelper)) => {
                let stack = decoder.stacks.of_call(call, sink);
                if let Some(helper) = &mut tracee.heap_helper {
                    helper.teach(call, tracee.generation, &tracee.addresses.learnt, tracee.python.interpreter());
                    helper.trapped(call, stack);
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
                    tracer.maps.gates.change(tracee.id, |gate| gate.heap_flag = 0);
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
        for at in 0..roster.tracees.len() {
            self.catch_up(at, complete_to_ns, roster, decoder, sink);
            let tracee = &mut roster.tracees[at];
            tracee.heap_helper.iter_mut().for_each(|helper| helper.report_losses(tracee.id, sink));
        }
        self.waiting.retain(|(pid, memory)| memory.began_ns >= complete_to_ns || followed(*pid));
    }

    fn catch_up(&mut self, at: usize, until_ns: u64, roster: &mut Roster, decoder: &mut Decoder, sink: &mut impl Sink) {
        let Some(tracee) = roster.tracees.get(at).filter(|tracee| !tracee.is_retired) else { return };
        let pid = tracee.process.pid();
        let is_due = |(of, memory): &mut (Pid, Memory)| *of == pid && memory.began_ns < until_ns;
        // Of several, the earlier ones are of programs that the process ran before it was traced.
        if let Some((_, memory)) = self.waiting.extract_if(.., is_due).last() {
            take_over(at, memory, roster, sink);
        }
        let tracee = &mut roster.tracees[at];
        if let Some(helper) = &mut tracee.heap_helper {
            helper.drain(tracee.id, until_ns, &mut decoder.stacks, sink);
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

/// Call it when a process's program, or its trace, ends. Returns the helper that it had, or else says that it had none.
pub(super) fn end_program(tracee: &mut Tracee, sink: &mut impl Sink) -> Option<Helper> {
    let mut helper = tracee.heap_helper.take();
    helper.iter_mut().for_each(|helper| helper.report_losses(tracee.id, sink));
    if std::mem::take(&mut tracee.has_probed_heap_call) && helper.is_none() {
        sink.note(format!(
            "The heap of {} was traced by probes, although --preload was given. The helper serves only programs that \
             load glibc and use its allocator, and that keep their environment.",
            tracee.program.as_deref().map_or("a program".into(), |path| path.display().to_string())
        ));
    }
    helper
}
