//! What a launch costs, and what the registration of kernels adds to a start.

use std::time::Instant;

use anyhow::{Result, ensure};
use gputrace_testkit::{Cuda, Program, kernels, padded_standins, standins, workloads};
use serde_json::{Value, json};

use super::contest::{Bpftrace, Contest};
use super::results::{Results, Samples, number};
use super::{Bench, events_of, watchers};

pub fn launch(bench: &Bench, results: &mut Results) -> Result<()> {
    let libraries = standins(Cuda::V13)?;
    let both = [(libraries.runtime, &["cudaLaunchKernel"][..]), (libraries.driver, &["cuLaunchKernel"][..])];
    for (name, layers, probes, limit) in [
        ("A launch through both layers, with name and shape", "all", &both[..], 1.3),
        ("A launch with `--layers runtime`", "runtime", &both[..1], 1.4),
        ("A launch with `--layers driver`", "driver", &both[1..], 1.4),
    ] {
        let contest = Contest {
            name,
            program: kernels::bench_launches()?,
            probes: probes.to_vec(),
            flags: &["--layers", layers],
            calls_per_unit: 1.0,
            limit: Some(limit),
            bpftrace: (layers == "all").then_some(Bpftrace { stack: false, limit: None }),
            inside: Vec::new(),
            check: &|report, totals| check_launches(report, totals, probes.len()),
        };
        contest.hold(bench, results)?;
    }
    Ok(())
}

fn check_layers(report: &Value, totals: &Value, layers: usize) -> Result<()> {
    let events = events_of(report)?;
    ensure!(events >= layers as f64 * number(&totals["calls"])?, "gputrace saw only {events} calls in {layers} layers");
    Ok(())
}

fn check_launches(report: &Value, totals: &Value, layers: usize) -> Result<()> {
    check_layers(report, totals, layers)?;
    let row = &report["kernels"][0];
    let found = ["name", "count", "grid", "block", "dynamic_shared_bytes"].map(|field| row[field].clone());
    let expected = [json!("nothing(int)"), totals["calls"].clone(), json!([7, 2, 1]), json!([128, 1, 1]), json!(64)];
    ensure!(found == expected, "gputrace saw {row}");
    Ok(())
}

/// The floor has a probe on every function that gputrace traces, whichever of them PyTorch calls around a launch.
pub fn pytorch_launch(bench: &Bench, results: &mut Results) -> Result<()> {
    const RATE: f64 = 10_000.0;
    let libraries = padded_standins()?;
    let both = [(libraries.runtime, &[][..]), (libraries.driver, &[][..])];
    for (name, layers, probes, limit) in [
        ("A launch by PyTorch", "all", &both[..], Some(1.3)),
        ("A launch by PyTorch with `--layers driver`", "driver", &both[1..], None),
    ] {
        let contest = Contest {
            name,
            program: workloads::torch_launches()?,
            probes: probes.to_vec(),
            flags: &["--layers", layers],
            calls_per_unit: 1.0,
            limit,
            bpftrace: None,
            inside: Vec::new(),
            check: &|report, totals| {
                ensure!(report["kernels"][0]["count"] == totals["calls"], "gputrace saw {}", report["kernels"]);
                check_layers(report, totals, probes.len())
            },
        };
        let percent = contest.hold(bench, results)?.median() * RATE / 1e9 * 100.0;
        results.figure(name, format_args!("{percent:.1}% of a core at 10,000 launches a second"));
    }
    let run = watchers::run(&workloads::torch_launches()?, |pid| bench.rig.gputrace(pid, &["--no-launches"]))?;
    let (traced, made) = (events_of(&bench.rig.report()?)?, &run.totals["calls"]);
    results
        .figure("A launch by PyTorch with `--no-launches`", format_args!("{traced} traced calls in {made} launches"));
    Ok(())
}

/// From the command's start until PyTorch has been imported and has launched its first kernels.
pub fn registrations(bench: &Bench, results: &mut Results) -> Result<()> {
    let plain = workloads::torch_growth()?;
    let mut traced = Program::new(&bench.rig.gputrace).args(["run", "--force", "-o"]).arg(bench.rig.capture());
    traced = traced.arg("--").arg(&plain.path).args(&plain.args);
    traced.env.clone_from(&plain.env);
    // Neither side should pay for reading PyTorch from disk.
    start_ms(&plain)?;
    let mut added = Samples::default();
    for _ in 0..bench.rounds {
        added.push(start_ms(&traced)? - start_ms(&plain)?);
        let report = bench.rig.report()?;
        let calls = events_of(&report)?;
        ensure!(calls >= 20_000.0, "gputrace saw only {calls} calls, registrations included");
        let mut kernels = report["kernels"].as_array().into_iter().flatten().peekable();
        let has_cubin = |kernel: &Value| kernel["cubins"][0]["registers"].is_u64();
        ensure!(kernels.peek().is_some() && kernels.all(has_cubin), "kernels lack cubins: {}", report["kernels"]);
    }
    let work = "PyTorch's 24,000 kernel registrations under `run`";
    results.target(work, "under 1 s added to start-up", format_args!("{added} ms"), added.median() < 1e3);
    Ok(())
}

fn start_ms(program: &Program) -> Result<f64> {
    let started = Instant::now();
    let mut workload = program.spawn()?;
    let took = started.elapsed();
    watchers::work(&mut workload)?;
    ensure!(workload.finish()?.success(), "PyTorch failed");
    Ok(took.as_secs_f64() * 1e3)
}
