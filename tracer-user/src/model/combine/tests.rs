use proptest::prelude::*;

use super::*;
use crate::{
    collect::event::{Action, Call, Event, Outcome, ThreadId},
    model::{Fold, Gauge, Level, OpenRegion, Process, Recording, Region, RegionId, RegionKind, Run, SlowCall, testing},
    probes::api::Space,
    report::{Report, Series, Subject},
    samplers::{Gpu, Metric},
    target::{Pid, ProcessId},
};

const SECOND: u64 = 1_000_000_000;

/// Records a process that begins at `start`, and in each second allocates the given bytes on a thread of that number.
fn recorded(pid: u32, start: u64, sizes: &[u64]) -> Recording {
    let (mut fold, mut recording) =
        (Fold::new(Run { started_unix_ns: start as i64, ..Run::default() }, 0), Recording::default());
    let process = Process { pid: Pid(pid), rank: Some(pid), from_start: true, ..Process::default() };
    fold.event(Event::Process(ProcessId(0), process));
    for (second, bytes) in (0..).zip(sizes) {
        let (start_ns, alloc) = (second * SECOND + 5, testing::alloc((second + 1) << 20, *bytes, Space::Device));
        let call = testing::call("cudaMalloc", start_ns, Action::Alloc(alloc));
        let outcome = Outcome::Returned { end_ns: start_ns + 100, status: 0 };
        fold.event(Event::Call(Call { thread: ThreadId(*bytes as u32), outcome, ..call }));
        recording.apply(fold.tick((second + 1) * SECOND));
    }
    recording
}

fn calls_and_bytes(recording: &Recording) -> (u64, u64) {
    let calls = recording.total.calls.values();
    calls.fold((0, 0), |(count, bytes), stats| (count + stats.count, bytes + stats.bytes.unwrap()))
}

proptest! {
    #![proptest_config(proptest::test_runner::Config { cases: 32, ..crate::seeded() })]

    #[test]
    fn merging_adds_up_and_a_filter_takes_apart_again(
        ranks in proptest::collection::vec((0..5 * SECOND, proptest::collection::vec(1..1000u64, 1..8)), 2..5),
    ) {
        let parts = (0..).zip(&ranks).map(|(pid, (start, sizes))| recorded(pid, *start, sizes)).collect();
        let whole = Recording::merged(parts, drop).unwrap();
        let all: Vec<u64> = ranks.iter().flat_map(|(_, sizes)| sizes.clone()).collect();
        prop_assert_eq!(calls_and_bytes(&whole), (all.len() as u64, all.iter().sum()));
        let end = |(start, sizes): &(u64, Vec<u64>)| start + sizes.len() as u64 * SECOND;
        let is_covered = |ns: u64| ranks.iter().any(|rank| rank.0 < ns && ns <= end(rank));
        let after_gaps = ranks.iter().map(|rank| rank.0).filter(|start| !is_covered(*start)).max().unwrap();
        let held = ranks.iter().filter(|rank| rank.0 >= after_gaps).flat_map(|(_, sizes)| sizes);
        prop_assert_eq!(whole.total.memory[&Space::Device].last, held.sum::<u64>());
        prop_assert_eq!(whole.tables.spaces[&Space::Device].live().bytes, all.iter().sum::<u64>());
        prop_assert!(whole.intervals.windows(2).all(|pair| pair[0].end_ns == pair[1].start_ns));
        let ends = ranks.iter().map(|(start, sizes)| start + sizes.len() as u64 * SECOND);
        let elapsed_ns = ends.max().unwrap() - ranks.iter().map(|rank| rank.0).min().unwrap();
        prop_assert_eq!(whole.elapsed_ns(), elapsed_ns);
        for (rank, (_, sizes)) in (0..).zip(&ranks) {
            let part = whole.filtered(&Filter { ranks: vec![rank], ..Filter::default() }).unwrap();
            prop_assert_eq!(calls_and_bytes(&part), (sizes.len() as u64, sizes.iter().sum()));
            prop_assert_eq!(part.tables.spaces[&Space::Device].live().bytes, sizes.iter().sum::<u64>());
            prop_assert_eq!(part.calls.kept(), sizes.len() as u64);
        }
    }
}

#[test]
fn one_process_is_not_counted_twice() {
    let merge = |start| Recording::merged(vec![recorded(7, 0, &[1, 2]), recorded(7, start, &[3])], drop).err();
    assert_eq!((merge(SECOND), merge(3 * SECOND)), (Some(MergeError::Twice(Pid(7))), None));
}

