//! Turns a file's `.eh_frame` into the unwind rule for one address, on demand. A rule says how to find a frame's
//! caller.

use std::ops::Range;

use gimli::{
    BaseAddresses, CallFrameInstruction, CfaRule, EhFrame, EhFrameHdr, EndianSlice, FrameDescriptionEntry,
    LittleEndian, Pointer, RegisterRule, UnwindContext, UnwindSection,
};
use gputrace_ebpf::unwind::{Base, End, Rule, SavedBp, SavedReturn};

use super::Elf;
use crate::arch::{Arch, Native};

/// Unwind information without an index is searched from its start for each address.
const MAX_UNINDEXED_BYTES: usize = 64 << 20;
/// The largest size of one function's unwind instructions, which are run anew for each address in it.
const MAX_ENTRY_BYTES: usize = 1 << 20;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

struct Entry<'a> {
    section: EhFrame<Bytes<'a>>,
    bases: BaseAddresses,
    entry: FrameDescriptionEntry<Bytes<'a>>,
}

fn section_of(bytes: &[u8]) -> EhFrame<Bytes<'_>> {
    let mut section = EhFrame::new(bytes, LittleEndian);
    section.set_vendor(Native::DWARF_VENDOR);
    section
}

fn entry_for(elf: &Elf, address: u64) -> Option<Entry<'_>> {
    let bases = BaseAddresses::default();
    let Some(index_at) = elf.segment_address(object::elf::PT_GNU_EH_FRAME) else {
        // A static executable may have no index.
        let (at, bytes) = elf.section(".eh_frame")?;
        return entry_without_index(bytes, bases.set_eh_frame(at), address);
    };
    let bases = bases.set_eh_frame_hdr(index_at);
    let index = EhFrameHdr::new(elf.bytes_at(index_at)?, LittleEndian).parse(&bases, 8).ok()?;
    let Pointer::Direct(at) = index.eh_frame_ptr() else { return None };
    let (section, bases) = (section_of(elf.bytes_at(at)?), bases.set_eh_frame(at));
    let table = index.table()?;
    // An index that points before the section would make the look-up below subtract past zero.
    table.lookup(address, &bases).ok()?.direct().ok()?.checked_sub(at)?;
    let entry = table.fde_for_address(&section, &bases, address, EhFrame::cie_from_offset).ok()?;
    Some(Entry { section, bases, entry })
}

fn entry_without_index(bytes: &[u8], bases: BaseAddresses, address: u64) -> Option<Entry<'_>> {
    let section = (bytes.len() <= MAX_UNINDEXED_BYTES).then(|| section_of(bytes))?;
    let entry = section.fde_for_address(&bases, address, EhFrame::cie_from_offset).ok()?;
    Some(Entry { section, bases, entry })
}

/// The rule that the bytes of an `.eh_frame` give for an address, if they cover it.
pub(super) fn rule_in_section(bytes: &[u8], bases: BaseAddresses, address: u64) -> Option<Rule> {
    Some(entry_without_index(bytes, bases, address)?.rule(address).unwrap_or(Rule::stop(End::UnsupportedRule)))
}

/// The extent of the function that holds an address, whether or not it has a name.
pub fn function_at(elf: &Elf, address: u64) -> Option<Range<u64>> {
    entry_for(elf, address).map(|found| found.entry.initial_address()..found.entry.end_address())
}

/// The rule for the code to which a signal handler returns, where that has no unwind information. `code_at` reads a
/// word.
pub(crate) fn signal_rule(pc: u64, code_at: impl FnOnce(u64) -> Option<u64>) -> Option<Rule> {
    let wanted = Native::SIGNAL_RETURN?;
    // A caller's frame has its return address minus one.
    (code_at(pc.checked_next_multiple_of(4)?)? == wanted).then_some(Rule::SIGNAL_FRAME)
}

pub fn rule_at(elf: &Elf, address: u64) -> Rule {
    /// The length of the start-up code of a dynamic loader, which is written without unwind information.
    const START_UP_BYTES: u64 = 96;
    match entry_for(elf, address) {
        Some(found) => found.rule(address).unwrap_or(Rule::stop(End::UnsupportedRule)),
        None if elf.entry_point != 0 && address.wrapping_sub(elf.entry_point) < START_UP_BYTES => {
            Rule::stop(End::Complete)
        }
        None => signal_rule(address, |at| Some(u64::from_le_bytes(*elf.bytes_at(at)?.first_chunk()?)))
            .unwrap_or(Rule::stop(End::NoUnwindInfo)),
    }
}

