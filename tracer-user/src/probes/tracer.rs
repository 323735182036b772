//! The loaded programs with their maps: what one run attaches to its processes.

use std::{io, os::unix::fs::MetadataExt, sync::Arc};

use anyhow::{Context, Result};
use aya::{
    EbpfLoader,
    maps::{MapData, RingBuf},
};
use aya_log::EbpfLogger;
use gputrace_ebpf::control::Config;
use rustc_hash::FxHashMap;

use super::{
    Hazard, Kernel, LinkPolicy, Maps, Optional, ProbePlan, Programs, SitePolicy, api, copied,
    functions::RegionFunctions, kernel, maps, programs::OBJECT, returns::Returns,
};
use crate::{
    symbols::{Elf, ElfCache, FileId},
    sys::bpf::Shared,
    target,
};

pub const DEFAULT_BUFFER_BYTES: u32 = 16 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum StackPolicy {
    /// Allocations
    #[default]
    Alloc,
    /// Every call
    All,
    /// No call
    None,
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// A power of two, and at least a page.
    pub buffer_bytes: u32,
    pub stacks: StackPolicy,
    /// Stacks have Python frames where there is an interpreter.
    pub python: bool,
    pub entry_only: bool,
    pub layers: super::Layers,
    /// No probes on the functions that launch or name kernels.
    pub no_launches: bool,
    /// Even in a program that can switch stacks or cancel threads.
    pub keep_return_probes: bool,
    /// Optional work is shed to keep each thread under this percentage.
    pub max_overhead: Option<f64>,
    /// Trace the descendants of the chosen processes too.
    pub children: bool,
    /// Trace the heap and anonymous mappings.
    pub host: bool,
    /// Trace `memcpy` and `memmove`, and record those of at least this many bytes.
    pub host_copies: Option<u64>,
    pub sites: SitePolicy,
    pub links: LinkPolicy,
}

impl Options {
    pub fn traces_host(&self) -> bool {
        self.host || self.host_copies.is_some()
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            buffer_bytes: DEFAULT_BUFFER_BYTES,
            stacks: StackPolicy::default(),
            python: true,
            entry_only: false,
            layers: super::Layers::All,
            no_launches: false,
            keep_return_probes: false,
            max_overhead: None,
            children: true,
            host: false,
            host_copies: None,
            sites: SitePolicy::default(),
            links: LinkPolicy::default(),
        }
    }
}

pub type Ring = RingBuf<MapData>;

pub struct Tracer {
    pub options: Options,
    pub kernel: Kernel,
    pub programs: Programs,
    pub maps: Maps,
    pub returns: Returns,
    /// The names given to `--region`. They must be set before any file is surveyed.
    pub region_functions: Vec<String>,
    /// False with `--no-tensors`. It too must be set before any file is surveyed.
    pub(crate) traces_tensors: bool,
    /// True with `--probe-copied-code`.
    pub(crate) probes_copied_code: bool,
    /// The ELF files that are open. Processes that map the same file share one.
    pub(crate) files: ElfCache,
    surveys: FxHashMap<FileId, Arc<ProbePlan>>,
    /// The answers of [`Self::moves_itself`].
    movers: FxHashMap<(FileId, bool), bool>,
    /// The bits of the work that has been shed.
    shed: u64,
    /// Present if debug messages are wanted.
    log: Option<EbpfLogger<&'static dyn log::Log>>,
}

impl Tracer {
    /// Loads the programs. Nothing is probed yet.
    pub fn load(options: Options) -> Result<(Self, Ring)> {
        target::require_tracing_rights()?;
        target::require_own_proc()?;
        let kernel = Kernel::inspect()?;
        let namespace = std::fs::metadata("/proc/self/ns/pid").context("cannot read /proc/self. Mount /proc")?;
        Self::load_into(kernel, namespace.ino(), options).map_err(explain)
    }

