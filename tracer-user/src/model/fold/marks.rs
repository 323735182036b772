//! Sets marks. A mark is a moment that the user chose, with what each site held then.

use crate::{
    collect::event::Note,
    model::{Delta, Fold, Mark},
};

const MAX_MARKS: u32 = 200;
/// The most pairs of mark and site that a run keeps.
const MAX_AMOUNTS: usize = 2_000_000;

#[derive(Default)]
pub(super) struct Marks {
    count: u32,
    amounts: usize,
}

impl Fold {
    /// Ends the interval at `now_ns`, as [`Self::tick`] does, with a mark if there is room for one.
    pub fn mark(&mut self, now_ns: u64) -> Delta {
        let has_room = self.marks.count < MAX_MARKS && self.marks.amounts < MAX_AMOUNTS;
        if !has_room {
            let text = format!("Marks after mark {} were not set: a run has room for no more.", self.marks.count);
            self.note(Note { text, missed_calls: false });
        }
        let mut delta = self.tick(now_ns);
        if has_room {
            let mark = Mark { at_ns: self.interval.start_ns, sites: self.sites.held().collect() };
            self.marks = Marks { count: self.marks.count + 1, amounts: self.marks.amounts + mark.sites.len() };
            delta.tables.regions.marks.insert(self.marks.count, mark);
        }
        delta
    }
}
