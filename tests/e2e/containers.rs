//! Targets in other namespaces, with gputrace outside or inside, and files that have no name any more.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::process::Command;

use anyhow::Result;
use gputrace_testkit::{Cuda, Linkage, Program, standins, tool, workloads};
use serde_json::json;

use crate::harness::{self, Report, Trace, assert_fields, number, rows};

const CONTAINER: [&str; 7] = ["--pid", "--fork", "--mount-proc", "--kill-child", "--time", "--monotonic", "1000000"];

fn leaky_vector() -> Result<Program> {
    Ok(workloads::vector(Linkage::Shared(Cuda::V13))?.arg("--leak"))
}

#[track_caller]
fn assert_vectors_leak(report: &Report) {
    report.assert_complete();
    assert_fields(&report["memory"]["device"], &json!({"allocs": 6, "frees": 5}));
    assert_eq!(report.call("cudaMalloc")["count"], 6);
    assert_eq!(report.leak_through("main")["bytes"], 200_000);
}

#[test]
fn a_target_in_a_container_is_traced_from_outside_by_its_own_files() -> Result<()> {
    let (dir, vector) = (harness::scratch()?, leaky_vector()?);
    // Outside, the same path holds another program.
    fs::copy("/bin/sh", dir.path().join("vector"))?;
    let script = r#"mount -t tmpfs none "$0" && cp "$1" "$2"/* "$0" && LD_LIBRARY_PATH=$0 exec "$0/vector" --leak"#;
    let program = Program::new("unshare").args(CONTAINER).args(["--map-root-user", "sh", "-c", script]);
    let program = program.args([dir.path(), &vector.path, &standins(Cuda::V13)?.dir]);
    let report = harness::attach(&program, &[])?.report;
    assert_vectors_leak(&report);
    let inner = &rows(&report["processes"])[1];
    assert_fields(inner, &json!({"namespace_pid": 1, "pid": report.leaks()[0]["pid"], "host_pid": null}));
    Ok(())
}

fn run_inside(namespaces: &[&str], program: Program, dir: &std::path::Path) -> Result<harness::Output> {
    let mut command = Command::new("unshare");
    command.args(namespaces).arg(harness::binary()).args(["run", "-o"]).arg(dir.join("capture.gtrace"));
    harness::output(command.arg(program.path).args(program.args).envs(program.env))
}

#[test]
fn gputrace_inside_a_container_gives_the_same_result() -> Result<()> {
    let dir = harness::scratch()?;
    run_inside(&CONTAINER, leaky_vector()?, dir.path())?.success()?;
    let report = Report::of(&dir.path().join("capture.gtrace"))?;
    assert_vectors_leak(&report);
    let process = &report["processes"][0];
    assert!(number(&process["pid"]) < 20 && number(&process["host_pid"]) > 20, "{process}");
    // The kernel's clock and the namespace's are days apart.
    let dir = harness::scratch()?;
    run_inside(&CONTAINER, workloads::deep_stack()?, dir.path())?.success()?;
    let report = Report::of(&dir.path().join("capture.gtrace"))?;
    assert!(number(&report.leak_through("allocate_block")["age_ns"]) < number(&report["run"]["elapsed_ns"]));
    Ok(())
}

#[test]
fn a_container_that_cannot_be_traced_from_inside_is_refused_with_the_reason() -> Result<()> {
    for (namespaces, reason) in
        [(&["--pid", "--fork"][..], "another PID namespace"), (&["--map-root-user"], "container")]
    {
        let dir = harness::scratch()?;
        let output = run_inside(namespaces, leaky_vector()?, dir.path())?;
        assert!(output.status.code() == Some(125) && output.stderr.contains(reason), "{output:?}");
        assert_eq!((output.stdout.as_str(), fs::read_dir(dir.path())?.count()), ("", 0));
    }
    Ok(())
}

