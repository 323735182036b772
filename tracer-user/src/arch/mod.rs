//! Everything that depends on the processor.
//!
//! Each processor has a folder, which implements [`Arch`] and [`Decode`], and defines [`Stopped`] and `assembly!`.
//! Other modules use [`Native`], which is the processor that gputrace was built for.

#[cfg(not(all(
    any(target_arch = "x86_64", target_arch = "aarch64"),
    target_os = "linux",
    target_endian = "little",
    target_pointer_width = "64"
)))]
compile_error!("gputrace runs on Linux for x86-64 and arm64 only");

#[cfg(any(target_arch = "aarch64", test))]
mod aarch64;
mod decode;
#[cfg(target_arch = "x86_64")]
mod x86_64;

use gimli::Register;
use libc::c_long;

#[cfg(target_arch = "aarch64")]
pub(crate) use self::aarch64::{Aarch64 as Native, Stopped, assembly};
pub use self::decode::{Constants, Decode, Field, Obstacle, Step};
#[cfg(target_arch = "x86_64")]
pub(crate) use self::x86_64::{Stopped, X86_64 as Native, assembly};

/// A processor's conventions in ELF files, in unwind tables and in the kernel's interfaces.
pub trait Arch {
    /// The name that messages use.
    const NAME: &str;
    const ELF_MACHINE: u16;
    /// The relocation that adds the address at which a file is loaded.
    const RELATIVE_RELOCATION: u32;
    /// The folders that the dynamic loader searches last.
    const LIBRARY_FOLDERS: &str;
    /// The flags that mark a library for this processor in `ld.so.cache`.
    const LOADER_CACHE_FLAGS: u32;

    /// DWARF's numbers for the return address, the stack pointer and the frame pointer.
    const RETURN_ADDRESS: Register;
    const SP: Register;
    const BP: Register;
    /// The bytes that a function may use below its stack pointer.
    const RED_ZONE: u64;
    /// Whether a call leaves the return address in a register, and not on the stack.
    const HAS_LINK_REGISTER: bool;
    const DWARF_VENDOR: gimli::Vendor;
    /// The code to which a signal handler returns, if no unwind information marks it.
    const SIGNAL_RETURN: Option<u64>;
    /// In that case, an offset in the kernel's signal frame, and the word that is always there.
    const SIGNAL_FRAME_MARK: Option<(u64, u64)>;
    /// Whether an argument of over 16 bytes is a pointer to a copy. Otherwise the copy is among the stack's arguments.
    const PASSES_LARGE_STRUCTS_BY_POINTER: bool;
    /// The bits of a pointer that the processor looks at. A program may keep a tag in the others.
    const POINTER_BITS: u64;

    /// The system call that return probes make on newer kernels.
    const SYS_URETPROBE: c_long;
    /// The names that the kernel's function for that system call may have.
    const URETPROBE_FUNCTIONS: &[&str];
    /// The system calls that a ptrace stop fails with `EINTR`, and that not every processor has.
    const LEGACY_WAITS: &[c_long];
    /// The system calls that a thread can sleep in, and that not every processor has.
    const LEGACY_SLEEPS: &[(c_long, &str)];
    /// Where glibc and musl keep a thread's id, from its `pthread_t`.
    const PTHREAD_ID_OFFSETS: [u64; 2];
    /// Whether thread-local storage lies above the thread pointer, and the `pthread_t` below it.
    const HAS_TLS_ABOVE_POINTER: bool;
    /// The member of the kernel's `thread_struct` that holds the thread pointer.
    const THREAD_POINTER_MEMBER: &str;
    /// The line of `/proc/PID/status` that shows a shadow stack, and the word that it then contains.
    const SHADOW_STACK_STATUS: Option<(&str, &str)>;
    /// The `sample_regs_user` mask for the frame pointer, any link register, the stack pointer and the program counter,
    /// in that order.
    const PERF_REGISTERS: u64;
    /// ptrace's sets of vector registers: the whole, and the part that every model of the processor has.
    const VECTOR_SETS: [usize; 2];
    /// The most words that either set takes.
    const VECTOR_WORDS: usize;

    /// The shortest instruction.
    type CodeUnit;
    const BREAKPOINT: Self::CodeUnit;

    /// Makes a thread that hit a breakpoint resume at it when its signal handler returns, and gives that address.
    fn back_to_breakpoint(context: &mut libc::ucontext_t) -> usize;

    /// What an ELF relocation writes, if it is of a kind that unwind and debug data use.
    fn relocation(kind: u32) -> Option<Relocation>;
}

/// The value that a relocation writes, with its width in bytes.
pub enum Relocation {
    Absolute(usize),
    PcRelative(usize),
}
