//! What a reader of the text meets first, and how wide it is.

use unicode_width::UnicodeWidthStr;

use super::*;
use crate::model::Filter;

/// The words of the lines under a heading.
fn section<'a>(text: &'a str, heading: &str) -> Vec<Vec<&'a str>> {
    let lines = text.lines().skip_while(|line| *line != heading).skip(1).take_while(|line| !line.is_empty());
    lines.map(|line| line.split_whitespace().collect()).collect()
}

#[test]
fn kernels_are_ranked_by_their_total_and_have_their_shapes_beneath() {
    let mut recording = waiting();
    for (id, name, blocks, count) in [(0, "once", 1, 5), (1, "often", 2, 4), (1, "often", 3, 3)] {
        recording.tables.kernels.insert(KernelId(id), name.into());
        let shape = Some(crate::collect::event::Shape { grid: [blocks, 1, 1], ..SHAPE });
        let key = LaunchKey { process: PROCESS, kernel: KernelId(id), shape, stream: None };
        recording.total.launches.insert(key, Launches { count, failed: 0, replayed: 0 });
    }
    let totals = json!([
        {"name": "often", "count": 4 + 3, "error_percent": null, "shapes": 2},
        {"name": "once", "count": 5, "error_percent": null, "shapes": 1},
    ]);
    assert_eq!(json(&recording)["kernel_totals"], totals);
    let text = written(&recording, Format::Text);
    let rows: Vec<_> = section(&text, "Kernels").iter().map(|words| words.join(" ")).collect();
    let starts = ["kernel launches", "often 7 2 shapes", "<<<2, 256>>> 4 2 ", "<<<3, 256>>> 3 3 ", "once 5 1 "];
    assert!(rows.len() >= starts.len() && rows.iter().zip(starts).all(|(row, start)| row.starts_with(start)), "{text}");
}

#[test]
fn every_line_fits_whatever_the_names() {
    let mut recording = training(40);
    recording.tables.kernels.insert(KernelId(0), format!("void kernel<{}>(int)", "Argument, ".repeat(120)));
    recording.meta.processes.get_mut(&PROCESS).unwrap().libraries[0].path = "/folder".repeat(60);
    let report = Report::new(&recording);
    for width in [60, 80, lines::FILE_WIDTH] {
        let mut out = Vec::new();
        write_fitted(&report, Format::Text, width, &mut out).unwrap();
        write_fitted_summary(&report, width, &mut out).unwrap();
        let text = String::from_utf8(out).unwrap();
        assert!(text.lines().all(|line| line.width() <= width), "{text}");
    }
}

#[test]
fn a_filtered_report_says_so_before_its_findings() {
    let later = training(40).filtered(&Filter { from_ns: Some(20 * TICK_NS), ..Filter::default() }).unwrap();
    let text = written(&later, Format::Text);
    let header = text.split("\n\n").next().unwrap();
    assert!(header.contains("\nFiltered to the time from 10.0 s to 20.0 s"), "{header}");
}

#[test]
fn a_kernel_with_many_shapes_leaves_room_for_the_next_and_says_what_is_left_out() {
    let mut recording = waiting();
    for (id, name, blocks) in (1..=50).map(|blocks| (0, "varied", blocks)).chain([(1, "rare", 1)]) {
        recording.tables.kernels.insert(KernelId(id), name.into());
        let shape = Some(crate::collect::event::Shape { grid: [blocks, 1, 1], ..SHAPE });
        let key = LaunchKey { process: PROCESS, kernel: KernelId(id), shape, stream: None };
        recording.total.launches.insert(key, Launches { count: 1, failed: 1, replayed: 0 });
    }
    let text = written(&recording, Format::Text);
    assert!(text.contains("\n  rare ") && text.contains("and 45 more shapes or kernels: failed: 45;"), "{text}");
    assert_eq!(written(&recording, Format::Html).matches(", 256>>>").count(), 50);
}
