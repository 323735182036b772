//! x86-64, where a call pushes its return address.

use core::mem::offset_of;

use aya_ebpf::{EbpfContext, bindings::pt_regs};
use gputrace_ebpf::{
    pace::Fault,
    record::{OpenCall, StackChunk},
    unwind::{RETURN_ADDRESS_BYTES, Registers, is_trampoline},
};

use super::{Probed, SystemCall};
use crate::{
    kernel,
    once::once,
    thread::{MAX_OPEN, Thread, Window},
};

pub const WRITE: u64 = 1;
pub const MMAP: u64 = 9;
pub const MUNMAP: u64 = 11;
pub const WRITEV: u64 = 20;
pub const MREMAP: u64 = 25;
pub const FUTEX: u64 = 202;
pub(super) const SYSTEM_CALL_ARGUMENTS: [usize; 4] =
    [offset_of!(pt_regs, rdi), offset_of!(pt_regs, rsi), offset_of!(pt_regs, rdx), offset_of!(pt_regs, r10)];

pub type UserRegisters = pt_regs;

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
    fn link(&self) -> Option<u64> {
        None
    }

    #[inline(always)]
    fn caller(&self, address: u64) -> Registers {
        Registers { pc: address.wrapping_sub(1), sp: self.rsp + RETURN_ADDRESS_BYTES, bp: self.rbp }
    }
}

impl SystemCall {
    #[inline(always)]
    pub fn number(self) -> Option<u64> {
        self.register(offset_of!(pt_regs, orig_rax))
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

/// Whether a `pthread_t` is that of the thread with this thread pointer, in glibc and musl alike.
#[inline(always)]
pub fn is_pthread_of(pthread: u64, thread_pointer: u64) -> bool {
    pthread == thread_pointer
}

/// On entry to a function of the heap helper, the return address of the frame that it passes. Here that is on the stack.
#[inline(always)]
pub fn helpers_caller(_registers: &UserRegisters) -> u64 {
    0
}

/// Whether a function that was entered at `entry_sp` may still return, now that the stack pointer is `_sp`. Its return
/// address must still be the kernel's trampoline, or else `own`.
#[inline(always)]
pub fn may_return(entry_sp: u64, _sp: u64, own: Option<u64>) -> bool {
    kernel::read_user(entry_sp).is_none_or(|address| is_trampoline(address) || Some(address) == own)
}

/// Puts the real return addresses of the open calls into the thread's window, which was read from `address`.
#[inline(always)]
pub fn restore_in_window(thread: &mut Thread, address: u64) {
    once!(fn restore_window(words: &mut Window, address: u64, open: &[OpenCall; MAX_OPEN], depth: u64) = restore);
    restore_window(&mut thread.window, address, &thread.open, thread.depth);
}

/// As [`restore_in_window`], for a chunk of a copy.
#[inline(always)]
pub fn restore_in_chunk(chunk: &mut StackChunk, thread: &Thread) {
    // A chunk is in no map value, so the legacy programs cannot pass it to a global function.
    #[cfg(feature = "legacy")]
    use restore as restore_chunk;
    #[cfg(not(feature = "legacy"))]
    once!(fn restore_chunk(words: &mut [u64; gputrace_ebpf::record::CHUNK_BYTES / 8], address: u64, open: &[OpenCall; MAX_OPEN], depth: u64) = restore);
    restore_chunk(&mut chunk.words, chunk.address, &thread.open, thread.depth);
}

/// The kernel has replaced the return address of each open call with its trampoline. This puts the real ones into a
/// piece of the stack that was read from `address`; of a chain of tail calls, the outermost has it. See
/// `prepare_uretprobe` in <https://github.com/gregkh/linux/blob/v6.12.122/kernel/events/uprobes.c>.
#[inline(always)]
fn restore<const N: usize>(words: &mut [u64; N], address: u64, open: &[OpenCall; MAX_OPEN], depth: u64) {
    let mut restored = 0;
    for call in open.iter().take(depth as usize) {
        if call.sp != restored
            && let Some(word) = words.get_mut(kernel::opaque(call.sp.wrapping_sub(address) / 8) as usize)
        {
            *word = call.record.caller;
        }
        restored = call.sp;
    }
}

/// A copy of the stack already has the real return addresses, so there is nothing more to send.
#[inline(always)]
pub fn send_returns(_thread: &Thread) -> bool {
    true
}
