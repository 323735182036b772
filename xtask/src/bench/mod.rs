//! `bench`: measures gputrace against the floor, its peers and its targets, all in one run.

mod aliases;
mod collector;
mod contest;
mod costs;
mod dump;
mod ending;
mod exports;
mod footprint;
mod forks;
mod gaps;
mod launches;
mod load;
mod many_stacks;
mod node;
mod preload;
mod production;
mod python;
mod results;
mod sampled;
mod sampling;
mod scan;
mod training;
mod ui;
mod usage;
mod watchers;

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use gputrace_testkit::{Program, tool};
use serde_json::Value;

use self::results::{Results, number};
use self::watchers::Rig;
use crate::{cargo, privilege, shell, system, test};

type Case = fn(&Bench, &mut Results) -> Result<()>;

const CASES: &[(&str, Case)] = &[
    ("call", costs::plain_call),
    ("allocation", costs::allocation),
    ("legacy", costs::legacy),
    ("launch", launches::launch),
    ("aliases", aliases::launches),
    ("pytorch-launch", launches::pytorch_launch),
    ("pytorch-step", training::step),
    ("pytorch-step-floor", training::floor),
    ("pytorch-baseline", training::against_baseline),
    ("pytorch-sampled", sampled::step),
    ("pytorch-sampled-leak", sampled::leak),
    ("sampled-errors", sampled::coverage),
    ("pytorch-preload", preload::step),
    ("preload", preload::pair),
    ("python-preload", preload::python_pair),
    ("node-idle", node::idle),
    ("node-churn", node::churn),
    ("pytorch-sustained", training::sustained),
    ("pytorch-gaps", gaps::training_step),
    ("pytorch-profile", gaps::profile),
    ("gap-bystander", gaps::bystander),
    ("many-gaps", gaps::many),
    ("heap", costs::heap_pair),
    ("python-heap", python::heap_pair),
    ("python", python::frames),
    ("collector", collector::throughput),
    ("sustained-calls", load::sustained_calls),
    ("sustained-heap", load::sustained_heap),
    ("sustained-threads", load::sustained_threads),
    ("threads", load::two_threads),
    ("bursts", load::bursts),
    ("cycles", production::cycles),
    ("crowds", production::crowds),
    ("endurance", production::endurance),
    ("neighbour", production::neighbour),
    ("forks", forks::plain_loader),
    ("pytorch-forks", forks::pytorch_loader),
    ("sampled-forks", forks::windows),
    ("vector", footprint::vector),
    ("pytorch", footprint::pytorch),
    ("registrations", launches::registrations),
    ("live-blocks", footprint::live_blocks),
    ("scan", scan::pause),
    ("pytorch-dump", dump::stacks),
    ("pytorch-census", dump::census),
    ("exports", exports::kept_calls),
    ("many-stacks", many_stacks::ending),
    ("pytorch-perf-ending", ending::on_perf_links),
    ("idle", footprint::idle),
    ("ui-frame", ui::frame),
    ("ui-blocked", ui::blocked),
    ("sampling", sampling::eight_devices),
    ("bystander", footprint::bystander),
];

#[derive(clap::Args)]
pub struct Options {
    /// Run only these. `registrations`, and those whose names begin with `pytorch`, need a download of 3 GB
    #[arg(value_name = "CASE", value_parser = CASES.iter().map(|(name, _)| *name).collect::<Vec<_>>())]
    cases: Vec<String>,
    /// How often each tracer takes its turn
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// How long the sustained loads last. Less than the default also shrinks `cycles`, `endurance`, `many-gaps`, `many-stacks` and `node-churn`
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
    /// A build of release ca32e84. Without it, `pytorch-baseline` runs only if it is named
    #[arg(long, value_name = "PATH")]
    baseline: Option<PathBuf>,
    /// The built gputrace and floor, given by the unprivileged half of this task to the other
    #[arg(long, hide = true, num_args = 2)]
    built: Vec<PathBuf>,
}

pub struct Bench {
    rig: Rig,
    rounds: u32,
    seconds: u32,
    baseline: Option<PathBuf>,
}

