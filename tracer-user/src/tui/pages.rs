//! The tabs, and the pages of each. Every table that the UI shows is a page.

pub use crate::report::tables::Tab;
use crate::{
    report::{FINDINGS, tables::AnyTable},
    topics::{TABLES, calls, copies, devices, failures, memory, processes, regions, threads},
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

/// The key of a table, or a name for one of the two pages that are not tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Page(&'static str);

impl Page {
    pub const FLAME: Self = Self("flame");
    pub const NOTES: Self = Self("notes");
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

    /// The flame graph is drawn from the table of leaks.
    pub fn table(self) -> Option<&'static dyn AnyTable> {
        let page = if self == Self::FLAME { Self::LEAKS } else { self };
        TABLES.iter().copied().find(|table| Self::of(*table) == page)
    }

    pub fn tab(self) -> Tab {
        self.table().map_or(Tab::Notes, |table| table.about().tab)
    }

    pub fn name(self) -> &'static str {
        match self.table().map(AnyTable::about) {
            Some(_) if self == Self::FLAME => "Flame",
            Some(about) => about.short_title.unwrap_or(about.title),
            None => "Notes",
        }
    }

    pub fn needs_every_site(self) -> bool {
        self.table().is_some_and(|table| table.about().needs_every_site)
    }
}
