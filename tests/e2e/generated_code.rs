//! Stacks through code that is generated as the process runs.

use std::fs;

use anyhow::{Context, Result};
use gputrace_testkit::{Program, symbols, workloads};
use serde_json::{Value, json};

use crate::harness::{self, Trace, Tracer, assert_fields, frames, functions, text};

#[test]
fn numbas_functions_have_names_and_the_stack_goes_on_past_them() -> Result<()> {
    let Trace { report, totals, .. } = harness::attach(&symbols::numba()?, &[])?;
    let line = |text| workloads::source_line("numba_calls.py", text);
    for (name, own_line) in [("early", None), ("late", Some(line("address, 512")?))] {
        let function = format!("__main__::{name}(unsigned long long)");
        // From 3.13 the interpreter makes the call from another of its instructions once it has specialised it.
        let leaks = report.leaks_through(&function);
        assert_eq!(harness::sum(leaks.iter().copied(), "blocks"), totals["blocks"]);
        for leak in leaks {
            assert_fields(&leak["stack"][0], &json!({"function": function, "module": "[jit]", "line": own_line}));
            let place = json!({"function": "main", "line": line("assert functions")?});
            assert_fields(leak, &json!({"stack_end": null, "place": place}));
            assert!(functions(leak).iter().any(|it| it.starts_with("Dispatcher_call")), "{:#?}", functions(leak));
            assert_eq!(functions(leak).last(), Some(&"_start"));
        }
    }
    Ok(())
}

/// The first frame of each leak and why its stack ends, smallest leak first. The workload is PID 1 of a namespace that
/// has a `/tmp` of its own.
fn through_perf_map(flags: &[&str]) -> Result<Vec<Value>> {
    let program = symbols::perf_map()?;
    let confined = Program { env: program.env, ..Program::new("unshare") }.args(["--mount", "--pid", "--kill-child"]);
    let mut workload = confined.arg(program.path).args(flags).spawn()?;
    let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", workload.pid()))?;
    let tracer = Tracer::attach(&[children.split_whitespace().next().context("no child")?.parse()?], &[])?;
    harness::work(&mut workload)?;
    let report = tracer.stop()?.report;
    assert!(workload.finish()?.success());
    let describe = |leak: &Value| json!([frames(leak)[0]["function"], text(&leak["stack_end"])]);
    Ok(report.leaks().iter().rev().map(describe).collect())
}

#[test]
fn a_perf_map_names_code_by_the_pid_and_root_of_its_process() -> Result<()> {
    let named = |name| json!([name, "no_unwind_info"]);
    assert_eq!(through_perf_map(&[])?, [named("generated 1"), named("generated 2"), json!([null, "unknown_code"])]);
    Ok(())
}

#[test]
fn a_perf_map_that_the_process_did_not_write_is_ignored() -> Result<()> {
    for flag in ["--stale", "--foreign"] {
        assert_eq!(through_perf_map(&[flag])?, vec![json!([null, "unknown_code"]); 3], "{flag}");
    }
    Ok(())
}
