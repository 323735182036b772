//! What differs between kernels. `cargo xtask vm-test` runs these on older ones.

use std::fs;

use anyhow::{Context, Result};
use gputrace_testkit::workloads;

use crate::harness::{self, Tracer, functions, number};

/// A quarter of what the verifier allows. Older kernels take far more steps than new ones.
const MAX_VERIFIER_STEPS: u64 = 250_000;

#[test]
fn every_program_loads_with_room_to_spare_by_the_best_links_and_gives_whole_stacks() -> Result<()> {
    let mut workload = workloads::deep_stack()?.args(["--depth", "100"]).spawn()?;
    let mut flags = vec!["--host", "--host-copies", "--max-overhead=100"];
    flags.extend(cfg!(target_arch = "x86_64").then_some("--page-faults"));
    let tracer = Tracer::attach(&[workload.pid()], &flags)?;
    let release = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    let version: Vec<u32> = release.split(['.', '-']).map_while(|part| part.parse().ok()).take(2).collect();
    let is_before = |major, minor| version < vec![major, minor];
    let infos = fs::read_dir(format!("/proc/{}/fdinfo", tracer.process.pid()))?.flatten();
    let infos: String = infos.filter_map(|info| fs::read_to_string(info.path()).ok()).collect();
    let steps = infos.lines().filter_map(|line| line.strip_prefix("verified_insns:")?.trim().parse::<u64>().ok());
    // The kernel has shown the number since Linux 5.16.
    let steps = steps.max().or(is_before(5, 16).then_some(0)).context("gputrace holds no program")?;
    assert!(steps < MAX_VERIFIER_STEPS, "{steps} steps: see `once!` in tracer-ebpf");

    harness::work(&mut workload)?;
    let report = tracer.stop()?.report;
    report.assert_complete();
    let leak = report.leaks().iter().find(|leak| leak["space"] == "device").context("no leak")?;
    let count = |name| functions(leak).iter().filter(|function| **function == name).count() as u64;
    let totals: serde_json::Value = workload.totals()?;
    assert_eq!([count("allocate_block"), count("descend"), count("main")], [1, number(&totals["depth"]), 1]);

    // gputrace goes by features, and would fall back to the legacy programs if a verifier refused the others.
    assert_eq!(report.notes("programs for kernels before 6.1"), is_before(6, 1), "{}", report["quality"]);
    // In between, it depends on whether a fix was backported.
    let links: &[&str] = match (version[0], version[1]) {
        (..6, _) | (6, ..6) => &["perf"],
        (6, ..10) => &["perf", "uprobe_multi"],
        _ => &["uprobe_multi"],
    };
    assert!(links.contains(&harness::text(&report["run"]["links"])), "{}", report["run"]);
    Ok(())
}
