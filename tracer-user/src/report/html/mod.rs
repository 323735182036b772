//! The report as one HTML file that needs no network: its content as JSON, and the scripts that draw it.
//!
//! Every part has a limit, so the file's size does not grow with the run's.

mod overview;
mod page;
mod stacks;
mod table;
mod tabs;

use std::io::{self, Write};

use serde_json::Value;

use self::page::Page;
use super::Report;
use crate::text;

/// Bounds any one text.
const MAX_COLUMNS: usize = 600;
const STYLE: &str = include_str!("assets/page.css");
const SCRIPT: &str = concat!(
    include_str!("assets/dom.js"),
    include_str!("assets/table.js"),
    include_str!("assets/axes.js"),
    include_str!("assets/chart.js"),
    include_str!("assets/latency.js"),
    include_str!("assets/flame.js"),
    include_str!("assets/picture.js"),
    include_str!("assets/page.js"),
);

pub(super) fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let mut page = Page::new(report);
    tabs::fill(&mut page);
    let mut content = serde_json::to_value(page.finish())?;
    tame(&mut content);
    // With no `<`, nothing in it can end its element.
    let content = content.to_string().replace('<', r"\u003c");
    writeln!(
        out,
        r#"<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>gputrace: {}</title>
<style>
{STYLE}</style>
</head>
<body>
<noscript>This report is drawn by its own scripts. Allow them, or use gputrace report --format text.</noscript>
<div id="tip" role="tooltip" hidden></div>
<script id="report" type="application/json">{content}</script>
<script type="module">
{SCRIPT}</script>
</body>
</html>"#,
        text::markup(&report.subject_text()),
    )
}

/// Makes every text printable and short, wherever it came from.
fn tame(value: &mut Value) {
    match value {
        Value::String(string) => *string = text::elide(&text::printable(string), MAX_COLUMNS).into_owned(),
        Value::Array(items) => items.iter_mut().for_each(tame),
        Value::Object(members) => members.values_mut().for_each(tame),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::fixture::*;

    #[test]
    fn the_page_stops_growing_with_the_number_of_sites_and_says_what_it_leaves_out() {
        let page = |sites: u64| {
            let mut recording = host();
            for site in 0..sites {
                let frames = (0..8).map(|depth| format!("app|site_{site:05}_depth_{depth}")).collect::<Vec<_>>();
                add_heap_site(&mut recording, &frames.iter().map(String::as_str).collect::<Vec<_>>(), 1, 10_000 + site);
            }
            let mut page = Vec::new();
            write(&Report::new(&recording), &mut page).unwrap();
            String::from_utf8(page).unwrap()
        };
        let (few, many) = (page(600), page(1800));
        assert!(many.len() < few.len() * 11 / 10, "{} against {}", many.len(), few.len());
        assert!(many.contains("These are 500 of 1,800 rows") && many.contains("Not drawn, but counted"));
    }
}
