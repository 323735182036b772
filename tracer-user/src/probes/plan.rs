//! Reads a file's symbols, and plans its probes: which functions get one, and on which instructions.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use super::{
    Hazard, Kernel, Options, Site,
    api::{self, Kind, Layer, Row, RowId, pytorch},
    exits,
    functions::RegionFunctions,
    sites,
};
use crate::{
    symbols::{self, Elf, Symbol},
    target::Process,
};

/// The prefixes of the internal functions of a statically linked CUDA runtime.
const RUNTIME_INTERNALS: [&[u8]; 2] = [b"libcudart_static_", b"__cudart"];

/// The most functions that are probed in one file. It is several times the number of rows in the API table.
const MAX_SITES: usize = 4096;
const LONG_JUMPS: [&[u8]; 4] = [b"longjmp\0", b"_longjmp\0", b"siglongjmp\0", b"__longjmp_chk\0"];

/// The function that a dynamic loader calls whenever its list of libraries changes.
#[derive(Clone, Copy, Debug)]
pub struct LoaderHook {
    pub address: u64,
    /// The distance from the function to `_r_debug`, or 0 if the file has none.
    pub to_r_debug: i32,
}

#[derive(Debug, Default)]
pub struct ProbePlan {
    /// The sites of CUDA and OpenCL functions.
    pub sites: Vec<Site>,
    /// The sites of NVTX and of PyTorch's allocator, and of heap and copy functions if those are traced.
    pub host_sites: Vec<Site>,
    /// The `ret` instructions of the functions that get no return probe, each with a row that it ends.
    pub exits: BTreeMap<u64, RowId>,
    /// The C library's forms of `longjmp`.
    pub long_jumps: BTreeSet<u64>,
    /// Functions that are wanted, and cannot be probed.
    pub uncovered: BTreeSet<&'static str>,
    /// The addresses of CUDA's own code: all of a shared library, or the span of a static runtime.
    pub cuda_code: Option<Range<u64>>,
    pub loader: Option<LoaderHook>,
    pub(crate) is_libc: bool,
    /// Why a process that maps this file should have no return probes.
    pub hazard: Option<Hazard>,
    pub regions: RegionFunctions,
    /// Whether PyTorch's CUDA allocator reports its blocks to the function that is probed. It is `None` for any file
    /// but the allocator's.
    pub(crate) reports_tensors: Option<bool>,
}

