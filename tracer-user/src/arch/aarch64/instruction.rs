//! Decodes one A64 instruction, as far as gputrace needs to: where it goes, what it computes from constants, which
//! memory it uses, and which general registers it writes.

/// A general register's number. In this file's results 31 is always the stack pointer.
pub type Register = usize;

pub const FP: Register = 29;
pub const LR: Register = 30;
pub const SP: Register = 31;

pub const BYTES: u64 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// `b`.
    Jump(u64),
    /// `b.cond`, `cbz`, `tbz` and their kind.
    Branch(u64),
    /// `bl`.
    Call(u64),
    /// `br`, with or without pointer authentication, as for the next two.
    JumpTo(Register),
    CallTo(Register),
    Return,
    /// Any other way out of the sequence: an exception, or a branch that is newer than this decoder.
    Leave,
    /// `nop` or `bti`.
    Nothing,
    /// `adr`.
    Address(Register, u64),
    /// `adrp`, whose value a later instruction completes.
    Page(Register, u64),
    /// A `mov` of an immediate value.
    Set(Register, u64),
    /// `movk`, which keeps the bits in `kept`.
    Insert {
        to: Register,
        kept: u64,
        value: u64,
    },
    /// An `add` or a `sub` of an immediate value, or a `mov` between registers, which adds 0.
    Add {
        to: Register,
        from: Register,
        value: u64,
    },
    /// An `add` of two registers, the second of them shifted left.
    Sum {
        to: Register,
        from: Register,
        index: Index,
    },
    /// Other arithmetic on general registers.
    Compute,
    Memory(Access),
    /// An exclusive load or store, or an atomic operation.
    Atomic(Access),
    /// A load from this address, which is given relative to the instruction.
    Literal(u64),
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Index {
    pub register: Register,
    pub shift: u32,
}

/// A plain load or store of one register or of a pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    pub base: Register,
    pub offset: u64,
    pub index: Option<Index>,
    /// The size of each register's value.
    pub bytes: usize,
    pub is_pair: bool,
    pub is_store: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Instruction {
    pub address: u64,
    pub word: u32,
    pub operation: Operation,
    /// A bit for each general register that it may write.
    pub writes: u32,
}

pub fn decode(code: &[u8], address: u64) -> impl Iterator<Item = Instruction> {
    let at = move |index: usize| address.wrapping_add(BYTES * index as u64);
    code.as_chunks()
        .0
        .iter()
        .enumerate()
        .map(move |(index, word)| Instruction::new(u32::from_le_bytes(*word), at(index)))
}

/// The target of a direct branch or call.
#[inline]
pub fn direct_target(word: u32, address: u64) -> Option<u64> {
    let word = Word(word);
    let words = if word.is(0x7c00_0000, 0x1400_0000) {
        word.signed(0, 26)
    } else if word.is(0xff00_0000, 0x5400_0000) || word.is(0x7e00_0000, 0x3400_0000) {
        word.signed(5, 19)
    } else if word.is(0x7e00_0000, 0x3600_0000) {
        word.signed(5, 14)
    } else {
        return None;
    };
    Some(address.wrapping_add(words << 2))
}

impl Instruction {
    pub fn new(word: u32, address: u64) -> Self {
        let bits = Word(word);
        let (operation, writes) = match bits.field(25, 4) {
            0b1000 | 0b1001 => bits.with_immediate(address),
            0b1010 | 0b1011 => bits.control(address),
            0b0101 | 0b1101 => bits.with_registers(),
            0b0111 | 0b1111 => (Operation::Other, if bits.moves_out_of_vector() { bits.general(0) } else { 0 }),
            0b0100 | 0b0110 | 0b1100 | 0b1110 => bits.memory(address),
            _ if word >> 16 == 0 => (Operation::Leave, 0),
            // Some of SVE's and SME's instructions write a general register, or the stack pointer.
            _ => (Operation::Other, 1 << bits.register(0)),
        };
        Self { address, word, operation, writes }
    }

    /// Whether the next instruction can follow it, at once or after a call.
    pub fn falls_through(&self) -> bool {
        !matches!(self.operation, Operation::Jump(_) | Operation::JumpTo(_) | Operation::Return)
    }