#[test]
fn ranks_merge_even_if_their_workers_had_the_same_pid_in_turn() {
    let parts = [7, 8].map(|pid| {
        let mut part = recorded(pid, 0, &[1]);
        part.meta.processes.insert(ProcessId(4096), Process { pid: Pid(9), worker: true, ..Process::default() });
        part.meta.children.workers = 1;
        part
    });
    let meta = Recording::merged(parts.into(), drop).unwrap().meta;
    assert_eq!((meta.processes.len(), meta.children.workers), (4, 2));
}

#[test]
fn threads_and_times_narrow_the_calls_and_say_what_stays_whole() {
    let recording = recorded(7, 0, &[10, 20, 10, 40]);
    let part =
        |filter| recording.filtered(&filter).map(|part| (calls_and_bytes(&part), part.meta.notes[0].text.clone()));
    let (counted, note) = part(Filter { threads: vec![10], ..Filter::default() }).unwrap();
    assert!(counted == (2, 20) && note.contains("those of all threads"), "{counted:?} {note}");
    let (counted, note) =
        part(Filter { from_ns: Some(SECOND + 1), to_ns: Some(3 * SECOND), ..Filter::default() }).unwrap();
    assert!(counted == (2, 30) && note.contains("from 1.00 s to 3.00 s"), "{counted:?} {note}");
    assert_eq!(part(Filter { threads: vec![10], from_ns: Some(SECOND), ..Filter::default() }).unwrap().0, (1, 10));
    let error = part(Filter { threads: vec![11], ..Filter::default() }).unwrap_err();
    assert_eq!(error.to_string(), "the capture has no call of thread 11; it has 10, 20, 40");
    assert!(matches!(part(Filter { from_ns: Some(9 * SECOND), ..Filter::default() }), Err(FilterError::NoTime(_))));
}

#[test]
fn a_later_stretch_keeps_the_holdings_and_the_timed_processes_that_it_began_with() {
    let mut recording = recorded(7, 0, &[10, 20, 30]);
    for (second, interval) in (1..).zip(recording.intervals[..2].iter_mut().map(std::sync::Arc::make_mut)) {
        interval.holdings.entry(ProcessId(0)).or_default().virtual_memory.mappings = second;
        interval.gpu_timing.lost.insert(ProcessId(0), 5);
    }
    let total = recording.filtered(&Filter { from_ns: Some(2 * SECOND), ..Filter::default() }).unwrap().total;
    assert_eq!(total.holdings[&ProcessId(0)].virtual_memory.mappings, 2);
    assert_eq!(total.gpu_timing.lost, [(ProcessId(0), 0)].into());
}

/// Changes each interval of a recording, given its number.
fn with(mut recording: Recording, change: impl Fn(usize, &mut crate::model::Interval)) -> Recording {
    let mut intervals = recording.intervals.clone();
    intervals.iter_mut().map(std::sync::Arc::make_mut).enumerate().for_each(|(at, interval)| change(at, interval));
    recording.set_intervals(intervals);
    recording
}

#[test]
fn a_filter_by_thread_leaves_out_the_slow_calls_of_other_threads() {
    let recording = with(recorded(7, 0, &[10, 20]), |at, interval| {
        let function = interval.calls.keys().next().unwrap().clone();
        let (thread, duration_ns) = [(10, SECOND / 4), (20, SECOND / 2)][at];
        let call = SlowCall { thread, start_ns: interval.start_ns, duration_ns, stack: None, gpus: [].into() };
        interval.slow_calls.insert(function, call);
    });
    let part = recording.filtered(&Filter { threads: vec![10], ..Filter::default() }).unwrap();
    assert_eq!(Vec::from_iter(part.total.slow_calls.values().map(|call| call.thread)), [10]);
}

#[test]
fn a_filter_by_region_leaves_out_the_other_regions_that_are_still_open() {
    let mut recording = recorded(7, 0, &[10]);
    let tables = &mut recording.tables.regions;
    for (region, name) in [(RegionId(0), "wanted"), (RegionId(1), "other")] {
        let path = Region { parent: None, name: name.into(), kind: RegionKind::Range, has_missed_passes: false };
        tables.paths.insert(region, path);
        let open = OpenRegion { thread: 10, thread_name: "main".into(), region, start_ns: 0, age_ns: SECOND };
        tables.underway.entry(ProcessId(0)).or_default().regions.push(open);
    }
    let part = recording.filtered(&Filter { region: Some("wanted".into()), ..Filter::default() }).unwrap();
    assert_eq!(Vec::from_iter(Report::new(&part).regions.iter().map(|region| &*region.name)), ["wanted"]);
}

fn with_gpu(mut recording: Recording) -> Recording {
    recording.meta.gpus = vec![Gpu { uuid: Some("GPU-1".into()), ..Gpu::default() }];
    recording
}

