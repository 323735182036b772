//! All that the programs know of x86-64: its registers, its calling convention and its system calls.

use core::mem::offset_of;

use aya_ebpf::{EbpfContext, bindings::pt_regs};
use gputrace_ebpf::{pace::Fault, unwind::Registers};

use crate::kernel;

pub const WRITE: u64 = 1;
pub const MMAP: u64 = 9;
pub const MUNMAP: u64 = 11;
pub const WRITEV: u64 = 20;
pub const MREMAP: u64 = 25;
pub const FUTEX: u64 = 202;
/// What a call pushes, and a return pops.
pub const RETURN_ADDRESS_BYTES: u64 = 8;

/// The user registers at a uprobe.
pub trait Probed {
    fn pc(&self) -> u64;
    fn sp(&self) -> u64;
    fn arguments(&self) -> [u64; 6];
    fn result(&self) -> u64;
    /// On entry to a function that will return to `address`, the frame of its caller.
    fn caller(&self, address: u64) -> Registers;
}

impl Probed for pt_regs {
    #[inline(always)]
    fn pc(&self) -> u64 {
        self.rip
    }

    #[inline(always)]
    fn sp(&self) -> u64 {
        self.rsp
    }

    #[inline(always)]
    fn arguments(&self) -> [u64; 6] {
        [self.rdi, self.rsi, self.rdx, self.rcx, self.r8, self.r9]
    }

    #[inline(always)]
    fn result(&self) -> u64 {
        self.rax
    }

    #[inline(always)]
    fn caller(&self, address: u64) -> Registers {
        Registers { pc: address.wrapping_sub(1), sp: self.rsp + RETURN_ADDRESS_BYTES, bp: self.rbp }
    }
}

/// The kernel's address of the registers with which a system call was made, or a fault was taken.
#[derive(Clone, Copy)]
pub struct SystemCall(pub u64);

impl SystemCall {
    #[inline(always)]
    fn register(self, offset: usize) -> Option<u64> {
        kernel::read_kernel(self.0, offset as u32)
    }

    #[inline(always)]
    pub fn number(self) -> Option<u64> {
        self.register(offset_of!(pt_regs, orig_rax))
    }

    /// Reads the first four arguments. The others are given as 0.
    #[inline(always)]
    pub fn arguments(self) -> Option<[u64; 6]> {
        Some([
            self.register(offset_of!(pt_regs, rdi))?,
            self.register(offset_of!(pt_regs, rsi))?,
            self.register(offset_of!(pt_regs, rdx))?,
            self.register(offset_of!(pt_regs, r10))?,
            0,
            0,
        ])
    }

    #[inline(always)]
    pub fn sp(self) -> Option<u64> {
        self.register(offset_of!(pt_regs, rsp))
    }

    /// The frame at the instruction that faulted.
    #[inline(always)]
    pub fn interrupted(self) -> Option<Registers> {
        let pc = self.register(offset_of!(pt_regs, rip))?;
        Some(Registers { pc, sp: self.sp()?, bp: self.register(offset_of!(pt_regs, rbp))? })
    }

    /// The frame at the instruction that made the system call.
    #[inline(always)]
    pub fn frame(self) -> Option<Registers> {
        self.interrupted().map(|next| Registers { pc: next.pc.wrapping_sub(1), ..next })
    }
}

/// Turns the processor's error code for a page fault into the flags of a [`Fault`]. See `x86_pf_error_code` in
/// <https://github.com/gregkh/linux/blob/v6.12.122/arch/x86/include/asm/trap_pf.h>.
#[inline(always)]
pub fn fault_flags(code: u64) -> u8 {
    let flag = |bit: u32, flag: u8| (code >> bit & 1) as u8 * flag;
    flag(0, Fault::PRESENT) | flag(1, Fault::WRITE) | flag(4, Fault::EXECUTE)
}

/// On entry to `longjmp`, the stack pointer that it will restore.
#[inline(always)]
pub fn jump_target(context: &impl EbpfContext) -> Option<u64> {
    const SAVED_SP: u64 = 48;
    const POINTER_GUARD: u64 = 0x30;
    let is_address = |value: &u64| value >> 47 == 0;
    let saved: u64 = kernel::read_user(kernel::registers(context).rdi + SAVED_SP)?;
    // musl stores it as it is, and glibc scrambles it with a secret of the process.
    if is_address(&saved) {
        return Some(saved);
    }
    Some(saved.rotate_right(17) ^ kernel::read_user::<u64>(kernel::thread_pointer() + POINTER_GUARD)?)
        .filter(is_address)
}
