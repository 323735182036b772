//! Decodes x86-64 machine code.

use std::{collections::BTreeSet, ops::Range};

use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register};

use super::{ARGUMENT_REGISTERS, X86_64, constants, decode, fields, writes};
use crate::arch::{Constants, Decode, Field, Obstacle, Step};

/// How far into a function a probe may move.
const MAX_PROLOGUE_BYTES: usize = 64;
/// The farthest that a jump with a one-byte displacement lies from its target.
const SHORT_REACH: u64 = 130;

/// Whether every supported kernel emulates the instruction: a register push, a one-byte nop, or a direct jump. See
/// `branch_setup_xol_ops` and `push_setup_xol_ops` in
/// <https://github.com/gregkh/linux/blob/v6.12.122/arch/x86/kernel/uprobes.c>.
///
/// Newer kernels emulate longer nops too, and rewrite those of five or ten bytes into a call. Probes pass over them.
fn is_emulated(bytes: &[u8]) -> bool {
    matches!(
        bytes,
        [0x50..=0x57 | 0x90]
            | [0x41, 0x50..=0x57]
            | [0x70..=0x7f | 0xeb, _]
            | [0xe9, _, _, _, _]
            | [0x0f, 0x80..=0x8f, _, _, _, _]
    )
}

/// Returns the address of the opcode at offset `at`, and that of its operand, if a byte that says "relative to `rip`"
/// and a distance follow it.
fn relative_operand(code: &[u8], address: u64, at: usize) -> Option<(u64, u64)> {
    const LENGTH: u64 = 6;
    let [_, operands, distance @ ..] = *code[at..].first_chunk::<{ LENGTH as usize }>()?;
    let from = address.wrapping_add(at as u64);
    let operand = from.wrapping_add(LENGTH).wrapping_add_signed(i32::from_le_bytes(distance).into());
    (operands & 0xc7 == 0x05).then_some((from, operand))
}

impl Decode for X86_64 {
    const RETURN_BYTES: u64 = 1;
    /// A stub starts with its jump, or with `endbr64` and then its jump.
    const STUB_BYTES: u64 = 11;

    /// Linux 6.1 and 6.12 go by an AVX instruction's opcode byte alone, so they take `vpcmpeqd` for a jump, and skip
    /// it. See `uprobe_init_insn` and `branch_setup_xol_ops` in
    /// <https://github.com/gregkh/linux/blob/v6.12.122/arch/x86/kernel/uprobes.c>.
    fn takes_a_probe(code: &[u8]) -> bool {
        let is_prefix = |byte: &&u8| matches!(byte, 0x40..=0x4f | 0x64..=0x67 | 0xf2 | 0xf3);
        let is_refused = |opcode| {
            matches!(opcode, 0x06 | 0x07 | 0x0e | 0x16 | 0x17 | 0x1e | 0x1f | 0x27 | 0x2f | 0x37 | 0x3f | 0x60..=0x62)
                || matches!(opcode, 0x6c..=0x6f | 0x82 | 0x8e | 0x9a | 0xcc..=0xcf | 0xd4..=0xd6 | 0xe4..=0xe7 | 0xea)
                || matches!(opcode, 0xec..=0xef | 0xf1 | 0xf4 | 0xfa | 0xfb)
        };
        let is_special = |opcode| {
            matches!(opcode, 0x70..=0x7f | 0x90 | 0x9d | 0xc2 | 0xc3 | 0xca | 0xcb | 0xe8 | 0xe9 | 0xeb | 0xff)
        };
        match code[code.iter().take_while(is_prefix).count()..] {
            [0xc5, _, opcode, ..] | [0xc4, _, _, opcode, ..] | [0x62, _, _, _, opcode, ..] => {
                !is_refused(opcode) && !is_special(opcode)
            }
            // The prefixes `es`, `cs`, `ss`, `ds` and `lock`.
            [] | [0x26 | 0x2e | 0x36 | 0x3e | 0xf0, ..] => false,
            [opcode, ..] => !is_refused(opcode),
        }
    }

