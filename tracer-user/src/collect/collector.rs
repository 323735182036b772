//! Turns records into events, and acts on those that call for new probes or rules.

mod children;
mod roster;
mod workers;

use std::{collections::BTreeSet, time::Duration};

use anyhow::Result;
use gputrace_ebpf::{
    plan::slot,
    record::{self, Header, kind},
};
use rustc_hash::FxHashMap;

use self::{children::Children, workers::Workers};
use super::{
    Batch, Budget, Sink,
    actions::Slots,
    detacher::Detacher,
    event::{Action, Call, Copy, Event, HandleCall, NodeCall, NodeWork, Outcome, ThreadId},
    flights::Flights,
    kernels::{Kernels, found, images},
    losses::Losses,
    now_ns,
    reader::Record,
    regions::Regions,
    stacks::{Helpers, Stacks},
    tracee::Tracee,
};
use crate::{
    probes::{
        Links, StackPolicy, Tracer,
        api::{self, Kind},
        holder,
    },
    symbols::{Answer, ElfCache, Namer},
    target::ProcessId,
};

pub struct Collector {
    tracer: Tracer,
    /// By [`ProcessId`].
    tracees: Vec<Tracee>,
    files: ElfCache,
    namer: Namer,
    stacks: Stacks,
    kernels: Kernels,
    regions: Regions,
    flights: Flights,
    /// The elements of batched copies whose call has not come yet, by thread.
    batches: FxHashMap<u32, Vec<Copy>>,
    losses: Losses,
    /// With `--max-overhead`.
    pub budget: Option<Budget>,
    /// When the last poll that has been finished began.
    polled_ns: u64,
    children: Children,
    workers: Workers,
    /// The processes that have forked since breakpoints were last cleared from children.
    forked: BTreeSet<ProcessId>,
    detacher: Detacher,
    /// No further process gets probes.
    stopped: bool,
}

impl Collector {
    pub fn new(tracer: Tracer) -> Result<Self> {
        Ok(Self {
            tracer,
            tracees: Vec::new(),
            files: ElfCache::default(),
            namer: Namer::start()?,
            stacks: Stacks::default(),
            kernels: Kernels::default(),
            regions: Regions::default(),
            flights: Flights::default(),
            batches: FxHashMap::default(),
            losses: Losses::default(),
            budget: None,
            polled_ns: now_ns(),
            children: Children::default(),
            workers: Workers::default(),
            forked: BTreeSet::new(),
            detacher: Detacher::default(),
            stopped: false,
        })
    }

    pub fn batch(&mut self, batch: &Batch, sink: &mut impl Sink) {
        for record @ Record { bytes, call, .. } in batch.records() {
            match call.header.kind {
                kind::CALL => self.call(call, sink),
                kind::CALL_PAIR => record.inner_call().into_iter().chain([call]).for_each(|call| self.call(call, sink)),
                kind::FORK | kind::EXEC | kind::EXIT => self.kin(&record::read(bytes), sink),
                _ => self.other(call.header, bytes, sink),
            }
        }
        self.tend_children(batch.complete_to_ns, sink);
        self.tidy(batch.complete_to_ns);
    }

    pub(crate) fn leave_out_tensors(&mut self) {
        self.tracer.traces_tensors = false;
    }

    pub(crate) fn probe_copied_code(&mut self) {
        self.tracer.probes_copied_code = true;
    }

    pub fn missing_regions(&self) -> impl Iterator<Item = &str> {
        self.tracer.missing_regions()
    }

    pub fn is_moving_a_block(&self, process: ProcessId) -> bool {
        self.tracer.maps.is_moving_a_block(process)
    }

