//! The marks that the user set, and what grew up to each.

use std::cmp::Reverse;

use serde::Serialize;

use super::{Origin, StackCache};
use crate::model::{self, Amount, Recording, SiteId};

/// Sites listed for each mark.
const MAX_SITES: usize = 100;

#[derive(Clone, Debug, Serialize)]
pub struct Mark {
    pub number: u32,
    pub at_ns: u64,
    /// The sites that hold more than at the mark before, or at the start of the run. Most growth first.
    pub grew: Vec<Growth>,
    /// How many more such sites there are.
    pub unlisted: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Growth {
    pub bytes: u64,
    pub blocks: i64,
    /// At the mark.
    pub live_bytes: u64,
    #[serde(flatten)]
    pub origin: Origin,
}

pub(super) fn marks(recording: &Recording, stacks: &mut StackCache) -> Vec<Mark> {
    let start = model::Mark::default();
    let marks = &recording.tables.regions.marks;
    let row = |((number, mark), before): ((&u32, &model::Mark), &model::Mark)| {
        let (grew, unlisted) =
            growth(recording, stacks, before, mark.sites.iter().map(|(id, now)| (*id, *now)), MAX_SITES);
        Mark { number: *number, at_ns: mark.at_ns, grew, unlisted }
    };
    marks.iter().zip([&start].into_iter().chain(marks.values())).map(row).collect()
}

/// Most growth first. Empty without a mark.
pub fn grown_since_mark(recording: &Recording, stacks: &mut StackCache) -> Vec<Growth> {
    let Some((_, mark)) = recording.tables.regions.marks.last_key_value() else { return Vec::new() };
    let held = recording.tables.sites.iter().map(|(id, site)| (*id, site.totals.live()));
    growth(recording, stacks, mark, held, usize::MAX).0
}

/// The `most` sites that have grown most since `mark` to what is `held`, and how many more have grown.
fn growth(
    recording: &Recording,
    stacks: &mut StackCache,
    mark: &model::Mark,
    held: impl Iterator<Item = (SiteId, Amount)>,
    most: usize,
) -> (Vec<Growth>, u64) {
    let changes = held.map(|(id, now)| (id, now, mark.sites.get(&id).copied().unwrap_or_default()));
    let mut grown: Vec<_> = changes.filter(|(_, now, then)| now.bytes > then.bytes).collect();
    grown.sort_by_key(|(_, now, then)| Reverse(now.bytes - then.bytes));
    let rows = grown.iter().take(most).filter_map(|(id, now, then)| {
        Some(Growth {
            bytes: now.bytes - then.bytes,
            blocks: now.blocks.wrapping_sub(then.blocks) as i64,
            live_bytes: now.bytes,
            origin: Origin::new(recording, recording.tables.sites.get(id)?, stacks),
        })
    });
    let rows: Vec<_> = rows.collect();
    let unlisted = (grown.len() - rows.len()) as u64;
    (rows, unlisted)
}
