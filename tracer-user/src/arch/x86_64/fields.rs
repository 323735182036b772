//! Finds the fields of structs that an x86-64 function uses.

use iced_x86::{FlowControl, InstructionInfoFactory, Mnemonic, OpKind, Register};
use rustc_hash::FxHashMap;

use super::{decode, writes};
use crate::arch::Field;

pub fn find(function: &[u8]) -> Vec<Field> {
    let (mut found, mut effects) = (Vec::new(), InstructionInfoFactory::new());
    // A compiler may add an array's offset to the index, or to the base, before it uses them.
    let mut added = FxHashMap::<Register, u64>::default();
    for instruction in decode(function, 0) {
        let (base, index, scale) =
            (instruction.memory_base(), instruction.memory_index(), u64::from(instruction.memory_index_scale()));
        let added_to = |register| added.get(&register).copied().unwrap_or(0);
        let offset = (instruction.memory_displacement64())
            .wrapping_add(added_to(base))
            .wrapping_add(added_to(index).wrapping_mul(scale));
        let effects = effects.info(&instruction);
        if !effects.used_memory().is_empty() && base.is_gpr64() && base != Register::RSP {
            let bytes = instruction.memory_size().size();
            found.push(Field { offset, bytes, is_indexed: index != Register::None && scale == bytes as u64 });
        }
        let target = instruction.op0_register();
        let sum = match (instruction.mnemonic(), instruction.op1_kind()) {
            (Mnemonic::Add, OpKind::Immediate32to64) => Some(added_to(target).wrapping_add(instruction.immediate(1))),
            (Mnemonic::Lea, _) if base.is_gpr64() && index == Register::None => Some(offset),
            _ => None,
        };
        for used in effects.used_registers().iter().filter(|used| writes(used.access())) {
            added.remove(&used.register().full_register());
        }
        added.extend(sum.filter(|_| target.is_gpr64()).map(|sum| (target, sum)));
        if instruction.flow_control() != FlowControl::Next {
            added.clear();
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_was_added_to_an_index_counts_until_the_register_is_written() {
        let (add_rax_1000, mov_eax_esi): (&[u8], &[u8]) = (&[0x48, 0x05, 0xe8, 3, 0, 0], &[0x89, 0xf0]);
        let (load_rdx_8rax_8, load_rdi_16) = (&[0x48, 0x8b, 0x4c, 0xc2, 8], &[0x8b, 0x47, 16]);
        let found = find(&[add_rax_1000, load_rdx_8rax_8, mov_eax_esi, load_rdx_8rax_8, load_rdi_16].concat());
        let found: Vec<_> = found.iter().map(|it| (it.offset, it.bytes, it.is_indexed)).collect();
        assert_eq!(found, [(8008, 8, true), (8, 8, true), (16, 4, false)]);
    }
}
