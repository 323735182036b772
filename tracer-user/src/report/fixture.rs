//! Recordings for the tests of the report and of the terminal UI.

mod handles;
mod pace;
mod pytorch;

use std::{collections::BTreeMap, sync::Arc};

pub use self::{handles::*, pytorch::*};
use crate::{
    collect::event::{KernelId, Shape},
    model::*,
    probes::api::{Direction, Layer, Space},
    samplers::{Gpu, Metric, Spent},
    symbols::{Cut, Frame, Location, LocationId, Stack, StackId},
    target::{Pid, ProcessId},
};

pub const MIB: u64 = 1 << 20;
pub const TICK_NS: u64 = 500_000_000;
pub const PROCESS: ProcessId = ProcessId(0);
pub const SHAPE: Shape = Shape { grid: [196, 1, 1], block: [256, 1, 1], dynamic_shared_bytes: 0 };
/// Clears the screen, breaks the line and reverses the text, and is a formula in a spreadsheet.
pub const HOSTILE: &str = "=1+1\x1b[2J\n\r\u{9b}\u{202e}\",数";

pub fn function(name: &str) -> Function {
    Function { name: name.into(), layer: Layer::Runtime }
}

pub fn amount(blocks: u64, bytes: u64) -> Amount {
    Amount { blocks, bytes }
}

/// Calls that succeeded, each with 400 ns of the probes' own time.
pub fn stats(durations: &[u64], bytes_each: Option<u64>) -> CallStats {
    let count = durations.len() as u64;
    CallStats {
        count,
        returned: count,
        bytes: bytes_each.map(|bytes| bytes * count),
        total_ns: durations.iter().sum(),
        probe_ns: 400 * count,
        range_ns: durations.iter().copied().min().zip(durations.iter().copied().max()),
        latency: durations.iter().map(|ns| (*ns, 1)).collect(),
        ..CallStats::default()
    }
}

/// One process, which has mapped no CUDA library.
pub fn waiting() -> Recording {
    let mut recording = Recording::default();
    recording.meta.run = Run {
        layers: crate::probes::Layers::All,
        started_unix_ns: 1_767_323_045_678_000_000,
        tracer_version: "0.1.0".into(),
        kernel_release: "6.8.0".into(),
        links: "uprobe_multi".into(),
        probe_cost: Some(ProbeCost { entry_ns: 500, call_ns: Some(1100), inside_ns: Some(400), step_ns: 900 }),
        ending: Some("the target exited".into()),
        ..Run::default()
    };
    let command = "./train --epochs 3".into();
    let process = Process { pid: Pid(4242), command, ..Process::default() };
    recording.meta.processes.insert(PROCESS, process);
    recording
}

/// Each location is `module|function|file|line`, or the start of that.
pub fn add_stack(recording: &mut Recording, locations: &[&str], cut: Option<Cut>) -> StackId {
    let tables = &mut recording.tables;
    let ids = locations.iter().map(|location| {
        let parts: Vec<&str> = location.split('|').collect();
        let frame = parts.get(1).map(|function| Frame {
            symbol: None,
            function: Some(function.to_string()),
            file: parts.get(2).map(|file| file.to_string()),
            line: parts.get(3).map(|line| line.parse().unwrap()),
        });
        let id = LocationId(tables.locations.len() as u32);
        let module = Some(format!("/opt/{}", parts[0]).into());
        tables.locations.insert(id, Location { module, offset: 0x1a2b, frames: Vec::from_iter(frame), package: None });
        id
    });
    let stack = Stack { locations: ids.collect(), cut };
    let id = StackId(tables.stacks.len() as u32);
    tables.stacks.insert(id, stack);
    id
}

/// A site that allocated one block in each of its first `ticks` ticks, and freed none.
pub fn add_site(recording: &mut Recording, stack: Option<StackId>, ticks: u64, block_bytes: u64) -> &mut Site {
    add_site_in(recording, Space::Device, stack, ticks, block_bytes)
}

