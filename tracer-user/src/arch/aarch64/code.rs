//! Answers gputrace's questions about arm64 machine code.

use std::ops::Range;

use super::{
    Aarch64, fields,
    instruction::{Access, BYTES, FP, Instruction, LR, Operation, Register, SP, decode, direct_target},
    kernel::{Treatment, treatment},
    values::{self, follow},
};
use crate::arch::{Constants, Decode, Field, Obstacle, Step};

/// How far into a function a probe may move.
const MAX_PROLOGUE_BYTES: usize = 64;
/// How far before a stub's jump its `adrp` is looked for.
const SLOT_REACH_BYTES: usize = 32;
/// The register in which a PLT stub leaves the address of its slot.
const STUB_SCRATCH: Register = 16;

impl Decode for Aarch64 {
    const RETURN_BYTES: u64 = BYTES;
    /// `bti c`, `adrp`, `ldr`, `add`, `autia1716` and `br`.
    const STUB_BYTES: u64 = 6 * BYTES;

    fn takes_a_probe(code: &[u8]) -> bool {
        decode(code, 0).next().is_some_and(|first| treatment(&first) != Treatment::Refused)
    }

    /// A return probe puts its trampoline in the link register. If that has been signed by then, the function's return
    /// faults, and if it has been saved, the return is missed. So a probe passes nothing that names that register.
    fn first_emulated(function: &[u8], words: u16) -> Result<usize, Obstacle> {
        let needed = u32::from(words as u8) | 1 << FP | 1 << LR | 1 << SP;
        for instruction in decode(&function[..function.len().min(MAX_PROLOGUE_BYTES)], 0) {
            let (offset, is_emulated) = (instruction.address as usize, treatment(&instruction) == Treatment::Emulated);
            match instruction.operation {
                _ if is_emulated && offset == 0 => return Ok(0),
                Operation::Jump(_) | Operation::Branch(_) | Operation::Address(..) | Operation::Page(..)
                    if is_emulated =>
                {
                    return Ok(offset);
                }
                Operation::Nothing => {}
                Operation::Memory(Access { is_store: true, .. }) => return Err(Obstacle::StateChanged),
                Operation::Set(..)
                | Operation::Insert { .. }
                | Operation::Add { .. }
                | Operation::Sum { .. }
                | Operation::Compute
                | Operation::Memory(_) => {
                    if instruction.writes & needed != 0 || instruction.may_name(LR) {
                        return Err(Obstacle::StateChanged);
                    }
                }
                Operation::Other if instruction.writes & needed != 0 => return Err(Obstacle::StateChanged),
                _ => break,
            }
        }
        Err(Obstacle::NoneInReach)
    }

    /// GCC makes room on the stack for a `dim3`, clears the unused half of its second register, and gives the room back.
    fn forwards_to(function: &[u8], address: u64) -> Option<u64> {
        let mut room = 0u64;
        for instruction in decode(&function[..function.len().min(MAX_PROLOGUE_BYTES)], address) {
            match instruction.operation {
                Operation::Jump(target) => return Some(target).filter(|_| room == 0),
                Operation::Add { to: SP, from: SP, value } => room = room.wrapping_add(value),
                Operation::Add { to, from, value: 0 } if to == from => {}
                Operation::Nothing => {}
                _ => break,
            }
        }
        None
    }

    fn possible_branches(code: &[u8], address: u64, ranges: &[Range<u64>], mut found: impl FnMut(u64, usize)) {
        let (Some(first), Some(last)) = (ranges.first(), ranges.last()) else { return };
        for (index, word) in code.as_chunks().0.iter().enumerate() {
            let from = address.wrapping_add(BYTES * index as u64);
            let target = direct_target(u32::from_le_bytes(*word), from);
            if let Some(target) = target.filter(|target| (first.start..last.end).contains(target)) {
                let index = ranges.partition_point(|range| range.end <= target);
                if ranges[index].start <= target {
                    found(from, index);
                }
            }
        }
    }

    fn through_slots(code: &[u8], address: u64) -> impl Iterator<Item = (u64, u64)> {
        let is_indirect = |(_, word): &(usize, &[u8; 4])| matches!(word, [_, _, 0x1f | 0x3f, 0xd6]);
        code.as_chunks().0.iter().enumerate().filter(is_indirect).filter_map(move |(index, _)| {
            let end = (index + 1) * BYTES as usize;
            let start = end.saturating_sub(SLOT_REACH_BYTES);
            let (last, values) = follow(&code[start..end], address.wrapping_add(start as u64)).last()?;
            Some((last.address, values.slot_of_target(&last)?))
        })
    }

