//! Routes each event to the topics' folds, and gathers their results into a [`Delta`] when an interval ends.

mod dumps;
mod graphs;
mod marks;
mod pace;
mod sampling;
mod shed;
mod tensors;

use rustc_hash::FxHashMap;

use super::{
    Delta, Interval, LaunchKey, Launches, LiveBlock, Meta, ProcessState, Quality, Run, ScanSummary, Snapshot, Tables,
    Verdict, collections::grow_to, process::Applied,
};
use crate::{
    collect::event::{Action, Call, Event, Mapped, Note, Outcome, Remap},
    probes::api::{Direction, GraphOp, Kind, Layer, Space},
    samplers::{GpuEvent, ProcEvent},
    symbols::Cut,
    target::ProcessId,
    topics::{
        calls::fold::{Calls, Size, failure},
        copies::fold::Copies,
        devices::fold::Sampled,
        failures::fold::{OpenIncidents, is_out_of_memory},
        gpu_timing::fold::GpuFold,
        kernels::fold::OpenLaunches,
        memory::fold::{Sites, driver_stacks::DriverStacks, snapshot},
        regions::fold::Tasks,
    },
};

/// The most notes that are kept. One more says that there were others.
const MAX_NOTES: usize = 200;

pub struct Fold {
    /// The run's time 0 on the events' clock.
    origin_ns: u64,
    meta: Meta,
    meta_changed: bool,
    tables: Tables,
    interval: Interval,
    calls: Calls,
    copies: Copies,
    /// The copies that graphs replay. They are kept apart, since no window stands for more of them.
    replayed_copies: Copies,
    incidents: OpenIncidents,
    /// A call has run out of memory, and no cache was there to recover from that.
    pub(crate) ran_out_of_memory: bool,
    launches: OpenLaunches,
    /// Why each stack was truncated, indexed by stack id.
    truncations: Vec<Option<Cut>>,
    driver_stacks: DriverStacks,
    processes: FxHashMap<ProcessId, ProcessState>,
    sites: Sites,
    tasks: Tasks,
    marks: marks::Marks,
    dumped: dumps::Dumped,
    pace: pace::Pace,
    sampling: sampling::Sampling,
    sampled: Sampled,
    gpu_timing: Option<Box<GpuFold>>,
    remember_frees: bool,
    sees_driver: bool,
    has_reserved: bool,
    has_exited_blocks: bool,
    /// Events were lost in an interval that has ended.
    lost_events: bool,
}

impl Fold {
    pub fn new(run: Run, origin_ns: u64) -> Self {
        Self {
            origin_ns,
            calls: Calls::new(&run),
            meta: Meta { run, ..Meta::default() },
            meta_changed: true,
            tables: Tables::default(),
            interval: Interval::default(),
            copies: Copies::default(),
            replayed_copies: Copies::default(),
            incidents: OpenIncidents::default(),
            ran_out_of_memory: false,
            launches: OpenLaunches::default(),
            truncations: Vec::new(),
            driver_stacks: Default::default(),
            processes: FxHashMap::default(),
            sites: Sites::default(),
            tasks: Tasks::default(),
            marks: marks::Marks::default(),
            dumped: dumps::Dumped::default(),
            pace: pace::Pace::default(),
            sampling: sampling::Sampling::default(),
            sampled: Sampled::default(),
            gpu_timing: None,
            remember_frees: false,
            sees_driver: true,
            has_reserved: false,
            has_exited_blocks: false,
            lost_events: false,
        }
    }

    /// Folds one event. It is inlined, so that a call is folded where the collector built it.
    #[inline(always)]
    pub fn event(&mut self, event: Event) {
        match &event {
            Event::Call(call) => self.call(call),
            _ => self.rare_event(event),
        }
    }

