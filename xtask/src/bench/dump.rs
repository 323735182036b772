//! `gputrace dump`: stacks beside py-spy, many processes, the merge of many ranks, and the census.

use std::fs::{self, File};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use gputrace_testkit::{Workload, py_spy, tool, torch};
use serde_json::Value;

use super::Bench;
use super::results::{Results, Samples, number};
use super::usage::peak_bytes;

const PROCESSES: usize = 64;
const RANKS: usize = 1024;
const OBJECTS: u64 = 5_000_000;
/// With this payload, those objects and PyTorch come to 2 GiB.
const PAYLOAD_BYTES: u64 = 1350;

#[derive(Default)]
struct Cost {
    seconds: Samples,
    megabytes: Samples,
}

impl Cost {
    /// Runs a command once more, and returns its seconds and what it printed.
    fn add(&mut self, bench: &Bench, command: &mut Command) -> Result<(f64, String)> {
        let (path, started) = (bench.rig.scratch.path().join("printed"), Instant::now());
        let bytes = peak_bytes(command.stdout(File::create(&path)?).stderr(Stdio::null()))?;
        let seconds = started.elapsed().as_secs_f64();
        self.seconds.push(seconds);
        self.megabytes.push(bytes as f64 / 1e6);
        Ok((seconds, fs::read_to_string(path)?))
    }

    /// Runs a command of gputrace's in each round, and returns its last report.
    fn of(bench: &Bench, command: &mut Command) -> Result<(Self, Value)> {
        let (mut cost, mut printed) = (Self::default(), String::new());
        command.args(["--format", "json"]);
        for _ in 0..bench.rounds {
            printed = cost.add(bench, command)?.1;
        }
        Ok((cost, serde_json::from_str(&printed)?))
    }

    fn text(&self) -> String {
        format!("{:.2} s, {} MB", self.seconds, self.megabytes)
    }
}

fn dump(bench: &Bench, workload: &Workload, flags: &[&str]) -> Command {
    let mut command = Command::new(&bench.rig.gputrace);
    command.args(["dump", "--pid", &workload.pid().to_string()]).args(flags);
    command
}

/// How often the main thread has gone to sleep. It only waits, so a stop would add to that.
fn sleeps(workload: &Workload) -> Result<String> {
    let status = fs::read_to_string(format!("/proc/{}/status", workload.pid()))?;
    Ok(status.lines().find(|line| line.starts_with("voluntary")).context("a status has no switches")?.into())
}

fn main_threads(report: &Value) -> usize {
    let threads = report["threads"].as_array().into_iter().flatten();
    threads.filter(|thread| thread["name"] == "main" && thread["stack_end"].is_null()).count()
}

pub fn stacks(bench: &Bench, results: &mut Results) -> Result<()> {
    let one = torch::script("bench_ranks.py")?.arg("1").spawn()?;
    let mut theirs = py_spy()?.args(["dump", "--native", "--pid", &one.pid().to_string()]).command();
    for (work, flags) in [("with its watch of 200 ms", &[][..]), ("with `--duration 1ms`", &["--duration", "1ms"])] {
        let (mut own, mut peer, mut ratios) = (Cost::default(), Cost::default(), Samples::default());
        for _ in 0..bench.rounds {
            let runs = [own.add(bench, dump(bench, &one, flags).arg("--no-census"))?, peer.add(bench, &mut theirs)?];
            ensure!(runs.iter().all(|(_, text)| text.contains("workload.py") && text.contains("threading.py")));
            ratios.push(runs[0].0 / runs[1].0);
        }
        results.ratio(&format!("Stacks of one PyTorch process, {work}"), "`py-spy dump --native`", &ratios, Some(1.0));
        results.figure("The same", format_args!("{}; py-spy {}", own.text(), peer.text()));
    }
    drop(one);

    let many = torch::script("bench_ranks.py")?.arg(PROCESSES.to_string()).env("SLURM_PROCID", "0").spawn()?;
    let saving = ["--no-census", "--force", "--save", &bench.rig.capture().display().to_string()].map(String::from);
    let (cost, report) = Cost::of(bench, dump(bench, &many, &[]).args(saving))?;
    ensure!(main_threads(&report) == PROCESSES, "some stacks are missing or cut: {}", report["quality"]);
    results.target(
        "Stacks of 64 ranks, with their watch of 2 s",
        "under 3 s",
        cost.text(),
        cost.seconds.median() < 3.0,
    );
    drop(many);
    merge(bench, results)
}

