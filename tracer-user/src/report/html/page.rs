//! What the scripts are given: tabs, each a list of blocks.

use serde::Serialize;

use super::{
    charts::Chart,
    flames::Flames,
    latency::Latencies,
    stacks::Stacks,
    table::{Table, TableBuilder},
};
use crate::{
    model::Interval,
    report::{Report, Series},
    text,
};

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Block {
    /// Each has a label, a figure and a detail.
    Tiles {
        tiles: Vec<[String; 3]>,
    },
    Findings {
        findings: Vec<Finding>,
    },
    Pictures {
        bars: Vec<Bar>,
        notes: Vec<String>,
    },
    List {
        title: String,
        items: Vec<String>,
    },
    Table(Table),
    Chart(Chart),
    Latency(Latencies),
    Flames(Flames),
}

#[derive(Serialize)]
pub struct Finding {
    pub message: String,
    pub details: Vec<String>,
    pub stack: Option<usize>,
}

/// One [`Picture`](crate::report::Picture).
#[derive(Serialize)]
pub struct Bar {
    pub title: String,
    /// The name, the size as text, the bytes, and the glossary's entry.
    pub parts: [(&'static str, String, u64, Option<String>); 5],
}

#[derive(Serialize)]
struct Tab {
    id: &'static str,
    title: &'static str,
    blocks: Vec<Block>,
}

#[derive(Serialize)]
pub struct Content {
    subject: String,
    lead: Vec<String>,
    complete: bool,
    /// The edges of the intervals.
    times: Vec<u64>,
    marks: Vec<(u64, String)>,
    #[serde(flatten)]
    stacks: Stacks,
    tabs: Vec<Tab>,
}

pub struct Page<'a> {
    pub report: &'a Report,
    /// Those that take any time, as the series have them.
    pub intervals: Vec<&'a Interval>,
    pub series: Vec<Series>,
    pub stacks: Stacks,
    tabs: Vec<Tab>,
    /// Of the tab that is being filled.
    blocks: Vec<Block>,
}

impl<'a> Page<'a> {
    pub fn new(report: &'a Report) -> Self {
        let intervals = report.intervals.iter().map(AsRef::as_ref).filter(|interval| interval.duration_ns() > 0);
        Self {
            report,
            intervals: intervals.collect(),
            series: Series::all(report),
            stacks: Stacks::default(),
            tabs: Vec::new(),
            blocks: Vec::new(),
        }
    }

    /// A tab with nothing on it is left out.
    pub fn tab(&mut self, id: &'static str, title: &'static str, fill: fn(&mut Self)) {
        fill(self);
        let blocks = std::mem::take(&mut self.blocks);
        self.tabs.extend((!blocks.is_empty()).then_some(Tab { id, title, blocks }));
    }

    pub fn add(&mut self, block: Block) {
        self.blocks.push(block);
    }

    pub fn list(&mut self, title: &str, items: impl IntoIterator<Item = String>) {
        let items: Vec<_> = items.into_iter().collect();
        self.blocks.extend((!items.is_empty()).then(|| Block::List { title: title.into(), items }));
    }

    /// The rows that matter most come first.
    pub fn table<'p, T>(&'p mut self, title: &str, rows: &'p [T]) -> TableBuilder<'p, 'a, T> {
        TableBuilder::new(self, title, rows)
    }

    pub fn times(&self) -> Vec<u64> {
        let starts = self.intervals.iter().map(|interval| interval.start_ns);
        starts.chain(self.intervals.last().map(|last| last.end_ns)).collect()
    }

    pub fn finish(self) -> Content {
        let run = &self.report.run;
        let started = run.started.as_ref().map(|time| format!(" from {time}")).unwrap_or_default();
        let ending = run.ending.as_ref().map(|ending| format!("; {ending}")).unwrap_or_default();
        let traced = format!("Traced for {}{started}{ending}", text::duration(run.elapsed_ns));
        Content {
            subject: self.report.subject_text(),
            lead: [traced].into_iter().chain(run.label.clone()).collect(),
            complete: self.report.quality.complete,
            times: self.times(),
            marks: self.report.marks.iter().map(|mark| (mark.at_ns, format!("mark {}", mark.number))).collect(),
            stacks: self.stacks,
            tabs: self.tabs,
        }
    }
}
