//! Loads the BPF programs and their maps, which all the processes of one run share.

use std::{os::unix::fs::MetadataExt, sync::Arc};

use anyhow::{Context, Result, ensure};
use aya::{
    EbpfLoader,
    maps::{MapData, RingBuf},
};
use aya_log::EbpfLogger;
use gputrace_ebpf::{
    control::Config,
    unwind::{MAX_SENT, RULE_BUCKETS},
};
use rustc_hash::FxHashMap;

use super::{
    Hazard, Kernel, LinkKind, Maps, Optional, Options, ProbePlan, Programs, StackPolicy, TableSize, api, copied,
    functions::RegionFunctions, maps, object::Object, returns::Returns, support, unreachable,
};
use crate::{
    symbols::{Elf, ElfCache, FileId},
    sys::{bpf::Shared, limits, memory},
    target::{self, Process},
};

pub type Ring = RingBuf<MapData>;

pub struct Tracer {
    pub options: Options,
    pub kernel: Kernel,
    pub programs: Programs,
    pub maps: Maps,
    pub returns: Returns,
    /// The names given to `--region`. They must be set before the first call of [`Self::survey`].
    pub region_functions: Vec<String>,
    /// It is false with `--no-tensors`, and must also be set before the first call of [`Self::survey`].
    pub(crate) traces_tensors: bool,
    /// It is true with `--probe-copied-code`.
    pub(crate) probes_copied_code: bool,
    /// It is false with `--no-gaps`.
    pub(crate) wants_gaps: bool,
    /// Whether a process that is added now starts without probes on its frequent calls.
    pub(crate) is_sampled: bool,
    /// Whether other tracers may have return probes on the same files. A process that must have none then gets no probes.
    pub(crate) has_neighbours: bool,
    /// Whether [`Self::sample_page_faults`] has been called.
    pub(crate) samples_page_faults: bool,
    /// The ELF files that are open. Processes that map the same file share one.
    pub(crate) files: ElfCache,
    plans: FxHashMap<FileId, Arc<ProbePlan>>,
    /// The answers of [`Self::moves_itself`].
    moves_text: FxHashMap<(FileId, bool), bool>,
    /// The bits of the work that has been shed.
    shed: u64,
    /// It is present only with `--debug`.
    log: Option<EbpfLogger<&'static dyn log::Log>>,
}

impl Tracer {
    /// Loads the programs. Nothing is probed yet.
    pub fn load(options: Options) -> Result<(Self, Ring)> {
        Self::load_sized(options, TableSize::Full)
    }

    pub(crate) fn load_sized(options: Options, tables: TableSize) -> Result<(Self, Ring)> {
        support::require_support()?;
        target::require_own_proc()?;
        let kernel = Kernel::inspect()?;
        let namespace = std::fs::metadata("/proc/self/ns/pid").context("cannot read /proc/self. Mount /proc")?;
        limits::raise_locked_memory();
        let load = |object| Self::load_into(object, kernel.clone(), namespace.ino(), options, tables);
        let (best, others) = Object::candidates(&kernel)?.split_first().context("there are no programs")?;
        // A verifier may refuse the best programs although the kernel has all that they use.
        let loaded = load(*best).or_else(|error| {
            log::debug!("the {} programs did not load: {error:#}", best.name());
            let is_refusal = matches!(support::os_error(&error), Some(libc::EACCES | libc::EINVAL | libc::E2BIG));
            others.iter().filter(|_| is_refusal).find_map(|object| load(*object).ok()).ok_or(error)
        });
        let loaded = loaded.map_err(support::explain)?;
        support::require_links(loaded.0.programs.link_kind())?;
        Ok(loaded)
    }

