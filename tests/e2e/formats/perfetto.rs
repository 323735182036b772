//! Traces, in Perfetto's trace processor.

use anyhow::{Context, Result};
use gputrace_testkit::{Cuda, Linkage, cupti, regions, workloads};
use serde_json::{Value, json};

use super::{assert_has_caveats, consume, outstanding, save, sites, trace_leaks};
use crate::harness::{self, Trace, number, rows, text};

const FAULTS: &str = "select name, value from stats where severity in ('error', 'data_loss') and value > 0
                      union all select 'unended ' || name, ts from slice where dur < 0";

/// The rows of each query, on a trace in which the trace processor finds no fault.
pub fn query<const N: usize>(trace: &Trace, queries: [&str; N]) -> Result<[Value; N]> {
    let read = consume("read_perfetto.py", &save(trace, "export perfetto")?, &[&queries[..], &[FAULTS]].concat())?;
    assert_eq!(read["results"][N], json!([]));
    Ok(std::array::from_fn(|at| read["results"][at].clone()))
}

#[test]
fn the_trace_processor_finds_every_call_on_its_thread_and_the_counters() -> Result<()> {
    let trace = trace_leaks()?;
    let [outermost, nested, failed, counters, caveats] = query(
        &trace,
        [
            "select slice.name, count() count, sum(dur) total_ns, pid, tid from slice
             join thread_track on track_id = thread_track.id join thread using (utid) join process using (upid)
             where depth = 0 group by 1, 4, 5",
            "select sum(extract_arg(caller.arg_set_id, 'debug.bytes')) bytes from slice inner_call
             join slice caller on inner_call.parent_id = caller.id
             where inner_call.name = 'cuMemAlloc' and inner_call.category = 'driver' and caller.name = 'cudaMalloc'
             and extract_arg(caller.arg_set_id, 'debug.stack') like 'growing_leak (leaks.c:%'",
            "select name, extract_arg(arg_set_id, 'debug.error') error from slice where depth = 0 and error not null",
            "select name, value, max(ts) from counter join counter_track on track_id = counter_track.id group by 1",
            "select name from slice where category = 'caveat'",
        ],
    )?;
    let pid = &trace.report["processes"][0]["pid"];
    assert_eq!(rows(&outermost).len(), rows(&trace.report["calls"]).len(), "{outermost}");
    for row in rows(&outermost) {
        let call = trace.report.call(text(&row["name"]));
        assert_eq!(
            [&row["count"], &row["total_ns"], &row["pid"], &row["tid"]],
            [&call["count"], &call["total_ns"], pid, pid]
        );
    }
    assert_eq!(nested[0]["bytes"], trace.totals["sites"]["growing_leak"]["allocated_bytes"]);
    assert_eq!(rows(&failed).len(), harness::entries(&trace.totals["failures"]).len());
    for row in rows(&failed) {
        assert_eq!(row["error"], trace.totals["failures"][text(&row["name"])]["error"]);
    }
    let last =
        |name: &str| rows(&counters).iter().find(|row| row["name"] == name).and_then(|row| row["value"].as_f64());
    let held: u64 =
        sites(&trace).filter(|(_, site)| site["space"] == "device").map(|(_, site)| outstanding(site)).sum();
    assert_eq!([last("device memory"), last("GPU 0 power")], [Some(held as f64), Some(215.0)], "{counters}");
    assert_has_caveats(&caveats.to_string());
    Ok(())
}

