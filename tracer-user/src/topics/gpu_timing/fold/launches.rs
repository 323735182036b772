//! Finds the traced call that asked for a piece of GPU work.
//!
//! CUPTI gives a call and its work one correlation id, which a probe cannot see. So the helper tells on which thread
//! and when each id was given out, and the call is the one that was open there and then.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use crate::{collect::event::KernelId, probes::api::Row, symbols::StackId};

/// How many calls of one process are remembered, and how many correlation ids.
const REMEMBERED: usize = 1 << 17;
/// If the helper's thread id is unknown, every thread is searched for the call, unless there are more than this.
const MAX_SEARCHED_THREADS: usize = 256;

#[derive(Clone, Copy, Debug)]
pub struct Launch {
    pub thread: u32,
    pub start_ns: u64,
    pub end_ns: u64,
    pub row: &'static Row,
    pub stack: Option<StackId>,
    pub kernel: Option<KernelId>,
}

/// A thread, as the process numbers it, and a time.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub thread: u32,
    pub at_ns: u64,
}

#[derive(Default)]
pub struct Launches {
    /// Each thread's calls, in order of time.
    by_thread: FxHashMap<u32, VecDeque<Launch>>,
    /// The thread of each remembered call, oldest first.
    order: VecDeque<u32>,
    moments: FxHashMap<u32, Moment>,
    correlations: VecDeque<u32>,
}

impl Launches {
    pub fn add_call(&mut self, launch: Launch) {
        self.by_thread.entry(launch.thread).or_default().push_back(launch);
        self.order.push_back(launch.thread);
        if self.order.len() > REMEMBERED
            && let Some(thread) = self.order.pop_front()
            && let Some(calls) = self.by_thread.get_mut(&thread)
        {
            calls.pop_front();
            if calls.is_empty() {
                self.by_thread.remove(&thread);
            } else if calls.len() < calls.capacity() / 4 {
                calls.shrink_to(2 * calls.len());
            }
        }
    }

    pub fn add_moment(&mut self, correlation: u32, moment: Moment) {
        if self.moments.insert(correlation, moment).is_none() {
            self.correlations.push_back(correlation);
        }
        if self.correlations.len() > REMEMBERED
            && let Some(oldest) = self.correlations.pop_front()
        {
            self.moments.remove(&oldest);
        }
    }

    pub fn moment(&self, correlation: u32) -> Option<Moment> {
        self.moments.get(&correlation).copied()
    }

    pub fn call_at(&self, Moment { thread, at_ns }: Moment) -> Option<Launch> {
        let open = |calls: &VecDeque<Launch>| {
            calls.get(calls.partition_point(|call| call.end_ns < at_ns)).filter(|call| call.start_ns <= at_ns).copied()
        };
        if let Some(calls) = self.by_thread.get(&thread) {
            return open(calls);
        }
        // In a PID namespace the helper has other numbers for threads. Then the time alone must leave no doubt.
        let searched = Some(self.by_thread.values()).filter(|threads| threads.len() <= MAX_SEARCHED_THREADS)?;
        let mut found = searched.filter_map(open);
        found.next().filter(|_| found.next().is_none())
    }

    /// Returns whether the thread has been seen to return since, so that no call of that moment can still come.
    pub fn has_passed(&self, moment: Moment) -> bool {
        self.by_thread.get(&moment.thread).and_then(VecDeque::back).is_some_and(|call| call.end_ns >= moment.at_ns)
    }
}
