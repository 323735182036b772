//! Unwinds the user stack with the rules that user space has installed. Where a rule is missing, it sends a copy of the
//! rest of the stack, from which user space finishes the walk and learns the rules.

use aya_ebpf::{bindings::BPF_ANY, macros::map, maps::Array};
use gputrace_ebpf::{
    control::Cookie,
    meter::{WALKS_PER_TIMING, Walk as Timing},
    record::{CHUNK_BYTES, Call, Header, MAX_COPY_BYTES, StackChunk, StackHead, kind},
    unwind::{End, MAX_FRAMES, PAGE_BYTES, RETURN_ADDRESS_BYTES, Rule, RuleBucket, StackMemory, mix, space_key},
};

use crate::{
    arch, kernel, last_walk,
    maps::{self, RULES, SENT, config},
    meter,
    once::once,
    output::{self, QUIETLY, URGENTLY},
    python,
    repeat::repeat,
    thread::Thread,
};

const CHUNK: u64 = CHUNK_BYTES as u64;
const MAX_CHUNKS: u32 = (MAX_COPY_BYTES / CHUNK_BYTES) as u32;
/// The frames for one round of `bpf_loop`. Each round ends in a return, which some processors' mitigations make dearer
/// than unwinding a frame. With 8, the verifier of Linux 6.18 takes over 300,000 steps.
const FRAMES_PER_ROUND: u32 = 4;
const ROUNDS: u32 = MAX_FRAMES as u32 / FRAMES_PER_ROUND;
/// A stack that is longer than this is read a page at a time from there.
const FIRST_READ_BYTES: u64 = 1024;

/// The sent stacks that were used last. The table behind this is spread over many pages, and a training step's own work
/// pushes those out of the processor's caches.
#[map]
static RECENTLY_SENT: Array<u64> = Array::with_max_entries(RECENT, 0);
const RECENT: u32 = 1 << 11;

#[inline(always)]
fn was_sent(id: u64) -> bool {
    let Some(recent) = RECENTLY_SENT.get_ptr_mut((id >> 32) as u32 % RECENT) else { return false };
    // SAFETY: a map value.
    unsafe {
        if recent.read_volatile() != id && SENT.get_ptr(id).is_none() {
            return false;
        }
        recent.write_volatile(id);
    }
    true
}

/// Walks from `thread.stack.head.resume`, and leaves the stack's id in that head. Returns flags for the call.
/// The thread's window must be of this call, or closed. With [`Cookie::PYTHON_ALONE`] a return address that is on the
/// stack need not have been read.
#[inline(always)]
pub fn record(thread: &mut Thread, cookie: Cookie) -> u8 {
    meter::walk(|| record_stack(thread, cookie))
}

once!(fn record_stack(thread: &mut Thread, cookie: Cookie) -> u8 = time_at_times);

#[inline(always)]
fn time_at_times(thread: &mut Thread, cookie: Cookie) -> u8 {
    thread.walks = thread.walks.wrapping_add(1);
    thread.walk.ns = if u64::from(thread.walks).is_multiple_of(WALKS_PER_TIMING) { kernel::now() } else { 0 };
    let flags = walk_and_send(thread, cookie);
    if thread.walk.ns != 0 {
        let header = Header { kind: kind::WALK, ..thread.stack.head.header };
        thread.walk = Timing { header, ns: kernel::now() - thread.walk.ns };
        output::send(&thread.walk, size_of_val(&thread.walk), QUIETLY);
    }
    flags
}

#[inline(always)]
fn walk_native(thread: &mut Thread, space: u64) {
    if last_walk::is_same_stack(thread, space) {
        (thread.stack.head.id, thread.stack.head.end) = (thread.last_walk.id, End::Complete as u16);
    } else {
        walk_frames(thread, space);
    }
}

once!(fn walk_frames(thread: &mut Thread, space: u64) = step_through_frames);

