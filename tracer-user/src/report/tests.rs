mod host;
mod layout;
mod places;
mod ranks;

use std::sync::Arc;

use proptest::prelude::*;
use serde_json::{Value, json};

use super::{fixture::*, *};
use crate::{
    collect::event::KernelId,
    model::{CallStats, LaunchKey, Launches, Note, Recording},
    probes::api::Layer,
    symbols::{self, LocationId},
    target::ProcessId,
    text,
};

fn written(recording: &Recording, format: Format) -> String {
    let mut out = Vec::new();
    write(&Report::new(recording), format, &mut out).unwrap();
    String::from_utf8(out).unwrap()
}

fn summary(recording: &Recording) -> String {
    let mut out = Vec::new();
    write_summary(&Report::new(recording), &mut out).unwrap();
    String::from_utf8(out).unwrap()
}

fn json(recording: &Recording) -> Value {
    serde_json::from_str(&written(recording, Format::Json)).unwrap()
}

#[track_caller]
fn assert_has(actual: &Value, expected: Value) {
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(actual.get(name), Some(value), "{name}");
    }
}

#[test]
fn json_has_the_names_that_scripts_depend_on() {
    let report = json(&training(12));
    assert_has(&report, json!({"schema": 1, "nvml_absent": null, "events": {"kept": 12, "dropped": 0}}));
    assert_has(&report["run"], json!({"started": "2026-01-02T03:04:05Z", "elapsed_ns": 12 * TICK_NS}));
    assert_has(&report["processes"][0], json!({"pid": 4242, "command": "./train --epochs 3", "rank": null}));
    assert_has(&report["quality"], json!({"complete": true, "lost_events": 0, "unknown_frees": 0}));
    assert_has(&report["copies"][0], json!({"direction": "HtoD", "count": 12 * 20, "bytes": 12 * 20 * 200_000}));
    assert_has(
        &report["kernels"][0],
        json!({"count": 12 * 50, "grid": [196, 1, 1], "block": [256, 1, 1], "registers": null, "gpu_total_ns": null}),
    );
    assert_has(&report["memory"], json!({"heap": null, "mapped": null}));
    assert_has(&report["memory"]["device"], json!({"allocs": 14, "frees": 0, "live_bytes": (64 + 20 + 48) * MIB}));
    assert_has(&report["memory"]["pinned"], json!({"allocs": 0, "peak_bytes": 0}));
    assert_has(
        &report["leaks"][1],
        json!({"pid": 4242, "space": "device", "bytes": 48 * MIB, "blocks": 12, "class": "unscanned",
               "trend": "growing", "released_by": null, "age_ns": 12 * TICK_NS, "pool": null, "stack_end": null,
               "bytes_per_second": 8.0 * MIB as f64}),
    );
    assert_has(&report["leaks"][1]["stack"][0], json!({"function": "load_batch", "module": "train", "line": 12}));
    assert_has(&report["leaks"][2], json!({"pool": "PyTorch", "stack_end": "unknown_code"}));
    assert_has(&report["leaks"][2]["stack"][2], json!({"function": null, "offset": 0x1a2b, "inlined": false}));
    assert_has(
        &report["gpus"][0]["metrics"],
        json!({"power_watts": null, "sm_clock_mhz": {"mean": 1410.0, "max": 1410.0, "last": 1410.0}}),
    );
    assert_has(&report["overhead"], json!({"estimated": true, "call_ns": 1100, "total_ns": 12 * 181 * 1100}));
    let message = "load_batch (train.c:12) holds 48.0 MiB of device memory in 12 blocks, growing by 8.0 MiB/s; \
                   GPU 0 will be full in about 1h 24m.";
    assert_has(&report["findings"][0], json!({"kind": "growing_leak", "message": message}));
}

#[test]
fn calls_merge_over_processes_and_average_over_those_that_returned() {
    let mut recording = waiting();
    let failing = CallStats { errors: 1, error_codes: [(2, 1)].into(), failed_bytes: 10, ..stats(&[1000], Some(10)) };
    let unreturned = CallStats { count: 5, ..CallStats::default() };
    for (process, stats) in [stats(&[500, 1500], Some(100)), failing, unreturned].into_iter().enumerate() {
        recording.total.calls.insert((ProcessId(process as u16), function("cudaMalloc")), stats);
    }
    assert_has(
        &json(&recording)["calls"][0],
        json!({"count": 8, "errors": 1, "bytes": 210, "failed_bytes": 10, "total_ns": 3000, "mean_ns": 1000,
               "probe_ns": 400, "min_ns": 500, "p50_ns": 1000, "p999_ns": 1500, "max_ns": 1500,
               "error_codes": [{"code": 2, "name": "cudaErrorMemoryAllocation", "count": 1}]}),
    );
    recording.meta.run.probe_cost = None;
    assert_has(&json(&recording)["calls"][0], json!({"probe_ns": null}));
    assert_has(&json(&recording), json!({"overhead": null}));
}

