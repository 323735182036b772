//! Reads and writes the registers of an x86-64 thread.

use std::{io, mem::MaybeUninit};

use super::{Tid, is_wait};
use crate::{arch::Stopped, sys::check};

impl Tid {
    pub fn registers(self) -> io::Result<Stopped> {
        let mut registers = MaybeUninit::<libc::user_regs_struct>::zeroed();
        // SAFETY: the request writes one `user_regs_struct`, which is all integers.
        unsafe {
            check(libc::ptrace(libc::PTRACE_GETREGS, self.0, 0usize, registers.as_mut_ptr()))?;
            Ok(Stopped(registers.assume_init()))
        }
    }

    /// Has the kernel begin a wait again that has failed with `EINTR`, unless a handler runs. See `handle_signal` and
    /// `arch_do_signal_or_restart` in <https://github.com/gregkh/linux/blob/v6.12.122/arch/x86/kernel/signal.c>.
    pub fn restart_interrupted_wait(self) {
        const ERESTARTNOHAND: i64 = 514;
        let is_interrupted = |all: Stopped| all.result() == -i64::from(libc::EINTR) && is_wait(all.system_call());
        if self.registers().is_ok_and(is_interrupted) {
            // SAFETY: the request takes two numbers, and touches no memory of this process.
            unsafe { libc::ptrace(libc::PTRACE_POKEUSER, self.0, Stopped::RESULT_OFFSET, -ERESTARTNOHAND) };
        }
    }
}
