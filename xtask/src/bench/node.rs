//! What `attach --all` itself takes, while idle and through many short processes. It runs in a PID namespace of its own.

use std::fs;
use std::process::Command;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use gputrace_testkit::namespace::{Namespace, child_of};
use gputrace_testkit::{Cuda, Program, hazards, standins, tool};

use super::results::Results;
use super::watchers::Watcher;
use super::{Bench, usage};

/// The most by which a figure may rise from the first half of the run to the second, and count as flat.
const FLAT: f64 = 1.1;

struct Node {
    pid: u32,
    url: String,
    _watcher: Watcher,
    namespace: Namespace,
}

impl Node {
    fn start(bench: &Bench) -> Result<Self> {
        let (namespace, folder) = (Namespace::new()?, bench.rig.scratch.path());
        let all = Program::new(&bench.rig.gputrace).args(["attach", "--all", "--listen=0", "--nvml-lib"]);
        let all =
            all.arg(standins(Cuda::V13)?.nvml).arg("-o").arg(folder.join("incidents")).env("STANDIN_DEVICES", "8");
        let _watcher = Watcher::start(&mut namespace.enter(&all)?.command(), folder.join("node"), "gputrace: tracing")?;
        let said = fs::read_to_string(folder.join("node"))?;
        let url =
            said.split_whitespace().find(|word| word.starts_with("http:")).context("it serves no metrics")?.into();
        Ok(Self { pid: child_of(_watcher.pid())?, url, _watcher, namespace })
    }

    fn page(&self) -> Result<String> {
        tool::run(Command::new("curl").args(["--silent", "--fail", "--noproxy", "*", &self.url]))
    }

    /// Its megabytes, descriptors and series.
    fn figures(&self) -> Result<[f64; 3]> {
        let descriptors = fs::read_dir(format!("/proc/{}/fd", self.pid))?.count();
        let series = self.page()?.lines().filter(|line| !line.starts_with('#')).count();
        Ok([usage::memory_bytes(self.pid)? as f64 / 1e6, descriptors as f64, series as f64])
    }
}

pub fn idle(bench: &Bench, results: &mut Results) -> Result<()> {
    const OTHERS: &str = "for each in $(seq 500); do sleep 1000 & done; echo ready; read line";
    const TIME: Duration = Duration::from_secs(10);
    let (_others, node) = {
        let node = Node::start(bench)?;
        (node.namespace.enter(&Program::new("sh").args(["-c", OTHERS]))?.spawn()?, node)
    };
    let _job = node.namespace.enter(&hazards::job()?)?.spawn()?;
    // New processes are looked at more often.
    thread::sleep(Duration::from_secs(bench.seconds.into()));
    let before = usage::cpu_ns(node.pid)?;
    thread::sleep(TIME);
    let percent = (usage::cpu_ns(node.pid)? - before) as f64 / TIME.as_nanos() as f64 * 100.0;
    let page = node.page()?;
    ensure!(page.contains("gputrace_gpu_power_watts{gpu=\"7\"") && page.contains("\ngputrace_jobs 1\n"), "{page}");
    let work = "`--all`, idle, with 8 devices, one job and 500 other processes";
    results.target(work, "under 1% of a core", format_args!("{percent:.2}%"), percent < 1.0);
    Ok(())
}

pub fn churn(bench: &Bench, results: &mut Results) -> Result<()> {
    const LANES: u64 = 50;
    /// Each lane is a loop in one shell, and all are one Slurm job. A process makes one step.
    const SCRIPT: &str = r#"for lane in $(seq $1); do
        for each in $(seq $2); do "$0" --ms 700 --pause-us 700000 > /dev/null; done &
    done; wait"#;
    let (node, job, each) = (Node::start(bench)?, hazards::job()?, (bench.scaled(20_000) / LANES).max(1));
    let lanes =
        Program { env: job.env, ..Program::new("sh") }.args(["-c", SCRIPT]).arg(job.path).env("SLURM_JOB_ID", "1");
    let mut lanes = node.namespace.enter(&lanes.args([LANES, each].map(|it| it.to_string())))?.command().spawn()?;
    let mut samples = Vec::new();
    while lanes.try_wait()?.is_none() {
        thread::sleep(Duration::from_millis(500));
        samples.extend(node.figures());
    }
    let most = |half: &[[f64; 3]]| [0, 1, 2].map(|at| half.iter().map(|sample| sample[at]).fold(0.0, f64::max));
    let (first, second) = samples.split_at(samples.len() / 2);
    let (first, second, page) = (most(first), most(second), node.page()?);
    let traced = page.lines().find_map(|line| line.strip_prefix("gputrace_processes ")).context("no count")?;
    results.target(
        &format!("`--all` through {} CUDA processes of 0.7 s", LANES * each),
        "memory, descriptors and series flat",
        format_args!("{traced} were traced; at most {first:.0?} in the first half, and {second:.0?} in the second"),
        first.iter().zip(second).all(|(first, second)| second <= FLAT * first),
    );
    Ok(())
}
