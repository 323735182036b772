//! Detects the processes in which a return probe is unsafe. They get entry probes only.

use super::{
    Kernel, Options,
    api::{self, Layer},
};
use crate::{symbols::Elf, sys::seccomp::uretprobe_call_is_exempt, target::Process};

/// The C library's, and Boost.Context's.
const STACK_SWITCHES: [&[u8]; 3] = [b"swapcontext", b"setcontext", b"jump_fcontext"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hazard {
    Go,
    Coroutines,
    Cancellation,
    Seccomp,
    ShadowStack,
    Neighbour,
}

impl Hazard {
    pub fn reason(self) -> &'static str {
        match self {
            Self::Go => "it contains Go code, whose runtime can crash on a stack that a return probe has changed",
            Self::Coroutines => {
                "it can switch stacks, and a switch inside a call with a return probe can end a process. If it never \
                 switches inside a CUDA call, give --keep-return-probes"
            }
            Self::Cancellation => {
                "it can cancel threads, and one that is cancelled inside a call with a return probe skips its \
                 destructors. If none is cancelled inside a CUDA call, give --keep-return-probes"
            }
            Self::Neighbour => "the kernel would apply them to another traced process too, which they could harm",
            Self::Seccomp => {
                "it has a seccomp filter, and on this kernel the filter can block the system call that return probes use"
            }
            Self::ShadowStack => "it has a shadow stack, which return probes on this kernel do not keep in step",
        }
    }

    /// Whether a file could contain a hazard at all. It is cheap, and true only of executables and of Go code.
    pub fn may_be_in(elf: &Elf) -> bool {
        elf.has_go_code || elf.segment_address(object::elf::PT_INTERP).is_some()
    }

    /// Finds a hazard in a file's code. `has_cuda` says that the file defines CUDA functions itself.
    pub(super) fn of_file(elf: &Elf, has_cuda: bool, options: &Options) -> Option<Self> {
        if elf.has_go_code {
            return Some(Self::Go);
        }
        // Common libraries, such as OpenSSL, import these functions for work that is far from any CUDA call. So they
        // count only in a program that calls CUDA itself.
        let is_program = Self::may_be_in(elf) && elf.soname().is_none();
        let is_cuda = |name| api::row_for_symbol(name).is_some_and(|row| row.layer != Layer::Host);
        if options.keep_return_probes || !is_program || !(has_cuda || elf.imports().any(is_cuda)) {
            return None;
        }
        let imports = |wanted: &[u8]| elf.imports().any(|name| name == wanted);
        if STACK_SWITCHES.into_iter().any(imports) {
            return Some(Self::Coroutines);
        }
        // Without landing pads there are no destructors, and C's clean-up handlers need no unwinding.
        (imports(b"pthread_cancel") && imports(b"_Unwind_Resume")).then_some(Self::Cancellation)
    }

    /// Finds a hazard in how the process is confined: a seccomp filter or a shadow stack.
    pub fn of_confinement(process: &Process, kernel: &Kernel) -> Option<Self> {
        if kernel.has_uretprobe_call && uretprobe_call_is_exempt() {
            return None;
        }
        let confinement = process.confinement();
        // A kernel that has the system call also updates the shadow stack. See `arch_uretprobe_hijack_return_addr` in
        // <https://github.com/gregkh/linux/blob/v6.12.122/arch/x86/kernel/uprobes.c>.
        if kernel.has_uretprobe_call {
            confinement.seccomp.then_some(Self::Seccomp)
        } else {
            confinement.shadow_stack.then_some(Self::ShadowStack)
        }
    }
}
