//! Counts the instructions and cycles of each thread, where the processor offers that. Most virtual machines do not.

use rustc_hash::FxHashMap;

use crate::sys::perf::{Countable, Counter};

/// The most threads of one process that are counted. Each takes two descriptors.
const MAX_THREADS: usize = 512;

pub struct Counters {
    events: [Countable; 2],
    /// Each thread's counters, with their last readings.
    threads: FxHashMap<u32, [(Counter, u64); 2]>,
    /// The processor has no such counters.
    are_absent: bool,
}

impl Default for Counters {
    fn default() -> Self {
        let events = [Countable::INSTRUCTIONS, Countable::CYCLES];
        Self { events, threads: FxHashMap::default(), are_absent: false }
    }
}

impl Counters {
    /// Returns what each thread has counted since the last call, and starts counting the `live` threads that are new.
    pub fn read(&mut self, live: &[u32]) -> Vec<(u32, [u64; 2])> {
        let advance = |(counter, before): &mut (Counter, u64)| {
            let now = counter.count()?.max(*before);
            Some(now - std::mem::replace(before, now))
        };
        let counted =
            self.threads.iter_mut().filter_map(|(id, [one, other])| Some((*id, [advance(one)?, advance(other)?])));
        let counted = counted.collect();
        self.threads.retain(|thread, _| live.contains(thread));
        for &thread in live {
            if !self.are_absent && self.threads.len() < MAX_THREADS && !self.threads.contains_key(&thread) {
                match self.events.map(|event| Counter::start(event, thread)) {
                    [Ok(one), Ok(other)] => _ = self.threads.insert(thread, [(one, 0), (other, 0)]),
                    [Err(error), _] | [_, Err(error)] => self.are_absent = error.raw_os_error() != Some(libc::ESRCH),
                }
            }
        }
        counted
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::target::clock::thread_cpu_ns;

    /// The kernel's own counts stand in for the processor's, which the machine may lack.
    #[test]
    fn a_thread_is_counted_from_one_reading_to_the_next() {
        const TASK_CLOCK: Countable = Countable(1, 1);
        const PAGE_FAULTS: Countable = Countable(1, 2);
        const PAGES: usize = 500;
        let thread = rustix::thread::gettid().as_raw_nonzero().get() as u32;
        let mut counters = Counters { events: [TASK_CLOCK, PAGE_FAULTS], ..Counters::default() };
        let mut map = memmap2::MmapMut::map_anon(PAGES * rustix::param::page_size()).unwrap();
        let _ = map.advise(memmap2::Advice::NoHugePage);
        assert_eq!(counters.read(&[thread]), []);
        let start_ns = thread_cpu_ns();
        map.iter_mut().step_by(rustix::param::page_size()).for_each(|byte| *byte = 1);
        let spent_ns = thread_cpu_ns() - start_ns;
        let [(_, [ns, faults])] = counters.read(&[thread])[..] else { panic!("the thread was not counted") };
        assert!(ns >= spent_ns / 2 && (PAGES as u64..PAGES as u64 + 50).contains(&faults), "{ns} {faults}");
        assert!(counters.read(&[])[0].1[1] < 50 && counters.read(&[]).is_empty());
    }
}
