//! On x86-64 the kernel decides whether a wait begins again, so nothing has to be remembered.

use libc::c_int;

use crate::target::ptrace::Tid;

#[derive(Default)]
pub struct Waits {}

impl Waits {
    pub fn see_every_signal(&mut self) {}

    pub fn before_interrupt(&mut self, _thread: Tid) {}

    pub fn forget(&mut self, _thread: Tid) {}

    pub fn before_release(&mut self, thread: Tid, _signal: Option<c_int>) {
        thread.restart_interrupted_wait();
    }
}
