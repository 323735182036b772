//! Reads the BPF programs' running totals of what the ring buffer had no room for, and reports what is new.

use gputrace_ebpf::control::{Counter, LostCalls, LostKey};
use rustc_hash::FxHashMap;

use super::{Notes, Sink, event::Event, now_ns};
use crate::{
    probes::{CALIBRATION, Tracer, api},
    target::ProcessId,
};

#[derive(Default)]
pub struct Losses {
    calls: FxHashMap<LostKey, LostCalls>,
    counters: [u64; Counter::COUNT as usize],
    skipped_runs: u64,
}

impl Losses {
    /// Reports new losses. Returns whether they include records of loads, forks or execs, so that mappings may have
    /// changed unseen.
    pub fn poll(&mut self, tracer: &Tracer, sink: &mut impl Sink) -> bool {
        let (maps, skipped_runs) = (&tracer.maps, tracer.programs.skipped_runs());
        if std::mem::replace(&mut self.skipped_runs, skipped_runs) != skipped_runs {
            sink.note_missed(
                "The kernel skipped a tracepoint, perhaps for another process. An exec or a mapping may be missing.",
            );
        }
        for (key, total) in maps.lost().filter(|(key, _)| key.process != CALIBRATION.0) {
            let before = self.calls.insert(key, total).unwrap_or_default();
            let Some(row) = api::row(key.row).filter(|_| total != before) else { continue };
            let calls = LostCalls {
                count: total.count.wrapping_sub(before.count),
                returned: total.returned.wrapping_sub(before.returned),
                errors: total.errors.wrapping_sub(before.errors),
                total_ns: total.total_ns.wrapping_sub(before.total_ns),
                sized: total.sized.wrapping_sub(before.sized),
                bytes: total.bytes.wrapping_sub(before.bytes),
                // Threads that lose calls at once may store their times out of order.
                last_ns: total.last_ns.max(before.last_ns),
            };
            sink(Event::Lost { process: ProcessId(key.process), row, nested: key.nested != 0, calls });
        }
        let mut growth = |counter: Counter| {
            let total = maps.counter(counter);
            total.saturating_sub(std::mem::replace(&mut self.counters[counter as usize], total))
        };
        if let count @ 1.. = growth(Counter::UnattributedCalls) {
            sink(Event::LostUnknown { count, until_ns: now_ns() });
        }
        if growth(Counter::Names) != 0 {
            sink.note("The event buffer had no room for some kernel names. They were read later, and may be wrong.");
        }
        let notices = growth(Counter::Notices) != 0;
        if notices {
            sink.note_missed("The event buffer had no room for word of a library load, a fork or an exec.");
        }
        notices
    }
}