    fn first_emulated(function: &[u8], words: u16) -> Result<usize, Obstacle> {
        let needed = |register: Register| {
            let argument = ARGUMENT_REGISTERS.iter().position(|argument| *argument == register);
            matches!(register, Register::RSP | Register::RBP) || argument.is_some_and(|word| words & 1 << word != 0)
        };
        let mut effects = InstructionInfoFactory::new();
        for instruction in decode(&function[..function.len().min(MAX_PROLOGUE_BYTES)], 0) {
            let offset = instruction.ip() as usize;
            if instruction.is_invalid() {
                break;
            }
            // The kernel emulates a call too, but 6.12 does not push onto the shadow stack, which ends a process that
            // has one. See `branch_emulate_op`, in the same file of the kernel.
            if is_emulated(&function[offset..][..instruction.len()]) || (offset == 0 && function[0] == 0xe8) {
                return Ok(offset);
            }
            if instruction.flow_control() != FlowControl::Next {
                break;
            }
            let effects = effects.info(&instruction);
            // A store could be to a stack argument, or to a struct that an argument points to.
            if effects.used_memory().iter().any(|memory| writes(memory.access()))
                || effects
                    .used_registers()
                    .iter()
                    .any(|used| writes(used.access()) && needed(used.register().full_register()))
            {
                return Err(Obstacle::StateChanged);
            }
        }
        Err(Obstacle::NoneInReach)
    }

    fn forwards_to(function: &[u8], address: u64) -> Option<u64> {
        const FRAME_AND_NO_MORE: &[u8] = &[0x55, 0x48, 0x89, 0xe5, 0x5d];
        const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
        let rest = function.strip_prefix(ENDBR64).unwrap_or(function);
        let rest = rest.strip_prefix(FRAME_AND_NO_MORE).unwrap_or(rest);
        let jump = decode(rest, address.wrapping_add((function.len() - rest.len()) as u64)).next()?;
        jump.is_jmp_short_or_near().then(|| jump.near_branch_target())
    }

    fn possible_branches(code: &[u8], address: u64, ranges: &[Range<u64>], mut found: impl FnMut(u64, usize)) {
        let (Some(first), Some(last)) = (ranges.first(), ranges.last()) else { return };
        let mut check = |at: usize, length: u64, displacement: i64| {
            let from = address.wrapping_add(at as u64);
            let target = from.wrapping_add(length).wrapping_add_signed(displacement);
            if (first.start..last.end).contains(&target) {
                let index = ranges.partition_point(|range| range.end <= target);
                if ranges[index].start <= target {
                    found(from, index);
                }
            }
        };
        let long = |at: usize| code.get(at..)?.first_chunk().map(|bytes| i64::from(i32::from_le_bytes(*bytes)));
        for at in memchr::memchr3_iter(0xe8, 0xe9, 0x0f, code) {
            match (code[at], code.get(at + 1)) {
                (0x0f, Some(0x80..=0x8f)) => {
                    long(at + 2).into_iter().for_each(|displacement| check(at, 6, displacement))
                }
                (0x0f, _) => {}
                _ => long(at + 1).into_iter().for_each(|displacement| check(at, 5, displacement)),
            }
        }
        for range in ranges {
            let offset = |of: u64| of.saturating_sub(address).min(code.len() as u64) as usize;
            for at in offset(range.start.saturating_sub(SHORT_REACH))..offset(range.end.saturating_add(SHORT_REACH)) {
                if let [0x70..=0x7f | 0xe0..=0xe3 | 0xeb, displacement, ..] = code[at..] {
                    check(at, 2, (displacement as i8).into());
                }
            }
        }
    }

    fn remove_referenced(code: &[u8], address: u64, functions: &mut BTreeSet<u64>) {
        let starts: Vec<_> = functions.iter().map(|start| *start..start.saturating_add(1)).collect();
        let (Some(first), Some(last)) = (starts.first(), starts.last()) else { return };
        Self::possible_branches(code, address, &starts, |_, index| _ = functions.remove(&starts[index].start));
        // A `lea` ends in a displacement from the next instruction, and any four bytes are taken for one.
        for (end, bytes) in (4..).zip(code.array_windows()) {
            let target = address.wrapping_add(end).wrapping_add_signed(i32::from_le_bytes(*bytes).into());
            if (first.start..last.end).contains(&target) {
                functions.remove(&target);
            }
        }
    }

    fn through_slots(code: &[u8], address: u64) -> impl Iterator<Item = (u64, u64)> {
        let branches = memchr::memchr_iter(0xff, code).filter(|at| matches!(code.get(at + 1), Some(0x15 | 0x25)));
        branches.filter_map(move |at| relative_operand(code, address, at))
    }