#[test]
fn keep_calls_decides_how_many_single_calls_stay_and_the_gap_is_shown() -> Result<()> {
    let burst = workloads::burst()?.args(["--pairs", "6000"]);
    let all = harness::attach(&burst, &["--keep-calls", "all"])?;
    // Each is a runtime call with a driver call inside.
    let made = 2 * (number(&all.totals["allocations"]) + number(&all.totals["frees"]));
    assert_eq!(all.report["events"], json!({"kept": made, "dropped": 0}));
    assert!(number(&harness::attach(&burst, &[])?.report["events"]["kept"]) <= 20_000 && made > 20_000);

    let few = harness::attach(&burst, &["--keep-calls", "40"])?;
    assert_eq!(few.report["events"], json!({"kept": 40, "dropped": made - 40}));
    let [sides] = query(
        &few,
        ["select sum(call.ts + call.dur <= gap.ts) before, sum(call.ts + call.dur >= gap.ts + gap.dur) after
          from slice call, slice gap where call.category != 'caveat' and gap.name like 'The capture keeps 40 of %'"],
    )?;
    assert_eq!(sides, json!([{"before": 20, "after": 20}]));
    Ok(())
}

#[test]
fn gpu_work_lies_on_its_streams_with_an_arrow_from_each_launch() -> Result<()> {
    let cupti = cupti::standin(Cuda::V13)?;
    let program =
        cupti::gpu_work(Linkage::Shared(Cuda::V13))?.library_dir(cupti.parent().context("CUPTI has no folder")?);
    let trace = harness::run(&program, &["--gpu-timing"])?;
    let [spins] = query(
        &trace,
        ["select extract_arg(work.arg_set_id, 'debug.grid') grid, count() count, sum(work.dur) ns, call.name
          from flow join slice work on slice_in = work.id join slice call on slice_out = call.id
          join track on work.track_id = track.id
          where work.name = 'spin()' and track.name like 'Device 0, stream %' and grid in ('2×1×1', '4×1×1')
          group by 1, 4 order by 1"],
    )?;
    // The stand-in takes a millisecond for each block.
    let spin = |blocks: u64, count: u64| json!({"grid": format!("{blocks}×1×1"), "count": count, "ns": count * blocks * 1_000_000, "name": "cudaLaunchKernel"});
    assert_eq!(spins, json!([spin(2, 5), spin(4, 3)]));
    super::csv::assert_has_every_table(&trace).map(drop)
}

#[test]
fn regions_nest_on_their_thread_around_their_calls() -> Result<()> {
    let trace = harness::attach(&regions::nvtx_ranges(Cuda::V13)?.args(["--steps", "4"]), &[])?;
    let [nesting, loads, others] = query(
        &trace,
        [
            "select around.name || '/' || slice.name path, count() count, sum(slice.dur > 0) timed from slice
             join slice around on slice.parent_id = around.id where slice.category = 'region' group by 1",
            "select sum(extract_arg(call.arg_set_id, 'debug.bytes')) bytes from slice call, slice region
             join thread_track calls on call.track_id = calls.id join thread_track regions on region.track_id = regions.id
             where region.name = 'load' and call.name = 'cudaMalloc' and calls.utid = regions.utid
             and call.ts between region.ts and region.ts + region.dur",
            "select slice.name, track.name track from slice join track on track_id = track.id
             where slice.name like 'handed over' or slice.name like 'to the end%' order by 1",
        ],
    )?;
    let each = |path: &str, timed: u64| json!({"path": path, "count": 4, "timed": timed});
    assert_eq!(nesting, json!([each("compute/computed", 0), each("step/compute", 4), each("step/load", 4)]));
    assert_eq!(loads, json!([{"bytes": 4 * (3 << 20)}]));
    let expected = [("handed over", "Start/end ranges"), ("to the end (still open)", "Regions")];
    assert_eq!(others, json!(expected.map(|(name, track)| json!({"name": name, "track": track}))));

    let tables = &super::html::browse(&trace)?["tabs"]["tasks"]["tables"];
    let load = rows(&tables["Regions"]).iter().find(|row| row["region"] == "load").context("no region load")?;
    assert_eq!([&load["count"], &load["CUDA calls"], &load["device held"]], ["4", "8", "4.0 MiB"]);
    assert!(rows(&tables["Task tree"]).iter().any(|row| row["task"] == "      cudaMalloc" && row["count"] == "8"));
    Ok(())
}
