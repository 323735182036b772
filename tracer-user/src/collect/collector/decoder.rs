//! Turns the records of traced processes into events. Stacks are unwound and kernels are named on the way.

use std::time::Duration;

use anyhow::Result;
use gputrace_ebpf::{
    meter::{WALKS_PER_TIMING, Walk},
    plan::slot,
    record::{self, Header, kind},
};
use rustc_hash::FxHashMap;

use crate::{
    collect::{
        Budget, PaceRecord, Sink,
        actions::Slots,
        context::Context,
        event::{Action, Call, Copy, Event, HandleCall, NodeCall, NodeWork, Note, Outcome, ThreadId},
        faults::Faults,
        in_flight::InFlightCalls,
        kernels::{Kernels, found, images},
        regions::Regions,
        roster::Roster,
        stacks::Stacks,
    },
    probes::{
        LinkKind, StackPolicy,
        api::{self, Kind},
        urgency,
    },
    symbols::{Answer, Symbolizer},
};

/// A stack walk that took longer than this was preempted.
const LONGEST_WALK_NS: u64 = 200_000;

pub(super) struct Decoder {
    pub symbolizer: Symbolizer,
    pub pace: Vec<PaceRecord>,
    faults: Faults,
    pub stacks: Stacks,
    kernels: Kernels,
    regions: Regions,
    pub in_flight: InFlightCalls,
    /// The elements of batched copies whose call has not come yet, by thread.
    batches: FxHashMap<u32, Vec<Copy>>,
}

impl Decoder {
    pub fn new() -> Result<Self> {
        let (pace, faults, stacks, kernels, regions, in_flight, batches) = Default::default();
        Ok(Self { symbolizer: Symbolizer::start()?, pace, faults, stacks, kernels, regions, in_flight, batches })
    }

    /// Turns the record of a call into its events. This is the hot path.
    pub fn call(
        &mut self,
        call: &record::Call,
        roster: &mut Roster,
        budget: &mut Option<Budget>,
        sink: &mut impl Sink,
    ) {
        let Roster { tracer, tracees, .. } = roster;
        let (Some(tracee), Some(row)) = (tracees.get_mut(usize::from(call.header.process)), api::row(call.row)) else {
            return;
        };
        tracee.introduce(sink);
        if tracer.programs.link_kind() == LinkKind::Perf {
            urgency::note_call(tracee.process.pid(), call.row);
        }
        let slots = Slots { row, call };
        let nested = call.has(record::Call::NESTED);
        let (single, elements, node);
        let action = match row.kind {
            Kind::Region(op) => return self.regions.nvtx(tracee, row, op, call, sink),
            Kind::Copy(_) | Kind::Launch | Kind::LookUp | Kind::LoadImage | Kind::Find(_) | Kind::Node(..)
                if nested =>
            {
                Action::None
            }
            Kind::Copy(_) if row.fetches(slot::COUNT) => {
                elements = self.batches.remove(&call.header.thread).unwrap_or_default();
                Action::Copy { copies: &elements, whole: call.value(slot::COUNT) == Some(elements.len() as u64) }
            }
            Kind::Copy(route) => {
                single = [slots.copy(route)];
                Action::Copy { copies: &single, whole: true }
            }
            Kind::Launch if row.layer == api::Layer::OpenCl => self.kernels.launch_opencl(tracee, slots, sink),
            Kind::OpenClKernel(kind) if !nested => {
                self.kernels.follow_opencl(tracee, kind, slots, sink);
                Action::None
            }
            Kind::Launch => {
                let context = &mut Context { tracee, tracer, symbolizer: &mut self.symbolizer, sink };
                let kernel = self.kernels.of_handle(call.value(slot::HANDLE).unwrap_or(0), call.caller, context);
                Action::Launch { kernel, shape: slots.shape() }
            }
            Kind::Node(op, params) => {
                let context = &mut Context { tracee, tracer, symbolizer: &mut self.symbolizer, sink };
                node = slots.node(op, params, |handle| {
                    (!context.tracer.options.no_launches).then(|| self.kernels.of_handle(handle, call.caller, context))
                });
                Action::Node(&node)
            }
            Kind::LookUp | Kind::Alias | Kind::Register => {
                self.kernels.bind(tracee, row.kind, call);
                Action::None
            }
            Kind::Find(what) => {
                found::follow(tracee, what, call);
                Action::None
            }
            Kind::LoadImage => {
                self.kernels.load(tracee, call);
                Action::None
            }
            _ => slots.action().unwrap_or(Action::None),
        };
        let outcome = if call.has(record::Call::RETURNED) {
            Outcome::Returned { end_ns: call.end_ns, status: call.status }
        } else if call.has(record::Call::ABANDONED) {
            Outcome::Abandoned
        } else {
            Outcome::Unobserved
        };
        tracee.learn_cuda_use(row, &action, outcome);
        if let Some(budget) = budget {
            budget.see(call.header.thread, outcome, call.has(record::Call::STEPPED));
        }
        let mut stack = self.stacks.of_call(call, sink);
        let (process, thread, start_ns) = (tracee.id, ThreadId(call.header.thread), call.start_ns);
        let handle_event = |row, stack, handle, image| {
            Event::Handle(HandleCall { process, thread, row, start_ns, outcome, nested, stack, handle, image })
        };
        if let Some(used) = row.handle {
            if let Some(handle) = call.value(used.slot).filter(|handle| *handle != 0) {
                let image =
                    if row.kind == Kind::LoadImage && !nested { images::image_id(tracee, handle, call) } else { None };
                sink(handle_event(row, stack, handle, image));
            }
            // The handle's event carries the stack. On the call too, it would give a table of calls by stack that has
            // only these calls.
            stack = stack.filter(|_| tracer.options.stacks == StackPolicy::All || !row.creates_handle());
        }
        // A graph that is moved into a node is its parent's to destroy, so for the program it is as good as destroyed.
        if let Action::Node(&NodeCall { work: NodeWork::Child { graph: handle, moved: true }, .. }) = action
            && let Some(row) = api::row_for_symbol(b"cuGraphDestroy")
        {
            sink(handle_event(row, stack, handle, None));
        }
        // The runtime makes these calls as it shuts down. Like nested calls they are not the program's, and the driver
        // has done nothing for them.
        if call.status == api::DEINITIALIZED && row.tears_down() && tracee.has_probed_runtime() {
            return;
        }
        if let (Action::Launch { kernel, .. }, Some(first)) = (action, stack) {
            self.kernels.launched_from(kernel, first, sink);
            // Without `--stacks all` only first launches have a stack, which would make a wrong table of calls by
            // stack.
            stack = stack.filter(|_| tracer.options.stacks == StackPolicy::All);
        }
        if let Some(waited_at) = stack.filter(|_| row.may_hide_a_wait()) {
            sink(Event::WaitStack(waited_at));
            stack = stack.filter(|_| tracer.options.stacks == StackPolicy::All);
        }
        let (stepped, queue) = (call.has(record::Call::STEPPED), slots.queue());
        sink(Event::Call(Call { process, thread, row, start_ns, outcome, nested, stepped, stack, action, queue }));
    }

