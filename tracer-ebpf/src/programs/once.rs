//! Defines global BPF functions, which the verifier checks only once.
//!
//! It follows an ordinary function again for every path that leads to it, and Linux 6.1 merges few paths: the work
//! multiplies, up to its limit of a million steps. A global function is checked once, for any arguments. See
//! `do_check_subprogs` in <https://github.com/gregkh/linux/blob/v6.12.122/kernel/bpf/verifier.c>.

use gputrace_ebpf::control::Cookie;

/// A value as a global function can take it: an integer, or a pointer that it must check for null. The legacy programs
/// pass integers only; see `handle.rs`.
pub trait Argument: Sized {
    type Raw: Copy;

    fn into_raw(self) -> Self::Raw;

    /// # Safety
    ///
    /// `raw` must come from `into_raw`, of a value that is still valid.
    unsafe fn from_raw(raw: Self::Raw) -> Option<Self>;
}

macro_rules! argument {
    ($(impl$(<$generic:ident$(: $bound:path)?>)? for $type:ty as $raw:ty: |$value:ident| $into:expr, $from:expr;)*) => {$(
        impl$(<$generic$(: $bound)?>)? Argument for $type {
            type Raw = $raw;

            #[inline(always)]
            fn into_raw(self) -> $raw {
                let $value = self;
                $into
            }

            #[inline(always)]
            unsafe fn from_raw($value: $raw) -> Option<Self> {
                $from
            }
        }
    )*};
}

argument! {
    impl for u64 as u64: |value| value, Some(value);
    impl for Cookie as u64: |value| value.0, Some(Cookie(value));
}

#[cfg(not(feature = "legacy"))]
argument! {
    // SAFETY: it was a reference, by the contract of `from_raw`.
    impl<T> for &T as *const T: |value| value, unsafe { value.as_ref() };
    // SAFETY: likewise.
    impl<T> for &mut T as *mut T: |value| value, unsafe { value.as_mut() };
}

#[cfg(feature = "legacy")]
argument! {
    // SAFETY: the handle leads back to what was a reference, by the contract of `from_raw`.
    impl<T: crate::handle::Handle> for &T as u64: |value| crate::handle::pass(value), T::find(value).map(|it| unsafe { &*it });
    // SAFETY: likewise.
    impl<T: crate::handle::Handle> for &mut T as u64: |value| crate::handle::pass(value), T::find(value).map(|it| unsafe { &mut *it });
}

/// `once!(fn name(arguments) -> integer = body)` defines `name` as a global function that runs `body`, which should be
/// `#[inline(always)]`. The name must be unique in the crate, and what a reference points to must be writable.
macro_rules! once {
    ($visibility:vis fn $name:ident($($argument:ident: $type:ty),*) = $body:ident) => {
        #[inline(always)]
        $visibility fn $name($($argument: $type),*) {
            $crate::once::once!(@call $name($($argument: $type),*) {
                $body($($argument),*);
                0
            });
        }
    };
    ($visibility:vis fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty = $body:ident) => {
        #[inline(always)]
        $visibility fn $name($($argument: $type),*) -> $result {
            $crate::once::once!(@call $name($($argument: $type),*) { $body($($argument),*).into() }) as $result
        }
    };
    (@call $name:ident($($argument:ident: $type:ty),*) $body:block) => {{
        use $crate::once::Argument;
        #[unsafe(no_mangle)]
        #[inline(never)]
        extern "C" fn $name($($argument: <$type as Argument>::Raw),*) -> u64 {
            // SAFETY: the only call is the one below.
            $(let Some($argument) = (unsafe { <$type as Argument>::from_raw($argument) }) else { return 0 };)*
            $body
        }
        $name($(Argument::into_raw($argument)),*)
    }};
}
pub(crate) use once;
