//! Compares the handles that two runs never destroyed.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use serde::Serialize;

use super::coverage;
use crate::{
    probes::api::HandleKind,
    report::{Place, Report, Stack},
};

#[derive(Debug, Serialize)]
pub struct HandleChange {
    pub kind: HandleKind,
    pub function: Arc<str>,
    /// The counts before and after are `None` where the handles could not be counted.
    pub before: Option<u64>,
    pub after: Option<u64>,
    /// Whether the destruction of some may have been missed.
    pub uncertain: bool,
    pub place: Option<Arc<Place>>,
    /// The stack from the later report, if that has the site.
    pub stack: Option<Arc<Stack>>,
}

impl HandleChange {
    pub(super) fn change(&self) -> Option<i128> {
        Some(i128::from(self.after?) - i128::from(self.before?))
    }
}

/// Compares the sites of handles, which are matched as those of memory are. The most grown come first.
pub(super) fn changes(reports: [&Report; 2]) -> Vec<HandleChange> {
    let (mut sites, across_layers) = (BTreeMap::new(), !coverage::have_same_layers(reports.map(|it| &it.run)));
    for (side, report) in reports.into_iter().enumerate() {
        for row in &report.handles {
            let key = coverage::site_key(&row.function, row.stack.as_deref(), across_layers);
            let (counts, uncertain, latest) = sites.entry((row.kind, key)).or_insert(([0u64; 2], false, row));
            counts[side] = counts[side].saturating_add(row.count);
            (*uncertain, *latest) = (*uncertain || row.uncertain != 0, row);
        }
    }
    let changed =
        sites.into_values().filter(|([before, after], ..)| before != after).map(|(counts, uncertain, row)| {
            // A side that lacks the site says nothing if it never looked for one.
            let has_looked = |report: &Report| {
                report.counts_handles_of(&row.function)
                    && coverage::would_see(&report.run, &row.function, row.stack.as_deref())
            };
            let is_known = |side: usize| counts[side] != 0 || has_looked(reports[side]);
            let [before, after] = [0, 1].map(|side| is_known(side).then_some(counts[side]));
            let (function, place, stack) = (row.function.clone(), row.place.clone(), row.stack.clone());
            HandleChange { kind: row.kind, function, before, after, uncertain, place, stack }
        });
    let mut changes: Vec<_> = changed.collect();
    changes.sort_by_key(|row| Reverse(row.change()));
    changes
}