    fn load_into(kernel: Kernel, pid_namespace: u64, options: Options) -> Result<(Self, Ring)> {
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
        };
        let debug = log::log_enabled!(log::Level::Debug);
        let ebpf = EbpfLoader::new()
            .btf(None)
            .map_max_entries("EVENTS", options.buffer_bytes)
            .override_global("CONFIG", &Shared(config), true)
            .override_global(aya_log::LEVEL, &if debug { u8::MAX } else { 0 }, true)
            .load(OBJECT)?;
        let mut programs = Programs::load(ebpf, options.links, options.traces_host())?;
        programs.attach_tracepoints(options.host)?;
        let ebpf = programs.ebpf();
        let (maps, ring) = (Maps::take(ebpf, config.seed)?, maps::take(ebpf, "EVENTS")?);
        let log = debug.then(|| EbpfLogger::init(ebpf)).transpose()?;
        Ok((
            Self {
                options,
                kernel,
                programs,
                maps,
                region_functions: Vec::new(),
                traces_tensors: true,
                probes_copied_code: false,
                files: ElfCache::default(),
                surveys: FxHashMap::default(),
                movers: FxHashMap::default(),
                returns: Returns::default(),
                shed: 0,
                log,
            },
            ring,
        ))
    }

    /// Each file is surveyed once, however many processes map it.
    pub fn survey(&mut self, elf: &Elf) -> Arc<ProbePlan> {
        let survey = || {
            let mut survey = ProbePlan::of(elf, &self.options);
            survey.host_sites.retain(|site| self.traces_tensors || !site.row.reports_tensors());
            Arc::new(ProbePlan { regions: RegionFunctions::of(elf, &self.region_functions, &survey), ..survey })
        };
        self.surveys.entry(elf.id).or_insert_with(survey).clone()
    }

    /// [`copied::moves_itself`], worked out once for each file.
    pub(crate) fn moves_itself(&mut self, elf: &Elf, is_program: bool) -> bool {
        *self.movers.entry((elf.id, is_program)).or_insert_with(|| copied::moves_itself(elf, is_program))
    }

    /// The names given to `--region` that no file has had so far.
    pub fn missing_regions(&self) -> impl Iterator<Item = &str> {
        let is_found = |number| self.surveys.values().any(|survey| survey.regions.found.contains_key(&number));
        (0..).zip(&self.region_functions).filter(move |(number, _)| !is_found(*number)).map(|(_, name)| name.as_str())
    }

    /// [`Hazard::of`], and the hazard that its return probes would be to the other processes of the run.
    pub fn hazard<'a>(
        &self,
        process: &target::Process,
        surveys: impl Iterator<Item = &'a ProbePlan>,
    ) -> Option<Hazard> {
        let neighbour = || (self.returns.are_given_up() && !process.has_exited()).then_some(Hazard::Neighbour);
        Hazard::of(process, surveys, &self.kernel).or_else(neighbour)
    }

    /// The hazards of return probes that lie outside a process's own files.
    pub fn hazard_around(&self, process: &target::Process) -> Option<Hazard> {
        self.hazard(process, std::iter::empty())
    }

    /// Stops recording a part of the work, and gives it no new probes. Those that it has are each process's to detach.
    pub fn shed(&mut self, part: Optional) {
        match part {
            Optional::HostCopies => {}
            // First, or the allocator's own mappings would be taken for the program's.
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

/// Puts the likely cause and its fix before a failure to load.
fn explain(error: anyhow::Error) -> anyhow::Error {
    let code = error.chain().find_map(|cause| cause.downcast_ref::<io::Error>()?.raw_os_error());
    error.context(match code {
        Some(libc::EPERM) => {
            "the kernel does not let this process use BPF, as happens in a container or under lockdown. \
                              Run gputrace on the host with sudo, or start the container with --privileged"
                .to_owned()
        }
        Some(libc::ENOMEM) => "there is no memory for the BPF maps. Give a smaller --buffer".to_owned(),
        _ => format!(
            "Linux {} does not take gputrace's BPF programs. They need Linux 6.1 or later with BPF and uprobes \
             (CONFIG_BPF_EVENTS, CONFIG_UPROBE_EVENTS); if this is one, report what --debug prints",
            kernel::release()
        ),
    })
}