#[inline(always)]
fn step_through_frames(thread: &mut Thread, space: u64) {
    let head = &mut thread.stack.head;
    (head.id, head.frame_count, head.end) = (space, 0, End::DepthLimit as u16);
    thread.last_walk.begin(space, head.resume.sp);
    unwind_frames(ROUNDS, thread, space);
    thread.last_walk.id = thread.stack.head.id;
    if thread.stack.head.end == End::DepthLimit as u16 {
        thread.last_walk.space = 0;
    }
}

#[inline(always)]
fn walk_and_send(thread: &mut Thread, cookie: Cookie) -> u8 {
    let head = &mut thread.stack.head;
    head.generation = maps::generation(head.header.process);
    let space = space_key(config!(seed), head.header.process, head.generation);
    let mut python = python::Thread::current(head.header);
    let is_alone = cookie.has(Cookie::PYTHON_ALONE) && python.as_mut().is_some_and(|it| it.0.lives_in_python());
    if is_alone {
        (head.id, head.frame_count, head.end, thread.last_walk.space) = (space, 0, End::Complete as u16, 0);
    } else {
        if cookie.has(Cookie::PYTHON_ALONE) && RETURN_ADDRESS_BYTES != 0 {
            let at = head.resume.sp.wrapping_sub(RETURN_ADDRESS_BYTES);
            thread.stack.head.resume.pc = thread.word(at).unwrap_or(0).wrapping_sub(1);
        }
        walk_native(thread, space);
    }
    let python = python.and_then(|(it, interpreter)| python::walk(it, interpreter, &mut thread.stack));

    let copied = thread.stack.head.end == End::Miss as u16 && copy(thread);
    let head = &mut thread.stack.head;
    if copied {
        head.header.flags |= StackHead::COPIED;
        // The frames so far do not identify this stack.
        head.id = mix(head.id, kernel::now() ^ u64::from(head.header.thread) << 40);
    }
    head.id = mix(head.id, head.end.into());
    if !copied && was_sent(head.id) {
        return 0;
    }
    let length = size_of::<StackHead>() + 8 * usize::from(head.frame_count);
    if python.is_some_and(|frames| !python::send(frames, head))
        || !output::send(&thread.stack, length, if copied { URGENTLY } else { QUIETLY })
    {
        thread.stack.head.id = 0;
        return Call::STACK_LOST;
    }
    if copied {
        return 0;
    }
    // Only now that the record is in the buffer may other threads refer to it. If the map is full, it is sent again.
    let _ = SENT.insert(thread.stack.head.id, 1, BPF_ANY.into());
    0
}

repeat!(fn unwind_frames(thread: &mut Thread, space: u64) = step_some, at most ROUNDS);

#[inline(always)]
fn step_some(_round: u32, thread: &mut Thread, space: u64) -> bool {
    for _ in 0..FRAMES_PER_ROUND {
        if !step(thread, space) {
            return false;
        }
    }
    true
}

#[inline(always)]
fn step(thread: &mut Thread, space: u64) -> bool {
    let (frame, index) = (thread.stack.head.resume, thread.stack.head.frame_count);
    let at = kernel::opaque(index.into()) as usize % MAX_FRAMES;
    thread.stack.frames[at] = frame.pc;
    let words = thread.last_walk.words_to(frame.sp);
    thread.last_walk.words[at] = words as u16;
    thread.stack.head.frame_count = index + 1;
    thread.stack.head.id = mix(thread.stack.head.id, frame.pc);
    let (key, bucket) = RuleBucket::locate(space, frame.pc);
    let rule = RULES
        .get(bucket & config!(rule_mask) as u32)
        .and_then(|bucket| bucket.find(key))
        .unwrap_or(Rule::stop(End::Miss));
    if words > u16::MAX.into() || !rule.has_fixed_size() {
        thread.last_walk.space = 0;
    }
    match rule.step(frame, thread) {
        Ok(caller) => {
            thread.stack.head.resume = caller;
            thread.last_walk.note_rule(rule);
            true
        }
        Err(end) => {
            thread.stack.head.end = end as u16;
            // Any other end depends on more than the frames.
            if rule != Rule::stop(End::Complete) {
                thread.last_walk.space = 0;
            }
            false
        }
    }
}

