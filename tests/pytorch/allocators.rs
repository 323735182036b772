//! Each way in which PyTorch can get its memory, and the picture of a GPU's.

use anyhow::Result;
use gputrace_testkit::{Program, torch};
use serde_json::{Value, json};

use crate::harness::{self, Trace, assert_fields, number, rows};
use crate::support::{self, is_at, only_finding, tensors_at};

const SCRIPT: &str = "torch_allocators.py";
const SETTINGS: &str = "PYTORCH_CUDA_ALLOC_CONF";

#[track_caller]
fn assert_kept(Trace { report, totals, .. }: &Trace, backend: &str) {
    report.assert_complete();
    let (devices, allocators) = (rows(&totals["devices"]), rows(&report["tensors"]["allocators"]));
    assert_eq!(allocators.len(), devices.len(), "{allocators:?}");
    for (device, allocator) in devices.iter().zip(allocators) {
        let kept =
            json!({"space": "tensor", "pool": null, "bytes": device["kept_bytes"], "blocks": device["kept_blocks"]});
        assert_fields(tensors_at(report, SCRIPT, &totals["line"], number(&device["device"])), &kept);
        assert_eq!(allocator["backend"], backend);
        if backend == "native" {
            let expected = json!({"allocs": device["allocations"], "frees": device["frees"],
                "allocated_bytes": device["allocated_after"], "reserved_bytes": device["reserved_after"]});
            assert_fields(allocator, &expected);
        }
    }
}

fn assert_cached(program: Program) -> Result<Trace> {
    let trace = support::attach_with_nvml(program)?;
    assert_kept(&trace, "native");
    let (devices, pictures) = (rows(&trace.totals["devices"]), rows(&trace.report["tensors"]["gpu_memory"]));
    let sum = |rows: &[serde_json::Value], figure: &str| rows.iter().map(|row| number(&row[figure])).sum::<u64>();
    assert_eq!(sum(pictures, "nvml_bytes"), sum(devices, "reserved_after"));
    assert_eq!(["outside_bytes", "unexplained_bytes", "overcounted_bytes"].map(|part| sum(pictures, part)), [0; 3]);
    assert!(trace.report.leaks().iter().all(|leak| leak["pool"] == "PyTorch") && !trace.report.leaks().is_empty());
    Ok(trace)
}

#[test]
fn expandable_segments() -> Result<()> {
    let trace = assert_cached(torch::allocators()?.env(SETTINGS, "expandable_segments:True"))?;
    assert!(trace.report.leaks().iter().all(|leak| leak["allocator"] == "cuMemCreate"));
    Ok(())
}

#[test]
fn the_private_pool_of_a_graph() -> Result<()> {
    let trace = assert_cached(torch::allocators()?.arg("--graph"))?;
    assert!(
        number(&trace.totals["devices"][0]["private_pool_bytes"]) >= number(&trace.totals["devices"][0]["kept_bytes"])
    );
    Ok(())
}

#[test]
fn two_devices_have_a_picture_each() -> Result<()> {
    let trace = assert_cached(torch::allocators()?.env("STANDIN_DEVICES", "2"))?;
    let Trace { report, totals, .. } = &trace;
    for (device, figures) in rows(&totals["devices"]).iter().enumerate() {
        let expected = json!({"devices": [device], "gpus": [device], "nvml_bytes": figures["reserved_after"]});
        assert_fields(&report["tensors"]["gpu_memory"][device], &expected);
        let filtered = support::report(&trace, &["--format", "json", "--device", &device.to_string()])?.stdout;
        assert_fields(&serde_json::from_str::<Value>(&filtered)?["tensors"]["gpu_memory"][0], &expected);
    }
    Ok(())
}

#[test]
fn a_stripped_build() -> Result<()> {
    assert_cached(torch::stripped(torch::allocators()?)?).map(drop)
}

/// Without a cache, each block of device memory is a live tensor.
fn assert_uncached(program: Program, backend: &str, kind: &str) -> Result<()> {
    let trace = harness::attach(&program.args(["--steps", "40", "--pause", "0.1"]), &[])?;
    let Trace { report, totals, .. } = &trace;
    report.assert_complete();
    let kept = &totals["devices"][0];
    let [row] = rows(&report["tensors"]["sites"]) else { panic!("{}", report["tensors"]["sites"]) };
    assert!(is_at(&row["place"], SCRIPT, &totals["line"]));
    assert_fields(row, &json!({"space": "tensor", "pool": null, "bytes": kept["kept_bytes"]}));
    assert_fields(&report["tensors"]["allocators"][0], &json!({"backend": backend, "reserved_bytes": null}));
    assert_fields(&report.leaks()[0], &json!({"space": "device", "pool": null, "bytes": kept["kept_bytes"]}));
    let named = rows(&report["findings"]).iter().filter(|finding| finding["place"] == row["place"]);
    assert_eq!(named.map(|finding| &finding["kind"]).collect::<Vec<_>>(), [kind]);
    assert!(!report.notes("Pool growth"));
    let sizes = [-1, 0].map(|more| number(&kept["kept_bytes"]).saturating_add_signed(more).to_string());
    assert_eq!(
        sizes.map(|size| support::gate(&trace, &["--fail-on-leak", &size]).ok()),
        [Some(Some(3)), Some(Some(0))]
    );
    Ok(())
}

