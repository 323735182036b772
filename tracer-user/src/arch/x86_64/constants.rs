//! Finds the constants that an x86-64 function passes to its calls.

use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register};
use rustc_hash::FxHashMap;

use super::{ARGUMENT_REGISTERS, decode, writes};
use crate::arch::Constants;

const KEPT_BY_CALLS: [Register; 6] =
    [Register::RBX, Register::RBP, Register::R12, Register::R13, Register::R14, Register::R15];

pub fn find(function: &[u8], address: u64) -> Constants {
    let (mut found, mut effects) = (Constants::default(), InstructionInfoFactory::new());
    let mut registers = FxHashMap::<Register, u64>::default();
    // This has the slot that each register was loaded from. A loop is often entered by a jump, and may lie behind an
    // early return, so for the registers that calls keep, neither of those ends what is known.
    let mut slots = FxHashMap::<Register, u64>::default();
    for instruction in decode(function, address) {
        let flow = instruction.flow_control();
        let read = instruction.is_ip_rel_memory_operand().then(|| instruction.ip_rel_memory_address());
        if !matches!(flow, FlowControl::Next | FlowControl::ConditionalBranch) {
            found.calls.push(std::array::from_fn(|word| registers.get(&ARGUMENT_REGISTERS[word]).copied()));
            found.call_sites.push((instruction.ip(), read.or_else(|| slots.get(&instruction.op0_register()).copied())));
            slots.retain(|register, _| KEPT_BY_CALLS.contains(register));
            let returns = matches!(flow, FlowControl::Call | FlowControl::IndirectCall);
            registers.retain(|register, _| returns && KEPT_BY_CALLS.contains(register));
            continue;
        }
        let constant = constant(&instruction);
        found.loaded.extend(constant);
        let is_copy = instruction.mnemonic() == Mnemonic::Mov && instruction.op1_register().is_gpr64();
        let value = constant.or_else(|| registers.get(&instruction.op1_register()).copied().filter(|_| is_copy));
        let slot = read.or_else(|| slots.get(&instruction.op1_register()).copied());
        for used in effects.info(&instruction).used_registers().iter().filter(|used| writes(used.access())) {
            registers.remove(&used.register().full_register());
            if instruction.mnemonic() != Mnemonic::Pop {
                slots.remove(&used.register().full_register());
            }
        }
        let target = instruction.op0_register();
        slots.extend(
            slot.filter(|_| instruction.mnemonic() == Mnemonic::Mov && target.is_gpr64()).map(|it| (target, it)),
        );
        if let Some(value) = value.filter(|_| target.is_gpr32() || target.is_gpr64()) {
            registers.insert(target.full_register(), value);
        }
    }
    found
}

/// The constant that an instruction loads: an address relative to `rip`, or an immediate value.
fn constant(instruction: &Instruction) -> Option<u64> {
    match (instruction.mnemonic(), instruction.op1_kind()) {
        (Mnemonic::Lea, _) if instruction.is_ip_rel_memory_operand() => Some(instruction.ip_rel_memory_address()),
        (Mnemonic::Mov, OpKind::Immediate32 | OpKind::Immediate32to64 | OpKind::Immediate64) => {
            Some(instruction.immediate(1))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::{super::X86_64, *};
    use crate::arch::Decode;

    #[test]
    fn a_constant_outlives_a_call_only_in_a_register_that_calls_keep() {
        let lea_rbx: &[u8] = &[0x48, 0x8d, 0x1d, 0x10, 0, 0, 0];
        let (mov_esi_5, mov_rdi_rbx, call) = (&[0xbe, 5, 0, 0, 0], &[0x48, 0x89, 0xdf], &[0xe8, 0, 0, 0, 0]);
        let found = find(&[lea_rbx, mov_esi_5, call, mov_rdi_rbx, call].concat(), 0x1000);
        assert_eq!(found.calls, [[None, Some(5), None, None], [Some(0x1017), None, None, None]]);
        assert_eq!(found.loaded, [0x1017, 5]);
    }

    #[test]
    fn a_slot_may_be_read_long_before_its_call() {
        let (load_r14, call_slot): (&[u8], &[u8]) = (&[0x4c, 0x8b, 0x35, 0x10, 0, 0, 0], &[0xff, 0x15, 0x20, 0, 0, 0]);
        let (pop_r14, ret, call_r14, clear_r14) = (&[0x41, 0x5e], &[0xc3], &[0x41, 0xff, 0xd6], &[0x45, 0x31, 0xf6]);
        let function = [load_r14, call_slot, pop_r14, ret, call_r14, clear_r14, call_r14].concat();
        assert_eq!(Vec::from_iter(X86_64::slot_reads(&function, 0x1000, &[0x1017, 0x102d])), [0x1001, 0x1007]);
        let sites = [(0x1007, Some(0x102d)), (0x100f, None), (0x1010, Some(0x1017)), (0x1016, None)];
        assert_eq!(find(&function, 0x1000).call_sites, sites);
    }
}
