//! The registers and the unwind rules of x86-64.

use bytemuck::{Pod, Zeroable};

use super::{Base, End, SavedBp, SavedReturn, StackMemory};

/// What a call pushes, and a return pops.
pub const RETURN_ADDRESS_BYTES: u64 = 8;

/// A return address has no signature here.
#[inline(always)]
pub const fn strip(address: u64) -> u64 {
    address
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Registers {
    /// An address within the frame's current instruction: for a caller, its return address minus one.
    pub pc: u64,
    pub sp: u64,
    pub bp: u64,
}

impl Registers {
    #[inline(always)]
    pub const fn new(pc: u64, sp: u64, bp: u64) -> Self {
        Self { pc, sp, bp }
    }

    /// There is no link register here.
    #[inline(always)]
    pub const fn with_link(self, _lr: u64) -> Self {
        self
    }
}

/// How to get from a frame to its caller: the form in the low 16 bits, then 16 for `bp` and 32 for the frame address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule(u64);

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

    /// The rule at a function's first instruction.
    pub const ON_ENTRY: Self = Self::from_sp(8, SavedBp::Unchanged);

    /// The rule for a frame whose address is `offset` from `base`, if a rule can express it.
    pub fn of_frame(base: Base, offset: i32, saved_return: SavedReturn, bp: SavedBp) -> Option<Self> {
        let form = if base == Base::Sp { Self::FROM_SP } else { Self::FROM_BP };
        (saved_return == SavedReturn::At(-8)).then_some(Self::new(form, offset, bp))
    }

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
            SavedBp::At(offset) if offset as i16 as i32 == offset => offset as i16,
            SavedBp::At(_) | SavedBp::Unknown => Self::BP_UNKNOWN,
        };
        Self(form as u64 | (bp as u16 as u64) << 16 | (offset as u32 as u64) << 32)
    }

    #[inline(always)]
    pub const fn bits(self) -> u64 {
        self.0
    }

    #[inline(always)]
    pub(super) const fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    /// How many bytes below the caller's stack pointer the return address lies.
    #[inline(always)]
    pub const fn return_slot(self) -> u64 {
        RETURN_ADDRESS_BYTES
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
