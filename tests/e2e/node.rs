//! `attach --all`. Each tracer has a PID namespace of its own, so that it finds only what its test has started.

use std::fs;
use std::os::unix::process::ExitStatusExt;

use anyhow::Result;
use gputrace_testkit::namespace::{Namespace, child_of};
use gputrace_testkit::remains::breakpoints;
use gputrace_testkit::{Cuda, Program, hazards, standins};
use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{self, Node, Prometheus, functions, number, rows, text};

fn brief() -> Result<Program> {
    Ok(hazards::job()?.args(["--ms", "200", "--pause-us", "500"]))
}

#[test]
fn prometheus_gathers_the_jobs_of_two_nodes_and_counters_outlast_them() -> Result<()> {
    let ([one, other], nvml) = ([Namespace::new()?, Namespace::new()?], standins(Cuda::V13)?.nvml);
    let mut early = one.enter(&brief()?.env("SLURM_JOB_ID", "7").env("SLURM_PROCID", "0"))?.spawn()?;
    let exact = Node::start(&one, &["--exact", "--nvml-lib", &nvml.to_string_lossy()])?;
    let sampled = Node::start(&other, &[])?;
    let server = Prometheus::start(&[&exact.url, &sampled.url], "node-alerts.yml")?;
    exact.wait_metric("job_processes{slurm_job=\"7\",rank=\"0\"}", 1)?;
    let mut late = exact.admit(&one, brief()?, 7, 1)?;
    let mut apart = sampled.admit(&other, brief()?.args(["--then", "run-out"]), 8, 0)?;

    let mut blocks = Vec::new();
    for (rank, workload) in [&mut early, &mut late].into_iter().enumerate() {
        harness::work(workload)?;
        let totals: Value = workload.totals()?;
        let calls = ["fills", "copies", "blocks"].iter().map(|name| number(&totals[name])).sum();
        exact.wait_metric(&format!("job_calls_total{{slurm_job=\"7\",rank=\"{rank}\"}}"), calls)?;
        blocks.push(number(&totals["blocks"]));
    }
    let page = exact.page()?;
    harness::lint(&page)?;
    assert!(early.finish()?.success() && late.finish()?.success());
    harness::wait_until("both scrapes", || Ok(server.ask("count(gputrace_jobs)").is_ok_and(|count| count == "2")))?;
    harness::work(&mut apart)?;
    let kept = (4096 * number(&apart.totals::<Value>()?["blocks"])).to_string();
    for (query, expected) in [
        ("gputrace_job_device_live_bytes{slurm_job='8'}", &*kept),
        ("sum(gputrace_sampled)", "1"),
        ("gputrace_gpu_utilization_ratio", "0.73"),
        ("ALERTS{alertname='GpuJobHadAnIncident',cause='out_of_memory',alertstate='firing'}", "1"),
    ] {
        harness::wait_until(query, || Ok(server.ask(query)? == expected))?;
    }
    server.check("node-grafana.json", "node-alerts.yml", &page)?;

    exact.wait_metric("jobs", 0)?;
    assert!(!exact.page()?.contains("slurm_job="));
    exact.wait_metric("calls_total{function=\"cudaMalloc\",layer=\"runtime\"}", blocks.iter().sum())?;
    assert_eq!(exact.captures()?.len(), 0);
    assert!(breakpoints(child_of(apart.pid())?, "libcudart")? > 0);
    sampled.stop()?;
    assert_eq!(breakpoints(child_of(apart.pid())?, "libcudart")?, 0);
    assert!(apart.finish()?.success());
    Ok(())
}