    fn rare_event(&mut self, event: Event) {
        match event {
            Event::Call(call) => self.call(&call),
            Event::Handle(call) => {
                if let Some(state) = self.processes.get_mut(&call.process) {
                    state.handle_ledger.apply(&call, state.devices.current(call.thread));
                }
            }
            Event::WaitStack(stack) => self.pace.wait_stack = Some(stack),
            Event::Walked(_, thread, ns) => self.calls.costs.walked(thread, ns),
            Event::PageFault(fault) => self.page_fault(&fault),
            Event::Task(event) => {
                self.pace.task(&event);
                self.calls.charge_edge(&event);
                self.tasks.event(event);
            }
            Event::InFlight(process, in_flight) => self.tasks.in_flight(process, in_flight),
            Event::Lost { process, row, nested, calls } => {
                self.interval.quality.lost_events += calls.count;
                self.calls.count_lost(process, row, nested, &calls);
                self.tasks.lose(process, row, &calls);
                self.pace.lose(process, row);
                if let Some(state) = self.processes.get_mut(&process) {
                    state.lose(row, nested, calls.last_ns, &mut self.sites);
                }
            }
            Event::LostUnknown { count, until_ns } => {
                self.interval.quality.lost_events += count;
                self.processes.keys().for_each(|process| self.pace.lose_unknown(*process));
                self.processes.values_mut().for_each(|state| state.lose_unknown(until_ns, &mut self.sites));
            }
            Event::Stack(id, stack) => {
                *grow_to(&mut self.truncations, id.0 as usize) = stack.cut;
                self.sites.work.stack(id, &stack);
                self.driver_stacks.stack(id, &stack);
                self.tables.stacks.insert(id, stack);
            }
            Event::Location(id, location) => {
                self.sites.work.location(id, &location);
                self.driver_stacks.location(id, &location);
                self.tables.locations.insert(id, location);
            }
            Event::Kernel(id, name) => drop(self.tables.kernels.insert(id, name)),
            Event::KernelCode(id, code) => self.learn_of_kernel(id, |facts| facts.code = Some(code)),
            Event::KernelStack(id, stack) => self.learn_of_kernel(id, |facts| facts.stack = Some(stack)),
            Event::ThreadExit(process, thread) => {
                self.tasks.thread_exit(thread);
                if let Some(state) = self.processes.get_mut(&process) {
                    state.thread_exit(thread);
                }
            }
            Event::Process(id, process) => {
                self.calls.costs.describe(id, process.pytorch.is_some());
                let state = self.processes.entry(id).or_insert_with(|| ProcessState::new(&process));
                state.knows_every_block &= !process.entry_only && self.sees_driver;
                if self.sampling.has(id) {
                    state.sample_until(u64::MAX);
                }
                if self.meta.run.no_launches || !self.sees_driver {
                    state.backlog.miss_launches();
                }
                if self.remember_frees {
                    state.freed.get_or_insert_default();
                }
                self.meta_mut().processes.insert(id, process);
            }
            Event::Exec(process) => {
                self.tasks.exec(process);
                self.pace.communicators.end(process);
                if let Some(state) = self.processes.get_mut(&process) {
                    state.exec(&mut self.sites);
                }
            }
            Event::Exit(process) if self.processes.contains_key(&process) => {
                self.shut_down(process);
                self.sites.exit(process);
                self.pace.communicators.end(process);
                self.processes.get_mut(&process).into_iter().for_each(|state| state.handle_ledger.exit());
                self.gpu_timing.iter_mut().for_each(|gpu| gpu.exit(process));
            }
            Event::Exit(_) => {}
            Event::Shed(mut shed) => {
                self.processes.values_mut().for_each(|state| shed::apply(shed.what, state, &mut self.sites));
                shed.at_ns = shed.at_ns.saturating_sub(self.origin_ns);
                self.meta_mut().shed.push(shed);
                self.note(shed::note(&shed));
            }
            Event::Children(children) => self.meta_mut().children = children,
            Event::Note(note) => self.note(note),
        }
    }

    pub fn gpu(&mut self, event: GpuEvent) {
        match event {
            GpuEvent::Devices(gpus) => {
                self.sampled.devices(&gpus);
                let meta = self.meta_mut();
                (meta.gpus, meta.nvml_absent) = (gpus, None);
            }
            GpuEvent::Absent(reason) => self.meta_mut().nvml_absent = Some(reason),
            GpuEvent::Stalled(text) => self.note(Note { text, missed_calls: false }),
            GpuEvent::Sample(sample) => {
                if self.meta.nvml_absent.is_some() && !sample.values.is_empty() {
                    self.meta_mut().nvml_absent = None;
                }
                self.sampled.gpu(sample, &mut self.interval);
            }
        }
    }

    pub fn proc(&mut self, event: ProcEvent) {
        self.sampled.proc(event, &mut self.interval);
    }

    /// Remembers calls from now on, so that CUPTI's records can be joined to them.
    pub fn time_gpu(&mut self) {
        self.gpu_timing = Some(Box::default());
        self.meta_mut().run.gpu_timing = true;
    }

    pub fn gpu_timing(&mut self, process: ProcessId, timing: crate::samplers::cupti::Timing) {
        if let Some(note) = self.gpu_timing.as_mut().and_then(|gpu| gpu.timing(process, timing, &mut self.tables)) {
            self.note(note);
        }
    }

