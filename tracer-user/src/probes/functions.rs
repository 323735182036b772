//! Finds the functions that `--region` names, with their entries and exits.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use gputrace_ebpf::{control::Cookie, regions::Edge};
use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction};

use super::{Hazard, Point, Survey, exits, sites};
use crate::{
    symbols::{self, Elf, Symbol},
    target::ProcessId,
};

/// Functions of one file that are probed. A template can have any number of instances.
const MAX_FUNCTIONS: usize = 1000;

#[derive(Debug, Default)]
pub struct RegionFunctions {
    /// By address: the [`Edge`]s that happen there, and the number of the name whose entry it is.
    points: BTreeMap<u64, (u8, u16)>,
    /// The numbers of the names that the file has, each with why some function of that name has no probes.
    pub found: BTreeMap<u16, Option<&'static str>>,
}

impl RegionFunctions {
    pub fn of(elf: &Elf, names: &[String], survey: &Survey) -> Self {
        let mut this = Self::default();
        if names.is_empty() {
            return this;
        }
        let mut functions = BTreeMap::<u64, (Range<u64>, u16)>::new();
        for symbol in elf.symbols().filter(|symbol| symbol.is_function() || symbol.is_resolver()) {
            let name = symbol.name();
            let mut numbers = (0..names.len()).filter(|number| is_named(name, &names[*number]));
            let Some(number) = numbers.next() else { continue };
            numbers.for_each(|other| _ = this.found.entry(other as u16).or_default());
            let refusal = this.found.entry(number as u16).or_default();
            match body(elf, &symbol) {
                _ if survey.hazard == Some(Hazard::Go) => *refusal = Some("Go moves its stacks"),
                _ if functions.len() == MAX_FUNCTIONS => *refusal = Some("the file has over 1,000 such functions"),
                Ok(body) => _ = functions.insert(body.start, (body, number as u16)),
                Err(why) => *refusal = Some(why),
            }
        }
        // The record of a traced call comes after its `ret`, so a region that ends in one must not end there.
        let traced: BTreeSet<u64> = survey.sites.iter().chain(&survey.host_sites).map(|site| site.address).collect();
        let bodies: Vec<_> = functions.values().map(|(body, _)| (body.clone(), 0)).collect();
        for ((body, number), offset) in functions.values().zip(sites::choose_offsets(elf, &bodies)) {
            let entry = body.start + offset.unwrap_or(0);
            if !sites::can_probe(elf, entry) {
                this.found.insert(*number, Some("the kernel cannot probe its first instruction safely"));
                continue;
            }
            let entry = this.points.entry(entry).or_default();
            *entry = (entry.0 | Edge::ENTERED, *number);
            let (returns, are_all) = exits::exits(elf, body.start, &traced);
            let is_unseen = |step: &Instruction| !are_all || traced.contains(&step.near_branch_target());
            let leaps = decode(elf, body).filter(|step| may_leave(step, body) && is_unseen(step)).map(|step| step.ip());
            let edges = returns.into_iter().map(|at| (at, Edge::RETURNED)).chain(leaps.map(|at| (at, Edge::LEAPT)));
            edges.for_each(|(at, edge)| this.points.entry(at).or_default().0 |= edge);
        }
        elf.release_pages();
        this
    }

    pub fn is_empty(&self) -> bool {
        self.points.is_empty()
    }

    /// Entries come last: one whose exit had no probe yet would seem to end unseen.
    pub fn points(&self, process: ProcessId) -> Vec<Point> {
        let mut points: Vec<_> = self.points.iter().collect();
        points.sort_by_key(|(_, (edges, _))| edges & Edge::ENTERED);
        let cookie = |edges: u8, number| Cookie::call(process.0, number, u64::from(edges) << Edge::COOKIE_SHIFT);
        points.into_iter().map(|(address, (edges, number))| (*address, cookie(*edges, *number))).collect()
    }
}

fn decode<'a>(elf: &'a Elf, body: &Range<u64>) -> impl Iterator<Item = Instruction> + use<'a> {
    Decoder::with_ip(64, elf.bytes_in(body), body.start, DecoderOptions::NONE).into_iter()
}

