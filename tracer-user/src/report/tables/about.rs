//! What a table is called and where it appears, whatever the type of its rows.

use crate::report::Report;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Medium {
    Text,
    Html,
    Ui,
}

/// The tabs of the UI. The HTML report has the same ones, and the text report has its tables in the same groups.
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

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Presence {
    Never,
    IfRows,
    /// Without rows, the table says why it has none.
    Always,
}

impl Presence {
    pub fn always_if(condition: bool) -> Self {
        if condition { Self::Always } else { Self::IfRows }
    }

    pub fn only_if(condition: bool) -> Self {
        if condition { Self::IfRows } else { Self::Never }
    }
}

/// How the text report writes a table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    Columns,
    /// Each row is written as its [`Detail`](super::Detail): a headline, facts and stacks.
    Paragraphs,
}

#[derive(Clone, Copy)]
pub struct About {
    /// Names the table in CSV and for `explain`.
    pub key: &'static str,
    pub title: &'static str,
    /// A shorter title for the UI's row of pages, if one is needed.
    pub short_title: Option<&'static str>,
    /// Says in a few words what the figures are.
    pub caption: &'static str,
    pub tab: Tab,
    /// The text report puts it before all other tables.
    pub is_urgent: bool,
    /// Its rows or their details are empty unless the report was made [`with_every_site`](Report::with_every_site).
    pub needs_every_site: bool,
    pub presence: fn(&Report, Medium) -> Presence,
    pub why_empty: fn(&Report) -> String,
    /// What the UI says of an opened row that has no stack.
    pub why_no_stack: &'static str,
    /// Sentences that go below the table.
    pub notes: fn(&Report) -> Vec<String>,
    pub has_notes_in_summary: bool,
    /// What text calls the rows that it has no room for, after their number.
    pub omitted: &'static str,
    pub layout: Layout,
    /// The most rows that the text report shows, of each group if there are groups.
    pub text_rows: usize,
    /// How many of those rows have their whole stacks written out.
    pub opened_rows: usize,
    /// The most rows that the closing summary shows. A table that has any is on the HTML report's overview too.
    pub summary_rows: usize,
}

impl About {
    /// A dump sees no calls, so it leaves out the tables that would only say that they have no rows.
    pub fn presence_in(&self, report: &Report, medium: Medium) -> Presence {
        match (self.presence)(report, medium) {
            Presence::Always if report.run.dump && self.tab != Tab::Overview => Presence::IfRows,
            presence => presence,
        }
    }

    pub const DEFAULT: Self = Self {
        key: "",
        title: "",
        short_title: None,
        caption: "",
        tab: Tab::Memory,
        is_urgent: false,
        needs_every_site: false,
        presence: |_, _| Presence::IfRows,
        why_empty: |_| "None.".into(),
        why_no_stack: "",
        notes: |_| Vec::new(),
        has_notes_in_summary: false,
        omitted: "more",
        layout: Layout::Columns,
        text_rows: 20,
        opened_rows: 0,
        summary_rows: 0,
    };
}