    fn load_into(
        object: Object,
        kernel: Kernel,
        pid_namespace: u64,
        options: Options,
        tables: TableSize,
    ) -> Result<(Self, Ring)> {
        let finds_cookies = object == Object::Modern || kernel.layout.legacy.event_list != 0;
        ensure!(
            finds_cookies,
            "the kernel has no attach cookies, and lacks a struct member that gputrace reads instead"
        );
        let size = u64::from(options.buffer_bytes);
        let map_row = |name: &str| api::row_for_symbol(name.as_bytes()).map(|row| row.id.0).context("a row is missing");
        // Half of the buffer is kept for calls, however many new stacks there are.
        let config = Config {
            seed: maps::random_seed(),
            wake_fill: size / 16,
            copy_fill: size / 2,
            pid_namespace,
            min_copy_bytes: options.host_copies.unwrap_or(0),
            metered: options.max_overhead.is_some().into(),
            map_rows: [map_row("sys_mmap")?, map_row("sys_munmap")?, map_row("sys_mremap")?],
            map_stacks: (options.stacks != StackPolicy::None).into(),
            kernel: kernel.layout,
            scheduler: kernel.scheduler.unwrap_or_default(),
            edge_row: map_row(api::REGION_FUNCTION)?.into(),
            rule_mask: (tables.of(RULE_BUCKETS) - 1).into(),
        };
        let debug = log::log_enabled!(log::Level::Debug);
        let ebpf = EbpfLoader::new()
            .btf(None)
            .map_max_entries("EVENTS", options.buffer_bytes)
            .map_max_entries("RULES", tables.of(RULE_BUCKETS))
            .map_max_entries("SENT", tables.of(MAX_SENT))
            .override_global("CONFIG", &Shared(config), true)
            .override_global(aya_log::LEVEL, &if debug { u8::MAX } else { 0 }, true)
            .load(object.bytes())?;
        let mut programs = Programs::load_from(object, ebpf, options.links, options.traces_host())?;
        programs.attach_tracepoints(options.host)?;
        // aya has parsed all of the kernel's types, which takes more memory than a small run does.
        memory::trim_heap();
        let ebpf = programs.ebpf();
        let (maps, ring) = (Maps::take(ebpf, config.seed)?, maps::take(ebpf, "EVENTS")?);
        let log = debug.then(|| EbpfLogger::init(ebpf)).transpose()?;
        let tracer = Self {
            options,
            kernel,
            programs,
            maps,
            region_functions: Vec::new(),
            traces_tensors: true,
            probes_copied_code: false,
            wants_gaps: true,
            is_sampled: false,
            has_neighbours: false,
            samples_page_faults: false,
            files: ElfCache::default(),
            plans: FxHashMap::default(),
            moves_text: FxHashMap::default(),
            returns: Returns::default(),
            shed: 0,
            log,
        };
        Ok((tracer, ring))
    }

    /// Whether gaps are traced. Without the probes on launches or returns, the time between two calls would be no gap.
    pub(crate) fn traces_gaps(&self) -> bool {
        self.wants_gaps && !self.options.no_launches && !self.options.entry_only
    }

    /// Starts sampling page faults. It must be called before any process is probed.
    pub(crate) fn sample_page_faults(&mut self) -> Result<()> {
        self.samples_page_faults = true;
        self.programs.attach_page_faults().context("this kernel cannot sample page faults. Leave out --page-faults")
    }

    /// Returns the probe plan of a file. It is made once, however many processes map the file.
    pub fn survey(&mut self, elf: &Elf) -> Arc<ProbePlan> {
        let make = || {
            let mut plan = ProbePlan::of(elf, &self.options);
            plan.host_sites.retain(|site| self.traces_tensors || !site.row.reports_tensors());
            let traced = plan.sites.iter().chain(&plan.host_sites).map(|site| site.address).collect();
            plan.regions = RegionFunctions::of(elf, &self.region_functions, &traced);
            if self.programs.link_kind() == LinkKind::Perf && !plan.sites.is_empty() {
                let needless = unreachable::among(elf, plan.sites.iter().map(|site| site.address).collect());
                plan.sites.retain(|site| !needless.contains(&site.address));
            }
            Arc::new(plan)
        };
        self.plans.entry(elf.id).or_insert_with(make).clone()
    }

    /// Calls [`copied::moves_itself`], once for each file.
    pub(crate) fn moves_itself(&mut self, elf: &Elf, is_program: bool) -> bool {
        *self.moves_text.entry((elf.id, is_program)).or_insert_with(|| copied::moves_itself(elf, is_program))
    }

    /// The names given to `--region` that no file has had so far.
    pub fn missing_regions(&self) -> impl Iterator<Item = &str> {
        let is_found = |number| self.plans.values().any(|plan| plan.regions.found.contains_key(&number));
        (0..).zip(&self.region_functions).filter(move |(number, _)| !is_found(*number)).map(|(_, name)| name.as_str())
    }

    /// Like [`Hazard::of`], but it also finds a hazard if return probes would harm another process of the run.
    pub fn hazard<'a>(&self, process: &Process, plans: impl Iterator<Item = &'a ProbePlan>) -> Option<Hazard> {
        let neighbour = || (self.returns.are_given_up() && !process.has_exited()).then_some(Hazard::Neighbour);
        Hazard::of(process, plans, &self.kernel).or_else(neighbour)
    }

    /// The hazards of return probes that lie outside a process's own files.
    pub fn hazard_around(&self, process: &Process) -> Option<Hazard> {
        self.hazard(process, std::iter::empty())
    }

    /// Stops recording one kind of optional work, and gives it no new probes. Each process must detach those that it
    /// has.
    pub fn shed(&mut self, part: Optional) {
        match part {
            Optional::HostCopies => {}
            // This comes first, or the allocator's own mappings would be taken for the program's.
            Optional::Heap => self.programs.detach_mappings(),
            Optional::Stacks => self.options.python = false,
        }
        self.shed |= part.bits();
        self.maps.set_shed(self.shed);
    }

    pub fn has_shed(&self, part: Optional) -> bool {
        self.shed & part.bits() != 0
    }

    /// Prints what the programs have logged.
    pub fn flush_log(&mut self) {
        self.log.iter_mut().for_each(EbpfLogger::flush);
    }
}
