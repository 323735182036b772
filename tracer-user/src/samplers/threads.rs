//! Reads the counters that `/proc` has only for each thread. A process's own status counts the context switches of its
//! main thread alone. See `task_context_switch_counts` in
//! <https://github.com/torvalds/linux/blob/v6.12/fs/proc/array.c>.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::target::Process;

/// Each thread adds this to the least time between two readings of them all, which bounds the cost.
const PAUSE_PER_THREAD_NS: u64 = 20_000_000;

/// What a process's threads did from one reading to the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ThreadSample {
    pub elapsed_ns: u64,
    pub voluntary_switches: u64,
    pub involuntary_switches: u64,
    /// The most that one thread spent on a CPU or waiting for one. `None` if the kernel does not say.
    pub busiest_ns: Option<u64>,
}

#[derive(Clone, Copy, Default)]
struct Totals {
    voluntary: u64,
    involuntary: u64,
    /// The time on a CPU, the time spent waiting for one, and the number of turns. `None` if the kernel does not say.
    schedule: Option<[u64; 3]>,
}

impl Totals {
    fn busy_ns(self) -> Option<u64> {
        self.schedule.map(|[running_ns, waiting_ns, _]| running_ns.saturating_add(waiting_ns))
    }
}

#[derive(Default)]
pub(super) struct Threads {
    read_ns: Option<u64>,
    totals: FxHashMap<u32, Totals>,
}

impl Threads {
    /// Reads the threads of a process that has `count` of them. Returns `None` the first time, and if it is too soon.
    pub fn sample(&mut self, process: &Process, count: u64, now_ns: u64, is_last: bool) -> Option<ThreadSample> {
        let pause_ns = PAUSE_PER_THREAD_NS * self.totals.len() as u64;
        if !is_last && self.read_ns.is_some_and(|read_ns| now_ns < read_ns + pause_ns) {
            return None;
        }
        let earlier = std::mem::take(&mut self.totals);
        let entry = |thread| Some((thread, read(process, thread, earlier.get(&thread))?));
        self.totals.extend(earlier.keys().copied().filter_map(entry));
        // Listing the threads opens each of them, so it is done only when some are not known.
        if self.totals.len() as u64 != count {
            let new = process.thread_ids().into_iter().filter(|thread| !earlier.contains_key(thread));
            self.totals.extend(new.filter_map(entry));
        }
        let elapsed_ns = now_ns.saturating_sub(self.read_ns.replace(now_ns)?);
        let mut sample = ThreadSample { elapsed_ns, ..ThreadSample::default() };
        for (thread, now) in &self.totals {
            let before = earlier.get(thread).copied().unwrap_or_default();
            sample.voluntary_switches += now.voluntary.saturating_sub(before.voluntary);
            sample.involuntary_switches += now.involuntary.saturating_sub(before.involuntary);
            let busy_ns = now.busy_ns().map(|ns| ns.saturating_sub(before.busy_ns().unwrap_or(0)));
            sample.busiest_ns = sample.busiest_ns.max(busy_ns);
        }
        (!self.totals.is_empty()).then_some(sample)
    }
}

fn read(process: &Process, thread: u32, earlier: Option<&Totals>) -> Option<Totals> {
    let schedule = process.schedule(thread);
    // A thread that has not run has not been switched, and its status costs the most to read.
    if let Some(earlier) = earlier.filter(|earlier| schedule.is_some() && earlier.schedule == schedule) {
        return Some(*earlier);
    }
    let status = process.proc_text(&format!("task/{thread}/status"))?;
    let field = |name| status.lines().find_map(|line| number(line.strip_prefix(name)?));
    Some(Totals {
        voluntary: field("voluntary_ctxt_switches:")?,
        involuntary: field("nonvoluntary_ctxt_switches:")?,
        schedule,
    })
}

pub(super) fn number(text: &str) -> Option<u64> {
    text.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use std::{
        io::{Read, Write},
        process::{Command, Stdio},
        time::Duration,
    };

    use super::*;
    use crate::target::Pid;

    #[test]
    fn a_thread_that_is_known_is_read_again_once_it_has_run() {
        let mut child = Command::new("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (process, mut threads) = (Process::open(Pid(child.id())).unwrap(), Threads::default());
        assert_eq!(threads.sample(&process, 1, 0, false), None);
        for _ in 0..10 {
            child.stdin.as_mut().unwrap().write_all(b"x").unwrap();
            child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
            std::thread::sleep(Duration::from_millis(1));
        }
        let sample = threads.sample(&process, 1, 7, true).unwrap();
        assert!(sample.elapsed_ns == 7 && sample.voluntary_switches + sample.involuntary_switches > 0, "{sample:?}");
        child.wait().unwrap();
    }
}
