//! Passes signals on to the command of `gputrace run`.

use std::io;

use super::Pid;
pub(crate) use crate::sys::signals::{count_early_marks, early_marks};
use crate::sys::{self, fork::OneThread};

/// From now on, signals that would end gputrace go to the child instead, so that gputrace outlives it and reports.
///
/// # Safety
///
/// The process must have one thread.
#[expect(unsafe_code, reason = "the signature is public, and only the caller knows that there is one thread")]
pub unsafe fn pass_on(child: Pid) -> io::Result<()> {
    // SAFETY: by this function's contract.
    sys::signals::pass_on(&unsafe { OneThread::promise() }, child.0)
}
