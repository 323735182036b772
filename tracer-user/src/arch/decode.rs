//! The questions that gputrace asks about machine code: where it branches, and where a uprobe is safe and cheap.
//!
//! The kernel emulates a few instructions and single-steps the rest, which costs a second trap. A probe may move past
//! the start of a function to one that is emulated, as long as it sees exactly what it would have seen at the start.

use std::{collections::BTreeSet, ops::Range};

/// A processor's instruction decoder. `address` is always that of the first byte of the code that is given.
pub trait Decode {
    /// The length of a plain return instruction.
    const RETURN_BYTES: u64;
    /// The most bytes that a PLT stub has up to the end of its jump.
    const STUB_BYTES: u64;

    /// Whether a probe is safe on the instruction that `code` starts with. One that the kernel refuses fails its whole
    /// link, or never fires if the file is mapped later.
    fn takes_a_probe(code: &[u8]) -> bool;

    /// The offset of the first emulated instruction that every call reaches with the stack, the frame pointer and the
    /// argument registers in `words` untouched. The caller must still rule out jumps into the bytes before it.
    fn first_emulated(function: &[u8], words: u16) -> Result<usize, Obstacle>;

    /// Where a function goes if it does nothing but jump elsewhere with its arguments as they came.
    fn forwards_to(function: &[u8], address: u64) -> Option<u64>;

    /// Calls `found` with the address of each byte of `code` that may start a direct branch into one of `ranges`, and
    /// the index of that range. The ranges must be sorted and apart.
    ///
    /// It looks at every byte instead of decoding, so data among the code cannot make it miss a branch. Most of what it
    /// finds is the middle of some other instruction; [`Self::branches_into`] tells.
    fn possible_branches(code: &[u8], address: u64, ranges: &[Range<u64>], found: impl FnMut(u64, usize));

    /// Removes from `functions` each that position-independent `code` may branch to, or take the address of. Unless a
    /// processor knows better, that is all of them.
    fn remove_referenced(_code: &[u8], _address: u64, functions: &mut BTreeSet<u64>) {
        functions.clear();
    }

    /// The address of each byte of a PLT that may start a jump through a slot in memory, and that of the slot.
    fn through_slots(code: &[u8], address: u64) -> impl Iterator<Item = (u64, u64)>;

    /// The address of each byte of `code` that may belong to an instruction that reads one of the sorted `slots`.
    /// That is the call itself, or a load into a register, which a compiler may put far ahead of the call.
    fn slot_reads(code: &[u8], address: u64, slots: &[u64]) -> impl Iterator<Item = u64>;

    /// The addresses at which a PLT stub may begin, given that its jump is at `jump`.
    fn stub_entries(jump: u64) -> Range<u64>;

    /// Whether a function has a direct branch into `range`. One that does not decode is taken to have one.
    fn branches_into(function: &[u8], address: u64, range: &Range<u64>) -> bool;

    /// The address and the target of each direct jump, conditional or not.
    fn jumps(function: &[u8], address: u64) -> impl Iterator<Item = (u64, u64)>;

    /// Checks that a function's entry and exits can have probes, or says why not. A probe in the middle of an
    /// instruction would corrupt it, so all of the function must decode.
    fn check_region(function: &[u8], address: u64) -> Result<(), &'static str>;

    /// The address of each jump that may leave a function, and its target, which is 0 if it is indirect.
    fn tail_calls(function: &[u8], address: u64) -> impl Iterator<Item = (u64, u64)>;

    /// The instructions of a function that transfer control or take an address.
    fn steps(function: &[u8], address: u64) -> impl Iterator<Item = Step>;

    /// The return address of each call, and its target if that is direct.
    fn calls(function: &[u8], address: u64) -> impl Iterator<Item = (u64, Option<u64>)>;

    /// The constants that a function loads, and those that it passes to its calls.
    fn constants(function: &[u8], address: u64) -> Constants;

    /// The memory that a function reads or writes through pointers, found by reading it from top to bottom.
    fn fields(function: &[u8]) -> Vec<Field>;

    /// Finds the length of a short function that has no unwind information. It ends at the first return that none of
    /// its own jumps passes over.
    fn extent(code: &[u8], address: u64) -> Option<u64> {
        const MAX_BYTES: usize = 512;
        let mut farthest = address;
        Self::steps(&code[..code.len().min(MAX_BYTES)], address).find_map(|step| match step {
            Step::Jump(target) if target.wrapping_sub(address) < MAX_BYTES as u64 => {
                farthest = farthest.max(target);
                None
            }
            Step::Return(at) if at >= farthest => Some(Some(at + Self::RETURN_BYTES - address)),
            Step::Unknown | Step::JumpThrough(_) => Some(None),
            _ => None,
        })?
    }
}

/// Why a function has no usable instruction that the kernel emulates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    NoneInReach,
    StateChanged,
    JumpedInto,
    NotWanted,
}

impl Obstacle {
    pub fn reason(self) -> &'static str {
        match self {
            Self::NoneInReach => "it branches or ends before an emulated instruction",
            Self::StateChanged => "the stack or an argument changes before an emulated instruction",
            Self::JumpedInto => "other code jumps into its first instructions",
            Self::NotWanted => "--sites symbol was given",
        }
    }
}

/// An instruction that bears on where a function goes, or on which code it refers to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// A return instruction, with its own address.
    Return(u64),
    Jump(u64),
    Call(u64),
    /// An instruction that loads this address into a register.
    Address(u64),
    /// A jump to the address that is stored at this one.
    JumpThrough(u64),
    /// Any other indirect jump, or bytes that do not decode.
    Unknown,
}

/// An access to memory at a constant offset from a pointer.
pub struct Field {
    pub offset: u64,
    pub bytes: usize,
    /// It is to an element of an array that starts at the offset.
    pub is_indexed: bool,
}

/// The constants in a function, found by reading it from top to bottom.
#[derive(Default)]
pub struct Constants {
    /// The first four arguments of each call.
    pub calls: Vec<[Option<u64>; 4]>,
    /// The address of each call, and that of the slot from which its target was read, if that is known.
    pub call_sites: Vec<(u64, Option<u64>)>,
    pub loaded: Vec<u64>,
}
