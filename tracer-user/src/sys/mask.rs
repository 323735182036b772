//! Blocks signals for the calling thread. A signal handler and the child of a fork may do so too.

use std::{mem, ptr};

/// The signals that a thread had blocked.
pub struct Mask(libc::sigset_t);

impl Mask {
    /// Blocks every signal, and returns the mask from before.
    pub fn block_all() -> Self {
        // SAFETY: a zeroed set is valid.
        unsafe {
            let (mut all, mut before) = (mem::zeroed(), mem::zeroed());
            libc::sigfillset(&raw mut all);
            libc::pthread_sigmask(libc::SIG_SETMASK, &raw const all, &raw mut before);
            Self(before)
        }
    }

    pub fn restore(self) {
        // SAFETY: the set is valid.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &raw const self.0, ptr::null_mut()) };
    }
}
