//! The real `cuda.bindings`, which finds the driver's functions through `cuGetProcAddress`.

use anyhow::Result;
use gputrace_testkit::workloads;
use serde_json::json;

use crate::harness::{self, Trace, assert_fields, number};

#[test]
fn cuda_bindings_is_attached_while_it_runs() -> Result<()> {
    let Trace { report, totals, .. } = harness::attach(&workloads::cuda_bindings()?, &[])?;
    report.assert_complete();
    let device = json!({"allocs": totals["allocations"], "frees": totals["frees"],
                        "bytes_allocated": totals["allocated_bytes"], "live_bytes": totals["leaked_bytes"]});
    assert_fields(&report["memory"]["device"], &device);
    let copies = |bytes| (number(&totals["allocations"]), number(&totals[bytes]));
    assert_eq!(report.copies(), [("HtoD", copies("bytes_in")), ("DtoH", copies("bytes_out"))].into());
    let kernel = json!({"name": totals["kernel"], "count": totals["launches"], "grid": totals["grid"], "block": totals["block"]});
    assert_fields(&report["kernels"][0], &kernel);
    let leak = report.leak_through("_PyEval_EvalFrameDefault");
    assert_fields(leak, &json!({"bytes": totals["leaked_bytes"], "stack_end": null, "pool": null}));
    Ok(())
}
