//! Gives a process's files their probes, and says where that came late or failed.

use std::{io, path::Path, sync::Arc};

use anyhow::Result;

use super::Tracee;
use crate::{
    collect::{
        Notes, Sink, ahead,
        detacher::detach_now,
        event::{LateLibrary, Library, PyTorch, TensorTracing},
        now_ns, regions,
    },
    probes::{
        Hazard, Links, ProbePlan, Tracer,
        api::{LIBRARIES, Layer},
    },
    symbols::{Elf, Module},
    text,
};

const MAX_LATE_LIBRARIES: usize = 64;

impl Tracee {
    /// Probes whatever has been mapped since `since_ns`.
    pub(super) fn follow(&mut self, tracer: &mut Tracer, since_ns: u64, sink: &mut impl Sink) {
        if let Err(error) = self.cover_mapped(tracer, Some(since_ns), sink).and_then(|()| self.publish(tracer, sink)) {
            self.note_failure(&error, sink);
        }
    }

    /// Gives up return probes if the process has confined itself, as with seccomp. It can do so at any time, so each
    /// poll calls this.
    pub fn check_confinement(&mut self, tracer: &mut Tracer, sink: &mut impl Sink) {
        if !self.coverage.is_entry_only(tracer) && tracer.hazard_around(&self.process).is_some() {
            self.follow(tracer, now_ns(), sink);
        }
    }

    pub(super) fn cover_mapped(
        &mut self,
        tracer: &mut Tracer,
        since_ns: Option<u64>,
        sink: &mut impl Sink,
    ) -> Result<()> {
        let files: Vec<_> = self.space.modules().map(|module| module.elf.clone()).collect();
        self.look_for_debugger(sink);
        self.avoid_hazards(&files, tracer);
        // A large library takes tens of milliseconds to search for probe sites, and no other should wait for that.
        let mut by_urgency: Vec<_> = files.iter().collect();
        by_urgency.sort_by_key(|elf| (!elf.file_name().starts_with("libcuda"), elf.data().len()));
        let mut outcome = Ok(());
        for elf in by_urgency {
            outcome = outcome.and(self.cover_file(elf, tracer, since_ns, sink));
        }
        self.has_traced_code = files.iter().any(|elf| tracer.survey(elf).has_sites());
        files.iter().for_each(|elf| self.list_file(elf, tracer, sink));
        if let Some(elf) = self.heap_helper.as_ref().and_then(|_| self.other_allocator(tracer)) {
            sink.note_missed(format!(
                "The allocator in {} was loaded late, and is traced only without --preload.",
                elf.path
            ));
        }
        if self.description.pytorch.as_ref().is_none_or(|known| known.tensors == TensorTracing::Unsupported) {
            self.description.pytorch = PyTorch::find(files.iter().map(Arc::as_ref), &self.process, tracer);
        }
        let wants_python = tracer.options.python && !self.stopped && !self.has_postponed_probes();
        if wants_python && !self.interpreter_may_be_copied(&files, tracer, sink) {
            self.python.follow(self.id, &self.process, &self.space, tracer, sink);
        }
        outcome
    }

    fn avoid_hazards(&mut self, files: &[Arc<Elf>], tracer: &mut Tracer) {
        if self.coverage.is_entry_only(tracer) {
            return;
        }
        let plans: Vec<_> = files.iter().filter(|elf| Hazard::may_be_in(elf)).map(|elf| tracer.survey(elf)).collect();
        if let Some(hazard) = tracer.hazard(&self.process, plans.iter().map(Arc::as_ref)) {
            detach_now(self.coverage.avoid(hazard));
            self.hazard_note = Some(format!("PID {} has no return probes: {}.", self.process.pid(), hazard.reason()));
        }
    }

