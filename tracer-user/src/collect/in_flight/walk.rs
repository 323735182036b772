//! Unwinds a thread from outside. The stack above an open call does not change, so it can be read while the thread runs.

use gputrace_ebpf::unwind::{End, MAX_FRAMES, Registers, Rule, SavedBp, StackMemory};

use super::Inspector;
use crate::{collect::Sink, symbols, target::Memory};

/// How far above its stack pointer a frame's base is looked for.
const MAX_FRAME_BYTES: u64 = 32 << 10;

/// Reads a thread's stack from a sample, and beyond the sample from the live process.
struct View<'a> {
    memory: &'a Memory,
    sampled_at: u64,
    sampled: &'a [u8],
}

impl StackMemory for View<'_> {
    fn word(&mut self, address: u64) -> Option<u64> {
        let sampled = self.sampled.get(address.wrapping_sub(self.sampled_at) as usize..).and_then(<[u8]>::first_chunk);
        sampled.map(|bytes| u64::from_ne_bytes(*bytes)).or_else(|| self.memory.word(address))
    }
}

impl<S: Sink> Inspector<'_, S> {
    fn is_cuda_code(&mut self, pc: u64) -> bool {
        self.context.tracee.space.find(pc).is_some_and(|module| {
            let plan = self.context.tracer.survey(&module.elf);
            plan.cuda_code.as_ref().is_some_and(|code| module.in_memory(code).contains(&pc))
        })
    }

    /// Unwinds from `top`. `may_guess` says that `rbp` is unknown, so where a frame of CUDA's needs it, the stack is
    /// searched for the frame's base.
    pub(super) fn walk(&mut self, top: Registers, sampled: &[u8], may_guess: bool) -> (Vec<Registers>, End) {
        let mut frames = vec![top];
        let end = self.extend(&mut frames, (top.sp, sampled));
        let stuck = frames[frames.len() - 1];
        if !(may_guess && end == End::Unreadable && stuck.bp == 0 && self.is_cuda_code(stuck.pc)) {
            return (frames, end);
        }
        // The base holds the caller's `rbp`, under a return address, and leads on to the thread's first function.
        for bp in (stuck.sp.next_multiple_of(16)..stuck.sp + MAX_FRAME_BYTES).step_by(16) {
            let Some(above) = self.memory.word(bp + 8) else { break };
            let mut rest = vec![Registers { bp, ..stuck }];
            if self.context.tracee.space.find(above).is_some() && self.extend(&mut rest, (0, &[])) == End::Complete {
                frames.extend(&rest[1..]);
                return (frames, End::Complete);
            }
        }
        (frames, end)
    }

    fn extend(&self, frames: &mut Vec<Registers>, (sampled_at, sampled): (u64, &[u8])) -> End {
        let mut view = View { memory: &self.memory, sampled_at, sampled };
        while let Some(frame) = frames.last().copied().filter(|_| frames.len() < MAX_FRAMES) {
            let module = self.context.tracee.space.find(frame.pc);
            let rule = module.map(|module| symbols::rule_at(&module.elf, frame.pc.wrapping_sub(module.bias)));
            // The vDSO has no file to take rules from, but keeps frame pointers. A spinning thread is often there,
            // reading the clock.
            let in_vdso = (frames.len() == 1 && !sampled.is_empty()).then_some(Rule::from_bp(16, SavedBp::At(-16)));
            match rule.or(in_vdso).unwrap_or(Rule::stop(End::UnknownCode)).step(frame, &mut view) {
                Ok(caller) => frames.push(caller),
                Err(end) => return end,
            }
        }
        End::DepthLimit
    }
}
