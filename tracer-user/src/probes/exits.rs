//! Follows a function's direct branches, to find how it ends and what it can return.

use std::collections::BTreeSet;

use crate::{
    arch::{Decode, Native, Step},
    symbols::{self, Elf},
};

/// The most functions and split-off parts that are followed from one function. Real ones have a handful.
const MAX_PARTS: usize = 32;
const MAX_PART_BYTES: usize = 1 << 20;

/// The `ret` instructions that can end a call to the function at `address`, and whether it has no other way out,
/// such as an indirect jump.
///
/// Tail calls are followed, but not into the functions in `probed`, whose returns are seen anyway.
pub fn exits(elf: &Elf, address: u64, probed: &BTreeSet<u64>) -> (Vec<u64>, bool) {
    let (mut exits, mut is_closed) = (Vec::new(), true);
    let whole = walk(elf, address, |step| match step {
        Step::Jump(target) => Some(target).filter(|target| !probed.contains(target)),
        Step::Return(at) => {
            exits.push(at);
            None
        }
        Step::JumpThrough(_) | Step::Unknown => {
            is_closed = false;
            None
        }
        Step::Call(_) | Step::Address(_) => None,
    });
    (exits, whole && is_closed)
}

/// The functions that the IFUNC resolver at `address` can choose from.
///
/// Which one it chose is not known until the loader has run it, and gputrace runs no code of the target's. So all of
/// them get a probe, and only the chosen one ever fires.
pub fn implementations(elf: &Elf, address: u64) -> BTreeSet<u64> {
    let mut found = BTreeSet::new();
    walk(elf, address, |step| match step {
        Step::Jump(target) | Step::Call(target) => Some(target),
        Step::Address(taken) => {
            found.extend(symbols::function_at(elf, taken).is_some_and(|it| it.start == taken).then_some(taken));
            None
        }
        Step::Return(_) | Step::JumpThrough(_) | Step::Unknown => None,
    });
    found
}

/// Passes `visit` the steps of a function, and of each function that holds an address which `visit` returns. Returns
/// whether all of those could be read.
fn walk(elf: &Elf, address: u64, mut visit: impl FnMut(Step) -> Option<u64>) -> bool {
    let (mut pending, mut seen, mut whole) = (vec![address], Vec::<std::ops::Range<u64>>::new(), true);
    while let Some(address) = pending.pop() {
        if seen.iter().any(|part| part.contains(&address)) {
            continue;
        }
        let bare = || Some(address..address + Native::extent(elf.bytes_at(address)?, address)?);
        let is_in_bounds = |part: &_| seen.len() < MAX_PARTS && elf.bytes_in(part).len() <= MAX_PART_BYTES;
        let Some(part) = symbols::function_at(elf, address).or_else(bare).filter(is_in_bounds) else {
            whole = false;
            continue;
        };
        let steps = Native::steps(elf.bytes_in(&part), part.start).map(|step| past_linkage(elf, step));
        pending.extend(steps.filter_map(&mut visit));
        seen.push(part);
    }
    whole
}

/// A library jumps to its own exported functions through its PLT. This gives the real target of such a jump.
fn past_linkage(elf: &Elf, step: Step) -> Step {
    let first = match step {
        Step::Jump(target) => {
            Native::steps(elf.bytes_in(&(target..target.saturating_add(Native::STUB_BYTES))), target).next()
        }
        _ => Some(step),
    };
    match first {
        Some(Step::JumpThrough(slot)) => elf.own_function_in_slot(slot).map_or(step, Step::Jump),
        _ => step,
    }
}