impl Entry<'_> {
    fn rule(&self, address: u64) -> Option<Rule> {
        if self.entry.is_signal_trampoline() {
            return Some(Rule::SIGNAL_FRAME);
        }
        if self.entry.entry_len().max(self.entry.cie().entry_len()) > MAX_ENTRY_BYTES {
            return None;
        }
        let mut context = UnwindContext::new();
        let row = self.entry.unwind_info_for_address(&self.section, &self.bases, &mut context, address).ok()?;
        let return_rule = row.register(self.entry.cie().return_address_register());
        // On arm64, libffi and the loader's lazy binding give the address of their saved pair of registers as that of
        // their frame. The caller's frame begins above the pair.
        let shift = if Native::HAS_LINK_REGISTER && return_rule == RegisterRule::Offset(8) { 16 } else { 0 };
        let saved_return = match return_rule {
            RegisterRule::Offset(offset) => SavedReturn::At(i32::try_from(offset).ok()? - shift),
            RegisterRule::Undefined if !Native::HAS_LINK_REGISTER || self.has_no_caller(address)? => {
                return Some(Rule::stop(End::Complete));
            }
            _ if self.entry.cie().return_address_register() != Native::RETURN_ADDRESS => return None,
            RegisterRule::Undefined | RegisterRule::SameValue => SavedReturn::Link,
            _ => return None,
        };
        let bp = row.register(Native::BP);
        let saved_bp = match bp {
            RegisterRule::Undefined | RegisterRule::SameValue => SavedBp::Unchanged,
            RegisterRule::Offset(offset) if offset % 8 == 0 => {
                i32::try_from(offset).map_or(SavedBp::Unknown, |offset| SavedBp::At(offset.saturating_sub(shift)))
            }
            _ => SavedBp::Unknown,
        };
        match (row.cfa(), bp) {
            (&CfaRule::RegisterAndOffset { register: register @ (Native::SP | Native::BP), offset }, _) => {
                let base = if register == Native::SP { Base::Sp } else { Base::Bp };
                Rule::of_frame(base, i32::try_from(offset).ok()?.checked_add(shift)?, saved_return, saved_bp)
            }
            #[cfg(target_arch = "x86_64")]
            (CfaRule::Expression(frame), RegisterRule::Expression(bp)) if saved_return == SavedReturn::At(-8) => {
                match (self.off_bp(frame)?, self.off_bp(&bp)?) {
                    ((offset, true), (0, false)) => Some(Rule::realigned(offset.try_into().ok()?)),
                    _ => None,
                }
            }
            _ => None,
        }
    }

    /// Whether the return address has been declared undefined by an address, as in a thread's first function. gimli
    /// gives the same for a link register of which nothing has been said.
    fn has_no_caller(&self, address: u64) -> Option<bool> {
        let (cie, mut at) = (self.entry.cie(), self.entry.initial_address());
        for mut list in
            [cie.instructions(&self.section, &self.bases), self.entry.instructions(&self.section, &self.bases)]
        {
            while let Some(instruction) = list.next().ok()?.filter(|_| at <= address) {
                match instruction {
                    CallFrameInstruction::Undefined { register: Native::RETURN_ADDRESS } => return Some(true),
                    CallFrameInstruction::AdvanceLoc { delta } => {
                        at = at.saturating_add(u64::from(delta).saturating_mul(cie.code_alignment_factor()))
                    }
                    _ => {}
                }
            }
        }
        Some(false)
    }

    /// Reads an expression of the form "frame pointer + offset", and whether it is then dereferenced.
    #[cfg(target_arch = "x86_64")]
    fn off_bp(&self, expression: &gimli::UnwindExpression<usize>) -> Option<(i64, bool)> {
        use gimli::Operation;

        let mut operations = expression.get(&self.section).ok()?.operations(self.entry.cie().encoding());
        let Operation::RegisterOffset { register: Native::BP, offset, .. } = operations.next().ok()?? else {
            return None;
        };
        match (operations.next().ok()?, operations.next().ok()?) {
            (None, _) => Some((offset, false)),
            (Some(Operation::Deref { size: 8, .. }), None) => Some((offset, true)),
            _ => None,
        }
    }
}
