//! Reads the frames of threads that keep running.
//!
//! A thread that calls or returns during a reading breaks the chain, which loses the outer frames and their
//! long-lived variables. So each thread is read until one outermost frame has clearly been seen most often.

use gputrace_ebpf::unwind::End;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{census::LAYOUTS, memory::LiveMemory};
use crate::symbols::python::threads::{PythonThread, Runtime};
use crate::target::Peek;

/// How often a thread is read before its likeliest reading is taken as it is.
const MAX_READINGS: usize = 256;
/// How many more times than any other a base must be seen. Chains that break at the same frame agree with each other.
const LEAD: usize = 4;
/// How often in a row a doubtful base must be seen.
const CONVINCING: usize = 32;
/// How often the list of threads is read for new ones, and how often in a row one must be missing from it to have ended. A
/// thread that ends during a reading cuts the list short.
const LISTINGS: usize = 3;

/// A thread's outermost frame.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Base {
    address: u64,
    code: u64,
    /// A broken chain often ends like this, and a whole one seldom does.
    is_doubtful: bool,
}

impl Base {
    /// Returns `None` if the chain is seen to be broken.
    fn of(runtime: Runtime, memory: &mut impl Peek, thread: &PythonThread) -> Option<Self> {
        /// `CO_GENERATOR`, `CO_COROUTINE` and `CO_ASYNC_GENERATOR`.
        const RESUMABLE: u32 = 0x20 | 0x80 | 0x200;
        let base = |address, code, is_doubtful| Self { address, code, is_doubtful };
        match (thread.end, thread.frames.last()) {
            // From 3.12 a whole chain ends in an entry frame, which has no code.
            (End::Complete, Some((_, frame))) if frame.code != 0 && runtime.layout.minor >= 12 => None,
            (End::Complete, Some(&(address, frame))) if frame.code != 0 => {
                // A frame forgets its caller when it yields and, before 3.11, when it is freed.
                let is_freed = runtime.layout.minor < 11 && memory.field(address, 0)? == 0;
                let layout = LAYOUTS.iter().find(|it| it.minor == runtime.layout.minor)?;
                let flags: u32 = memory.read(frame.code.checked_add(layout.code_flags)?)?;
                (!is_freed).then_some(base(address, frame.code, flags & RESUMABLE != 0))
            }
            // Entry frames lie on the native stack, where a zero soon takes their place, so the chain seems to end there.
            (End::Complete, last) => Some(base(last.map_or(0, |(address, _)| *address), 0, runs_nothing(thread))),
            // Frames of different moments can form a ring.
            (End::DepthLimit, Some((last, _))) => {
                let is_ring = thread.frames.iter().filter(|(address, _)| address == last).count() > 1;
                (!is_ring).then_some(base(0, u64::MAX, false))
            }
            _ => None,
        }
    }
}

#[derive(Default)]
struct Readings {
    /// The latest reading with the likeliest base.
    best: Option<PythonThread>,
    best_base: Option<Base>,
    bases: Vec<Option<Base>>,
    absences: usize,
    is_settled: bool,
}

impl Readings {
    fn read(&mut self, runtime: Runtime, memory: &mut impl Peek, state: u64) {
        let thread = runtime.thread(memory, state);
        let base = thread.as_ref().and_then(|thread| Base::of(runtime, memory, thread));
        self.add(thread, base);
    }

    fn add(&mut self, thread: Option<PythonThread>, base: Option<Base>) {
        self.absences = 0;
        self.bases.push(base);
        let sure = || self.bases.iter().flatten().filter(|it| !it.is_doubtful);
        let votes = |base: &Base| sure().filter(|it| *it == base).count();
        let own = base.as_ref().map_or(0, votes);
        let rival = sure().filter(|it| Some(**it) != base).map(votes).max().unwrap_or(0);
        let in_a_row = self.bases.iter().rev().take_while(|it| it.is_some() && **it == base).count();
        self.is_settled = own >= rival + LEAD || in_a_row >= CONVINCING;
        if self.is_settled || own >= rival {
            (self.best, self.best_base) = (thread, base);
        }
    }

    /// Whether the best reading can be trusted. A thread that switches among greenlets has many bases, and none leads.
    fn is_confirmed(&self) -> bool {
        let is_repeated = self.bases.iter().filter(|it| **it == self.best_base).count() > 1;
        self.is_settled || is_repeated && self.best_base.is_some_and(|it| !it.is_doubtful)
    }

    fn has_ended(&self) -> bool {
        self.absences >= LISTINGS
    }

    fn is_done(&self) -> bool {
        self.is_settled || self.has_ended()
    }
}