    /// Returns the latest process to have had this PID.
    pub fn process_of(&self, pid: crate::target::Pid) -> Option<ProcessId> {
        self.meta.probed_processes().rev().find(|(_, process)| process.pid == pid).map(|(id, _)| *id)
    }

    /// Remembers the addresses of freed heap blocks for a scan, in processes that are added from now on.
    pub fn remember_frees(&mut self) {
        self.remember_frees = true;
    }

    /// Notes that the driver has no probes, so that memory can be pinned unseen.
    pub fn miss_driver(&mut self) {
        self.sees_driver = false;
    }

    /// Returns whether calls may have been missed, so that a snapshot may lack blocks.
    pub fn may_have_missed_calls(&self) -> bool {
        self.lost_events
            || self.interval.quality.lost_events != 0
            || self.meta.notes.iter().any(|note| note.missed_calls)
    }

    pub fn snapshot(&self, process: ProcessId) -> Snapshot {
        let Some(state) = self.processes.get(&process) else { return Snapshot::default() };
        Snapshot::of(state, &self.sites, &self.driver_stacks)
    }

    /// Replaces the verdicts of any earlier scan, unless this one failed. `at_ns` is on the events' clock.
    pub fn scanned(&mut self, mut summary: ScanSummary, verdicts: impl Iterator<Item = (LiveBlock, Verdict)>) {
        if let Some(state) = self.processes.get_mut(&summary.process).filter(|_| summary.failure.is_none()) {
            self.sites.forget_indirect(summary.process);
            snapshot::classify(state, &mut self.sites, verdicts);
        }
        summary.at_ns = summary.at_ns.saturating_sub(self.origin_ns);
        self.meta_mut().scans.insert(summary.process, summary);
    }

    /// Ends the interval at `now_ns`, on the events' clock.
    pub fn tick(&mut self, now_ns: u64) -> Delta {
        self.close(now_ns, now_ns)
    }

    /// Ends the run, for the reason given.
    pub fn finish(mut self, now_ns: u64, ending: String) -> Delta {
        self.meta_mut().run.ending = Some(ending);
        self.sites.is_ending = true;
        let mut delta = self.close(now_ns, u64::MAX);
        delta.tables.sites = self.sites.into_changed();
        delta
    }

    fn close(&mut self, now_ns: u64, settle_ns: u64) -> Delta {
        let end_ns = now_ns.saturating_sub(self.origin_ns).max(self.interval.start_ns);
        let mut interval = std::mem::replace(&mut self.interval, Interval { start_ns: end_ns, ..Interval::default() });
        interval.end_ns = end_ns;
        self.lost_events |= interval.quality.lost_events != 0;
        self.note_exited_blocks();
        self.close_tensors(&mut interval);
        self.copies.close(&mut interval);
        self.incidents.close(&mut interval);
        self.launches.close(&mut interval);
        for (id, state) in &mut self.processes {
            state.settle(settle_ns, now_ns, &mut self.sites, &mut interval.quality);
            state.handle_ledger.close(*id, &mut interval);
            interval.holdings.extend(state.changed_holdings().map(|holdings| (*id, holdings)));
        }
        self.sampled.close(self.origin_ns, now_ns, &self.meta, &self.sites, &mut interval);
        let mut tables = std::mem::take(&mut self.tables);
        self.tasks.close(self.origin_ns, &mut interval, &mut tables.regions);
        let calls = self.calls.close(&mut interval, &mut tables);
        self.close_sampling(now_ns, &mut interval);
        self.replayed_copies.close(&mut interval);
        self.sites.checkpoint(self.origin_ns, &mut interval, &mut tables);
        self.dumped.close(&interval, self.sampling.may_work(), &mut tables);
        self.close_pace(now_ns, settle_ns == u64::MAX, &mut interval);
        let gpu = self.gpu_timing.as_mut().map(|gpu| gpu.close(self.origin_ns, now_ns, settle_ns == u64::MAX));
        let gpu_spans;
        (interval.gpu_timing, gpu_spans) = gpu.unwrap_or_default();
        let meta = std::mem::take(&mut self.meta_changed).then(|| self.meta.clone());
        Delta { meta, tables, intervals: vec![interval], calls, gpu_spans }
    }

    fn note_exited_blocks(&mut self) {
        if !self.has_exited_blocks && Space::ALL.into_iter().any(|space| self.sites.outlives_its_peak(space)) {
            self.has_exited_blocks = true;
            let text = "Live bytes include what processes had not freed when they exited. Peaks and charts do not.";
            self.note(Note { text: text.into(), missed_calls: false });
        }
    }

    fn meta_mut(&mut self) -> &mut Meta {
        self.meta_changed = true;
        &mut self.meta
    }