#[test]
fn without_return_probes_what_needs_them_is_null() {
    let mut recording = waiting();
    recording.meta.processes.get_mut(&PROCESS).unwrap().entry_only = true;
    let stats = CallStats { count: 3, bytes: Some(0), unsized_calls: 3, ..CallStats::default() };
    recording.total.calls.insert((PROCESS, function("cudaMallocPitch")), stats);
    let key = LaunchKey { process: PROCESS, kernel: KernelId(0), shape: None, stream: None };
    recording.total.launches.insert(key, Launches { count: 1, failed: 0, replayed: 0 });
    let report = json(&recording);
    for name in ["errors", "bytes", "failed_bytes", "total_ns", "mean_ns", "probe_ns", "min_ns", "p50_ns", "max_ns"] {
        assert_has(&report["calls"][0], json!({name: null}));
    }
    assert_has(&report["memory"], json!({"device": null, "managed": null, "pinned": null}));
    assert_has(&report["kernels"][0], json!({"name": null, "count": 1, "failed": null, "grid": null}));
    assert!(written(&recording, Format::Text).contains("Unknown: without return probes"));
}

#[test]
fn without_probes_on_launches_kernels_are_unknown_and_no_change() {
    let (mut probed, mut unprobed) = (waiting(), waiting());
    let stats = CallStats { count: 3, ..CallStats::default() };
    probed.total.calls.insert((PROCESS, function("cudaLaunchKernel")), stats);
    unprobed.meta.run.no_launches = true;
    let replays = crate::model::Replays { count: 2, ..Default::default() };
    unprobed.total.graphs.entry(PROCESS).or_default().replays.insert(1, replays);
    let report = json(&unprobed);
    assert_has(&report["run"], json!({"no_launches": true}));
    assert_has(&report["graphs"][0], json!({"replays": 2, "kernels": null, "copies": 0}));
    assert_has(&report["stream_captures"]["recorded"], json!({"kernels": null, "copies": 0}));
    assert!(written(&unprobed, Format::Text).contains("Unknown: launches were not probed"));

    let mut out = Vec::new();
    let sides = [("a".into(), &Report::new(&probed)), ("b".into(), &Report::new(&unprobed))];
    diff::Diff::new(sides, None).write(diff::Format::Text, &mut out).unwrap();
    let changes = String::from_utf8(out).unwrap();
    assert!(changes.contains("--no-launches") && !changes.contains("cudaLaunchKernel"), "{changes}");
}

#[test]
fn kernels_merge_by_name_and_shape() {
    let mut recording = waiting();
    for (id, name, shape, count) in
        [(0, "a", Some(SHAPE), 2), (1, "a", Some(SHAPE), 3), (2, "a", None, 1), (3, "b", None, 0)]
    {
        recording.tables.kernels.insert(KernelId(id), name.into());
        let key = LaunchKey { process: PROCESS, kernel: KernelId(id), shape, stream: None };
        recording.total.launches.insert(key, Launches { count, failed: 1, replayed: 0 });
    }
    let report = Report::new(&recording);
    let rows: Vec<_> = report.kernels.iter().map(|row| (row.name_text(), row.count, row.failed)).collect();
    assert_eq!(rows, [("a", 5, Some(2)), ("a", 1, Some(1)), ("b", 0, Some(1))]);
}

#[test]
fn a_site_splits_by_class_and_by_what_released_it() {
    let mut recording = waiting();
    recording.total.end_ns = 12 * TICK_NS;
    let site = add_site(&mut recording, None, 12, MIB);
    let [two, five, three] = [2, 5, 3].map(|blocks| amount(blocks, blocks * MIB));
    (site.totals.freed, site.totals.released, site.uncertain) = (two, five, three);
    site.released_by = [("cudaDeviceReset".into(), amount(4, 4 * MIB)), ("exec".into(), amount(1, MIB))].into();
    add_site(&mut recording, None, 1, 7).totals.freed = amount(1, 7);
    let report = Report::new(&recording);
    let rows = report.leaks.iter().map(|leak| (leak.bytes, leak.class, leak.released_by.as_deref(), leak.age_ns));
    assert_eq!(
        rows.collect::<Vec<_>>(),
        [
            (4 * MIB, Class::Unscanned, Some("cudaDeviceReset"), None),
            (3 * MIB, Class::Uncertain, None, Some(12 * TICK_NS)),
            ((12 - 2 - 5 - 3) * MIB, Class::Unscanned, None, Some(12 * TICK_NS)),
            (MIB, Class::Unscanned, Some("exec"), None),
        ]
    );
    assert_eq!(report.findings.len(), 1, "only the certain, live row is a finding");
}