    /// The opcodes are those of `call` and `jmp`, and of `mov`.
    fn slot_reads(code: &[u8], address: u64, slots: &[u64]) -> impl Iterator<Item = u64> {
        let reads = memchr::memchr2_iter(0xff, 0x8b, code).filter_map(move |at| relative_operand(code, address, at));
        reads.filter_map(|(from, read)| slots.binary_search(&read).is_ok().then_some(from))
    }

    /// `endbr64` and a `bnd` prefix can come before the jump.
    fn stub_entries(jump: u64) -> Range<u64> {
        jump.saturating_sub(5)..jump.saturating_add(1)
    }

    fn branches_into(function: &[u8], address: u64, range: &Range<u64>) -> bool {
        decode(function, address).any(|instruction| {
            instruction.is_invalid()
                || (instruction.op0_kind() == OpKind::NearBranch64 && range.contains(&instruction.near_branch_target()))
        })
    }

    fn jumps(function: &[u8], address: u64) -> impl Iterator<Item = (u64, u64)> {
        decode(function, address)
            .filter(|step| {
                matches!(step.flow_control(), FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch)
            })
            .map(|step| (step.ip(), step.near_branch_target()))
    }

    fn check_region(function: &[u8], address: u64) -> Result<(), &'static str> {
        if decode(function, address).any(|step| step.is_invalid()) {
            Err("its code cannot be decoded")
        } else if Self::jumps(function, address).any(|(_, target)| target == address) {
            Err("it loops back to its first instruction")
        } else {
            Ok(())
        }
    }

    fn tail_calls(function: &[u8], address: u64) -> impl Iterator<Item = (u64, u64)> {
        let may_leave = move |step: &Instruction| match step.flow_control() {
            FlowControl::UnconditionalBranch => {
                step.near_branch_target().wrapping_sub(address) >= function.len() as u64
            }
            // The jump of a `switch` may have a `notrack` prefix, on which the kernel puts no probe.
            FlowControl::IndirectBranch => !step.has_segment_prefix(),
            _ => false,
        };
        decode(function, address).filter(may_leave).map(|step| (step.ip(), step.near_branch_target()))
    }

    fn steps(function: &[u8], address: u64) -> impl Iterator<Item = Step> {
        decode(function, address).filter_map(|instruction| match instruction.flow_control() {
            _ if instruction.is_invalid() => Some(Step::Unknown),
            FlowControl::Return => Some(Step::Return(instruction.ip())),
            FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch => {
                Some(Step::Jump(instruction.near_branch_target()))
            }
            FlowControl::Call if instruction.is_call_near() => Some(Step::Call(instruction.near_branch_target())),
            FlowControl::IndirectBranch if instruction.is_ip_rel_memory_operand() => {
                Some(Step::JumpThrough(instruction.ip_rel_memory_address()))
            }
            FlowControl::IndirectBranch => Some(Step::Unknown),
            _ => (instruction.mnemonic() == Mnemonic::Lea && instruction.is_ip_rel_memory_operand())
                .then(|| Step::Address(instruction.ip_rel_memory_address())),
        })
    }

    fn calls(function: &[u8], address: u64) -> impl Iterator<Item = (u64, Option<u64>)> {
        decode(function, address)
            .filter(|step| step.is_call_near() || step.is_call_near_indirect())
            .map(|step| (step.next_ip(), step.is_call_near().then(|| step.near_branch_target())))
    }

    fn constants(function: &[u8], address: u64) -> Constants {
        constants::find(function, address)
    }

    fn fields(function: &[u8]) -> Vec<Field> {
        fields::find(function)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const CMP_MEMORY: &[u8] = &[0x81, 0x3d, 0, 0, 0, 0, 0, 0xba, 0x1c, 0x32];
    const JE: &[u8] = &[0x74, 0x34];
    const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
    const PUSH_R15: &[u8] = &[0x41, 0x57];
    const MOV_ESI_EDX: &[u8] = &[0x89, 0xd6];

    #[test]
    fn the_probe_moves_only_past_harmless_instructions() {
        let site = |parts: &[&[u8]], words| X86_64::first_emulated(&parts.concat(), words);
        assert_eq!(site(&[&[0x55]], !0), Ok(0));
        assert_eq!(site(&[CMP_MEMORY, JE], !0), Ok(10));
        assert_eq!(site(&[ENDBR64, PUSH_R15], !0), Ok(4));
        assert_eq!(site(&[MOV_ESI_EDX, PUSH_R15], 0b101), Ok(2));
        assert_eq!(site(&[MOV_ESI_EDX, PUSH_R15], 0b010), Err(Obstacle::StateChanged));
        let (sub_rsp, mov_rbp, store) = ([0x48, 0x83, 0xec, 0x18], [0x48, 0x89, 0xe5], [0x89, 0x07]);
        for change in [&sub_rsp[..], &mov_rbp, &store] {
            assert_eq!(site(&[change, JE], 0), Err(Obstacle::StateChanged));
        }
        let (ret, indirect_jump, prefixed_jump) = ([0xc3], [0xff, 0xe0], [0xf2, 0xe9, 0, 0, 0, 0]);
        for branch in [&ret[..], &indirect_jump, &prefixed_jump, &[0xe8, 0, 0, 0, 0]] {
            assert_eq!(site(&[ENDBR64, branch, PUSH_R15], 0), Err(Obstacle::NoneInReach));
        }
    }

    #[test]
    fn no_probe_goes_on_what_the_kernel_refuses_or_mistakes() {
        let (vxorps, load_from_fs) = ([0xc5, 0xf8, 0x57, 0xc0], [0x64, 0x48, 0x8b, 0x04, 0x25, 0x28, 0, 0, 0]);
        for code in [CMP_MEMORY, JE, ENDBR64, PUSH_R15, &[0xf3, 0xc3], &vxorps, &load_from_fs] {
            assert!(X86_64::takes_a_probe(code), "{code:x?}");
        }
        for (name, code) in [
            ("lock add", &[0x66, 0xf0, 0x83, 0x07, 0x01][..]),
            ("notrack jmp", &[0x3e, 0xff, 0xe0]),
            ("int3", &[0xcc]),
            ("vpxor, taken for out", &[0xc5, 0xf9, 0xef, 0xc0]),
            ("vpcmpeqd, taken for jbe", &[0xc5, 0xf9, 0x76, 0xc0]),
            ("vcmpps, taken for ret", &[0xc4, 0xc1, 0x78, 0xc2, 0xc0, 0x01]),
            ("vpbroadcastb, taken for jp", &[0x62, 0xe2, 0x7d, 0x28, 0x7a, 0xc6]),
        ] {
            assert!(!X86_64::takes_a_probe(code), "{name}");
        }
    }

    #[test]
    fn a_forwarder_is_a_jump_and_nothing_else() {
        assert_eq!(X86_64::forwards_to(&[0x55, 0x48, 0x89, 0xe5, 0x5d, 0xe9, 0x10, 0, 0, 0], 0x100), Some(0x11a));
        assert_eq!(X86_64::forwards_to(&[MOV_ESI_EDX, &[0xe9, 0x10, 0, 0, 0]].concat(), 0x100), None);
    }

    #[test]
    fn jumps_are_the_direct_branches_that_are_not_calls() {
        let (call, indirect, loop_back) = ([0xe8, 0, 0, 0, 0], [0xff, 0xe0], [0xe2, -11i8 as u8]);
        let code = [JE, &call, &indirect, &loop_back].concat();
        assert_eq!(X86_64::jumps(&code, 0x100).collect::<Vec<_>>(), [(0x100, 0x136), (0x109, 0x100)]);
        assert_eq!(X86_64::check_region(&code, 0x100), Err("it loops back to its first instruction"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_byte_scan_finds_every_branch_that_decoding_finds(
            instructions in prop::collection::vec((0..6usize, -200..200i32), 1..80),
            start in 0..200u64,
        ) {
            let code = instructions.iter().flat_map(|(form, by)| match form {
                0 => [&[0xe8][..], &by.to_le_bytes()].concat(),
                1 => [&[0xf2, 0xe9][..], &by.to_le_bytes()].concat(),
                2 => [&[0x0f, 0x85][..], &by.to_le_bytes()].concat(),
                3 => vec![0x74, *by as u8],
                4 => vec![0xe2, *by as u8],
                _ => CMP_MEMORY.to_vec(),
            }).collect::<Vec<_>>();
            let range = 0x1000 + start..0x1000 + start + 10;
            let mut found = false;
            X86_64::possible_branches(&code, 0x1000, std::slice::from_ref(&range), |_, _| found = true);
            prop_assert!(found || !X86_64::branches_into(&code, 0x1000, &range));
        }

        #[test]
        fn any_bytes_give_a_site_within_them_or_none(code in prop::collection::vec(any::<u8>(), 0..80)) {
            prop_assert!(X86_64::first_emulated(&code, !0).map_or(true, |offset| offset < code.len()));
        }
    }
}