#[test]
fn a_job_that_runs_out_of_memory_hangs_or_is_killed_leaves_a_capture_and_a_healthy_one_none() -> Result<()> {
    let namespace = Namespace::new()?;
    let node = Node::start(&namespace, &["--hang-after=2s"])?;
    let admit =
        |program: Program, job, rank| node.admit(&namespace, program.env("STANDIN_SYNC_US", "600000000"), job, rank);
    // One of its threads begins to wait before any other job does, while the other thread goes on working.
    let mut waiting = admit(hazards::job()?.args(["--ms", "600000", "--pause-us", "2000", "--waiter"]), 5, 0)?;
    waiting.go()?;
    let mut jobs = Vec::new();
    for (job, rank, fate) in [(1, 0, "run-out,block"), (2, 0, "stop"), (3, 0, "die"), (3, 1, "idle"), (4, 0, "idle")] {
        jobs.push(admit(brief()?.args(["--then", fate]), job, rank)?);
    }
    jobs.iter_mut().try_for_each(|job| job.go())?;

    let report = node.incident("out_of_memory")?;
    assert!(functions(report.findings("out_of_memory")[0]).contains(&"meet_fate"));
    assert_eq!(report["run"]["label"], "slurm_job 1");
    assert!(functions(&report["threads"][0]).contains(&"main"), "{}", report["threads"]);
    assert!(!report.leaks_through("keep_block").is_empty());

    let report = node.incident("killed")?;
    assert!(text(&report["run"]["ending"]).ends_with("was killed by signal 9"), "{}", report["run"]);
    assert_eq!((rows(&report["processes"]).len(), &report["threads"][0]["rank"]), (2, &1.into()));

    let report = node.incident("hang")?;
    assert_eq!(report["in_flight"][0]["name"], "cudaDeviceSynchronize", "{}", report["in_flight"]);
    assert!(functions(&report["threads"][0]).contains(&"meet_fate"), "{}", report["threads"]);
    assert_eq!(report["run"]["label"], "slurm_job 1");
    assert_eq!(jobs[1].finish()?.signal(), Some(Signal::TERM.as_raw()));
    assert_eq!(node.captures()?.len(), 3);
    Ok(())
}

#[test]
fn the_oldest_captures_make_room_and_no_other_file_does() -> Result<()> {
    const QUOTA: u64 = 1 << 20;
    let namespace = Namespace::new()?;
    let node = Node::start(&namespace, &[&format!("--quota={QUOTA}")])?;
    let [oldest, older, other] =
        ["incident-0.gtrace", "incident-1.gtrace", "mine.gtrace"].map(|name| node.dir.path().join(name));
    for (path, age) in [(&oldest, 1), (&older, 2), (&other, 0)] {
        let file = fs::File::create(path)?;
        file.set_len(QUOTA / 2)?;
        file.set_modified(std::time::UNIX_EPOCH + std::time::Duration::from_secs(age))?;
    }
    let _job = node.admit(&namespace, brief()?, 1, 0)?;
    node.signal(Signal::USR1)?;
    assert_eq!(rows(&node.incident("requested")?["threads"]).len(), 1);
    assert_eq!([oldest.exists(), older.exists(), other.exists()], [false, true, true]);
    Ok(())
}

#[test]
fn a_process_that_must_have_no_return_probes_gets_none_at_all() -> Result<()> {
    let namespace = Namespace::new()?;
    let node = Node::start(&namespace, &["--exact"])?;
    let mut neighbour = node.admit(&namespace, brief()?, 1, 0)?;
    let mut switching = node.admit(&namespace, hazards::coroutines()?, 2, 0)?;
    node.wait_metric("job_missed_calls{slurm_job=\"2\"}", 1)?;
    assert_eq!(breakpoints(child_of(switching.pid())?, "libcuda")?, 0);
    for workload in [&mut switching, &mut neighbour] {
        harness::work(workload)?;
        assert!(workload.finish()?.success());
    }
    node.wait_metric("job_missed_calls{slurm_job=\"1\"}", 0)
}

#[test]
fn options_that_make_no_sense_for_a_node_are_refused() -> Result<()> {
    let namespace = Namespace::new()?;
    for (flags, status, words) in [
        (&["--all", "--pid=1"][..], 2, "cannot be used with"),
        (&["--quota=1GiB", "--pid=1"], 2, "cannot be used with"),
        (&["--exact"], 2, "--all"),
        (&["--all", "-o", "/dev/null/captures"], 1, "-o names a folder"),
    ] {
        let program = Program::new(harness::binary()).arg("attach").args(flags);
        let output = harness::output(&mut namespace.enter(&program)?.command())?;
        assert!(output.status.code() == Some(status) && output.stderr.contains(words), "{output:?}");
    }
    Ok(())
}
