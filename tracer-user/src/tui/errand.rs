//! Runs slow work on a background thread, so that drawing never waits for it. Work on files runs with the user's own
//! rights, not with those that gputrace has for tracing.

use std::{ffi::CString, io, sync::mpsc, thread, time::Duration};

use rustix::{
    process::{Gid, Uid, getuid},
    thread::{
        CapabilitySet, CapabilitySets, capabilities, set_capabilities, set_thread_groups, set_thread_res_gid,
        set_thread_res_uid,
    },
};

use crate::{sys, target::Invoker};

/// Work on a thread of its own.
pub struct Errand<T>(mpsc::Receiver<io::Result<T>>);

impl<T: Send + 'static> Errand<T> {
    pub fn start(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> Self {
        let (send, result) = mpsc::channel();
        // A thread that cannot start drops its sender, which `result` reports.
        let _ = thread::Builder::new().name("tui-errand".into()).spawn(move || drop(send.send(work())));
        Self(result)
    }

    /// [`Self::start`] with only the rights of the user who started gputrace.
    pub fn as_user(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> Self {
        Self::start(|| give_up_rights().and_then(|()| work()))
    }

    /// Its result, once, if that comes within `timeout`.
    pub fn result(&self, timeout: Duration) -> Option<io::Result<T>> {
        match self.0.recv_timeout(timeout) {
            Ok(result) => Some(result),
            Err(mpsc::RecvTimeoutError::Timeout) => None,
            Err(mpsc::RecvTimeoutError::Disconnected) => Some(Err(io::Error::other("its thread failed"))),
        }
    }
}

/// For this thread alone. Its real ids stay, so that the user gains no power over the process.
fn give_up_rights() -> io::Result<()> {
    if let Some(user) = Invoker::from_sudo() {
        set_thread_groups(&groups(&user)?)?;
        set_thread_res_gid(None, Gid::from_raw(user.gid), None)?;
        set_thread_res_uid(None, Uid::from_raw(user.uid), None)?;
    } else if getuid().is_root() {
        return Ok(());
    }
    Ok(set_capabilities(None, CapabilitySets { effective: CapabilitySet::empty(), ..capabilities(None)? })?)
}

fn groups(user: &Invoker) -> io::Result<Vec<Gid>> {
    let name = CString::new(user.name.as_str())?;
    Ok(sys::user::groups(&name, user.gid).into_iter().map(Gid::from_raw).collect())
}
