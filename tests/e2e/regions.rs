//! NVTX ranges, `--region`, the task tree in each of its forms, and marks.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use anyhow::Result;
use gputrace_testkit::{Cuda, Program, regions, tool};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{self, Report, Trace, Tracer, assert_fields, functions, gputrace, number, output, rows, text};

const MIB: u64 = 1 << 20;
const AWKWARD: &str = "=\"a\\\" -> b; &lt;\x1b[2J\n";

/// Every node of the tree, by its path.
fn nodes(report: &Report) -> BTreeMap<String, &Value> {
    let (mut nodes, mut pending) = (BTreeMap::new(), vec![(String::new(), &report["tree"])]);
    while let Some((path, children)) = pending.pop() {
        for node in rows(children) {
            let path = format!("{path}{}", text(&node["name"]));
            pending.push((format!("{path}/"), &node["children"]));
            nodes.insert(path, node);
        }
    }
    nodes
}

#[track_caller]
fn region<'a>(report: &'a Report, name: &str) -> &'a Value {
    let found = rows(&report["regions"]).iter().find(|region| region["name"] == name);
    found.unwrap_or_else(|| panic!("no region {name} among {:?}", nodes(report).keys()))
}

#[track_caller]
fn assert_counts(report: &Report, expected: &[(&str, u64)]) {
    let nodes = nodes(report);
    for (path, count) in expected {
        assert_eq!(nodes.get(*path).map(|node| number(&node["count"])), Some(*count), "{path} in {:#?}", nodes.keys());
    }
}

/// What `nvtx_ranges` does in so many steps.
#[track_caller]
fn assert_steps(report: &Report, steps: u64) {
    report.assert_complete();
    assert_counts(
        report,
        &[
            ("main/step", steps),
            ("main/step/load/cudaMalloc", 2 * steps),
            ("main/step/load/cudaMalloc/cuMemAlloc", 2 * steps),
            ("main/step/compute/computed", steps),
            ("main/step/compute/cudaDeviceSynchronize", steps),
        ],
    );
    let device = json!({"bytes_allocated": 3 * steps * MIB, "bytes_freed": 2 * steps * MIB, "live_bytes": steps * MIB});
    let memory = json!({"device": device, "pinned": {"allocs": 0}});
    assert_fields(region(report, "step"), &json!({"count": steps, "open": 0, "calls": 3 * steps, "memory": memory}));
    assert_fields(region(report, "load"), &json!({"calls": 2 * steps, "memory": memory}));
    assert_fields(region(report, "compute"), &json!({"memory": {"device": {"allocs": 0}}}));
}

#[test]
fn every_nvtx_function_of_the_real_library_makes_its_region() -> Result<()> {
    let Trace { report, totals, .. } = harness::attach(&regions::nvtx_ranges(Cuda::V13)?, &[])?;
    assert_steps(&report, 3);
    let others = [
        ("push ex", "range", 1),
        ("größe 💡", "interval", 1),
        ("start ex", "interval", 1),
        ("mark w", "mark", 1),
        ("mark ex", "mark", 1),
        ("cold", "mark", 1),
        ("(no name)", "mark", 1),
        (AWKWARD, "mark", 1),
        ("domain push", "range", 1),
        ("domain start", "interval", 1),
        ("(registered name: needs run --nvtx)", "mark", 2),
        ("handed over", "interval", 1),
        ("to the end", "range", 0),
    ];
    for (name, kind, count) in others {
        assert_fields(region(&report, name), &json!({"kind": kind, "count": count, "open": 1 - count.min(1)}));
    }
    assert_eq!(rows(&report["regions"]).len(), others.len() + 4);
    assert_counts(&report, &[("finisher/cudaDeviceSynchronize", 1), ("main/cudaFree", 3)]);
    assert!(!report.notes("NVTX") && report.counts().keys().all(|name| !name.starts_with("nvtx")));

    // Each step sleeps for 2 ms, and the program's own clock is around them all.
    let (nodes, time) = (nodes(&report), |node: &Value, field: &str| number(&node[field]));
    let (step, compute) = (nodes["main/step"], nodes["main/step/compute"]);
    assert!(time(compute, "min_ns") >= 2_000_000 && time(compute, "exclusive_ns") >= 6_000_000, "{compute}");
    assert!(time(step, "inclusive_ns") <= number(&totals["step_ns"]));
    let inside = time(compute, "inclusive_ns") + time(nodes["main/step/load"], "inclusive_ns");
    assert_eq!(time(step, "exclusive_ns") + inside, time(step, "inclusive_ns"));
    Ok(())
}

