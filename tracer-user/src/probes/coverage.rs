//! Attaches the probes of one process, file by file, and keeps their links.

use std::{ops::Range, sync::Arc};

use anyhow::Result;
use gputrace_ebpf::{
    control::{Cookie, ProcessControl},
    plan::family,
};
use rustc_hash::FxHashMap;

use super::{
    Hazard, Layers, Links, Optional, ProbePlan, Program, Site, StackPolicy, Tracer, Window,
    api::{Destination, HandleKind, HandleOp, Kind, Layer, libc::HELPER_STACK},
    programs::Point,
    returns::Revocable,
};
use crate::{
    symbols::{Elf, FileId},
    target::{Pid, ProcessId},
};

pub struct Coverage {
    id: ProcessId,
    pid: Pid,
    hazard: Option<Hazard>,
    /// The files that have probes. Holding each keeps its inode number from being reused.
    files: FxHashMap<FileId, Arc<Elf>>,
    /// Each set of links is paired with the optional work that it serves, if `--max-overhead` can drop it.
    links: Vec<(Option<Optional>, Links)>,
    returns: Vec<Revocable>,
    /// The probes on frequent calls, in the order in which each window attaches them.
    frequent: Vec<Frequent>,
    pub(crate) window: Window,
    /// Whether the helper of `--preload` stands in for the probes on the heap.
    spares_heap: bool,
    /// Every address that has a probe, by file.
    points: Vec<(Arc<Elf>, Vec<Point>)>,
}

struct Frequent {
    elf: Arc<Elf>,
    program: Program,
    part: Option<Optional>,
    points: Vec<Point>,
}

impl Coverage {
    pub fn new(id: ProcessId, pid: Pid) -> Self {
        Self {
            id,
            pid,
            hazard: None,
            files: FxHashMap::default(),
            links: Vec::new(),
            returns: Vec::new(),
            frequent: Vec::new(),
            window: Window::opened(),
            spares_heap: false,
            points: Vec::new(),
        }
    }

    pub fn has_hazard(&self) -> bool {
        self.hazard.is_some()
    }

    pub fn is_entry_only(&self, tracer: &Tracer) -> bool {
        tracer.options.entry_only || self.hazard.is_some()
    }

    /// Switches the process to entry probes for good. It returns all its links, so each file must be covered again.
    pub fn avoid(&mut self, hazard: Hazard) -> Links {
        self.hazard = Some(hazard);
        self.take_links()
    }

    pub(crate) fn has_probes(&self) -> bool {
        !self.points.is_empty()
    }

    pub(crate) fn probed_files(&self) -> impl Iterator<Item = &Elf> {
        self.points.iter().map(|(elf, _)| &**elf)
    }

    pub fn covers(&self, elf: &Elf) -> bool {
        self.files.contains_key(&elf.id)
    }

    /// Marks a file as covered without probing it.
    pub fn pass_over(&mut self, elf: &Arc<Elf>) {
        self.files.insert(elf.id, elf.clone());
    }

    /// Probes a file, unless that has been tried or it has nothing to probe.
    pub fn cover(&mut self, tracer: &mut Tracer, elf: &Arc<Elf>, plan: &ProbePlan) -> Result<()> {
        if !plan.needs_probes() || self.files.insert(elf.id, elf.clone()).is_some() {
            return Ok(());
        }
        let mut sites: Vec<_> = self.probed(tracer, plan).collect();
        // In a file that is probed while the process runs, no allocation may be seen before its free can be.
        sites.sort_by_key(|site| site.row.releases().is_none());
        let entries: Vec<Point> = sites.iter().filter_map(|site| self.point(tracer, site)).collect();
        let returns = entries.iter().filter(|(_, cookie)| !cookie.has(Cookie::ENTRY_ONLY | Cookie::BY_EXITS));
        let returns: Vec<Point> = returns.copied().collect();
        let by_exits = entries.iter().filter(|(_, cookie)| cookie.has(Cookie::BY_EXITS));
        let has_exits: Vec<_> = by_exits.map(|(_, cookie)| Optional::of_probe(*cookie)).collect();
        let exit = |row: u16| Cookie::call(self.id.0, row, Cookie::BY_EXITS | Cookie::FREQUENT);
        let exits = plan.exits.iter().map(|(at, row)| (*at, exit(row.0)));
        let exits: Vec<Point> = exits.filter(|(_, cookie)| has_exits.contains(&Optional::of_probe(*cookie))).collect();
        let jumps = plan.long_jumps.iter().filter(|_| !self.is_entry_only(tracer));
        let jumps: Vec<Point> = jumps.map(|address| (*address, Cookie::call(self.id.0, 0, 0))).collect();
        let hook = plan.loader.map(|hook| (hook.address, Cookie::loader(self.id.0, hook.to_r_debug)));
        let mut links = Vec::new();
        // A return without its entry is ignored, but an entry without its return would look abandoned.
        for (program, points) in [
            (Program::Loader, hook.as_slice()),
            (Program::Jump, &jumps),
            (Program::Return, &returns),
            (Program::Exit, &exits),
            (Program::Entry, &entries),
        ] {
            for part in [None, Some(Optional::Heap), Some(Optional::HostCopies)] {
                let points = points.iter().filter(|(_, cookie)| Optional::of_probe(*cookie) == part);
                // The loader's cookie has other contents.
                let (points, always): (Vec<Point>, _) =
                    points.copied().partition(|(_, cookie)| program != Program::Loader && cookie.has(Cookie::FREQUENT));
                links.push((program, part, tracer.programs.attach(program, elf, self.pid, &always)?));
                if !points.is_empty() {
                    let frequent = Frequent { elf: elf.clone(), program, part, points };
                    self.attach_frequent(tracer, &frequent)?;
                    self.frequent.push(frequent);
                }
            }
        }
        for (program, part, links) in links {
            match (program, part) {
                (Program::Return, None) => self.returns.push(tracer.returns.keep(links)),
                _ => self.links.push((part, links)),
            }
        }
        let edges = plan.regions.points(self.id);
        self.links.push((None, tracer.programs.attach(Program::RegionEdge, elf, self.pid, &edges)?));
        self.points.push((elf.clone(), [entries, exits, jumps, edges].concat()));
        Ok(())
    }

