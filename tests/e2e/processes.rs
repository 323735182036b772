//! Which processes are traced, and that tracing does them no harm.

use std::fs;
use std::process::Command;

use anyhow::Result;
use gputrace_testkit::{Cuda, Linkage, Program, tool, workloads};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{self, Trace, Tracer, assert_fields, functions, number, rows};

#[test]
fn two_pids_have_a_ledger_each_and_a_bystander_has_none() -> Result<()> {
    let spawn = |blocks: &str| workloads::deep_stack()?.args(["--repeat", blocks]).spawn();
    let mut all = [spawn("2")?, spawn("3")?, spawn("7")?];
    let pids = [all[0].pid(), all[1].pid()];
    let tracer = Tracer::attach(&pids, &[])?;
    all.iter_mut().try_for_each(harness::work)?;
    let report = tracer.stop()?.report;

    assert_eq!(report.counts(), [("cudaMalloc", 5)].into());
    assert_eq!(rows(&report["processes"]).iter().map(|process| process["pid"].clone()).collect::<Vec<_>>(), pids);
    let leaks: Vec<_> = report.leaks().iter().map(|leak| json!([leak["pid"], leak["blocks"]])).collect();
    assert_eq!(leaks, [json!([pids[1], 3]), json!([pids[0], 2])]);
    Ok(())
}

#[test]
fn tracing_goes_on_until_the_last_target_exits() -> Result<()> {
    let mut both = [workloads::deep_stack()?.spawn()?, workloads::deep_stack()?.spawn()?];
    let tracer = Tracer::attach(&both.each_ref().map(|workload| workload.pid()), &[])?;
    for workload in &mut both {
        harness::work(workload)?;
        assert!(workload.finish()?.success());
    }
    assert_eq!(tracer.finish()?.report.leaks_through("allocate_block").len(), 2);
    Ok(())
}

#[test]
fn two_tracers_of_one_process_each_see_every_call() -> Result<()> {
    let workload = workloads::vector(Linkage::Shared(Cuda::V13))?.arg("--leak").spawn()?;
    let first = Tracer::attach(&[workload.pid()], &[])?;
    for report in [harness::attach_to(workload, &[])?.report, first.finish()?.report] {
        assert_fields(&report["memory"]["device"], &json!({"allocs": 6, "frees": 5}));
        assert_eq!(report.leak_through("main")["bytes"], 200_000);
    }
    Ok(())
}

#[test]
fn exec_starts_a_new_ledger() -> Result<()> {
    let Trace { report, totals, .. } = harness::attach(&workloads::execs()?, &[])?;
    let by_size = |bytes: &Value| report.leaks().iter().find(|leak| leak["bytes"] == *bytes).unwrap_or(&Value::Null);
    assert_eq!(by_size(&totals["before_bytes"])["released_by"], "exec");
    assert_eq!(by_size(&totals["after_bytes"]), report.leak_through("after_exec"));
    assert_eq!(functions(by_size(&totals["before_bytes"]))[0], "before_exec");
    assert_fields(&report["memory"]["device"], &json!({"allocs": 2, "frees": 0, "live_bytes": totals["after_bytes"]}));
    Ok(())
}

#[test]
fn an_exec_by_another_thread_than_the_main_one_is_followed() -> Result<()> {
    let mut workload = workloads::execs()?.arg("--from-thread").spawn()?;
    let tracer = Tracer::attach(&[workload.pid()], &[])?;
    workload.go()?;
    tracer.wait_saved("the exec", |report| harness::text(&report["processes"][0]["command"]).contains("--again"))?;
    harness::work(&mut workload)?;
    assert_eq!(tracer.stop()?.report.leak_through("after_exec")["bytes"], workload.totals::<Value>()?["after_bytes"]);
    Ok(())
}

#[test]
fn after_such_execs_each_call_still_counts_once() -> Result<()> {
    let mut workload = gputrace_testkit::hazards::thread_execs()?.arg("3").spawn()?;
    let tracer = Tracer::attach(&[workload.pid()], &[])?;
    for left in [" 2", " 1"] {
        workload.go()?;
        tracer.wait_saved("the exec", |report| harness::text(&report["processes"][0]["command"]).ends_with(left))?;
    }
    harness::work(&mut workload)?;
    let each = number(&workload.totals::<Value>()?["allocations"]);
    assert_eq!(tracer.stop()?.report.counts(), [("cudaMalloc", 3 * each)].into());
    Ok(())
}

