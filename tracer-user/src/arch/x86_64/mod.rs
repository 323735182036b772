//! The conventions of x86-64 with the System V ABI, and the helpers that its decoders share.

mod code;
mod constants;
mod fields;
mod registers;

use iced_x86::{Decoder, DecoderOptions, Instruction, OpAccess, Register};
use libc::c_long;
use object::elf;

pub use self::registers::Stopped;
use super::{Arch, Relocation};

const ARGUMENT_REGISTERS: [Register; 6] =
    [Register::RDI, Register::RSI, Register::RDX, Register::RCX, Register::R8, Register::R9];

pub struct X86_64;

impl Arch for X86_64 {
    const NAME: &str = "x86-64";
    const ELF_MACHINE: u16 = elf::EM_X86_64;
    const RELATIVE_RELOCATION: u32 = elf::R_X86_64_RELATIVE;
    const LIBRARY_FOLDERS: &str = "/lib/x86_64-linux-gnu:/usr/lib/x86_64-linux-gnu:/lib64:/usr/lib64:/lib:/usr/lib";
    /// `FLAG_ELF_LIBC6` and `FLAG_X8664_LIB64`.
    const LOADER_CACHE_FLAGS: u32 = 0x0303;

    const RETURN_ADDRESS: gimli::Register = gimli::X86_64::RA;
    const SP: gimli::Register = gimli::X86_64::RSP;
    const BP: gimli::Register = gimli::X86_64::RBP;
    const RED_ZONE: u64 = 128;
    const HAS_LINK_REGISTER: bool = false;
    const DWARF_VENDOR: gimli::Vendor = gimli::Vendor::Default;
    const SIGNAL_RETURN: Option<u64> = None;
    const SIGNAL_FRAME_MARK: Option<(u64, u64)> = None;
    const PASSES_LARGE_STRUCTS_BY_POINTER: bool = false;
    const POINTER_BITS: u64 = u64::MAX;

    const SYS_URETPROBE: c_long = 335;
    const URETPROBE_FUNCTIONS: &[&str] = &["__x64_sys_uretprobe", "__do_sys_uretprobe"];
    const LEGACY_WAITS: &[c_long] = &[libc::SYS_epoll_wait];
    const LEGACY_SLEEPS: &[(c_long, &str)] = &[
        (libc::SYS_poll, "poll"),
        (libc::SYS_select, "select"),
        (libc::SYS_epoll_wait, "epoll_wait"),
        (libc::SYS_pause, "pause"),
    ];
    const PTHREAD_ID_OFFSETS: [u64; 2] = [720, 48];
    const HAS_TLS_ABOVE_POINTER: bool = false;
    const THREAD_POINTER_MEMBER: &str = "fsbase";
    const SHADOW_STACK_STATUS: Option<(&str, &str)> = Some(("x86_Thread_features", "shstk"));
    const PERF_REGISTERS: u64 = 1 << 6 | 1 << 7 | 1 << 8;
    const VECTOR_SETS: [usize; 2] = [0x202, libc::NT_PRFPREG as usize];
    /// The largest XSAVE area holds AMX's tiles.
    const VECTOR_WORDS: usize = 2048;

    type CodeUnit = u8;
    /// `int3`.
    const BREAKPOINT: u8 = 0xcc;

    fn back_to_breakpoint(context: &mut libc::ucontext_t) -> usize {
        let next = &mut context.uc_mcontext.gregs[libc::REG_RIP as usize];
        *next -= 1;
        *next as usize
    }

    fn relocation(kind: u32) -> Option<Relocation> {
        match kind {
            elf::R_X86_64_64 => Some(Relocation::Absolute(8)),
            elf::R_X86_64_32 | elf::R_X86_64_32S => Some(Relocation::Absolute(4)),
            elf::R_X86_64_PC64 => Some(Relocation::PcRelative(8)),
            elf::R_X86_64_PC32 => Some(Relocation::PcRelative(4)),
            _ => None,
        }
    }
}

fn decode(code: &[u8], address: u64) -> impl Iterator<Item = Instruction> {
    Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter()
}

fn writes(access: OpAccess) -> bool {
    !matches!(access, OpAccess::None | OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess)
}

/// The text of the assembly in `sys::asm`, which says what each piece must do. It is a macro, because `asm!` takes
/// only literals.
macro_rules! assembly {
    (emulated_entry) => {
        "push rbp; mov eax, 1; pop rbp; ret"
    };
    (emulated_call) => {
        "push rbp; mov eax, 2; pop rbp; ret"
    };
    (stepped_entry) => {
        "mov eax, 3; ret"
    };
    (prefetch) => {
        "prefetcht0 [{0}]; prefetcht0 [{0} + 64]; prefetcht0 [{0} + 128]; prefetcht0 [{0} + 192]"
    };
    (code_changed) => {
        "/* The processor notices by itself: {0} */"
    };
}
pub(crate) use assembly;
