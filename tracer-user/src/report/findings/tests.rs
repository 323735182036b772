use super::{finding::FindingKind::*, *};
use crate::{
    model::{Filter, Gauge, Log2Histogram, TransferKey, TransferKind, Transfers, Waited},
    probes::api::Direction,
    report::{FindingKind, Stake, fixture::*},
};

fn raises(recording: &Recording, kind: FindingKind) -> bool {
    Report::new(recording).findings.iter().any(|it| it.kind == kind)
}

#[test]
fn tiny_copies_that_a_graph_replays_pay_for_no_call() {
    let is_raised = |untimed: u64| {
        let mut recording = training(20);
        let kind = TransferKind {
            direction: Direction::HtoD,
            host_memory: None,
            synchronous: false,
            from_device: None,
            to_device: None,
        };
        let (count, sizes) = (20_000, Log2Histogram(vec![(7, 20_000)]));
        let row = Transfers { count, bytes: 64 * count, sizes, untimed, ..Transfers::default() };
        recording.total.transfers.insert(TransferKey { process: PROCESS, kind, stack: None }, row);
        raises(&recording, TinyCopies)
    };
    assert_eq!([0, 19_990].map(is_raised), [true, false]);
}

#[test]
fn a_leak_fills_the_device_at_the_rate_of_all_that_grow_on_it() {
    let mut recording = training(12);
    recording.total.gpus.insert((0, Metric::MemoryFreeBytes), Gauge::of((240 * MIB) as f64));
    let message = |recording: &Recording| Report::new(recording).findings[0].message.clone();
    assert!(message(&recording).ends_with("growing by 8.0 MiB/s; GPU 0 will be full in about 30.0 s."));
    add_site(&mut recording, None, 12, 2 * MIB);
    assert!(message(&recording).ends_with("full in about 20.0 s."));
    recording.meta.gpus.push(crate::samplers::Gpu { index: 1, ..Default::default() });
    assert!(message(&recording).ends_with("growing by 8.0 MiB/s."), "it could be on either device");
}

#[test]
fn a_pool_has_not_levelled_off_until_it_has_been_quiet() {
    let is_levelled = |ticks| raises(&training(ticks), LevelledPool);
    assert_eq!([4, 5].map(is_levelled), [false, true]);
    let mut merged = training(40);
    merged.meta.processes.get_mut(&PROCESS).unwrap().seen_until_ns = Some(4 * TICK_NS);
    assert!(!raises(&merged, LevelledPool), "its own capture ended after 4 ticks");
}

#[test]
fn allocation_is_hot_when_it_is_both_frequent_and_dear() {
    let is_hot = |frees, ns, allocator: &str| {
        let mut recording = training(20);
        let site = add_site(&mut recording, None, 1, 1);
        (site.totals.allocated, site.totals.freed) = (amount(frees, frees), amount(frees, frees));
        (site.churn.allocs_ns, site.allocator) = (Some(ns), allocator.into());
        raises(&recording, HotAllocation)
    };
    let enough_ns = 20 * TICK_NS / 50;
    assert!(is_hot(100, enough_ns, "cudaMalloc"));
    assert!(!is_hot(99, enough_ns, "cudaMalloc") && !is_hot(100, enough_ns - 1, "cudaMalloc"));
    assert!(!is_hot(100, enough_ns, "cudaMallocAsync"));
}

#[test]
fn five_are_chosen_with_each_kind_before_repeats_and_ranked_by_share() {
    let found = [
        (LevelledPool, Stake::Nothing),
        (GrowingLeak, Stake::Bytes(700)),
        (GrowingLeak, Stake::Bytes(900)),
        (GrowingLeak, Stake::Bytes(600)),
        (LostMemory, Stake::Bytes(1)),
        (Throttling, Stake::Time(80)),
        (TinyCopies, Stake::Time(5)),
    ];
    let found = found.map(|(kind, stake)| Finding::new(kind, stake, String::new(), String::new(), ""));
    let chosen = choose(found.into(), 1000.0, 100);
    let stakes: Vec<_> = chosen.iter().map(|it| it.bytes_at_stake.or(it.ns_at_stake)).collect();
    assert_eq!(stakes, [900, 80, 700, 5, 1].map(Some));
}

#[test]
fn opencl_fills_no_gpu_that_does_not_list_its_process() {
    let mut recording = training(12);
    let site = recording.tables.sites.values_mut().next().unwrap();
    (site.allocator, site.ledger.device) = ("clCreateBuffer".into(), None);
    recording.tables.ledgers.insert(site.ledger, site.totals);
    assert!(Report::new(&recording).findings[0].message.ends_with("growing by 8.0 MiB/s."));
}

#[test]
fn a_wait_that_only_queues_for_a_core_does_not_spin() {
    let spins = |cpu_ns: u64| {
        let (mut recording, total_ns) = (training(20), 10 * TICK_NS);
        let waited = Waited { count: 100, total_ns, asleep_ns: 0, preempted_ns: total_ns - cpu_ns };
        recording.total.waits.insert((PROCESS, function("cudaDeviceSynchronize")), waited);
        raises(&recording, SpinningWait)
    };
    assert_eq!([TICK_NS, TICK_NS / 100].map(spins), [true, false]);
}

#[test]
fn a_sites_whole_time_is_no_share_of_a_part_of_the_run() {
    let mut recording = training(20);
    let site = add_site(&mut recording, None, 1, 1);
    (site.totals.allocated, site.totals.freed) = (amount(100, 100), amount(100, 100));
    site.churn.allocs_ns = Some(10 * TICK_NS);
    let part = recording.filtered(&Filter { to_ns: Some(2 * TICK_NS), ..Filter::default() }).unwrap();
    assert!(raises(&recording, HotAllocation) && !raises(&part, HotAllocation));
    recording.meta.processes.get_mut(&PROCESS).unwrap().seen_until_ns = Some(10 * TICK_NS);
    let later = recording.filtered(&Filter { from_ns: Some(10 * TICK_NS), ..Filter::default() }).unwrap();
    assert!(!raises(&later, HotAllocation), "its capture had ended by then");
}

#[test]
fn calls_that_keep_failing_are_found_unless_the_status_is_an_answer() {
    let is_found = |name: &str, status: i32, errors: u64, count: u64| {
        let (mut recording, error_codes) = (training(4), [(status, errors)].into());
        let stats = crate::model::CallStats { count, returned: count, errors, error_codes, ..Default::default() };
        recording.total.calls.insert((PROCESS, function(name)), stats);
        raises(&recording, FailingCalls)
    };
    assert!(is_found("cudaHostRegister", 712, 10, 1000) && is_found("cudaGetSymbolAddress", 500, 10, 10));
    assert!(!is_found("cudaHostRegister", 712, 9, 9) && !is_found("cudaHostRegister", 712, 10, 1100));
    for (name, status) in [
        ("cudaEventQuery", 600),
        ("cudaFree", 4),
        ("cudaGraphExecUpdate", 910),
        ("cudaLibraryGetKernel", 500),
        ("cudaGetDeviceCount", 100),
    ] {
        assert!(!is_found(name, status, 50, 50), "{name}");
    }
}
