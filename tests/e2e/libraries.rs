//! Libraries that come and go while the target is traced.

use anyhow::Result;
use gputrace_testkit::{Cuda, toolkit, workloads};
use serde_json::json;

use crate::harness::{self, Trace, assert_fields, functions};

#[test]
fn a_driver_loaded_later_is_awaited_and_traced_from_its_first_call() -> Result<()> {
    let program = workloads::late_load()?.args(["libcuda.so.1", "--unload"]);
    for Trace { report, totals, output, .. } in
        [harness::attach(&program, &[])?, harness::attach_frozen(&program, &[])?]
    {
        assert!(output.stderr.contains("has loaded no CUDA library yet; waiting"), "{}", output.stderr);
        report.assert_complete();
        assert_eq!(report.call("cuInit")["count"], 1);
        assert_fields(report.call("cuMemAlloc"), &json!({"count": totals["calls"], "bytes": totals["bytes"]}));
        assert_fields(report.leak_through("allocate_late"), &json!({"bytes": totals["bytes"], "stack_end": null}));
    }
    Ok(())
}

#[test]
fn a_runtime_loaded_later_has_a_blind_interval_that_the_driver_covers() -> Result<()> {
    let Trace { report, totals, .. } = harness::attach_frozen(&workloads::late_load()?.arg("libcudart.so.13"), &[])?;
    assert!(report["quality"]["complete"] == false && report.notes("libcudart.so.13"), "{}", report["quality"]);
    assert_eq!(report.call("cuMemAlloc")["count"], totals["calls"]);
    assert_fields(report.leak_through("allocate_late"), &json!({"bytes": totals["bytes"], "stack_end": null}));
    Ok(())
}

#[test]
fn a_runtime_that_is_gone_before_it_can_be_probed_is_reported() -> Result<()> {
    let program = workloads::late_load()?.arg(toolkit(Cuda::V12)?.cudart).arg("--unload");
    let report = harness::attach_frozen(&program, &[])?.report;
    assert!(report["quality"]["complete"] == false && report.notes("libcudart.so.12"), "{}", report["quality"]);
    Ok(())
}

#[test]
fn a_runtime_loaded_later_is_probed() -> Result<()> {
    let mut workload = workloads::late_load()?.args(["libcudart.so.13", "--pause"]).spawn()?;
    let tracer = harness::Tracer::attach(&[workload.pid()], &[])?;
    workload.go()?;
    tracer.wait_saved("the runtime to be probed", |report| report.notes("was probed"))?;
    harness::work(&mut workload)?;
    let (report, totals) = (tracer.stop()?.report, workload.totals::<serde_json::Value>()?);
    assert_eq!(report.tally(), json!({"cudaMalloc": {"count": totals["calls"], "bytes": totals["bytes"]}}));
    Ok(())
}

#[test]
fn plugins_swapped_at_one_address_keep_their_own_names() -> Result<()> {
    let program = workloads::swapped_plugins()?;
    // The tracer hears of each load in time, in a race, and only after both are gone.
    let traces = [
        harness::attach(&program.clone().args(["--delay-ms", "600"]), &[])?,
        harness::attach(&program, &[])?,
        harness::attach_frozen(&program, &[])?,
    ];
    for Trace { report, totals, .. } in traces {
        assert_eq!(totals["same_address"], true);
        for plugin in ["a", "b"] {
            let leak = report.leak_through(&format!("plugin_{plugin}_allocate"));
            assert_fields(leak, &json!({"bytes": totals[format!("{plugin}_bytes")], "stack_end": null}));
            assert_eq!(leak["stack"][0]["module"], format!("libplugin_{plugin}.so"));
            assert_eq!(functions(leak)[1..3], ["plugin_run", "use_plugin"]);
        }
    }
    Ok(())
}
