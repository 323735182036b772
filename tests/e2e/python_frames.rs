//! Python frames, compared with what Python's own `traceback` sees at the same calls.

use std::collections::BTreeMap;

use anyhow::Result;
use gputrace::symbols::{PYTHON_MODULE, python::layouts};
use gputrace_testkit::{CPython, Cuda, Program, standins};
use serde_json::{Value, json};

use crate::harness::{self, Report, Trace, Tracer, frames, functions, number};

const EVALUATOR: &str = "_PyEval_EvalFrameDefault";
/// On arm64 `ffi_call` ends in a jump, and so has no frame.
const FFI_CALL: &str = if cfg!(target_arch = "aarch64") { "ffi_call_int" } else { "ffi_call" };

fn is_python(frame: &Value) -> bool {
    frame["module"] == PYTHON_MODULE
}

fn python_frames(leak: &Value) -> Vec<Value> {
    let python = frames(leak).iter().filter(|frame| is_python(frame));
    python.map(|frame| json!([frame["function"], frame["file"], frame["line"]])).collect()
}

/// Each block has a size and a Python stack of its own, so it must be a site of its own.
#[track_caller]
fn assert_stacks(Trace { report, totals, .. }: &Trace) {
    assert_eq!(Some(report.leaks().len()), totals["stacks"].as_object().map(|stacks| stacks.len()));
    for leak in report.leaks() {
        assert_eq!(json!(python_frames(leak)), totals["stacks"][leak["bytes"].to_string()]);
    }
    assert!(!report.notes("Python"));
}

/// `sorted` calls back into Python, so native frames lie between the two Python frames.
#[track_caller]
fn assert_interleaved(report: &Report) {
    let leak = report.leak_through("sort_key");
    let at = |name| functions(leak).iter().position(|function| *function == name).expect(name);
    assert!(at(FFI_CALL) < at("leak") && at("sort_key") + 2 < at("through_c"), "{:#?}", functions(leak));
    // In some builds the first of these jumps to the second, and so has no frame.
    let main = functions(leak).iter().position(|it| ["Py_BytesMain", "Py_RunMain"].contains(it));
    assert!(Some(at("<module>")) < main && leak["stack_end"].is_null(), "{:#?}", functions(leak));
}

/// Every native frame of the evaluator has Python frames just inside it, and no other has.
#[track_caller]
fn assert_beside_evaluators(report: &Report) {
    for leak in report.leaks() {
        let real: Vec<_> = frames(leak).iter().filter(|frame| frame["inlined"] != true).collect();
        for pair in real.windows(2).filter(|pair| !is_python(pair[1])) {
            let evaluates = pair[1]["function"].as_str().is_some_and(|name| name.starts_with(EVALUATOR));
            assert_eq!(is_python(pair[0]), evaluates, "{:#?}", functions(leak));
        }
    }
}

#[track_caller]
fn assert_nobody_is_blamed(report: &Report) {
    for leak in report.leaks() {
        harness::assert_fields(leak, &json!({"place": {"function": "[Python code that was not read]"}, "owner": null}));
    }
}

#[test]
fn the_layouts_are_those_of_the_headers() -> Result<()> {
    for layout in layouts().filter(|layout| layout.minor <= CPython::NEWEST) {
        let python = CPython::get(layout.minor)?;
        let headers: Value =
            if layout.header_extra == 0 { python.layout() } else { python.free_threaded_layout() }?.run()?;
        let table = format!("{layout:?}");
        for (name, offset) in table.split(['{', ',', '}']).filter_map(|field| field.trim().split_once(": ")) {
            // The table has 0 for a field that a version lacks.
            assert_eq!(headers[name].as_u64().unwrap_or(0).to_string(), offset, "{name} of 3.{}", layout.minor);
        }
    }
    Ok(())
}

#[test]
fn the_legacy_programs_give_the_same_frames() -> Result<()> {
    let trace = harness::run(&crate::legacy::forced(CPython::get(13)?.frames()?), &["--no-launches"])?;
    assert_stacks(&trace);
    assert_interleaved(&trace.report);
    Ok(())
}

