//! Turns a file's `.eh_frame` into the unwind rule for one address, on demand. A rule says how to find a frame's
//! caller.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, EndianSlice, FrameDescriptionEntry, LittleEndian, Operation, Pointer,
    RegisterRule, UnwindContext, UnwindExpression, UnwindSection,
};
use gputrace_ebpf::unwind::{End, Rule, SavedBp};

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
    let (section, bases) = (EhFrame::new(elf.bytes_at(at)?, LittleEndian), bases.set_eh_frame(at));
    let table = index.table()?;
    // An index that points before the section would make the look-up below subtract past zero.
    table.lookup(address, &bases).ok()?.direct().ok()?.checked_sub(at)?;
    let entry = table.fde_for_address(&section, &bases, address, EhFrame::cie_from_offset).ok()?;
    Some(Entry { section, bases, entry })
}

fn entry_without_index(bytes: &[u8], bases: BaseAddresses, address: u64) -> Option<Entry<'_>> {
    let section = (bytes.len() <= MAX_UNINDEXED_BYTES).then(|| EhFrame::new(bytes, LittleEndian))?;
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

pub fn rule_at(elf: &Elf, address: u64) -> Rule {
    /// The length of the start-up code of a dynamic loader, which is written without unwind information.
    const START_UP_BYTES: u64 = 96;
    match entry_for(elf, address) {
        Some(found) => found.rule(address).unwrap_or(Rule::stop(End::UnsupportedRule)),
        None if elf.entry_point != 0 && address.wrapping_sub(elf.entry_point) < START_UP_BYTES => {
            Rule::stop(End::Complete)
        }
        None => Rule::stop(End::NoUnwindInfo),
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
        match row.register(Native::RETURN_ADDRESS) {
            RegisterRule::Undefined => return Some(Rule::stop(End::Complete)),
            RegisterRule::Offset(-8) => {}
            _ => return None,
        }
        let bp = row.register(Native::BP);
        let saved_bp = match bp {
            RegisterRule::Undefined | RegisterRule::SameValue => SavedBp::Unchanged,
            RegisterRule::Offset(offset) if offset % 8 == 0 => offset.try_into().map_or(SavedBp::Unknown, SavedBp::At),
            _ => SavedBp::Unknown,
        };
        match (row.cfa(), bp) {
            (&CfaRule::RegisterAndOffset { register: Native::SP, offset }, _) => {
                Some(Rule::from_sp(offset.try_into().ok()?, saved_bp))
            }
            (&CfaRule::RegisterAndOffset { register: Native::BP, offset }, _) => {
                Some(Rule::from_bp(offset.try_into().ok()?, saved_bp))
            }
            (CfaRule::Expression(frame), RegisterRule::Expression(bp)) => {
                match (self.off_bp(frame)?, self.off_bp(&bp)?) {
                    ((offset, true), (0, false)) => Some(Rule::realigned(offset.try_into().ok()?)),
                    _ => None,
                }
            }
            _ => None,
        }
    }

    /// Reads an expression of the form "frame pointer + offset", and whether it is then dereferenced.
    fn off_bp(&self, expression: &UnwindExpression<usize>) -> Option<(i64, bool)> {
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
