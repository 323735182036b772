//! Names the user's rules that hid nothing, since they may have a typo or be out of date.

use std::collections::BTreeSet;

use crate::{
    report::{Report, Suppressions},
    text,
};

/// The unused rules that a notice names. Valgrind's own file has dozens.
const NAMED_RULES: usize = 5;

impl Suppressions {
    /// Returns sentences on the user's files and rules that hid nothing in any of the reports.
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
}
