//! Updates the ledgers, and writes a note, when `--max-overhead` turns probes off.

use crate::{
    collect::{Shed, event::Note},
    model::ProcessState,
    probes::{Optional, api::Space},
    text,
    topics::memory::fold::Sites,
};

/// Without heap probes no later free is seen, so every heap block becomes uncertain, even one whose record is still
/// queued.
pub(super) fn apply(what: Optional, state: &mut ProcessState, sites: &mut Sites) {
    if what == Optional::Heap {
        [Space::Heap, Space::Mapped].into_iter().for_each(|space| state.mark_all_uncertain(space, u64::MAX, sites));
        (state.whole_life, state.freed) = (false, None);
    }
}

pub(super) fn note(shed: &Shed) -> Note {
    let loss = match shed.what {
        Optional::HostCopies => "Later calls of memcpy and memmove are not counted.",
        Optional::Heap => {
            "The figures of the heap and of mappings stop there, and the blocks that were live are uncertain."
        }
        Optional::Stacks => "Later calls have no stack.",
    };
    let text = format!(
        "--max-overhead shed {} after {}, when tracing cost a thread {:.1}% of its time. {loss}",
        shed.what.name(),
        text::duration(shed.at_ns),
        shed.overhead_percent
    );
    Note { text, missed_calls: shed.what != Optional::Stacks }
}
