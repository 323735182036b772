//! Tells from a thread's system call and its stack why it waits.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::activity::{RawStack, Wait};
use crate::{
    collect::Subject,
    probes::api::libc::LIBC,
    symbols::python::sources,
    target::{Blocked, ThreadStatus},
    topics::gaps::saved::Cause,
};

/// The parts of Python's library that build queues, events and joins out of locks.
const PASSIVE_SOURCES: [&str; 4] = ["/threading.py", "/queue.py", "/concurrent/futures/", "/multiprocessing/"];

pub fn of_sleeper(subject: &Subject, status: &ThreadStatus, blocked: &Blocked, stack: &RawStack) -> Wait {
    let [first, second, ..] = blocked.arguments;
    let (cause, is_passive) = match status.system_call.as_deref() {
        _ if status.state == "stopped" => (Cause::Unknown, false),
        _ if status.state == "uninterruptible" => (Cause::Io, false),
        Some("futex") if is_gil(subject, first) => (Cause::Gil, false),
        Some("futex") => (Cause::Lock, !is_mutex(subject, blocked, stack)),
        Some("flock" | "fcntl") => (Cause::Lock, false),
        Some("nanosleep" | "clock_nanosleep" | "pause" | "restart_syscall") => (Cause::Sleep, false),
        // These wait for no descriptor at all, as `time.sleep` does before Python 3.11.
        Some("select" | "pselect6") if first == 0 => (Cause::Sleep, false),
        Some("poll" | "ppoll") if second == 0 => (Cause::Sleep, false),
        Some("read" | "readv") => (Cause::Io, !subject.process.is_file(first)),
        None | Some("write" | "writev" | "sendto" | "sendmsg" | "pread64" | "fsync" | "connect" | "ioctl") => {
            (Cause::Io, false)
        }
        Some(_) => (Cause::Io, true),
    };
    let is_pooled = is_passive && subject.python.is_some() && stack.python_frames().next().is_none();
    let futex = if status.system_call.as_deref() == Some("futex") { first } else { 0 };
    Wait { cause, is_passive, is_pooled, futex }
}

/// The GIL's mutex and conditions are the only ones inside `_PyRuntime` that a thread sleeps on for long.
fn is_gil(subject: &Subject, futex: u64) -> bool {
    subject.python.as_ref().is_some_and(|it| futex.wrapping_sub(it.runtime().address) < it.build.runtime_bytes)
}

fn is_mutex(subject: &Subject, blocked: &Blocked, stack: &RawStack) -> bool {
    /// The value of a contended mutex in glibc. Conditions and semaphores use another operation, or another value.
    const CONTENDED: u32 = 2;
    let [_, operation, value, ..] = blocked.arguments;
    match operation as i32 & libc::FUTEX_CMD_MASK {
        libc::FUTEX_WAIT if value as u32 == CONTENDED => return true,
        libc::FUTEX_LOCK_PI => return true,
        _ => {}
    }
    // Python's own lock is a semaphore, which the interpreter waits on with no extension module in between.
    let Some((python, frame)) = subject.python.as_ref().zip(stack.python_frames().next()) else { return false };
    let inner = stack.native.iter().take_while(|pc| !python.evaluates_at(**pc));
    let is_plain = inner.filter_map(|pc| subject.space.find(*pc)).all(|module| {
        let name = module.elf.file_name();
        module.elf.id == python.module.elf.id || LIBC.has_file(name) || name.starts_with("libpthread")
    });
    let file = frame.file.as_deref().unwrap_or_default();
    is_plain && !(sources::is_below_library(file) && PASSIVE_SOURCES.iter().any(|part| file.contains(part)))
}

/// Hashes the innermost line of Python that the user wrote, or else the innermost of all. Without Python it hashes the
/// native callers, since the address in the innermost function varies.
pub fn line_of(stack: &RawStack) -> u64 {
    let is_installed = |file: &str| sources::is_below_library(file) || sources::is_in_package(file);
    let own = stack.python_frames().find(|frame| frame.file.as_deref().is_some_and(|file| !is_installed(file)));
    match own.or_else(|| stack.python_frames().next()) {
        Some(frame) => FxBuildHasher.hash_one(frame),
        None => FxBuildHasher.hash_one(stack.native.get(1..)),
    }
}
