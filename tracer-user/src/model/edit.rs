//! The changes that are made to all of a recording's data at once: remapping ids, filtering and validating.
//!
//! An id says by its type what an edit does to it. A plain number does not, so its struct gives it a *role*: one of the
//! functions here, such as [`time`] or [`device`]. Like [`Saved::edit`](super::Saved::edit), a role returns whether
//! the entry that holds the field stays.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
};

use crate::{collect::event::KernelId, target::ProcessId};

pub(crate) enum Edit<'a> {
    /// Gives out new ids and times, as merging captures needs. It also serves to filter by process.
    Remap(&'a IdMap),
    /// Keeps what belongs to these CUDA ordinals.
    KeepDevices(&'a [u32]),
    /// Keeps what belongs to the regions with these ids.
    KeepRegions(&'a BTreeSet<u16>),
    KeepThreads(&'a [u32]),
    /// Keeps the single calls and spans of this time. Intervals are kept or dropped whole, by the caller.
    KeepTime(RangeInclusive<u64>),
    /// Restores what the model takes for granted, in data that anyone may have written.
    Validate(&'a mut Validator),
}

impl Edit<'_> {
    /// Returns whether something that began at `start_ns` and took `duration_ns` passes a filter by time.
    pub fn keeps_span(&self, start_ns: u64, duration_ns: u64) -> bool {
        let Self::KeepTime(kept) = self else { return true };
        start_ns <= *kept.end() && *kept.start() <= start_ns.saturating_add(duration_ns)
    }

    /// Returns `false`, and notes the repair, if this edit validates and a value is impossible.
    pub fn accepts(&mut self, is_possible: bool) -> bool {
        let Self::Validate(validator) = self else { return true };
        validator.has_repaired |= !is_possible;
        is_possible
    }
}

/// The new id of each old one. What belongs to a process without an entry is dropped. Other ids without one stay.
#[derive(Default)]
pub(crate) struct IdMap {
    pub processes: BTreeMap<ProcessId, ProcessId>,
    pub kernels: BTreeMap<KernelId, KernelId>,
    pub functions: BTreeMap<u16, u16>,
    pub regions: BTreeMap<u16, u16>,
    pub gpus: BTreeMap<u32, u32>,
    pub location_offset: u32,
    pub stack_offset: u32,
    pub site_offset: u32,
    pub time_offset_ns: u64,
}

/// What validation carries from one delta of a capture to the next.
#[derive(Default)]
pub(crate) struct Validator {
    /// Some value was impossible, and was corrected or dropped.
    pub has_repaired: bool,
    /// The end of the latest interval.
    pub end_ns: u64,
    /// The calls in all latency histograms so far.
    pub timed_calls: u64,
}

/// The role of a time since the start of the run.
pub(crate) fn time(ns: &mut u64, edit: &mut Edit) -> bool {
    if let Edit::Remap(ids) = edit {
        *ns = ns.saturating_add(ids.time_offset_ns);
    }
    true
}

pub(crate) fn optional_time(ns: &mut Option<u64>, edit: &mut Edit) -> bool {
    ns.as_mut().is_none_or(|ns| time(ns, edit))
}

/// The role of the time at which something was seen once. A filter by time drops what was seen outside it.
pub(crate) fn optional_moment(ns: &mut Option<u64>, edit: &mut Edit) -> bool {
    ns.as_mut().is_none_or(|ns| time(ns, edit) && edit.keeps_span(*ns, 0))
}

/// The role of NVML's index of a GPU.
pub(crate) fn gpu(index: &mut u32, edit: &mut Edit) -> bool {
    if let Edit::Remap(ids) = edit {
        *index = *ids.gpus.get(index).unwrap_or(index);
    }
    true
}

/// The role of a CUDA ordinal. A filter by device drops an entry whose device is unknown.
pub(crate) fn device(ordinal: &mut (impl Copy + Into<Option<u32>>), edit: &mut Edit) -> bool {
    let Edit::KeepDevices(kept) = edit else { return true };
    (*ordinal).into().is_some_and(|ordinal| kept.contains(&ordinal))
}

/// The role of a thread id.
pub(crate) fn thread(id: &mut u32, edit: &mut Edit) -> bool {
    !matches!(edit, Edit::KeepThreads(kept) if !kept.contains(id))
}

/// The role of a thread id that is unknown for some entries. A filter by thread drops those.
pub(crate) fn optional_thread(id: &mut Option<u32>, edit: &mut Edit) -> bool {
    id.as_mut().map_or(!matches!(edit, Edit::KeepThreads(_)), |id| thread(id, edit))
}

/// The role of a minimum and a maximum. Validation forgets them if they are the wrong way round.
pub(crate) fn extremes(range: &mut Option<(u64, u64)>, edit: &mut Edit) -> bool {
    range.take_if(|(min, max)| !edit.accepts(min <= max));
    true
}
