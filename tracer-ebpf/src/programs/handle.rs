//! Passes references to global functions as integers, since Linux 5.10 lets those take no pointers.
//!
//! Everything that is passed lies in a map value, which the function looks up again.

use aya_ebpf::maps::Array;
use gputrace_ebpf::{
    plan::Plan,
    python::Interpreter,
    record::{self, Call, OpenCall},
    regions::Watch,
};

use crate::{
    kernel,
    maps::PLANS,
    python, regions,
    thread::{self, MAX_OPEN, Thread, Window},
};

pub trait Handle {
    fn handle(&self) -> u64;
    fn find(handle: u64) -> Option<*mut Self>;
}

/// Returns the handle of a value that a global function is about to use.
///
/// The compiler takes a reference for the only way to its value. Unless it sees the reference escape, it keeps the value in
/// registers across the call, and so misses what the function writes.
#[inline(always)]
pub fn pass<T: Handle>(value: &T) -> u64 {
    // SAFETY: it changes nothing. For why it is not empty, see `kernel::opaque`.
    unsafe { core::arch::asm!("{} += 0", in(reg) value, options(nostack)) };
    value.handle()
}

/// Implements [`Handle`] for types that are passed only as a certain part of the current thread's state.
macro_rules! of_current_thread {
    ($($type:ty: |$id:ident| $find:expr;)*) => {$(
        impl Handle for $type {
            #[inline(always)]
            fn handle(&self) -> u64 {
                kernel::thread_id().into()
            }

            #[inline(always)]
            fn find(handle: u64) -> Option<*mut Self> {
                let $id = handle as u32;
                Some(&raw mut $find)
            }
        }
    )*};
}

of_current_thread! {
    Watch: |id| thread::find(id)?.watch;
    Window: |id| thread::find(id)?.window;
    record::Stack: |id| thread::find(id)?.stack;
    python::Thread: |id| *python::PYTHON_THREADS.get_ptr_mut(id)?;
    regions::Frames: |id| *regions::frames(id)?;
}

#[cfg(bpf_target_arch = "x86_64")]
of_current_thread! {
    [OpenCall; MAX_OPEN]: |id| thread::find(id)?.open;
}

/// After an exec, a thread's state is under an id that it no longer has.
impl Handle for Thread {
    #[inline(always)]
    fn handle(&self) -> u64 {
        self.id.into()
    }

    #[inline(always)]
    fn find(handle: u64) -> Option<*mut Self> {
        thread::find(handle as u32).map(core::ptr::from_mut)
    }
}

/// A call is passed only as one of its thread's open calls.
impl Handle for Call {
    #[inline(always)]
    fn handle(&self) -> u64 {
        u64::from(self.header.thread) << 32 | u64::from(low_half(self))
    }

    #[inline(always)]
    fn find(handle: u64) -> Option<*mut Self> {
        let open = &mut thread::find((handle >> 32) as u32)?.open;
        Some(&raw mut open[kernel::opaque(index_from::<OpenCall>(&open[0], handle).into()) as usize % MAX_OPEN].record)
    }
}

/// Implements [`Handle`] for types that are passed only as the values of an array.
macro_rules! of_array {
    ($($type:ty: $array:expr;)*) => {$(
        impl Handle for $type {
            #[inline(always)]
            fn handle(&self) -> u64 {
                low_half(self).into()
            }

            #[inline(always)]
            fn find(handle: u64) -> Option<*mut Self> {
                let array: &Array<Self> = &$array;
                array.get_ptr_mut(index_from(array.get(0)?, handle))
            }
        }
    )*};
}

of_array! {
    Plan: PLANS;
    Interpreter: python::INTERPRETERS;
}

/// The index of the element whose address ends like `handle`, in an array that begins with `first`. The kernel keeps the
/// values of an array a multiple of eight bytes apart.
#[inline(always)]
fn index_from<T>(first: &T, handle: u64) -> u32 {
    (handle as u32).wrapping_sub(low_half(first)) / size_of::<T>().next_multiple_of(8) as u32
}

/// The low half of an address. Unlike the whole, the verifier takes it for a plain number.
#[inline(always)]
fn low_half<T>(value: &T) -> u32 {
    let low: u32;
    // SAFETY: it only copies a register.
    unsafe { core::arch::asm!("w0 = w1", in("r1") value, lateout("w0") low, options(readonly, nostack)) };
    low
}
