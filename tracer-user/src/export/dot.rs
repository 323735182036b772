//! Exports the task tree as a Graphviz graph.

use std::io::Write;

use super::{Error, Input};
use crate::{
    report::{Task, TaskKind, or_unknown},
    text::{self, count, duration},
};

const NAME_WIDTH: usize = 80;
const NOTE_WIDTH: usize = 120;
/// Some releases of Graphviz take no string of over 16 KiB.
const CAPTION_LINES: usize = 20;

/// Escapes text for a quoted string, in which Graphviz also reads HTML entities.
fn escape(text: &str) -> String {
    text::printable(text).replace('\\', r"\\").replace('"', "\\\"").replace('&', "&amp;")
}

fn lines(task: &Task) -> Vec<String> {
    let time = |ns| or_unknown(ns, duration);
    let open = if task.open == 0 { String::new() } else { format!(", {} open", count(task.open)) };
    let mut lines = vec![text::elide(&task.label(), NAME_WIDTH).into(), format!("count {}{open}", count(task.count))];
    if task.kind != TaskKind::Mark {
        let share = or_unknown(task.share_percent, text::percent);
        lines.push(format!("inclusive {} ({share})", time(task.inclusive_ns)));
    }
    if !matches!(task.kind, TaskKind::Mark | TaskKind::Thread) {
        let each = &task.durations;
        lines.push(format!("exclusive {}", time(task.exclusive_ns)));
        lines.push(format!("min {}, mean {}", time(each.min_ns), time(each.mean_ns)));
        lines.push(format!("max {}, stddev {}", time(each.max_ns), time(each.stddev_ns)));
    }
    lines
}

/// Joins lines into a label. Each ends in the escape that aligns it left.
fn label<T: AsRef<str>>(lines: impl IntoIterator<Item = T>) -> String {
    lines.into_iter().map(|line| escape(line.as_ref()) + r"\l").collect()
}

pub(super) fn write(input: &Input<'_>, output: &mut dyn Write) -> Result<(), Error> {
    let (report, caveats) = (input.report(), input.caveats());
    let title = "gputrace task tree: host time, not GPU time. Threads and processes are merged by name.";
    let notes = caveats.iter().flat_map(|note| text::wrap(note, NOTE_WIDTH));
    let mut caption: Vec<_> = [title].into_iter().chain(notes).collect();
    if caption.len() > CAPTION_LINES {
        caption.splice(CAPTION_LINES.., ["… `gputrace report` has the other notes."]);
    }
    writeln!(output, "digraph tasks {{\n  rankdir=LR;\n  labelloc=t;\n  label=\"{}\";", label(caption))?;
    writeln!(output, "  node [shape=box, style=filled, fontname=\"sans-serif\", fontsize=10];")?;
    let mut around = Vec::new();
    for (node, (depth, task)) in Task::outline(&report.tree).enumerate() {
        let style = if task.kind == TaskKind::Call { "filled" } else { "filled,rounded" };
        let saturation = 0.6 * task.share_percent.unwrap_or(0.0).min(100.0) / 100.0;
        let text = label(lines(task));
        writeln!(output, "  n{node} [label=\"{text}\", style=\"{style}\", fillcolor=\"0.05 {saturation:.3} 1\"];")?;
        around.truncate(depth);
        if let Some(parent) = around.last() {
            writeln!(output, "  n{parent} -> n{node};")?;
        }
        around.push(node);
    }
    Ok(writeln!(output, "}}")?)
}