pub fn run(options: &Options) -> Result<()> {
    let wanted = |name: &str| {
        (options.cases.is_empty() && (name != "pytorch-baseline" || options.baseline.is_some()))
            || options.cases.iter().any(|case| case == name)
    };
    let [gputrace, floor] = &options.built[..] else {
        let needs_pytorch = |name: &str| name.starts_with("pytorch") || name == "registrations";
        return build_and_raise(CASES.iter().any(|(name, _)| needs_pytorch(name) && wanted(name)));
    };
    let rig = Rig { gputrace: gputrace.clone(), floor: floor.clone(), scratch: tempfile::tempdir()?, variables: &[] };
    let (bench, mut results) = (
        Bench { rig, rounds: options.rounds, seconds: options.seconds, baseline: options.baseline.clone() },
        Results::default(),
    );
    for (name, case) in CASES.iter().filter(|(name, _)| wanted(name)) {
        eprintln!("measuring {name}");
        case(&bench, &mut results).with_context(|| format!("cannot measure {name}"))?;
    }
    println!("{}\n\n{results}", machine()?);
    ensure!(results.missed == 0, "targets missed: {}", results.missed);
    Ok(())
}

/// Builds as the user, and runs this task again as root.
fn build_and_raise(pytorch: bool) -> Result<()> {
    system::require(&[
        system::DOWNLOADS,
        system::COMPILERS,
        system::DEBIAN_ARCHIVE,
        system::ALLOCATORS,
        system::GO,
        system::TEST_TOOLS,
        system::OPENCL,
        system::PEERS,
    ])?;
    let packages = ["--package", "gputrace", "--package", "gputrace-testkit"];
    let artifacts = cargo::build(
        &[&packages[..], &["--release", "--bins", "--example", "floor", "--example", "copy_ranks"]].concat(),
    )?;
    let gputrace = cargo::gputrace_in(&artifacts)?;
    let floor =
        artifacts.iter().find(|artifact| artifact.executable.ends_with("floor")).context("cargo built no floor")?;
    gputrace_testkit::prepare()?;
    gputrace_testkit::memray()?;
    if pytorch {
        gputrace_testkit::torch::gpt2()?;
    }
    let again = Program::new(env::current_exe()?)
        .args(env::args_os().skip(1))
        .arg("--built")
        .args([&gputrace, &floor.executable]);
    privilege::obtain("load BPF programs")?;
    shell::run(&mut privilege::as_root(&test::for_root(&again, &gputrace)?), "the benchmark")
}

/// The trap's cost depends on the processor and on the mitigations that are switched on.
fn machine() -> Result<String> {
    let cpus = fs::read_to_string("/proc/cpuinfo")?;
    let model = cpus
        .lines()
        .find_map(|line| line.strip_prefix("model name")?.split_once(':'))
        .map_or("", |(_, name)| name.trim());
    let flaws = fs::read_dir("/sys/devices/system/cpu/vulnerabilities").into_iter().flatten().flatten();
    let mut mitigated: Vec<_> = flaws
        .filter(|flaw| fs::read_to_string(flaw.path()).is_ok_and(|state| state.starts_with("Mitigation")))
        .map(|flaw| flaw.file_name().display().to_string())
        .collect();
    mitigated.sort();
    let (cores, kernel) = (std::thread::available_parallelism()?, fs::read_to_string("/proc/sys/kernel/osrelease")?);
    Ok(format!("{model}, {cores} cores, Linux {}; mitigations for {}.", kernel.trim(), mitigated.join(", ")))
}

fn calls_of<'a>(report: &'a Value, function: &str) -> Result<&'a Value> {
    let calls = report["calls"].as_array().into_iter().flatten();
    calls.into_iter().find(|call| call["name"] == function).with_context(|| format!("gputrace saw no {function}"))
}

fn busiest_site(report: &Value) -> Result<&Value> {
    let sites = report["churn"].as_array().into_iter().flatten();
    sites.max_by_key(|site| site["allocs"].as_u64()).context("the report has no site")
}

fn libc() -> Result<PathBuf> {
    Ok(tool::run(Command::new("gcc").arg("-print-file-name=libc.so.6"))?.trim().into())
}

/// Nested calls included.
fn events_of(report: &Value) -> Result<f64> {
    Ok(number(&report["events"]["kept"])? + number(&report["events"]["dropped"])?)
}

/// A run counts only if nothing was lost, and it has every call that the workload made.
fn check_exact(report: &Value, totals: &Value) -> Result<()> {
    let is_exact = report["quality"]["complete"] == true && events_of(report)? == number(&totals["calls"])?;
    ensure!(is_exact, "gputrace saw {} of {totals}: {}", report["events"], report["quality"]);
    Ok(())
}
