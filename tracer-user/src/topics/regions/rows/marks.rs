//! The marks that the user set, and what grew up to each.

use std::cmp::Reverse;

use serde::Serialize;

use crate::{
    model::{self, Amount, Merge, Recording, SiteId, merge_fields},
    probes::api::Space,
    report::{Origin, StackCache, joined},
};

/// The most sites that are listed for each mark.
const MAX_SITES: usize = 100;

#[derive(Clone, Debug, Serialize)]
pub struct Mark {
    pub number: u32,
    pub at_ns: u64,
    /// The sites that hold more than at the mark before, or at the start of the run. Most growth first.
    pub grew: Vec<Growth>,
    /// How many more such sites there are.
    pub unlisted: u64,
    /// The places whose tensors changed. Tensors lie inside device memory.
    pub tensors: Vec<Growth>,
    /// `grew`, with the stacks that differ only in addresses as one row.
    #[serde(skip)]
    pub(crate) grew_by_line: Vec<Growth>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Growth {
    pub bytes: u64,
    pub blocks: i64,
    /// The bytes that it held at the mark.
    pub live_bytes: u64,
    #[serde(flatten)]
    pub origin: Origin,
}

impl Growth {
    fn new(origin: Origin, now: Amount, then: Amount) -> Self {
        Self {
            bytes: now.less(then).bytes,
            blocks: now.blocks.wrapping_sub(then.blocks) as i64,
            live_bytes: now.bytes,
            origin,
        }
    }
}

/// Joins the rows whose stacks differ only in addresses.
fn by_line(rows: Vec<Growth>) -> Vec<Growth> {
    let add = |sum: &mut Growth, row: Growth| {
        merge_fields!(sum, row: bytes, live_bytes; ..);
        sum.blocks = sum.blocks.saturating_add(row.blocks);
    };
    joined(rows, |row| row.origin.lines_key(), add)
}

pub(crate) fn marks(recording: &Recording, stacks: &mut StackCache) -> Vec<Mark> {
    let start = model::Mark::default();
    let marks = &recording.tables.regions.marks;
    let row = |((number, mark), before): ((&u32, &model::Mark), &model::Mark)| {
        let held = |id: &SiteId| mark.sites.get(id).copied().unwrap_or_default();
        let (grew, unlisted) =
            growth(recording, stacks, before, mark.sites.iter().map(|(id, now)| (*id, *now)), MAX_SITES);
        let mut tensors = tensor_growth(recording, stacks, before, held);
        tensors.truncate(MAX_SITES);
        Mark { number: *number, at_ns: mark.at_ns, grew_by_line: by_line(grew.clone()), grew, unlisted, tensors }
    };
    marks.iter().zip([&start].into_iter().chain(marks.values())).map(row).collect()
}

/// Lists what has grown since the last mark, most growth first. The list is empty without a mark.
pub fn grown_since_mark(recording: &Recording, stacks: &mut StackCache) -> Vec<Growth> {
    let Some((_, mark)) = recording.tables.regions.marks.last_key_value() else { return Vec::new() };
    let held = recording.tables.sites.iter().map(|(id, site)| (*id, site.totals.live()));
    let mut rows = by_line(growth(recording, stacks, mark, held, usize::MAX).0);
    rows.extend(tensor_growth(recording, stacks, mark, |id| recording.tables.sites[id].totals.live()));
    rows.sort_by_key(|row| Reverse(row.bytes));
    rows
}

/// Returns the places whose tensors, over all their stacks, have grown since `mark` to what is `held`. Most growth
/// first.
fn tensor_growth(
    recording: &Recording,
    stacks: &mut StackCache,
    mark: &model::Mark,
    held: impl Fn(&SiteId) -> Amount,
) -> Vec<Growth> {
    let sites = recording.tables.sites.iter().filter(|(_, site)| site.ledger.space == Space::Tensor);
    let changes = sites.map(|(id, site)| (site, held(id), mark.sites.get(id).copied().unwrap_or_default()));
    let mut changes: Vec<_> = changes.filter(|(_, now, then)| now.blocks != 0 || then.blocks != 0).collect();
    changes.sort_by_key(|(_, now, then)| Reverse(now.less(*then).bytes));
    let changes = changes.into_iter().map(|(site, now, then)| (Origin::new(recording, site, stacks), now, then));
    let add = |sum: &mut (Origin, Amount, Amount), (_, now, then)| {
        sum.1.absorb(&now);
        sum.2.absorb(&then);
    };
    let places = joined(changes, |(origin, ..)| origin.place_key(), add);
    let grown = places.into_iter().filter(|(_, now, then)| now.bytes > then.bytes);
    let mut places: Vec<_> = grown.map(|(origin, now, then)| Growth::new(origin, now, then)).collect();
    places.sort_by_key(|row| Reverse(row.bytes));
    places
}

/// Returns the `most` sites that have grown most since `mark` to what is `held`, and how many more have grown.
fn growth(
    recording: &Recording,
    stacks: &mut StackCache,
    mark: &model::Mark,
    held: impl Iterator<Item = (SiteId, Amount)>,
    most: usize,
) -> (Vec<Growth>, u64) {
    let is_tensor = |id: &SiteId| recording.tables.sites.get(id).is_some_and(|site| site.ledger.space == Space::Tensor);
    let changes = held
        .filter(|(id, _)| !is_tensor(id))
        .map(|(id, now)| (id, now, mark.sites.get(&id).copied().unwrap_or_default()));
    let mut grown: Vec<_> = changes.filter(|(_, now, then)| now.bytes > then.bytes).collect();
    grown.sort_by_key(|(_, now, then)| Reverse(now.bytes - then.bytes));
    let row = |&(id, now, then): &_| Some(Growth::new(Origin::of_site(recording, id, stacks)?, now, then));
    let rows: Vec<_> = grown.iter().take(most).filter_map(row).collect();
    let unlisted = (grown.len() - rows.len()) as u64;
    (rows, unlisted)
}
