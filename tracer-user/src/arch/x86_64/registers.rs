//! The general registers of an x86-64 thread, named by their roles.

use std::mem::offset_of;

use gputrace_ebpf::unwind::Registers;
use libc::{c_long, user_regs_struct};

/// The registers of a thread that ptrace has stopped.
#[derive(Clone, Copy)]
pub struct Stopped(pub user_regs_struct);

impl Stopped {
    /// Where `PTRACE_POKEUSER` finds the result of a system call.
    pub const RESULT_OFFSET: usize = offset_of!(user_regs_struct, rax);

    pub fn pc(&self) -> u64 {
        self.0.rip
    }

    pub fn sp(&self) -> u64 {
        self.0.rsp
    }

    pub fn top(&self) -> Registers {
        Registers::new(self.pc(), self.sp(), self.0.rbp)
    }

    pub fn thread_pointer(&self) -> u64 {
        self.0.fs_base
    }

    pub fn system_call(&self) -> c_long {
        self.0.orig_rax as c_long
    }

    pub fn result(&self) -> i64 {
        self.0.rax as i64
    }

    /// Whether it is in the system call that sets the thread pointer.
    pub fn sets_thread_pointer(&self) -> bool {
        const ARCH_SET_FS: u64 = 0x1002;
        self.system_call() == libc::SYS_arch_prctl && self.0.rdi == ARCH_SET_FS
    }

    /// The callee-saved registers.
    pub fn preserved(&self) -> Vec<u64> {
        let all = &self.0;
        vec![all.rbx, all.rbp, all.rsp, all.r12, all.r13, all.r14, all.r15, all.fs_base, all.gs_base]
    }

    /// The registers that a call may overwrite.
    pub fn scratch(&self) -> [u64; 10] {
        let all = &self.0;
        [all.rax, all.rcx, all.rdx, all.rsi, all.rdi, all.r8, all.r9, all.r10, all.r11, all.rip]
    }
}
