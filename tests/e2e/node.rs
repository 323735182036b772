//! `attach --all`. Each tracer has a PID namespace of its own, so that it finds only what its test has started.

use std::fs;
use std::io::Write;
use std::os::unix::process::ExitStatusExt;

use anyhow::Result;
use gputrace_testkit::namespace::{Namespace, child_of};
use gputrace_testkit::remains::breakpoints;
use gputrace_testkit::{Cuda, Program, Workload, hazards, standins};
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, prlimit};
use serde_json::Value;
use tempfile::TempDir;

use crate::harness::{self, Node, Prometheus, functions, number, rows, text};

fn brief() -> Result<Program> {
    Ok(hazards::job()?.args(["--ms", "200", "--pause-us", "500"]))
}

fn calls(totals: &Value) -> u64 {
    ["fills", "copies", "blocks"].iter().map(|name| number(&totals[name])).sum()
}

/// A shell script that starts brief jobs, as `"$@"`. Each reads one of the pipes `$0/0`, `$0/1` and `$0/2`.
struct Launcher {
    shell: Workload,
    pipes: Vec<fs::File>,
    _dir: TempDir,
}

impl Launcher {
    fn start(namespace: &Namespace, shell: Program, script: &str) -> Result<Self> {
        let (dir, job, mut pipes) = (harness::scratch()?, brief()?, Vec::new());
        for path in ["0", "1", "2"].map(|name| dir.path().join(name)) {
            rustix::fs::mkfifoat(rustix::fs::CWD, &path, rustix::fs::Mode::RWXU)?;
            pipes.push(fs::File::options().read(true).write(true).open(path)?);
        }
        let mut shell = shell.args(["-c", script]).arg(dir.path()).arg(job.path).args(job.args);
        shell.env.extend(job.env);
        Ok(Self { shell: namespace.enter(&shell)?.spawn()?, pipes, _dir: dir })
    }

    /// Has the job at a pipe do its work, and returns how many calls it made.
    fn work(&mut self, pipe: usize) -> Result<u64> {
        writeln!(self.pipes[pipe])?;
        self.shell.wait_done()?;
        Ok(calls(&self.shell.totals()?))
    }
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
        exact.wait_metric(&format!("job_calls_total{{slurm_job=\"7\",rank=\"{rank}\"}}"), calls(&totals))?;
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
fn a_child_that_loads_cuda_before_its_parent_is_traced_once() -> Result<()> {
    let namespace = Namespace::new()?;
    let node = Node::start(&namespace, &["--exact"])?;
    let mut launcher = Launcher::start(&namespace, Program::new("sh"), r#""$@" < "$0/0" & read line; exec "$@""#)?;
    harness::wait_until("the child", || Ok(node.values("job_processes")? == [1]))?;
    launcher.shell.go()?;
    harness::wait_until("the parent", || Ok(node.values("job_processes")?.len() == 2))?;
    assert_eq!(node.values("job_processes")?, [1, 1]);
    let calls = launcher.work(0)?;
    harness::wait_until("the calls", || Ok(node.values("job_calls_total")? == [0, calls]))
}

#[test]
fn the_slurm_jobs_of_a_daemon_that_has_loaded_the_driver_are_jobs_of_their_own() -> Result<()> {
    // Job 0 is there before the tracer. Job 1 is at first a traced fork of the daemon, and job 2 execs at once.
    const SCRIPT: &str = r#"SLURM_JOB_ID=0 "$@" < "$0/0" &
        (read line; SLURM_JOB_ID=1 exec "$@") < "$0/1" &
        read line; SLURM_JOB_ID=2 "$@" < "$0/2" & wait"#;
    let (namespace, daemon) = (Namespace::new()?, Program::new("sh").env("LD_PRELOAD", standins(Cuda::V13)?.driver));
    let mut launcher = Launcher::start(&namespace, daemon, SCRIPT)?;
    let node = Node::start(&namespace, &["--exact"])?;
    harness::wait_until("the daemon, its fork and job 0", || Ok(node.values("job_processes")? == [1, 2]))?;
    writeln!(launcher.pipes[1])?;
    launcher.shell.go()?;
    harness::wait_until("four jobs", || Ok(node.values("job_processes")? == [1; 4]))?;
    let calls = (0..3).map(|job| launcher.work(job)).collect::<Result<Vec<_>>>()?;
    for (job, calls) in calls.into_iter().enumerate() {
        node.wait_metric(&format!("job_calls_total{{slurm_job=\"{job}\"}}"), calls)?;
    }
    assert_eq!(node.values("job_calls_total")?[0], 0, "the daemon makes no call");
    Ok(())
}

#[test]
fn a_process_that_cannot_be_traced_is_counted_and_tried_again() -> Result<()> {
    let (namespace, dir) = (Namespace::new()?, harness::scratch()?);
    let node = Node::start(&namespace, &["--exact"])?;
    // These descriptors are enough to find a process and to serve metrics, but not to load a job's programs.
    let scarce = fs::read_dir(format!("/proc/{}/fd", node.pid()?))?.count() as u64 + 12;
    let (tracer, limit) = (Pid::from_raw(node.pid()? as i32), getrlimit(Resource::Nofile));
    let ample = prlimit(tracer, Resource::Nofile, Rlimit { current: Some(scarce), ..limit })?;
    let mut job = namespace.enter(&brief()?.env("SLURM_JOB_ID", "1"))?.spawn()?;
    node.wait_metric("processes_left_out", 1)?;
    prlimit(tracer, Resource::Nofile, ample)?;
    node.wait_metric("job_processes{slurm_job=\"1\"}", 1)?;
    node.wait_metric("processes_left_out", 0)?;

    // Its name has a 32-bit program taken for a user of CUDA. The job's programs are loaded, but it cannot be attached.
    let foreign = dir.path().join("libcuda.so.1");
    fs::copy(hazards::of_32_bits()?.path, &foreign)?;
    let mut foreign = namespace.enter(&Program::new(foreign).env("SLURM_JOB_ID", "1"))?.spawn()?;
    harness::work(&mut job)?;
    node.wait_metric("job_calls_total{slurm_job=\"1\"}", calls(&job.totals()?))?;
    node.wait_metric("processes_left_out", 1)?;
    assert!(foreign.finish()?.success());
    node.wait_metric("processes_left_out", 0)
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
        (&["--all", "--exact", "-o", "/dev/null/captures"], 1, "-o names a folder"),
    ] {
        let program = Program::new(harness::binary()).arg("attach").args(flags);
        let output = harness::output(&mut namespace.enter(&program)?.command())?;
        assert!(output.status.code() == Some(status) && output.stderr.contains(words), "{output:?}");
    }
    Ok(())
}