    fn cover_file(
        &mut self,
        elf: &Arc<Elf>,
        tracer: &mut Tracer,
        since_ns: Option<u64>,
        sink: &mut impl Sink,
    ) -> Result<()> {
        let plan = tracer.survey(elf);
        if self.coverage.has_hazard() && tracer.has_neighbours && plan.has_sites() {
            if !std::mem::replace(&mut self.is_spared, true) {
                self.introduce(sink);
                self.note_hazard(sink);
                sink.note_missed(format!(
                    "PID {} has no probes, since the return probes of other jobs would act at them. Its calls are not \
                     seen. To see them, trace it while attach --all is not running.",
                    self.process.pid()
                ));
            }
            return Ok(());
        }
        if self.coverage.has_hazard() && !plan.sites.is_empty() && !tracer.returns.are_given_up() {
            self.note_hazard(sink);
            detach_now(tracer.returns.give_up());
        }
        if self.coverage.covers(elf) || !plan.needs_probes() {
            return Ok(());
        }
        if !self.stopped && (self.postpones_probes(sink) || self.may_be_copied(elf, tracer, sink)) {
            return Ok(());
        }
        if !self.stopped && !plan.sites.is_empty() && self.awaits_foreign_returns(elf, tracer, sink) {
            return Ok(());
        }
        let over = self.stopped || self.process.has_exited();
        if !over {
            self.attach_to(elf, &plan, tracer)?;
        }
        if let Some(since_ns) = since_ns.filter(|_| plan.has_sites()) {
            self.coverage.pass_over(elf);
            self.note_late(elf, (!over).then(|| now_ns() - since_ns), sink);
            // From now on, calls that come from this file count as nested.
            self.switch_on(tracer)?;
        }
        Ok(())
    }

    /// Attaches a file's probes. It is no failure if the process has exited.
    fn attach_to(&mut self, elf: &Arc<Elf>, plan: &ProbePlan, tracer: &mut Tracer) -> Result<()> {
        match self.coverage.cover(tracer, elf, plan) {
            Err(error) if !self.process.has_exited() => {
                Err(error.context(format!("cannot probe {} in PID {}", elf.path, self.process.pid())))
            }
            _ => Ok(()),
        }
    }

    /// Attaches the probes on frequent calls, unless they are there. Returns false if that must wait.
    pub fn open_window(&mut self, tracer: &mut Tracer, sink: &mut impl Sink) -> bool {
        if self.coverage.window.is_open() {
            return true;
        }
        // A process that has confined itself since the last poll must get no return probes.
        self.check_confinement(tracer, sink);
        let pid = self.process.pid();
        if self.stopped || self.process.has_exited() {
            return false;
        }
        if self.look_for_debugger(sink) || Links::are_parked(Some(pid)) {
            sink.note_missed(format!(
                "No window could be opened in PID {pid} while a debugger or another ptracer was attached. Its frequent calls \
                 in that time are not seen, and their estimate rests on one window."
            ));
            return false;
        }
        if let Err(error) = self.coverage.open_window(tracer) {
            self.note_failure(&error.context(format!("cannot probe the frequent calls of PID {pid}")), sink);
        }
        true
    }

    /// Gives the heap back to the probes, since the process has exec'd a program that may have no helper.
    pub fn probe_heap_again(&mut self, tracer: &mut Tracer, sink: &mut impl Sink) {
        if !self.stopped
            && let Err(error) = self.coverage.probe_heap_again(tracer)
        {
            self.note_failure(&error.context(format!("cannot probe the heap of PID {}", self.process.pid())), sink);
        }
    }

    /// Returns a mapped file that has an allocator and is not the C library.
    pub fn other_allocator(&self, tracer: &mut Tracer) -> Option<&Elf> {
        let mut files = self.space.modules().map(|module| &*module.elf);
        files.find(|elf| Some(tracer.survey(elf)).is_some_and(|plan| plan.is_allocator() && !plan.is_libc))
    }

    /// Adds a file to the description, and says which of its functions have no probes.
    fn list_file(&mut self, elf: &Elf, tracer: &mut Tracer, sink: &mut impl Sink) {
        if self.copied_code.has(elf) || self.is_spared {
            return;
        }
        let plan = tracer.survey(elf);
        for layer in LIBRARIES.iter().map(|library| library.layer).filter(|layer| *layer != Layer::Host) {
            let sites: Vec<_> = self.coverage.probed(tracer, &plan).filter(|site| site.row.layer == layer).collect();
            let known = |other: &Library| (&*other.path, other.layer) == (&*elf.path, layer);
            if !sites.is_empty() && !self.description.libraries.iter().any(known) {
                let stepped = sites.iter().filter(|site| site.is_stepped()).count() as u32;
                let library = Library { path: elf.path.to_string(), layer, probes: sites.len() as u32, stepped };
                self.description.libraries.push(library);
            }
        }
        if plan.is_allocator() && !self.description.allocators.iter().any(|path| **path == *elf.path) {
            self.description.allocators.push(elf.path.to_string());
        }
        regions::note_unprobed(elf, &plan, tracer, self.coverage.is_entry_only(tracer), sink);
        for function in &plan.uncovered {
            sink.note_missed(format!(
                "{function} of {} is not covered, since its code cannot be followed or probed. What goes through it \
                 alone is not seen.",
                elf.path
            ));
        }
    }

