//! Unwinds a thread from outside its process. The frames above a call that has not returned do not change, so they can
//! be read while the thread runs.

mod link;

use gputrace_ebpf::unwind::{Base, End, MAX_FRAMES, Registers, Rule, SavedBp, SavedReturn, StackMemory, strip};

use super::{AddressSpace, rule_at};
use crate::arch::{Arch, Native};

/// How far above its stack pointer a frame's base is looked for.
const MAX_FRAME_BYTES: u64 = 32 << 10;
/// The largest frame that a function of arm64's vDSO is taken to have.
const MAX_VDSO_FRAME_BYTES: i32 = 128;
/// The address of a frame that is known to be there, and could not be found.
pub const UNKNOWN_PC: u64 = 0;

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
        let end = self.extend(&mut frames);
        let may_be_in_vdso = frames.len() == 1 && end == End::UnknownCode && !self.sampled.is_empty();
        may_be_in_vdso.then(|| self.walk_from_vdso()).flatten().unwrap_or((frames, end))
    }

    /// The vDSO has no file to take rules from. A spinning thread is often there, reading the clock.
    fn walk_from_vdso(&mut self) -> Option<(Vec<Registers>, End)> {
        if !Native::HAS_LINK_REGISTER {
            // It keeps frame pointers.
            return Some(self.walk_by(Rule::of_frame(Base::Bp, 16, SavedReturn::At(-8), SavedBp::At(-16))?));
        }
        // Its functions are leaves. A frame's size is not known, so the first is taken that leads on to the end.
        let has_record = self.top.bp == self.top.sp && self.word(self.top.sp.wrapping_add(8)).map(strip) == self.link();
        let bp = |size: i32| if has_record { SavedBp::At(-size) } else { SavedBp::Unchanged };
        let sizes = (if has_record { 16 } else { 0 }..=MAX_VDSO_FRAME_BYTES).step_by(16);
        sizes
            .filter_map(|size| Some(self.walk_by(Rule::of_frame(Base::Sp, size, SavedReturn::Link, bp(size))?)))
            .find(|(frames, end)| *end == End::Complete && frames.len() > 2 || link::ends_in_trampoline(frames, *end))
    }

    /// Where the first frame's link register points, if that is known.
    fn link(&mut self) -> Option<u64> {
        Rule::ON_ENTRY.step(self.top, self).ok().map(|caller| caller.pc + 1)
    }

    /// Walks with a rule of one's own for the first frame.
    fn walk_by(&mut self, rule: Rule) -> (Vec<Registers>, End) {
        let mut frames = vec![self.top];
        let end = rule.step(self.top, self).map_or_else(
            |end| end,
            |caller| {
                frames.push(caller);
                self.extend(&mut frames)
            },
        );
        (frames, end)
    }

    /// Goes on with a sleeping thread's walk that ended for want of a register. Returns how it ends now, if the search
    /// of the stack has helped.
    pub fn search(&mut self, frames: &mut Vec<Registers>, end: End) -> Option<End> {
        let further = self.search_for_link(frames, end);
        self.search_for_base(frames, further.unwrap_or(end)).then_some(End::Complete).or(further)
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
            if self.space.find(strip(above)).is_some() && self.extend(&mut rest) == End::Complete {
                frames.extend(&rest[1..]);
                return true;
            }
        }
        false
    }

    fn rule(&self, pc: u64) -> Option<Rule> {
        self.space.find(pc).map(|module| rule_at(&module.elf, pc.wrapping_sub(module.bias)))
    }

    /// Recognises a signal's frame by its contents, since the code that goes with it may be in the vDSO.
    fn signal_rule(&mut self, frame: Registers) -> Option<Rule> {
        let (offset, mark) = Native::SIGNAL_FRAME_MARK?;
        (self.word(frame.sp.wrapping_add(offset))? == mark).then_some(Rule::SIGNAL_FRAME)
    }

    fn extend(&mut self, frames: &mut Vec<Registers>) -> End {
        while let Some(frame) = frames.last().copied().filter(|_| frames.len() < MAX_FRAMES) {
            let rule = self.rule(frame.pc).or_else(|| self.signal_rule(frame));
            match rule.unwrap_or(Rule::stop(End::UnknownCode)).step(frame, self) {
                Ok(caller) => frames.push(caller),
                Err(end) => return end,
            }
        }
        End::DepthLimit
    }
}