/// Merges copies of a rank's whole dump, each as if from another machine.
fn merge(bench: &Bench, results: &mut Results) -> Result<()> {
    let rank = torch::script("bench_ranks.py")?.arg("1").spawn()?;
    Cost::default().add(bench, dump(bench, &rank, &["--force", "--save"]).arg(bench.rig.capture()))?;
    let copies: Vec<_> = (0..RANKS).map(|rank| bench.rig.scratch.path().join(format!("rank-{rank}.gtrace"))).collect();
    tool::run(Command::new(bench.rig.floor.with_file_name("copy_ranks")).arg(bench.rig.capture()).args(&copies))?;
    let (cost, report) = Cost::of(bench, Command::new(&bench.rig.gputrace).arg("report").args(copies))?;
    ensure!(main_threads(&report) == RANKS && report["census"].is_object(), "some ranks are missing");
    let is_met = cost.seconds.median() < 10.0 && cost.megabytes.median() < 1000.0;
    results.target(
        "Merging 1,024 saved ranks, each with its census, into JSON",
        "under 10 s and 1 GB",
        cost.text(),
        is_met,
    );
    Ok(())
}

pub fn census(bench: &Bench, results: &mut Results) -> Result<()> {
    for (order, flags) in [("in order", &[][..]), ("shuffled", &["--shuffled"])] {
        let (few, gibibytes) = census_of(bench, OBJECTS, PAYLOAD_BYTES, flags)?;
        let work = format!("Census of {gibibytes:.1} GiB with 5 million objects, {order}");
        let is_met = gibibytes >= 2.0 && few.seconds.median() < 5.0 && few.megabytes.median() < 500.0;
        results.target(&work, "under 5 s and 500 MB", few.text(), is_met);
        let (many, gibibytes) = census_of(bench, 10 * OBJECTS, PAYLOAD_BYTES / 10, flags)?;
        let ratio = many.seconds.median() / few.seconds.median();
        let measured = format_args!("{ratio:.1} times; {}", many.text());
        results.target(
            &format!("Ten times the objects, in {gibibytes:.1} GiB"),
            "at most 12 times",
            measured,
            ratio <= 12.0,
        );
    }
    Ok(())
}

/// Returns the cost, and the target's resident GiB.
fn census_of(bench: &Bench, objects: u64, payload_bytes: u64, flags: &[&str]) -> Result<(Cost, f64)> {
    let program = torch::script("bench_objects.py")?.args([objects, payload_bytes].map(|it| it.to_string()));
    let workload = program.args(flags).spawn()?;
    // It has said that it is ready, and is about to wait.
    std::thread::sleep(std::time::Duration::from_millis(200));
    let before = sleeps(&workload)?;
    let (cost, report) = Cost::of(bench, &mut dump(bench, &workload, &["--census-timeout", "10m"]))?;
    ensure!(sleeps(&workload)? == before, "the target was stopped");
    let groups = report["census"]["objects"].as_array().into_iter().flatten();
    let own = groups.filter(|group| group["held_by"].as_str().is_some_and(|it| it.starts_with("__main__.records[*]")));
    let found: u64 = own.filter_map(|group| group["count"].as_u64()).sum();
    ensure!(found == objects && report["census"]["partial"] == false, "it found {found}: {}", report["quality"]);
    ensure!(number(&report["census"]["devices"][0]["tensor_bytes"])? == f64::from(4 << 20));
    let sizes = fs::read_to_string(format!("/proc/{}/statm", workload.pid()))?;
    let pages: f64 = sizes.split(' ').nth(1).context("no resident size")?.parse()?;
    Ok((cost, pages / f64::from(1 << 18)))
}
