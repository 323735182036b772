//! All that the programs know of a processor: its registers, its calling convention and its system calls.

#[cfg_attr(bpf_target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(bpf_target_arch = "aarch64", path = "aarch64.rs")]
mod native;

use gputrace_ebpf::{plan::REGISTER_WORDS, unwind::Registers};

pub use self::native::*;
use crate::kernel;

/// The user registers at a uprobe.
pub trait Probed {
    fn pc(&self) -> u64;
    fn sp(&self) -> u64;
    fn arguments(&self) -> [u64; REGISTER_WORDS];
    fn result(&self) -> u64;
    /// On entry to a function, its return address, if the processor has a register for that.
    fn link(&self) -> Option<u64>;
    /// On entry to a function that will return to `address`, the frame of its caller.
    fn caller(&self, address: u64) -> Registers;
}

/// The kernel's address of the registers with which a system call was made, or a fault was taken.
#[derive(Clone, Copy)]
pub struct SystemCall(pub u64);

impl SystemCall {
    #[inline(always)]
    fn register(self, offset: usize) -> Option<u64> {
        kernel::read_kernel(self.0, offset as u32)
    }

    /// Reads the first four arguments. The others are given as 0.
    #[inline(always)]
    pub fn arguments(self) -> Option<[u64; REGISTER_WORDS]> {
        let [first, second, third, fourth] = SYSTEM_CALL_ARGUMENTS;
        let mut words = [0; REGISTER_WORDS];
        (words[0], words[1]) = (self.register(first)?, self.register(second)?);
        (words[2], words[3]) = (self.register(third)?, self.register(fourth)?);
        Some(words)
    }

    /// The frame at the instruction that made the system call.
    #[inline(always)]
    pub fn frame(self) -> Option<Registers> {
        self.interrupted().map(|next| Registers { pc: next.pc.wrapping_sub(1), ..next })
    }
}
