//! Calls in flight, and the time that waits spend on the CPU and asleep.

use anyhow::Result;
use gputrace_testkit::{CPython, Cuda, regions};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{self, Report, Tracer, assert_fields, functions, number, rows};

fn has_hang(report: &Report) -> bool {
    // Names come a moment after their stack.
    let is_named =
        harness::rows(&report["in_flight"]).iter().all(|call| harness::functions(call).first() != Some(&"?"));
    is_named && rows(&report["in_flight"]).iter().any(|call| call["name"] == "cudaStreamSynchronize")
}

#[track_caller]
fn assert_hang(report: &Report, spins: bool, before_attach: bool) {
    let [call] = rows(&report["in_flight"]) else { panic!("{:#}", report["in_flight"]) };
    let expected = json!({"name": "cudaStreamSynchronize", "thread_name": "waiter", "running": spins,
                          "before_attach": before_attach, "stack_end": null});
    assert_fields(call, &expected);
    assert_eq!(functions(call)[0], "hang");
    assert!((1..=number(&report["run"]["elapsed_ns"]) * 2).contains(&number(&call["age_ns"])), "{call}");
}

#[test]
fn a_spinning_wait_is_told_from_a_sleeping_one_and_a_hang_is_seen() -> Result<()> {
    for spins in [false, true] {
        let mut workload = regions::waits(Cuda::V13)?.args(spins.then_some("--spin")).spawn()?;
        let tracer = Tracer::attach(&[workload.pid()], &[])?;
        harness::work(&mut workload)?;
        tracer.wait_saved("the hang, while the run goes on", has_hang)?;
        // A user who has seen the hang may end either of them first.
        let trace = if spins {
            harness::send(workload.pid(), Signal::KILL)?;
            tracer.finish()?
        } else {
            tracer.stop()?
        };
        assert_hang(&trace.report, spins, false);
        assert!(trace.output.stdout.contains("cudaStreamSynchronize for "), "{}", trace.output.stdout);

        let (totals, wait): (Value, _) = (workload.totals()?, &trace.report["waits"][0]);
        assert_fields(wait, &json!({"name": "cudaDeviceSynchronize", "count": totals["count"]}));
        // The thread's own clock has the probes' time too, a few microseconds a call.
        assert!(number(&wait["cpu_ns"]).abs_diff(number(&totals["cpu_ns"])) < 20_000_000, "{wait} against {totals}");
        let asleep_ns = number(&wait["asleep_ns"]);
        assert!(if spins { asleep_ns < 20_000_000 } else { asleep_ns > 180_000_000 }, "{wait}");
    }
    Ok(())
}

#[test]
fn a_call_from_before_the_attach_is_found_and_goes_when_it_returns() -> Result<()> {
    for spins in [false, true] {
        let mut workload = regions::waits(Cuda::V13)?.arg("--early").args(spins.then_some("--spin")).spawn()?;
        let tracer = Tracer::attach(&[workload.pid()], &[])?;
        tracer.wait_saved("the call from before the attach", has_hang)?;
        assert_hang(&Report::of(&tracer.capture)?, spins, true);
        harness::work(&mut workload)?;
        assert!(workload.finish()?.success());
        assert_eq!(tracer.finish()?.report["in_flight"], json!([]));
    }
    Ok(())
}

#[test]
fn a_call_in_flight_has_its_line_of_python() -> Result<()> {
    for (minor, is_early) in [(9, true), (12, false), (14, true)] {
        let mut workload = CPython::get(minor)?.hang()?.args(is_early.then_some("--early")).spawn()?;
        let tracer = Tracer::attach(&[workload.pid()], &[])?;
        harness::work(&mut workload)?;
        tracer.wait_saved("the hang", |report| !rows(&report["in_flight"]).is_empty())?;
        let (report, totals): (_, Value) = (tracer.stop()?.report, workload.totals()?);
        let [call] = rows(&report["in_flight"]) else { panic!("{:#}", report["in_flight"]) };
        assert_fields(call, &json!({"name": "cuCtxSynchronize", "before_attach": is_early}));
        let innermost = harness::frames(call).iter().find(|frame| frame["module"] == gputrace::symbols::PYTHON_MODULE);
        assert_fields(innermost.unwrap_or(&Value::Null), &json!({"function": "wait_for_gpu", "line": totals["line"]}));
    }
    Ok(())
}
