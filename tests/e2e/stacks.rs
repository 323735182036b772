//! Stacks without frame pointers.

use std::collections::BTreeSet;
use std::fs;

use anyhow::Result;
use gputrace_testkit::workloads;
use rustix::process::Signal;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::harness::{self, Trace, Tracer, assert_fields, frames, functions, number};

const DEPTH: usize = 150;

/// Leaks many blocks from one stack. The first is unwound in user space, and those that follow in the kernel.
fn deep_leak(mode: &str, depth: usize) -> Result<(Value, Value)> {
    let program = workloads::deep_stack()?.args(["--mode", mode, "--depth", &depth.to_string(), "--repeat", "40"]);
    let Trace { report, totals, .. } = harness::attach(&program, &[])?;
    let leak = report.leak_through("allocate_block");
    assert_fields(leak, &json!({"blocks": totals["blocks"], "bytes": totals["bytes"]}));
    assert_eq!(report.notes("deeper than 256 frames"), leak["stack_end"] == "depth_limit");
    Ok((leak.clone(), totals))
}

fn machine_frames(leak: &Value) -> u64 {
    frames(leak).iter().filter(|frame| frame["inlined"] == false).count() as u64
}

/// Checks that the stack has as many frames as `backtrace` counts, and begins with `innermost`.
fn check_whole(mode: &str, innermost: &[&str]) -> Result<Value> {
    let (leak, totals) = deep_leak(mode, DEPTH)?;
    let names = functions(&leak);
    assert_eq!((&leak["stack_end"], machine_frames(&leak)), (&Value::Null, number(&totals["frames"])), "{names:?}");
    assert_eq!(names[..=innermost.len()], [&["allocate_block"], innermost].concat());
    let outermost = if mode == "thread" { "thread_main" } else { "main" };
    let descent =
        [&["descend"; DEPTH][..], &["start_descent", "?", "?", "pass_through", "run_descents", outermost]].concat();
    assert!(names.windows(descent.len()).any(|window| window == descent), "{names:?}");
    Ok(leak)
}

#[test]
fn through_a_stripped_library() -> Result<()> {
    let leak = check_whole("plain", &["descend"])?;
    assert_eq!(leak["stack"][0]["line"], workloads::source_line("deep_stack.c", "cudaMalloc(")?);
    let nameless = &leak["stack"][DEPTH + 2];
    assert_fields(nameless, &json!({"function": null, "module": "libpass_through.so", "file": null, "line": null}));
    assert!(nameless["offset"].is_u64());
    Ok(())
}

#[test]
fn through_inlined_functions() -> Result<()> {
    let leak = check_whole("inline", &["inlined_inner", "inlined_outer", "with_inlining", "descend"])?;
    for (at, source, inlined) in [(2, "void inlined_outer(", true), (3, "void with_inlining(", false)] {
        let line = workloads::source_line("deep_stack.c", source)?;
        assert_fields(&leak["stack"][at], &json!({"line": line, "inlined": inlined}));
    }
    Ok(())
}

#[test]
fn through_frames_of_variable_size() -> Result<()> {
    check_whole("alloca", &["with_alloca", "with_vla", "descend"]).map(drop)
}

#[test]
fn through_a_realigned_frame() -> Result<()> {
    check_whole("aligned", &["with_alignment", "descend"]).map(drop)
}

#[test]
fn through_a_signal_handler() -> Result<()> {
    assert!(functions(&check_whole("signal", &["on_signal"])?).contains(&"with_signal"));
    Ok(())
}

#[test]
fn on_another_thread() -> Result<()> {
    check_whole("thread", &["descend"]).map(drop)
}

#[test]
fn through_templates() -> Result<()> {
    let names = ["model::Tensor<float, 3>::reserve(void (*)())", "int model::layers::build<float>(void (*)())"];
    check_whole("cxx", &names).map(drop)
}

#[test]
fn a_stack_past_the_limit_says_why_it_ends() -> Result<()> {
    let (leak, _) = deep_leak("plain", 300)?;
    assert_eq!((leak["stack_end"].as_str(), machine_frames(&leak)), (Some("depth_limit"), 256));
    Ok(())
}

/// The part of a report that the next test reads: as a [`Value`], the whole would take gigabytes.
#[derive(Deserialize)]
struct Leaks<'a> {
    #[serde(borrow)]
    leaks: Vec<Leak<'a>>,
}

#[derive(Deserialize)]
struct Leak<'a> {
    bytes: u64,
    blocks: u64,
    stack: Vec<Frame<'a>>,
    stack_end: Option<&'a str>,
}

#[derive(Deserialize)]
struct Frame<'a> {
    function: Option<&'a str>,
}

#[test]
fn unrelated_stacks_never_merge() -> Result<()> {
    let mut workload = workloads::many_stacks()?.args(["--paths", "20000", "--depth", "15"]).spawn()?;
    let tracer = Tracer::attach(&[workload.pid()], &["--buffer", "64MiB"])?;
    harness::work(&mut workload)?;
    let totals: Value = workload.totals()?;
    tracer.signal(Signal::INT)?;
    tracer.process.wait()?.success()?;
    let file = tracer.capture.with_extension("json");
    harness::output(harness::gputrace().args(["report", "--format=json", "-o"]).args([&file, &tracer.capture]))?
        .success()?;
    let json = fs::read_to_string(file)?;
    let Leaks { leaks } = serde_json::from_str(&json)?;

    assert_eq!(leaks.iter().map(|leak| leak.bytes).sum::<u64>(), totals["outstanding_bytes"]);
    assert_eq!(leaks[0].bytes, totals["leak_bytes"]);
    assert_eq!(leaks[0].stack[0].function, Some("large_leak"));
    let mut paths = BTreeSet::new();
    for leak in leaks[1..].iter().filter(|leak| leak.stack_end.is_none()) {
        // The innermost turn is the highest bit of the path's number.
        let turns = leak.stack.iter().filter_map(|frame| frame.function?.strip_prefix("go_"));
        let path = turns.fold(0, |path, turn| path << 1 | u64::from(turn == "right"));
        assert!(leak.blocks == 1 && path < number(&totals["paths"]) && paths.insert(path), "path {path}");
    }
    eprintln!("{} of {} paths have whole stacks", paths.len(), totals["paths"]);
    assert!(!paths.is_empty());
    Ok(())
}
