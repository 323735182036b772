//! Asks the kernel how far its wall clock may be from the true time.

/// Returns the bound that NTP or PTP has given the kernel, or `None` if the clock is not synchronised.
pub fn wall_clock_error_ns() -> Option<u64> {
    // SAFETY: the struct is valid when zeroed, and with no modes set the call only fills it in.
    let (state, times) = unsafe {
        let mut times: libc::timex = std::mem::zeroed();
        (libc::adjtimex(&raw mut times), times)
    };
    u64::try_from(times.maxerror).ok().filter(|_| (0..libc::TIME_ERROR).contains(&state))?.checked_mul(1000)
}
