//! Profiles by stack, in `go tool pprof`, inferno, `callgrind_annotate` and an XML parser.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use gputrace_testkit::{tool, workloads};
use inferno::flamegraph;
use serde_json::json;

use super::{assert_has_caveats, command, consume, outstanding, save, sites, trace_leaks};
use crate::harness::{self, number, rows, text};

pub fn pprof(profile: &Path, flags: &[&str]) -> Result<String> {
    tool::run(Command::new("go").args(["tool", "pprof"]).args(flags).arg(profile))
}

/// Each function's cumulative value.
pub fn pprof_top(profile: &Path, flags: &[&str]) -> Result<BTreeMap<String, u64>> {
    let listing = pprof(profile, &[&["-top", "-nodefraction=0"], flags].concat())?;
    let row = |line: &str| {
        let words: Vec<_> = line.split_whitespace().collect();
        Some((words.get(5..)?.join(" "), words[3].trim_end_matches(char::is_alphabetic).parse().ok()?))
    };
    Ok(listing.lines().skip_while(|line| !line.contains("cum%")).filter_map(row).collect())
}

/// The value of each frame in the graph that inferno draws, summed over frames of one name.
pub fn inferno(folded: &Path) -> Result<BTreeMap<String, u64>> {
    let (mut options, mut drawn) = (flamegraph::Options::default(), Vec::new());
    options.min_width = 0.0;
    flamegraph::from_lines(&mut options, fs::read_to_string(folded)?.lines(), &mut drawn)?;
    let mut frames = BTreeMap::new();
    for title in String::from_utf8(drawn)?.split("<title>").skip(1) {
        let (name, value) = title.split_once(" samples, ").and_then(|it| it.0.rsplit_once(" (")).context("no count")?;
        *frames.entry(name.to_owned()).or_default() += value.replace(',', "").parse::<u64>()?;
    }
    Ok(frames)
}

fn sum(frames: &BTreeMap<String, u64>, function: &str) -> u64 {
    frames.iter().filter(|(name, _)| name.split(' ').next() == Some(function)).map(|(_, value)| value).sum()
}

#[test]
fn pprof_finds_each_sites_bytes_and_blocks_by_space_and_each_functions_time() -> Result<()> {
    let trace = trace_leaks()?;
    let profile = save(&trace, "export pprof")?;
    let in_use = pprof_top(&profile, &["-unit=B"])?;
    let allocated = pprof_top(&profile, &["-unit=B", "-sample_index=alloc_space"])?;
    let blocks = pprof_top(&profile, &["-sample_index=unfreed_objects"])?;
    for (name, site) in sites(&trace) {
        let expected = [outstanding(site), number(&site["allocated_bytes"]), number(&site["blocks"])];
        assert_eq!([&in_use, &allocated, &blocks].map(|values| sum(values, name)), expected, "{name}");
    }
    let pinned = pprof_top(&profile, &["-unit=B", "-tagfocus=space=pinned"])?;
    assert_eq!(pinned["main"], trace.totals["sites"]["pinned_leak"]["bytes"]);
    let own = format!("-tagfocus=pid=^{}$", trace.report["processes"][0]["pid"]);
    assert_eq!(pprof_top(&profile, &["-unit=B", &own])?, in_use);

    let time = pprof_top(&profile, &["-unit=ns", "-sample_index=call_time"])?;
    let calls = pprof_top(&profile, &["-sample_index=calls"])?;
    for call in rows(&trace.report["calls"]) {
        let name = text(&call["name"]);
        assert_eq!([time[name], calls[name]], [&call["total_ns"], &call["count"]].map(number), "{name}");
    }
    assert_eq!(calls["growing_leak"], trace.totals["sites"]["growing_leak"]["blocks"]);

    let line = workloads::source_line("leaks.c", "SITE(growing_leak")?;
    assert!(pprof(&profile, &["-top", "-lines"])?.contains(&format!("leaks.c:{line}\n")));
    assert_has_caveats(&pprof(&profile, &["-comments"])?);
    Ok(())
}

