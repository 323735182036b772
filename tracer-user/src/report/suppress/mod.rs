//! Suppressions: which leak rows are folded away, and their totals. They never change a capture.

mod file;
mod matcher;
mod parse;
#[cfg(test)]
mod tests;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::Arc,
};

use anyhow::Result;
use serde::Serialize;

use self::{matcher::Pattern, parse::Rule};
use super::{Class, Leak, Report, Stack};
use crate::{
    model::{Amount, Merge, Site, Trend},
    probes::api::Space,
    text,
};

/// A site too young for a trend counts as one-time only with this many blocks or fewer.
const FEW_BLOCKS: u64 = 16;
/// The unused rules that a notice names. Valgrind's own file has dozens.
const NAMED_RULES: usize = 5;

/// The default is the built-in rules alone.
#[derive(Clone, Debug, Default)]
pub struct Suppressions {
    rules: Arc<[Rule]>,
    /// The files that hold no rule about leaks.
    idle_files: Vec<String>,
    no_built_in: bool,
}

impl Suppressions {
    pub fn load(files: &[PathBuf], built_in: bool) -> Result<Self> {
        let (mut rules, mut idle_files) = (Vec::new(), Vec::new());
        for path in files {
            let name = path.display().to_string();
            let found = parse::rules(&file::read(path)?, &name)?;
            idle_files.extend(found.is_empty().then_some(name));
            rules.extend(found);
        }
        Ok(Self { rules: rules.into(), idle_files, no_built_in: !built_in })
    }

    /// Sentences on the user's files and rules that hid nothing in any of the reports.
    pub(crate) fn unused<'a>(&self, reports: impl IntoIterator<Item = &'a Report>) -> Vec<String> {
        let mut seen = BTreeSet::new();
        for report in reports {
            seen.extend(report.suppressed.iter().filter_map(|row| row.source.as_deref()));
            seen.extend(report.suppressed_handles.iter().map(|row| row.source.as_str()));
        }
        let unused: Vec<_> = self.rules.iter().filter(|rule| seen.insert(&rule.source)).collect();
        let mut names: Vec<_> =
            unused.iter().take(NAMED_RULES).map(|rule| format!("{} ({})", rule.name, rule.source)).collect();
        names.extend((unused.len() > NAMED_RULES).then(|| "and more".into()));
        let rules = (!unused.is_empty()).then(|| {
            format!("{} matched nothing: {}.", text::counted(unused.len() as u64, "suppression"), names.join(", "))
        });
        let idle = |file| format!("{file} has no Memcheck:Leak suppression, and so matched nothing.");
        self.idle_files.iter().map(idle).chain(rules).collect()
    }

    /// The rules whose frames match, in the order of the files.
    pub(super) fn matching(&self, allocator: &str, stack: Option<&Stack>) -> Arc<[usize]> {
        let subject = matcher::Subject::new(allocator, stack.map_or(&[], |stack| &stack.frames));
        (0..self.rules.len()).filter(|at| subject.matches(&self.rules[*at].frames)).collect()
    }

    pub(super) fn has_rules(&self) -> bool {
        !self.rules.is_empty()
    }

    /// `matching` is what [`Self::matching`] gave for the row's site.
    pub(super) fn reason(&self, leak: &Leak, site: &Site, matching: &[usize]) -> Option<Reason> {
        if let Some(rule) = matching.iter().find(|rule| self.rules[**rule].covers(leak.class)) {
            return Some(Reason::Rule(*rule));
        }
        if self.no_built_in || !leak.space.is_host() {
            return None;
        }
        let owner = leak.stack.as_ref()?.owner.as_ref().filter(|owner| owner.is_cuda)?;
        let lost = site.classes.keys().any(|class| matches!(Class::from(*class), Class::Definite | Class::Indirect));
        let one_time = leak.trend.map_or(site.totals.live().blocks <= FEW_BLOCKS, |trend| trend != Trend::Growing);
        (one_time && !lost).then(|| Reason::OneTime(owner.name.clone()))
    }

    /// The first of the `matching` rules that covers what no scan has classed.
    pub(super) fn first_for_unscanned(&self, matching: &[usize]) -> Option<usize> {
        matching.iter().copied().find(|rule| self.rules[*rule].covers(Class::Unscanned))
    }

    pub(super) fn name_and_source(&self, rule: usize) -> (String, String) {
        (self.rules[rule].name.clone(), self.rules[rule].source.clone())
    }

    pub(super) fn rows(&self, hidden: Hidden) -> Vec<Suppressed> {
        let rows = hidden.0.into_iter().map(|((reason, space), (amount, rows, one_time))| {
            let (rule, source) = match reason {
                Reason::Rule(at) => (self.rules[at].name.clone(), Some(self.rules[at].source.clone())),
                Reason::OneTime(library) => (format!("one-time allocations of {library}"), None),
            };
            Suppressed { rule, source, space, bytes: amount.bytes, blocks: amount.blocks, rows, one_time }
        });
        let mut rows: Vec<_> = rows.collect();
        rows.sort_by_key(|row| Reverse(row.bytes));
        rows
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reason {
    Rule(usize),
    OneTime(Arc<str>),
}

/// The amount and the number of the rows that were folded away, and those that a built-in rule took.
#[derive(Default)]
pub(super) struct Hidden(BTreeMap<(Reason, Space), (Amount, u64, Vec<Leak>)>);

impl Hidden {
    pub fn add(&mut self, reason: Reason, leak: Leak) {
        let is_built_in = matches!(reason, Reason::OneTime(_));
        let (amount, rows, one_time) = self.0.entry((reason, leak.space)).or_default();
        amount.absorb(&Amount { blocks: leak.blocks, bytes: leak.bytes });
        *rows += 1;
        one_time.extend(is_built_in.then_some(leak));
    }
}

/// What one rule took out of `leaks`, in one space.
#[derive(Clone, Debug, Serialize)]
pub struct Suppressed {
    pub rule: String,
    /// `file:line`; `None` for a built-in rule.
    pub source: Option<String>,
    pub space: Space,
    pub bytes: u64,
    pub blocks: u64,
    pub rows: u64,
    /// The rows themselves, if the rule is built in.
    #[serde(skip)]
    pub(crate) one_time: Vec<Leak>,
}

impl Suppressed {
    /// Such as `1.0 KiB of heap memory in 2 blocks: cache (my.supp:1)`.
    pub fn text(&self) -> String {
        format!(
            "{} of {} memory in {}: {} ({})",
            text::bytes(self.bytes),
            self.space.name(),
            text::counted(self.blocks, "block"),
            self.rule,
            self.source.as_deref().unwrap_or("built in"),
        )
    }

    /// How to see what `rows` stand for.
    pub fn advice(rows: &[Self]) -> Option<&'static str> {
        match [false, true].map(|from_file| rows.iter().any(|row| row.source.is_some() == from_file)) {
            [true, true] => Some("To see them, report with --no-default-suppressions and without --suppressions."),
            [true, false] => Some("To see them, report with --no-default-suppressions."),
            [false, true] => Some("To see them, report without --suppressions."),
            [false, false] => None,
        }
    }
}
