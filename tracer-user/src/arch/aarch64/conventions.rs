//! The conventions of arm64 with the AAPCS64.

use libc::c_long;
use object::elf;

use super::Aarch64;
use crate::arch::{Arch, Relocation};

impl Arch for Aarch64 {
    const NAME: &str = "arm64";
    const ELF_MACHINE: u16 = elf::EM_AARCH64;
    const RELATIVE_RELOCATION: u32 = elf::R_AARCH64_RELATIVE;
    const LIBRARY_FOLDERS: &str = "/lib/aarch64-linux-gnu:/usr/lib/aarch64-linux-gnu:/lib64:/usr/lib64:/lib:/usr/lib";
    /// `FLAG_ELF_LIBC6` and `FLAG_AARCH64_LIB64`.
    const LOADER_CACHE_FLAGS: u32 = 0x0a03;

    const RETURN_ADDRESS: gimli::Register = gimli::AArch64::X30;
    const SP: gimli::Register = gimli::AArch64::SP;
    const BP: gimli::Register = gimli::AArch64::X29;
    const RED_ZONE: u64 = 0;
    const HAS_LINK_REGISTER: bool = true;
    const DWARF_VENDOR: gimli::Vendor = gimli::Vendor::AArch64;
    /// `mov x8, #139` and `svc #0`.
    const SIGNAL_RETURN: Option<u64> = Some(0xd400_0001_d280_1168);
    /// The header of the `fpsimd_context` that follows the general registers.
    const SIGNAL_FRAME_MARK: Option<(u64, u64)> = Some((592, 0x0000_0210_4650_8001));
    const PASSES_LARGE_STRUCTS_BY_POINTER: bool = true;
    const POINTER_BITS: u64 = u64::MAX >> 8;

    /// A return probe ends in a breakpoint here, and makes no system call.
    const SYS_URETPROBE: c_long = -1;
    const URETPROBE_FUNCTIONS: &[&str] = &[];
    const LEGACY_WAITS: &[c_long] = &[];
    const LEGACY_SLEEPS: &[(c_long, &str)] = &[];
    const PTHREAD_ID_OFFSETS: [u64; 2] = [208, 32];
    const HAS_TLS_ABOVE_POINTER: bool = true;
    /// The struct begins with `tp_value`.
    const THREAD_POINTER_MEMBER: &str = "uw";
    /// A kernel has both uprobes and the guarded control stack only if its probes keep that stack in step.
    const SHADOW_STACK_STATUS: Option<(&str, &str)> = None;
    const PERF_REGISTERS: u64 = 0b1111 << 29;
    /// `NT_ARM_SVE`.
    const VECTOR_SETS: [usize; 2] = [0x405, libc::NT_PRFPREG as usize];
    /// SVE's registers take under 9 KiB at their longest.
    const VECTOR_WORDS: usize = 2048;

    type CodeUnit = u32;
    /// `brk #0`.
    const BREAKPOINT: u32 = 0xd420_0000;

    fn back_to_breakpoint(context: &mut libc::ucontext_t) -> usize {
        context.uc_mcontext.pc as usize
    }

    fn relocation(kind: u32) -> Option<Relocation> {
        match kind {
            elf::R_AARCH64_ABS64 => Some(Relocation::Absolute(8)),
            elf::R_AARCH64_ABS32 => Some(Relocation::Absolute(4)),
            elf::R_AARCH64_PREL64 => Some(Relocation::PcRelative(8)),
            elf::R_AARCH64_PREL32 => Some(Relocation::PcRelative(4)),
            _ => None,
        }
    }
}

/// The text of the assembly in `sys::asm`, which says what each piece must do. It is a macro, because `asm!` takes
/// only literals.
macro_rules! assembly {
    (emulated_entry) => {
        "adr x16, .; mov w0, #1; ret"
    };
    (emulated_call) => {
        "adr x16, .; mov w0, #2; ret"
    };
    (stepped_entry) => {
        "mov w0, #3; ret"
    };
    (prefetch) => {
        "prfm pldl1keep, [{0}]; prfm pldl1keep, [{0}, #64]; prfm pldl1keep, [{0}, #128]; prfm pldl1keep, [{0}, #192]"
    };
    (code_changed) => {
        "dc cvau, {0}; dsb ish; ic ivau, {0}; dsb ish; isb"
    };
}
pub(crate) use assembly;
