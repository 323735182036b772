//! Reads the frames of threads that keep running.
//!
//! A thread that calls or returns during a reading breaks the chain, which loses the outer, long-lived variables. So
//! each thread is read until its frames end where they did in an earlier reading.

use gputrace_ebpf::unwind::End;
use rustc_hash::{FxHashMap, FxHashSet};

use super::objects::Objects;
use crate::symbols::python::threads::PythonThread;
use crate::target::Peek;

/// How often a thread is read before its last reading is taken as it is.
const MAX_READINGS: usize = 256;
/// How often in a row a doubtful base must be seen.
const CONVINCING: usize = 12;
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
    fn of(objects: &mut Objects, thread: &PythonThread) -> Option<Self> {
        /// `CO_GENERATOR`, `CO_COROUTINE` and `CO_ASYNC_GENERATOR`.
        const RESUMABLE: u32 = 0x20 | 0x80 | 0x200;
        let base = |address, code, is_doubtful| Self { address, code, is_doubtful };
        match (thread.end, thread.frames.last()) {
            (End::Complete, Some(&(address, frame))) if frame.code != 0 => {
                // A frame forgets its caller when it yields and, before 3.11, when it is freed.
                let is_freed = objects.layout.minor < 11 && objects.heap.word(address, 0)? == 0;
                let flags: u32 = objects.heap.read(frame.code.checked_add(objects.layout.code_flags)?)?;
                (!is_freed).then_some(base(address, frame.code, flags & RESUMABLE != 0))
            }
            (End::Complete, last) => Some(base(last.map_or(0, |(address, _)| *address), 0, false)),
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
    last: Option<PythonThread>,
    bases: Vec<Option<Base>>,
    absences: usize,
    is_settled: bool,
}

impl Readings {
    fn add(&mut self, objects: &mut Objects, state: u64) {
        self.absences = 0;
        self.last = objects.runtime.thread(&mut objects.heap, state);
        let base = self.last.as_ref().and_then(|thread| Base::of(objects, thread));
        self.is_settled = match base {
            None => false,
            Some(Base { is_doubtful: false, .. }) => self.bases.contains(&base),
            Some(_) => self.bases.iter().rev().take_while(|it| **it == base).count() >= CONVINCING,
        };
        self.bases.push(base);
    }

    fn has_ended(&self) -> bool {
        self.absences >= LISTINGS
    }

    fn is_done(&self) -> bool {
        self.is_settled || self.has_ended()
    }
}

/// Returns the threads, the newest first. Each that never settles is added to `torn`.
pub fn settled(objects: &mut Objects, torn: &mut u64) -> Vec<PythonThread> {
    let (mut order, mut threads) = (Vec::new(), FxHashMap::<u64, Readings>::default());
    for round in 0..MAX_READINGS {
        objects.heap.refresh();
        let listed = objects.runtime.states(&mut objects.heap);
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
            if listed.contains(state) { readings.add(objects, *state) } else { readings.absences += 1 }
        }
    }
    *torn += threads.values().filter(|it| !it.is_done()).count() as u64;
    order.iter().filter_map(|state| threads.remove(state).filter(|it| !it.has_ended())?.last).collect()
}