#[test]
fn a_program_started_by_a_wrapper_script_is_traced() -> Result<()> {
    let vector = workloads::vector(Linkage::Shared(Cuda::V13))?;
    let wrapper = Program { env: vector.env, ..Program::new("sh") }.args(["-c", "exec \"$0\""]).arg(vector.path);
    let report = harness::run(&wrapper, &[])?.report;
    assert_fields(&report["memory"]["device"], &json!({"allocs": 6, "frees": 6, "peak_bytes": 600_000}));
    assert!(report["quality"]["complete"] == false || report.call("cudaMalloc")["count"] == 6);
    Ok(())
}

#[test]
fn calls_left_by_longjmp_do_not_hide_later_ones() -> Result<()> {
    let Trace { report, totals, .. } = harness::attach(&workloads::escapes()?, &[])?;
    let [escapes, runtime, driver] =
        ["escapes", "runtime_allocations", "driver_allocations"].map(|name| number(&totals[name]));
    assert_eq!(report.counts(), [("cudaMalloc", escapes + runtime), ("cuMemAlloc", driver)].into());
    assert_eq!(report["quality"]["abandoned_calls"], escapes);
    assert_fields(&report["memory"]["device"], &json!({"allocs": runtime + driver, "live_bytes": totals["bytes"]}));
    assert_eq!(report.leaks_through("main").len(), report.leaks().len());
    Ok(())
}

#[test]
fn a_target_under_a_seccomp_allow_list_survives() -> Result<()> {
    let Trace { report, totals, .. } = harness::attach(&workloads::seccomp_filter()?, &[])?;
    assert_eq!(report.call("cudaMalloc")["count"], totals["allocations"]);
    assert_eq!(report.call("cudaFree")["count"], totals["frees"]);
    // Whether return probes are safe here depends on the kernel.
    let expected = if report.notes("seccomp") { &Value::Null } else { &totals["leaked_bytes"] };
    assert_eq!(&report["memory"]["device"]["live_bytes"], expected);
    Ok(())
}

#[test]
fn a_go_program_gets_no_return_probes() -> Result<()> {
    let (dir, vector) = (harness::scratch()?, workloads::vector(Linkage::Shared(Cuda::V13))?);
    let (note, path) = (dir.path().join("note"), dir.path().join("vector"));
    fs::write(&note, b"\x04\0\0\0\x04\0\0\0\x04\0\0\0Go\0\0test")?;
    let section = format!(".note.go.buildid={}", note.display());
    tool::run(Command::new("objcopy").args(["--add-section", &section]).args([&vector.path, &path]))?;

    let report = harness::attach(&Program { path, ..vector }, &[])?.report;
    assert!(report.notes("Go code"), "{}", report["quality"]);
    assert_fields(report.call("cudaMalloc"), &json!({"count": 6, "bytes": 1_200_000, "p50_ns": null}));
    assert!(report["memory"]["device"].is_null() && !report.counts().contains_key("cuMemAlloc"));
    Ok(())
}

#[test]
fn killing_the_tracer_leaves_the_target_running_and_a_capture_that_opens() -> Result<()> {
    // Each free takes so long that the target is almost always inside a probed call.
    let program = workloads::burst()?.args(["--pairs", "300"]).env("STANDIN_FREE_US", "10000");
    let mut workload = program.spawn()?;
    let tracer = Tracer::attach(&[workload.pid()], &[])?;
    workload.go()?;
    tracer.wait_saved("a call to be saved", |report| report.counts().contains_key("cudaFree"))?;
    tracer.signal(Signal::KILL)?;
    let report = tracer.wait()?.report;
    assert!(report["quality"]["complete"] == false && report.notes("cut short"), "{}", report["quality"]);
    assert!(report.counts().contains_key("cudaFree"));
    workload.wait_done()?;
    assert!(workload.finish()?.success());
    Ok(())
}

#[test]
fn killing_run_leaves_its_command_running() -> Result<()> {
    let dir = harness::scratch()?;
    let sign = dir.path().join("survived");
    let mut tracer = Tracer::run(&Program::new("sh").args(["-c", "echo started; read _; : > \"$0\""]).arg(&sign), &[])?;
    tracer.process.wait_stdout("started")?;
    tracer.signal(Signal::KILL)?;
    harness::wait_until("the tracer to die", || Ok(!tracer.process.is_alive()?))?;
    tracer.process.write("go\n")?;
    harness::wait_until("the command to go on", || Ok(sign.exists()))
}