impl ProbePlan {
    pub fn of(elf: &Elf, options: &Options) -> Self {
        let mut plan = Self::default();
        let mut found = BTreeMap::<u64, Site>::new();
        let (mut hook, mut is_libc) = (None, false);
        let soname = elf.soname();
        let mangled: Vec<_> = api::prefixes().filter(|prefix| prefix.starts_with(b"_Z")).collect();
        // Reading a name misses the cache, and large libraries have a million symbols, nearly all of them C++.
        let functions = elf.symbols().filter(|symbol| symbol.is_function() || symbol.is_resolver());
        let is_wanted = |it: &Symbol| {
            options.host || !it.name_starts_with(b"_Z") || mangled.iter().any(|prefix| it.name_starts_with(prefix))
        };
        for symbol in functions.filter(is_wanted) {
            let row = traced_row(&symbol, options).filter(|row| row.library.is_probed_in(soname));
            match row {
                Some(row) if found.len() >= MAX_SITES => drop(plan.uncovered.insert(row.name)),
                Some(row) if symbol.is_function() => {
                    add(&mut found, elf, row, &symbol, symbol.address(), symbol.size())
                }
                Some(row) => {
                    let implementations = exits::implementations(elf, symbol.address());
                    plan.uncovered.extend(implementations.is_empty().then_some(row.name));
                    for function in implementations.iter().filter_map(|start| symbols::function_at(elf, *start)) {
                        add(&mut found, elf, row, &symbol, function.start, function.end - function.start);
                    }
                }
                None if symbol.name_starts_with(b"_dl_debug_state\0") => hook = Some(symbol.address()),
                None if symbol.is_function() && LONG_JUMPS.iter().any(|name| symbol.name_starts_with(name)) => {
                    plan.long_jumps.extend(elf.file_offset(symbol.address()).map(|_| symbol.address()))
                }
                None => is_libc |= symbol.name_starts_with(b"__libc_start_main\0"),
            }
            let is_internal = || RUNTIME_INTERNALS.iter().any(|name| symbol.name_starts_with(name));
            if symbol.is_function()
                && row.map_or_else(is_internal, |row| !matches!(row.layer, Layer::Host | Layer::Nccl))
            {
                let (start, end) = (symbol.address(), symbol.address().saturating_add(symbol.size()));
                plan.cuda_code =
                    Some(plan.cuda_code.map_or(start..end, |span| span.start.min(start)..span.end.max(end)));
            }
        }
        // In other files, `new` and `delete` just call `malloc` and `free`. glibc's loader has a `malloc` for itself
        // alone, and the helper of `--preload` passes its calls on.
        let is_allocator = found.values().any(|site| site.row.kind == Kind::HeapAlloc) && (is_libc || hook.is_none());
        let is_allocator = is_allocator && found.values().all(|site| site.row.kind != Kind::HeapHelper);
        plan.is_libc = is_libc;
        found.retain(|_, site| match site.row.kind {
            Kind::HeapAlloc | Kind::HeapFree | Kind::New => is_allocator,
            Kind::HostCopy => is_libc,
            _ => true,
        });
        if !is_libc || plan.long_jumps.len() > MAX_SITES {
            plan.long_jumps.clear();
        }
        plan.follow_exits(elf, &mut found);

        let mut found: Vec<Site> = found.into_values().collect();
        sites::place(elf, &mut found, options.sites);
        let is_refused = |site: &mut Site| site.probe_address().is_some_and(|at| !sites::can_probe(elf, at));
        plan.uncovered.extend(found.extract_if(.., is_refused).map(|site| site.row.name));
        (plan.host_sites, plan.sites) = found.into_iter().partition(|site| site.row.layer == Layer::Host);
        if elf.soname().is_some_and(|name| name.starts_with(b"libcuda")) {
            plan.cuda_code = plan.cuda_code.and(elf.code_range());
        }
        let r_debug = || elf.symbols().find(|symbol| symbol.name_starts_with(b"_r_debug\0"));
        let distance = |address: u64| i32::try_from(r_debug()?.address().wrapping_sub(address) as i64).ok();
        plan.loader = hook.map(|address| LoaderHook { address, to_r_debug: distance(address).unwrap_or(0) });
        plan.hazard = Hazard::of_file(elf, !plan.sites.is_empty(), options);
        let reports_tensors = || elf.imports().any(|name| name == pytorch::USAGE.as_bytes());
        plan.reports_tensors = elf.file_name().starts_with(pytorch::ALLOCATOR_FILE).then(reports_tensors);
        elf.release_pages();
        plan
    }

    pub fn has_sites(&self) -> bool {
        !self.sites.is_empty() || !self.host_sites.is_empty() || !self.regions.is_empty()
    }

    /// Whether the file gets any probe, even if only on the loader's hook or on `longjmp`.
    pub(crate) fn needs_probes(&self) -> bool {
        self.has_sites() || self.loader.is_some() || !self.long_jumps.is_empty() || self.regions.needs_probes()
    }

    pub fn is_allocator(&self) -> bool {
        self.host_sites.iter().any(|site| site.row.kind == Kind::HeapAlloc)
    }