    /// Whether one of the fields that can name a register holds this number.
    pub fn may_name(&self, register: Register) -> bool {
        let fields: &[u32] = match self.operation {
            Operation::Set(..) | Operation::Insert { .. } => &[0],
            Operation::Add { from, .. } if from != register => &[0],
            Operation::Memory(Access { index: None, is_pair: false, .. }) => &[0, 5],
            _ => &[0, 5, 10, 16],
        };
        fields.iter().any(|at| Word(self.word).register(*at) == register)
    }
}

/// The fields and classes are those of the "A64 instruction set encoding" in Arm's Architecture Reference Manual.
#[derive(Clone, Copy)]
struct Word(u32);

impl Word {
    #[inline]
    fn is(self, mask: u32, value: u32) -> bool {
        self.0 & mask == value
    }

    fn field(self, at: u32, width: u32) -> u32 {
        self.0 >> at & ((1 << width) - 1)
    }

    fn bit(self, at: u32) -> bool {
        self.field(at, 1) != 0
    }

    #[inline]
    fn signed(self, at: u32, width: u32) -> u64 {
        i64::from((self.0 << (32 - at - width)) as i32 >> (32 - width)) as u64
    }

    fn register(self, at: u32) -> Register {
        self.field(at, 5) as Register
    }

    /// The bit of the register in a field where 31 is the zero register.
    fn general(self, at: u32) -> u32 {
        1 << self.register(at) & !(1 << SP)
    }

    /// The bits of a result, which has 32 or 64.
    fn width_mask(self) -> u64 {
        if self.bit(31) { u64::MAX } else { u32::MAX.into() }
    }

    fn with_immediate(self, address: u64) -> (Operation, u32) {
        let (to, from, mut writes) = (self.register(0), self.register(5), self.general(0));
        let operation = match (self.field(23, 3), self.field(29, 2)) {
            (0 | 1, low) => match (self.bit(31), self.signed(5, 19) << 2 | u64::from(low)) {
                (false, distance) => Operation::Address(to, address.wrapping_add(distance)),
                (true, pages) => Operation::Page(to, (address & !0xfff).wrapping_add(pages << 12)),
            },
            (2, form @ (0 | 2)) => {
                let value = u64::from(self.field(10, 12)) << (12 * self.field(22, 1));
                writes = 1 << to;
                match self.bit(31) {
                    true => Operation::Add { to, from, value: if form == 0 { value } else { value.wrapping_neg() } },
                    false => Operation::Compute,
                }
            }
            (3, _) | (4, 0..=2) => {
                writes = 1 << to;
                let is_move = self.is(0x7f80_03e0, 0x3200_03e0);
                self.bit_mask().filter(|_| is_move).map_or(Operation::Compute, |value| Operation::Set(to, value))
            }
            (5, form) if to != SP => {
                let shift = 16 * self.field(21, 2);
                let value = u64::from(self.field(5, 16)) << shift;
                match form {
                    0 => Operation::Set(to, !value & self.width_mask()),
                    2 => Operation::Set(to, value),
                    _ => Operation::Insert { to, kept: !(0xffff << shift) & self.width_mask(), value },
                }
            }
            _ => Operation::Compute,
        };
        (operation, writes)
    }

    /// The immediate value of a logical instruction: a rotated run of ones, repeated.
    fn bit_mask(self) -> Option<u64> {
        let size = 1 << (self.field(22, 1) << 6 | !self.field(10, 6) & 0x3f).checked_ilog2()?;
        let ones = self.field(10, 6) % size + 1;
        let run = (ones < size).then(|| (1u64 << ones) - 1)?;
        let repeated = (0..64).step_by(size as usize).fold(0, |all, at| all | run << at);
        Some(repeated.rotate_right(self.field(16, 6)) & self.width_mask())
    }

    fn with_registers(self) -> (Operation, u32) {
        let (to, from, register) = (self.register(0), self.register(5), self.register(16));
        let sum = |shift| Operation::Sum { to, from, index: Index { register, shift } };
        let are_general = to != SP && register != SP;
        if self.is(0x1fe0_0000, 0x1a40_0000) {
            // A conditional comparison has flags where others have their destination.
            (Operation::Compute, 0)
        } else if self.is(0x7fe0_ffe0, 0x2a00_03e0) && are_general {
            (Operation::Add { to, from: register, value: 0 }, 1 << to)
        } else if self.is(0xffe0_0000, 0x8b00_0000) && are_general && from != SP {
            (sum(self.field(10, 6)), 1 << to)
        } else if self.is(0xffe0_0000, 0x8b20_0000) && are_general {
            (sum(self.field(10, 3)), 1 << to)
        } else {
            // Only an instruction that sets no flags can write the stack pointer.
            (Operation::Compute, if self.bit(29) { self.general(0) } else { 1 << to })
        }
    }

