//! `run --host --preload`, through all that a program may do. `host.rs` and `scan/heap.rs` run their tests with it too.

use std::collections::BTreeMap;
use std::process::Command;

use anyhow::Result;
use gputrace_testkit::namespace::child_of;
use gputrace_testkit::remains::breakpoints;
use gputrace_testkit::{CPython, Program, host, tool, workloads};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{self, Trace, Tracer, assert_fields, functions, number, rows, text};

const FLAGS: &[&str] = &["--host", "--preload"];
/// The probes on `longjmp` and `__longjmp_chk`.
const KEPT_IN_LIBC: usize = 2;

/// Runs a program, and checks that each function has leaked so many blocks in each round, of that size, with a whole stack.
fn check(program: Program, leaks: &[(&str, u64, u64)]) -> Result<Trace> {
    let trace = harness::run(&program, FLAGS)?;
    for (function, blocks, bytes) in leaks {
        let (leak, blocks) = (trace.report.leak_through(function), blocks * number(&trace.totals["rounds"]));
        assert_fields(leak, &json!({"space": "heap", "blocks": blocks, "bytes": blocks * bytes, "stack_end": null}));
        assert_eq!(functions(leak)[0], *function);
    }
    assert_fields(&trace.report["quality"], &json!({"lost_events": 0, "missed_frees": 0}));
    assert!(trace.report.is_preloaded());
    Ok(trace)
}

#[test]
fn blocks_that_pass_between_threads_are_each_freed_once() -> Result<()> {
    let report = check(host::heap_life()?.arg("threads"), &[("leak_in_thread", 4, 101)])?.report;
    report.assert_complete();
    assert_eq!((&report.call("realloc")["count"], &report["quality"]["unknown_frees"]), (&json!(80_000), &json!(0)));
    assert_eq!(report.leaks_through("exchange").len(), 1);
    Ok(())
}

#[test]
fn a_fork_has_a_ledger_of_its_own() -> Result<()> {
    let report =
        check(host::heap_life()?.arg("fork"), &[("leak_in_child", 1, 102), ("leak_in_parent", 1, 103)])?.report;
    assert_eq!(report.leak_through("leak_in_child")["pid"], report["processes"][1]["pid"]);
    assert!(rows(&report["processes"][1]["allocators"]).contains(&"libgputrace-heap.so".into()));
    Ok(())
}

#[test]
fn after_an_exec_the_helper_goes_on_or_else_the_probes_do() -> Result<()> {
    for (mode, is_probed) in [("exec", false), ("exec-bare", true)] {
        let report = check(host::heap_life()?.arg(mode), &[("leak_after_exec", 1, 104)])?.report;
        assert_eq!(report.notes("traced by probes"), is_probed, "{mode}");
        assert_eq!(report.notes("first heap calls"), is_probed, "{mode}");
        assert_eq!(report["quality"]["complete"], !is_probed, "{mode}");
    }
    Ok(())
}

/// The tracer is stopped while `env`, which has a helper, executes the program, which has none.
#[test]
fn an_exec_ends_the_helper_before_gputrace_has_heard_of_either() -> Result<()> {
    for (command, is_child) in [("env -i $0 after-exec; :", true), ("exec env -i $0 after-exec", false)] {
        let script = format!("echo waiting; read; {command}");
        let mut tracer = Tracer::run(&Program::new("bash").args(["-c", &script]).arg(host::heap_life()?.path), FLAGS)?;
        tracer.process.wait_stdout("waiting")?;
        let shell = child_of(tracer.process.pid())?;
        harness::wait_until("the probes to go", || Ok(breakpoints(shell, "/libc.so")? == KEPT_IN_LIBC))?;
        tracer.process.freeze()?;
        tracer.process.write("\n")?;
        tracer.process.wait_stdout("executed")?;
        tracer.signal(Signal::CONT)?;
        let Trace { report, totals, .. } = tracer.finish()?;
        assert_eq!(report.leak_through("leak_after_exec")["blocks"], totals["rounds"], "{command}");
        let bytes = 3 * rustix::param::page_size();
        assert_fields(report.leak_through("map_after_exec"), &json!({"space": "mapped", "bytes": bytes}));
        let quality = &report["quality"];
        assert!(quality["complete"] == false && (is_child || report.notes("first heap calls")), "{quality:#}");
    }
    Ok(())
}

#[test]
fn a_library_that_bypasses_the_helper_makes_the_run_incomplete() -> Result<()> {
    for mode in ["deepbind", "dlmopen"] {
        let report = check(host::heap_life()?.arg(mode), &[])?.report;
        assert!(report.notes("RTLD_DEEPBIND") && report["quality"]["complete"] == false, "{mode}");
    }
    Ok(())
}

