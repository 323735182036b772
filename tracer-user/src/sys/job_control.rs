//! Puts off the signals by which a terminal stops gputrace, as Ctrl-Z does.

use std::{
    mem, ptr,
    sync::atomic::{AtomicI32, Ordering::Relaxed},
};

/// The latest signal that was put off, or 0.
static DEFERRED: AtomicI32 = AtomicI32::new(0);

/// While it lives, no terminal stops gputrace. A stop that was asked for meanwhile happens when it is dropped.
pub struct DeferredStops(Vec<i32>);

impl DeferredStops {
    /// A signal that is ignored, or has a handler, stays so.
    pub fn begin() -> Self {
        extern "C" fn defer(signal: i32) {
            DEFERRED.store(signal, Relaxed);
        }
        // SAFETY: `sigaction` is valid when zeroed, and the handler only stores to an atomic.
        let catch = |signal: &i32| unsafe {
            let mut old: libc::sigaction = mem::zeroed();
            libc::sigaction(*signal, ptr::null(), &raw mut old) == 0
                && old.sa_sigaction == libc::SIG_DFL
                && libc::signal(*signal, defer as *const () as libc::sighandler_t) != libc::SIG_ERR
        };
        Self([libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU].into_iter().filter(catch).collect())
    }
}

impl Drop for DeferredStops {
    fn drop(&mut self) {
        for &signal in &self.0 {
            // SAFETY: it restores the default action, and then only has that taken.
            unsafe {
                libc::signal(signal, libc::SIG_DFL);
                if DEFERRED.compare_exchange(signal, 0, Relaxed, Relaxed).is_ok() {
                    libc::raise(signal);
                }
            }
        }
    }
}
