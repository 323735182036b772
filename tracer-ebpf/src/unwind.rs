//! One step of a stack walk, and the table of unwind rules that user space fills in as they are needed.
//!
//! The kernel and user space run this same code, so a stack comes out the same whichever of them finishes it.

#[cfg(any(target_arch = "aarch64", bpf_target_arch = "aarch64", test))]
#[cfg_attr(test, allow(dead_code, reason = "its tests run on every processor"))]
mod aarch64;
#[cfg(not(any(target_arch = "aarch64", bpf_target_arch = "aarch64")))]
mod x86_64;

use bytemuck::{Pod, Zeroable};

#[cfg(any(target_arch = "aarch64", bpf_target_arch = "aarch64"))]
pub use self::aarch64::{RETURN_ADDRESS_BYTES, Registers, Rule, strip};
#[cfg(not(any(target_arch = "aarch64", bpf_target_arch = "aarch64")))]
pub use self::x86_64::{RETURN_ADDRESS_BYTES, Registers, Rule, strip};

/// The smallest size that a page can have. A read that does not cross a multiple of it stays in one page.
pub const PAGE_BYTES: u64 = 4096;
/// The most frames that are kept of one stack.
pub const MAX_FRAMES: usize = 256;
/// Buckets in the rule table, which then takes 4 MiB and holds up to 262,144 rules.
pub const RULE_BUCKETS: u32 = 1 << 16;
/// The most stacks and libraries that are remembered as sent. Past this, a new one is sent every time.
pub const MAX_SENT: u32 = 1 << 17;

/// Why a walk stopped.
#[repr(u16)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// The outermost frame was reached.
    Complete,
    /// No rule has been learned for the address yet.
    Miss,
    DepthLimit,
    /// The address is in no mapped ELF file.
    UnknownCode,
    /// The file has no unwind information for the address.
    NoUnwindInfo,
    /// The unwind information has a form that [`Rule`] cannot express.
    UnsupportedRule,
    Unreadable,
    /// A rule was missing, and the ring buffer had no room to spare for a copy of the stack.
    CopyBudget,
}

impl End {
    #[inline(always)]
    pub const fn from_code(code: u16) -> Self {
        match code {
            0 => Self::Complete,
            1 => Self::Miss,
            2 => Self::DepthLimit,
            3 => Self::UnknownCode,
            4 => Self::NoUnwindInfo,
            5 => Self::UnsupportedRule,
            7 => Self::CopyBudget,
            _ => Self::Unreadable,
        }
    }
}

/// The register from which the frame address, which is the caller's stack pointer, is counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Base {
    Sp,
    Bp,
}

/// Where a frame keeps its return address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SavedReturn {
    /// At this multiple of eight from the frame address.
    At(i32),
    /// Still in the link register, which x86-64 does not have.
    Link,
}

/// Where a frame keeps its caller's frame pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SavedBp {
    Unchanged,
    /// At this multiple of eight from the frame address.
    At(i32),
    Unknown,
}

/// Whether a return address may be the kernel's trampoline for return probes, which starts a page.
#[inline(always)]
pub const fn is_trampoline(address: u64) -> bool {
    address != 0 && address.is_multiple_of(PAGE_BYTES)
}

pub trait StackMemory {
    fn word(&mut self, address: u64) -> Option<u64>;

    /// The address that the kernel replaced with its trampoline in the call whose caller has this stack pointer, or
    /// `address` if there is no such call. Only arm64 asks, where the callee chooses the place that it is saved in.
    #[inline(always)]
    fn real_return(&mut self, address: u64, _sp: u64) -> u64 {
        address
    }
}

/// Folds `value` into `state`. For a fixed value it is a bijection of the state, and the other way round.
#[inline(always)]
pub const fn mix(state: u64, value: u64) -> u64 {
    let product = (state ^ value).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (product ^ product >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93).rotate_left(29)
}

/// Makes the key of one generation of a process's address space. Rules and stack ids are keyed by it, so they become
/// invalid when a library is unloaded.
#[inline(always)]
pub const fn space_key(seed: u64, process: u16, generation: u32) -> u64 {
    mix(seed, (process as u64) << 32 | generation as u64)
}

/// A cache line of the rule table.
///
/// User space rewrites a bucket while programs read it. An entry holds its key XORed with its rule, so a half-written
/// one matches no key.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct RuleBucket {
    entries: [[u64; 2]; 4],
}

impl RuleBucket {
    /// The key of an address, and the index of the bucket that holds it.
    #[inline(always)]
    pub const fn locate(space: u64, pc: u64) -> (u64, u32) {
        // Each frame of a walk waits for this, so it is one multiplication, whose best bits are its highest.
        let key = (space ^ pc).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (key, (key >> (64 - RULE_BUCKETS.ilog2())) as u32)
    }

    #[inline(always)]
    pub fn find(&self, key: u64) -> Option<Rule> {
        self.entries.iter().find(|[check, rule]| check ^ rule == key).map(|[_, rule]| Rule::from_bits(*rule))
    }

    /// Adds a rule in place of the bucket's oldest.
    pub fn insert(&mut self, key: u64, rule: Rule) {
        self.entries.rotate_right(1);
        self.entries[0] = [key ^ rule.bits(), rule.bits()];
    }
}
