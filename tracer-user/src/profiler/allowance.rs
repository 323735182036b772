//! Bounds the CPU time that the profiler spends on one kind of look.

use crate::target::clock::{now_ns, thread_cpu_ns};

/// A share of one core, of which a little can be saved up for a burst.
pub struct Allowance {
    percent: i64,
    left_ns: i64,
    since_ns: u64,
}

impl Allowance {
    const MOST_SAVED_NS: i64 = 300_000_000;

    pub fn new(percent: i64) -> Self {
        Self { percent, left_ns: Self::MOST_SAVED_NS, since_ns: now_ns() }
    }

    pub fn is_left(&mut self, now_ns: u64) -> bool {
        let passed_ns = now_ns.saturating_sub(self.since_ns) as i64;
        self.since_ns = self.since_ns.max(now_ns);
        self.left_ns = (self.left_ns + passed_ns * self.percent / 100).min(Self::MOST_SAVED_NS);
        self.left_ns > 0
    }

    /// Charges the CPU time that this thread has used since its clock showed `before_ns`.
    pub fn charge(&mut self, before_ns: u64) {
        self.left_ns -= (thread_cpu_ns() - before_ns) as i64;
    }
}
