//! What user space knows of x86-64.

#[cfg(not(all(target_arch = "x86_64", target_os = "linux", target_pointer_width = "64")))]
compile_error!("gputrace runs on x86-64 Linux only");

mod constants;
pub mod x86;

use std::{arch::naked_asm, mem::offset_of};

use gimli::{Register, X86_64};
use libc::{c_long, user_regs_struct};

pub use self::constants::Constants;

pub const NAME: &str = "x86-64";
pub const ELF_MACHINE: u16 = object::elf::EM_X86_64;
/// The relocation that adds the address at which a file is loaded.
pub const RELATIVE_RELOCATION: u32 = object::elf::R_X86_64_RELATIVE;
/// Where the dynamic loader looks last.
pub const LIBRARY_FOLDERS: &str = "/lib/x86_64-linux-gnu:/usr/lib/x86_64-linux-gnu:/lib64:/usr/lib64:/lib:/usr/lib";
/// What marks a library for this processor in `ld.so.cache`: `FLAG_ELF_LIBC6` and `FLAG_X8664_LIB64`.
pub const LOADER_CACHE_FLAGS: u32 = 0x0303;

/// As unwind tables number them.
pub const RETURN_ADDRESS: Register = X86_64::RA;
pub const SP: Register = X86_64::RSP;
pub const BP: Register = X86_64::RBP;

/// The instruction `int3`.
pub const BREAKPOINT: u8 = 0xcc;

/// Has a thread that hit a [`BREAKPOINT`] return from its signal handler to that address, which it gives.
pub fn back_to_breakpoint(context: &mut libc::ucontext_t) -> usize {
    let next = &mut context.uc_mcontext.gregs[libc::REG_RIP as usize];
    *next -= 1;
    *next as usize
}

pub const SYS_URETPROBE: c_long = 335;
/// The kernel's function for that system call, under the names that it may have.
pub const URETPROBE_FUNCTIONS: [&str; 2] = ["__x64_sys_uretprobe", "__do_sys_uretprobe"];
/// The member of the kernel's `thread_struct` that holds the thread pointer.
pub const THREAD_POINTER_MEMBER: &str = "fsbase";
/// The line of `/proc/PID/status` that tells of a shadow stack, and the word for it.
pub const SHADOW_STACK_STATUS: (&str, &str) = ("x86_Thread_features", "shstk");

/// ptrace's sets of vector registers: the whole, and the part that every processor has.
pub const VECTOR_SETS: [usize; 2] = [0x202, libc::NT_PRFPREG as usize];
/// Room for the largest XSAVE area, which holds AMX's tiles.
pub const VECTOR_WORDS: usize = 2048;
/// What a function may keep below its stack pointer.
pub const RED_ZONE: u64 = 128;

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

    /// Those that a call leaves as they are.
    pub fn preserved(&self) -> Vec<u64> {
        let all = &self.0;
        vec![all.rbx, all.rbp, all.rsp, all.r12, all.r13, all.r14, all.r15, all.fs_base, all.gs_base]
    }

    /// Those that a call may overwrite.
    pub fn scratch(&self) -> [u64; 10] {
        let all = &self.0;
        [all.rax, all.rcx, all.rdx, all.rsi, all.rdi, all.r8, all.r9, all.r10, all.r11, all.rip]
    }
}

// What the cost of a probe is measured on. Each returns its own number, so that no linker folds two into one.
#[unsafe(naked)]
pub extern "C" fn emulated_entry(_: u64) -> i32 {
    naked_asm!("push rbp", "mov eax, 1", "pop rbp", "ret")
}

#[unsafe(naked)]
pub extern "C" fn emulated_call(_: u64) -> i32 {
    naked_asm!("push rbp", "mov eax, 2", "pop rbp", "ret")
}

#[unsafe(naked)]
pub extern "C" fn stepped_entry(_: u64) -> i32 {
    naked_asm!("mov eax, 3", "ret")
}

/// Has the four cache lines from an address fetched, without waiting for them. Any address will do.
#[inline]
pub fn prefetch(address: *const u8) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    for line in 0..4 {
        // SAFETY: a prefetch never faults, and every x86-64 has SSE.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(address.wrapping_add(64 * line).cast()) };
    }
}
