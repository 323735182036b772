//! The general registers of an arm64 thread, named by their roles.

use gputrace_ebpf::unwind::Registers;
use libc::c_long;

/// The registers of a thread that ptrace has stopped.
#[derive(Clone, Copy)]
pub struct Stopped {
    /// `x0` to `x30`, the stack pointer, the program counter and the status.
    pub general: [u64; 34],
    pub thread_pointer: u64,
    /// It is -1 outside a system call, and while the kernel looks at a thread's signals.
    pub system_call: i32,
}

impl Stopped {
    pub fn pc(&self) -> u64 {
        self.general[32]
    }

    pub fn sp(&self) -> u64 {
        self.general[31]
    }

    pub fn top(&self) -> Registers {
        Registers::new(self.pc(), self.sp(), self.general[29]).with_link(self.general[30])
    }

    pub fn thread_pointer(&self) -> u64 {
        self.thread_pointer
    }

    pub fn system_call(&self) -> c_long {
        self.system_call.into()
    }

    /// The system call that it is about to make, or has just made, if it is at one.
    pub fn requested_call(&self) -> c_long {
        self.general[8] as c_long
    }

    pub fn result(&self) -> i64 {
        self.general[0] as i64
    }

    /// A thread sets its pointer without the kernel, so this holds from the next system call on.
    pub fn sets_thread_pointer(&self) -> bool {
        self.thread_pointer != 0
    }

    /// The callee-saved registers.
    pub fn preserved(&self) -> Vec<u64> {
        [&self.general[19..30], &[self.sp(), self.thread_pointer]].concat()
    }

    /// The registers that a call may overwrite.
    pub fn scratch(&self) -> Vec<u64> {
        [&self.general[..19], &[self.general[30], self.pc()]].concat()
    }
}
