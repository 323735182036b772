//! What the scripts are given: tabs, each a list of blocks.

pub mod charts;
mod flames;
mod latency;

use serde::Serialize;

use self::{charts::Chart, flames::Flames, latency::Latencies};
use super::{stacks::Stacks, table::Table};
use crate::{
    model::Interval,
    report::{
        Report, Series,
        tables::{self, About, AnyTable, Medium, Part, Presence},
    },
    topics::TABLES,
};

const MAX_ROWS: usize = 500;
const SUMMARY_ROWS: usize = 5;
/// The most tables that the groups of one table become.
const MAX_PARTS: usize = 64;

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
    shortfall: Option<&'static str>,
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

    /// Adds all the tables of a tab.
    pub fn tables(&mut self, tab: tables::Tab) {
        TABLES.iter().filter(|table| table.about().tab == tab).for_each(|table| self.table(*table, false));
    }

    /// Adds the first rows of the tables that a summary has: of the urgent ones, or of the others.
    pub fn summaries(&mut self, is_urgent: bool) {
        let wanted = |about: &About| about.summary_rows > 0 && about.is_urgent == is_urgent;
        let mut tables: Vec<_> = TABLES.iter().filter(|table| wanted(table.about())).collect();
        tables.sort_by_key(|table| table.about().tab != tables::Tab::Memory);
        tables.into_iter().for_each(|table| self.table(*table, true));
    }

    fn table(&mut self, table: &'static dyn AnyTable, is_summary: bool) {
        let (about, report) = (table.about(), self.report);
        let presence = about.presence_in(report, Medium::Html);
        if presence == Presence::Never {
            return;
        }
        let list = table.list(report, Medium::Html, None);
        let most = if is_summary { about.summary_rows.clamp(SUMMARY_ROWS, MAX_ROWS) } else { MAX_ROWS };
        let (mut parts, mut notes) = (list.parts(most, is_summary), Vec::new());
        if parts.is_empty() && presence == Presence::Always {
            parts.push(Part { title: about.title.into(), ..Part::default() });
            notes.push((about.why_empty)(report));
        }
        if parts.len() > MAX_PARTS {
            notes
                .push(format!("These are the first {MAX_PARTS} of {} tables. --format csv has them all.", parts.len()));
            parts.truncate(MAX_PARTS);
        }
        notes.extend((!is_summary || about.has_notes_in_summary).then(|| (about.notes)(report)).into_iter().flatten());
        let mut tables: Vec<_> = parts.into_iter().map(|part| Table::new(&*list, part, &mut self.stacks)).collect();
        tables.last_mut().into_iter().for_each(|last| last.notes.append(&mut notes));
        self.blocks.extend(tables.into_iter().map(Block::Table));
    }

    pub fn times(&self) -> Vec<u64> {
        let starts = self.intervals.iter().map(|interval| interval.start_ns);
        starts.chain(self.intervals.last().map(|last| last.end_ns)).collect()
    }

    pub fn finish(self) -> Content {
        let run = &self.report.run;
        Content {
            subject: self.report.subject_text(),
            lead: [run.span_text()].into_iter().chain(run.label.clone()).chain(run.filter_texts()).collect(),
            shortfall: self.report.quality.shortfall(),
            times: self.times(),
            marks: self.report.marks.iter().map(|mark| (mark.at_ns, format!("mark {}", mark.number))).collect(),
            stacks: self.stacks,
            tabs: self.tabs,
        }
    }
}