#[test]
fn each_way_of_missing_calls_makes_a_report_incomplete() {
    let judge = |change: fn(&mut Recording)| {
        let mut recording = waiting();
        change(&mut recording);
        let quality = Report::new(&recording).quality;
        (quality.complete, quality.notes.len())
    };
    assert_eq!(judge(|_| ()), (true, 0));
    assert_eq!(judge(|recording| recording.total.quality.unknown_frees = 1), (true, 1));
    assert_eq!(judge(|recording| recording.meta.nvml_absent = Some("no driver".into())), (true, 1));
    assert_eq!(judge(|recording| recording.total.quality.lost_events = 1), (false, 1));
    assert_eq!(judge(|recording| recording.total.quality.missed_frees = 1), (false, 1));
    assert_eq!(judge(|recording| recording.total.quality.unreadable_allocs = 1), (false, 1));
    assert_eq!(
        judge(|recording| recording.meta.notes.push(Note { text: "late".into(), missed_calls: true })),
        (false, 1)
    );
    assert_eq!(judge(|recording| recording.meta.run.ending = None), (false, 1));
    assert!(Report::live(&Recording::default(), &mut StackCache::default()).quality.complete);
}

#[test]
fn pools_are_recognised_and_the_place_is_past_them() {
    let allocate = "libc10_cuda.so|c10::cuda::CUDACachingAllocator::Native::NativeCachingAllocator::allocate(long)";
    let uncached = "libc10_cuda.so|c10::cuda::CUDACachingAllocator::Native::uncached_allocate(long)";
    for (inner, pool) in [
        (&["libc10_cuda.so", allocate][..], Some(Pool::PyTorch)),
        (&["libtorch_cuda.so|at::CachingHostAllocatorImpl::allocate(long)"], Some(Pool::PyTorch)),
        (&[uncached, allocate], None),
        (&["libcudart.so.12|cudaMalloc", allocate], None),
        (&["libtf.so|GpuExecutor::Allocate(long)", "libtf.so|tsl::BFCAllocator::Extend(long)"], Some(Pool::Bfc)),
        (&["app|rmm::mr::pool_memory_resource<U>::expand_pool(long)"], Some(Pool::Rmm)),
        (&["memory.so|__pyx_f_4cupy_4cuda_6memory_22SingleDeviceMemoryPool__malloc"], Some(Pool::CuPy)),
        (&["app|cub::CachingDeviceAllocator::DeviceAllocate(int)"], Some(Pool::Cub)),
        (&["app|cudaError cudaMalloc<float>(float**)|/cuda/cuda_runtime.h|9", "libstdc++.so.6"], None),
    ] {
        let mut recording = waiting();
        recording.total.end_ns = 12 * TICK_NS;
        let stack = add_stack(&mut recording, &[inner, &["app|step(void (*)(int)) const|/src/a.cc|7"]].concat(), None);
        add_site(&mut recording, Some(stack), 12, MIB);
        let report = Report::new(&recording);
        assert_eq!((report.leaks[0].pool, &*report.leaks[0].place_text()), (pool, "step (a.cc:7)"), "{inner:?}");
        assert_eq!(report.findings[0].kind == FindingKind::GrowingPool, pool.is_some(), "{inner:?}");
    }
}

#[test]
fn a_live_view_shares_stacks_until_a_location_is_replaced() {
    let (mut recording, mut stacks) = (training(40), StackCache::default());
    let mut top = |recording: &Recording| Report::live(recording, &mut stacks).leaks[0].stack.clone().unwrap();
    assert!(Arc::ptr_eq(&top(&recording), &top(&recording)));
    let inlined = symbols::Frame { function: Some("grow".into()), ..symbols::Frame::default() };
    recording.tables.locations.get_mut(&LocationId(0)).unwrap().frames.insert(0, inlined);
    let frames: Vec<_> = top(&recording).frames[..2].iter().map(|frame| (frame.name(), frame.inlined)).collect();
    assert_eq!(frames, [("grow".into(), true), ("load_batch".into(), false)]);
}

