//! The tabs, and the pages of each.

use super::{
    lists::{self, List},
    view::View,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tab {
    Overview,
    Calls,
    Memory,
    Kernels,
    Tasks,
    Gpus,
    Processes,
    Notes,
}

impl Tab {
    /// In the order of their keys.
    pub const ALL: [Self; 8] = [
        Self::Overview,
        Self::Calls,
        Self::Memory,
        Self::Kernels,
        Self::Tasks,
        Self::Gpus,
        Self::Processes,
        Self::Notes,
    ];

    pub fn number(self) -> usize {
        self as usize + 1
    }

    pub fn name(self) -> &'static str {
        ["Overview", "Calls", "Memory", "Kernels", "Tasks", "GPUs", "Processes", "Notes"][self as usize]
    }

    /// Those that there is something to say on. Every tab has at least one.
    pub fn pages(self, view: &View) -> Vec<Page> {
        Page::all(view).into_iter().filter(|page| page.tab() == self).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Page {
    Overview,
    Calls,
    InFlight,
    Waits,
    Slow,
    Callers,
    Leaks,
    Flame,
    Growth,
    Peak,
    Churn,
    Ledgers,
    Balances,
    Failures,
    Pools,
    Virtual,
    Handles,
    Kernels,
    Copies,
    Directions,
    Graphs,
    GpuTime,
    Tasks,
    Regions,
    Gpus,
    Processes,
    Notes,
}

struct About {
    page: Page,
    tab: Tab,
    name: &'static str,
    list: Option<&'static dyn List>,
    /// It is left out while its list is empty.
    optional: bool,
    /// See [`Request::every_site`](super::view::Request::every_site).
    every_site: bool,
}

impl About {
    const fn new(page: Page, tab: Tab, name: &'static str, list: &'static dyn List) -> Self {
        Self { page, tab, name, list: Some(list), optional: false, every_site: false }
    }

    const fn optional(self) -> Self {
        Self { optional: true, ..self }
    }

    const fn every_site(self) -> Self {
        Self { every_site: true, ..self }
    }
}

static PAGES: &[About] = &[
    About::new(Page::Overview, Tab::Overview, "Findings", &lists::FINDINGS),
    About::new(Page::Calls, Tab::Calls, "Functions", &lists::CALLS).every_site(),
    About::new(Page::InFlight, Tab::Calls, "In flight", &lists::IN_FLIGHT),
    About::new(Page::Waits, Tab::Calls, "Waits", &lists::WAITS).optional().every_site(),
    About::new(Page::Slow, Tab::Calls, "Slowest", &lists::SLOW_CALLS).optional(),
    About::new(Page::Callers, Tab::Calls, "Callers", &lists::CALLERS).every_site(),
    About::new(Page::Leaks, Tab::Memory, "Leaks", &lists::LEAKS),
    About::new(Page::Flame, Tab::Memory, "Flame", &lists::LEAKS),
    About::new(Page::Growth, Tab::Memory, "Growth", &lists::GROWTH).every_site(),
    About::new(Page::Peak, Tab::Memory, "Peak", &lists::PEAK).every_site(),
    About::new(Page::Churn, Tab::Memory, "Churn", &lists::CHURN).every_site(),
    About::new(Page::Ledgers, Tab::Memory, "Ledgers", &lists::LEDGERS),
    About::new(Page::Balances, Tab::Memory, "NVML", &lists::BALANCES).optional(),
    About::new(Page::Failures, Tab::Memory, "Failures", &lists::FAILURES).optional(),
    About::new(Page::Pools, Tab::Memory, "Pools", &lists::POOLS).optional(),
    About::new(Page::Virtual, Tab::Memory, "Virtual", &lists::VIRTUAL).optional(),
    About::new(Page::Handles, Tab::Memory, "Handles", &lists::HANDLES).optional(),
    About::new(Page::Kernels, Tab::Kernels, "Kernels", &lists::KERNELS).every_site(),
    About::new(Page::Copies, Tab::Kernels, "Copies", &lists::COPIES),
    About::new(Page::Directions, Tab::Kernels, "Directions", &lists::DIRECTIONS),
    About::new(Page::Graphs, Tab::Kernels, "Graphs", &lists::GRAPHS).optional().every_site(),
    About::new(Page::GpuTime, Tab::Kernels, "GPU time", &lists::GPU_TIME).optional(),
    About::new(Page::Tasks, Tab::Tasks, "Task tree", &lists::TASKS).every_site(),
    About::new(Page::Regions, Tab::Tasks, "Regions", &lists::REGIONS).every_site(),
    About::new(Page::Gpus, Tab::Gpus, "GPUs", &lists::GPUS),
    About::new(Page::Processes, Tab::Processes, "Processes", &lists::PROCESSES),
    About { page: Page::Notes, tab: Tab::Notes, name: "Notes", list: None, optional: false, every_site: false },
];

impl Page {
    /// Those that there is something to say on, in order.
    pub fn all(view: &View) -> Vec<Self> {
        let shown = |about: &&About| !about.optional || about.list.is_some_and(|list| list.rows(view) > 0);
        PAGES.iter().filter(shown).map(|about| about.page).collect()
    }

    fn about(self) -> &'static About {
        PAGES.iter().find(|about| about.page == self).expect("every page is in the table")
    }

    pub fn tab(self) -> Tab {
        self.about().tab
    }

    pub fn name(self) -> &'static str {
        self.about().name
    }

    pub fn list(self) -> Option<&'static dyn List> {
        self.about().list
    }

    pub fn needs_every_site(self) -> bool {
        self.about().every_site
    }
}
