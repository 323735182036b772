//! The HTML report, in Chromium.

use std::collections::BTreeSet;

use anyhow::Result;
use gputrace::text::{bytes, count, duration};
use gputrace_testkit::{Cuda, Linkage, workloads};
use serde_json::{Value, json};

use super::{assert_has_caveats, outstanding, read, save, sites, trace_leaks};
use crate::harness::{self, Trace, entries, number, rows, text};

/// What `read_html.py` makes of a report that asks for nothing and logs nothing.
pub fn browse(trace: &Trace) -> Result<Value> {
    let page = read("read_html.py", &save(trace, "report html")?)?;
    assert_eq!([&page["errors"], &page["requests"]], [&json!([]); 2]);
    for (name, tab) in entries(&page["tabs"]) {
        assert!(!["NaN", "undefined", "[object"].iter().any(|word| text(&tab["text"]).contains(word)), "{name}: {tab}");
    }
    Ok(page)
}

#[test]
fn a_browser_shows_the_figures_and_sorts_filters_and_zooms() -> Result<()> {
    let trace = trace_leaks()?;
    let page = browse(&trace)?;
    let tabs = &page["tabs"];
    assert_has_caveats(text(&tabs["overview"]["text"]));
    assert_eq!(
        tabs["overview"]["charts"]["Memory over time"],
        json!(["device memory", "managed memory", "pinned memory"])
    );
    assert_eq!(tabs["gpus"]["charts"]["Power"], json!(["GPU 0 power"]));
    assert!(tabs["calls"]["charts"]["Latency"].is_array());
    assert_eq!(rows(&tabs["calls"]["tables"]["Calls"]).len(), rows(&trace.report["calls"]).len());
    for row in rows(&tabs["calls"]["tables"]["Calls"]) {
        let call = trace.report.call(text(&row["function"]));
        assert_eq!(
            [text(&row["count"]), text(&row["p99"])],
            [count(number(&call["count"])), duration(number(&call["p99_ns"]))]
        );
    }

    let mut leaking: Vec<_> =
        sites(&trace).map(|(name, site)| (number(&site["bytes"]), name)).filter(|it| it.0 > 0).collect();
    leaking.sort();
    let names = |listed: &str| -> Vec<_> {
        rows(&page["table"][listed]).iter().filter_map(|site| text(site).split(' ').next()).collect()
    };
    assert!(names("ascending").iter().eq(leaking.iter().map(|(_, name)| name)), "{}", page["table"]);
    assert!(names("descending").iter().eq(leaking.iter().rev().map(|(_, name)| name)), "{}", page["table"]);
    assert_eq!(names("filtered"), ["pinned_leak"]);
    let shown = rows(&tabs["memory"]["tables"]["Leaks"]).iter().map(|row| text(&row["bytes"]));
    assert!(shown.eq(leaking.iter().rev().map(|(size, _)| bytes(*size))));

    let percent = |graph: &str, name: &str| -> f64 {
        entries(&page["flame"][graph]).iter().filter(|it| it.0.starts_with(name)).filter_map(|it| it.1.as_f64()).sum()
    };
    let site = |name: &str| &trace.totals["sites"][name];
    let total: u64 = sites(&trace).map(|(_, site)| outstanding(site)).sum();
    assert!(
        (percent("whole", "growing_leak") - 100.0 * outstanding(site("growing_leak")) as f64 / total as f64).abs()
            < 0.01
    );
    assert_eq!([percent("zoomed", "second_device_leak"), percent("zoomed", "growing_leak")], [100.0, 0.0]);
    assert!(text(&page["flame"]["found"]).starts_with(&bytes(outstanding(site("growing_leak")))));
    assert!(percent("whole", "scratch_buffer") == 0.0 && percent("allocated", "scratch_buffer") > 0.0);
    Ok(())
}

