//! Tests the trend that each shape of memory over time must get.

use proptest::prelude::*;

use super::*;
use crate::{
    model::{Level, Merge},
    topics::memory::saved::history::MAX_STRETCHES,
};

const TICK_NS: u64 = 500_000_000;
const MIB: u64 = 1 << 20;
/// Shapes give their bytes for each twentieth of a second.
const SECOND: u64 = 20;

fn history(ticks: u64, bytes: impl Fn(u64) -> u64) -> History {
    let (mut history, mut level) = (History::default(), Level::flat(0));
    for tick in 0..ticks {
        level = Level::flat(level.last);
        (0..10).for_each(|tenth| level.absorb(&Level::flat(bytes(tick * 10 + tenth))));
        if level.low != level.high {
            history.push(tick * TICK_NS, (tick + 1) * TICK_NS, level);
        }
    }
    assert!(history.changes().count() <= MAX_STRETCHES);
    history
}

fn trend_of(ticks: u64, bytes: impl Fn(u64) -> u64) -> Option<Trend> {
    history(ticks, bytes).trend(ticks * TICK_NS).map(|(trend, _)| trend)
}

/// Returns a number below `bound` that is evenly spread, and the same for the same arguments.
fn random(seed: u64, step: u64, bound: u64) -> u64 {
    gputrace_ebpf::unwind::mix(seed, step) % bound
}

#[track_caller]
fn assert_grows_at(trend: Option<(Trend, f64)>, bytes_per_second: u64, tolerance: f64) {
    let is_right = |rate: f64| (rate / bytes_per_second as f64 - 1.0).abs() <= tolerance;
    assert!(matches!(trend, Some((Trend::Growing, rate)) if is_right(rate)), "{trend:?}, not {bytes_per_second} B/s");
}

#[test]
fn shapes_get_their_verdicts_at_every_length_of_run() {
    for ticks in [6, 7, 20, 100, 5000] {
        let end = ticks * 10;
        let check = |what: &str, expected, bytes: &dyn Fn(u64) -> u64| {
            assert_eq!(trend_of(ticks, bytes), Some(expected), "{what} after {ticks} ticks");
        };
        check("a steady leak", Trend::Growing, &|time| 1 + time);
        check("a leak under churn", Trend::Growing, &|time| 1 + 10 * time + time % 3 * 20);
        check("one block", Trend::Steady, &|_| 100);
        check("a sawtooth", Trend::Steady, &|time| 1 + time % 7);
        check("a cache that has filled", Trend::Steady, &|time| 1 + time.min(end / 6));
        check("a draining queue", Trend::Shrinking, &|time| 1 + end - time);
    }
}

#[test]
fn a_young_site_has_no_trend() {
    assert_eq!(trend_of(3, |time| 1 + time), None);
}

#[test]
fn sites_that_each_allocate_once_grow_together() {
    let sites: Vec<_> = (0..40).map(|tick| history(40, |time| if time < tick * 10 { 0 } else { MIB })).collect();
    assert!(sites.iter().all(|site| site.trend(40 * TICK_NS).is_none_or(|(trend, _)| trend == Trend::Steady)));
    assert_grows_at(History::joint_trend(&sites, 40 * TICK_NS), 2 * MIB, 0.15);
}

#[test]
fn a_site_that_takes_over_from_another_is_no_growth() {
    let sites = [history(40, |time| 1 + time), history(40, |time| 400 - time)];
    assert_eq!(History::joint_trend(&sites, 40 * TICK_NS), Some((Trend::Steady, 0.0)));
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn filling_and_freeing_everything_is_not_growth(fill in 2..30u64, tenths_of_cycles in 11..400u64, seed: u64) {
        let cycle = fill * SECOND;
        // Each filling is up to a tenth faster or slower than the others.
        let bytes = |time| time % cycle * (100 + random(seed, time / cycle, 10)) * 1024;
        prop_assert_ne!(trend_of(cycle * tenths_of_cycles / 100 + 1, bytes), Some(Trend::Growing));
    }

    #[test]
    fn a_leak_under_a_scratch_block_has_its_own_rate(ticks in 14..2000u64, step in 2..10u64, varies: bool, seed: u64) {
        let scratch = |time| if varies { random(seed, time / step, 200 * MIB) } else { 200 * MIB };
        let bytes = |time| time * 10 * MIB / SECOND + if time % step == 0 { 0 } else { scratch(time) };
        assert_grows_at(history(ticks, bytes).trend(ticks * TICK_NS), 10 * MIB, 0.2);
    }

    #[test]
    fn a_leak_under_epochs_that_fill_and_free_grows(epoch in 1..6u64, epochs in 30..100u64) {
        let bytes = |time| time * MIB / SECOND + time % (epoch * SECOND) * 20 * MIB;
        let ticks = 2 * epoch * epochs;
        assert_grows_at(history(ticks, bytes).trend(ticks * TICK_NS), MIB, 0.25);
    }

    #[test]
    fn what_came_after_the_moment_does_not_count(ticks in 6..1000u64, freed: bool) {
        let end = ticks * 10;
        let bytes = |time: u64| if time > end + 20 && freed { 0 } else { (1 + time.min(end)) * MIB };
        assert_grows_at(history(ticks + 6, bytes).trend(ticks * TICK_NS), SECOND * MIB, 0.1);
    }

    #[test]
    fn a_warm_up_is_not_growth(warm_up in 1..200u64, times in 2..50u64) {
        prop_assert_eq!(trend_of(6 + warm_up * times / 10, |time| MIB * (1 + time.min(warm_up))), Some(Trend::Steady));
    }

    #[test]
    fn one_step_is_not_growth(ticks in 5..400u64, percent in 0..100u64, scratch in 0..3u64) {
        let bytes = |time| if time < ticks * percent / 10 { 100 } else { 200 } + time % 2 * scratch * 100;
        prop_assert_eq!(trend_of(ticks, bytes), Some(Trend::Steady));
    }

    #[test]
    fn bounded_noise_is_not_growth(ticks in 5..300u64, step in 1..12u64, base in 0..1000u64, seed: u64) {
        prop_assert_ne!(trend_of(ticks, |time| base + 1 + random(seed, time / step, 1000)), Some(Trend::Growing));
    }

    #[test]
    fn a_leak_that_starts_late_is_growing(ticks in 100..3000u64, percent in 10..88u64, seed: u64) {
        let bytes = |time: u64| 100 + random(seed, time, 3) + time.saturating_sub(ticks * percent / 10) * 100;
        prop_assert_eq!(trend_of(ticks, bytes), Some(Trend::Growing));
    }
}