#[test]
fn csv_is_one_table_that_carries_its_caveats() {
    let text = written(&training(12), Format::Csv);
    let rows: Vec<std::collections::HashMap<String, String>> =
        ::csv::Reader::from_reader(text.as_bytes()).deserialize().map(Result::unwrap).collect();
    let mut tables: Vec<&str> = rows.iter().map(|row| &*row["table"]).collect();
    tables.dedup();
    assert_eq!(
        tables,
        [
            "findings",
            "calls",
            "memory",
            "leaks",
            "leak_summary",
            "peak",
            "churn",
            "ledgers",
            "kernels",
            "kernel_totals",
            "copies",
            "gpus",
            "cuda_devices",
            "processes",
            "run",
            "overhead",
            "events",
            "series",
            "quality"
        ]
    );
    let cell = |key: &str, value: &str, column: &str| &rows.iter().find(|row| row[key] == value).unwrap()[column];
    assert_eq!(cell("name", "cudaMalloc", "bytes"), &(12 * 4 * MIB).to_string());
    assert_eq!(cell("name", "cudaLaunchKernel", "bytes"), "");
    assert_eq!(cell("metric", "power_watts", "mean"), "");
    assert_eq!(cell("name", "complete", "value"), "1");
    assert!(cell("name", "note", "note").contains("PYTORCH_NO_CUDA_MEMORY_CACHING=1"));
}

#[test]
fn a_corrupt_recording_stays_inert_text_in_every_format() {
    let recording = corrupt();
    let [plain, json_text, csv] = [Format::Text, Format::Json, Format::Csv].map(|format| written(&recording, format));
    for output in [&plain, &json_text, &csv, &summary(&recording)] {
        assert_eq!(output.chars().find(|character| *character != '\n' && text::is_active(*character)), None);
        assert!(!output.contains("2J\n"));
    }
    assert_eq!(json(&recording)["run"]["label"], HOSTILE);
    for record in ::csv::Reader::from_reader(csv.as_bytes()).records() {
        assert!(record.unwrap().iter().all(|cell| !cell.starts_with('=')));
    }
}

#[test]
fn an_empty_result_says_why() {
    assert!(summary(&waiting()).contains("no CUDA library was mapped"));
    assert!(written(&training(0), Format::Text).contains("no traced function was called"));
}

#[test]
fn text_lists_the_largest_leaks_and_sums_the_rest() {
    let mut recording = waiting();
    for bytes in 1..=23 {
        add_site(&mut recording, None, 1, bytes);
    }
    assert!(written(&recording, Format::Text).contains(&format!("and 3 more: {} B together", 1 + 2 + 3)));
}

#[test]
fn text_layout() {
    insta::assert_snapshot!(written(&training(40), Format::Text));
}

#[test]
fn summary_layout() {
    insta::assert_snapshot!(summary(&training(40)));
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn percentiles_are_those_of_the_exported_histogram(
        counts in prop::collection::vec((0..40u32, any::<u32>(), 1..2000u64), 1..60)
    ) {
        let latency = counts.iter().map(|(bits, ns, count)| ((u64::from(*ns) << 8) >> bits, *count)).collect();
        let stats = CallStats { latency, ..CallStats::default() };
        let expected = [0.5, 0.9, 0.99, 0.999].map(|at| Some(stats.latency.histogram().value_at_quantile(at)));
        let mut recording = waiting();
        recording.total.calls.insert((PROCESS, function("cudaFree")), stats);
        let call = &Report::new(&recording).calls[0];
        prop_assert_eq!([call.p50_ns, call.p90_ns, call.p99_ns, call.p999_ns], expected);
    }
}

#[test]
fn a_summary_from_abridged_stacks_is_that_of_the_whole_report() {
    let mut deep = host();
    let callers: Vec<_> = (0..90).map(|depth| format!("app|caller_{depth}")).collect();
    let native: Vec<_> = callers.iter().map(String::as_str).collect();
    let glue = ["python3.12|_PyEval_EvalFrameDefault"; 20];
    let python =
        [&["[python]|step|/src/train.py|14"][..], &glue, &native, &["[python]|main|/src/train.py|40"]].concat();
    let sites = [native.clone(), python, [&native[..1], &glue, &native].concat()];
    sites.iter().for_each(|frames| _ = add_heap_site(&mut deep, frames, 10, MIB));
    let abridged = Report::for_summary(&deep, &Suppressions::default());
    assert!(abridged.leaks.iter().all(|leak| leak.stack.as_ref().unwrap().frames.len() < 20));
    for recording in [deep, training(40), scanned(), pytorch(40)] {
        let mut out = Vec::new();
        write_summary(&Report::for_summary(&recording, &Suppressions::default()), &mut out).unwrap();
        assert_eq!(String::from_utf8(out).unwrap(), summary(&recording));
    }
}