#[test]
fn no_caching_stripped_or_not() -> Result<()> {
    let program = torch::allocators()?.env("PYTORCH_NO_CUDA_MEMORY_CACHING", "1");
    assert_uncached(program.clone(), "uncached", "growing_leak")?;
    assert_uncached(torch::stripped(program)?, "uncached", "growing_leak")
}

#[test]
fn cuda_malloc_async() -> Result<()> {
    assert_uncached(torch::allocators()?.env(SETTINGS, "backend:cudaMallocAsync"), "cudaMallocAsync", "growing_tensors")
}

#[test]
fn without_caching_a_run_has_the_rows_from_before_the_shutdown() -> Result<()> {
    let program =
        torch::allocators()?.args(["--steps", "40", "--pause", "0.1"]).env("PYTORCH_NO_CUDA_MEMORY_CACHING", "1");
    let Trace { report, totals, .. } = harness::run(&program, &[])?;
    assert!(is_at(&only_finding(&report)["place"], SCRIPT, &totals["line"]));
    let kept = &totals["devices"][0]["kept_bytes"];
    assert_fields(&report.leaks()[0], &json!({"trend": "growing", "bytes": kept, "freed_in_shutdown_bytes": kept}));

    // Too few steps for a trend: the blocks are tensors of the program's last moment, and no leak.
    let brief = torch::allocators()?.args(["--steps", "3"]).env("PYTORCH_NO_CUDA_MEMORY_CACHING", "1");
    let Trace { report, totals, .. } = harness::run(&brief, &[])?;
    // One more step comes before `ready`.
    let kept = number(&totals["devices"][0]["kept_bytes"]) / 3 * 4;
    assert_eq!(tensors_at(&report, SCRIPT, &totals["line"], 0)["bytes"], kept);
    assert!(!report.leaks().iter().any(|leak| is_at(&leak["place"], SCRIPT, &totals["line"])));
    Ok(())
}

#[test]
fn the_picture_adds_up_to_nvmls_figure_and_a_region_has_its_tensors() -> Result<()> {
    let Trace { report, totals, output, .. } = support::attach_with_nvml(torch::script("torch_beside.py")?)?;
    let [allocated, reserved, tensor, outside, early] =
        ["allocated_after", "reserved_after", "tensor_bytes", "outside_bytes", "early_bytes"]
            .map(|it| number(&totals[it]));
    let expected = json!({"gpus": [0], "nvml_bytes": reserved + outside + early, "tensor_bytes": tensor,
        "tensor_before_attach_bytes": allocated - tensor, "cache_free_bytes": reserved - allocated,
        "outside_bytes": outside, "unexplained_bytes": early, "overcounted_bytes": 0});
    assert!(reserved > allocated && allocated > tensor);
    assert_fields(&report["tensors"]["gpu_memory"][0], &expected);
    assert!(output.stdout.contains("free in cache"), "{}", output.stdout);
    assert_fields(&report["regions"][0], &json!({"name": "keep", "tensors": {"allocs": 1, "live_bytes": tensor}}));
    Ok(())
}

#[test]
fn tensors_need_no_return_probe_and_can_have_native_frames() -> Result<()> {
    let trace = harness::attach(&torch::allocators()?, &["--entry-only", "--stacks", "all"])?;
    assert_kept(&trace, "native");
    let row = tensors_at(&trace.report, SCRIPT, &trace.totals["line"], 0);
    assert!(harness::functions(row).contains(&"Py_BytesMain"), "{:#?}", harness::functions(row));
    Ok(())
}

#[test]
fn lost_reports_leave_the_tensors_uncertain() -> Result<()> {
    let trace = harness::attach_frozen(&torch::allocators()?.args(["--steps", "2000"]), &["--buffer", "64KiB"])?;
    assert_eq!(trace.report["quality"]["complete"], false);
    let sites = rows(&trace.report["tensors"]["sites"]);
    assert!(!sites.is_empty() && sites.iter().all(|row| row["class"] == "uncertain"));
    assert_eq!(support::gate(&trace, &["--fail-on-growth", "100GiB"])?, Some(1));
    Ok(())
}