#[test]
fn across_a_gap_shares_are_of_traced_time_and_nothing_is_borrowed() {
    let busy = |recording| with(recording, |_, interval| interval.overhead.busiest_thread_ns = SECOND / 10);
    let mut parts = [with_gpu(recorded(7, 0, &[100; 5])), recorded(8, 180 * SECOND, &[10; 6])].map(busy);
    parts.iter_mut().for_each(|part| part.meta.run.probe_cost = Some(Default::default()));
    parts[1].meta.nvml_absent = Some("there is no NVML".into());
    let whole = Recording::merged(parts.into(), drop).unwrap();
    let report = Report::new(&whole);
    assert_eq!((report.run.elapsed_ns, report.run.untraced_ns), (11 * SECOND, 175 * SECOND));
    assert_eq!(report.overhead.as_ref().unwrap().busiest_thread_percent, Some(10.0));

    let owners: Vec<_> = report.cuda_devices.iter().map(|row| (row.pid, row.index)).collect();
    assert_eq!(owners, [(Some(Pid(7)), Some(0))]);
    assert!(report.quality.notes.contains(&"GPU metrics are missing for PID 8: there is no NVML".into()));
    assert_eq!(report.nvml_absent, None);
    let at_peak: Vec<_> = report.peak.iter().map(|row| (row.origin.pid, row.bytes, row.space_peak_bytes)).collect();
    assert_eq!(at_peak, [(Some(Pid(7)), 500, 500)]);

    let later = whole.filtered(&Filter { from_ns: Some(60 * SECOND), ..Filter::default() }).unwrap();
    assert_eq!((later.total.start_ns, later.total.traced_ns()), (180 * SECOND, 6 * SECOND));
    let between = Filter { from_ns: Some(60 * SECOND), to_ns: Some(70 * SECOND), ..Filter::default() };
    assert!(matches!(whole.filtered(&between), Err(FilterError::NoTime(_))));

    let first = whole.filtered(&Filter { ranks: vec![7], ..Filter::default() }).unwrap();
    for (report, last_bytes) in [(report, 60.0), (Report::new(&first), 500.0)] {
        for series in Series::all(&report) {
            assert!(series.points.iter().all(|it| it.end_ns <= 5 * SECOND || it.start_ns >= 180 * SECOND));
            if series.subject == Subject::Memory("device") {
                assert_eq!(series.points.last().unwrap().value, last_bytes);
            }
        }
    }
}

#[test]
fn process_memory_does_not_dip_between_samples_and_falls_when_a_process_goes() {
    let key = (0, Metric::ProcessMemoryBytes);
    // Each is sampled in every other second, and NVML lists it until its second `until`.
    let part = |pid, phase, bytes, until| {
        with(with_gpu(recorded(pid, 0, &[1; 8])), move |at, interval| {
            if at % 2 == phase {
                interval.gpus.insert((0, Metric::MemoryUsedBytes), Gauge::of(1000.0));
                interval.gpus.extend((at < until).then_some((key, Gauge::of(bytes))));
            }
        })
    };
    let whole = Recording::merged(vec![part(7, 0, 100.0, 8), part(8, 1, 20.0, 5)], drop).unwrap();
    let course: Vec<_> = whole.intervals.iter().filter_map(|it| Some(it.gpus.get(&key)?.mean())).collect();
    assert_eq!(course, [100.0, 120.0, 120.0, 120.0, 120.0, 100.0]);
}

#[test]
fn each_machine_keeps_its_own_load() {
    let part = |pid, machine: &str, load| {
        let mut part = with(recorded(pid, 0, &[1; 3]), |_, interval| {
            interval.load = Some(Level::flat(load));
            interval.counters.entry(ProcessId(0)).or_default();
        });
        part.meta.processes.values_mut().for_each(|process| process.hostname = Some(machine.into()));
        part
    };
    let whole = Recording::merged(vec![part(7, "a", 100), part(8, "b", 6400)], drop).unwrap();
    let report = Report::new(&whole);
    assert_eq!(report.load_average, None);
    let own: Vec<_> = report.process_counters.iter().map(|row| row.over_time[0].load_average).collect();
    assert_eq!(own, [Some(1.0), Some(64.0)]);
    let lines = Series::all(&report).into_iter().filter(|series| series.metric == "load_average");
    let lines: Vec<_> = lines.map(|series| (series.label, series.points[0].value)).collect();
    assert_eq!(lines, [("load average on a".into(), 1.0), ("load average on b".into(), 64.0)]);

    let one = whole.filtered(&Filter { ranks: vec![8], ..Filter::default() }).unwrap();
    let same_machine = Recording::merged(vec![part(7, "a", 100), part(8, "a", 100)], drop).unwrap();
    assert_eq!([one, same_machine].map(|run| run.total.load), [6400, 100].map(|load| Some(Level::flat(load))));
}
