//! `run --gpu-timing`, on the stand-in CUPTI, and as far as the real driver and CUPTI go without a GPU.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use gputrace_testkit::{Cuda, Driver, Linkage, Program, cupti, kernels, regions, standins, workloads};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{self, Report, Tracer, assert_fields, entries, functions, number, rows};

const FLAG: &str = "--gpu-timing";
const MIB: u64 = 1 << 20;
const MS: u64 = 1_000_000;

fn with_cupti(program: Program, cuda: Cuda) -> Result<Program> {
    Ok(program.library_dir(cupti::standin(cuda)?.parent().context("CUPTI has no folder")?))
}

fn without_cupti() -> Result<Program> {
    cupti::gpu_work(Linkage::Shared(Cuda::V13))
}

fn gpu_work() -> Result<Program> {
    with_cupti(without_cupti()?, Cuda::V13)
}

/// The one row of a table that has all the fields of `like`.
#[track_caller]
fn only<'a>(table: &'a Value, like: &Value) -> &'a Value {
    let is_like = |row: &&Value| entries(like).iter().all(|(field, value)| row[field] == *value);
    let [row] = rows(table).iter().filter(is_like).collect::<Vec<_>>()[..] else { panic!("{like} in {table:#}") };
    row
}

#[track_caller]
fn assert_spins_are_timed(report: &Report) {
    for (blocks, count) in [(2, 5), (4, 3)] {
        let kernel = only(&report["kernels"], &json!({"name": "spin()", "grid": [blocks, 1, 1]}));
        assert_fields(kernel, &json!({"count": count, "gpu_timed": count, "gpu_total_ns": count * blocks * MS}));
    }
}

#[track_caller]
fn assert_untimed(report: &Report, why: &str) {
    assert!(report.notes(why), "{:#}", report["quality"]);
    assert_eq!(report["gpu_timing"], json!({"pids": [], "lost_records": null, "work": []}));
    assert!(rows(&report["kernels"]).iter().all(|kernel| kernel["gpu_total_ns"].is_null()));
}

#[test]
fn the_helpers_layouts_are_those_of_the_real_headers() -> Result<()> {
    for (cuda, version) in Cuda::ALL.into_iter().zip([18, 28, 130_501]) {
        let printed: Value = cupti::layout(cuda)?.run()?;
        assert_eq!(printed["version"], version);
        assert!(entries(&printed["values"]).len() > 90, "{printed}");
        for (name, values) in entries(&printed["values"]) {
            assert_eq!(values[0], values[1], "{name} in {cuda:?}");
        }
    }
    Ok(())
}

#[test]
fn work_has_its_own_rows_joined_to_the_calls_that_asked_for_it() -> Result<()> {
    let trace = harness::run(&gpu_work()?.arg("--fork"), &[FLAG, "--stacks", "all"])?;
    let (report, work) = (&trace.report, &trace.report["gpu_timing"]["work"]);
    assert_spins_are_timed(report);
    assert_fields(&report["gpu_timing"], &json!({"pids": [report["processes"][0]["pid"]], "lost_records": 0}));
    assert!(!report.notes("may be missing"), "{:#}", report["quality"]);

    for (blocks, count, caller) in [(2, 5, "launch_short"), (4, 3, "launch_long")] {
        let row = only(work, &json!({"kind": "kernel", "name": "spin()", "grid": [blocks, 1, 1]}));
        let times = json!({"mean_ns": blocks * MS, "queue_delay_ns": 2000, "submit_delay_ns": 3000});
        assert_fields(row, &json!({"count": count, "launched_by": "cudaLaunchKernel", "device": 0}));
        assert_fields(row, &times);
        assert!(functions(row).contains(&caller) && number(&row["start_delay_ns"]) > 5000, "{row:#}");
    }
    for like in [
        json!({"kind": "kernel", "block": [8, 4, 1], "dynamic_shared_bytes": 128, "bytes": null}),
        json!({"kind": "copy", "direction": "HtoD", "pageable": false, "launched_by": "cudaMemcpyAsync", "count": 4,
               "bytes": 32 * MIB, "total_ns": 2 * MIB, "bytes_per_second": 16e9, "queue_delay_ns": null}),
        json!({"kind": "copy", "direction": "DtoH", "pageable": true, "launched_by": "cudaMemcpy", "count": 1,
               "bytes_per_second": 4e9}),
        json!({"kind": "memset", "launched_by": "cudaMemsetAsync", "bytes": 8 * MIB, "total_ns": MIB / 2}),
        json!({"kind": "memset", "launched_by": "cudaMemset", "bytes": MIB}),
        json!({"kind": "migration", "direction": "HtoD", "device": 0, "bytes": MIB, "launched_by": null}),
        json!({"kind": "gpu_fault", "count": 3, "total_ns": MIB / 16}),
        json!({"kind": "cpu_fault", "count": 1, "device": null, "total_ns": null}),
    ] {
        only(work, &like);
    }
    assert_eq!(rows(work).len(), 10, "{work:#}");

    let shown = |format| {
        harness::output(harness::gputrace().args(["report", "--format", format]).arg(&trace.capture))?.success()
    };
    for text in [&shown("text")?.stdout, &trace.output.stderr] {
        let line = text.lines().find(|line| line.contains("spin() <<<4, 8×4>>>")).context(text.clone())?;
        assert!(text.contains("GPU time (from CUPTI)"), "{text}");
        assert!(line.contains("12.0 ms") && line.contains("cudaLaunchKernel"), "{line}");
    }
    assert_eq!(shown("csv")?.stdout.lines().filter(|line| line.starts_with("gpu_timing,")).count(), 10);

    let recording = gputrace::capture::read(&trace.capture)?;
    assert_eq!(recording.gpu_spans.len(), 9 + 5 + 2 + 2, "kernels, copies, memsets, and unified memory on the GPU");
    for span in recording.gpu_spans.iter().filter(|span| span.stream.is_some()) {
        let call = recording.calls.iter().find(|call| Some((call.thread, call.start_ns)) == span.launch);
        assert!(call.is_some_and(|call| !call.nested && call.start_ns < span.start_ns), "{span:?}");
    }
    Ok(())
}