#[test]
fn every_version_gives_the_frames_of_its_own_traceback() -> Result<()> {
    for python in (9..=CPython::NEWEST).map(CPython::get).chain([13, 14].map(CPython::without_gil)) {
        let trace = harness::attach(&python?.frames()?, &[])?;
        trace.report.assert_complete();
        assert_stacks(&trace);
        assert_interleaved(&trace.report);
        assert_beside_evaluators(&trace.report);
    }
    Ok(())
}

#[test]
fn stripped_and_shared_builds_are_read_from_their_start() -> Result<()> {
    for python in [CPython::get(9)?.stripped()?, CPython::get(12)?.stripped()?, CPython::shared()?] {
        let trace = harness::run(&python.frames()?, &[])?;
        assert_stacks(&trace);
        assert_interleaved(&trace.report);
    }
    Ok(())
}

#[test]
fn an_interpreter_is_found_after_exec() -> Result<()> {
    let python = CPython::get(11)?.frames()?.env("WORKLOAD_GATED", "1");
    let shell = Program { env: python.env, ..Program::new("/bin/sh") };
    let mut tracer = Tracer::run(&shell.args(["-c", r#"exec "$0" "$@""#]).arg(python.path).args(python.args), &[])?;
    tracer.process.wait_stdout("ready")?;
    // The target does not wait for gputrace after an exec. Python loads the driver, so by then Python has been seen too.
    tracer.wait_saved("the driver", |report| report["processes"][0]["libraries"][0].is_object())?;
    tracer.process.write("go\n")?;
    assert_stacks(&tracer.finish()?);
    Ok(())
}

#[test]
fn a_stack_that_is_too_deep_says_so() -> Result<()> {
    for minor in [10, 13] {
        let Trace { report, totals, .. } = harness::attach(&CPython::get(minor)?.frames()?.arg("deep"), &[])?;
        let mut found = python_frames(&report.leaks()[0]);
        assert_eq!(found.pop(), Some(json!(["[more Python frames: the stack is deeper than 256]", null, null])));
        assert_eq!(found, harness::rows(&totals["stacks"]["512"])[..256]);
    }
    Ok(())
}

#[test]
fn an_unknown_interpreter_gets_native_stacks_and_a_note() -> Result<()> {
    let report = harness::attach(&CPython::get(8)?.frames()?, &[])?.report;
    assert!(report.notes("older than 3.9"), "{}", report["quality"]);
    assert!(!report.leaks_through(FFI_CALL).is_empty());
    assert!(report.leaks().iter().all(|leak| python_frames(leak).is_empty()));
    assert_nobody_is_blamed(&report);
    Ok(())
}

/// Without the GIL, each of the threads runs a copy of the bytecode of its own.
#[test]
fn two_leaks_on_many_threads_get_their_two_lines() -> Result<()> {
    for python in [CPython::without_gil(13)?, CPython::without_gil(14)?, CPython::get(CPython::NEWEST)?] {
        let Trace { report, totals, .. } = harness::attach(&python.frames()?.arg("threads"), &[])?;
        // A line has several native stacks, since the interpreter specialises a call that it has made often.
        let mut blocks = BTreeMap::new();
        for leak in report.leaks() {
            let place = (harness::text(&leak["place"]["function"]), number(&leak["place"]["line"]));
            *blocks.entry(place).or_insert(0) += number(&leak["blocks"]);
        }
        let found: Value = blocks.iter().map(|((function, line), blocks)| (*function, json!([line, blocks]))).collect();
        assert_eq!((&found, blocks.len()), (&totals["places"], 2));
    }
    Ok(())
}

#[test]
fn python_frames_can_be_left_out() -> Result<()> {
    let report = harness::attach(&CPython::get(12)?.frames()?, &["--no-python"])?.report;
    assert!(!report.leaks().is_empty() && report.leaks().iter().all(|leak| python_frames(leak).is_empty()));
    assert_nobody_is_blamed(&report);
    Ok(())
}

#[test]
fn the_benchmark_has_the_frames_and_calls_that_it_reports() -> Result<()> {
    let bench = CPython::get(12)?.bench().arg(standins(Cuda::V13)?.driver).args(["--calls=2000", "--warmup=100"]);
    let Trace { report, totals, .. } = harness::attach(&bench, &[])?;
    assert_eq!(number(&totals["frames"]), 30);
    assert_eq!(2 * number(&report.call("cuMemAlloc")["count"]), number(&totals["calls"]));
    Ok(())
}
