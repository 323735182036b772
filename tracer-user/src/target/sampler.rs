//! Takes one sample of a running thread's registers and stack, through a perf event.

use std::time::Duration;

use gputrace_ebpf::unwind::Registers;

use super::ThreadRegisters;
use crate::{
    arch::{Arch, Native},
    sys::perf::{Event, STACK_BYTES},
};

/// Takes one sample of a thread that runs, as a profiler would: a timer interrupts it once.
pub struct Sampler(Event);

impl Sampler {
    pub fn start(thread: u32) -> Option<Self> {
        Event::start(thread).map(Self)
    }

    /// Waits for the sample. Returns `None` if the thread has not run yet.
    pub fn sample(&self, timeout: Duration) -> Option<ThreadRegisters> {
        const SAMPLE: u32 = 9;
        let data = self.0.records(timeout);
        let word = |index: usize| data.as_chunks().0.get(index).map(|bytes| u64::from_ne_bytes(*bytes));
        // The words are the header, the ABI, the registers, the size asked for, the stack, and the size that could be
        // read. See `perf_output_sample_ustack` in
        // <https://github.com/gregkh/linux/blob/v6.12.122/kernel/events/core.c>.
        word(0).filter(|header| *header as u32 == SAMPLE)?;
        let size_at = 2 + Native::PERF_REGISTERS.count_ones() as usize;
        let stack = data.get(8 * (size_at + 1)..)?.get(..word(size_at + 1 + STACK_BYTES / 8)? as usize)?.to_vec();
        let top = Registers::new(word(size_at - 1)?, word(size_at - 2)?, word(2)?).with_link(word(3)?);
        Some(ThreadRegisters::new(top, stack))
    }
}
