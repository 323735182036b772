//! The tabs, and the pages of each. Every table that the UI shows is a page.

pub use crate::report::tables::Tab;
use crate::{
    report::{FINDINGS, Measure, tables::AnyTable},
    topics::{TABLES, calls, copies, devices, failures, gaps, memory, processes, profile, regions, threads},
};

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
}

/// The key of a table, or a name for one of the pages that are not tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Page(&'static str);

impl Page {
    pub const FLAME: Self = Self("flame");
    pub const NOTES: Self = Self("notes");
    /// Each flame graph, with the page that it follows, its name, and what it measures.
    const FLAMES: [(Self, Self, &'static str, Measure); 4] = [
        (Self::FLAME, Self::LEAKS, "Flame", Measure::Outstanding),
        (Self("gap flame"), Self(gaps::tables::GAPS.about.key), "Gap flame", Measure::Gaps),
        (Self("CPU flame"), Self(profile::tables::PROFILE.about.key), "CPU flame", Measure::Cpu),
        (Self("off-CPU flame"), Self(profile::tables::PROFILE.about.key), "Off-CPU flame", Measure::OffCpu),
    ];
    // These have more than their table on the screen, or are reached from another page.
    pub const OVERVIEW: Self = Self(FINDINGS.about.key);
    pub const CALLS: Self = Self(calls::tables::CALLS.about.key);
    pub const IN_FLIGHT: Self = Self(calls::tables::IN_FLIGHT.about.key);
    pub const LEAKS: Self = Self(memory::tables::LEAKS.about.key);
    pub const GROWTH: Self = Self(regions::tables::GROWTH.about.key);
    pub const CHURN: Self = Self(memory::tables::CHURN.about.key);
    pub const LEDGERS: Self = Self(memory::tables::LEDGERS.about.key);
    pub const BALANCES: Self = Self(devices::tables::BALANCES.about.key);
    pub const OUT_OF_MEMORY: Self = Self(failures::tables::OUT_OF_MEMORY.about.key);
    pub const BAD_FREES: Self = Self(failures::tables::BAD_FREES.about.key);
    pub const COPIES: Self = Self(copies::tables::TRANSFERS.about.key);
    pub const THREADS: Self = Self(threads::tables::THREADS.about.key);
    pub const GPUS: Self = Self(devices::tables::GPUS.about.key);
    pub const PROCESSES: Self = Self(processes::tables::PROCESSES.about.key);

    pub fn of(table: &dyn AnyTable) -> Self {
        Self(table.about().key)
    }

    /// Returns what the page measures, if it is a flame graph.
    pub fn measure(self) -> Option<Measure> {
        Self::FLAMES.iter().find(|flame| flame.0 == self).map(|flame| flame.3)
    }

    pub fn is_flame(self) -> bool {
        self.measure().is_some()
    }

    /// Lists the flame graphs that follow this page.
    pub fn flames(self) -> impl Iterator<Item = Self> {
        Self::FLAMES.into_iter().filter(move |flame| flame.1 == self).map(|flame| flame.0)
    }

    /// Returns the page that a flame graph follows, or else the page itself.
    pub fn listed(self) -> Self {
        Self::FLAMES.iter().find(|flame| flame.0 == self).map_or(self, |flame| flame.1)
    }

    pub fn table(self) -> Option<&'static dyn AnyTable> {
        TABLES.iter().copied().find(|table| Self::of(*table) == self.listed())
    }

    pub fn tab(self) -> Tab {
        self.table().map_or(Tab::Notes, |table| table.about().tab)
    }

    pub fn name(self) -> &'static str {
        let of_flame = Self::FLAMES.iter().find(|flame| flame.0 == self).map(|flame| flame.2);
        let of_table = || self.table().map(AnyTable::about).map(|about| about.short_title.unwrap_or(about.title));
        of_flame.or_else(of_table).unwrap_or("Notes")
    }

    pub fn needs_every_site(self) -> bool {
        self.measure().is_some_and(Measure::is_time) || self.table().is_some_and(|table| table.about().needs_every_site)
    }
}
