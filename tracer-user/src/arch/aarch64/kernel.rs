//! What the kernel does with an instruction under a uprobe. Only what holds from Linux 5.10 on is relied on. See
//! `arm_probe_decode_insn` in
//! <https://github.com/gregkh/linux/blob/v6.12.122/arch/arm64/kernel/probes/decode-insn.c>.

use super::instruction::{Instruction, Operation};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Treatment {
    Emulated,
    Stepped,
    Refused,
}

pub fn treatment(instruction: &Instruction) -> Treatment {
    let is = |mask: u32, value: u32| instruction.word & mask == value;
    let only_if = |condition, treatment| if condition { treatment } else { Treatment::Refused };
    match instruction.operation {
        Operation::Jump(_) | Operation::Call(_) | Operation::Address(..) | Operation::Page(..) => Treatment::Emulated,
        // The kernel does not know that `bc.cond` is a branch, and would step it from the wrong address.
        Operation::Branch(_) => only_if(!is(0xff00_0010, 0x5400_0010), Treatment::Emulated),
        // It refuses the forms that authenticate their target, such as `retaa`.
        Operation::JumpTo(_) | Operation::CallTo(_) | Operation::Return => {
            only_if(is(0x0100_fc1f, 0), Treatment::Emulated)
        }
        Operation::Leave | Operation::Literal(_) => Treatment::Refused,
        // Newer kernels emulate `nop`.
        Operation::Nothing => Treatment::Stepped,
        // Of the system instructions, those are let through that start functions: `paciasp`, `pacibsp` and the `mrs` of
        // the thread pointer.
        _ if is(0x1c00_0000, 0x1400_0000) => {
            only_if(is(0xffff_ffbf, 0xd503_233f) || is(0xffff_ffe0, 0xd53b_d040), Treatment::Stepped)
        }
        // It cannot step exclusive loads and stores, nor the instructions that copy or set memory.
        _ => only_if(!is(0x3f80_0000, 0x0800_0000) && !is(0x3b20_0c00, 0x1900_0400), Treatment::Stepped),
    }
}