    /// Probes the libraries that it is likely to load. Returns those that had no probes before.
    pub(super) fn cover_ahead(&mut self, tracer: &mut Tracer, sink: &mut impl Sink) -> Result<Vec<Arc<Elf>>> {
        let mut expected = if self.stopped || (self.coverage.has_hazard() && tracer.has_neighbours) {
            Vec::new()
        } else {
            ahead::expected(&self.process, &self.space, &mut tracer.files)
        };
        expected.retain(|elf| !self.coverage.covers(elf) && !self.copied_code.forbids_probing_ahead(elf));
        expected.retain(|elf| tracer.survey(elf).has_sites());
        if !expected.is_empty() && self.postpones_probes(sink) {
            return Ok(Vec::new());
        }
        expected.retain(|elf| !self.awaits_foreign_returns(elf, tracer, sink));
        for elf in &expected {
            self.attach_to(elf, &tracer.survey(elf), tracer)?;
        }
        Ok(expected)
    }

    /// Sends the process's description to the model, and its state to the BPF programs.
    pub(super) fn publish(&mut self, tracer: &mut Tracer, sink: &mut impl Sink) -> Result<()> {
        self.description.entry_only = self.coverage.is_entry_only(tracer);
        self.describe(sink);
        self.switch_on(tracer)
    }

    pub(super) fn switch_on(&mut self, tracer: &mut Tracer) -> Result<()> {
        // Probes are attached by PID. If the process has not exited by now, none of them went to a new process with its
        // PID.
        if self.process.has_exited() {
            self.ended(tracer);
        }
        if self.stopped {
            return Ok(());
        }
        // A call is nested only if it comes from a file whose own calls are seen.
        let code = |module: &Module| {
            let plan = Some(tracer.survey(&module.elf)).filter(|plan| !plan.sites.is_empty())?;
            Some(module.in_memory(plan.cuda_code.as_ref()?))
        };
        let covered = self.space.modules().filter(|module| self.coverage.covers(&module.elf));
        let cuda_code: Vec<_> = covered.filter_map(code).collect();
        self.coverage.switch_on(tracer, &cuda_code)
    }

    pub(super) fn note_late(&mut self, elf: &Elf, blind_ns: Option<u64>, sink: &mut impl Sink) {
        let blind = blind_ns.map_or("never probed".into(), |ns| format!("probed {} later", text::duration(ns)));
        sink.note_missed(format!(
            "PID {} loaded {} and was {blind}. Calls to it until then were not seen, except as the calls that they \
             made to a library that had its probes.",
            self.process.pid(),
            elf.path
        ));
        if self.description.late_libraries.len() < MAX_LATE_LIBRARIES {
            self.description.late_libraries.push(LateLibrary { path: elf.path.to_string(), blind_ns });
        }
    }

    /// Reports traced code in shared, anonymous or hugetlbfs memory. The kernel accepts a probe on it, but sets no
    /// breakpoint there. See `valid_vma` in <https://github.com/torvalds/linux/blob/v6.12/kernel/events/uprobes.c>.
    pub(super) fn note_unprobeable(&self, tracer: &mut Tracer, sink: &mut impl Sink) {
        let code = self.process.unprobeable_code();
        for module in self.space.modules() {
            let plan = tracer.survey(&module.elf);
            let regions = plan.regions.points(self.id).into_iter().map(|(address, _)| address);
            let sites = self.coverage.probed(tracer, &plan).map(|site| site.address);
            let mut addresses = sites.chain(regions).map(|address| address.wrapping_add(module.bias));
            if addresses.any(|address| code.iter().any(|range| range.contains(&address))) {
                sink.note_missed(format!(
                    "PID {} runs code of {} from shared, anonymous or hugetlbfs memory, where the kernel sets no \
                     probes. Calls to it are not seen.",
                    self.process.pid(),
                    module.elf.path
                ));
            }
        }
    }

    pub(super) fn note_unusable(&self, path: &Path, error: &io::Error, sink: &mut impl Sink) {
        sink.note_missed(format!(
            "PID {} mapped {}, which cannot be read: {error}. Stacks end there, and any CUDA functions in it have no probes.",
            self.process.pid(),
            path.display()
        ));
    }

    pub(super) fn note_failure(&self, error: &anyhow::Error, sink: &mut impl Sink) {
        if !self.process.has_exited() {
            sink.note_missed(format!("Calls are being missed: {error:#}."));
        }
    }
}
