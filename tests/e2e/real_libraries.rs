//! NVIDIA's own runtimes and drivers. Without a GPU their calls fail, and must be counted all the same.

use anyhow::Result;
use gputrace_testkit::{Arch, Cuda, Driver, Linkage, workloads};
use serde_json::json;

use crate::harness::{self, Trace, assert_fields, entries, number, rows};

#[track_caller]
fn assert_failures(Trace { report, totals, .. }: &Trace, layer: &str) {
    report.assert_complete();
    let calls = entries(&totals["calls"]);
    for (name, made) in calls {
        let count = &made["count"];
        let codes = json!([{"code": made["code"], "name": made["error"], "count": count}]);
        let expected = json!({"name": name, "layer": layer, "count": count, "errors": count, "error_codes": codes});
        assert_fields(report.call(name), &expected);
        assert_eq!(report.tally()[name]["bytes"], made["bytes"], "{name}");
    }
    assert_eq!(report.counts().len(), calls.len(), "{:?}", report.counts());

    let launch = calls.iter().find(|(name, _)| name.ends_with("LaunchKernel")).map(|(_, made)| &made["count"]);
    let [kernel] = rows(&report["kernels"]) else { panic!("{}", report["kernels"]) };
    assert_fields(kernel, &json!({"count": 0, "failed": launch, "grid": totals["grid"], "block": totals["block"]}));

    let failed: Vec<_> = rows(&report["copies"])
        .iter()
        .map(|row| json!([row["direction"], row["count"], row["failed_bytes"]]))
        .collect();
    assert_eq!(failed, [json!(["HtoD", 0, 6 * 6000 + 8 * 300 * 7]), json!(["DtoH", 0, 7 * 7000])]);

    for space in ["device", "managed", "pinned"] {
        assert_fields(&report["memory"][space], &json!({"allocs": 0, "frees": 0, "peak_bytes": 0}));
    }
    assert_fields(report, &json!({"leaks": [], "quality": {"unknown_frees": 0}}));
}

#[test]
fn shared_runtimes() -> Result<()> {
    for cuda in Cuda::ALL {
        let program = workloads::failing_runtime_calls(Linkage::RealShared(cuda))?;
        assert_failures(&harness::attach(&program, &[])?, "runtime");
        assert_failures(&harness::run(&program, &["--sites", "symbol"])?, "runtime");
    }
    Ok(())
}

#[test]
fn static_runtimes() -> Result<()> {
    for cuda in [Cuda::V12, Cuda::V13] {
        let program = workloads::failing_runtime_calls(Linkage::RealStatic(cuda))?;
        assert_failures(&harness::attach(&program, &[])?, "runtime");
        assert_failures(&harness::run(&program, &[])?, "runtime");
    }
    Ok(())
}

#[test]
fn drivers_give_the_same_at_emulated_sites_as_at_their_symbols() -> Result<()> {
    for driver in Driver::ALL {
        let [emulated, at_symbols] = ["emulated", "symbol"].map(|sites| -> Result<u64> {
            let trace = harness::attach(&workloads::failing_driver_calls(driver)?, &["--sites", sites])?;
            assert_failures(&trace, "driver");
            Ok(number(&trace.report["processes"][0]["libraries"][0]["stepped"]))
        });
        match Arch::THIS {
            Arch::X86_64 => assert!(emulated? < at_symbols?, "both runs probed the same places"),
            // Its functions begin with `adrp`, which the kernel emulates.
            Arch::Aarch64 => assert_eq!([emulated?, at_symbols?], [0, 0]),
        }
    }
    Ok(())
}
