//! arm64, where a call leaves its return address in the link register, and the function saves it wherever it likes.

use core::mem::offset_of;

use aya_ebpf::{EbpfContext, bindings::user_pt_regs};
use gputrace_ebpf::{
    plan::{REGISTER_WORDS, helper},
    record::{Header, StackChunk, kind},
    unwind::{PAGE_BYTES, Registers, strip},
};

use super::{Probed, SystemCall};
use crate::{
    kernel,
    maps::config,
    once::once,
    output,
    repeat::bounded,
    thread::{MAX_OPEN, Thread},
};

pub const WRITE: u64 = 64;
pub const WRITEV: u64 = 66;
pub const FUTEX: u64 = 98;
pub const MUNMAP: u64 = 215;
pub const MREMAP: u64 = 216;
pub const MMAP: u64 = 222;

const FRAME_POINTER: usize = 29;
const LINK: usize = 30;
/// These follow the user's registers in the kernel's `pt_regs`. The first is kept apart, as the result replaces it. See
/// <https://github.com/gregkh/linux/blob/v6.12.122/arch/arm64/include/asm/ptrace.h>.
const FIRST_ARGUMENT: usize = size_of::<user_pt_regs>();
const NUMBER: usize = FIRST_ARGUMENT + 8;
pub(super) const SYSTEM_CALL_ARGUMENTS: [usize; 4] = [FIRST_ARGUMENT, 8, 16, 24];

/// A function's frame is searched for its return address in pieces of this many words, and no further than this.
const PIECE_WORDS: usize = 8;
const PIECE_BYTES: u64 = 8 * PIECE_WORDS as u64;
const MAX_PIECES: u64 = 256;

pub type UserRegisters = user_pt_regs;

impl Probed for user_pt_regs {
    #[inline(always)]
    fn pc(&self) -> u64 {
        self.pc
    }

    #[inline(always)]
    fn sp(&self) -> u64 {
        self.sp
    }

    #[inline(always)]
    fn arguments(&self) -> [u64; REGISTER_WORDS] {
        let all = &self.regs;
        [all[0], all[1], all[2], all[3], all[4], all[5], all[6], all[7]]
    }

    #[inline(always)]
    fn result(&self) -> u64 {
        self.regs[0]
    }

    #[inline(always)]
    fn link(&self) -> Option<u64> {
        Some(strip(self.regs[LINK]))
    }

    #[inline(always)]
    fn caller(&self, address: u64) -> Registers {
        Registers::new(address.wrapping_sub(1), self.sp, self.regs[FRAME_POINTER])
    }
}

impl SystemCall {
    #[inline(always)]
    pub fn number(self) -> Option<u64> {
        kernel::read_kernel::<u32>(self.0, NUMBER as u32).map(u64::from)
    }

    #[inline(always)]
    pub fn sp(self) -> Option<u64> {
        self.register(offset_of!(user_pt_regs, sp))
    }

    /// The frame at the instruction that is to run next.
    #[inline(always)]
    pub fn interrupted(self) -> Option<Registers> {
        let [bp, link, sp, pc] = kernel::read_kernel::<[u64; 4]>(self.0, 8 * FRAME_POINTER as u32)?;
        Some(Registers::new(pc, sp, bp).with_link(link))
    }
}

/// On entry to `longjmp`, the lowest stack pointer at which a call can have begun that outlasts the jump. A call begins
/// at its caller's stack pointer, so that is just above the one which the jump will restore.
#[inline(always)]
pub fn jump_target(context: &impl EbpfContext) -> Option<u64> {
    const SAVED_SP: u64 = 104;
    let is_address = |value: &u64| value >> 52 == 0 && value.is_multiple_of(16);
    let saved: u64 = kernel::read_user(kernel::registers(context).regs[0] + SAVED_SP)?;
    // musl stores it as it is, and glibc scrambles it with a secret of the process.
    let unscrambled = || Some(saved ^ pointer_guard(kernel::current_task())).filter(is_address);
    Some(saved).filter(is_address).or_else(unscrambled).map(|sp| sp + 8)
}

once!(fn pointer_guard(task: u64) -> u64 = read_pointer_guard);

