use gputrace_ebpf::record::Header;
use proptest::prelude::*;

use super::*;
use crate::{
    profiler::activity::Wait,
    target::{Pid, ProcessId},
};

const MS: u64 = 1_000_000;
const HEADER: Header = Header { kind: 0, flags: 0, process: 0, thread: 0 };
const LOCK: Wait = Wait { cause: Cause::Lock, is_passive: false, is_pooled: false, futex: 64 };
const QUEUE: Wait = Wait { is_passive: true, futex: 128, ..LOCK };
const PIPE: Wait = Wait { cause: Cause::Io, futex: 0, ..QUEUE };
const SLEEP: Wait = Wait { cause: Cause::Sleep, futex: 0, ..LOCK };

/// Threads below 100 are of the process 1, those below 200 of its child, and the rest of a stranger.
fn look(thread: u32, wait: Wait, line: u64, [from_ms, at_ms]: [u64; 2]) -> Look {
    let (pid, parent) = (Pid(1 + thread / 100), (thread / 100 == 1).then_some(Pid(1)));
    let activity = Arc::new(Activity {
        pid,
        parent,
        row: Some(ProcessId((thread / 100) as u16)),
        thread,
        wait,
        line,
        ..Activity::default()
    });
    let (at_ns, from_ns) = (at_ms * MS, from_ms * MS);
    Look { activity, cause: wait.cause, holder: None, at_ns, from_ns, is_silent: true, fed_ns: 0 }
}

fn gap(thread: u32, end_ms: u64) -> Gap {
    Gap { header: HEADER, start_ns: 0, end_ns: end_ms * MS, fed_ns: 0, visible_id: thread, padding: 0 }
}

/// Each thread waits for 100 ms, and is woken by the next. Returns the thread that is blamed for the first one's wait.
fn blamed(chain: &[(u32, Wait)]) -> Option<u32> {
    let mut explainer = Explainer::default();
    chain.iter().for_each(|(thread, wait)| explainer.look(look(*thread, *wait, 1, [0, 50])));
    for (pair, hop) in chain.windows(2).zip(0..) {
        let (woken, futex, waker) = (pair[0].0, pair[0].1.futex, pair[1].0);
        explainer.wake(Wake { header: HEADER, time_ns: 99 * MS - hop, futex, waker, woken });
    }
    explainer.explain(&gap(chain[0].0, 100))[0].blocker.as_ref().map(|(_, activity)| activity.thread)
}

#[test]
fn a_queue_is_followed_to_whoever_worked_and_a_lock_to_its_holder() {
    assert_eq!(blamed(&[(1, QUEUE), (2, PIPE), (101, QUEUE), (100, SLEEP)]), Some(100));
    assert_eq!(blamed(&[(1, LOCK), (2, PIPE), (100, SLEEP)]), Some(2));
    assert_eq!(blamed(&[(1, LOCK), (2, LOCK), (3, SLEEP)]), Some(3));
    assert_eq!(blamed(&[(1, PIPE), (200, SLEEP)]), None);
    assert_eq!(blamed(&[(1, LOCK)]), None);
}

#[test]
fn a_thread_that_came_at_the_last_moment_is_not_blamed_for_a_queue() {
    let mut explainer = Explainer::default();
    [look(1, QUEUE, 1, [0, 50]), look(2, SLEEP, 1, [95, 97])].into_iter().for_each(|it| explainer.look(it));
    explainer.wake(Wake { header: HEADER, time_ns: 99 * MS, futex: QUEUE.futex, waker: 2, woken: 1 });
    assert!(explainer.explain(&gap(1, 100))[0].blocker.is_none());
}

#[test]
fn a_brief_exchange_after_a_long_wait_does_not_take_the_blame() {
    let mut explainer = Explainer::default();
    let looks = [(1, PIPE, [0, 50]), (1, PIPE, [97, 98]), (100, SLEEP, [0, 50]), (101, PIPE, [0, 50])];
    looks.into_iter().for_each(|(thread, wait, ms)| explainer.look(look(thread, wait, 1, ms)));
    for (ms, waker) in [(96, 100), (99, 101)] {
        explainer.wake(Wake { header: HEADER, time_ns: ms * MS, futex: 0, waker, woken: 1 });
    }
    assert_eq!(explainer.explain(&gap(1, 100))[0].blocker.as_ref().map(|(_, it)| it.thread), Some(100));
}

