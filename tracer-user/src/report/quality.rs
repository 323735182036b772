//! Says in which ways the figures of a report fall short, as counters and as sentences.

use std::collections::BTreeSet;

use serde::Serialize;

use super::{Call, Copies, Leak, children, counter_notes, run::NO_LAUNCHES};
use crate::{
    model::{self, Recording},
    text::counted,
    topics::{
        devices, kernels::rows::graphs, memory::rows::leaks::unverified_note, regions, sampling, tensors, threads,
    },
};

#[derive(Clone, Debug, Serialize)]
pub struct Quality {
    /// This is false if calls were, or may have been, missed.
    pub complete: bool,
    /// It is incomplete for another reason than that it was sampled.
    #[serde(skip)]
    pub(crate) has_missed: bool,
    #[serde(flatten)]
    pub counters: model::Quality,
    pub notes: Vec<String>,
}

impl Quality {
    pub(crate) fn new(
        recording: &Recording,
        cut_short: bool,
        calls: &[Call],
        copies: &[Copies],
        leaks: &[Leak],
    ) -> Self {
        let (meta, counters) = (&recording.meta, recording.total.quality.clone());
        let mut notes: Vec<String> = meta.notes.iter().map(|note| note.text.clone()).collect();
        notes.extend(children::notes(meta));
        if cut_short {
            notes.push("The capture was cut short: whatever happened after its last interval is missing.".into());
        }
        notes.extend(loss_notes(&counters, meta.probed_processes().all(|(_, process)| process.held)));
        notes.extend(meta.run.host_copies_min.map(host_copies_note));
        notes.extend(meta.run.no_launches.then(|| NO_LAUNCHES.into()));
        notes.extend(entry_only_note(recording));
        notes.extend(sampling::rows::notes(recording));
        notes.extend(regions::rows::notes(recording));
        notes.extend(threads::rows::notes(recording));
        notes.extend(recording.tables.census.values().flat_map(|census| &census.notes).cloned());
        notes.extend(graphs::notes(recording));
        notes.extend(unverified_note(leaks));

        let unsized_calls = calls.iter().map(|call| call.unsized_calls).fold(0, u64::saturating_add);
        let unsized_copies = copies.iter().map(|copies| copies.unsized_copies).fold(0, u64::saturating_add);
        for (number, noun, table) in [(unsized_calls, "call", "calls"), (unsized_copies, "transfer", "copies")] {
            let note =
                format!("The size of {} is unknown, and missing from the bytes of {table}.", counted(number, noun));
            notes.extend((number > 0).then_some(note));
        }
        notes.extend(meta.nvml_absent.iter().map(|reason| format!("GPU metrics are missing: {reason}")));
        notes.extend(devices::rows::sharing_note(recording));
        let (lacks_tensors, tensor_notes) = tensors::rows::notes(recording);
        notes.extend(tensor_notes);
        let shown = leaks.iter().filter(|leak| !leak.stands_back());
        let pools: BTreeSet<_> = shown.filter_map(|leak| Some(leak.pool?.advice_in(leak.space))).collect();
        notes.extend(pools);

        let missed = [counters.lost_events, counters.unreadable_allocs, counters.missed_frees] != [0; 3]
            || children::missed_calls(meta)
            || lacks_tensors
            || meta.notes.iter().any(|note| note.missed_calls);
        let has_missed = missed || cut_short;
        Self { complete: !has_missed && !sampling::rows::is_sampled(recording), has_missed, counters, notes }
    }

    pub(crate) fn word(&self) -> &'static str {
        match (self.complete, self.has_missed) {
            (true, _) => "complete",
            (false, true) => "incomplete",
            (false, false) => "sampled",
        }
    }

    /// Returns a sentence without its full stop on why the run is not complete, if it is not.
    pub(crate) fn shortfall(&self) -> Option<&'static str> {
        let reason = match self.has_missed {
            true => "Incomplete: calls were, or may have been, missed",
            false => "Sampled: the figures of frequent calls are estimates",
        };
        (!self.complete).then_some(reason)
    }
}

fn host_copies_note(min_bytes: u64) -> String {
    format!(
        "Host copies of at least {} are recorded, but every call of memcpy or memmove pays for the probe's trap, \
         whatever its size. Copies that the compiler inlined are not seen. In glibc both names are one function, \
         counted as memcpy.",
        counted(min_bytes, "byte")
    )
}

/// Describes what was lost or not understood. `held` means that every process was probed before it ran, so no block is
/// from before the attach.
fn loss_notes(counters: &model::Quality, held: bool) -> Vec<String> {
    let mut notes = counter_notes([
        (
            counters.lost_events,
            "event",
            "found no room in the buffer. Call counts stay exact, but histograms, copies, kernels and ledgers lack \
             what was lost. A larger --buffer helps.",
        ),
        (
            counters.unreadable_allocs,
            "allocation",
            "succeeded at an address that could not be read. Such blocks are in no ledger.",
        ),
        (
            counters.missed_frees,
            "block",
            "had the same address handed out again with no free seen. Such blocks are counted as freed.",
        ),
        (
            counters.unknown_frees,
            "free",
            if held {
                "named a block in no ledger: its allocation was not recorded, or the free was invalid."
            } else {
                "named a block in no ledger, as blocks from before the attach are. That is not an error."
            },
        ),
        (counters.abandoned_calls, "call", "never returned. Such calls have no latency and no status."),
        (counters.unsized_blocks, "block", "had no known size. Such blocks add nothing to the bytes in the ledgers."),
        (
            counters.shapeless_launches,
            "kernel start",
            "had grid, block and stream left out, because the run has too many distinct shapes.",
        ),
    ]);
    notes.extend(counters.short_stacks.iter().filter(|(_, calls)| **calls > 0).map(|(cut, calls)| {
        format!("{} had a stack that ends early because {}.", counted(*calls, "call"), cut.reason())
    }));
    notes
}

fn entry_only_note(recording: &Recording) -> Option<String> {
    recording.meta.pids_text(|_, process| process.entry_only).map(|pids| {
        format!(
            "No return probes in pid {pids}: latency, errors and memory there are unknown, and failed calls cannot be told \
             from successful ones, so copies and kernels count both."
        )
    })
}
