//! Reads the clocks that rustix has no call for.

/// Returns the bound that NTP or PTP has given the kernel, or `None` if the clock is not synchronised.
pub fn wall_clock_error_ns() -> Option<u64> {
    // SAFETY: the struct is valid when zeroed, and with no modes set the call only fills it in.
    let (state, times) = unsafe {
        let mut times: libc::timex = std::mem::zeroed();
        (libc::adjtimex(&raw mut times), times)
    };
    u64::try_from(times.maxerror).ok().filter(|_| (0..libc::TIME_ERROR).contains(&state))?.checked_mul(1000)
}

/// Returns the CPU time of all threads of another process. That of a running thread is as of the scheduler's last tick.
pub fn process_cpu_ns(pid: u32) -> Option<u64> {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: both calls only write to the locals that they are given.
    let failed = unsafe {
        libc::clock_getcpuclockid(pid.try_into().ok()?, &raw mut clock) != 0
            || libc::clock_gettime(clock, &raw mut time) != 0
    };
    (!failed).then(|| time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}