impl Thread {
    /// Forgets the piece of stack that an earlier call read.
    #[inline(always)]
    pub fn close_window(&mut self) {
        self.window_bytes = 0;
    }
}

/// The window is a cached piece of the stack, so that one read serves several frames. A read stops at the end of the
/// page, since the next one may be missing.
impl StackMemory for Thread {
    #[inline(always)]
    fn word(&mut self, address: u64) -> Option<u64> {
        let mut offset = address.wrapping_sub(self.window_address);
        if !address.is_multiple_of(8) {
            return None;
        }
        if offset >= self.window_bytes {
            let most = if self.window_bytes == 0 { FIRST_READ_BYTES } else { PAGE_BYTES };
            (offset, self.window_address, self.window_bytes) =
                (0, address, most.min(PAGE_BYTES - address % PAGE_BYTES));
            if !kernel::read_user_prefix(&mut self.window, self.window_bytes, address) {
                self.close_window();
                return None;
            }
            if self.depth != 0 {
                arch::restore_in_window(self, address);
            }
        }
        Some(self.window[(kernel::opaque(offset / 8) % (PAGE_BYTES / 8)) as usize])
    }

    /// Of a chain of tail calls, the outermost has the real address.
    #[cfg(bpf_target_arch = "aarch64")]
    #[inline(always)]
    fn real_return(&mut self, address: u64, sp: u64) -> u64 {
        real_return_of(self, address, sp)
    }
}

#[cfg(bpf_target_arch = "aarch64")]
once!(fn real_return_of(thread: &mut Thread, address: u64, sp: u64) -> u64 = find_return);

#[cfg(bpf_target_arch = "aarch64")]
#[inline(always)]
fn find_return(thread: &Thread, address: u64, sp: u64) -> u64 {
    thread.open.iter().take(thread.depth as usize).find(|open| open.sp == sp).map_or(address, |open| open.record.caller)
}

/// Sends the stack from the frame that missed to its end, and returns whether it could begin to. If the budget runs out
/// on the way, the stack ends with [`End::CopyBudget`]; the part that was sent still teaches rules, which shorten the next
/// copy.
#[inline(always)]
fn copy(thread: &mut Thread) -> bool {
    if output::fill() >= config!(copy_fill) {
        thread.stack.head.end = End::CopyBudget as u16;
        return false;
    }
    let sp = thread.stack.head.resume.sp;
    thread.missing_page = !(sp / PAGE_BYTES) as u32;
    copy_chunks(MAX_CHUNKS, thread, sp & !(CHUNK - 1), kernel::stack_top(sp));
    true
}

repeat!(fn copy_chunks(thread: &mut Thread, start: u64, top: u64) = copy_chunk, at most MAX_CHUNKS);

#[inline(always)]
fn copy_chunk(index: u32, thread: &mut Thread, start: u64, top: u64) -> bool {
    let address = start + u64::from(index) * CHUNK;
    if address > top {
        return false;
    }
    if (address / PAGE_BYTES) as u32 == thread.missing_page {
        return true;
    }
    let sent = (output::fill() < config!(copy_fill)).then(|| {
        output::build(|chunk: &mut StackChunk| {
            let flags = if index == 0 { StackChunk::FIRST } else { 0 };
            chunk.header = Header { kind: kind::STACK_CHUNK, flags, ..thread.stack.head.header };
            chunk.address = address;
            let read = kernel::read_user_into(&mut chunk.words, address);
            arch::restore_in_chunk(chunk, thread);
            read
        })
    });
    match sent.flatten() {
        Some(true) if index != 0 || arch::send_returns(thread) => true,
        Some(false) => {
            // A large buffer on the stack may never have been touched. Unless the end is known, it may also be the end.
            thread.missing_page = (address / PAGE_BYTES) as u32;
            top - start <= MAX_COPY_BYTES as u64
        }
        _ => {
            thread.stack.head.end = End::CopyBudget as u16;
            false
        }
    }
}