    /// Whether a vector or floating-point instruction has a general register as its destination.
    fn moves_out_of_vector(self) -> bool {
        let converts = self.is(0x5f20_fc00, 0x1e20_0000) || self.is(0x5f20_0000, 0x1e00_0000);
        (converts && !matches!(self.field(16, 3), 2 | 3 | 7)) || self.is(0xbfe0_ec00, 0x0e00_2c00)
    }

    fn control(self, address: u64) -> (Operation, u32) {
        if let Some(target) = direct_target(self.0, address) {
            return match self.field(26, 6) {
                0b00_0101 => (Operation::Jump(target), 0),
                0b10_0101 => (Operation::Call(target), 1 << LR),
                _ => (Operation::Branch(target), 0),
            };
        }
        match self.0 >> 16 {
            0xd61f | 0xd71f => (Operation::JumpTo(self.register(5)), 0),
            0xd63f | 0xd73f => (Operation::CallTo(self.register(5)), 1 << LR),
            0xd65f => (Operation::Return, 0),
            _ if self.0 == 0xd503_201f || self.is(0xffff_ff3f, 0xd503_241f) => (Operation::Nothing, 0),
            // Other hints sign or authenticate `x17` or the link register, or put a result in `x16`.
            _ if self.is(0xffff_f01f, 0xd503_201f) => (Operation::Other, 1 << 16 | 1 << 17 | 1 << LR),
            0xd500..=0xd53f => (Operation::Other, if self.bit(21) { self.general(0) } else { 0 }),
            // A system call leaves its result in `x0`.
            _ => (Operation::Leave, 1),
        }
    }

    fn memory(self, address: u64) -> (Operation, u32) {
        let (base, size, is_vector) = (self.register(5), self.field(30, 2), self.bit(26));
        let loaded = |at| if is_vector { 0 } else { self.general(at) };
        let plain =
            |scale: u32, is_store| Access { base, offset: 0, index: None, bytes: 1 << scale, is_pair: false, is_store };
        if self.is(0x3b00_0000, 0x1800_0000) {
            return (Operation::Literal(address.wrapping_add(self.signed(5, 19) << 2)), loaded(0));
        }
        let (access, moves_base) = if self.is(0x3a00_0000, 0x2800_0000) {
            let scale = 2 + if is_vector { size } else { size / 2 };
            let offset = if self.field(23, 2) == 1 { 0 } else { self.signed(15, 7) << scale };
            (Access { offset, is_pair: true, ..plain(scale, !self.bit(22)) }, self.bit(23))
        } else if self.is(0x3fbf_fc00, 0x089f_fc00) {
            // `ldar` or `stlr`.
            (plain(size, !self.bit(22)), false)
        } else if self.is(0x3a00_0000, 0x3800_0000) {
            let scale = if is_vector && self.bit(23) { 4 } else { size };
            let access = plain(scale, self.field(22, if is_vector { 1 } else { 2 }) == 0);
            match (self.bit(24), self.bit(21), self.field(10, 2)) {
                (true, ..) => (Access { offset: u64::from(self.field(10, 12)) << scale, ..access }, false),
                (_, false, 1) => (access, true),
                (_, false, mode) => (Access { offset: self.signed(12, 9), ..access }, mode == 3),
                (_, true, 2) => {
                    let index = Index { register: self.register(16), shift: scale * self.field(12, 1) };
                    (Access { index: Some(index).filter(|it| it.register != SP), ..access }, false)
                }
                (_, true, 0) => return (Operation::Atomic(access), loaded(0)),
                // A load that authenticates its address.
                (_, true, _) => return (Operation::Other, loaded(0) | 1 << base),
            }
        } else if self.is(0x3f00_0000, 0x0800_0000) {
            return (Operation::Atomic(plain(size, !self.bit(22))), loaded(0) | loaded(10) | loaded(16));
        } else {
            return (Operation::Other, loaded(0) | loaded(10) | loaded(16) | 1 << base);
        };
        let second = if access.is_pair { loaded(10) } else { 0 };
        let writes = if access.is_store { 0 } else { loaded(0) | second };
        (Operation::Memory(access), writes | u32::from(moves_base) << base)
    }
}
