//! The end of a trace on perf links, which the kernel is slow to close.

use std::io::{BufRead, BufReader, PipeReader, Read};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};

use anyhow::{Context, Result};
use gputrace_testkit::namespace::{Namespace, child_of};
use gputrace_testkit::remains::{BpfObject, breakpoints, holder_of, is_probed};
use gputrace_testkit::{Cuda, Workload, hazards, standins, workloads};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};

use crate::harness::{self, Node, Report, Tracer, send};

/// One layer has enough links to take many seconds, and more would only make the tests longer.
const FLAGS: [&str; 3] = ["--links=perf", "--layers=runtime", "--entry-only"];
/// The functions that the workload keeps calling.
const BUSY: [&str; 3] = ["cudaMalloc", "cudaFree", "cudaMemcpy"];

fn busy_workload() -> Result<Workload> {
    let mut workload = hazards::busy()?.args(["--pause-us", "2000"]).spawn()?;
    workload.go()?;
    Ok(workload)
}

/// Attaches with both outputs in one pipe, and returns once calls are in the capture.
fn attach(pid: u32, capture: &Path, flags: &[&str]) -> Result<(Child, BufReader<PipeReader>)> {
    let (output, input) = std::io::pipe()?;
    let mut command = harness::gputrace();
    command.args(["attach", &format!("--pid={pid}"), "-o"]).arg(capture).args(flags);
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

/// Ends a tracer while its holder is stopped, so that it cannot have waited for the links, however quick the kernel is. It
/// may close the first few itself on its way out.
fn end_without(holder: u32, end: impl FnOnce() -> Result<()>, target: u32) -> Result<()> {
    let all = breakpoints(target, "")?;
    send(holder, Signal::STOP)?;
    let left = end().and_then(|()| breakpoints(target, ""));
    send(holder, Signal::CONT)?;
    let left = left?;
    assert!(left > all * 3 / 4, "{left} of {all}");
    Ok(())
}

fn end(child: &mut Child, signal: Signal) -> Result<()> {
    send(child.id(), signal)?;
    let status = harness::wait_for("gputrace to exit", || Ok(child.try_wait()?))?;
    anyhow::ensure!(status.success() == (signal != Signal::KILL), "gputrace ended with {status}");
    Ok(())
}

fn has_writer(pipe: &PipeReader) -> Result<bool> {
    let mut polled = [PollFd::new(pipe, PollFlags::HUP)];
    Ok(poll(&mut polled, Some(&Default::default()))? == 0)
}

fn runtime() -> Result<PathBuf> {
    Ok(standins(Cuda::V13)?.runtime)
}

#[test]
fn gputrace_exits_first_then_busy_functions_are_freed_and_in_the_end_nothing_remains() -> Result<()> {
    let (mut workload, runtime) = (busy_workload()?, runtime()?);
    for (signal, flags) in [(Signal::INT, &FLAGS[..]), (Signal::KILL, &FLAGS[..2])] {
        let (dir, pid) = (harness::scratch()?, workload.pid());
        let capture = dir.path().join("capture");
        let (mut tracer, mut output) = attach(pid, &capture, flags)?;
        let (objects, all) = (BpfObject::held_by(tracer.id()), breakpoints(pid, "")?);
        assert!(all > 50 && !objects.is_empty() && is_probed(pid, &runtime, BUSY[0])?, "{all}");

        end_without(holder_of(&capture).context("no holder")?, || end(&mut tracer, signal), pid)?;
        harness::wait_until("the pipe to close and the busy functions to be freed", || {
            let (left, mut is_waiting) = (breakpoints(pid, "")?, has_writer(output.get_ref())?);
            for function in BUSY {
                is_waiting |= is_probed(pid, &runtime, function)?;
            }
            assert!(!is_waiting || left > all / 2, "{left} of {all}");
            Ok(!is_waiting)
        })?;
        let mut printed = String::new();
        output.read_to_string(&mut printed)?;
        assert_eq!(printed.contains("goes on in the background"), signal == Signal::INT, "{printed}");

        harness::wait_for_holder(&capture)?;
        assert_eq!(breakpoints(pid, "")?, 0);
        objects.into_iter().try_for_each(|it| harness::wait_until(&format!("{it:?} to go"), || Ok(!it.exists()?)))?;
    }
    harness::work(&mut workload)?;
    assert!(workload.finish()?.success());
    Ok(())
}

/// It needs a kernel that is slow to close, which one with a single processor is not.
#[test]
fn a_second_gputrace_need_not_wait_for_the_first_ones_probes_to_go_and_vouches_for_no_child_meanwhile() -> Result<()> {
    let (dir, first) = (harness::scratch()?, busy_workload()?);
    let [capture, gate] = ["capture", "gate"].map(|name| dir.path().join(name));
    let mut second = workloads::workers()?.args(["--fork", "1", "--until"]).arg(&gate).spawn()?;
    let (mut tracer, _output) = attach(first.pid(), &capture, &FLAGS)?;
    end(&mut tracer, Signal::INT)?;
    let before = breakpoints(first.pid(), "")?;

    let tracer = Tracer::attach(&[second.pid()], &FLAGS)?;
    second.go()?;
    tracer.wait_saved("the worker to be probed", |report| report["children"]["probed"] == 1)?;
    let left = breakpoints(first.pid(), "")?;
    assert!(left > before / 4, "{left} of {before}");
    std::fs::write(gate, "")?;
    second.wait_done()?;
    let report = tracer.stop()?.report;
    assert_eq!(report.call("cudaMalloc")["count"], 1);
    assert!(report.notes("may have been missed in children"), "{}", report["quality"]);
    harness::wait_for_holder(&capture)
}

#[test]
fn attach_all_exits_first_too() -> Result<()> {
    let namespace = Namespace::new()?;
    let node = Node::start(&namespace, &[&FLAGS[..2], &["--exact"]].concat())?;
    let workload = node.admit(&namespace, hazards::busy()?, 1, 0)?;
    let pid = child_of(workload.pid())?;
    let mut left = breakpoints(pid, "")?;
    assert!(left > 50, "{left}");
    end_without(holder_of(node.dir.path()).context("no holder")?, || node.stop().map(drop), pid)?;
    while left != 0 {
        left = harness::wait_for("a breakpoint to go", || Ok(Some(breakpoints(pid, "")?).filter(|now| *now < left)))?;
    }
    Ok(())
}
