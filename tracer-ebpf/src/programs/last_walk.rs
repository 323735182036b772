//! Recognises the stack that a thread unwound last, without looking up an unwind rule.
//!
//! Where every frame has a fixed size, a return address decides where the next one lies. So if each is found where it
//! was, unwinding would give the same result.

use gputrace_ebpf::unwind::{MAX_FRAMES, RETURN_ADDRESS_BYTES, Rule, StackMemory, strip};

use crate::{kernel, repeat::repeat, thread::Thread};

const FRAMES_PER_ROUND: usize = 32;
const ROUNDS: u32 = (MAX_FRAMES / FRAMES_PER_ROUND) as u32;

/// What is kept of a thread's last walk, beside its frames.
#[repr(C)]
pub struct LastWalk {
    /// The generation that it was made in, or 0 if it cannot be recognised.
    pub space: u64,
    /// The id of its native frames.
    pub id: u64,
    /// The stack pointer of its first frame.
    sp: u64,
    /// For each frame, how many words above the first frame's address its own lay.
    pub words: [u16; MAX_FRAMES],
    /// While a stack is compared, the frames that have been found again. While it is unwound on arm64, how far below its
    /// stack pointer the next frame's address lay.
    progress: u64,
}

impl LastWalk {
    #[inline(always)]
    pub fn begin(&mut self, space: u64, sp: u64) {
        (self.space, self.sp, self.progress) = (space, sp, 0);
    }

    /// Notes the rule that has led to the next frame.
    #[inline(always)]
    pub fn note_rule(&mut self, rule: Rule) {
        if RETURN_ADDRESS_BYTES == 0 {
            self.progress = rule.return_slot();
        }
    }

    /// The value of [`Self::words`] for the next frame, which has this stack pointer.
    #[inline(always)]
    pub fn words_to(&self, sp: u64) -> u64 {
        sp.wrapping_sub(self.sp).wrapping_sub(if RETURN_ADDRESS_BYTES == 0 { self.progress } else { 0 }) / 8
    }
}

/// Whether the stack from `thread.stack.head.resume` has the frames that the thread holds.
#[inline(always)]
pub fn is_same_stack(thread: &mut Thread, space: u64) -> bool {
    if thread.last_walk.space != space || thread.stack.head.resume.pc != thread.stack.frames[0] {
        return false;
    }
    thread.last_walk.progress = 1;
    compare_frames(ROUNDS, thread);
    thread.last_walk.progress == thread.stack.head.frame_count.into()
}

repeat!(fn compare_frames(thread: &mut Thread) = compare, at most ROUNDS);

#[inline(always)]
fn compare(_round: u32, thread: &mut Thread) -> bool {
    let (first, count) = (thread.last_walk.progress, u64::from(thread.stack.head.frame_count));
    let bottom = thread.stack.head.resume.sp.wrapping_sub(RETURN_ADDRESS_BYTES);
    for step in 0..FRAMES_PER_ROUND as u64 {
        let next = first + kernel::opaque(step);
        let at = kernel::opaque(next) as usize % MAX_FRAMES;
        let address = bottom.wrapping_add(8 * u64::from(thread.last_walk.words[at]));
        if next >= count || thread.word(address).map(strip) != Some(thread.stack.frames[at] + 1) {
            thread.last_walk.progress = next;
            return false;
        }
    }
    thread.last_walk.progress = first + FRAMES_PER_ROUND as u64;
    true
}
