//! Unwinds the user stack with the rules that user space has installed. Where a rule is missing, it sends a copy of the
//! rest of the stack, from which user space finishes the walk and learns the rules.

use aya_ebpf::{bindings::BPF_ANY, macros::map, maps::Array};
use gputrace_ebpf::{
    control::Cookie,
    meter::{WALKS_PER_TIMING, Walk as Timing},
    record::{CHUNK_BYTES, Call, Header, MAX_COPY_BYTES, OpenCall, StackChunk, StackHead, kind},
    unwind::{End, MAX_FRAMES, PAGE_BYTES, Rule, RuleBucket, StackMemory, mix, space_key},
};

use crate::{
    arch::RETURN_ADDRESS_BYTES,
    kernel::{self, Loop},
    maps::{self, RULES, SENT, config},
    meter,
    once::once,
    output::{self, QUIETLY, URGENTLY},
    python, repeat,
    thread::{MAX_OPEN, Thread, Window},
};

const CHUNK: u64 = CHUNK_BYTES as u64;
/// The frames for one round of `bpf_loop`. Each round ends in a return, which some processors' mitigations make dearer
/// than unwinding a frame. With 8, the verifier of Linux 6.18 takes over 300,000 steps.
const FRAMES_PER_ROUND: u32 = 4;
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
/// The thread's window must be of this call, or closed. With [`Cookie::PYTHON_ALONE`] the return address need not have
/// been read.
#[inline(always)]
pub fn record(thread: &mut Thread, cookie: Cookie) -> u8 {
    meter::walk(|| record_stack(thread, cookie))
}

once!(fn record_stack(thread: &mut Thread, cookie: Cookie) -> u8 = time_at_times);

#[inline(always)]
fn time_at_times(thread: &mut Thread, cookie: Cookie) -> u8 {
    thread.walks += 1;
    thread.walk.ns = if thread.walks.is_multiple_of(WALKS_PER_TIMING) { kernel::now() } else { 0 };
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
    if repeat::is_same_stack(thread, space) {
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
    (thread.last_walk.space, thread.last_walk.sp) = (space, head.resume.sp);
    Walk { thread, space }.run(MAX_FRAMES as u32 / FRAMES_PER_ROUND);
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
        if cookie.has(Cookie::PYTHON_ALONE) {
            let at = head.resume.sp.wrapping_sub(RETURN_ADDRESS_BYTES);
            thread.stack.head.resume.pc = thread.word(at).unwrap_or(0).wrapping_sub(1);
        }
        walk_native(thread, space);
    }
    let python = python.and_then(|(it, interpreter)| python::walk(it, interpreter, &mut thread.stack));

    let open = (&thread.open, thread.depth);
    let head = &mut thread.stack.head;
    let mut copied = false;
    if head.end == End::Miss as u16 {
        copied = output::fill() < config!(copy_fill);
        if !(copied && copy(head, open)) {
            head.end = End::CopyBudget as u16;
        }
        if copied {
            head.header.flags |= StackHead::COPIED;
            // The frames so far do not identify this stack.
            head.id = mix(head.id, kernel::now() ^ u64::from(head.header.thread) << 40);
        }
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

/// The walk's changing state is in the thread's map value, where the verifier does not try to track it.
struct Walk<'a> {
    thread: &'a mut Thread,
    space: u64,
}

impl Loop for Walk<'_> {
    #[inline(always)]
    fn round(&mut self, _index: u32) -> bool {
        for _ in 0..FRAMES_PER_ROUND {
            if !self.step() {
                return false;
            }
        }
        true
    }
}

impl Walk<'_> {
    #[inline(always)]
    fn step(&mut self) -> bool {
        let thread = &mut *self.thread;
        let (frame, index) = (thread.stack.head.resume, thread.stack.head.frame_count);
        let at = kernel::opaque(index.into()) as usize % MAX_FRAMES;
        thread.stack.frames[at] = frame.pc;
        let words = frame.sp.wrapping_sub(thread.last_walk.sp) / 8;
        thread.last_walk.words[at] = words as u16;
        thread.stack.head.frame_count = index + 1;
        thread.stack.head.id = mix(thread.stack.head.id, frame.pc);
        let (key, bucket) = RuleBucket::locate(self.space, frame.pc);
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
                restore_in_window(&mut self.window, address, &self.open, self.depth);
            }
        }
        Some(self.window[(kernel::opaque(offset / 8) % (PAGE_BYTES / 8)) as usize])
    }
}

once!(fn restore_in_window(words: &mut Window, address: u64, open: &[OpenCall; MAX_OPEN], depth: u64) = restore);
once!(fn restore_in_chunk(words: &mut [u64; CHUNK_BYTES / 8], address: u64, open: &[OpenCall; MAX_OPEN], depth: u64) = restore);

/// The kernel has replaced the return address of each open call with its trampoline. This puts the real ones into a
/// piece of the stack that was read from `address`; of a chain of tail calls, the outermost has it. See
/// `prepare_uretprobe` in <https://github.com/gregkh/linux/blob/v6.12.122/kernel/events/uprobes.c>.
#[inline(always)]
fn restore<const N: usize>(words: &mut [u64; N], address: u64, open: &[OpenCall; MAX_OPEN], depth: u64) {
    let mut restored = 0;
    for call in open.iter().take(depth as usize) {
        if call.sp != restored
            && let Some(word) = words.get_mut(kernel::opaque(call.sp.wrapping_sub(address) / 8) as usize)
        {
            *word = call.record.caller;
        }
        restored = call.sp;
    }
}

/// Sends the stack from the frame that missed to its end. Returns false if the budget ran out on the way; the part
/// that was sent still teaches rules, which shorten the next copy.
#[inline(always)]
fn copy(head: &StackHead, open: (&[OpenCall; MAX_OPEN], u64)) -> bool {
    let mut copy = Copy {
        open,
        header: head.header,
        start: head.resume.sp & !(CHUNK - 1),
        top: kernel::stack_top(head.resume.sp),
        hole: u64::MAX,
        in_budget: true,
    };
    copy.run((MAX_COPY_BYTES / CHUNK_BYTES) as u32);
    copy.in_budget
}

struct Copy<'a> {
    open: (&'a [OpenCall; MAX_OPEN], u64),
    header: Header,
    start: u64,
    top: u64,
    /// The page that was last found missing.
    hole: u64,
    in_budget: bool,
}

impl Loop for Copy<'_> {
    #[inline(always)]
    fn round(&mut self, index: u32) -> bool {
        let address = self.start + u64::from(index) * CHUNK;
        if address > self.top {
            return false;
        }
        if address / PAGE_BYTES == self.hole {
            return true;
        }
        let sent = (output::fill() < config!(copy_fill)).then(|| {
            output::build(|chunk: &mut StackChunk| {
                let flags = if index == 0 { StackChunk::FIRST } else { 0 };
                chunk.header = Header { kind: kind::STACK_CHUNK, flags, ..self.header };
                chunk.address = address;
                let read = kernel::read_user_into(&mut chunk.words, address);
                restore_in_chunk(&mut chunk.words, address, self.open.0, self.open.1);
                read
            })
        });
        self.in_budget = sent.flatten().is_some();
        if sent.flatten() == Some(false) {
            // A large buffer on the stack may never have been touched. Unless the end is known, it may also be the end.
            self.hole = address / PAGE_BYTES;
            return self.top - self.start <= MAX_COPY_BYTES as u64;
        }
        self.in_budget
    }
}
