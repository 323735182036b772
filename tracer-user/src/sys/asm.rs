//! Inline assembly. Its text comes from the processor's folder in `arch`.

use std::arch::{asm, naked_asm};

use crate::arch::assembly;

// The cost of a probe is measured on the next three functions. Each returns its own number, so that no linker folds two
// into one. They are sound because each follows the C calling convention, and does nothing else.

/// Starts with an instruction that the kernel emulates.
#[unsafe(naked)]
pub extern "C" fn emulated_entry(_: u64) -> i32 {
    naked_asm!(assembly!(emulated_entry))
}

/// Like [`emulated_entry`], but for a return probe as well.
#[unsafe(naked)]
pub extern "C" fn emulated_call(_: u64) -> i32 {
    naked_asm!(assembly!(emulated_call))
}

/// Starts with an instruction that the kernel single-steps.
#[unsafe(naked)]
pub extern "C" fn stepped_entry(_: u64) -> i32 {
    naked_asm!(assembly!(stepped_entry))
}

/// Starts to fetch 256 bytes into the cache, without waiting for them. Any address will do.
#[inline]
pub fn prefetch(address: *const u8) {
    // SAFETY: a prefetch never faults, and changes no register, flag or memory.
    unsafe { asm!(assembly!(prefetch), in(reg) address.addr(), options(nostack, readonly, preserves_flags)) }
}

/// Makes every processor run the instruction that has just been written at an address.
///
/// # Safety
///
/// The address must be readable.
pub unsafe fn code_changed(address: usize) {
    // SAFETY: it only maintains caches, for an address that is mapped.
    unsafe { asm!(assembly!(code_changed), in(reg) address, options(nostack, preserves_flags)) }
}
