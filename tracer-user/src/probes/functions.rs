//! Finds the functions that `--region` names, with their entries and exits.

mod naming;

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use gputrace_ebpf::{control::Cookie, regions::Edge};

use self::naming::is_named;
use super::{Point, exits, sites};
use crate::{
    arch::{Arch, Decode, Native},
    symbols::{self, Elf, Symbol},
    target::ProcessId,
};

/// The most functions that are probed in one file. A template can have any number of instances.
const MAX_FUNCTIONS: usize = 1000;
/// What every C++ handler calls first.
const BEGIN_CATCH: &[u8] = b"__cxa_begin_catch";

#[derive(Debug, Default)]
pub struct RegionFunctions {
    /// For each address, the bits of the [`Edge`]s that happen there, and for an entry the index of its `--region`
    /// name.
    points: BTreeMap<u64, (u8, u16)>,
    /// The indices of the `--region` names that the file has, each with the reason if a function of that name has no
    /// probes.
    pub found: BTreeMap<u16, Option<&'static str>>,
}

impl RegionFunctions {
    /// `traced` has the addresses of the file's traced functions. The record of a traced call comes after its `ret`, so
    /// a region that ends in a tail call to one must not end at that `ret`.
    pub fn of(elf: &Elf, names: &[String], traced: &BTreeSet<u64>) -> Self {
        let mut this = Self::default();
        if names.is_empty() {
            return this;
        }
        let mut functions = BTreeMap::<u64, (Range<u64>, u16)>::new();
        for symbol in elf.symbols().filter(|symbol| symbol.is_function() || symbol.is_resolver()) {
            let name = symbol.name();
            // Where a return address has no fixed place, that of a function which has thrown can stay on the stack, and
            // make it look open. At a handler its frame lies below the stack pointer, so an edge there ends it.
            if Native::HAS_LINK_REGISTER && name == BEGIN_CATCH && sites::can_probe(elf, symbol.address()) {
                this.points.entry(symbol.address()).or_default().0 |= Edge::LEAPT;
            }
            let mut numbers = (0..names.len()).filter(|number| is_named(name, &names[*number]));
            let Some(number) = numbers.next() else { continue };
            numbers.for_each(|other| _ = this.found.entry(other as u16).or_default());
            let refusal = this.found.entry(number as u16).or_default();
            match body(elf, &symbol) {
                _ if elf.has_go_code => *refusal = Some("Go moves its stacks"),
                _ if functions.len() == MAX_FUNCTIONS => *refusal = Some("the file has over 1,000 such functions"),
                Ok(body) => _ = functions.insert(body.start, (body, number as u16)),
                Err(why) => *refusal = Some(why),
            }
        }
        let bodies: Vec<_> = functions.values().map(|(body, _)| (body.clone(), 0)).collect();
        for ((body, number), offset) in functions.values().zip(sites::choose_offsets(elf, &bodies)) {
            let entry = body.start + offset.unwrap_or(0);
            if !sites::can_probe(elf, entry) {
                this.found.insert(*number, Some("the kernel cannot probe its first instruction safely"));
                continue;
            }
            let entry = this.points.entry(entry).or_default();
            *entry = (entry.0 | Edge::ENTERED, *number);
            let (returns, are_all) = exits::exits(elf, body.start, traced);
            let tail_calls = Native::tail_calls(elf.bytes_in(body), body.start);
            let tail_calls = tail_calls.filter(|(_, target)| !are_all || traced.contains(target)).map(|(at, _)| at);
            let edges =
                returns.into_iter().map(|at| (at, Edge::RETURNED)).chain(tail_calls.map(|at| (at, Edge::LEAPT)));
            edges.for_each(|(at, edge)| this.points.entry(at).or_default().0 |= edge);
        }
        elf.release_pages();
        this
    }

    pub fn is_empty(&self) -> bool {
        self.points.values().all(|(edges, _)| edges & Edge::ENTERED == 0)
    }

    /// Whether the file gets any probe, even if it has none of the functions.
    pub(super) fn needs_probes(&self) -> bool {
        !self.points.is_empty()
    }

    /// The probes to attach. Entries come last, since a call whose exit had no probe yet would never be seen to end.
    pub fn points(&self, process: ProcessId) -> Vec<Point> {
        let mut points: Vec<_> = self.points.iter().collect();
        points.sort_by_key(|(_, (edges, _))| edges & Edge::ENTERED);
        let cookie = |edges: u8, number| Cookie::call(process.0, number, u64::from(edges) << Edge::COOKIE_SHIFT);
        points.into_iter().map(|(address, (edges, number))| (*address, cookie(*edges, *number))).collect()
    }
}

/// The function's code, or why it cannot be a region.
fn body(elf: &Elf, symbol: &Symbol) -> Result<Range<u64>, &'static str> {
    if symbol.is_resolver() {
        return Err("it is an indirect function");
    }
    let body = symbols::function_at(elf, symbol.address()).filter(|body| body.start == symbol.address());
    let body = body.ok_or("it has no unwind information")?;
    Native::check_region(elf.bytes_in(&body), body.start).map(|()| body)
}
