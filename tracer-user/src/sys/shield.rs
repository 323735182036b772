//! Sets and removes probes where a `kill -9` of gputrace cannot interrupt that.
//!
//! A thread that is being killed cannot write to another process's memory. If it is closing a link just then, or has to
//! undo one that it has half made, the kernel leaves those breakpoints in place for good. See `fatal_signal_pending` in
//! `__get_user_pages`, in <https://github.com/gregkh/linux/blob/v6.12.122/mm/gup.c>. An exit kills the other threads in
//! the same way. So such a call is made by a process of its own, which shares gputrace's memory and descriptors.

use std::{
    ffi::{c_int, c_long, c_void},
    io,
    mem::MaybeUninit,
    os::fd::{IntoRawFd, OwnedFd},
    ptr,
};

use super::{check, mask::Mask};

const STACK_BYTES: usize = 32 << 10;

struct Call {
    number: c_long,
    arguments: [usize; 3],
    result: Option<io::Result<i64>>,
}

impl Call {
    /// It takes no lock, since the thread that holds one may have been killed.
    unsafe fn make(&mut self) {
        let [first, second, third] = self.arguments;
        // SAFETY: the caller of `system_call` vouches for the arguments.
        self.result = Some(check(unsafe { libc::syscall(self.number, first, second, third) }));
    }
}

extern "C" fn in_child(call: *mut c_void) -> c_int {
    // SAFETY: the `Call` belongs to a thread that is suspended, or dead, until this process has exited.
    unsafe {
        // With a group and a name of its own, it escapes a signal to gputrace's group, and `pkill gputrace`.
        libc::setpgid(0, 0);
        libc::prctl(libc::PR_SET_NAME, c"probe-shield".as_ptr());
        (*call.cast::<Call>()).make();
    }
    0
}

/// Makes a system call in such a process, and waits for it. If none can be started, this thread makes the call.
///
/// # Safety
///
/// As for the system call itself.
pub(super) unsafe fn system_call(number: c_long, arguments: [usize; 3]) -> io::Result<i64> {
    let mut call = Call { number, arguments, result: None };
    let mut stack = [MaybeUninit::<u128>::uninit(); STACK_BYTES / size_of::<u128>()];
    // SAFETY: this thread is suspended while the child uses its `errno`, `call` and `stack`. No handler runs in the
    // child, which has every signal blocked. It has no exit signal, so no other wait for a child finds it.
    unsafe {
        let mask = Mask::block_all();
        let flags = libc::CLONE_VM | libc::CLONE_FILES | libc::CLONE_VFORK;
        match libc::clone(in_child, stack.as_mut_ptr_range().end.cast(), flags, (&raw mut call).cast()) {
            -1 => call.make(),
            child => _ = libc::waitpid(child, ptr::null_mut(), libc::__WCLONE),
        }
        mask.restore();
    }
    call.result.unwrap_or_else(|| Err(io::Error::other("the process that sets a probe was killed")))
}

/// Closes a link.
pub fn close(link: OwnedFd) {
    // SAFETY: the descriptor is given up.
    _ = unsafe { system_call(libc::SYS_close, [link.into_raw_fd() as usize, 0, 0]) };
}
