//! Unwinds a thread from outside its process. The frames above a call that has not returned do not change, so they can
//! be read while the thread runs.

use gputrace_ebpf::unwind::{End, MAX_FRAMES, Registers, Rule, SavedBp, StackMemory};

use super::{AddressSpace, rule_at};

/// How far above its stack pointer a frame's base is looked for.
const MAX_FRAME_BYTES: u64 = 32 << 10;

/// Reads a thread's stack from a sample, and beyond the sample from the live process.
pub struct Unwinder<'a, F> {
    pub space: &'a AddressSpace,
    /// Reads a word of the live process.
    pub live: F,
    pub top: Registers,
    /// A copy of the stack from `top` on. It is empty for a thread that is asleep.
    pub sampled: &'a [u8],
}

impl<F: FnMut(u64) -> Option<u64>> StackMemory for Unwinder<'_, F> {
    fn word(&mut self, address: u64) -> Option<u64> {
        let sampled = self.sampled.get(address.wrapping_sub(self.top.sp) as usize..).and_then(<[u8]>::first_chunk);
        sampled.map(|bytes| u64::from_ne_bytes(*bytes)).or_else(|| (self.live)(address))
    }
}

impl<F: FnMut(u64) -> Option<u64>> Unwinder<'_, F> {
    pub fn walk(&mut self) -> (Vec<Registers>, End) {
        let mut frames = vec![self.top];
        let end = self.extend(&mut frames, !self.sampled.is_empty());
        (frames, end)
    }

    /// Goes on with a walk that ended for want of the frame pointer, which the kernel does not give for a thread that
    /// is asleep. It searches the stack for the last frame's base, and returns whether the stack is now whole.
    pub fn search_for_base(&mut self, frames: &mut Vec<Registers>, end: End) -> bool {
        let Some(last) = frames.last().copied().filter(|last| end == End::Unreadable && last.bp == 0) else {
            return false;
        };
        // The base holds the caller's frame pointer, under a return address, and leads on to the thread's first function.
        for bp in (last.sp.saturating_add(15) & !15..last.sp.saturating_add(MAX_FRAME_BYTES)).step_by(16) {
            let Some(above) = self.word(bp + 8) else { break };
            let mut rest = vec![Registers { bp, ..last }];
            if self.space.find(above).is_some() && self.extend(&mut rest, false) == End::Complete {
                frames.extend(&rest[1..]);
                return true;
            }
        }
        false
    }

    fn extend(&mut self, frames: &mut Vec<Registers>, may_start_in_vdso: bool) -> End {
        while let Some(frame) = frames.last().copied().filter(|_| frames.len() < MAX_FRAMES) {
            let rule = self.space.find(frame.pc).map(|module| rule_at(&module.elf, frame.pc.wrapping_sub(module.bias)));
            // The vDSO has no file to take rules from, but keeps frame pointers. A spinning thread is often there,
            // reading the clock.
            let in_vdso = (frames.len() == 1 && may_start_in_vdso).then_some(Rule::from_bp(16, SavedBp::At(-16)));
            match rule.or(in_vdso).unwrap_or(Rule::stop(End::UnknownCode)).step(frame, self) {
                Ok(caller) => frames.push(caller),
                Err(end) => return end,
            }
        }
        End::DepthLimit
    }
}
