//! Decides where in each function its probe goes.

use std::{collections::BTreeMap, ops::Range};

use super::api::Row;
use crate::{
    arch::{Decode, Native, Obstacle},
    symbols::{self, Elf, Symbol},
};

/// The most code that is decoded to rule out jumps into prologues. After that, a probe in doubt stays on its function's
/// first instruction.
const MAX_DECODED_BYTES: u64 = 256 << 20;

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
    /// The address of the function in its file.
    pub address: u64,
    pub size: u64,
    pub placement: Placement,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// The probe is on an emulated instruction, this many bytes into the function.
    Emulated(u64),
    /// The probe is on the function's first instruction, which the kernel single-steps.
    Stepped(Obstacle),
    /// The function only jumps to another that has a probe.
    Forwarded,
}

impl Site {
    /// Makes a site that has no probe until [`place`] gives it one.
    pub(super) fn new(row: &'static Row, address: u64, size: u64) -> Self {
        Self { row, symbols: Vec::new(), address, size, placement: Placement::Forwarded }
    }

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

/// Whether a probe would work. The kernel puts no breakpoint in a writable mapping, and does not say so. See
/// `valid_vma` in <https://github.com/gregkh/linux/blob/v6.12.122/kernel/events/uprobes.c>.
pub(super) fn can_probe(elf: &Elf, address: u64) -> bool {
    !elf.is_writable(address) && elf.bytes_at(address).is_some_and(Native::takes_a_probe)
}

/// Decides each site's placement. They must be in order of address.
pub fn place(elf: &Elf, sites: &mut [Site], policy: SitePolicy) {
    let functions: Vec<_> = sites
        .iter()
        .map(|site| (site.address..site.address.saturating_add(site.size), site.row.words_needed()))
        .collect();
    let names: BTreeMap<u64, &str> = sites.iter().map(|site| (site.address, site.row.name)).collect();
    for (site, offset) in sites.iter_mut().zip(choose_offsets(elf, &functions)) {
        let target = elf.bytes_at(site.address).and_then(|code| Native::forwards_to(code, site.address));
        let is_namesake = |target: u64| target != site.address && names.get(&target) == Some(&site.row.name);
        site.placement = match offset {
            _ if site.row.is_forwarder() && target.is_some_and(is_namesake) => Placement::Forwarded,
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
    let mut offsets = Vec::new();
    // Each range has the bytes that a moved probe skips, and the first of its own instruction. No jump may land there.
    let (mut skipped, mut owners) = (Vec::<Range<u64>>::new(), Vec::new());
    for (range, words) in functions {
        let offset = Native::first_emulated(elf.bytes_in(range), *words).map(|offset| offset as u64);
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
    let mut decoded = 0u64;
    for (address, code) in elf.code() {
        Native::possible_branches(code, address, &skipped, |from, index| {
            let function = symbols::function_at(elf, from).filter(|function| {
                decoded = decoded.saturating_add(elf.bytes_in(function).len() as u64);
                decoded <= MAX_DECODED_BYTES
            });
            if function
                .is_none_or(|function| Native::branches_into(elf.bytes_in(&function), function.start, &skipped[index]))
            {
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