/// The function's code, or why it cannot be a region. A probe in the middle of an instruction would corrupt it, so all
/// of it must decode.
fn body(elf: &Elf, symbol: &Symbol) -> Result<Range<u64>, &'static str> {
    if symbol.is_resolver() {
        return Err("it is an indirect function");
    }
    let body = symbols::function_at(elf, symbol.address()).filter(|body| body.start == symbol.address());
    let body = body.ok_or("it has no unwind information")?;
    let is_jump = |step: &Instruction| step.is_jmp_short_or_near() || step.is_jcc_short_or_near();
    if decode(elf, &body).any(|step| step.is_invalid()) {
        Err("its code cannot be decoded")
    } else if decode(elf, &body).any(|step| is_jump(&step) && step.near_branch_target() == body.start) {
        Err("it loops back to its first instruction")
    } else {
        Ok(body)
    }
}

/// The jump of a `switch` may have a `notrack` prefix, on which the kernel puts no probe.
fn may_leave(step: &Instruction, body: &Range<u64>) -> bool {
    match step.flow_control() {
        FlowControl::UnconditionalBranch => !body.contains(&step.near_branch_target()),
        FlowControl::IndirectBranch => !step.has_segment_prefix(),
        _ => false,
    }
}

/// Whether a symbol is the function that a user calls `name`: by the symbol itself, or by its demangled name with or
/// without scope, template arguments and parameters. The compiler's clones count, and its split-off parts do not.
fn is_named(symbol: &[u8], name: &str) -> bool {
    let last = name.split(['(', '<']).next().unwrap_or(name).rsplit([':', ' ']).next().unwrap_or(name);
    if symbol == name.as_bytes() {
        return true;
    }
    if memchr::memmem::find(symbol, last.as_bytes()).is_none() {
        return false;
    }
    let mut parts = symbol.split(|byte| *byte == b'.');
    let base = parts.next().unwrap_or(symbol);
    if parts.any(|part| matches!(part, b"cold" | b"part")) {
        return false;
    }
    let full = symbols::demangle(base).replace("(anonymous namespace)::", "");
    let bare = without(&full, '(', ')');
    let bare = bare.trim_end_matches(" const");
    let ends_in_name = |text: &str| {
        text.strip_suffix(name).is_some_and(|before| before.is_empty() || before.ends_with([':', ' ', '*', '&']))
    };
    base == name.as_bytes() || [&full, bare, &without(bare, '<', '>')].into_iter().any(ends_in_name)
}

/// `text` less whatever stands in brackets.
fn without(text: &str, open: char, close: char) -> String {
    let mut depth = 0usize;
    let outside = |character: &char| {
        depth += usize::from(*character == open);
        let is_outside = depth == 0;
        depth = depth.saturating_sub(usize::from(*character == close));
        is_outside
    };
    text.chars().filter(outside).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_goes_by_the_names_that_people_type() {
        let method = "_ZNK3app5Model7forwardEi";
        for (symbol, name, expected) in [
            ("step", "step", true),
            ("step.constprop.0", "step", true),
            ("step.cold", "step", false),
            ("step.part.0", "step", false),
            ("substep", "step", false),
            (method, method, true),
            (method, "forward", true),
            (method, "Model::forward", true),
            (method, "app::Model::forward(int) const", true),
            (method, "Model", false),
            (method, "Other::forward", false),
            ("_Z2T1IfEvPT_", "T1", true),
            ("_Z2T1IfEvPT_", "T1<float>", true),
            ("_Z2T1IfEvPT_", "T1<int>", false),
            ("_ZN12_GLOBAL__N_14stepEv", "step", true),
            ("_ZZ4stepvENKUlvE_clEv", "step", false),
            ("_ZN4core3fmt5write17h0123456789abcdefE", "fmt::write", true),
        ] {
            assert_eq!(is_named(symbol.as_bytes(), name), expected, "{symbol} as {name}");
        }
    }
}