#[test]
fn the_memory_beside_a_coroutine_is_left_alone() -> Result<()> {
    let Trace { report, totals, .. } = check(host::heap_life()?.arg("coroutine"), &[])?;
    assert_eq!(harness::sum(report.leaks_through("leak_in_coroutine"), "bytes"), 2 * 108 * number(&totals["rounds"]));
    Ok(())
}

#[test]
fn signal_handlers_and_unloaded_libraries_keep_their_own_stacks() -> Result<()> {
    let Trace { report, totals, .. } = check(host::heap_life()?.arg("signals"), &[("leak_after_jumps", 1, 106)])?;
    // From another stack, the frames that the signal interrupted are learnt one call at a time, as under probes.
    assert_eq!(harness::sum(report.leaks_through("leak_in_handler"), "blocks"), number(&totals["rounds"]));
    let report = check(host::heap_plugins()?, &[("leak_in_a", 1, 107), ("leak_in_b", 1, 107)])?.report;
    assert!(!report.notes("RTLD_DEEPBIND"));
    Ok(())
}

#[test]
fn python_lines_are_told_apart_although_their_code_shares_an_address() -> Result<()> {
    for python in [
        CPython::get(9)?,
        CPython::get(11)?,
        CPython::get(12)?,
        CPython::get(CPython::NEWEST)?,
        CPython::free_threaded()?,
    ] {
        let Trace { report, totals, .. } =
            harness::run(&python.program.arg(workloads::source("python_heap.py")), FLAGS)?;
        let mut leaked = BTreeMap::<String, u64>::new();
        for leak in report
            .leaks()
            .iter()
            .filter(|leak| leak["place"]["function"] == "leak" && functions(leak)[0].starts_with("ffi_call"))
        {
            *leaked.entry(format!("{}:{}", text(&leak["place"]["file"]), leak["place"]["line"])).or_default() +=
                number(&leak["bytes"]);
        }
        assert_eq!(json!(leaked), totals["bytes"]);
        assert_eq!(totals["destructions"], 1);
        assert!(report.is_preloaded() && report["quality"]["lost_events"] == 0);
    }
    Ok(())
}

#[test]
fn an_import_with_very_many_stacks_is_charged_to_its_line_and_later_stacks_are_whole() -> Result<()> {
    let program = CPython::get(12)?.program.arg(workloads::source("python_imports.py"));
    let Trace { report, totals, .. } = harness::run(&program, FLAGS)?;
    assert!(report.notes("charged to the outermost `import` line"));
    let is_at = |leak: &Value, line: &str| {
        harness::frames(leak).iter().any(|it| {
            it["file"].as_str().is_some_and(|file| file.ends_with("python_imports.py")) && it["line"] == totals[line]
        })
    };
    let abridged = report.leaks().iter().find(|leak| functions(leak).first() == Some(&"_find_and_load"));
    assert!(abridged.is_some_and(|leak| is_at(leak, "import_line") && number(&leak["bytes"]) >= 5555), "{abridged:?}");
    let later = report.leaks().iter().find(|leak| leak["bytes"] == 7777);
    assert!(
        later.is_some_and(|leak| is_at(leak, "leak_line") && functions(leak)[0].starts_with("ffi_call")),
        "{later:?}"
    );
    Ok(())
}

#[test]
fn the_command_outlives_a_tracer_that_is_stopped_or_killed_and_what_is_dropped_is_counted() -> Result<()> {
    for signal in [Signal::STOP, Signal::KILL] {
        let mut tracer = Tracer::run(&host::heap_life()?.arg("outlive"), FLAGS)?;
        tracer.process.wait_stdout("working")?;
        let command = child_of(tracer.process.pid())?;
        harness::wait_until("the probes to go", || Ok(breakpoints(command, "/libc.so")? == KEPT_IN_LIBC))?;
        tracer.signal(signal)?;
        tracer.process.write("\n")?;
        harness::wait_until("the command to end", || Ok(tracer.process.stdout()?.contains("rounds")))?;
        if signal == Signal::STOP {
            tracer.signal(Signal::CONT)?;
            let report = tracer.finish()?.report;
            let (calls, frees) = (report.call("malloc"), report.call("free"));
            assert!(number(&calls["lost"]) > 0 && report["quality"]["complete"] == false, "{calls}");
            assert_eq!((number(&frees["count"]) % 1000, number(&calls["count"]) - number(&frees["count"])), (0, 1));
        }
    }
    Ok(())
}

#[test]
fn a_program_under_address_sanitizer_still_starts() -> Result<()> {
    let dir = harness::scratch()?;
    let program = Program::new(dir.path().join("sanitized")).env("ASAN_OPTIONS", "detect_leaks=0");
    let source = workloads::source("heap_life.c");
    tool::run(Command::new("gcc").args(["-D_GNU_SOURCE", "-fsanitize=address", "-o"]).args([&program.path, &source]))?;
    let trace = harness::run(&program.arg("nothing"), FLAGS)?;
    assert!(trace.totals["rounds"].is_u64() && !trace.report.is_preloaded());
    Ok(())
}