    fn slot_reads(code: &[u8], address: u64, slots: &[u64]) -> impl Iterator<Item = u64> {
        let mut pages = [0u64; 32];
        code.as_chunks().0.iter().enumerate().filter_map(move |(index, word)| {
            let (word, at) = (u32::from_le_bytes(*word), address.wrapping_add(BYTES * index as u64));
            // Decoding only `adrp`, and `ldr` with an unsigned offset, keeps a large program quick.
            if word & 0x9f00_0000 != 0x9000_0000 && word & 0xffc0_0000 != 0xf940_0000 {
                return None;
            }
            match Instruction::new(word, at).operation {
                Operation::Page(to, page) => pages[to] = page,
                Operation::Memory(it) if slots.binary_search(&pages[it.base].wrapping_add(it.offset)).is_ok() => {
                    return Some(at);
                }
                _ => {}
            }
            None
        })
    }

    fn stub_entries(jump: u64) -> Range<u64> {
        jump.saturating_sub(Self::STUB_BYTES - BYTES)..jump.saturating_sub(3 * BYTES - 1)
    }

    fn branches_into(function: &[u8], address: u64, range: &Range<u64>) -> bool {
        decode(function, address).any(|it| direct_target(it.word, it.address).is_some_and(|to| range.contains(&to)))
    }

    fn jumps(function: &[u8], address: u64) -> impl Iterator<Item = (u64, u64)> {
        decode(function, address).filter_map(|instruction| match instruction.operation {
            Operation::Jump(target) | Operation::Branch(target) => Some((instruction.address, target)),
            _ => None,
        })
    }

    fn check_region(function: &[u8], address: u64) -> Result<(), &'static str> {
        let is_inside = |target: u64| target.wrapping_sub(address) < function.len() as u64;
        decode(function, address).try_for_each(|instruction| match instruction.operation {
            // A constant that looks like a return would get a probe, and so another value.
            Operation::Literal(target) if is_inside(target) => Err("it has data among its code"),
            Operation::Jump(target) | Operation::Branch(target) if target == address => {
                Err("it loops back to its first instruction")
            }
            Operation::Return | Operation::JumpTo(_) if treatment(&instruction) == Treatment::Refused => {
                Err("it leaves by an instruction such as retaa, which the kernel cannot probe")
            }
            _ => Ok(()),
        })
    }

    fn tail_calls(function: &[u8], address: u64) -> impl Iterator<Item = (u64, u64)> {
        let mut previous = Operation::Other;
        decode(function, address).filter_map(move |Instruction { address: at, operation, .. }| {
            match (std::mem::replace(&mut previous, operation), operation) {
                (_, Operation::Jump(target)) if target.wrapping_sub(address) >= function.len() as u64 => {
                    Some((at, target))
                }
                // A `switch` adds an entry of its table to an address within the function.
                (Operation::Sum { to, .. }, Operation::JumpTo(register)) if to == register => None,
                (_, Operation::JumpTo(_)) => Some((at, 0)),
                _ => None,
            }
        })
    }

    fn steps(function: &[u8], address: u64) -> impl Iterator<Item = Step> {
        follow(function, address).filter_map(|(instruction, values)| match instruction.operation {
            Operation::Return if treatment(&instruction) == Treatment::Refused => Some(Step::Unknown),
            Operation::Return => Some(Step::Return(instruction.address)),
            Operation::Jump(target) | Operation::Branch(target) => Some(Step::Jump(target)),
            Operation::Call(target) => Some(Step::Call(target)),
            Operation::JumpTo(_) => Some(values.slot_of_target(&instruction).map_or(Step::Unknown, Step::JumpThrough)),
            _ => {
                values.address_from(&instruction).filter(|(to, _)| *to != STUB_SCRATCH).map(|(_, it)| Step::Address(it))
            }
        })
    }

    fn calls(function: &[u8], address: u64) -> impl Iterator<Item = (u64, Option<u64>)> {
        decode(function, address).filter_map(|instruction| match instruction.operation {
            Operation::Call(target) => Some((instruction.address.wrapping_add(BYTES), Some(target))),
            Operation::CallTo(_) => Some((instruction.address.wrapping_add(BYTES), None)),
            _ => None,
        })
    }

    fn constants(function: &[u8], address: u64) -> Constants {
        values::constants(function, address)
    }

    fn fields(function: &[u8]) -> Vec<Field> {
        fields::find(function)
    }
}
