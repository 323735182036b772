//! `gputrace selftest` on the stand-ins: it passes on honest ones, and fails on those that lie.

mod sources;

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use gputrace_testkit::{Cuda, Driver, Program, real_driver, standins, tool};
use serde_json::json;

use crate::harness::{self, NOBODY, Report, Selftest, text};

#[track_caller]
fn passes(subjects: &str, unchecked: &[&str]) -> Result<Selftest> {
    let selftest = Selftest::run(Selftest::of(subjects)?)?;
    selftest.assert_passed(subjects, unchecked);
    Ok(selftest)
}

fn lying(subjects: &str, name: &str, value: &str) -> Result<Selftest> {
    Selftest::run(Selftest::of(subjects)?.env(name, value))
}

/// The command with copies of itself and of the stand-ins in `dir`, where any user can reach them.
fn for_anybody(subjects: &str, dir: &Path) -> Result<Program> {
    let standins = standins(Cuda::V13)?;
    for library in [standins.driver, standins.runtime, standins.nvml] {
        harness::copy_into(&library, dir)?;
    }
    let path = harness::copy_into(&harness::binary(), dir)?;
    Ok(Program { path, ..Selftest::of(subjects)?.env("LD_LIBRARY_PATH", dir).env("PATH", "/usr/bin:/bin") })
}

#[test]
fn memory_passes_and_the_table_names_the_driver() -> Result<()> {
    let Selftest { output, .. } = passes("memory,pools,virtual-memory", &[])?;
    let driver = standins(Cuda::V13)?.driver.canonicalize()?;
    assert!(output.stdout.lines().next().is_some_and(|title| title.ends_with("on Stand-in GPU")), "{output:?}");
    assert!(output.stdout.contains(&driver.display().to_string()), "{output:?}");
    Ok(())
}

#[test]
fn launches_pass_but_for_what_needs_a_kernel_to_run() -> Result<()> {
    let unchecked = [
        "kernels: threads, as the device counted them",
        "graphs: threads, as the device counted them",
        "nvcc: registers, shared memory and occupancy, by the driver",
    ];
    assert_eq!(passes("kernels,graphs,nvcc", &unchecked)?.found("the handle"), "the CUkernel");
    Ok(())
}

#[test]
fn times_pass() -> Result<()> {
    passes("waits,hang,gpu-timing", &[]).map(drop)
}

#[test]
fn the_scan_and_the_runtime_pass() -> Result<()> {
    assert_eq!(passes("scan,runtime", &[])?.found("with the driver's heap as a root"), "reachable");
    Ok(())
}

#[test]
fn nvidias_python_bindings_pass() -> Result<()> {
    let (python, mut program) = (gputrace_testkit::python()?, Selftest::of("cuda-bindings")?);
    program.env.extend(python.env);
    Selftest::run(program.arg("--python").arg(python.path))?.assert_passed("cuda-bindings", &[]);
    Ok(())
}

#[test]
fn devices_pass_in_an_order_that_is_not_nvmls() -> Result<()> {
    let program = Selftest::of("nvml,devices")?.env("STANDIN_DEVICES", "3").env("CUDA_VISIBLE_DEVICES", "2,0");
    let selftest = Selftest::run(program)?;
    selftest.assert_passed("nvml,devices", &[]);
    assert_eq!(selftest.found("NVML's index of device 1"), &json!([0]));
    Ok(())
}

#[test]
fn a_driver_that_hides_a_function_from_probes_fails() -> Result<()> {
    let selftest = lying("driver,call-order,runtime", "STANDIN_LIE", "lookup")?;
    selftest.assert_failed(&[
        "driver: those that are no export",
        "call-order: those that cudaMalloc enters",
        "runtime: cuMemAlloc inside cudaMalloc",
        "runtime: bytes on device 0, by the driver's probes alone",
    ]);
    assert_eq!(selftest.found("no export"), &json!(["cuMemAlloc"]));
    Ok(())
}

#[test]
fn a_driver_that_takes_more_than_it_is_asked_for_fails() -> Result<()> {
    lying("nvml,memory,pools", "STANDIN_LIE", "size")?.assert_failed(&[
        "nvml: growth of the process's memory by an allocation",
        "memory: live device bytes, by the driver",
        "pools: live bytes, by the driver",
        "pools: their peak, by the driver",
    ]);
    Ok(())
}

#[test]
fn a_gpu_that_nvml_does_not_have_fails() -> Result<()> {
    let selftest = lying("nvml", "STANDIN_LIE", "uuid")?;
    selftest.assert_failed(&["nvml: it runs"]);
    assert!(text(selftest.found("it runs")).contains("NVML has none with that UUID"));
    Ok(())
}

#[test]
fn a_driver_whose_records_the_scan_cannot_tell_fails() -> Result<()> {
    lying("scan", "STANDIN_RECORDS", "2")?.assert_failed(&["scan: with --host, one that is lost"]);
    Ok(())
}

