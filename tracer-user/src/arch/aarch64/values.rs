//! Follows the constants in an arm64 function's registers. An address takes two instructions, which may be far apart.

use rustc_hash::FxHashMap;

use super::instruction::{Access, Instruction, LR, Operation, Register, SP, decode};
use crate::arch::Constants;

/// `x0` to `x18`, and the link register.
const LOST_IN_CALLS: u32 = ((1 << 19) - 1) | 1 << LR;
/// The most forward branches whose registers are remembered at once.
const MAX_PENDING: usize = 4096;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Value {
    #[default]
    Unknown,
    Constant(u64),
    /// The result of `adrp`.
    Page(u64),
    /// What was loaded from this address.
    In(u64),
}

impl Value {
    pub fn number(self) -> Option<u64> {
        if let Self::Constant(number) | Self::Page(number) = self { Some(number) } else { None }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Values([Value; 32]);

impl Values {
    pub fn of(&self, register: Register) -> Value {
        self.0[register]
    }

    /// The address that an instruction computes, and the register that it leaves it in.
    pub fn address_from(&self, instruction: &Instruction) -> Option<(Register, u64)> {
        match instruction.operation {
            Operation::Address(to, address) => Some((to, address)),
            Operation::Add { to, from, .. } if matches!(self.0[from], Value::Page(_)) => {
                match self.result(instruction)? {
                    (_, Value::Constant(address)) => Some((to, address)),
                    _ => None,
                }
            }
            _ => None,
        }
    }

    /// The slot from which the target of an indirect call or jump was read.
    pub fn slot_of_target(&self, instruction: &Instruction) -> Option<u64> {
        let (Operation::JumpTo(register) | Operation::CallTo(register)) = instruction.operation else { return None };
        if let Value::In(slot) = self.0[register] { Some(slot) } else { None }
    }

    fn result(&self, instruction: &Instruction) -> Option<(Register, Value)> {
        let is_copy = instruction.word & 0x7fe0_ffe0 == 0x2a00_03e0;
        Some(match instruction.operation {
            Operation::Address(to, value) | Operation::Set(to, value) => (to, Value::Constant(value)),
            Operation::Page(to, page) => (to, Value::Page(page)),
            Operation::Insert { to, kept, value } => (to, Value::Constant(self.0[to].number()? & kept | value)),
            Operation::Add { to, from, .. } if is_copy => (to, self.0[from]),
            Operation::Add { to, from, value } => (to, Value::Constant(self.0[from].number()?.wrapping_add(value))),
            Operation::Memory(Access { base, offset, index: None, bytes: 8, is_pair: false, is_store: false }) => {
                let to = (instruction.writes.count_ones() == 1).then(|| instruction.writes.ilog2() as Register)?;
                (to, Value::In(self.0[base].number()?.wrapping_add(offset)))
            }
            _ => return None,
        })
    }

    pub fn apply(&mut self, instruction: &Instruction) {
        let result = self.result(instruction).filter(|(to, _)| *to != SP);
        let is_call = matches!(instruction.operation, Operation::Call(_) | Operation::CallTo(_));
        // Authenticating a slot's address, as a PLT stub may, leaves it that slot's.
        let is_autia1716 = instruction.word == 0xd503_219f;
        let mut lost = if is_autia1716 { 0 } else { instruction.writes | if is_call { LOST_IN_CALLS } else { 0 } };
        while lost != 0 {
            self.0[lost.trailing_zeros() as usize] = Value::Unknown;
            lost &= lost - 1;
        }
        if let Some((to, value)) = result {
            self.0[to] = value;
        }
    }
}

/// Each instruction of a function, with the registers before it. Code that is reached only by a branch from above, as
/// a cold path after the return is, has the registers of that branch.
pub fn follow(function: &[u8], address: u64) -> impl Iterator<Item = (Instruction, Values)> {
    let (mut values, mut pending, mut is_cut) = (Values::default(), FxHashMap::<u64, Values>::default(), false);
    let length = function.len() as u64;
    decode(function, address).map(move |instruction| {
        if let Some(at_branch) = pending.remove(&instruction.address).filter(|_| is_cut) {
            values = at_branch;
        }
        let before = values;
        values.apply(&instruction);
        if let Operation::Jump(target) | Operation::Branch(target) = instruction.operation
            && target > instruction.address
            && target.wrapping_sub(address) < length
            && pending.len() < MAX_PENDING
        {
            pending.entry(target).or_insert(values);
        }
        // A call may be one that never returns.
        is_cut = !instruction.falls_through() || matches!(instruction.operation, Operation::Call(_));
        if !instruction.falls_through() {
            values = Values::default();
        }
        (instruction, before)
    })
}

pub fn constants(function: &[u8], address: u64) -> Constants {
    let (mut found, mut kept) = (Constants::default(), Values::default());
    for (instruction, values) in follow(function, address) {
        let slot = values.slot_of_target(&instruction).or(kept.slot_of_target(&instruction));
        // A loop is often entered by a jump, and may lie behind an early return. So `kept` knows the slots that
        // registers were loaded from past jumps, and past an epilogue's loads from the stack.
        if !matches!(instruction.operation, Operation::Memory(Access { base: SP, .. })) {
            kept.apply(&instruction);
        }
        if let Some((to, loaded @ Value::In(_))) = values.result(&instruction) {
            kept.0[to] = loaded;
        }
        match instruction.operation {
            Operation::Call(_) | Operation::CallTo(_) | Operation::Jump(_) | Operation::JumpTo(_) => {
                found.calls.push(std::array::from_fn(|word| values.of(word).number()));
                found.call_sites.push((instruction.address, slot));
            }
            Operation::Set(..) | Operation::Insert { .. } => {
                found.loaded.extend(values.result(&instruction).and_then(|(_, value)| value.number()))
            }
            _ => found.loaded.extend(values.address_from(&instruction).map(|(_, address)| address)),
        }
    }
    found
}
