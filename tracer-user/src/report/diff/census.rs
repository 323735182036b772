//! Compares the censuses of two dumps.

use std::{cmp::Reverse, collections::BTreeMap};

use serde::Serialize;

use crate::{report::Report, topics::census::rows::Census};

/// Each list has the groups that changed, most grown first.
#[derive(Debug, Serialize)]
pub struct CensusChanges {
    pub tensors: Vec<Change>,
    pub objects: Vec<Change>,
    /// Either census is partial, so a group may only seem to have changed.
    pub partial: bool,
}

#[derive(Debug, Serialize)]
pub struct Change {
    /// The device of tensors, or the type of objects.
    pub what: String,
    pub held_by: String,
    pub before: Held,
    pub after: Held,
    pub change_bytes: i128,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Held {
    pub count: u64,
    pub bytes: u64,
}

/// Returns `None` unless both reports have a census.
pub fn changes([before, after]: [&Report; 2]) -> Option<CensusChanges> {
    let sides = [before.census.as_ref()?, after.census.as_ref()?];
    let tensors = sides.map(|census: &Census| {
        let groups = census.tensors.iter().map(|row| &row.of);
        groups.map(|it| (it.device_text(), it.holder_text(), Held { count: it.count, bytes: it.bytes }))
    });
    let objects = sides.map(|census: &Census| {
        let groups = census.objects.iter().map(|row| &row.of);
        groups.map(|it| (it.type_name.clone(), it.holder_text(), Held { count: it.count, bytes: it.bytes }))
    });
    Some(CensusChanges {
        tensors: compare(tensors),
        objects: compare(objects),
        partial: sides.iter().any(|it| it.partial),
    })
}

/// Groups are matched by their names, and added up over all processes.
fn compare<'a>(sides: [impl Iterator<Item = (String, &'a str, Held)>; 2]) -> Vec<Change> {
    let mut sums: BTreeMap<_, [Held; 2]> = BTreeMap::new();
    for (side, groups) in sides.into_iter().enumerate() {
        for (what, holder, held) in groups {
            let sum = &mut sums.entry((what, holder)).or_default()[side];
            *sum = Held { count: sum.count.saturating_add(held.count), bytes: sum.bytes.saturating_add(held.bytes) };
        }
    }
    let changed =
        sums.into_iter().filter(|(_, [before, after])| before != after).map(|((what, holder), [before, after])| {
            let change_bytes = i128::from(after.bytes) - i128::from(before.bytes);
            Change { what, held_by: holder.into(), before, after, change_bytes }
        });
    let mut changes: Vec<_> = changed.collect();
    changes.sort_by_key(|change| Reverse(change.change_bytes));
    changes
}
