//! Keeps each thread's state. It is in an array indexed by the thread's id, or on a collision in a hash table.

use aya_ebpf::{
    bindings::BPF_NOEXIST,
    macros::map,
    maps::{Array, HashMap},
};
use bytemuck::Zeroable;
use gputrace_ebpf::{
    control::SEATS,
    meter::Walk,
    record::{OpenCall, Stack},
    regions::{MAX_THREAD_BYTES, Watch},
    unwind::PAGE_BYTES,
};

use crate::{
    last_walk::LastWalk,
    maps::{MAX_THREADS, ON_DEMAND},
    once::once,
};

/// The most calls that can be open at once on one thread. Deeper ones are counted as lost.
pub const MAX_OPEN: usize = 8;

/// A piece of the target's memory. Starting a read costs more than copying a page.
pub type Window = [u64; PAGE_BYTES as usize / 8];

#[repr(C)]
pub struct Thread {
    /// This must come first, where user space reads it.
    pub watch: Watch,
    pub depth: u64,
    /// Nonzero if the call at `depth` has returned or has no return probe, and waits to be sent with the one around it.
    pub is_held: u32,
    /// The page of its stack that a copy last found missing, as the low half of its number.
    pub missing_page: u32,
    /// When the system call that is changing its mappings began.
    pub map_start_ns: u64,
    /// How many stacks it has walked.
    pub walks: u32,
    pub id: u32,
    pub walk: Walk,
    /// For each open call, its families and those of the calls around it.
    pub families: [u8; MAX_OPEN],
    pub open: [OpenCall; MAX_OPEN],
    /// The address of the probe at the entry of the outermost open call. There is no room for those of the others.
    #[cfg(feature = "legacy")]
    pub entered_at: u64,
    pub last_walk: LastWalk,
    /// Where the piece of the user stack lies that the walk read last.
    pub window_address: u64,
    pub window_bytes: u64,
    /// After the walk, it holds the arguments of the call.
    pub window: Window,
    /// This comes last, since its end is hardly ever written, and shares a cache line with the next thread's state.
    pub stack: Stack,
}

#[repr(C)]
struct Slot {
    /// The id of the thread that has the slot, or 0. Other threads read this field too.
    owner: u64,
    thread: Thread,
}

const _: () = assert!(size_of::<Slot>() <= MAX_THREAD_BYTES);

#[map]
static THREAD_SLOTS: Array<Slot> = Array::with_max_entries(SEATS, 0);
#[map]
static THREADS: HashMap<u32, Thread> = HashMap::with_max_entries(MAX_THREADS - SEATS, ON_DEMAND);
/// The value that a new thread's state is copied from: it is too large for the program's stack.
#[map]
static BLANK_THREAD: Array<Thread> = Array::with_max_entries(1, 0);

/// The current thread's state, if it has any. `id` must be the current thread's.
#[inline(always)]
pub fn find(id: u32) -> Option<&'static mut Thread> {
    // SAFETY: only a thread's own probes use or remove its state, and they do not interrupt each other.
    unsafe { slot_of(id).map(|slot| &raw mut (*slot).thread).or_else(|| THREADS.get_ptr_mut(id)).map(|it| &mut *it) }
}

#[inline(always)]
fn slot_of(id: u32) -> Option<*mut Slot> {
    // SAFETY: a field of a map value.
    THREAD_SLOTS
        .get_ptr_mut(id % SEATS)
        .filter(|slot| unsafe { (&raw const (**slot).owner).read_volatile() } == id.into())
}

/// As [`find`], with a blank state for a thread that has none, if there is room.
#[inline(always)]
pub fn find_or_add(id: u32) -> Option<&'static mut Thread> {
    find(id).or_else(|| {
        add_thread(id.into());
        let thread = find(id)?;
        thread.id = id;
        Some(thread)
    })
}

once!(fn add_thread(id: u64) = claim_slot_or_insert);

#[inline(always)]
fn claim_slot_or_insert(id: u64) {
    let (Some(slot), Some(blank)) = (THREAD_SLOTS.get_ptr_mut(id as u32 % SEATS), BLANK_THREAD.get(0)) else { return };
    // SAFETY: it is the slot for this id.
    if unsafe { claim(slot, id) } {
        // SAFETY: it is this thread's alone now.
        let thread = unsafe { &mut (*slot).thread };
        // The rest is written before it is read.
        (thread.watch, thread.open[0].record.header) = (Zeroable::zeroed(), Zeroable::zeroed());
        (thread.depth, thread.is_held, thread.map_start_ns) = (0, 0, 0);
        thread.last_walk.space = 0;
        return;
    }
    let _ = THREADS.insert(id as u32, blank, BPF_NOEXIST.into());
}

#[inline(always)]
pub fn forget(id: u32) {
    let Some(slot) = slot_of(id) else {
        let _ = THREADS.remove(id);
        return;
    };
    // SAFETY: a field of a map value.
    unsafe { (&raw mut (*slot).owner).write_volatile(0) };
    #[cfg(feature = "legacy")]
    let _ = TAKEN_SLOTS.remove(id % SEATS);
}

/// Makes a thread the owner of its slot, if that has none.
///
/// # Safety
///
/// `slot` must be the one in [`THREAD_SLOTS`] for `id`.
#[cfg(not(feature = "legacy"))]
#[inline(always)]
unsafe fn claim(slot: *mut Slot, id: u64) -> bool {
    // SAFETY: a field of a map value.
    unsafe { crate::kernel::claim(&raw mut (*slot).owner, id) }
}

/// Linux 5.10 has no compare-and-swap for BPF, but only one thread can add a key to a table.
#[cfg(feature = "legacy")]
#[map]
static TAKEN_SLOTS: HashMap<u32, u8> = HashMap::with_max_entries(2 * SEATS, 0);

#[cfg(feature = "legacy")]
#[inline(always)]
unsafe fn claim(slot: *mut Slot, id: u64) -> bool {
    let is_first = TAKEN_SLOTS.insert(id as u32 % SEATS, 1, BPF_NOEXIST.into()).is_ok();
    if is_first {
        // SAFETY: a field of a map value.
        unsafe { (&raw mut (*slot).owner).write_volatile(id) };
    }
    is_first
}