    fn note(&mut self, note: Note) {
        let notes = &mut self.meta_mut().notes;
        if notes.len() < MAX_NOTES {
            if !notes.contains(&note) {
                notes.push(note);
            }
        } else {
            let missed_calls = note.missed_calls || notes.drain(MAX_NOTES..).any(|overflow| overflow.missed_calls);
            notes.truncate(MAX_NOTES);
            notes.push(Note { text: "There were more notes than are kept.".into(), missed_calls });
        }
    }

    fn call(&mut self, call: &Call) {
        if call.nested || !self.pace.is_on || matches!(call.row.layer, Layer::Host | Layer::Nccl) {
            self.pace.large_blocks.iter_mut().for_each(|blocks| blocks.call(call));
            return self.count_call(call);
        }
        let own_ns = if matches!(call.action, Action::Launch { .. }) { 0 } else { self.calls.own_ns(call) };
        self.copies.latest = None;
        self.count_call(call);
        self.pace.call(call, own_ns, self.copies.latest.unwrap_or(Direction::Unknown));
    }

    fn count_call(&mut self, call: &Call) {
        self.sampled.call(call, &self.meta, &self.sites, &mut self.interval);
        self.calls.region = self.tasks.call(call);
        self.sites.regions.enter(self.calls.region);
        if call.row.reports_tensors() {
            return self.tensor(call);
        }
        if matches!(call.row.kind, Kind::Launch | Kind::Copy(_) | Kind::Graph(GraphOp::Launch)) {
            self.sites.work.queued(call.process, call.start_ns);
        }
        if let Some(gpu) = self.gpu_timing.as_mut().filter(|_| !call.nested) {
            gpu.call(call);
        }
        if self.graph_call(call) {
            return;
        }
        let Some(state) = self.processes.get_mut(&call.process) else { return };
        let quality = &mut self.interval.quality;
        let own_ns =
            if matches!(call.action, Action::None | Action::Launch { .. }) { 0 } else { self.calls.own_ns(call) };
        let repeated = state.apply(call, own_ns, &mut self.sites, quality) == Applied::Repeat;
        if call.nested {
            return self.calls.count(call, None, self.origin_ns);
        }
        if repeated {
            return self.calls.count(&Call { nested: true, ..*call }, None, self.origin_ns);
        }
        match failure(call) {
            Some(status) => {
                let is_cached = self.meta.processes.get(&call.process).is_some_and(|it| it.pytorch.is_some());
                self.ran_out_of_memory |= is_out_of_memory(call, status) && !is_cached;
                self.incidents.failed(call, status, self.origin_ns, state, &self.sites);
            }
            None => state.backlog.call(call, &state.devices),
        }
        quality.abandoned_calls += u64::from(call.outcome == Outcome::Abandoned);
        count_short_stack(call, &self.truncations, quality);
        let size = match call.action {
            Action::Alloc(alloc) => Some(alloc.bytes.into()),
            Action::Fill { bytes } => Some(bytes.into()),
            Action::Heap { bytes, .. } if call.row.allocates() => Some(bytes.into()),
            Action::Copy { copies, whole } => {
                let size = self.copies.count(call, copies, own_ns, state, &self.sites);
                Some(Size { whole: whole && size.whole, ..size })
            }
            Action::Map(Remap { what: Mapped::Reserved, .. }) => {
                if !std::mem::replace(&mut self.has_reserved, true) {
                    let text = "Mappings that were made with PROT_NONE, such as thread stacks and reserved address space, \
                                are not counted, even if mprotect made them usable later.";
                    self.note(Note { text: text.into(), missed_calls: false });
                }
                None
            }
            Action::Nccl(arguments) => {
                if let Kind::Nccl(op) = call.row.kind {
                    self.pace.communicators.call(call, op, &arguments);
                }
                call.row.has_size().then(|| arguments.bytes().into())
            }
            Action::Launch { kernel, shape } => {
                let key = LaunchKey { process: call.process, kernel, shape, stream: call.queue.stream() };
                let failed = failure(call).is_some();
                let launch = Launches { count: (!failed).into(), failed: failed.into(), replayed: 0 };
                self.launches.count(key, launch, &mut self.interval.quality);
                None
            }
            _ => None,
        };
        self.calls.count(call, size, self.origin_ns);
    }
}

#[inline]
fn count_short_stack(call: &Call, truncations: &[Option<Cut>], quality: &mut Quality) {
    if let Some(cut) = call.stack.and_then(|stack| *truncations.get(stack.0 as usize)?) {
        *quality.short_stacks.entry(cut).or_default() += 1;
    }
}

#[cfg(test)]
mod tests;