#[test]
fn a_graphs_kernels_are_timed_at_each_replay_and_joined_to_it() -> Result<()> {
    let report = harness::run(&gpu_work()?.arg("--graph"), &[FLAG])?.report;
    only(&report["kernels"], &json!({"grid": [6, 1, 1], "count": 6, "gpu_timed": 6, "gpu_total_ns": 36 * MS}));
    only(&report["gpu_timing"]["work"], &json!({"grid": [6, 1, 1], "count": 6, "launched_by": "cudaGraphLaunch"}));
    Ok(())
}

#[test]
fn each_graph_has_only_its_own_kernels_timed() -> Result<()> {
    let program = with_cupti(kernels::graphs(Linkage::Shared(Cuda::V13))?, Cuda::V13)?.env("STANDIN_BLOCK_NS", "10");
    let harness::Trace { report, totals, .. } = harness::run(&program, &[FLAG])?;
    // If graphs shared their captured work, all 128 replays from the first of `trunk` on would time its 3 launches.
    for (name, count) in entries(&totals).iter().filter(|(_, count)| **count != 0) {
        only(&report["kernels"], &json!({"name": name, "count": count, "gpu_timed": count}));
    }
    assert!(!report.notes("kernel start"), "{:#}", report["quality"]);
    Ok(())
}

#[test]
fn kernels_that_are_timed_and_not_counted_get_a_note() -> Result<()> {
    let program = with_cupti(kernels::graphs(Linkage::Shared(Cuda::V13))?, Cuda::V13)?.env("STANDIN_BLOCK_NS", "10");
    // Without return probes no new graph's handle is read, so most replays have unknown contents.
    let harness::Trace { report, totals, .. } = harness::run(&program, &[FLAG, "--entry-only"])?;
    let counted: u64 = rows(&report["kernels"]).iter().map(|kernel| number(&kernel["count"])).sum();
    let uncounted = entries(&totals).values().map(number).sum::<u64>() - counted;
    assert!(report.notes(&format!("CUPTI timed {uncounted} kernel starts beyond")), "{:#}", report["quality"]);
    Ok(())
}

#[test]
fn a_profiler_that_shares_cupti_and_gputrace_both_get_every_record() -> Result<()> {
    let sharer = cupti::sharer()?.env("STANDIN_BLOCK_NS", "1000");
    for program in [sharer.clone(), sharer.clone().arg("--first")] {
        let harness::Trace { report, totals, .. } = harness::run(&program, &[FLAG])?;
        assert_fields(&totals, &json!({"subscribed": 0, "records": totals["launches"]}));
        let times = json!({"timed": totals["launches"], "mean_ns": 1000, "launched_by": "cuLaunchKernel"});
        assert!(only(&report["gpu_timing"]["work"], &times)["start_delay_ns"].is_u64());
    }
    // With an older driver CUPTI has one subscriber, which is the first.
    let trace = harness::run(&sharer.env("STANDIN_CUPTI_OLD_DRIVER", "1"), &[FLAG])?;
    assert!(trace.totals["subscribed"] != 0 && trace.totals["records"] == 0, "{}", trace.totals);
    only(&trace.report["gpu_timing"]["work"], &json!({"timed": trace.totals["launches"], "queue_delay_ns": 2000}));
    Ok(())
}