    fn follow_exits(&mut self, elf: &Elf, found: &mut BTreeMap<u64, Site>) {
        let probed = found.values().filter(|site| site.row.kind == Kind::HeapAlloc).map(|site| site.address).collect();
        found.retain(|address, site| {
            if !site.row.is_followed_by_exits() {
                return true;
            }
            let (exits, are_all) = exits::exits(elf, *address, &probed);
            // The computed jumps of a copy stay within it.
            let exits = (are_all || (site.row.kind == Kind::HostCopy && !exits.is_empty())).then_some(exits);
            self.uncovered.extend(exits.is_none().then_some(site.row.name));
            exits.map(|exits| self.exits.extend(exits.into_iter().map(|exit| (exit, site.row.id)))).is_some()
        });
    }
}

impl Hazard {
    /// Finds a reason to give a process no return probes. `plans` are those of the files that it maps, or at least of
    /// those that a hazard [may be in](Self::may_be_in).
    pub fn of<'a>(process: &Process, mut plans: impl Iterator<Item = &'a ProbePlan>, kernel: &Kernel) -> Option<Self> {
        plans.find_map(|plan| plan.hazard).or_else(|| Self::of_confinement(process, kernel))
    }
}

fn traced_row(symbol: &Symbol, options: &Options) -> Option<&'static Row> {
    if !(options.traces_host() || api::prefixes().any(|prefix| symbol.name_starts_with(prefix))) {
        return None;
    }
    api::row_for_symbol(symbol.short_name()).filter(|row| match (row.layer, row.kind) {
        (_, Kind::Map) => false,
        _ if row.is_preloaded => false,
        (layer, _) if !options.layers.includes(layer) => false,
        (_, Kind::Region(op)) => op != api::RegionOp::Function,
        (_, Kind::HostCopy) => options.host_copies.is_some(),
        // CPython has a private mimalloc, whose blocks it also frees by other means.
        (_, Kind::HeapAlloc | Kind::HeapFree | Kind::New) => {
            options.host && (symbol.exported || !symbol.name_starts_with(b"mi_"))
        }
        _ => symbol.exported || row.library.linkage == api::Linkage::Any,
    })
}

/// Adds a site, or another name for one. Symbols that share an address share a site.
fn add(found: &mut BTreeMap<u64, Site>, elf: &Elf, row: &'static Row, symbol: &Symbol, address: u64, size: u64) {
    if elf.file_offset(address).is_none() {
        return;
    }
    let site = found.entry(address).or_insert_with(|| Site::new(row, address, size));
    let name = String::from_utf8_lossy(symbol.name()).into_owned();
    if !site.symbols.contains(&name) {
        site.symbols.push(name);
    }
    // If any of the names is an `operator new`, the site may throw. Otherwise the first row in the table describes it.
    site.row = std::cmp::min_by_key(site.row, row, |row| (row.kind != Kind::New, row.is_forwarder(), row.id));
}

#[cfg(test)]
mod tests {
    use std::{fs, process::Command};

    use super::*;

    fn plan(flags: &[&str]) -> ProbePlan {
        let dir = tempfile::tempdir().unwrap();
        let function =
            |name, code| format!(".globl {name}; .type {name}, @function; {name}: {code}; .size {name}, .-{name}\n");
        let refused = if cfg!(target_arch = "aarch64") { "ldxr x0, [x0]; ret" } else { "lock incl (%rdi); ret" };
        let source = function("cudaFree", "nop; ret") + &function("cudaMalloc", refused);
        fs::write(dir.path().join("a.s"), source).unwrap();
        let built = Command::new("cc").args(["-shared", "-nostdlib", "a.s"]).args(flags).current_dir(&dir).output();
        assert!(built.unwrap().status.success());
        let elf = Elf::open(fs::File::open(dir.path().join("a.out")).unwrap(), "a.out").unwrap();
        ProbePlan::of(&elf, &Options::default())
    }

    #[test]
    fn what_the_kernel_would_not_probe_is_named() {
        let plain = plan(&[]);
        assert_eq!((plain.sites.len(), plain.uncovered), (1, ["cudaMalloc"].into()));
        let writable = plan(&["-Wl,--omagic"]);
        assert_eq!((writable.sites.len(), writable.uncovered), (0, ["cudaFree", "cudaMalloc"].into()));
    }
}
