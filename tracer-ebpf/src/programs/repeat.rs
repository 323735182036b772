//! Defines loops whose body the verifier checks once, instead of once per round.
//!
//! `repeat!(fn name(arguments) = body, at most N)` defines `name(rounds, arguments)`. It calls `body(index, arguments)`,
//! which should be `#[inline(always)]`, until that returns false or has run `rounds` times. `rounds` must not exceed `N`.
//! The arguments are those that [`once!`](crate::once::once) takes, and there can be four. Whatever changes from round
//! to round must be in a map value, where the verifier does not try to track it.

#[cfg(not(feature = "legacy"))]
macro_rules! repeat {
    (fn $name:ident($($argument:ident: $type:ty),*) = $body:ident, at most $most:expr) => {
        #[inline(always)]
        fn $name(rounds: u32, $($argument: $type),*) {
            const _: () = assert!($most != 0);
            $crate::repeat::by_helper(rounds, #[inline(always)] move |index| $body(index, $($argument),*));
        }
    };
}

/// Runs a loop with `bpf_loop`.
#[cfg(not(feature = "legacy"))]
#[inline(always)]
pub fn by_helper<F: FnMut(u32) -> bool>(rounds: u32, mut round: F) {
    extern "C" fn callback<F: FnMut(u32) -> bool>(index: u64, round: *mut F) -> i64 {
        // SAFETY: the pointer that was passed to the helper, which outlives the loop.
        if (unsafe { &mut *round })(index as u32) { 0 } else { 1 }
    }
    let (callback, round) = (callback::<F> as *mut core::ffi::c_void, (&raw mut round).cast());
    // SAFETY: the callback has the signature that the helper expects, and its state is on the program's stack.
    unsafe { aya_ebpf::helpers::generated::bpf_loop(rounds, callback, round, 0) };
}

/// Without `bpf_loop`, a round is a global function, and so is a batch of rounds. The verifier follows an ordinary loop
/// through each of its passes, which two levels keep to a few hundred. A function takes five arguments, so the first
/// has both the index and, in its high half, the number of rounds.
#[cfg(feature = "legacy")]
macro_rules! repeat {
    (fn $name:ident($($argument:ident: $type:ty),*) = $body:ident, at most $most:expr) => {
        #[inline(always)]
        fn $name(rounds: u32, $($argument: $type),*) {
            use $crate::{once::Argument, repeat::bounded};
            const BATCH: u64 = if ($most as u64) < 256 { $most as u64 } else { 256 };

            #[unsafe(export_name = concat!(stringify!($name), "_round"))]
            #[inline(never)]
            extern "C" fn round(position: u64, $($argument: <$type as Argument>::Raw),*) -> u64 {
                // SAFETY: the only call is the one below.
                $(let Some($argument) = (unsafe { <$type as Argument>::from_raw($argument) }) else { return 0 };)*
                let (index, rounds) = (position as u32, (position >> 32) as u32);
                (index < rounds && $body(index, $($argument),*)).into()
            }

            #[unsafe(no_mangle)]
            #[inline(never)]
            extern "C" fn $name(position: u64, $($argument: <$type as Argument>::Raw),*) -> u64 {
                bounded(BATCH, |pass| round(position + pass, $($argument),*) != 0).into()
            }

            $(let $argument = Argument::into_raw($argument);)*
            let first = u64::from(rounds) << 32;
            bounded(($most as u64).div_ceil(BATCH), |pass| $name(first + pass * BATCH, $($argument),*) != 0);
        }
    };
}
pub(crate) use repeat;

/// Runs an ordinary loop, in a form that the verifier sees to end. Returns whether every pass returned true.
#[inline(always)]
pub fn bounded(passes: u64, mut body: impl FnMut(u64) -> bool) -> bool {
    if passes == 1 {
        return body(0);
    }
    let mut pass = 0;
    while pass < passes {
        if !body(pass) {
            return false;
        }
        pass = crate::kernel::opaque(pass + 1);
    }
    true
}