#[test]
fn the_page_works_by_pointer_and_keyboard_on_a_laptop_and_a_phone() -> Result<()> {
    // The run must last some seconds for its sites to have trends.
    let demo = workloads::demo(Linkage::Shared(Cuda::V13))?.args(["--steps", "150"]);
    let seen = read("use_html.py", &save(&harness::attach(&demo, &["--stacks=all"])?, "report html")?)?;
    assert_eq!(seen["errors"], json!([]));
    assert_tables_sort_and_remember(&seen);
    assert_tree_keeps_its_shape(&seen["tree"]);
    assert_keyboard_reaches_everything(&seen["keyboard"]);
    for screen in [&seen["laptop"], &seen["phone"]] {
        assert_eq!([&screen["bad_labels"], &screen["without_p99"]], [&json!([]); 2]);
        assert_eq!(screen["histogram"], json!({"tab": "#calls", "function": screen["clicked"], "inView": true}));
    }
    let phone = &seen["phone"];
    assert_eq!(phone["arrows"], json!([[false, true], [true, false]]));
    assert_eq!(phone["overflow"], json!([]));
    assert_eq!(phone["headings"]["Leaks"], json!(["allocated at", "bytes"]));
    assert_eq!(phone["headings"]["Calls by stack"], json!(["function", "called at", "total"]));
    assert!(rows(&phone["opened"]).contains(&json!("p99")), "{phone}");
    Ok(())
}

fn assert_tables_sort_and_remember(seen: &Value) {
    assert_eq!(seen["scrolled"], json!([500, 0]), "a tab opens at its top");
    // This site holds less than the steady cache does, but grows the fastest.
    assert!(text(&seen["trends"][0]).contains("record_activations"), "{}", seen["trends"]);
    assert!(text(&seen["copied"]).lines().any(|line| line.starts_with("main /")), "{}", seen["copied"]);
    let folds = &seen["folds"];
    assert_eq!([0, 1, 2].map(|presses| rows(&folds[presses]).is_empty()), [true, false, true], "Enter opens a fold");
    let before = &seen["reload"]["before"];
    assert!(matches!(rows(&before["sites"]), [site] if text(site).contains("record_activations")), "{before}");
    assert_eq!([&before["sorted"], &before["graph"]], [&json!(["allocated at"]), &json!(["Bytes allocated"])]);
    assert!(!text(&before["found"]).starts_with("0 B"), "{before}");
    assert_eq!(&seen["reload"]["after"], before);
}

fn assert_tree_keeps_its_shape(tree: &Value) {
    // Each row's path from the root, with its count.
    let paths = |order: &str| -> Vec<(Vec<&str>, u64)> {
        let mut path = Vec::new();
        let paths = rows(&tree[order]).iter().map(|row| {
            let task = text(&row["task"]);
            path.truncate((task.len() - task.trim_start().len()) / 2);
            path.push(task);
            (path.clone(), text(&row["count"]).replace(',', "").parse().unwrap())
        });
        paths.collect()
    };
    let calls = |order| paths(order).into_iter().filter(|(path, _)| path.len() == 2).map(|(_, count)| count);
    assert!(calls("ascending").is_sorted() && calls("descending").rev().is_sorted(), "{tree}");
    let [original, ascending, descending] =
        ["original", "ascending", "descending"].map(|order| BTreeSet::from_iter(paths(order)));
    assert_eq!([&ascending, &descending], [&original; 2]);
    assert_eq!([&tree["third"], &tree["undone"]], [&tree["original"]; 2]);
    assert_eq!(tree["filtered"], json!([tree["original"][0]["task"], "  cudaLaunchKernel"]));
}

fn assert_keyboard_reaches_everything(seen: &Value) {
    // After each key: the frame that the tooltip names, and the focused frame's share of the width.
    let flame = &seen["flame"];
    assert_eq!([&flame["ArrowDown"][0], &flame["ArrowRight"][0]], ["device memory", "pinned memory"]);
    assert_eq!([&flame["Enter"], &flame["ArrowUp"]], [&json!(["pinned memory", 100]), &json!(["all", 100])]);
    assert_eq!(flame["Escape"][1], flame["ArrowRight"][1]);
    // After each key: the interval that the tooltip names, and whether the chart is zoomed.
    let chart = rows(&seen["chart"]);
    assert!(chart.iter().map(|it| &it[1]).eq(&[false, false, true, false]), "{chart:?}");
    assert_ne!(text(&chart[0][0]), text(&chart[1][0]));
    assert_ne!(text(&seen["bins"][0][0]), text(&seen["bins"][1][0]));
    assert!(text(&seen["bins"][2][1]).contains(" of "), "the heat map: {}", seen["bins"]);
    assert_eq!([&seen["help"][0][0], &seen["help"][1]], [&json!("trend"), &json!([])]);
    assert_eq!(seen["covered"], 0, "the tab bar hid what had the focus");
}
