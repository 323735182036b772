//! The anonymous mappings of one process. Any part of one can be unmapped, so a block may be left in pieces.

use std::{collections::BTreeMap, ops::Range};

use rustc_hash::FxHashMap;

use super::{Entry, Removal, Sites};
use crate::{
    collect::event::{Call, Mapped, Remap},
    model::LedgerKey,
    probes::api::Space,
};

#[derive(Clone, Copy)]
struct Piece {
    end: u64,
    born_ns: u64,
    /// `None` for the heap allocator's memory, which the heap's ledger accounts for.
    block: Option<u64>,
}

#[derive(Default)]
pub struct Mappings {
    /// The pieces by start address. They do not overlap.
    pieces: BTreeMap<u64, Piece>,
    /// Each block's entry has the bytes that are still mapped.
    blocks: FxHashMap<u64, Entry>,
    next_block: u64,
    uncertain_until_ns: u64,
}

impl Mappings {
    pub fn apply(&mut self, call: &Call, remap: Remap, end_ns: u64, sites: &mut Sites) {
        let what = match remap.what {
            Mapped::Moved(address) => match self.piece_at(address) {
                Some(Piece { block: Some(_), .. }) => Mapped::Memory,
                Some(_) => Mapped::Arena,
                // A file, or memory from before the attach.
                None => Mapped::Other,
            },
            what => what,
        };
        let [from, to] = [remap.from, remap.to].map(|(address, bytes)| address..address.saturating_add(bytes));
        // What was mapped after this call began is a later mapping at the same address.
        self.cut(from, call.start_ns, sites);
        self.cut(to.clone(), end_ns, sites);
        if to.is_empty() || matches!(what, Mapped::Other | Mapped::Reserved) {
            return;
        }
        let block = (what == Mapped::Memory).then(|| {
            let ledger = LedgerKey { process: call.process, space: Space::Mapped, device: None };
            let mut entry = Entry::new(sites.site(ledger, call.row, call.stack), to.end - to.start, end_ns);
            entry.region = sites.regions.current;
            if end_ns <= self.uncertain_until_ns {
                sites.mark_uncertain(&mut entry);
            }
            sites.add(&entry, end_ns.saturating_sub(call.start_ns));
            self.next_block += 1;
            self.blocks.insert(self.next_block, entry);
            self.next_block
        });
        self.pieces.insert(to.start, Piece { end: to.end, born_ns: end_ns, block });
    }

    fn piece_at(&self, address: u64) -> Option<Piece> {
        self.pieces.range(..=address).next_back().map(|(_, piece)| *piece).filter(|piece| address < piece.end)
    }

    /// Unmaps what lay in `range` at `at_ns`.
    fn cut(&mut self, range: Range<u64>, at_ns: u64, sites: &mut Sites) {
        let mut below = range.end;
        while let Some((&start, &piece)) =
            self.pieces.range(..below).next_back().filter(|(_, piece)| piece.end > range.start && !range.is_empty())
        {
            below = start;
            if piece.born_ns > at_ns {
                continue;
            }
            self.pieces.remove(&start);
            if start < range.start {
                self.pieces.insert(start, Piece { end: range.start, ..piece });
            }
            if piece.end > range.end {
                self.pieces.insert(range.end, piece);
            }
            let bytes = piece.end.min(range.end) - start.max(range.start);
            let Some((id, entry)) = piece.block.and_then(|id| Some((id, self.blocks.get_mut(&id)?))) else { continue };
            if bytes < entry.bytes {
                sites.shrink(entry, bytes);
            } else {
                sites.remove(entry, Removal::Freed { at_ns, took_ns: 0 });
                self.blocks.remove(&id);
            }
        }
    }

    pub fn mark_all_uncertain(&mut self, until_ns: u64, sites: &mut Sites) {
        self.uncertain_until_ns = self.uncertain_until_ns.max(until_ns);
        self.entries().filter(|entry| entry.born_ns <= until_ns).for_each(|entry| sites.mark_uncertain(entry));
    }

    pub fn release(&mut self, cause: &'static str, sites: &mut Sites) {
        self.pieces.clear();
        self.blocks.drain().for_each(|(_, entry)| sites.remove(&entry, Removal::ReleasedBy(cause)));
    }

    pub fn entries(&mut self) -> impl Iterator<Item = &mut Entry> {
        self.blocks.values_mut()
    }

    pub fn entry_at(&mut self, address: u64) -> Option<&mut Entry> {
        self.blocks.get_mut(&self.piece_at(address)?.block?)
    }

    /// Returns every piece, with its block unless it is the heap allocator's.
    pub fn pieces(&self) -> impl Iterator<Item = (Range<u64>, Option<&Entry>)> {
        self.pieces.iter().map(|(start, piece)| (*start..piece.end, piece.block.and_then(|id| self.blocks.get(&id))))
    }
}
