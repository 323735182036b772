//! Finds all the code of a function that the compiler has split, without the symbols that name its cold parts.

use std::ops::Range;

use gputrace_ebpf::unwind::Rule;

use crate::{
    arch::{Decode, Native},
    symbols::{Elf, function_at, rule_at},
};

const MAX_PARTS: usize = 16;

/// The function at `entry`, and whatever it jumps to with its frame still on the stack.
pub fn parts(elf: &Elf, entry: u64) -> Vec<Range<u64>> {
    let mut parts: Vec<_> = function_at(elf, entry).into_iter().collect();
    let mut searched = 0;
    while let Some(part) = parts.get(searched).filter(|_| searched < MAX_PARTS).cloned() {
        searched += 1;
        let code = elf.bytes_at(part.start).and_then(|code| code.get(..part.end.checked_sub(part.start)? as usize));
        for (from, target) in Native::jumps(code.unwrap_or_default(), part.start) {
            if !parts.iter().any(|part| part.contains(&target))
                && let rule = rule_at(elf, target)
                && rule != Rule::ON_ENTRY
                && rule == rule_at(elf, from)
            {
                parts.extend(function_at(elf, target));
            }
        }
    }
    parts
}
