//! Exports a flame graph as one SVG file, with the root at the top. In a browser, a click zooms.

use std::io::{self, Write};

use super::{Error, Input};
use crate::{
    report::{Flame, FlameNode, FrameKind, Measure},
    text::{self, markup},
};

/// The smallest frames past this many are left out, and counted.
const MAX_FRAMES: usize = 10_000;
const WIDTH: usize = 1200;
const MARGIN: usize = 10;
const ROW: usize = 18;
/// The width of a character in the 12-pixel monospace font.
const COLUMN_WIDTH: f64 = 7.3;
const SCRIPT: &str = include_str!("flamegraph.js");

pub(super) fn write(input: &Input<'_>, output: &mut dyn Write) -> Result<(), Error> {
    let (measure, samples, mut caveats) = input.measured()?;
    let flame = Flame::new(&samples);
    let threshold = flame.threshold(MAX_FRAMES);
    caveats.extend(flame.hidden_text(threshold, measure));
    let inner = (WIDTH - 2 * MARGIN) as f64;
    let lines: Vec<_> = caveats.iter().flat_map(|caveat| text::wrap(caveat, (inner / COLUMN_WIDTH) as usize)).collect();
    let nodes: Vec<_> = flame.nodes(threshold).collect();
    let top = (4 + lines.len()) * ROW;
    let height = top + (nodes.iter().map(|node| node.depth).max().unwrap_or(0) + 1) * ROW + MARGIN;
    let title = format!("{}: {}", measure.title(), measure.value_text(flame.total()));
    writeln!(
        output,
        r##"<?xml version="1.0" encoding="UTF-8"?>
<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="monospace" font-size="12" fill="#1c2230">
<title>{title}</title>
<style>.frame {{ cursor: pointer }} .frame rect {{ stroke: #fff }} .frame:hover rect {{ opacity: .75 }}</style>
<rect width="100%" height="100%" fill="#fff"/>
<text x="{MARGIN}" y="24" font-size="17" font-weight="bold">{title}</text>
<text x="{MARGIN}" y="{}">{}</text>"##,
        2 * ROW + 8,
        markup(&input.report().subject_text()),
    )?;
    for (at, line) in lines.iter().enumerate() {
        let y = (3 + at) * ROW + 8;
        writeln!(output, r##"<text class="caveat" x="{MARGIN}" y="{y}" fill="#8a4b00">{}</text>"##, markup(line))?;
    }
    writeln!(
        output,
        r#"<g id="frames" transform="translate({MARGIN} {top})" data-width="{inner}" data-column="{COLUMN_WIDTH}">"#
    )?;
    nodes.iter().try_for_each(|node| frame(node, measure, flame.total(), inner, output))?;
    Ok(writeln!(output, "</g>\n<script><![CDATA[\n{SCRIPT}]]></script>\n</svg>")?)
}

fn frame(node: &FlameNode, measure: Measure, total: u64, inner: f64, output: &mut dyn Write) -> io::Result<()> {
    let FlameNode { label, offset, value, .. } = node;
    let share = |value: u64| value as f64 / total.max(1) as f64;
    let (x, y, width) = (inner * share(*offset), node.depth * ROW, inner * share(*value));
    let columns = ((width - 6.0) / COLUMN_WIDTH) as usize;
    let fill = match node.kind {
        FrameKind::Group => "#d5dae3",
        FrameKind::Native => "#f6b27a",
        FrameKind::Python => "#9fd49b",
        FrameKind::Plumbing => "#c9c0ea",
        FrameKind::Call => "#8fc4f2",
    };
    writeln!(
        output,
        r#"<g class="frame" data-offset="{offset}" data-value="{value}"><title>{}
{} in {}, {}</title><rect x="{x:.2}" y="{y}" width="{width:.2}" height="{ROW}" fill="{fill}"/><text x="{:.2}" y="{}">{}</text></g>"#,
        markup(label),
        measure.value_text(*value),
        text::counted(node.count, measure.noun()),
        markup(&text::percent(100.0 * share(*value))),
        x + 3.0,
        y + 13,
        markup(&text::elide(label, if columns < 3 { 0 } else { columns })),
    )
}
