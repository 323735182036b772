//! Writes any table as text: in columns, or as a paragraph for each row.

use std::io;

use super::Page;
use crate::{
    report::{
        lines,
        tables::{Detail, Layout, List, Medium, Part, Presence, Tab, Tone, Unit, column},
    },
    text::counted,
    topics::TABLES,
};

/// After the urgent tables, the others follow in the order of these tabs.
const TABS: [Tab; 6] = [Tab::Memory, Tab::Calls, Tab::Kernels, Tab::Tasks, Tab::Gpus, Tab::Processes];
/// The most stacks that are written of one row.
const STACKS: usize = 3;
/// The frames of a row whose stacks are not written out.
const SHORT_STACK: usize = 3;
const INDENT: &str = "      ";

impl Page<'_, '_> {
    pub(super) fn tables(&mut self) -> io::Result<()> {
        let mut tables = TABLES.to_vec();
        tables.sort_by_key(|table| (!table.about().is_urgent, TABS.iter().position(|tab| *tab == table.about().tab)));
        for table in tables {
            let (about, report) = (table.about(), self.report);
            let most = if self.is_summary { about.summary_rows } else { about.text_rows };
            let presence = about.presence_in(report, Medium::Text);
            if most > 0 && presence != Presence::Never {
                self.table(&*table.list(report, Medium::Text, None), most, presence)?;
            }
        }
        Ok(())
    }

    fn table(&mut self, list: &dyn List, most: usize, presence: Presence) -> io::Result<()> {
        let (about, parts) = (list.about(), list.parts(most, self.is_summary));
        let heading =
            |title: &str| if about.caption.is_empty() { title.into() } else { format!("{title} ({})", about.caption) };
        if parts.is_empty() && presence == Presence::IfRows {
            return Ok(());
        } else if parts.is_empty() {
            self.out.heading(&heading(about.title))?;
            self.paragraph("  ", &(about.why_empty)(self.report))?;
        }
        let opened = if self.is_summary { 0 } else { about.opened_rows };
        for part in &parts {
            self.out.heading(&heading(&part.title))?;
            match about.layout {
                Layout::Columns => self.columns(list, part)?,
                Layout::Paragraphs => self.paragraphs(list, &part.rows, opened)?,
            }
            self.more((part.omitted.len(), about.omitted), list.totals_of(&part.omitted))?;
            let details = part.rows.iter().filter(|_| about.layout == Layout::Columns).map(|row| list.detail(*row));
            for detail in details.filter(|detail| !detail.traces.is_empty()).take(opened) {
                self.out.line("")?;
                self.paragraph("  ", &detail.title)?;
                self.opened(&detail)?;
            }
        }
        let notes =
            if !self.is_summary || about.has_notes_in_summary { (about.notes)(self.report) } else { Vec::new() };
        notes.iter().try_for_each(|note| self.paragraph("  ", note))
    }

    fn columns(&mut self, list: &dyn List, part: &Part) -> io::Result<()> {
        let (headings, mut columns) = (list.headings(), part.columns.clone());
        columns.sort_by_key(|at| headings[*at].is_long);
        let titles = columns.iter().map(|at| {
            let is_text = headings[*at].unit.is_words() || headings[*at].unit == Unit::Trend;
            format!("{}{}", if is_text { "<" } else { "" }, headings[*at].text)
        });
        let rows = part.rows.iter().map(|&row| {
            columns.iter().map(move |&at| {
                let depth = if headings[at].priority == column::NAME { list.depth(row) } else { 0 };
                "  ".repeat(depth) + &list.cell(row, at).text()
            })
        });
        lines::write_table(self.out, titles, rows)
    }

    /// The first `opened` rows, unless they are minor, have all their facts and their whole stacks.
    fn paragraphs(&mut self, list: &dyn List, rows: &[usize], opened: usize) -> io::Result<()> {
        for (at, detail) in rows.iter().map(|row| list.detail(*row)).enumerate() {
            if (1..=opened).contains(&at) {
                self.out.line("")?;
            }
            let lead = if self.is_summary { "  ".into() } else { format!("  {:4}", format!("#{}", at + 1)) };
            self.paragraph(&lead, if detail.headline.is_empty() { &detail.title } else { &detail.headline })?;
            if at < opened && !detail.is_minor {
                self.opened(&detail)?;
                continue;
            }
            let mut facts = detail.facts.iter().filter(|(_, tone)| *tone != Tone::Dim);
            facts.try_for_each(|(fact, _)| self.paragraph(INDENT, fact))?;
            match detail.traces.first() {
                Some(trace) => trace
                    .stack
                    .place_and_callers()
                    .take(SHORT_STACK)
                    .try_for_each(|frame| self.out.line(&format!("{INDENT}{}", frame.brief())))?,
                None => self.paragraph(
                    INDENT,
                    &format!("{}: no stack was recorded.", detail.title.trim_end_matches(" (no stack)")),
                )?,
            }
        }
        Ok(())
    }

    fn opened(&mut self, detail: &Detail) -> io::Result<()> {
        detail.facts.iter().try_for_each(|(fact, _)| self.paragraph(INDENT, fact))?;
        for trace in detail.traces.iter().take(STACKS) {
            if !trace.caption.is_empty() {
                self.paragraph(INDENT, &trace.caption)?;
            }
            self.stack(Some(&trace.stack))?;
        }
        match (detail.traces.len() + detail.omitted).checked_sub(STACKS) {
            _ if detail.traces.is_empty() => self.stack(None),
            None | Some(0) => Ok(()),
            Some(more) => {
                self.out.line(&format!("{INDENT}… and {}: see --format json", counted(more as u64, "more stack")))
            }
        }
    }
}
