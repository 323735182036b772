//! The registers and the unwind rules of arm64.

use bytemuck::{Pod, Zeroable};

use super::{Base, End, SavedBp, SavedReturn, StackMemory, is_trampoline};

/// A call leaves the return address in the link register, and pushes nothing.
pub const RETURN_ADDRESS_BYTES: u64 = 0;

/// Removes the signature that pointer authentication puts in a return address's top bits.
#[inline(always)]
pub const fn strip(address: u64) -> u64 {
    address << 16 >> 16
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Registers {
    /// An address within the frame's current instruction: for a caller, its return address minus one.
    pub pc: u64,
    pub sp: u64,
    /// The frame pointer, `x29`.
    pub bp: u64,
    /// The link register, or 0 if it is unknown. Only a first frame, or one that a signal interrupted, has it.
    pub lr: u64,
}

impl Registers {
    #[inline(always)]
    pub const fn new(pc: u64, sp: u64, bp: u64) -> Self {
        Self { pc, sp, bp, lr: 0 }
    }

    #[inline(always)]
    pub const fn with_link(self, lr: u64) -> Self {
        Self { lr, ..self }
    }
}

/// How to get from a frame to its caller. The form is in the low 16 bits, and three distances in words follow: 8 bits
/// from the return address to the saved frame pointer, 20 from the return address up to the frame address, and 20 from
/// the base register up to the frame address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule(u64);

impl Rule {
    /// The first form that is not an [`End`], and the bits that can be added to it.
    const FRAME: u16 = 0x100;
    const FROM_BP: u16 = 1;
    const IN_LINK: u16 = 2;
    const SIGNAL: u16 = 4;
    const BP_UNKNOWN: i8 = i8::MIN;
    const MAX_WORDS: u64 = (1 << 20) - 1;

    /// The kernel's `rt_sigframe`, which holds the interrupted registers. See
    /// <https://github.com/gregkh/linux/blob/v6.12.122/arch/arm64/kernel/signal.c>.
    pub const SIGNAL_FRAME: Self = Self((Self::FRAME | Self::SIGNAL) as u64);
    /// Where `x29` is in that frame. The link register, the stack pointer and the program counter follow it.
    const SIGFRAME_BP: u64 = 544;

    /// The rule at a function's first instruction.
    pub const ON_ENTRY: Self = Self((Self::FRAME | Self::IN_LINK) as u64);

    /// The rule for a frame whose address is `offset` from `base`, if a rule can express it.
    pub fn of_frame(base: Base, offset: i32, saved_return: SavedReturn, bp: SavedBp) -> Option<Self> {
        let words = |bytes: i64| u64::try_from(bytes / 8).ok().filter(|it| bytes % 8 == 0 && *it <= Self::MAX_WORDS);
        let (in_link, return_at) = match saved_return {
            SavedReturn::At(at) if at < 0 => (0, i64::from(at)),
            SavedReturn::At(_) => return None,
            SavedReturn::Link => (Self::IN_LINK, 0),
        };
        let bp = match bp {
            SavedBp::Unchanged => 0,
            SavedBp::At(at) => {
                i8::try_from((i64::from(at) - return_at) / 8).ok().filter(|it| *it != 0).unwrap_or(Self::BP_UNKNOWN)
            }
            SavedBp::Unknown => Self::BP_UNKNOWN,
        };
        let form = Self::FRAME | in_link | if base == Base::Bp { Self::FROM_BP } else { 0 };
        Some(Self(u64::from(form) | u64::from(bp as u8) << 16 | words(-return_at)? << 24 | words(offset.into())? << 44))
    }

    pub const fn stop(end: End) -> Self {
        Self(end as u64)
    }

    #[inline(always)]
    pub const fn bits(self) -> u64 {
        self.0
    }

    #[inline(always)]
    pub(super) const fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    /// How many bytes below the caller's stack pointer the return address lies. It is 0 if the rule does not say.
    #[inline(always)]
    pub const fn return_slot(self) -> u64 {
        8 * (self.0 >> 24 & Self::MAX_WORDS)
    }

    /// Whether the caller's frame and the return address, if there are any, always lie at the same distances from the
    /// stack pointer.
    #[inline(always)]
    pub const fn has_fixed_size(self) -> bool {
        self.0 as u16 <= Self::FRAME
    }

    /// The caller's registers, or why there is no going on.
    #[inline(always)]
    pub fn step(self, frame: Registers, stack: &mut impl StackMemory) -> Result<Registers, End> {
        let form = self.0 as u16;
        if form < Self::FRAME {
            return Err(End::from_code(form));
        }
        if form & Self::SIGNAL != 0 {
            let mut word =
                |index: u64| stack.word(frame.sp.wrapping_add(Self::SIGFRAME_BP + 8 * index)).ok_or(End::Unreadable);
            return Ok(Registers { bp: word(0)?, lr: word(1)?, sp: word(2)?, pc: word(3)? });
        }
        let base = if form & Self::FROM_BP == 0 { frame.sp } else { frame.bp };
        let sp = base.wrapping_add(8 * (self.0 >> 44));
        let return_at = sp.wrapping_sub(self.return_slot());
        // A saved return address lies within the frame, so only a leaf can have its caller's stack pointer.
        if return_at < frame.sp || sp < return_at {
            return Err(End::Unreadable);
        }
        // The frame pointer usually lies below the return address, so reading it first lets one window serve both.
        let bp = match (self.0 >> 16) as i8 {
            0 => frame.bp,
            Self::BP_UNKNOWN => 0,
            words => stack.word(return_at.wrapping_add_signed(8 * i64::from(words))).ok_or(End::Unreadable)?,
        };
        let mut address = strip(match (form & Self::IN_LINK, frame.lr) {
            (0, _) => stack.word(return_at).ok_or(End::Unreadable)?,
            (_, 0) => return Err(End::Unreadable),
            (_, lr) => lr,
        });
        if is_trampoline(address) {
            address = stack.real_return(address, sp);
        }
        match address {
            0 => Err(End::Complete),
            _ => Ok(Registers::new(address - 1, sp, bp)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Words by address, under one open call whose caller has the stack pointer 0x9000.
    struct Stack<'a>(&'a [(u64, u64)]);

    impl StackMemory for Stack<'_> {
        fn word(&mut self, address: u64) -> Option<u64> {
            self.0.iter().find(|(at, _)| *at == address).map(|(_, word)| *word)
        }

        fn real_return(&mut self, address: u64, sp: u64) -> u64 {
            if sp == 0x9000 { 0x4444 } else { address }
        }
    }

    /// The rule after `stp x29, x30, [sp, -size]!`.
    fn with_record_at_bottom(size: i32) -> Option<Rule> {
        Rule::of_frame(Base::Sp, size, SavedReturn::At(8 - size), SavedBp::At(-size))
    }

    #[test]
    fn finds_a_signed_return_address_at_the_bottom_of_a_frame_of_any_size() {
        for size in [16, 4096, 1 << 20, (8 << 20) - 16] {
            let stack = &mut Stack(&[(0x8000, 0x77), (0x8008, 0x002a_0000_0040_1234)]);
            let rule = with_record_at_bottom(size).unwrap();
            let caller = rule.step(Registers::new(1, 0x8000, 5).with_link(9), stack);
            assert_eq!(caller, Ok(Registers::new(0x40_1233, 0x8000 + size as u64, 0x77)));
            assert_eq!((rule.return_slot(), rule.has_fixed_size()), (size as u64 - 8, true));
        }
        assert_eq!(with_record_at_bottom(8 << 20), None);
    }

    #[test]
    fn a_leaf_needs_the_link_register() {
        let (leaf, stack) = (Registers::new(1, 0x8000, 5), &mut Stack(&[]));
        assert_eq!(Rule::ON_ENTRY.step(leaf.with_link(0x1234), stack), Ok(Registers::new(0x1233, 0x8000, 5)));
        assert_eq!(Rule::ON_ENTRY.step(leaf, stack), Err(End::Unreadable));
        assert!(!Rule::ON_ENTRY.has_fixed_size());
    }

    #[test]
    fn a_frame_pointer_that_is_unknown_ends_the_walk() {
        let rule = Rule::of_frame(Base::Bp, 16, SavedReturn::At(-8), SavedBp::At(-16)).unwrap();
        assert_eq!(rule.step(Registers::new(1, 0x8000, 0), &mut Stack(&[(0, 1), (8, 1)])), Err(End::Unreadable));
    }

    #[test]
    fn only_an_open_call_has_its_trampoline_replaced() {
        let stack = &mut Stack(&[(0x8000, 0), (0x8008, 0x0013_ffff_ffff_f000)]);
        let mut pc = |size| with_record_at_bottom(size).unwrap().step(Registers::new(1, 0x8000, 0), stack).unwrap().pc;
        assert_eq!((pc(0x1000), pc(16)), (0x4443, 0xffff_ffff_efff));
    }

    #[test]
    fn a_signal_frame_restores_the_link_register() {
        // `siginfo_t`, the start of `ucontext_t`, the fault's address, and `x0` to `x28`.
        let at = 0x8000 + 128 + 176 + 8 + 29 * 8;
        let stack = &mut Stack(&[(at, 29), (at + 8, 30), (at + 16, 0x100), (at + 24, 0x1234)]);
        let interrupted = Rule::SIGNAL_FRAME.step(Registers::new(1, 0x8000, 0), stack);
        assert_eq!(interrupted, Ok(Registers::new(0x1234, 0x100, 29).with_link(30)));
    }
}