#[test]
fn local_nvtx_symbols_count_once_though_the_first_call_calls_itself() -> Result<()> {
    let report = harness::run(&regions::nvtx_ranges_from_headers()?, &[])?.report;
    assert_steps(&report, 3);
    assert_fields(region(&report, "to the end"), &json!({"count": 1, "cut": 1, "open": 0}));
    Ok(())
}

#[test]
fn processes_merge_by_name_and_graphviz_reads_the_same_tree() -> Result<()> {
    let program = regions::nvtx_ranges(Cuda::V13)?;
    let mut workloads = [program.spawn()?, program.args(["--steps", "4"]).spawn()?];
    let tracer = Tracer::attach(&workloads.each_ref().map(|workload| workload.pid()), &[])?;
    workloads.iter_mut().try_for_each(harness::work)?;
    let Trace { report, capture, dir, .. } = tracer.stop()?;
    assert_steps(&report, 7);
    let nodes = nodes(&report);
    assert_fields(nodes["main"], &json!({"kind": "thread", "count": 2, "processes": 2}));

    let file = dir.path().join("tree.dot");
    output(gputrace().arg("export").arg(&capture).args(["--format", "dot", "-o"]).arg(&file))?.success()?;
    let drawn = output(Command::new("dot").arg("-Tjson").arg(&file))?.success()?;
    let graph: Value = serde_json::from_str(&drawn.stdout)?;
    assert_eq!(rows(&graph["objects"]).len(), nodes.len());
    assert_eq!(rows(&graph["edges"]).len(), nodes.len() - rows(&report["tree"]).len());
    let lines = |node: &Value| -> Vec<String> {
        let steps = rows(&graph["objects"][number(node) as usize]["_ldraw_"]).iter();
        steps.filter_map(|step| step["text"].as_str().map(str::to_owned)).take(2).collect()
    };
    let edges: Vec<_> =
        rows(&graph["edges"]).iter().map(|edge| [lines(&edge["tail"]), lines(&edge["head"])].concat()).collect();
    for edge in [
        ["cudaMalloc", "count 14", "cuMemAlloc", "count 14"],
        ["thread main", "count 2", r#"mark ="a\" -> b; &lt;\u{1b}[2J\n"#, "count 2"],
    ] {
        assert!(edges.iter().any(|drawn| *drawn == edge), "{edge:?} is not in {edges:#?}");
    }

    let sheet = dir.path().join("report.csv");
    fs::write(&sheet, output(gputrace().arg("report").arg(&capture).args(["--format", "csv"]))?.success()?.stdout)?;
    let read = "import csv, json, sys\n\
                print(json.dumps({row['path']: row for row in csv.DictReader(open(sys.argv[1])) if row['table'] == 'tree'}))";
    let cells: Value = serde_json::from_str(&tool::run(Command::new("python3").args(["-c", read]).arg(&sheet))?)?;
    let inclusive_ns = nodes["main/step/load"]["inclusive_ns"].to_string();
    let parent = &cells["main > step"]["node"];
    assert_fields(&cells["main > step > load"], &json!({"count": "7", "inclusive_ns": inclusive_ns, "parent": parent}));

    let page = output(gputrace().arg("report").arg(&capture))?.success()?.stdout;
    let row = page.lines().find_map(|line| line.strip_prefix("          cuMemAlloc "));
    assert_eq!(row.and_then(|row| row.split_whitespace().next()), Some("14"), "{page}");
    assert!(!page.contains('\x1b'));
    Ok(())
}

#[test]
fn functions_are_regions_however_they_end() -> Result<()> {
    check_functions(&regions::region_functions(Cuda::V13)?)?;
    check_functions(&regions::region_functions_static()?)
}

fn check_functions(program: &Program) -> Result<()> {
    let names = ["Model::forward", "layer", "throws", "ends_in_cuda", "empty", "misspelt"];
    let flags: Vec<_> = names.into_iter().flat_map(|name| ["--region", name]).collect();
    let Trace { report, output, .. } = harness::attach(program, &flags)?;
    assert_counts(
        &report,
        &[
            ("main/Model::forward/layer/layer/layer/cudaMalloc", 4),
            ("main/throws/cudaMalloc", 3),
            ("main/cudaMalloc", 3),
            ("main/ends_in_cuda/cudaDeviceSynchronize", 2),
            ("main/cudaMemset", 2),
        ],
    );
    for (name, count, cut, held) in [
        ("Model::forward", 4, 0, 4),
        ("layer", 12, 0, 4),
        ("throws", 3, 3, 6),
        ("ends_in_cuda", 2, 2, 0),
        ("empty", 5, 0, 0),
    ] {
        let memory = json!({"device": {"live_bytes": held * MIB}});
        assert_fields(region(&report, name), &json!({"count": count, "cut": cut, "open": 0, "memory": memory}));
    }
    let time = |name, field: &str| number(&region(&report, name)[field]);
    assert!(time("layer", "total_ns") <= time("Model::forward", "total_ns"), "recursion is timed once");
    assert!(time("ends_in_cuda", "min_ns") >= 3_000_000);
    let in_summary = output.stdout.lines().map(|line| line.split_whitespace().take(3).collect::<Vec<_>>());
    assert_eq!(in_summary.filter(|words| *words == ["empty", "function", "5"]).count(), 1, "{}", output.stdout);
    assert!(report.notes("No function is named misspelt") && output.stderr.contains("no function is named misspelt"));
    Ok(())
}

#[test]
fn without_return_probes_functions_are_timed_and_nvtx_is_said_to_be_off() -> Result<()> {
    let flags = ["--entry-only", "--region", "step"];
    let report = harness::attach(&regions::nvtx_ranges(Cuda::V13)?, &flags)?.report;
    assert_counts(&report, &[("main/step", 3), ("main/step/cudaMalloc/cuMemAlloc", 6)]);
    assert_eq!(rows(&report["regions"]).len(), 1);
    assert_fields(region(&report, "step"), &json!({"calls": 12, "calls_ns": null, "memory": {"device": null}}));
    assert!(number(&region(&report, "step")["total_ns"]) >= 6_000_000 && report.notes("NVTX"));
    Ok(())
}

/// The growth up to each mark, by the function that allocated.
fn growth(report: &Report) -> Vec<Vec<(&str, u64)>> {
    let grew = rows(&report["marks"]).iter().map(|mark| rows(&mark["grew"]));
    grew.map(|sites| sites.iter().map(|site| (functions(site)[0], number(&site["bytes"]) / MIB)).collect()).collect()
}

#[test]
fn sigusr1_sets_marks_between_which_growth_is_exact() -> Result<()> {
    let mut workload = regions::phases(Cuda::V13)?.spawn()?;
    let mut tracer = Tracer::attach(&[workload.pid()], &[])?;
    for mark in ["gputrace: mark 1", "gputrace: mark 2"] {
        harness::work(&mut workload)?;
        tracer.signal(Signal::USR1)?;
        tracer.process.wait_stderr(mark)?;
    }
    let report = tracer.stop()?.report;
    assert_eq!(growth(&report), [vec![("warm_up", 8), ("shrink", 2), ("grow", 1)], vec![("grow", 3)]]);
    Ok(())
}

#[test]
fn under_run_a_mark_reaches_only_a_command_that_expects_the_signal() -> Result<()> {
    let mut tracer = Tracer::run(&regions::phases(Cuda::V13)?.env("WORKLOAD_GATED", "1"), &[])?;
    tracer.process.write("\n")?;
    tracer.process.wait_stdout("done")?;
    tracer.signal(Signal::USR1)?;
    tracer.process.wait_stderr("gputrace: mark 1")?;
    tracer.process.write("\n")?;
    assert_eq!(growth(&tracer.finish()?.report), [[("warm_up", 8), ("shrink", 2), ("grow", 1)]]);

    let script = "trap 'echo caught; exit 0' USR1; echo waiting; while :; do sleep 0.02; done";
    let mut tracer = Tracer::start("run", |command| _ = command.args(["--", "sh", "-c", script]))?;
    tracer.process.wait_stdout("waiting")?;
    tracer.signal(Signal::USR1)?;
    assert!(tracer.finish()?.output.stdout.contains("caught"));
    Ok(())
}
