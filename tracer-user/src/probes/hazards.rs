//! The cases in which a return probe could kill a process.

use std::sync::OnceLock;

use super::Kernel;
use crate::target::Process;

const SYS_URETPROBE: libc::c_long = 335;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hazard {
    Go,
    Seccomp,
    ShadowStack,
}

impl Hazard {
    pub fn reason(self) -> &'static str {
        match self {
            Self::Go => "it contains Go code, whose runtime can crash on a stack that a return probe has changed",
            Self::Seccomp => {
                "it has a seccomp filter, and on this kernel the filter can block the system call that return probes use"
            }
            Self::ShadowStack => "it has a shadow stack, which return probes on this kernel do not keep in step",
        }
    }

    /// Hazards in how the process is confined. Go is found in its files instead.
    pub fn of_confinement(process: &Process, kernel: &Kernel) -> Option<Self> {
        if kernel.has_uretprobe_call && uretprobe_call_is_exempt() {
            return None;
        }
        let confinement = process.confinement();
        // The system call was added so that return probes could keep shadow stacks right.
        if kernel.has_uretprobe_call {
            confinement.seccomp.then_some(Self::Seccomp)
        } else {
            confinement.shadow_stack.then_some(Self::ShadowStack)
        }
    }
}

/// Whether seccomp lets the `uretprobe` system call through whatever the filter says. The fix was backported, so the
/// version does not tell: a child installs a filter that refuses the call, and makes it. A kernel that lets the call
/// through sees that it does not come from a probe, and sends SIGILL.
fn uretprobe_call_is_exempt() -> bool {
    const EXEMPT: i32 = 42;
    extern "C" fn reached_the_kernel(_signal: i32) {
        // SAFETY: `_exit` may be called from a signal handler.
        unsafe { libc::_exit(EXEMPT) }
    }
    let step = |code: u32, skip_if_not: u8, k: u32| libc::sock_filter { code: code as u16, jt: 0, jf: skip_if_not, k };
    let mut filter = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, SYS_URETPROBE as u32),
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
                libc::syscall(SYS_URETPROBE);
            }
            libc::_exit(0);
        }
        let mut status = 0;
        child > 0 && libc::waitpid(child, &mut status, 0) == child && libc::WEXITSTATUS(status) == EXEMPT
    })
}