    fn call(&mut self, call: &record::Call, sink: &mut impl Sink) {
        let (Some(tracee), Some(row)) = (self.tracees.get_mut(usize::from(call.header.process)), api::row(call.row))
        else {
            return;
        };
        tracee.introduce(sink);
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
            Kind::Launch if row.layer == api::Layer::OpenCl => {
                tracee.handles.opencl.launch(slots, tracee.process.pid(), &mut self.kernels, sink)
            }
            Kind::OpenClKernel(kind) if !nested => {
                tracee.handles.opencl.follow(kind, slots, &mut self.kernels, sink);
                Action::None
            }
            Kind::Launch => Action::Launch {
                kernel: self.kernels.launched(tracee, call, &mut self.namer, sink),
                shape: slots.shape(),
            },
            Kind::Node(op, params) => {
                node = slots.node(op, params, |handle| {
                    (!self.tracer.options.no_launches)
                        .then(|| self.kernels.of_handle(tracee, handle, call, &mut self.namer, sink))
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
        if let Some(budget) = &mut self.budget {
            budget.see(call.header.thread, outcome, call.has(record::Call::STEPPED));
        }
        let mut stack = self.stacks.of_call(call, sink);
        if let Some(used) = row.handle {
            if let Some(handle) = call.value(used.slot).filter(|handle| *handle != 0) {
                let image =
                    if row.kind == Kind::LoadImage && !nested { images::image_id(tracee, handle, call) } else { None };
                let (process, thread, start_ns) = (tracee.id, ThreadId(call.header.thread), call.start_ns);
                sink(Event::Handle(HandleCall {
                    process,
                    thread,
                    row,
                    start_ns,
                    outcome,
                    nested,
                    stack,
                    handle,
                    image,
                }));
            }
            // The handle ledger has the stack, which would make a table of calls by stack that has only these.
            stack = stack.filter(|_| self.tracer.options.stacks == StackPolicy::All || !row.creates_handle());
        }
        // A graph that is moved into a node is its parent's to destroy, so for the program it is as good as destroyed.
        if let Action::Node(&NodeCall { work: NodeWork::Child { graph: handle, moved: true }, .. }) = action
            && let Some(row) = api::row_for_symbol(b"cuGraphDestroy")
        {
            let (process, thread, start_ns) = (tracee.id, ThreadId(call.header.thread), call.start_ns);
            sink(Event::Handle(HandleCall {
                process,
                thread,
                row,
                start_ns,
                outcome,
                nested,
                stack,
                handle,
                image: None,
            }));
        }
        // These are the runtime's own calls, like the nested ones, and the driver has done nothing for them.
        if call.status == api::DEINITIALIZED && row.tears_down() && tracee.has_probed_runtime() {
            return;
        }
        if let (Action::Launch { kernel, .. }, Some(first)) = (action, stack) {
            self.kernels.launched_from(kernel, first, sink);
            // Otherwise only first launches have one, which would make a wrong table of calls by stack.
            stack = stack.filter(|_| self.tracer.options.stacks == StackPolicy::All);
        }
        sink(Event::Call(Call {
            process: tracee.id,
            thread: ThreadId(call.header.thread),
            row,
            start_ns: call.start_ns,
            outcome,
            nested,
            stepped: call.has(record::Call::STEPPED),
            stack,
            action,
            queue: slots.queue(),
        }));
    }

    fn other(&mut self, header: Header, bytes: &[u8], sink: &mut impl Sink) {
        let Some(tracee) = self.tracees.get_mut(usize::from(header.process)) else { return };
        let (tracer, files) = (&mut self.tracer, &mut self.files);
        match header.kind {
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
                self.stacks.stack(tracee, bytes, &mut Helpers { tracer, files, namer: &mut self.namer, sink })
            }
            kind::STACK_CHUNK => self.stacks.chunk(bytes),
            kind::PYTHON_PIECE | kind::PYTHON_CODE | kind::PYTHON_STACK => tracee.python.record(header, bytes),
            kind::NAME => self.kernels.name_sent(bytes),
            kind::LIBRARY => tracee.library_listed(bytes),
            kind::LOADER_DONE => tracee.loader_done(&record::read(bytes), tracer, files, sink),
            kind::THREAD_NAME | kind::LABEL | kind::EDGE | kind::WAIT => {
                tracee.introduce(sink);
                if header.kind == kind::THREAD_NAME {
                    self.flights.thread_seen(tracee.id, header.thread);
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

    /// Passes on what does not come through the ring buffer: losses, and names.
    pub fn poll(&mut self, sink: &mut impl Sink) {
        let (since_ns, began_ns) = (self.polled_ns, now_ns());
        let notices_lost = self.losses.poll(&self.tracer, &mut |event: Event| {
            if let Event::Lost { process, .. } = event {
                self.tracees.get_mut(usize::from(process.0)).into_iter().for_each(|tracee| tracee.introduce(sink));
            }
            sink(event);
        });
        if notices_lost {
            self.find_children_again(sink);
        }
        self.report_children(false, sink);
        self.detacher.detach(Links::unpark());
        for tracee in self.tracees.iter_mut().filter(|tracee| !tracee.is_retired) {
            tracee.learn_host_pid(&self.tracer, sink);
            if tracee.process.has_exited() {
                tracee.ended(&mut self.tracer);
                continue;
            }
            if notices_lost {
                tracee.resynchronise(since_ns, &mut self.tracer, &mut self.files, sink);
            }
            tracee.follow_debugger(&mut self.tracer, &mut self.files, !self.detacher.is_idle(), sink);
            tracee.check_confinement(&mut self.tracer, sink);
        }
        if let Some(budget) = &mut self.budget {
            budget.enforce(&mut self.tracer, &mut self.tracees, &mut self.detacher, sink);
        }
        let mut helpers = Helpers { tracer: &mut self.tracer, files: &mut self.files, namer: &mut self.namer, sink };
        self.tracees.iter_mut().for_each(|tracee| self.flights.poll(tracee, &mut self.stacks, &mut helpers));
        self.await_names(Duration::ZERO, sink);
        self.tracer.flush_log();
        self.polled_ns = began_ns;
    }

    /// Returns how many names are still being looked up after `patience`.
    pub fn await_names(&mut self, patience: Duration, sink: &mut impl Sink) -> usize {
        self.namer.collect(patience, |answer| {
            sink(match answer {
                Answer::Location(id, location) => Event::Location(id, location),
                Answer::Kernel(id, name) => Event::Kernel(id, name),
                Answer::Code(id, code) => Event::KernelCode(id, code),
                Answer::Note(text) => Event::Note(super::event::Note { text, missed_calls: false }),
            });
        })
    }

    /// Records no new call of the given process, or of any.
    pub fn stop(&mut self, only: Option<ProcessId>) {
        self.stopped |= only.is_none();
        if only.is_none() {
            holder::note_debuggers();
        }
        for tracee in self.tracees.iter_mut().filter(|tracee| only.is_none_or(|only| only == tracee.id)) {
            tracee.stop(&mut self.tracer);
        }
    }

    /// Returns the probes, to be detached when there is time.
    pub fn finish(mut self, sink: &mut impl Sink) -> Links {
        self.report_children(true, sink);
        self.missing_regions().for_each(|name| sink(Event::Note(super::regions::missing(name))));
        let mut links = Links::default();
        self.tracees.iter_mut().for_each(|tracee| links.append(tracee.retire()));
        links
    }
}