    /// Attaches some probes on frequent calls, unless the process is between windows.
    fn attach_frequent(&self, tracer: &mut Tracer, Frequent { elf, program, part, points }: &Frequent) -> Result<()> {
        if self.spares_heap && *part == Some(Optional::Heap) {
            return Ok(());
        }
        self.window.add(*part, || {
            let links = tracer.programs.attach(*program, elf, self.pid, points)?;
            let is_revocable = matches!((program, part), (Program::Return, None));
            Ok(if is_revocable { tracer.returns.keep(links) } else { Revocable::unlisted(links) })
        })
    }

    /// Attaches the probes on frequent calls again. The last window must have been closed.
    pub(crate) fn open_window(&self, tracer: &mut Tracer) -> Result<()> {
        self.window.reopen();
        self.frequent.iter().try_for_each(|frequent| self.attach_frequent(tracer, frequent))
    }

    /// Returns the probes on the heap, and sets no more until [`Self::probe_heap_again`].
    pub(crate) fn spare_heap(&mut self) -> Links {
        self.spares_heap = true;
        self.window.take(|part| part == Some(Optional::Heap))
    }

    pub(crate) fn probe_heap_again(&mut self, tracer: &mut Tracer) -> Result<()> {
        let were_spared = std::mem::take(&mut self.spares_heap);
        let mut spared = self.frequent.iter().filter(|it| were_spared && it.part == Some(Optional::Heap));
        spared.try_for_each(|frequent| self.attach_frequent(tracer, frequent))
    }

    /// Removes the probes that serve one kind of optional work, and returns their links.
    pub fn shed(&mut self, part: Optional) -> Links {
        for (_, points) in &mut self.points {
            points.retain(|(_, cookie)| Optional::of_probe(*cookie) != Some(part));
        }
        self.frequent.retain(|frequent| frequent.part != Some(part));
        let always = self.links.extract_if(.., |(of, _)| *of == Some(part)).map(|(_, links)| links);
        always.chain([self.window.take(|of| of == Some(part))]).collect()
    }

    /// Attaches an empty program to every probed address. Dropping the result removes the breakpoints that unprobed
    /// children have inherited, because whenever a probe is detached, the kernel clears its address in every process
    /// that no probe is for. See `register_for_each_vma` in
    /// <https://github.com/gregkh/linux/blob/v6.12.122/kernel/events/uprobes.c>.
    pub fn decoys(&self, tracer: &mut Tracer) -> Links {
        let mut links = Links::default();
        for (elf, points) in &self.points {
            // The end of each window does the same for its own.
            let always = points.iter().filter(|(_, cookie)| !(tracer.is_sampled && cookie.has(Cookie::FREQUENT)));
            let points: Vec<_> = always.copied().collect();
            links.append(tracer.programs.attach(Program::EmptyEntry, elf, self.pid, &points).unwrap_or_default());
        }
        links
    }

