//! One step of a stack walk, and the table of unwind rules that user space fills in as they are needed.
//!
//! The kernel and user space run this same code, so a stack comes out the same whichever of them finishes it.

use bytemuck::{Pod, Zeroable};

pub const PAGE_BYTES: u64 = 4096;
/// The most frames that are kept of one stack.
pub const MAX_FRAMES: usize = 256;
/// Buckets in the rule table, which then takes 4 MiB and holds up to 262,144 rules.
pub const RULE_BUCKETS: u32 = 1 << 16;
/// The most stacks and libraries that are remembered as sent. Past this, a new one is sent every time.
pub const MAX_SENT: u32 = 1 << 17;

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Registers {
    /// An address within the frame's current instruction: for a caller, its return address minus one.
    pub pc: u64,
    pub sp: u64,
    pub bp: u64,
}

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

/// How to get from a frame to its caller: the form in the low 16 bits, then 16 for `bp` and 32 for the frame address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule(u64);

/// Where a frame keeps its caller's `rbp`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SavedBp {
    Unchanged,
    /// At this multiple of eight from the frame address.
    At(i16),
    Unknown,
}

impl Rule {
    const FROM_SP: u16 = 0x100;
    const FROM_BP: u16 = 0x101;
    const REALIGNED: u16 = 0x102;
    const SIGNAL: u16 = 0x103;
    const BP_UNKNOWN: i16 = 1;

    /// The kernel's signal frame, whose `ucontext_t` holds the interrupted registers.
    pub const SIGNAL_FRAME: Self = Self(Self::SIGNAL as u64);
    const UCONTEXT_BP: u64 = 120;
    const UCONTEXT_SP: u64 = 160;
    const UCONTEXT_IP: u64 = 168;

    pub const fn stop(end: End) -> Self {
        Self(end as u64)
    }

    pub const fn from_sp(offset: i32, bp: SavedBp) -> Self {
        Self::new(Self::FROM_SP, offset, bp)
    }

    pub const fn from_bp(offset: i32, bp: SavedBp) -> Self {
        Self::new(Self::FROM_BP, offset, bp)
    }

    /// GCC's realigned frame: the frame address is stored at `rbp + offset`, and the caller's `rbp` at `rbp`.
    pub const fn realigned(offset: i32) -> Self {
        Self::new(Self::REALIGNED, offset, SavedBp::Unchanged)
    }

    const fn new(form: u16, offset: i32, bp: SavedBp) -> Self {
        let bp = match bp {
            SavedBp::Unchanged => 0,
            SavedBp::At(offset) => offset,
            SavedBp::Unknown => Self::BP_UNKNOWN,
        };
        Self(form as u64 | (bp as u16 as u64) << 16 | (offset as u32 as u64) << 32)
    }

    #[inline(always)]
    pub const fn bits(self) -> u64 {
        self.0
    }

    /// Whether the caller's frame, if there is one, always lies at the same distance from the stack pointer.
    #[inline(always)]
    pub const fn has_fixed_size(self) -> bool {
        self.0 as u16 <= Self::FROM_SP
    }

    /// The caller's registers, or why there is no going on.
    #[inline(always)]
    pub fn step(self, frame: Registers, stack: &mut impl StackMemory) -> Result<Registers, End> {
        let form = self.0 as u16;
        if form < Self::FROM_SP {
            return Err(End::from_code(form));
        }
        let bp_offset = (self.0 >> 16) as i16;
        let base = if form == Self::FROM_SP { frame.sp } else { frame.bp };
        let mut sp = base.wrapping_add_signed(self.0 as i64 >> 32);
        let mut bp_at = sp.wrapping_add_signed(bp_offset.into());
        if form >= Self::REALIGNED {
            let (sp_at, saved_bp_at) = if form == Self::SIGNAL {
                (frame.sp.wrapping_add(Self::UCONTEXT_SP), frame.sp.wrapping_add(Self::UCONTEXT_BP))
            } else {
                (sp, frame.bp)
            };
            sp = stack.word(sp_at).ok_or(End::Unreadable)?;
            bp_at = saved_bp_at;
        }
        // A signal handler may run on a stack of its own; every other caller lies above its callee.
        if form != Self::SIGNAL && sp <= frame.sp {
            return Err(End::Unreadable);
        }
        let bp = if bp_offset == Self::BP_UNKNOWN {
            0
        } else if bp_offset == 0 && form < Self::REALIGNED {
            frame.bp
        } else {
            stack.word(bp_at).ok_or(End::Unreadable)?
        };
        let (ip_at, back) =
            if form == Self::SIGNAL { (frame.sp.wrapping_add(Self::UCONTEXT_IP), 0) } else { (sp.wrapping_sub(8), 1) };
        match stack.word(ip_at).ok_or(End::Unreadable)? {
            0 => Err(End::Complete),
            ip => Ok(Registers { pc: ip - back, sp, bp }),
        }
    }
}

/// Whether a return address may be the kernel's trampoline for return probes, which starts a page.
#[inline(always)]
pub const fn is_trampoline(address: u64) -> bool {
    address != 0 && address.is_multiple_of(PAGE_BYTES)
}

pub trait StackMemory {
    fn word(&mut self, address: u64) -> Option<u64>;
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
        self.entries.iter().find(|[check, rule]| check ^ rule == key).map(|[_, rule]| Rule(*rule))
    }

    /// Adds a rule in place of the bucket's oldest.
    pub fn insert(&mut self, key: u64, rule: Rule) {
        self.entries.rotate_right(1);
        self.entries[0] = [key ^ rule.0, rule.0];
    }
}