#[test]
fn the_heir_of_a_pid_is_not_taken_for_the_target() -> Result<()> {
    let (dir, vector) = (harness::scratch()?, leaky_vector()?);
    let script = r#"
        sleep 200 & target=$!; sleep 200 & other=$!
        "$0" attach --pid $target --pid $other -o capture.gtrace 2> log & tracer=$!
        until grep -q tracing log; do kill -0 $tracer || exit 1; sleep 0.05; done
        kill -STOP $tracer; kill $target; wait $target
        echo $((target - 1)) > /proc/sys/kernel/ns_last_pid
        "$1" & heir=$!; wait $heir
        kill -CONT $tracer; kill $other; wait $tracer && test $heir = $target"#;
    let mut command = Command::new("unshare");
    command.args(CONTAINER).args(["sh", "-c", script]).args([harness::binary(), vector.path]);
    harness::output(command.envs(vector.env).current_dir(dir.path()))?.success()?;
    let report = Report::of(&dir.path().join("capture.gtrace"))?;
    assert!(report.counts().is_empty() && report["children"]["count"] == 0, "{:?}", report.counts());
    Ok(())
}

#[test]
fn files_that_were_deleted_or_replaced_keep_their_probes_and_names() -> Result<()> {
    let (dir, vector) = (harness::scratch()?, leaky_vector()?);
    let runtime = harness::copy_into(&standins(Cuda::V13)?.runtime, dir.path())?;
    let path = harness::copy_into(&vector.path, dir.path())?;
    let workload = Program { path: path.clone(), ..vector }.library_dir(dir.path()).spawn()?;
    fs::remove_file(path)?;
    fs::rename(harness::copy_into(&standins(Cuda::V12)?.runtime, dir.path())?, &runtime)?;
    let report = harness::attach_to(workload, &[])?.report;
    assert_vectors_leak(&report);
    assert!(
        rows(&report["processes"][0]["libraries"])
            .iter()
            .any(|library| library["path"] == runtime.to_str().unwrap_or(""))
    );
    Ok(())
}

#[test]
fn a_runtime_that_was_loaded_from_a_memfd_is_probed() -> Result<()> {
    let mut file = File::from(rustix::fs::memfd_create("runtime", rustix::fs::MemfdFlags::CLOEXEC)?);
    file.write_all(&fs::read(standins(Cuda::V13)?.runtime)?)?;
    let path = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
    let mut workload = workloads::late_load()?.args([&path, "--pause"]).spawn()?;
    workload.go()?;
    let maps = format!("/proc/{}/maps", workload.pid());
    harness::wait_until("the load", || Ok(fs::read_to_string(&maps)?.contains("memfd:runtime")))?;
    let Trace { report, totals, .. } = harness::attach_to(workload, &[])?;
    assert_eq!(report.tally(), json!({"cudaMalloc": {"count": totals["calls"], "bytes": totals["bytes"]}}));
    Ok(())
}

#[test]
fn a_python_program_that_loads_its_environments_runtime_is_complete() -> Result<()> {
    let (dir, standins) = (harness::scratch()?, standins(Cuda::V13)?);
    tool::run(Command::new(gputrace_testkit::python()?.path).args(["-m", "venv", "--without-pip"]).arg(dir.path()))?;
    let python = dir.path().join("bin/python");
    let site = tool::run(Command::new(&python).args(["-c", "import sysconfig; print(sysconfig.get_path('purelib'))"]))?;
    let program = Program::new(python).arg(workloads::source("python_environment.py")).library_dir(&standins.dir);
    // The second is where CuPy 13 has a runtime linked in.
    for file in ["nvidia/cu13/lib/libcudart.so.13", "cupy_backends/cuda/api/runtime.cpython-311-x86_64-linux-gnu.so"] {
        let path = std::path::Path::new(site.trim()).join(file);
        fs::create_dir_all(path.with_file_name(""))?;
        fs::copy(&standins.runtime, path)?;
        let Trace { report, totals, .. } = harness::run(&program.clone().arg(file), &[])?;
        report.assert_complete();
        assert_eq!(report.call("cudaMalloc")["count"], totals["allocations"]);
    }
    Ok(())
}