#[test]
fn cupti_is_found_beside_the_runtime_as_wheels_lay_it_out() -> Result<()> {
    let dir = harness::scratch()?;
    let [runtime_dir, cupti_dir] = ["cuda_runtime/lib", "cuda_cupti/lib"].map(|folder| dir.path().join(folder));
    for (file, folder) in [(standins(Cuda::V12)?.runtime, &runtime_dir), (cupti::standin(Cuda::V12)?, &cupti_dir)] {
        fs::create_dir_all(folder)?;
        harness::copy_into(&file, folder)?;
    }
    let program =
        workloads::vector(Linkage::Shared(Cuda::V12))?.library_dir(&runtime_dir).env("STANDIN_BLOCK_NS", "10");
    let report = harness::run(&program.env("STANDIN_CUPTI_NO_UNIFIED", "1"), &[FLAG])?.report;
    assert!(rows(&report["kernels"]).iter().map(|kernel| &kernel["gpu_total_ns"]).eq([&json!(2 * 196 * 10); 2]));
    assert!(report.notes("are unknown: cuptiActivityConfigureUnifiedMemoryCounter gave CUPTI_ERROR_UM_PROFILING"));
    Ok(())
}

#[test]
fn without_a_usable_cupti_the_program_runs_and_the_report_says_why() -> Result<()> {
    let runtime = standins(Cuda::V13)?.runtime.display().to_string();
    for (program, flags, why) in [
        (without_cupti()?, vec!["--cupti-lib", "/nowhere/libcupti.so"], "CUPTI is missing (/nowhere/libcupti.so"),
        (without_cupti()?, vec!["--cupti-lib", &runtime], "undefined symbol: cuptiGetVersion"),
        (gpu_work()?.env("STANDIN_CUPTI_VERSION", "140000"), vec![], "CUPTI has version 140000"),
        (gpu_work()?.env("CUDA_INJECTION64_PATH", "/other/tool.so"), vec![], "is taken by /other/tool.so"),
    ] {
        let report = harness::run(&program, &[&[FLAG], &flags[..]].concat())?.report;
        assert_untimed(&report, why);
        assert_eq!(report.call("cudaLaunchKernel")["count"], 9);
    }
    assert_untimed(&harness::run(&Program::new("true"), &[FLAG])?.report, "no process was heard from");
    Ok(())
}

#[test]
fn a_program_that_has_taken_cupti_keeps_it_and_gets_no_descriptor() -> Result<()> {
    let program = cupti::client()?.library_dir(&standins(Cuda::V13)?.dir);
    let trace = harness::run(&program.arg("--subscribe").arg(cupti::standin(Cuda::V13)?), &[FLAG])?;
    assert_eq!(trace.totals, json!({"status": 0, "helper": true, "cupti": true, "descriptors": 0}));
    assert_untimed(&trace.report, "CUPTI is taken by another profiler");
    Ok(())
}

#[test]
fn the_real_drivers_load_the_helper_and_it_loads_the_real_cupti() -> Result<()> {
    // CUPTI does not work with a driver of an older major release, so the helper would not look for it.
    let newest = if matches!(Driver::NEWEST, Driver::V595) { Cuda::V13 } else { Cuda::V12 };
    for (driver, cuda) in [(Driver::V535, Cuda::V12), (Driver::NEWEST, Cuda::V11), (Driver::NEWEST, newest)] {
        let program = cupti::client_of(driver)?.library_dir(cupti::real(cuda)?.parent().context("no folder")?);
        let untraced: Value = program.run()?;
        assert_fields(&untraced, &json!({"helper": false, "cupti": false}));
        let trace = harness::run(&program, &[FLAG])?;
        assert_fields(&trace.totals, &json!({"status": untraced["status"], "helper": true, "cupti": true}));
        // With no device to be seen, that is as far as CUPTI goes.
        assert_untimed(&trace.report, "has no GPU timing: cuptiSubscribe gave CUPTI_ERROR_");
    }
    Ok(())
}

