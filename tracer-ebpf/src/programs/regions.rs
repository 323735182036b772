//! Records the names passed to NVTX, and the calls of `--region` functions.
//!
//! A `--region` function may throw, so it has ordinary probes on its entry and its exits. A call that leaves by none of
//! them is detected at the thread's next probe, by its stack pointer or its return address.

use aya_ebpf::{
    bindings::BPF_ANY,
    macros::map,
    maps::{Array, HashMap},
    programs::ProbeContext,
};
use gputrace_ebpf::{
    control::LostKey,
    record::{Call, Header, kind},
    regions::{Edge, LABEL_BYTES, Label, MAX_FRAMES, Watch, message, slot},
    unwind::PAGE_BYTES,
};

use crate::{
    arch::{self, Probed},
    cookie, kernel,
    maps::{MAX_THREADS, ON_DEMAND, PROCESSES, config},
    once::once,
    output,
    repeat::repeat,
    thread, watch,
};

/// Tells [`prune`] that no `--region` function is being entered.
const NO_FUNCTION: u64 = u64::MAX;

#[repr(C)]
pub struct Frame {
    /// The stack pointer and the return address on entry.
    sp: u64,
    caller: u64,
    function: u64,
}

pub type Frames = [Frame; MAX_FRAMES];

#[map]
static FRAMES: HashMap<u32, Frames> = HashMap::with_max_entries(MAX_THREADS, ON_DEMAND);
#[map]
static BLANK_FRAMES: Array<Frames> = Array::with_max_entries(1, 0);

#[inline(always)]
pub fn frames(id: u32) -> Option<&'static mut Frames> {
    // SAFETY: only a thread's own probes use or remove its entry, and they do not interrupt each other.
    FRAMES.get_ptr_mut(id).map(|frames| unsafe { &mut *frames })
}

#[inline(always)]
pub fn forget_thread(id: u32) {
    let _ = FRAMES.remove(id);
}

once!(pub fn send_label(call: &mut Call) = label);

/// Sends the string that an NVTX call was given. One on a page that is not resident is left for user space to read.
#[inline(always)]
fn label(call: &Call) {
    let (address, form) = match call.value(slot::WIDE_TEXT) {
        Some(address) => (address, message::UNICODE),
        None => (call.value(slot::TEXT).unwrap_or(0), call.value(slot::MESSAGE_TYPE).unwrap_or(message::ASCII)),
    };
    if address == 0 || !matches!(form, message::ASCII | message::UNICODE) {
        return;
    }
    output::build(|label: &mut Label| {
        (label.header, label.start_ns) = (Header { kind: kind::LABEL, ..call.header }, call.start_ns);
        if form == message::ASCII {
            return kernel::read_user_string(&mut label.text, address) > 0;
        }
        // A read that fails leaves zeros, which end a string that ends with its page.
        kernel::read_user_into(&mut label.text, address)
            || kernel::read_user_prefix(
                &mut label.text,
                (PAGE_BYTES - address % PAGE_BYTES).min(LABEL_BYTES as u64),
                address,
            )
    });
}

#[inline(always)]
pub fn edge(context: &ProbeContext) -> Option<()> {
    let cookie = cookie::of(context)?;
    PROCESSES.get(cookie.process().into()).filter(|process| process.live != 0)?;
    let (id, sp, what) = (kernel::thread_id(), kernel::registers(context).sp(), (cookie.0 >> Edge::COOKIE_SHIFT) as u8);
    if what & Edge::ENTERED != 0 && enter(cookie.process(), cookie.row().into(), kernel::registers(context)).is_none() {
        lose(cookie.process());
    }
    let watch = &mut thread::find(id)?.watch;
    if what & (Edge::RETURNED | Edge::LEAPT) == 0 || watch.frames == 0 {
        return None;
    }
    prune(watch, sp, NO_FUNCTION);
    // Functions that reached each other by tail calls share a stack pointer, and return together.
    leave_frames(MAX_FRAMES as u32, watch, frames(id)?, sp, (what & Edge::RETURNED).into());
    Some(())
}

