//! What a census adds to the finding on a growing site: who holds its tensors.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::{
    model::{Merge, Recording, SiteId},
    target::ProcessId,
    text::{bytes, duration},
};

/// A holder is named if it has this part of what the census saw.
const NAMED_PART: u64 = 5;
/// A census speaks for sites as they are now only if it saw this part of their bytes.
pub(crate) const CURRENT_PART: u64 = 16;

#[derive(Default)]
pub(crate) struct Holders {
    /// The holder of most of the bytes, if there is one.
    pub main: Option<Arc<str>>,
    /// A sentence that begins with a space.
    pub evidence: String,
}

impl Holders {
    /// Returns `None` if no census saw the `sites`, which hold `held` bytes now.
    pub fn of(recording: &Recording, process: ProcessId, sites: &BTreeSet<SiteId>, held: u64) -> Option<Self> {
        let census = recording.tables.census.get(&process)?;
        let (mut sums, mut seen) = (BTreeMap::<_, u64>::new(), 0u64);
        for holder in census.sites.iter().filter(|holder| sites.contains(&holder.site)) {
            sums.entry(&holder.held_by).or_default().absorb(&holder.bytes);
            seen.absorb(&holder.bytes);
        }
        let mut sums: Vec<_> = sums.into_iter().collect();
        sums.sort_by_key(|(_, sum)| Reverse(*sum));
        let &(largest, most) = sums.first()?;
        let named = sums.iter().enumerate().take_while(|(at, (_, sum))| *at == 0 || *sum >= seen / NAMED_PART);
        let named = named.map(|(_, (holder, sum))| match holder {
            Some(holder) => format!("{} {}", bytes(*sum), keeping_text(holder)),
            None => format!("{} with no holder that it could find", bytes(*sum)),
        });
        let evidence = format!(
            " A census at {} looked at the oldest {}, and found {}.",
            duration(census.at_ns?),
            bytes(seen),
            Vec::from_iter(named).join(", and ")
        );
        Some(Self { main: largest.clone().filter(|_| most > seen / 2 && seen >= held / CURRENT_PART), evidence })
    }

    /// A sentence that begins with a space, or nothing.
    pub fn message(&self) -> String {
        self.main.as_deref().map(|holder| format!(" They are {}.", keeping_text(holder))).unwrap_or_default()
    }
}

fn keeping_text(holder: &str) -> String {
    match holder.strip_suffix(".grad_fn") {
        _ if holder.starts_with("<unreachable ") => format!("kept only by a reference cycle, at {holder}"),
        Some(tensor) => format!("kept by the autograd graph of {tensor}"),
        None => format!("held by {holder}"),
    }
}
