use super::*;
use crate::{
    model::{Filter, Level},
    report::{
        self, FindingKind, Format, Report,
        fixture::{HOSTILE, PROCESS, TICK_NS, with_handles as run},
    },
};

const NATIVE: &[&str] = &["app|step|/src/app.c|9"];
const PYTHON: &[&str] = &["[python]|step|/src/train.py|14"];

fn rising(step: u64) -> Vec<u64> {
    (1..=20).map(|tick| tick * step).collect()
}

/// Whether there is a finding, and whether `--fail-on-leak` and `--fail-on-growth` fail.
fn verdicts(recording: &Recording) -> [bool; 3] {
    let Report { findings, handles, .. } = Report::new(recording);
    let is_found = findings.iter().any(|it| it.kind == FindingKind::GrowingHandles);
    [is_found, handles.iter().any(|row| row.leaking), handles.iter().any(Handles::has_risen)]
}

#[test]
fn a_site_leaks_if_it_keeps_growing_or_has_more_than_a_pool() {
    let of = |kind, counts: &[u64]| verdicts(&run(kind, NATIVE, counts, |_, _| {}));
    assert_eq!(of(HandleKind::Event, &rising(10)), [true; 3]);
    assert_eq!(of(HandleKind::Event, &rising(1)), [false; 3]);
    assert_eq!(of(HandleKind::Stream, &[MANY; 20]), [false; 3]);
    assert_eq!(of(HandleKind::Stream, &[MANY + 1; 20]), [true; 3]);
    assert_eq!(of(HandleKind::Stream, &[MANY + 1]), [true; 3]);
    assert_eq!(of(HandleKind::Event, &[MANY_POOLED; 20]), [false; 3]);
    assert_eq!(of(HandleKind::Event, &[MANY_POOLED + 1; 20]), [false, true, true]);
    let row = &Report::new(&run(HandleKind::Event, NATIVE, &rising(10), |_, _| {})).handles[0];
    assert_eq!((row.count, row.per_second.map(f64::round)), (200, Some(20.0)));
}

#[test]
fn graphs_that_are_captured_in_the_set_up_are_no_growth() {
    let counts: Vec<_> = (1..=60).map(|tick| 1000 * tick.min(8)).collect();
    let mut recording = run(HandleKind::GraphExec, PYTHON, &counts, |_, _| {});
    assert_eq!(verdicts(&recording), [false, true, true], "a running job has no set-up");
    recording.meta.processes.get_mut(&PROCESS).unwrap().from_start = true;
    assert_eq!(verdicts(&recording), [false, true, false]);
}

#[test]
fn a_ring_that_replaces_older_handles_is_no_leak() {
    let ring = |earlier: u64| {
        run(HandleKind::Event, NATIVE, &rising(10), |_, it| it.earlier_destroyed = it.live.last.min(earlier))
    };
    assert_eq!([200, 100].map(|earlier| verdicts(&ring(earlier))), [[false; 3], [true; 3]]);
}

#[test]
fn events_that_come_and_go_have_not_risen_where_the_run_stops() {
    let counts: Vec<_> = (0..20).map(|tick| 10_000 * (tick % 2)).collect();
    let [is_found, _, has_risen] = verdicts(&run(HandleKind::Event, PYTHON, &counts, |_, _| {}));
    assert!(!is_found && !has_risen);
}

#[test]
fn modules_of_distinct_images_and_pytorchs_streams_are_caches() {
    let distinct = |step| verdicts(&run(HandleKind::Module, PYTHON, &rising(step), |_, it| it.images = it.live));
    assert_eq!([distinct(100), distinct(300)], [[false; 3], [true; 3]]);
    let same = run(HandleKind::Module, PYTHON, &rising(100), |_, it| it.images = Level::flat(1));
    assert_eq!(verdicts(&same), [true; 3]);
    assert_eq!(verdicts(&run(HandleKind::Stream, &["libc10_cuda.so", PYTHON[0]], &rising(6), |_, _| {})), [false; 3]);
    assert_eq!(verdicts(&run(HandleKind::Stream, PYTHON, &rising(6), |_, _| {})), [true; 3]);
}

#[test]
fn what_pythons_shutdown_destroys_had_leaked_if_it_grew_until_then() {
    let counts = [rising(10), vec![200, 0]].concat();
    let of =
        |stack| Report::new(&run(HandleKind::Event, stack, &counts, |tick, it| it.has_exited = tick == 21)).handles;
    assert!(matches!(of(PYTHON)[..], [Handles { count: 200, destroyed_in_shutdown: 200, leaking: true, .. }]));
    assert!(of(NATIVE).is_empty());
}

#[test]
fn uncertain_handles_are_no_leak_and_no_pass() {
    let recording = run(HandleKind::Stream, NATIVE, &rising(100), |_, it| it.uncertain = it.live.last);
    assert_eq!(verdicts(&recording), [false; 3]);
    assert!(Report::new(&recording).handles[0].may_be_leaking());
}

#[test]
fn a_later_start_keeps_the_count_and_leaves_out_the_rise() {
    let recording = run(HandleKind::Stream, NATIVE, &[300; 20], |_, _| {});
    let later = recording.filtered(&Filter { from_ns: Some(4 * TICK_NS), ..Filter::default() }).unwrap();
    assert_eq!((Report::new(&later).handles[0].count, verdicts(&later)), (300, [true, true, false]));
}

#[test]
fn merged_captures_keep_each_sites_count_and_stack() {
    let first = run(HandleKind::Event, NATIVE, &rising(10), |_, _| {});
    let mut second = run(HandleKind::Event, PYTHON, &rising(20), |_, _| {});
    second.meta.processes.get_mut(&PROCESS).unwrap().pid = Pid(7);
    let report = Report::new(&Recording::merged(vec![first, second], |_| {}).unwrap());
    let rows =
        report.handles.iter().map(|row| (row.pid.unwrap().0, row.count, row.place.as_ref().unwrap().line, row.grows()));
    assert_eq!(rows.collect::<Vec<_>>(), [(7, 400, Some(14), true), (4242, 200, Some(9), true)]);
}

#[test]
fn hostile_names_and_impossible_figures_stay_text() {
    let recording = run(HandleKind::Library, &[&[HOSTILE; 3].join("|")], &[u64::MAX, 1, u64::MAX], |_, it| {
        let released = crate::model::ReleasedHandles { by: HOSTILE.into(), count: 300, images: 0, uncertain: 0 };
        (it.released, it.uncertain, it.images) = (Some(released), 7, Level::flat(u64::MAX));
    });
    let report = Report::new(&recording);
    assert_eq!(report.handles.len(), 2);
    for format in [Format::Text, Format::Json, Format::Csv, Format::Html] {
        let mut out = Vec::new();
        report::write(&report, format, &mut out).unwrap();
        assert!(!out.contains(&0x1b), "{format:?}");
    }
}
