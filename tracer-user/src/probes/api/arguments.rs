//! The functions with which a row of the API table says where its arguments are.
//!
//! A `word` is an argument's position, in the eight-byte words of the calling convention: the integer registers, of
//! which x86-64 has six and arm64 eight, and then the stack. A `dim3` by value takes two words. A larger struct by value
//! goes on the stack whole on x86-64, and on arm64 takes one word, which points to a copy. A `slot` is the place in the
//! call's record to which the BPF program copies the value.

use gputrace_ebpf::plan::{Fetch, slot::STREAM};

use super::layouts::Member;

#[derive(Clone, Copy, Debug)]
pub struct Argument {
    pub fetch: Fetch,
    /// The struct member that it reads, for the test that checks offsets against NVIDIA's headers.
    pub member: Option<Member>,
}

impl Argument {
    const fn new(slot: u8, word: u8, mode: u8) -> Self {
        Self { fetch: Fetch { slot, word, mode, shift: 0, trim: 0, stride: 0, offset: 0 }, member: None }
    }

    /// The value has 32 bits; what lies above them is not defined.
    pub const fn narrow(mut self) -> Self {
        self.fetch.trim = 32;
        self
    }

    const fn at(mut self, member: Member) -> Self {
        self.fetch.offset = member.offset;
        self.member = Some(member);
        if member.size == 4 { self.narrow() } else { self }
    }
}

/// A pointer or a `size_t`.
pub const fn long(slot: u8, word: u8) -> Argument {
    Argument::new(slot, word, Fetch::VALUE)
}

pub const fn int(slot: u8, word: u8) -> Argument {
    long(slot, word).narrow()
}

/// The stream that is given the work. A copy or a memset has one only in its `Async` form, so the two can share a line.
pub const fn stream(word: u8) -> Argument {
    long(STREAM, word)
}

/// The `y` of a `dim3`.
pub const fn high_int(slot: u8, word: u8) -> Argument {
    let mut argument = long(slot, word);
    argument.fetch.shift = 32;
    argument
}

/// What the call stores through a pointer.
pub const fn out(slot: u8, word: u8) -> Argument {
    Argument::new(slot, word, Fetch::OUT)
}

/// One element of an array of handles that the call fills.
pub(super) const fn out_element(slot: u8, word: u8, index: u16) -> Argument {
    let mut argument = out(slot, word);
    argument.fetch.offset = 8 * index;
    argument
}

/// What the call returns. No argument is read.
pub const fn result(slot: u8) -> Argument {
    Argument::new(slot, 0, Fetch::RESULT)
}

/// A member of a struct that the call fills in.
pub const fn out_member(slot: u8, word: u8, member: Member) -> Argument {
    out(slot, word).at(member)
}

/// A member of a struct passed by pointer.
pub const fn member(slot: u8, word: u8, member: Member) -> Argument {
    Argument::new(slot, word, Fetch::FIELD).at(member)
}

/// One element of an array of pointers or sizes.
pub const fn element(slot: u8, word: u8, index: u16) -> Argument {
    let mut argument = Argument::new(slot, word, Fetch::FIELD);
    argument.fetch.offset = 8 * index;
    argument
}

/// Each element of an array of pointers or sizes.
pub const fn each(slot: u8, word: u8) -> Argument {
    let mut argument = Argument::new(slot, word, Fetch::EACH);
    argument.fetch.stride = 8;
    argument
}

/// A member of each element of an array of structs, each `stride` bytes long.
pub const fn each_member(slot: u8, word: u8, member: Member, stride: u8) -> Argument {
    let mut argument = each(slot, word).at(member);
    argument.fetch.stride = stride;
    argument
}

/// If all the members that are read belong to one struct, returns how many bytes cover them, and the slot of the first.
pub(super) fn one_struct(arguments: &[Argument]) -> Option<(u8, u8)> {
    let fields: Vec<_> = arguments.iter().map(|it| it.fetch).filter(|fetch| fetch.mode == Fetch::FIELD).collect();
    let [first, _, ..] = fields[..] else { return None };
    let size = |fetch: &Fetch| if fetch.trim == 0 { 8 } else { 4 };
    let end = fields.iter().map(|fetch| fetch.offset + size(fetch)).max()?;
    let is_one = fields.iter().all(|fetch| fetch.word == first.word && fetch.offset.is_multiple_of(size(fetch)));
    Some((end.try_into().ok().filter(|_| is_one)?, first.slot))
}