pub fn add_site_in(
    recording: &mut Recording,
    space: Space,
    stack: Option<StackId>,
    ticks: u64,
    block_bytes: u64,
) -> &mut Site {
    let mut history = History::default();
    for tick in 0..ticks {
        history.push(tick * TICK_NS, (tick + 1) * TICK_NS, Level::flat((tick + 1) * block_bytes));
    }
    let allocated = amount(ticks, ticks * block_bytes);
    let ledger = LedgerKey { process: PROCESS, space, device: (!space.is_host()).then_some(0) };
    let tables = &mut recording.tables;
    for totals in [tables.spaces.entry(space).or_default(), tables.ledgers.entry(ledger).or_default()] {
        totals.allocated.absorb(&allocated);
        totals.peak_bytes = totals.allocated.bytes;
    }
    let id = SiteId(tables.sites.len() as u32);
    tables.sites.entry(id).or_insert(Site {
        classes: Default::default(),
        indirect_bytes: 0,
        churn: Default::default(),
        at_peak: Default::default(),
        has_exited: false,
        shutdown: None,
        error_bytes: None,
        ledger,
        allocator: if space.is_host() { "malloc" } else { "cudaMalloc" }.into(),
        stack,
        totals: Totals { allocated, peak_bytes: allocated.bytes, ..Totals::default() },
        uncertain: Amount::default(),
        released_by: BTreeMap::new(),
        oldest_ns: Some(0),
        history,
    })
}

/// A run with `--host` that has lasted 12 ticks, of a process without CUDA.
pub fn host() -> Recording {
    let mut recording = waiting();
    (recording.meta.run.host, recording.total.end_ns) = (true, 12 * TICK_NS);
    recording.meta.processes.get_mut(&PROCESS).unwrap().allocators.push("/lib/libc.so.6".into());
    recording
}

pub fn add_heap_site<'a>(recording: &'a mut Recording, locations: &[&str], ticks: u64, bytes: u64) -> &'a mut Site {
    let stack = add_stack(recording, locations, None);
    add_site_in(recording, Space::Heap, Some(stack), ticks, bytes)
}

/// A library's lost object and its child, a Python cache that churns, and a block of libcuda's.
pub fn scanned() -> Recording {
    let mut recording = host();
    let leaky = ["libstdc++.so.6|operator new(unsigned long)", "libv.so", "libv.so|v_open", "app|main|/src/app.c|9"];
    let parent = add_heap_site(&mut recording, &leaky, 1, 32);
    (parent.classes, parent.indirect_bytes) = ([(Class::Definite, amount(1, 32))].into(), 8);
    add_heap_site(&mut recording, &leaky, 1, 8).classes = [(Class::Indirect, amount(1, 8))].into();
    let python = [
        "libc10.so|c10::alloc_cpu(unsigned long)",
        "python3.12|cfunction_call",
        "python3.12",
        "[python]|clone|/env/lib/python3.12/site-packages/torch/_tensor.py|70",
        "[python]|step|/src/train.py|14",
        "python3.12|Py_RunMain",
    ];
    let cache = add_heap_site(&mut recording, &python, 10, 1000);
    (cache.totals.freed, cache.classes) = (amount(6, 6000), [(Class::Reachable, amount(3, 3000))].into());
    cache.churn = Churn {
        sizes: Log2Histogram(vec![(10, 10)]),
        lifetimes: Log2Histogram(vec![(11, 2), (21, 4)]),
        repeats: amount(5, 5000),
        repeats_ns: 750,
        allocs_ns: Some(1500),
    };
    cache.at_peak = (32 + 8 + 10_000 + 64, amount(10, 10_000));
    add_heap_site(&mut recording, &["libcuda.so.1|cuInit", "app|main"], 1, 64);
    recording.tables.spaces.get_mut(&Space::Heap).unwrap().freed = amount(6, 6000);
    let skipped = vec![("device memory".into(), 2 * MIB)];
    let scan = ScanSummary {
        process: PROCESS,
        at_ns: 11 * TICK_NS,
        pause_ns: 3_000_000,
        bytes_read: MIB,
        skipped,
        failure: None,
    };
    recording.meta.scans.insert(PROCESS, scan);
    recording
}

/// One process that has mapped the CUDA runtime, on a machine with one GPU.
fn on_gpu() -> Recording {
    let mut recording = waiting();
    recording.meta.run.label = Some("stand-in CUDA libraries, no GPU".into());
    let library = Library { path: "/opt/libcudart.so.12".into(), layer: Layer::Runtime, probes: 96, stepped: 0 };
    recording.meta.processes.get_mut(&PROCESS).unwrap().libraries.push(library);
    let (uuid, name) = (Some("GPU-1234".into()), Some("NVIDIA A100".into()));
    recording.meta.gpus.push(Gpu { index: 0, uuid, name, compute_capability: Some((8, 0)) });
    recording
}