#[test]
fn wrong_times_on_the_gpu_fail() -> Result<()> {
    lying("gpu-timing", "STANDIN_BLOCK_NS", "1200")?.assert_failed(&[
        "gpu-timing: ns on the GPU of 5 kernels of 4ms",
        "gpu-timing: ns on the GPU of 3 kernels of 6ms",
    ]);
    Ok(())
}

#[test]
fn a_hang_fails_its_own_subject_alone() -> Result<()> {
    let program = Selftest::of("nvml,call-order")?.env("STANDIN_NVML_HANG", "init").args(["--timeout", "8s"]);
    let selftest = Selftest::run(program)?;
    selftest.assert_failed(&["nvml: it runs"]);
    assert!(text(selftest.found("it runs")).contains("still running at --timeout"));
    assert!(selftest.checks("passed").contains(&"call-order: those that cudaFree enters".into()));
    Ok(())
}

#[test]
fn without_bpf_it_checks_what_it_can_and_fails() -> Result<()> {
    let dir = harness::scratch()?;
    let program = for_anybody("driver,nvml,call-order,memory", dir.path())?;
    let selftest = Selftest::run_as(program, |command| command.uid(NOBODY).gid(NOBODY).current_dir(&dir))?;
    selftest.assert_failed(&["tracing: BPF programs load, and probes fire"]);
    assert!(selftest.output.stderr.contains("no privilege"), "{:?}", selftest.output);
    assert_eq!(selftest.checks("not_checked"), ["memory: all of it"]);
    assert_eq!(selftest.found("growth of the process's memory"), 64 << 20);
    assert_eq!(selftest.found("those that cudaFree enters"), &json!(["cuMemFree_v2"]));
    // This is the order in which CUDA 13.0 makes these calls on a GPU.
    assert_eq!(selftest.found("cudaSetDevice"), &json!(["cuInit", "cuCtxSetCurrent", "cuDevicePrimaryCtxRetain"]));
    assert!(harness::number(selftest.found("words in the main heap")) >= 1);
    Ok(())
}

#[test]
fn under_sudo_the_captures_that_it_keeps_are_the_users() -> Result<()> {
    let dir = harness::scratch()?;
    let kept = dir.path().join("100%p");
    let program = for_anybody("pools,waits", dir.path())?.arg("--keep").arg(&kept);
    let sudo = [("SUDO_UID", NOBODY.to_string()), ("SUDO_GID", NOBODY.to_string()), ("SUDO_USER", "nobody".into())];
    Selftest::run_as(program, |command| command.envs(sudo).current_dir(&dir))?.assert_passed("pools,waits", &[]);
    let capture = kept.join("selftest-pools.gtrace");
    assert_eq!(capture.metadata()?.uid(), NOBODY);
    assert_eq!(Report::of(&capture)?.call("cuMemAllocAsync")["count"], 4);
    Ok(())
}

#[test]
fn what_is_absent_is_not_passed() -> Result<()> {
    let dir = harness::scratch()?;
    tool::run(Command::new("python3").args(["-m", "venv", "--without-pip"]).arg(dir.path()))?;
    let subjects = ["nvml", "gpu-timing", "pytorch", "pytorch-expandable", "nccl", "triton", "jax", "cupy"];
    let mut program = Selftest::of(&subjects.join(","))?.arg("--python").arg(dir.path().join("bin/python"));
    for option in ["--nvml-lib", "--cupti-lib"] {
        program = program.arg(option).arg(dir.path().join("missing.so"));
    }
    let selftest = Selftest::run(program.env("PYTHONPATH", ""))?;
    assert_eq!(selftest.checks("not_checked"), subjects.map(|subject| format!("{subject}: all of it")));
    assert_eq!(selftest.checks("passed"), ["tracing: BPF programs load, and probes fire"]);
    assert_eq!(selftest.output.status.code(), Some(1));
    assert!(selftest.output.stderr.contains("nothing could be checked"), "{:?}", selftest.output);
    Ok(())
}

#[test]
fn without_a_gpu_it_says_so() -> Result<()> {
    let mut drivers = vec![standins(Cuda::V13)?.driver];
    for driver in Driver::ALL {
        drivers.push(real_driver(driver)?);
    }
    for driver in drivers {
        let mut command = harness::gputrace();
        command.env("LD_LIBRARY_PATH", driver.parent().context("no folder")?).env("CUDA_VISIBLE_DEVICES", "");
        let output = harness::output(command.arg("selftest"))?;
        assert_eq!((output.status.code(), &*output.stdout), (Some(1), ""), "{output:?}");
        assert!(output.stderr.contains("no GPU to check: cuInit gave error"), "{output:?}");
    }
    Ok(())
}

#[test]
fn bad_options_are_refused() -> Result<()> {
    for (option, value, status, words) in [
        ("--python", "/nonexistent", 1, "Give --python"),
        ("--python", "/bin/true", 1, "Give --python"),
        ("--keep", "/dev/null/captures", 1, "Give --keep"),
        ("--only", "everything", 2, "possible values"),
    ] {
        let output = harness::output(&mut Selftest::of("driver")?.args([option, value]).command())?;
        assert!(output.status.code() == Some(status) && output.stderr.contains(words), "{output:?}");
    }
    Ok(())
}
