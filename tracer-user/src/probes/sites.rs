//! Finds what there is to probe in a file, and where each probe goes.

use std::{collections::BTreeMap, ops::Range};

use super::{
    api::{self, Layer, Row},
    x86::{self, Obstacle},
};
use crate::symbols::{self, Elf, Symbol};

/// What the internal functions of a static CUDA runtime are called.
const RUNTIME_INTERNALS: [&[u8]; 2] = [b"libcudart_static_", b"__cudart"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum SitePolicy {
    /// The first instruction that the kernel emulates, where that is safe
    #[default]
    Emulated,
    /// The first instruction of each function: several times slower
    Symbol,
}

#[derive(Clone, Debug)]
pub struct Site {
    pub row: &'static Row,
    /// Every name in the table that the address has.
    pub symbols: Vec<String>,
    /// Of the function.
    pub address: u64,
    pub size: u64,
    pub placement: Placement,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// This many bytes into the function.
    Emulated(u64),
    /// On the function's first instruction.
    Stepped(Obstacle),
    /// The function only jumps to another that has a probe.
    Forwarded,
}

impl Site {
    pub fn probe_address(&self) -> Option<u64> {
        match self.placement {
            Placement::Emulated(offset) => Some(self.address + offset),
            Placement::Stepped(_) => Some(self.address),
            Placement::Forwarded => None,
        }
    }

    pub fn is_stepped(&self) -> bool {
        matches!(self.placement, Placement::Stepped(_))
    }
}

/// The function that a dynamic loader calls whenever its list of libraries changes.
#[derive(Clone, Copy, Debug)]
pub struct LoaderHook {
    pub address: u64,
    /// The distance from it to `_r_debug`, or 0.
    pub to_r_debug: i32,
}

#[derive(Debug, Default)]
pub struct Survey {
    pub sites: Vec<Site>,
    /// The addresses of CUDA's own code: all of a shared library, or the span of a static runtime.
    pub cuda_code: Option<Range<u64>>,
    pub loader: Option<LoaderHook>,
    pub has_go: bool,
}

impl Survey {
    pub fn of(elf: &Elf, policy: SitePolicy) -> Self {
        let mut sites = BTreeMap::<u64, Site>::new();
        let (mut hook, mut r_debug, mut span) = (None, None, None::<Range<u64>>);
        for symbol in elf.symbols() {
            let traced = traced_row(&symbol).filter(|_| elf.file_offset(symbol.address()).is_some());
            if let Some(row) = traced {
                let (address, size, placement) = (symbol.address(), symbol.size(), Placement::Forwarded);
                let site = sites.entry(address).or_insert(Site { row, symbols: Vec::new(), address, size, placement });
                let name = String::from_utf8_lossy(symbol.name()).into_owned();
                if !site.symbols.contains(&name) {
                    site.symbols.push(name);
                }
                // Of two names for one function, the public one describes it.
                if site.row.is_forwarder() {
                    site.row = row;
                }
            } else if symbol.name_starts_with(b"_dl_debug_state\0") {
                hook = Some(symbol.address());
            } else if symbol.name_starts_with(b"_r_debug\0") {
                r_debug = Some(symbol.address());
            }
            if traced.is_some()
                || (symbol.is_function() && RUNTIME_INTERNALS.iter().any(|name| symbol.name_starts_with(name)))
            {
                let (start, end) = (symbol.address(), symbol.address().saturating_add(symbol.size()));
                span = Some(span.map_or(start..end, |span| span.start.min(start)..span.end.max(end)));
            }
        }
        let mut sites: Vec<Site> = sites.into_values().collect();
        place(elf, &mut sites, policy);
        let distance = |address: u64| i32::try_from(r_debug?.wrapping_sub(address) as i64).ok();
        let is_cuda_library = elf.soname().is_some_and(|name| name.starts_with(b"libcuda"));
        let survey = Self {
            cuda_code: span.and_then(|span| if is_cuda_library { elf.code_range() } else { Some(span) }),
            sites,
            loader: hook.map(|address| LoaderHook { address, to_r_debug: distance(address).unwrap_or(0) }),
            has_go: [".go.buildinfo", ".note.go.buildid", ".gopclntab"].iter().any(|name| elf.section(name).is_some()),
        };
        elf.release_pages();
        survey
    }
}

fn traced_row(symbol: &Symbol) -> Option<&'static Row> {
    if !symbol.is_function() || !api::SYMBOL_PREFIXES.iter().any(|prefix| symbol.name_starts_with(prefix)) {
        return None;
    }
    // The driver is never linked statically. A private function with one of its names is a stub that calls it.
    api::row_for_symbol(symbol.name()).filter(|row| row.layer == Layer::Runtime || symbol.exported)
}

fn place(elf: &Elf, sites: &mut [Site], policy: SitePolicy) {
    let functions: Vec<_> = sites
        .iter()
        .map(|site| (site.address..site.address.saturating_add(site.size), site.row.words_needed()))
        .collect();
    let names: BTreeMap<u64, &str> = sites.iter().map(|site| (site.address, site.row.name)).collect();
    for (site, offset) in sites.iter_mut().zip(choose_offsets(elf, &functions)) {
        let target = elf.bytes_at(site.address).and_then(|code| x86::forwards_to(code, site.address));
        site.placement = match offset {
            _ if site.row.is_forwarder()
                && target
                    .is_some_and(|target| target != site.address && names.get(&target) == Some(&site.row.name)) =>
            {
                Placement::Forwarded
            }
            Ok(1..) if policy == SitePolicy::Symbol => Placement::Stepped(Obstacle::NotWanted),
            Ok(offset) => Placement::Emulated(offset),
            Err(obstacle) => Placement::Stepped(obstacle),
        };
    }
}

/// For each function, how far into it the first valid emulated instruction lies.
///
/// The functions must be in order and apart. Each comes with a bit per argument word that its probe reads.
pub fn choose_offsets(elf: &Elf, functions: &[(Range<u64>, u16)]) -> Vec<Result<u64, Obstacle>> {
    let code_of = |range: &Range<u64>| {
        let code = elf.bytes_at(range.start).unwrap_or_default();
        &code[..code.len().min(range.end.saturating_sub(range.start) as usize)]
    };
    let mut offsets = Vec::new();
    // The bytes that a moved probe has stepped over, with its own instruction's first: nothing else may enter there.
    let (mut skipped, mut owners) = (Vec::<Range<u64>>::new(), Vec::new());
    for (range, words) in functions {
        let offset = x86::first_emulated(code_of(range), *words).map(|offset| offset as u64);
        if let Ok(offset @ 1..) = offset {
            if skipped.last().is_some_and(|last| last.end > range.start) {
                offsets.push(Err(Obstacle::JumpedInto));
                continue;
            }
            skipped.push(range.start + 1..range.start + offset + 1);
            owners.push(offsets.len());
        }
        offsets.push(offset);
    }
    if skipped.is_empty() {
        return offsets;
    }
    let mut refuse = |index: usize| offsets[owners[index]] = Err(Obstacle::JumpedInto);
    for (address, code) in elf.code() {
        x86::possible_branches(code, address, &skipped, |from, index| {
            let function = symbols::function_at(elf, from);
            if function.is_none_or(|function| x86::branches_into(code_of(&function), function.start, &skipped[index])) {
                refuse(index);
            }
        });
    }
    for symbol in elf.symbols().filter(Symbol::is_function) {
        let index = skipped.partition_point(|range| range.end <= symbol.address());
        if skipped.get(index).is_some_and(|range| range.contains(&symbol.address())) {
            refuse(index);
        }
    }
    offsets
}