#[test]
fn a_new_threads_first_call_takes_over_the_last_wait_of_a_sibling_once() {
    let taken = |thread: u32, until_ms: u64| {
        let mut explainer = Explainer::default();
        explainer.look(look(thread, Wait { cause: Cause::Gil, ..LOCK }, 1, [0, 50]));
        explainer.look(look(thread, PIPE, 1, [until_ms, until_ms]));
        let first = Gap { header: Header { flags: Gap::FIRST_CALL, ..HEADER }, ..gap(1, 200) };
        [0, 1].map(|_| explainer.explain(&first).iter().map(|part| (part.cause, part.ns / MS)).collect::<Vec<_>>())
    };
    assert_eq!(taken(2, 190), [vec![(Cause::Gil, 190)], vec![]]);
    assert_eq!(taken(2, 100), [vec![(Cause::Io, 100)], vec![]]);
    assert_eq!(taken(100, 190), [vec![], vec![]]);
}

#[test]
fn a_wait_for_the_gil_starves_nothing_if_the_thread_then_goes_back_to_its_queue() {
    let silent_ms = |end_ms| {
        let mut explainer = Explainer::default();
        explainer.look(look(1, Wait { cause: Cause::Gil, ..LOCK }, 1, [0, 150]));
        explainer.look(look(1, QUEUE, 1, [300, 305]));
        let parts = explainer.explain(&gap(1, end_ms));
        parts.iter().find(|part| part.cause == Cause::Gil).map(|part| part.silent_ns / MS)
    };
    assert_eq!([silent_ms(310), silent_ms(500)], [Some(300), Some(0)]);
}

#[test]
fn waiting_while_another_thread_feeds_is_no_gap_and_a_shared_silence_counts_once() {
    let mut explainer = Explainer::default();
    explainer.look(Look { is_silent: false, ..look(1, QUEUE, 1, [0, 50]) });
    explainer.look(look(2, Wait { is_pooled: true, ..QUEUE }, 1, [0, 50]));
    (3..5).for_each(|thread| explainer.look(look(thread, LOCK, 1, [0, 50])));
    let times = [1, 2, 3, 4].map(|thread| {
        explainer.explain(&gap(thread, 100)).iter().map(|part| (part.ns / MS, part.silent_ns / MS)).collect::<Vec<_>>()
    });
    assert_eq!(times, [vec![], vec![], vec![(100, 100)], vec![(100, 0)]]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, ..crate::seeded() })]

    #[test]
    fn the_parts_add_up_to_the_gap_and_are_exact_until_the_looks_are_thinned(
        spans in prop::collection::vec((0..3u64, 1..40u64), 0..2 * MAX_SPANS),
    ) {
        let (mut explainer, mut at_ms, mut expected) = (Explainer::default(), 0, [0; 3]);
        for (line, ms) in &spans {
            explainer.look(look(1, SLEEP, *line, [at_ms, at_ms + ms / 2]));
            (at_ms, expected[*line as usize]) = (at_ms + ms, expected[*line as usize] + ms * MS);
        }
        let parts = explainer.explain(&gap(1, at_ms.max(5)));
        prop_assert_eq!(parts.iter().map(|part| part.ns).sum::<u64>(), at_ms.max(5) * MS);
        prop_assert!(explainer.timelines.values().all(|spans| spans.len() <= MAX_SPANS));
        for part in parts.iter().filter(|_| spans.len() <= MAX_SPANS && at_ms >= 5) {
            prop_assert_eq!(part.activity.as_ref().map(|it| expected[it.line as usize]), Some(part.ns));
        }
    }
}

#[test]
fn short_gaps_that_are_thinned_out_do_not_take_the_cause_of_a_stall_before_them() {
    let (mut explainer, starts) = (Explainer::default(), (0..2 * MAX_SPANS as u64).map(|number| 400 + 5 * number));
    explainer.look(look(1, LOCK, 1, [0, 399]));
    starts.clone().for_each(|ms| explainer.look(Look { fed_ns: ms * MS, ..look(1, PIPE, 2, [ms, ms + 3]) }));
    let parts: Vec<_> = starts.flat_map(|ms| explainer.explain(&Gap { start_ns: ms * MS, ..gap(1, ms + 4) })).collect();
    assert!(parts.len() >= MAX_SPANS && parts.iter().all(|part| part.cause != Cause::Lock));
}