#[test]
fn inferno_draws_each_measure_from_folded_stacks() -> Result<()> {
    let trace = trace_leaks()?;
    let drawn = |options: &str| inferno(&save(&trace, &format!("export folded --measure {options}"))?);
    let measures = [drawn("outstanding")?, drawn("unfreed")?, drawn("allocated")?];
    for (name, site) in sites(&trace) {
        let expected = [outstanding(site), number(&site["bytes"]), number(&site["allocated_bytes"])];
        assert_eq!(measures.each_ref().map(|frames| sum(frames, name)), expected, "{name}");
    }
    assert_eq!(measures[0]["all"], sites(&trace).map(|(_, site)| outstanding(site)).sum::<u64>());
    assert_eq!(drawn("peak --space device")?["all"], trace.report["memory"]["device"]["peak_bytes"]);
    assert_eq!(drawn("time")?["cudaFree"], trace.report.call("cudaFree")["total_ns"]);
    assert_has_caveats(&fs::read_to_string(save(&trace, "export folded")?)?);
    Ok(())
}

#[test]
fn callgrind_annotate_finds_each_sites_bytes() -> Result<()> {
    let trace = trace_leaks()?;
    let (profile, flags) = (save(&trace, "export callgrind")?, ["--inclusive=yes", "--threshold=100", "--auto=no"]);
    let listing = tool::run(Command::new("callgrind_annotate").args(flags).arg(profile).current_dir(&trace.dir))?;
    for (name, site) in sites(&trace) {
        let row = listing.lines().find(|line| line.contains(&format!("leaks.c:{name} "))).unwrap_or("0");
        let bytes: u64 = row.split_whitespace().next().context("no cost")?.replace(',', "").parse()?;
        assert_eq!(bytes, outstanding(site), "{name}: {listing}");
    }
    assert_has_caveats(&listing);
    Ok(())
}

#[test]
fn a_flame_graph_is_xml_whose_widths_are_shares_and_zooms_in_a_browser() -> Result<()> {
    let trace = trace_leaks()?;
    let read = consume("read_svg.py", &save(&trace, "export flamegraph")?, &["second_device_leak"])?;
    let share = |frames: &str, name: &str| {
        let named = rows(&read[frames]).iter().filter(|frame| text(&frame["title"]).starts_with(name));
        let width: f64 = named.filter_map(|frame| frame["width"].as_f64()).sum();
        width / read[frames][0]["width"].as_f64().unwrap_or(f64::NAN)
    };
    let total: u64 = sites(&trace).map(|(_, site)| outstanding(site)).sum();
    for (name, site) in sites(&trace) {
        assert!((share("frames", name) - outstanding(site) as f64 / total as f64).abs() < 1e-4, "{name}: {read}");
        assert!((share("zoomed", name) - f64::from(name == "second_device_leak")).abs() < 1e-4, "{name}: {read}");
    }
    assert_eq!([&read["errors"], &read["requests"]], [&json!([]); 2]);
    assert_has_caveats(&read["texts"].to_string());
    Ok(())
}

#[test]
fn what_was_not_measured_is_refused_and_not_drawn_as_nothing() -> Result<()> {
    let entry_only = harness::attach(&workloads::burst()?.args(["--pairs", "10"]), &["--entry-only"])?;
    for (words, advice) in [
        ("export pprof", "without --entry-only"),
        ("export folded", "without --entry-only"),
        ("export flamegraph --measure time", "without --entry-only"),
        ("export folded --space heap", "with --host"),
        ("export perfetto --measure peak", "one of: folded, flamegraph"),
    ] {
        let old = entry_only.dir.path().join("old");
        fs::write(&old, "kept")?;
        let printed = harness::output(command(&entry_only.capture, words).arg("-o").arg(&old))?;
        assert!(printed.status.code() == Some(1) && printed.stderr.contains(advice), "{words}: {printed:#?}");
        assert_eq!(fs::read_to_string(old)?, "kept");
    }
    Ok(())
}