/// Returns the threads, the newest first. Each whose frames stay in doubt is added to `torn`. `refresh` makes the
/// memory forget what it has read.
pub fn settled<M: Peek>(runtime: Runtime, memory: &mut M, refresh: fn(&mut M), torn: &mut u64) -> Vec<PythonThread> {
    let (mut order, mut threads) = (Vec::new(), FxHashMap::<u64, Readings>::default());
    for round in 0..MAX_READINGS {
        refresh(memory);
        let listed = runtime.states(memory);
        if round < LISTINGS {
            // New threads come before those that are known. What a short list lacked are the oldest.
            let (newer, others) = listed.split_at(listed.iter().take_while(|it| !threads.contains_key(it)).count());
            order.splice(..0, newer.iter().copied());
            order.extend(others.iter().filter(|it| !threads.contains_key(it)));
            listed.iter().for_each(|state| _ = threads.entry(*state).or_default());
        } else if threads.values().all(Readings::is_done) {
            break;
        }
        let listed = FxHashSet::from_iter(listed);
        for (state, readings) in threads.iter_mut().filter(|(_, it)| !it.is_done()) {
            if listed.contains(state) { readings.read(runtime, memory, *state) } else { readings.absences += 1 }
        }
    }
    *torn += threads.values().filter(|it| !it.has_ended() && !it.is_confirmed()).count() as u64;
    order.iter().filter_map(|state| threads.remove(state).filter(|it| !it.has_ended())?.best).collect()
}

/// Gives a thread the frames of a later reading, if its own do not end where most readings do. Each reading is taken
/// from `budget`.
pub fn mend(runtime: Runtime, memory: &mut LiveMemory, thread: &mut PythonThread, budget: &mut usize) {
    let mut readings = Readings::default();
    while !readings.is_settled && readings.bases.len() < MAX_READINGS && *budget > 0 {
        *budget -= 1;
        memory.refresh();
        readings.read(runtime, memory, thread.state);
    }
    // A thread that has left Python meanwhile keeps what it had, and so does one whose state another has taken over.
    let is_better = |best: &PythonThread| {
        best.ids == thread.ids && !runs_nothing(best) && (thread.end, outermost(thread)) != (best.end, outermost(best))
    };
    if let Some(best) = readings.best.filter(|best| readings.best_base.is_some() && is_better(best)) {
        (thread.frames, thread.end) = (best.frames, best.end);
    }
}

fn outermost(thread: &PythonThread) -> Option<(u64, u64)> {
    thread.frames.last().map(|(address, frame)| (*address, frame.code))
}

fn runs_nothing(thread: &PythonThread) -> bool {
    thread.frames.iter().all(|(_, frame)| frame.code == 0)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{symbols::python::layouts, target::Pid};

    const WHOLE: u32 = 1;
    const CUT: u32 = 2;
    const EMPTY: u32 = 3;
    const BROKEN: u32 = 4;

    /// Takes readings of these kinds until they settle, and returns the kind that was kept and whether it is trusted.
    fn kept(kinds: impl IntoIterator<Item = u32>) -> (u32, bool) {
        let mut readings = Readings::default();
        let runtime = Runtime { layout: layouts().last().unwrap(), address: 0, code_type: 0 };
        let mut memory = LiveMemory::open_unlisted(Pid(std::process::id())).unwrap();
        for kind in kinds {
            let end = if kind == BROKEN { End::Unreadable } else { End::Complete };
            let thread = PythonThread { state: kind.into(), ids: Vec::new(), holds_gil: None, frames: Vec::new(), end };
            let base = match kind {
                EMPTY | BROKEN => Base::of(runtime, &mut memory, &thread),
                _ => Some(Base { address: kind.into(), code: 1, is_doubtful: false }),
            };
            readings.add(Some(thread), base);
            if readings.is_settled {
                break;
            }
        }
        (readings.best.as_ref().unwrap().state as u32, readings.is_confirmed())
    }

    #[test]
    fn a_thread_without_frames_settles_even_if_it_had_some() {
        assert_eq!(kept([WHOLE].into_iter().chain([EMPTY; CONVINCING])), (EMPTY, true));
    }

    #[test]
    fn readings_that_never_settle_leave_the_likeliest_and_not_the_last() {
        assert_eq!(kept([CUT, WHOLE, WHOLE, EMPTY, WHOLE, BROKEN, CUT]), (WHOLE, true));
    }

    #[test]
    fn a_base_that_was_seen_once_stays_in_doubt() {
        assert_eq!(kept([EMPTY, WHOLE, EMPTY, BROKEN]), (WHOLE, false));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_few_torn_readings_that_agree_do_not_outvote_the_whole_ones(
            torn in prop::collection::vec(prop::sample::select(vec![EMPTY, BROKEN]), 2..20)
                .prop_flat_map(|torn| Just([torn, vec![CUT; 3]].concat()).prop_shuffle()),
        ) {
            prop_assert_eq!(kept(torn.into_iter().chain([WHOLE; 8])), (WHOLE, true));
        }
    }
}
