//! Some waits fail with `EINTR` whenever their thread is woken, even by a tracer or for a signal that it ignores. This
//! has such a wait begin again, unless a signal handler runs.

#[cfg(target_arch = "aarch64")]
mod aarch64;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub use self::aarch64::Waits;
#[cfg(target_arch = "x86_64")]
pub use self::x86_64::Waits;
