//! Tests, in a child process, how this kernel applies seccomp filters to return probes.

use std::sync::OnceLock;

use crate::arch::{Arch, Native};

/// Whether seccomp lets the `uretprobe` system call through whatever the filter says. The fix was backported, so the
/// version does not tell: a child installs a filter that refuses the call, and makes it. A kernel that lets the call
/// through sees that it does not come from a probe, and sends SIGILL. See `seccomp_uprobe_exception` in
/// <https://github.com/gregkh/linux/blob/v6.12.122/kernel/seccomp.c>.
pub fn uretprobe_call_is_exempt() -> bool {
    const EXEMPT: i32 = 42;
    extern "C" fn reached_the_kernel(_signal: i32) {
        // SAFETY: `_exit` may be called from a signal handler.
        unsafe { libc::_exit(EXEMPT) }
    }
    let step = |code: u32, skip_if_not: u8, k: u32| libc::sock_filter { code: code as u16, jt: 0, jf: skip_if_not, k };
    let mut filter = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, Native::SYS_URETPROBE as u32),
        step(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
        step(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    static ANSWER: OnceLock<bool> = OnceLock::new();
    // SAFETY: the child makes only system calls, on memory that it owns, and never returns.
    *ANSWER.get_or_init(|| unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::signal(libc::SIGILL, reached_the_kernel as *const () as libc::sighandler_t);
            if libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0
                && libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const program) == 0
            {
                libc::syscall(Native::SYS_URETPROBE);
            }
            libc::_exit(0);
        }
        let mut status = 0;
        child > 0 && libc::waitpid(child, &mut status, 0) == child && libc::WEXITSTATUS(status) == EXEMPT
    })
}