#[test]
fn a_stopped_tracer_holds_nothing_up_and_what_is_lost_is_counted() -> Result<()> {
    const BURST: u64 = 40_000;
    let program = gpu_work()?.args(["--burst", &BURST.to_string(), "--abrupt"]);
    let program = program.env("WORKLOAD_GATED", "1").env("STANDIN_BLOCK_NS", "1");
    let mut tracer = Tracer::run(&program, &[FLAG, "--buffer", "64MiB"])?;
    tracer.process.wait_stdout("ready")?;
    tracer.process.freeze()?;
    tracer.process.write("\n")?;
    tracer.process.wait_stdout("done")?;
    tracer.signal(Signal::CONT)?;
    // Eight launches of `spin`, one of `touch`, five copies, two memsets and three records of unified memory.
    let records = BURST + 19;
    let accounted = |report: &Report| {
        let timing = &report["gpu_timing"];
        let of_row = |row: &Value| if row["kind"] == "gpu_fault" { 1 } else { number(&row["count"]) };
        rows(&timing["work"]).iter().map(of_row).sum::<u64>() + timing["lost_records"].as_u64().unwrap_or(0)
    };
    tracer.wait_saved("every record to be counted", |report| accounted(report) >= records)?;
    let report = tracer.finish()?.report;
    assert_eq!(accounted(&report), records);
    let burst = only(&report["kernels"], &json!({"grid": [3, 1, 1], "count": BURST}));
    assert!(number(&burst["gpu_timed"]) < BURST && burst["gpu_total_ns"] == 3 * number(&burst["gpu_timed"]), "{burst}");
    for words in ["of GPU work found no room", "is unknown, and missing from that of kernels", "may be missing"] {
        assert!(report.notes(words), "{:#}", report["quality"]);
    }
    Ok(())
}

fn has_helper_thread(pid: u64) -> Result<bool> {
    let mut threads = fs::read_dir(format!("/proc/{pid}/task"))?.flatten();
    Ok(threads.any(|thread| fs::read(thread.path().join("comm")).is_ok_and(|name| name == b"gputrace-timing\n")))
}

#[test]
fn when_gputrace_is_killed_the_helper_lets_go_and_no_file_is_left() -> Result<()> {
    let temporary = harness::scratch()?;
    let program = gpu_work()?.env("WORKLOAD_GATED", "1").env("TMPDIR", temporary.path());
    let mut tracer = Tracer::run(&program, &[FLAG, "--nvtx"])?;
    tracer.process.wait_stdout("ready")?;
    tracer.wait_saved("the helper", |report| report["gpu_timing"]["lost_records"] == 0)?;
    let pid = number(&Report::of(&tracer.capture)?["gpu_timing"]["pids"][0]);
    assert!(has_helper_thread(pid)?);
    let printed = fs::File::open(format!("/proc/{pid}/fd/1"))?;
    let mut input = fs::File::options().write(true).open(format!("/proc/{pid}/fd/0"))?;

    tracer.signal(Signal::KILL)?;
    harness::wait_until("gputrace to end", || Ok(!tracer.process.is_alive()?))?;
    harness::wait_until("the helper's thread to end", || Ok(!has_helper_thread(pid)?))?;
    std::io::Write::write_all(&mut input, b"\n")?;
    harness::wait_until("the work to be done", || Ok(std::io::read_to_string(&printed)?.contains("done")))?;
    assert_eq!(fs::read_dir(temporary.path())?.count(), 0);
    Ok(())
}

/// The program with all its libraries in `dir`, where any user can reach them.
fn copied(program: &Program, dir: &Path) -> Result<Program> {
    let standins = standins(Cuda::V13)?;
    for library in [standins.driver, standins.runtime, cupti::standin(Cuda::V13)?] {
        harness::copy_into(&library, dir)?;
    }
    Ok(Program { path: harness::copy_into(&program.path, dir)?, ..program.clone() }.env("LD_LIBRARY_PATH", dir))
}

#[test]
fn a_child_of_the_sudo_user_loads_both_helpers_though_its_descriptors_were_closed() -> Result<()> {
    let dir = harness::scratch()?;
    let (timed, ranged) = (copied(&gpu_work()?, dir.path())?, regions::nvtx_ranges_inlined(Cuda::V13)?);
    let script = r#"for n in 3 4 5 6 7 8 9; do eval "exec $n>&-"; done; [ "$(id -u)" = "$SUDO_UID" ] && "$0"; exit"#;
    let nobody = harness::NOBODY.to_string();
    let trace_child = |child: &Path| {
        let shell = Program { path: "sh".into(), ..timed.clone() }.args(["-c", script]).arg(child);
        let shell = shell.env("SUDO_UID", &nobody).env("SUDO_GID", &nobody).env("SUDO_USER", "nobody");
        let mut tracer = Tracer::run(&shell.env("WORKLOAD_GATED", "1"), &[FLAG, "--nvtx"])?;
        tracer.process.wait_stdout("ready")?;
        // Events are handled in order, so by the last of these intervals the child's exec has been.
        let elapsed = |report: &Report| number(&report["run"]["elapsed_ns"]);
        for _ in 0..3 {
            let before = Report::of(&tracer.capture).map_or(0, |report| elapsed(&report));
            tracer.wait_saved("an interval", |report| elapsed(report) > before)?;
        }
        tracer.process.write("\n")?;
        tracer.finish()
    };
    assert_spins_are_timed(&trace_child(&timed.path)?.report);
    let report = trace_child(&harness::copy_into(&ranged.path, dir.path())?)?.report;
    only(&report["regions"], &json!({"name": "step", "count": 3}));
    Ok(())
}