    /// The sites of a file that get a probe.
    pub fn probed<'a>(&self, tracer: &Tracer, plan: &'a ProbePlan) -> impl Iterator<Item = &'a Site> + use<'a> {
        // Without return probes, a jump from a forwarder cannot be told from a second call.
        let entry_only = self.is_entry_only(tracer);
        // Heap blocks cannot be tracked without them either, nor can nested NVTX calls be recognised.
        let is_useless = move |site: &Site| {
            entry_only
                && (site.row.is_forwarder() || site.row.plan.family & (family::HEAP | family::NEW | family::NVTX) != 0)
        };
        let shed = Optional::ALL.map(|part| tracer.has_shed(part).then_some(part));
        let is_shed = move |site: &Site| Optional::of_row(site.row).is_some_and(|part| shed.contains(&Some(part)));
        let no_launches = tracer.options.no_launches;
        plan.sites
            .iter()
            .chain(&plan.host_sites)
            .filter(move |site| site.probe_address().is_some() && !is_useless(site) && !is_shed(site))
            .filter(move |site| !(no_launches && site.row.serves_launches()))
    }

    fn point(&self, tracer: &mut Tracer, site: &Site) -> Option<Point> {
        let row = site.row;
        let is_paced = tracer.traces_gaps() && !self.is_entry_only(tracer) && row.plan.family == family::CUDA;
        let stack = match tracer.options.stacks {
            StackPolicy::Alloc | StackPolicy::All if row.reports_tensors() || row.symbol == HELPER_STACK => true,
            StackPolicy::Alloc => row.allocates() || (row.creates_handle() && !self.is_entry_only(tracer)),
            StackPolicy::All => !row.is_internal() && row.kind != Kind::HeapFree,
            StackPolicy::None => false,
        };
        let first_stack = tracer.options.stacks == StackPolicy::Alloc
            && (row.kind, row.destination) == (Kind::Launch, Some(Destination::Stream));
        let entry_only = self.is_entry_only(tracer) || !row.needs_return();
        // The return address is needed to name a kernel, to recognise a nested call, or to unwind through an open call,
        // whose return address on the stack is the kernel's trampoline.
        let looks_inside = tracer.options.traces_host() || tracer.samples_page_faults;
        let caller = match (row.layer, entry_only) {
            (Layer::Host, true) => false,
            (_, true) => true,
            (Layer::Nccl, false) => true,
            (layer, false) => looks_inside || (layer, row.kind) == (Layer::Runtime, Kind::Launch),
        };
        // PyTorch creates events all the time. With host probes, the caller is needed to see past the trampoline.
        let is_common =
            row.reports_tensors() || (row.kind == Kind::Handle(HandleKind::Event, HandleOp::Create) && !looks_inside);
        let flags = [
            (Cookie::ENTRY_ONLY, entry_only),
            (Cookie::BY_EXITS, row.is_followed_by_exits() && !entry_only),
            (Cookie::STEPPED, site.is_stepped()),
            (Cookie::STACK, stack),
            (Cookie::HELPER, row.kind == Kind::HeapHelper),
            (Cookie::WAIT_STACK, tracer.options.stacks == StackPolicy::Alloc && is_paced && row.may_hide_a_wait()),
            (Cookie::FREQUENT, row.is_frequent()),
            (
                Cookie::MAY_BE_INSIDE,
                row.is_frequent() && row.layer == Layer::Driver && tracer.options.layers == Layers::All,
            ),
            (Cookie::FIRST_STACK, first_stack),
            // A training step allocates hundreds of tensors, each under a hundred native frames that name no line.
            (Cookie::PYTHON_ALONE, is_common && tracer.options.stacks == StackPolicy::Alloc),
            (Cookie::CALLER, caller),
            (Cookie::PACED, is_paced && !entry_only),
            (Cookie::FEEDS, row.queues_work() || row.synchronises()),
            (Cookie::WAITS, row.synchronises() && tracer.kernel.scheduler.is_some()),
        ];
        let flags = flags.iter().filter(|(_, set)| *set).map(|(flag, _)| flag).sum();
        Some((site.probe_address()?, Cookie::call(self.id.0, row.id.0, flags)))
    }

    /// Lets the probes record. `cuda_code` is where CUDA's own code lies in memory.
    pub fn switch_on(&self, tracer: &mut Tracer, cuda_code: &[Range<u64>]) -> Result<()> {
        let mut control = ProcessControl { live: 1, ..ProcessControl::default() };
        control.cuda_code.iter_mut().zip(cuda_code).for_each(|(to, range)| *to = [range.start, range.end]);
        tracer.maps.control(self.id, control)
    }

    /// Stops the probes recording new calls. Calls that are open still record their return.
    pub fn switch_off(&self, tracer: &mut Tracer) {
        // If this fails the probes record on, until they are detached.
        let _ = tracer.maps.control(self.id, ProcessControl::default());
    }

    /// Returns all its links, and forgets which files had probes.
    pub fn take_links(&mut self) -> Links {
        (self.files, self.points, self.frequent) = Default::default();
        let returns = self.returns.drain(..).map(|returns| returns.take());
        self.links.drain(..).map(|(_, links)| links).chain(returns).chain([self.window.take(|_| true)]).collect()
    }
}
