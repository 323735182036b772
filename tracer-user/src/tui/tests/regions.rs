//! The task tree, marks and calls in flight.

use super::*;
use crate::{
    model::{Mark, OpenCall, Region, RegionId, RegionKind, SiteId, TaskKey, TaskStats, Underway},
    symbols::StackId,
};

/// [`training`] with a region `step`, in which its leak allocates.
pub fn with_regions(ticks: u64) -> Recording {
    let (mut recording, step) = (training(ticks), RegionId(0));
    let regions = &mut recording.tables.regions;
    regions
        .paths
        .insert(step, Region { parent: None, name: "step".into(), kind: RegionKind::Range, has_missed_passes: false });
    regions.sites.insert((step, SiteId(0)), recording.tables.sites[&SiteId(0)].totals);
    for (region, calls, milliseconds) in [
        (Some(step), &[][..], 100),
        (Some(step), &["cudaMalloc"], 30),
        (Some(step), &["cudaMalloc", "cuMemAlloc"], 20),
        (Some(step), &["cudaFree"], 10),
        (None, &["cudaSetDevice"], 50),
    ] {
        let calls = calls.iter().copied().map(function).collect();
        let key = TaskKey { process: PROCESS, thread: "train".into(), region, calls };
        recording.total.tasks.insert(key, TaskStats::of(Some(milliseconds * 1_000_000)));
    }
    recording
}

#[test]
fn the_tree_sorts_among_siblings_folds_and_keeps_the_way_to_a_match() {
    let mut ui = Ui::new(with_regions(4));
    insta::assert_snapshot!("tasks_80x24", ui.after("5"));
    assert_shows(&ui.after(">"), &["train", "cudaSetDevice", "step", "cudaFree", "cudaMalloc", "cuMemAlloc"]);
    let folded = ui.after("jj ");
    assert_shows(&folded, &["▸ range step", "3 of 3", "Still holds 16.0 MiB of device memory", "load_batch"]);
    assert_hides(&folded, "cudaFree");
    let filtered = ui.after(" fcumem\r");
    assert_shows(&filtered, &["train", "step", "cudaMalloc", "cuMemAlloc", "hides 2"]);
    assert_hides(&filtered, "cudaFree");
}

#[test]
fn growth_is_counted_from_the_last_mark_and_between_marks() {
    let mut ui = Ui::new(training(4));
    assert_shows(&ui.after("333"), &["Press m"]);
    ui.after("m");
    assert_eq!(ui.effects, [Effect::Mark]);
    let mut recording = training(40);
    for (number, ticks) in [(1, 4), (2, 30)] {
        let sites = training(ticks).tables.sites.iter().map(|(id, site)| (*id, site.totals.live())).collect();
        recording.tables.regions.marks.insert(number, Mark { at_ns: ticks * TICK_NS, sites });
    }
    let rows = ["since mark 2", "load_batch", "+40.0 MiB", "mark 1 to 2", "+104.0 MiB", "before mark 1", "+64.0 MiB"];
    assert_shows(&ui.grow_to(recording), &rows);
}

#[test]
fn a_call_that_hangs_is_on_the_first_page() {
    let hanging = |ticks, age_ns| {
        let (mut recording, function, stack) = (training(ticks), function("cudaDeviceSynchronize"), Some(StackId(1)));
        let (thread_name, running) = ("loader".into(), Some(false));
        let call =
            OpenCall { thread: 7, thread_name, function, age_ns, before_attach: false, running, stack, region: None };
        recording.tables.regions.underway.insert(PROCESS, Underway { calls: vec![call], regions: Vec::new() });
        recording
    };
    let mut ui = Ui::new(hanging(4, 900_000_000));
    assert_hides(&ui.after(""), "cudaDeviceSynchronize");
    assert_shows(&ui.grow_to(hanging(8, 2_900_000_000)), &["cudaDeviceSynchronize for 2.90 s, from load_weights"]);
    assert_shows(&ui.click("In flight"), &["›cudaDeviceSynchronize", "7 loader", "2.90 s", "›load_weights"]);
    assert_shows(&ui.grow_to(training(9)), &["No call is in flight."]);
}