/// glibc's secret is the second half of the random bytes that the kernel gave the program. Returns 0 if it is not found.
#[inline(always)]
fn read_pointer_guard(task: u64) -> u64 {
    const AT_RANDOM: u64 = 25;
    const MAX_ENTRIES: u64 = 24;
    let memory = kernel::read_kernel(task, config!(kernel.task_mm)).unwrap_or(0);
    let mut entry = [0u64; 2];
    let is_missing = bounded(MAX_ENTRIES, |index| {
        entry = kernel::read_kernel(memory + 16 * index, config!(kernel.mm_auxv)).unwrap_or([0; 2]);
        entry[0] != AT_RANDOM
    });
    if is_missing { 0 } else { kernel::read_user(entry[1] + 8).unwrap_or(0) }
}

/// Whether a `pthread_t` is that of the thread with this thread pointer. In glibc and musl alike it points to a struct
/// that ends just below, whose size depends on the release.
#[inline(always)]
pub fn is_pthread_of(pthread: u64, thread_pointer: u64) -> bool {
    pthread != 0 && thread_pointer.wrapping_sub(pthread) < PAGE_BYTES
}

/// On entry to a function of the heap helper, the return address of the frame that it passes.
#[inline(always)]
pub fn helpers_caller(registers: &UserRegisters) -> u64 {
    strip(kernel::opaque(registers.regs[helper::PC_WORD as usize]))
}

/// Whether a function that was entered at `entry_sp` may still return, now that the stack pointer is `sp`. Its return
/// address, which is the kernel's trampoline or else `own`, must be in the link register or on the stack between the two.
#[inline(always)]
pub fn may_return(entry_sp: u64, sp: u64, own: Option<u64>) -> bool {
    keeps_return(entry_sp, sp, own.unwrap_or(u64::MAX)) != 0
}

once!(fn keeps_return(entry_sp: u64, sp: u64, own: u64) -> u64 = find_return);
once!(fn piece_has_return(top: u64, sp: u64, own: u64, trampoline: u64) -> u64 = search_piece);

/// What cannot be read, or lies too far away, is taken to have the address.
#[inline(always)]
fn find_return(entry_sp: u64, sp: u64, own: u64) -> bool {
    let Some(link) = kernel::user_registers().and_then(|at| SystemCall(at).register(8 * LINK)).map(strip) else {
        return true;
    };
    let trampoline = trampoline().unwrap_or(u64::MAX);
    let mut is_found = true;
    if link != trampoline && link != own {
        bounded(MAX_PIECES, |index| {
            let top = entry_sp.wrapping_sub(index * PIECE_BYTES);
            is_found = top > sp;
            is_found && piece_has_return(top, sp, own, trampoline) == 0
        });
    }
    is_found
}

#[inline(always)]
fn search_piece(top: u64, sp: u64, own: u64, trampoline: u64) -> bool {
    let (mut words, bytes) = ([0u64; PIECE_WORDS], top.wrapping_sub(sp).min(PIECE_BYTES));
    !kernel::read_user_prefix(&mut words, bytes, top - bytes)
        || words.iter().any(|word| strip(*word) == trampoline || strip(*word) == own)
}

/// The address that return probes put in the link register. Other values on a stack are often the start of a page too, so
/// this must be exact. See `uprobe_get_trampoline_vaddr` in
/// <https://github.com/gregkh/linux/blob/v6.12.122/kernel/events/uprobes.c>.
#[inline(always)]
fn trampoline() -> Option<u64> {
    let word = kernel::read_kernel::<u64>;
    let memory = word(kernel::current_task(), config!(kernel.task_mm))?;
    // With addresses of 52 bits, this page alone lies above those of 48. What it is compared with has lost those bits.
    word(word(memory, config!(kernel.mm_slots))?, config!(kernel.slots_address)).map(strip)
}

/// Nobody knows where in its frame an open call has saved the trampoline's address, so it stays there. A walk asks for
/// the real one when it meets it.
#[inline(always)]
pub fn restore_in_window(_thread: &mut Thread, _address: u64) {}

#[inline(always)]
pub fn restore_in_chunk(_chunk: &mut StackChunk, _thread: &Thread) {}

/// Sends the real return addresses of the open calls, for user space to finish a walk with. Returns false if there was no
/// room.
#[inline(always)]
pub fn send_returns(thread: &Thread) -> bool {
    let write = |chunk: &mut StackChunk| {
        chunk.header = Header { kind: kind::STACK_CHUNK, flags: StackChunk::RETURNS, ..thread.stack.head.header };
        chunk.address = thread.depth;
        for index in 0..MAX_OPEN {
            let open = &thread.open[index];
            (chunk.words[2 * index], chunk.words[2 * index + 1]) = (open.sp, open.record.caller);
        }
        true
    };
    thread.depth == 0 || output::build(write).is_some()
}
