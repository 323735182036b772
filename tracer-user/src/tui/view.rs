//! What the screen is drawn from: a report of the chosen part of a recording.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::pages::{Page, Tab};
use crate::{
    model::{Filter, FilterError, Recording},
    report::{
        Report, StackCache,
        tables::{Derived, List, Medium, Presence, Table},
    },
    target::{Pid, ProcessId},
    topics::TABLES,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Window {
    #[default]
    Whole,
    Seconds(u64),
}

impl Window {
    pub const ALL: [Self; 4] = [Self::Whole, Self::Seconds(10), Self::Seconds(60), Self::Seconds(600)];

    pub fn text(self) -> String {
        match self {
            Self::Whole => "whole run".into(),
            Self::Seconds(seconds @ ..60) => format!("last {seconds} s"),
            Self::Seconds(seconds) => format!("last {} min", seconds / 60),
        }
    }
}

/// The part of the run that the user has chosen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Scope {
    pub window: Window,
    pub process: Option<ProcessId>,
    /// A CUDA ordinal.
    pub device: Option<u32>,
}

impl Scope {
    pub fn of(self, recording: &Recording) -> Result<Cow<'_, Recording>, FilterError> {
        let filter = self.filter(recording);
        if filter == Filter::default() {
            Ok(Cow::Borrowed(recording))
        } else {
            recording.filtered(&filter).map(Cow::Owned)
        }
    }

    /// [`Self::of`], for a screen, which shows no single call.
    fn on_screen(self, recording: &Recording) -> Result<Cow<'_, Recording>, FilterError> {
        match self.filter(recording) {
            filter if filter == Filter::default() => Ok(Cow::Borrowed(recording)),
            filter => recording.filtered_without_calls(&filter).map(Cow::Owned),
        }
    }

    fn filter(self, recording: &Recording) -> Filter {
        let mut filter = Filter { devices: Vec::from_iter(self.device), ..Filter::default() };
        if let Some(process) = self.process.and_then(|id| recording.meta.processes.get(&id)) {
            // Ranks on different machines can have the same PID.
            let namesakes = recording.meta.processes.values().filter(|other| other.pid == process.pid).count();
            match process.rank.filter(|_| namesakes > 1) {
                Some(rank) => filter.ranks.push(rank),
                None => filter.pids.push(process.pid),
            }
        }
        filter.from_ns = match self.window {
            Window::Whole => None,
            Window::Seconds(seconds) => recording.elapsed_ns().checked_sub(seconds * 1_000_000_000),
        };
        filter
    }
}

/// What the screen asks of a view.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Request {
    pub scope: Scope,
    /// The tables that have a row for every site or stack, which cost as much again as the rest.
    pub every_site: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Live,
    Saved,
}

pub struct View {
    pub report: Arc<Report>,
    pub request: Request,
    pub origin: Origin,
    /// Why it is of the whole run, though a part was asked for.
    pub refusal: Option<FilterError>,
    /// What the scope could not narrow.
    pub caveats: Vec<String>,
    /// Those that there is something to say on, in order. Except in a dump, every tab has at least one.
    pub pages: Vec<Page>,
    /// The rows that the report does not have as they are shown.
    derived: BTreeMap<Page, Derived>,
    pub whole: Whole,
}

/// Facts of the whole run, whatever part is chosen.
pub struct Whole {
    pub started_unix_ns: i64,
    pub elapsed_ns: u64,
    pub lost_events: u64,
    pub processes: Vec<(ProcessId, Pid, String)>,
    pub devices: BTreeSet<u32>,
}

impl View {
    pub fn new(recording: &Recording, mut request: Request, origin: Origin, stacks: &mut StackCache) -> Self {
        let (part, refusal) = match request.scope.on_screen(recording) {
            Ok(part) => (part, None),
            Err(refusal) => (Cow::Borrowed(recording), Some(refusal)),
        };
        if refusal.is_some() {
            request.scope = Scope::default();
        }
        let added = part.meta.notes.len().saturating_sub(recording.meta.notes.len());
        let caveats = part.meta.notes[..added].iter().map(|note| note.text.clone()).collect();
        let report = if origin == Origin::Live { Report::live(&part, stacks) } else { Report::saved(&part, stacks) };
        let report = if request.every_site { report.with_every_site(&part, stacks) } else { report };
        let (mut pages, mut derived) = (Vec::new(), BTreeMap::new());
        for table in TABLES {
            let (page, presence) = (Page::of(*table), table.about().presence_in(&report, Medium::Ui));
            if presence == Presence::Never {
                continue;
            }
            derived.extend(table.derive(&report).map(|rows| (page, rows)));
            if presence == Presence::Always || table.list(&report, Medium::Ui, derived.get(&page)).len() > 0 {
                pages.push(page);
                pages.extend(page.flames());
            }
        }
        pages.push(Page::NOTES);
        pages.sort_by_key(|page| page.tab().number());
        let processes = recording.meta.processes.iter();
        let whole = Whole {
            started_unix_ns: recording.meta.run.started_unix_ns,
            elapsed_ns: recording.elapsed_ns(),
            lost_events: recording.total.quality.lost_events,
            processes: processes.map(|(id, process)| (*id, process.pid, process.command.clone())).collect(),
            devices: recording.tables.ledgers.keys().filter_map(|ledger| ledger.device).collect(),
        };
        Self { report: Arc::new(report), request, origin, refusal, caveats, pages, derived, whole }
    }

    pub fn pages_of(&self, tab: Tab) -> Vec<Page> {
        self.pages.iter().copied().filter(|page| page.tab() == tab).collect()
    }

    pub fn list(&self, page: Page) -> Option<Box<dyn List + '_>> {
        page.table().map(|table| table.list(&self.report, Medium::Ui, self.derived.get(&Page::of(table))))
    }

    pub fn rows<R: Clone + Send + Sync>(&self, table: &Table<R>) -> Cow<'_, [R]> {
        table.rows_of(&self.report, self.derived.get(&Page::of(table)))
    }

    /// Whether it has all that `request` asks for.
    pub fn serves(&self, request: Request) -> bool {
        self.request.scope == request.scope && (self.request.every_site || !request.every_site)
    }
}