    /// Takes any record that is neither a call nor a fork, an exec or an exit.
    pub fn other(&mut self, header: Header, bytes: &[u8], roster: &mut Roster, sink: &mut impl Sink) {
        let Roster { tracer, tracees, .. } = roster;
        let Some(tracee) = tracees.get_mut(usize::from(header.process)) else { return };
        match header.kind {
            kind::GAP => self.pace.push(PaceRecord::Gap(record::read(bytes))),
            kind::WAKE => self.pace.push(PaceRecord::Wake(record::read(bytes))),
            kind::WALK => {
                let ns = record::read::<Walk>(bytes).ns.min(LONGEST_WALK_NS) * WALKS_PER_TIMING;
                sink(Event::Walked(tracee.id, ThreadId(header.thread), ns));
            }
            kind::FAULT => self.faults.record(&record::read(bytes), tracee, &mut self.stacks, sink),
            kind::BATCH_ITEM => {
                let call: &record::Call = &record::read(bytes);
                if let Some(row @ api::Row { kind: Kind::Copy(route), .. }) = api::row(call.row) {
                    let elements = self.batches.entry(header.thread).or_default();
                    if call.has(record::Call::FIRST_ITEM) {
                        elements.clear();
                    }
                    elements.push(Slots { row, call }.copy(*route));
                }
            }
            kind::STACK => {
                self.stacks.stack(bytes, &mut Context { tracee, tracer, symbolizer: &mut self.symbolizer, sink })
            }
            kind::STACK_CHUNK => self.stacks.chunk(bytes),
            kind::PYTHON_PIECE | kind::PYTHON_CODE | kind::PYTHON_STACK => tracee.python.record(header, bytes),
            kind::NAME => self.kernels.name_sent(bytes),
            kind::LIBRARY => tracee.library_listed(bytes),
            kind::LOADER_DONE => tracee.loader_done(&record::read(bytes), tracer, sink),
            kind::THREAD_NAME | kind::LABEL | kind::EDGE | kind::WAIT => {
                tracee.introduce(sink);
                if header.kind == kind::THREAD_NAME {
                    self.in_flight.thread_seen(tracee.id, header.thread);
                }
                self.regions.record(header, bytes, &tracer.region_functions, sink);
            }
            kind::THREAD_EXIT => {
                self.regions.thread_exit(header.thread);
                sink(Event::ThreadExit(tracee.id, ThreadId(header.thread)));
            }
            kind::MAIN_THREAD_EXIT => tracee.main_thread_gone(sink),
            _ => {}
        }
    }

    /// Reports the calls that are still open, and the names that have been found.
    pub fn poll(&mut self, Roster { tracer, tracees, .. }: &mut Roster, sink: &mut impl Sink) {
        for tracee in tracees {
            if tracee.is_retired {
                self.faults.forget(tracee.id);
            }
            self.in_flight.poll(&mut self.stacks, Context { tracee, tracer, symbolizer: &mut self.symbolizer, sink });
        }
        self.await_names(Duration::ZERO, sink);
    }

    /// Passes on the symbolizer's answers. Returns how many are still missing after `timeout`.
    pub fn await_names(&mut self, timeout: Duration, sink: &mut impl Sink) -> usize {
        self.symbolizer.collect(timeout, |answer| {
            sink(match answer {
                Answer::Location(id, location) => Event::Location(id, location),
                Answer::Kernel(id, name) => Event::Kernel(id, name),
                Answer::Code(id, code) => Event::KernelCode(id, code),
                Answer::Note(text) => Event::Note(Note { text, missed_calls: false }),
            });
        })
    }
}
