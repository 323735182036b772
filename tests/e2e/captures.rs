//! Captures keep opening: `tests/captures` has one of each format version and one from arm64, and none is ever made again.

use std::fs::File;
use std::path::Path;

use anyhow::Result;
use gputrace_testkit::{Cuda, Linkage, workloads};
use serde_json::json;

use crate::harness::{self, Report, assert_fields, frames, rows};

/// Each is of `run --host --scan --stacks all -- vector --leak`, on the stand-ins.
#[test]
fn a_capture_of_every_version_and_processor_opens_whole() -> Result<()> {
    let versions = (1..=gputrace::capture::VERSION).map(|version| version.to_string());
    for name in versions.chain(["3-aarch64".into()]) {
        let report =
            Report::of(&Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("captures/version-{name}.gtrace")))?;
        report.assert_complete();
        let device = json!({"allocs": 6, "frees": 5, "bytes_allocated": 1_200_000, "peak_bytes": 600_000});
        assert_fields(&report["memory"]["device"], &device);
        assert_eq!(report.copies(), [("DtoH", (2, 400_000)), ("HtoD", (4, 800_000))].into());
        let launches: Vec<_> = rows(&report["kernels"]).iter().map(|kernel| &kernel["count"]).collect();
        assert_eq!(launches, [2, 2]);
        let leak = &report.leaks()[0];
        assert_fields(leak, &json!({"space": "device", "bytes": 200_000, "released_by": "cudaDeviceReset"}));
        assert!(
            frames(leak).iter().any(|frame| frame["file"] == "/opt/job/vector.cu" && frame["line"] == 39),
            "{leak}"
        );
        assert!(report.leaks().iter().any(|leak| leak["space"] == "heap" && leak["class"] == "reachable"));
        assert_eq!(report["gpus"][0]["metrics"]["utilization_percent"]["max"], 73.0);
    }
    Ok(())
}

/// Real PyTorch kept a tensor of 2 MiB at line 5, ten times a second, until its stand-in device of 80 MiB was full.
#[test]
fn a_capture_with_tensors_opens_whole() -> Result<()> {
    let report = Report::of(&Path::new(env!("CARGO_MANIFEST_DIR")).join("captures/version-3-tensors.gtrace"))?;
    report.assert_complete();
    let (place, full) = (json!({"function": "<module>", "file": "/opt/job/train.py", "line": 5}), 80 << 20);
    let tensors = &report["tensors"];
    assert_fields(&tensors["allocators"][0], &json!({"allocs": 40, "allocated_bytes": full, "reserved_bytes": full}));
    assert_fields(&tensors["gpu_memory"][0], &json!({"nvml_bytes": full, "tensor_bytes": full}));
    assert_fields(&tensors["sites"][0], &json!({"place": place, "bytes": full, "blocks": 40, "trend": "growing"}));
    assert_fields(&report["out_of_memory"][0], &json!({"requested_bytes": 2 << 20, "cause": "leak", "culprit": place}));
    Ok(())
}

#[test]
fn a_finished_capture_without_its_last_byte_lacks_only_its_ending() -> Result<()> {
    let trace = harness::run(&workloads::vector(Linkage::Shared(Cuda::V13))?.arg("--leak"), &[])?;
    let file = File::options().write(true).open(&trace.capture)?;
    file.set_len(file.metadata()?.len() - 1)?;
    let cut = Report::of(&trace.capture)?;
    for member in ["calls", "leaks", "memory", "kernels", "copies", "events", "processes"] {
        assert_eq!(cut[member], trace.report[member], "{member}");
    }
    assert_eq!(cut.call("cudaMalloc")["count"], 6);
    assert!(cut["run"]["ending"].is_null() && cut["quality"]["complete"] == false && cut.notes("is cut short"));
    Ok(())
}
