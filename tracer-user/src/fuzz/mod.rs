//! Fuzzes the parsers with damaged input. As tests they get a few seeded cases; `cargo xtask fuzz` gives them many.
//!
//! A case fails if it panics, overflows or takes too long. Its number is its seed, so it can be run again alone.

mod mutate;
mod targets;

use std::{
    env,
    io::{self, Write},
    panic::{self, RefUnwindSafe},
    process,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use self::mutate::{Mutation, Random};

/// Every case takes milliseconds, unless it has found a loop.
const CASE_LIMIT: Duration = Duration::from_secs(60);

/// Runs `parse` on each sample as it is, and then on mutations. `parse` returns whether it could use its input.
fn fuzz(
    name: &str,
    quick_cases: u64,
    samples: &[Vec<u8>],
    mutate: Mutation,
    parse: impl Fn(&[u8]) -> bool + RefUnwindSafe,
) {
    assert!(samples.iter().all(|sample| parse(sample)), "a sample of {name} is refused, so its mutations test little");
    let setting = |name| env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    let (first, seconds) = (setting("GPUTRACE_FUZZ_FIRST").unwrap_or(0), setting("GPUTRACE_FUZZ_SECONDS"));
    let (started, (mut cases, mut used)) = (Instant::now(), (0, 0));
    let again = |case| format!("Run it again with: cargo xtask fuzz {name} --first {case} --seconds 0");
    thread::scope(|scope| {
        let (begun, cases_begun) = mpsc::channel();
        scope.spawn(move || {
            let mut case = first;
            loop {
                match cases_begun.recv_timeout(CASE_LIMIT) {
                    Ok(next) => case = next,
                    Err(RecvTimeoutError::Disconnected) => return,
                    Err(RecvTimeoutError::Timeout) => {
                        // `eprintln!` would be captured by the test harness, and lost in the abort.
                        let _ = writeln!(io::stderr(), "A case of {name} does not end. {}", again(case));
                        process::abort();
                    }
                }
            }
        });
        while seconds.map_or(cases < quick_cases, |seconds| cases == 0 || started.elapsed().as_secs() < seconds) {
            let case = first.wrapping_add(cases);
            begun.send(case).unwrap();
            let mut random = Random(case);
            let sample = &samples[random.below(samples.len())];
            let input = mutate(sample, &mut random);
            let outcome = panic::catch_unwind(|| parse(&input));
            used += u64::from(outcome.unwrap_or_else(|_| panic!("A case of {name} panics. {}", again(case))));
            cases += 1;
        }
    });
    println!("{name}: {cases} cases from number {first}, of which {used} were not refused");
}
