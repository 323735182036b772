//! Recognises the stack that a thread unwound last, without looking up an unwind rule.
//!
//! Where every frame has a fixed size, a return address decides where the next one lies. So if each is found where it
//! was, unwinding would give the same result.

use gputrace_ebpf::unwind::{MAX_FRAMES, StackMemory};

use crate::{
    arch::RETURN_ADDRESS_BYTES,
    kernel::{self, Loop},
    thread::Thread,
};

const FRAMES_PER_ROUND: usize = 32;

/// What is kept of a thread's last walk, beside its frames.
#[repr(C)]
pub struct LastWalk {
    /// The generation that it was made in, or 0 if it cannot be recognised.
    pub space: u64,
    /// The id of its native frames.
    pub id: u64,
    /// The stack pointer of its first frame, and how many words above that each frame's lay.
    pub sp: u64,
    pub words: [u16; MAX_FRAMES],
    /// The frames that have been found again.
    found: u64,
}

/// Whether the stack from `thread.stack.head.resume` has the frames that the thread holds.
#[inline(always)]
pub fn is_same_stack(thread: &mut Thread, space: u64) -> bool {
    if thread.last_walk.space != space || thread.stack.head.resume.pc != thread.stack.frames[0] {
        return false;
    }
    thread.last_walk.found = 1;
    Compare(thread).run((MAX_FRAMES / FRAMES_PER_ROUND) as u32);
    thread.last_walk.found == thread.stack.head.frame_count.into()
}

struct Compare<'a>(&'a mut Thread);

impl Loop for Compare<'_> {
    #[inline(always)]
    fn round(&mut self, _index: u32) -> bool {
        let thread = &mut *self.0;
        let (first, count) = (thread.last_walk.found, u64::from(thread.stack.head.frame_count));
        let bottom = thread.stack.head.resume.sp.wrapping_sub(RETURN_ADDRESS_BYTES);
        for step in 0..FRAMES_PER_ROUND as u64 {
            let next = first + kernel::opaque(step);
            let at = kernel::opaque(next) as usize % MAX_FRAMES;
            let address = bottom.wrapping_add(8 * u64::from(thread.last_walk.words[at]));
            if next >= count || thread.word(address) != Some(thread.stack.frames[at] + 1) {
                thread.last_walk.found = next;
                return false;
            }
        }
        thread.last_walk.found = first + FRAMES_PER_ROUND as u64;
        true
    }
}