#[inline(always)]
fn enter(process: u16, function: u64, registers: &impl Probed) -> Option<()> {
    let (id, sp) = (kernel::thread_id(), registers.sp());
    let thread = thread::find_or_add(id)?;
    if thread.watch.introduced == 0 {
        watch::introduce(thread, process);
    }
    let watch = &mut thread.watch;
    let frames = frames(id).or_else(|| {
        FRAMES.insert(id, BLANK_FRAMES.get(0)?, BPF_ANY.into()).ok()?;
        frames(id)
    })?;
    prune(watch, sp, function);
    let Some(frame) = frames.get_mut(kernel::opaque(watch.frames.into()) as usize) else {
        send(watch, Edge::TOO_DEEP, MAX_FRAMES as u32, 0);
        return Some(());
    };
    (frame.sp, frame.function) = (sp, function);
    frame.caller = registers.link().or_else(|| kernel::read_user(sp)).unwrap_or(0);
    send(watch, Edge::ENTERED, watch.frames.into(), function as u32);
    watch.frames += 1;
    Some(())
}

repeat!(fn leave_frames(watch: &mut Watch, frames: &Frames, sp: u64, returns: u64) = leave, at most MAX_FRAMES);

#[inline(always)]
fn leave(_round: u32, watch: &mut Watch, frames: &Frames, sp: u64, returns: u64) -> bool {
    let (depth, returns) = (u64::from(watch.frames).wrapping_sub(1), returns != 0);
    if frames.get(kernel::opaque(depth) as usize).is_none_or(|frame| frame.sp != sp) {
        return false;
    }
    send(watch, if returns { Edge::RETURNED } else { Edge::LEAPT }, depth as u32, 0);
    watch.frames -= u8::from(returns);
    returns
}

/// Reports and forgets the functions that have ended unseen, before a traced call at `sp`.
#[inline(always)]
pub fn before_call(watch: &mut Watch, sp: u64) {
    if watch.frames != 0 {
        prune(watch, sp, NO_FUNCTION);
    }
}

once!(fn prune(watch: &mut Watch, sp: u64, entering: u64) = check_frames);

/// Checks the outermost frame first, since the dead frame of an inner call can lie intact below an overwritten one.
#[inline(always)]
fn check_frames(watch: &mut Watch, sp: u64, entering: u64) {
    let Some(frames) = frames(kernel::thread_id()) else { return };
    prune_frames(MAX_FRAMES as u32, watch, frames, sp, entering);
}

repeat!(fn prune_frames(watch: &mut Watch, frames: &Frames, sp: u64, entering: u64) = check_frame, at most MAX_FRAMES);

#[inline(always)]
fn check_frame(index: u32, watch: &mut Watch, frames: &Frames, sp: u64, entering: u64) -> bool {
    let frame = frames.get(kernel::opaque(index.into()) as usize);
    let Some(frame) = frame.filter(|_| index < watch.frames.into()) else { return false };
    // The kernel's trampoline is there during a tail call to a traced function.
    let is_alive = (frame.sp > sp || (frame.sp == sp && frame.function != entering))
        && arch::may_return(frame.sp, sp, Some(frame.caller));
    if !is_alive {
        watch.frames = index as u8;
        send(watch, Edge::GONE, index, 0);
    }
    is_alive
}

#[inline(never)]
fn send(watch: &Watch, what: u8, depth: u32, function: u32) {
    let edge =
        Edge { header: output::header(kind::EDGE, what, watch.process), time_ns: kernel::now(), depth, function };
    if !output::send(&edge, size_of::<Edge>(), output::wake_for(edge.time_ns)) {
        lose(watch.process);
    }
}

#[inline(always)]
fn lose(process: u16) {
    output::count_lost(&LostKey { process, row: config!(edge_row) as u16, nested: 0 });
}
