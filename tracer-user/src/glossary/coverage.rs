//! Keeps the glossary whole. Headings are read from the views' source, since no one report shows every table.

use std::{collections::BTreeSet, fs, path::Path};

use regex_lite::Regex;

use super::lookup;
use crate::{
    report::{self, Format, Report, fixture, metric_label},
    samplers::Metric,
};

fn source_under(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| source_under(&entry.unwrap().path())).collect(),
        Err(_) => fs::read_to_string(path).unwrap(),
    }
}

fn captures(pattern: &str, text: &str) -> Vec<String> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found[1].to_owned()).collect()
}

fn in_source(path: &str, pattern: &str) -> Vec<String> {
    captures(pattern, &source_under(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(path)))
}

/// `known` shows that the search for `words` works.
#[track_caller]
fn assert_explained(words: &[String], known: &str) {
    assert!(words.iter().any(|word| word == known), "{known} is not among {words:?}");
    let missing: BTreeSet<_> = words.iter().filter(|word| lookup(word).is_none()).collect();
    assert!(missing.is_empty(), "add these to tracer-user/src/glossary: {missing:?}");
}

#[test]
fn every_column_of_the_csv_has_an_entry() {
    let mut csv = Vec::new();
    report::write(&Report::new(&fixture::waiting()), Format::Csv, &mut csv).unwrap();
    let header = String::from_utf8(csv).unwrap().lines().next().unwrap().to_owned();
    assert_explained(&header.split(',').map(String::from).collect::<Vec<_>>(), "p99_ns");
}

#[test]
fn every_heading_of_the_text_and_html_reports_has_an_entry() {
    let lists = in_source("report", r"(?:table::write\(\s*[\w.]+,|let headings =)\s*\[([^\]]*)\]");
    let mut headings = captures(r#""([^"]*)""#, &lists.concat());
    let column = r#"\.(?:text|maybe|code|figure|count|bytes|time|id|percent|bandwidth)\(\s*"([^"]+)",\s*\|"#;
    headings.extend(in_source("report", column));
    assert_explained(&headings, "<function");
}

#[test]
fn every_heading_of_the_ui_has_an_entry() {
    assert_explained(&in_source("tui/lists", r#"\(\s*"([^"]+)",\s*\d+,"#), "p99");
}

#[test]
fn every_metric_and_kind_of_finding_has_an_entry() {
    let names = Metric::ALL.iter().flat_map(|metric| [format!("{metric:?}"), metric_label(*metric).into()]);
    assert_explained(&names.collect::<Vec<_>>(), "SM clock");
    assert_explained(&in_source("topics", r"FindingKind::([A-Z]\w+)"), "IdleGpu");
}
