//! Small helpers for the lists and queues that the folds keep.

use std::collections::VecDeque;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::target::ProcessId;

/// The spans that are kept from the end of each interval, once the run's first ones are in.
const LATEST_PER_INTERVAL: usize = 2000;

/// Returns the element at `index`, after growing the list with defaults to have it.
#[inline(always)]
pub fn grow_to<T: Default>(list: &mut Vec<T>, index: usize) -> &mut T {
    if index >= list.len() {
        list.resize_with(index + 1, T::default);
    }
    &mut list[index]
}

/// Appends an item, and drops the oldest if the queue already has `limit` of them.
#[inline(always)]
pub fn push_bounded<T>(queue: &mut VecDeque<T>, limit: usize, item: T) {
    if queue.len() == limit {
        queue.pop_front();
    }
    queue.push_back(item);
}

/// Keeps the `FIRST` spans of a run, and after those the latest of each interval.
pub struct SpanBuffer<T, const FIRST: usize> {
    /// How many spans the run has had.
    pub count: u64,
    first: Vec<T>,
    latest: VecDeque<T>,
}

impl<T, const FIRST: usize> Default for SpanBuffer<T, FIRST> {
    fn default() -> Self {
        Self { count: 0, first: Vec::new(), latest: VecDeque::new() }
    }
}

impl<T, const FIRST: usize> SpanBuffer<T, FIRST> {
    pub fn push(&mut self, span: T) {
        if self.count < FIRST as u64 {
            self.first.push(span);
        } else {
            push_bounded(&mut self.latest, LATEST_PER_INTERVAL, span);
        }
        self.count += 1;
    }

    /// Takes out the spans of the interval that ends.
    pub fn drain(&mut self) -> impl Iterator<Item = T> {
        self.first.drain(..).chain(self.latest.drain(..))
    }
}

/// Lets the first threads of each process have totals of their own. A server may start one for every request.
#[derive(Default)]
pub struct NamedThreads(FxHashMap<ProcessId, FxHashSet<u32>>);

impl NamedThreads {
    pub const MOST: usize = 256;

    /// Returns `None` for a thread that shares its totals with the others that came late.
    pub fn name(&mut self, process: ProcessId, thread: u32) -> Option<u32> {
        let named = self.0.entry(process).or_default();
        named.extend((named.len() < Self::MOST).then_some(thread));
        named.get(&thread).copied()
    }
}
