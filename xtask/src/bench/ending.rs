//! How soon a trace of PyTorch ends on perf links, for the user and for the target.

use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use gputrace_testkit::remains::{breakpoints, holder_of, is_probed};
use gputrace_testkit::{Workload, tool, torch};
use serde_json::Value;

use super::results::Results;
use super::watchers::Watcher;
use super::{Bench, calls_of};

const RANKS: usize = 3;
const TRACED_FOR: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(100);
const TIMEOUT: Duration = Duration::from_secs(1200);

/// The kernel takes minutes over each case, so there is one round.
pub fn on_perf_links(bench: &Bench, results: &mut Results) -> Result<()> {
    for ranks in [1, RANKS] {
        let start =
            |rank: usize| torch::gpt2()?.args(["--forever", "--pause=0.2"]).env("RANK", rank.to_string()).spawn();
        let mut job = (0..ranks).map(start).collect::<Result<Vec<_>>>()?;
        let capture = bench.rig.scratch.path().join(format!("ending-{ranks}.gtrace"));
        let mut command = Command::new(&bench.rig.gputrace);
        command.args(["attach", "--links=perf", "-o"]).arg(&capture);
        command.args(job.iter().map(|rank| format!("--pid={}", rank.pid())));
        let tracer = Watcher::start(&mut command, bench.rig.scratch.path().join("said"), "gputrace: tracing")?;
        job.iter_mut().try_for_each(Workload::go)?;
        thread::sleep(TRACED_FOR);
        let links = perf_links_of(tracer.pid())?;

        let stopped = Instant::now();
        tracer.stop()?;
        let prompt = stopped.elapsed().as_secs_f64();
        let (busy, all) = watch_detach(&job, &capture, stopped)?;
        ensure!(breakpoints_of(&job)? == 0, "breakpoints were left behind");
        let report = tool::run(Command::new(&bench.rig.gputrace).args(["report", "--format=json"]).arg(&capture))?;
        calls_of(&serde_json::from_str::<Value>(&report)?, "cudaLaunchKernel")?;
        let measured = format!(
            "{prompt:.2} s; of {links} links, those on launches are gone after {busy:.1} s, and all after {all:.0} s"
        );
        let work =
            format!("Ending a trace of PyTorch on perf links, {}", if ranks == 1 { "alone" } else { "with ranks" });
        results.target(&work, "The prompt is back in under 2 s", measured, prompt < 2.0);
    }
    Ok(())
}

fn breakpoints_of(job: &[Workload]) -> Result<usize> {
    job.iter().map(|rank| breakpoints(rank.pid(), "")).sum()
}

fn perf_links_of(pid: u32) -> Result<usize> {
    let files = std::fs::read_dir(format!("/proc/{pid}/fd"))?.flatten().filter_map(|fd| fd.path().read_link().ok());
    let is_link = |file: &Path| ["anon_inode:bpf_link", "anon_inode:[perf_event]"].map(Path::new).contains(&file);
    Ok(files.filter(|file| is_link(file)).count())
}

/// Returns the seconds until no launch traps any more, and until the job has no breakpoint.
fn watch_detach(job: &[Workload], capture: &Path, since: Instant) -> Result<(f64, f64)> {
    let wait_while = |holds: &dyn Fn() -> Result<bool>| {
        while holds()? {
            ensure!(since.elapsed() < TIMEOUT, "the probes are still there");
            thread::sleep(POLL_INTERVAL);
        }
        Ok(since.elapsed().as_secs_f64())
    };
    let (standins, mut busy) = (torch::Release::current()?.standins()?, 0.0);
    for rank in job {
        for (library, function) in [(&standins.runtime, "cudaLaunchKernel"), (&standins.driver, "cuLaunchKernel")] {
            busy = wait_while(&|| is_probed(rank.pid(), library, function))?;
        }
    }
    let all = wait_while(&|| Ok(holder_of(capture).is_some()))?;
    Ok((busy, all))
}