/// A job that leaks 4 MiB a tick, beside 64 MiB of weights and a pool of 20 MiB.
pub fn training(ticks: u64) -> Recording {
    let mut recording = on_gpu();
    let kernels = ["VecAdd(int const*, int const*, int*, int)", "VecSub(int const*, int const*, int*, int)"];
    recording.tables.kernels.extend([0, 1].map(|id| (KernelId(id), kernels[id as usize].into())));
    recording.tables.functions.insert(FunctionId(0), function("cudaMalloc"));

    let (main, start) = ("train|main|/src/train.c|80", "libc.so.6|__libc_start_main");
    let batch = ["train|load_batch|/src/train.c|12", "train|run_epoch(Model&, int)|/src/train.c|47", main, start];
    let pool = ["libc10_cuda.so|c10::cuda::CUDACachingAllocator::Native::DeviceCachingAllocator::malloc(int)"];
    let pool = [pool[0], "libtorch_cuda.so|at::detail::empty_cuda(long)", "libtorch_cuda.so"];
    for (locations, cut, ticks, block_bytes) in [
        (&batch[..], None, ticks, 4 * MIB),
        (&["train|load_weights|/src/model.c|31", main, start], None, 1, 64 * MIB),
        (&pool, Some(Cut::UnknownCode), 1, 20 * MIB),
    ] {
        let stack = add_stack(&mut recording, locations, cut);
        add_site(&mut recording, Some(stack), ticks, block_bytes);
    }
    let intervals = (0..ticks).map(training_tick).collect();
    let calls = (0..ticks).map(|tick| {
        SingleCall::from((PROCESS, 4243, FunctionId(0), false, tick * TICK_NS, Some((90_000, 0)), Some(4 * MIB), None))
    });
    recording.apply(Delta {
        intervals,
        calls: vec![CallRun { dropped_before: 0, calls: calls.collect() }],
        ..Delta::default()
    });
    recording
}

fn training_tick(tick: u64) -> Interval {
    let mut interval = Interval { start_ns: tick * TICK_NS, end_ns: (tick + 1) * TICK_NS, ..Interval::default() };
    for (name, count, base_ns, bytes) in [
        ("cudaStreamSynchronize", 50, 200_000, None),
        ("cudaMemcpyAsync", 30, 9_000, Some(200_000)),
        ("cudaLaunchKernel", 100, 1_500, None),
        ("cudaMalloc", 1, 40_000, Some(4 * MIB)),
    ] {
        let spread = |number: u64| (4 + number % 7 + number % 11) * (4 + number % 13) * (1 + number % 97 / 96 * 9);
        let durations: Vec<u64> = (0..count).map(|at| base_ns * spread(tick * count + at) / 16).collect();
        interval.calls.insert((PROCESS, function(name)), stats(&durations, bytes));
    }
    for (direction, count) in [(Direction::HtoD, 20), (Direction::DtoH, 10)] {
        interval.copies.insert((PROCESS, direction), Traffic { count, bytes: count * 200_000, ..Traffic::default() });
    }
    for kernel in [0, 1].map(KernelId) {
        let key = LaunchKey { process: PROCESS, kernel, shape: Some(SHAPE), stream: Some(0) };
        interval.launches.insert(key, Launches { count: 50, failed: 0, replayed: 0 });
    }
    let live = (84 + 4 * (tick + 1)) * MIB;
    interval.memory.insert(Space::Device, Level::flat(live));
    for (metric, value) in [
        (Metric::UtilizationPercent, 55 + tick * 7 % 40),
        (Metric::MemoryUsedBytes, live + 500 * MIB),
        (Metric::MemoryTotalBytes, 40_960 * MIB),
        (Metric::ProcessMemoryBytes, live + 300 * MIB),
        (Metric::SmClockMhz, 1410),
        (Metric::TemperatureCelsius, 61),
    ] {
        interval.gpus.insert((0, metric), Gauge::of(value as f64));
    }
    interval.overhead = Overhead { total_ns: 181 * 1100, busiest_thread_ns: 181 * 1100 };
    interval
}

