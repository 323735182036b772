//! Reads the monotonic clock and a thread's CPU time, in nanoseconds.

use std::sync::LazyLock;

use rustix::time::{ClockId, clock_gettime};

/// How far gputrace's time namespace is ahead of the kernel's own clock.
static NAMESPACE_OFFSET_NS: LazyLock<i64> = LazyLock::new(|| {
    monotonic_offset(&std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default()).unwrap_or(0)
});

/// The clock of every event: `CLOCK_MONOTONIC` as the BPF programs see it, outside any time namespace.
pub fn now_ns() -> u64 {
    read(ClockId::Monotonic).wrapping_sub_signed(*NAMESPACE_OFFSET_NS)
}

/// How far a process's `CLOCK_MONOTONIC` is ahead of the events' clock. One that has gone is taken to have had gputrace's.
pub(crate) fn offset_ns_of(pid: super::Pid) -> i64 {
    let offsets = std::fs::read_to_string(format!("/proc/{pid}/timens_offsets")).unwrap_or_default();
    monotonic_offset(&offsets).unwrap_or(*NAMESPACE_OFFSET_NS)
}

pub fn thread_cpu_ns() -> u64 {
    read(ClockId::ThreadCPUTime)
}

fn read(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

fn monotonic_offset(offsets: &str) -> Option<i64> {
    let mut numbers = offsets.lines().find_map(|line| line.strip_prefix("monotonic"))?.split_whitespace();
    let mut next = || numbers.next()?.parse::<i64>().ok();
    next()?.checked_mul(1_000_000_000)?.checked_add(next()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_offset_can_be_negative() {
        assert_eq!(monotonic_offset("monotonic  -2  500000000\nboottime 7 0\n"), Some(-1_500_000_000));
        assert_eq!(monotonic_offset(""), None);
    }
}
