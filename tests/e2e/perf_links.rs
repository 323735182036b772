//! The end of a trace on perf links, which the kernel is slow to close.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};

use anyhow::{Context, Result};
use gputrace_testkit::remains::{BpfObject, breakpoints, holder_of, is_probed};
use gputrace_testkit::{Cuda, Workload, hazards, standins};
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};

use crate::harness::{self, Report, Tracer, number, send};

/// One layer has enough links to take many seconds, and both would only make the tests longer.
const FLAGS: [&str; 2] = ["--links=perf", "--layers=runtime"];
/// The functions that the workload keeps calling.
const BUSY: [&str; 3] = ["cudaMalloc", "cudaFree", "cudaMemcpy"];

fn busy_workload() -> Result<Workload> {
    let mut workload = hazards::busy()?.args(["--pause-us", "2000"]).spawn()?;
    workload.go()?;
    Ok(workload)
}

/// Attaches with both outputs in one pipe, and returns once calls are in the capture.
fn attach(pid: u32, capture: &Path) -> Result<(Child, impl Read + use<>)> {
    let (output, input) = std::io::pipe()?;
    let mut command = harness::gputrace();
    command.args(["attach", &format!("--pid={pid}"), "-o"]).arg(capture).args(FLAGS);
    // There are more links than this limit, which gputrace raises only after it has started the holder.
    let limit = Rlimit { current: Some(32), ..getrlimit(Resource::Nofile) };
    // SAFETY: the closure makes one system call.
    unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Nofile, limit)?)) };
    let child = command.stdin(Stdio::null()).stdout(input.try_clone()?).stderr(input).spawn()?;
    drop(command);
    let mut output = BufReader::new(output);
    (&mut output).lines().map_while(Result::ok).find(|it| it.starts_with("gputrace: tracing")).context("no start")?;
    harness::wait_until("calls", || Ok(Report::of(capture).is_ok_and(|it| it.counts().contains_key("cudaFree"))))?;
    Ok((child, output))
}

/// Ends a tracer, and returns what it printed once its pipe is closed.
fn end((mut child, mut output): (Child, impl Read), signal: Signal) -> Result<String> {
    send(child.id(), signal)?;
    let mut printed = String::new();
    output.read_to_string(&mut printed)?;
    assert_eq!(child.wait()?.success(), signal != Signal::KILL, "{printed}");
    Ok(printed)
}

fn runtime() -> Result<PathBuf> {
    Ok(standins(Cuda::V13)?.runtime)
}

#[test]
fn gputrace_exits_first_then_busy_functions_are_freed_and_in_the_end_nothing_remains() -> Result<()> {
    let (mut workload, runtime) = (busy_workload()?, runtime()?);
    for signal in [Signal::INT, Signal::KILL] {
        let (dir, pid) = (harness::scratch()?, workload.pid());
        let capture = dir.path().join("capture");
        let tracer = attach(pid, &capture)?;
        let (objects, all) = (BpfObject::held_by(tracer.0.id()), breakpoints(pid, "")?);
        assert!(all > 50 && !objects.is_empty() && is_probed(pid, &runtime, BUSY[0])?, "{all}");

        let printed = end(tracer, signal)?;
        assert_eq!(printed.contains("goes on in the background"), signal == Signal::INT, "{printed}");
        for function in BUSY {
            harness::wait_until(function, || Ok(!is_probed(pid, &runtime, function)?))?;
        }
        let left = breakpoints(pid, "")?;
        assert!(left > all / 2 && holder_of(&capture).is_some(), "{left} of {all}");

        harness::wait_until("half of the breakpoints to go", || Ok(breakpoints(pid, "")? < all / 2))?;
        harness::wait_until("the holder to end", || Ok(holder_of(&capture).is_none()))?;
        assert_eq!(breakpoints(pid, "")?, 0);
        objects.into_iter().try_for_each(|it| harness::wait_until(&format!("{it:?} to go"), || Ok(!it.exists()?)))?;
    }
    harness::work(&mut workload)?;
    assert!(workload.finish()?.success());
    Ok(())
}

#[test]
fn a_second_gputrace_starts_before_the_first_ones_probes_are_gone_and_is_exact() -> Result<()> {
    let (dir, first) = (harness::scratch()?, busy_workload()?);
    let (capture, mut second) = (dir.path().join("capture"), hazards::busy()?.args(["--rounds", "200"]).spawn()?);
    end(attach(first.pid(), &capture)?, Signal::INT)?;
    let before = breakpoints(first.pid(), "")?;

    let tracer = Tracer::attach(&[second.pid()], &FLAGS)?;
    let left = breakpoints(first.pid(), "")?;
    assert!(left > before / 2, "{left} of {before}");
    harness::work(&mut second)?;
    let rounds = number(&second.totals::<serde_json::Value>()?["rounds"]);
    let report = tracer.stop()?.report;
    assert_eq!([&report.call("cudaFree")["count"], &report["memory"]["device"]["frees"]], [rounds; 2]);
    harness::wait_until("the first holder to end", || Ok(holder_of(&capture).is_none()))
}