/// Hostile names, ids that are in no table, and numbers at their limits.
pub fn corrupt() -> Recording {
    const MAX: u64 = u64::MAX;
    let mut recording = training(8);
    let meta = &mut recording.meta;
    (meta.run.label, meta.run.ending, meta.nvml_absent) = [(); 3].map(|()| Some(HOSTILE.into())).into();
    meta.run.started_unix_ns = i64::MIN;
    meta.notes.push(Note { text: HOSTILE.into(), missed_calls: true });
    meta.gpus[0].name = Some(HOSTILE.into());
    let process = meta.processes.get_mut(&PROCESS).unwrap();
    (process.command, process.libraries[0].path) = (HOSTILE.into(), HOSTILE.into());
    recording.tables.kernels.insert(KernelId(0), HOSTILE.into());
    recording.tables.functions.clear();

    let stack = add_stack(&mut recording, &[&[HOSTILE; 3].join("|"), HOSTILE, "a|)"], Some(Cut::Lost));
    recording.tables.stacks.get_mut(&stack).unwrap().locations.push(LocationId(u32::MAX));
    let empty = add_stack(&mut recording, &[], None);
    for stack in [Some(stack), Some(empty), Some(StackId(u32::MAX)), None] {
        let site = add_site(&mut recording, stack, 8, MIB);
        (site.totals.allocated, site.uncertain, site.oldest_ns) = (amount(MAX, MAX), amount(1, MAX), Some(MAX));
        (site.allocator, site.ledger.process) = (HOSTILE.into(), ProcessId(9));
        (site.classes, site.indirect_bytes) = ([(Class::Definite, amount(MAX, MAX))].into(), MAX);
        let histogram = Log2Histogram(vec![(u8::MAX, MAX), (0, 0), (64, MAX)]);
        site.churn = Churn {
            sizes: histogram.clone(),
            lifetimes: histogram,
            repeats: amount(MAX, MAX),
            repeats_ns: MAX,
            allocs_ns: Some(MAX),
        };
        site.totals.freed = amount(0, 1);
        site.released_by.insert(HOSTILE.into(), amount(MAX, MAX));
    }

    let (skipped, failure) = (vec![(HOSTILE.into(), MAX)], Some(HOSTILE.into()));
    let scan = ScanSummary { process: ProcessId(9), at_ns: MAX, pause_ns: MAX, bytes_read: MAX, skipped, failure };
    recording.meta.scans.insert(PROCESS, scan);

    let mut last = Interval { start_ns: MAX, end_ns: MAX, ..Interval::default() };
    let latency = [(0, MAX), (1, MAX), (MAX, MAX)].into_iter().collect();
    let error_codes = BTreeMap::from([(i32::MIN, MAX)]);
    let huge = CallStats { count: MAX, returned: 1, total_ns: MAX, latency, error_codes, ..CallStats::default() };
    last.calls.insert((ProcessId(9), function(HOSTILE)), CallStats { range_ns: Some((MAX, 0)), ..huge });
    last.calls.insert((PROCESS, function("")), stats(&[0], None));
    last.call_stacks.insert((PROCESS, function(HOSTILE), stack), TimeSpent { count: MAX, total_ns: None });
    let key = LaunchKey { process: ProcessId(9), kernel: KernelId(u32::MAX), shape: None, stream: None };
    last.launches.insert(key, Launches { count: MAX, failed: MAX, replayed: 0 });
    last.memory.extend(Space::ALL.map(|space| (space, Level::flat(MAX))));
    last.gpus.insert((7, Metric::PowerWatts), Gauge { samples: 0, sum: 0.0, max: f64::NAN, last: f64::INFINITY });
    last.gpus.insert((0, Metric::UtilizationPercent), Gauge::of(f64::MAX));
    last.gpus.insert((0, Metric::ProcessMemoryBytes), Gauge::of(-1.0));
    let (level, spent) =
        (Level { low: MAX, high: 0, last: MAX }, Spent { user_ns: MAX, system_ns: MAX, ..Spent::default() });
    let parts = Parts { traced: level, before_attach: level, unexplained: level, overcounted: Level::flat(0) };
    let (gpus, ordinals) = ([(7, Some(level)), (0, None)].into(), [(Some(0), Level::flat(MAX))].into());
    last.residency
        .insert(PROCESS, Residency { nvml: None, parts: Some(parts), gpus, ordinals, ..Residency::default() });
    let counters = Counters { memory: [(HOSTILE.into(), level)].into(), spent: Some(spent), ..Counters::default() };
    (last.counters, last.load) = ([(ProcessId(9), counters)].into(), Some(level));
    let gpus = [(7, DeviceState { metrics: [(Metric::SmClockMhz, f64::NAN)].into(), offset_ns: MAX })].into();
    let slow = SlowCall { thread: 0, start_ns: MAX, duration_ns: MAX, stack: Some(StackId(u32::MAX)), gpus };
    last.slow_calls.insert((ProcessId(9), function(HOSTILE)), slow);
    pace::corrupt(&mut last, stack);
    (last.quality.lost_events, last.overhead.busiest_thread_ns) = (MAX, MAX);
    recording.total.absorb(&last);
    recording.intervals.push(Arc::new(last));
    recording
}
