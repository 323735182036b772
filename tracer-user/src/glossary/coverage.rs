//! Keeps the glossary whole, and the descriptions of the tables sound.

use std::collections::BTreeSet;

use super::lookup;
use crate::{
    report::{self, Format, Report, fixture, metric_label, tables::column::NAME},
    samplers::Metric,
    topics::TABLES,
};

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
    let keyed = TABLES.iter().flat_map(|table| table.headings()).filter(|heading| heading.help().is_some());
    let keys: BTreeSet<_> = keyed.map(|heading| heading.key).collect();
    assert_explained(
        &header.split(',').filter(|it| !keys.contains(it)).map(String::from).collect::<Vec<_>>(),
        "p99_ns",
    );
}

#[test]
fn every_table_has_a_key_of_its_own_one_naming_column_and_help_for_each_column() {
    let mut keys = BTreeSet::new();
    for table in TABLES {
        let (key, headings) = (table.about().key, table.headings());
        assert!(!key.is_empty() && keys.insert(key), "{key}");
        assert_eq!(headings.iter().filter(|heading| heading.priority == NAME).count(), 1, "{key}");
        for heading in headings {
            assert!(
                heading.help().is_some(),
                "{key}: say what `{}` means, with `means` or in the glossary",
                heading.text
            );
        }
    }
}

#[test]
fn every_metric_and_kind_of_finding_has_an_entry() {
    let names = Metric::every().flat_map(|metric| [format!("{metric:?}"), metric_label(metric).into()]);
    assert_explained(&names.collect::<Vec<_>>(), "SM clock");
    let source = include_str!("../report/findings/finding.rs").split("pub enum FindingKind {").nth(1).unwrap();
    let variants = source.lines().take_while(|line| *line != "}").filter_map(|line| line.trim().strip_suffix(','));
    assert_explained(&variants.filter(|line| !line.starts_with('/')).map(String::from).collect::<Vec<_>>(), "IdleGpu");
}
