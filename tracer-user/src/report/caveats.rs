//! What travels with every export, since its reader may never see the report.

use super::Report;
use crate::text;

pub const HOST_TIME: &str = "Call times are host time, not GPU time, and include some of the probes' own: an \
                             asynchronous call returns before its work is done.";

impl Report {
    /// Printable sentences: the label, whether the run is complete, and the notes.
    pub fn caveats(&self) -> Vec<String> {
        let label = self.run.label.as_ref().map(|label| format!("Label: {label}"));
        let incomplete = (!self.quality.complete).then(|| "Incomplete: calls were, or may have been, missed.".into());
        let all = label.into_iter().chain(incomplete).chain(self.quality.notes.iter().cloned());
        all.map(|caveat| text::printable(&caveat).into_owned()).collect()
    }

    /// Such as `./train --epochs 3 (pid 4242) and 3 more processes`, printable.
    pub fn subject_text(&self) -> String {
        let Some((first, others)) = self.processes.split_first() else { return "no process".into() };
        let more = match others.iter().filter(|process| !process.worker).count() {
            0 => String::new(),
            1 => " and 1 more process".into(),
            more => format!(" and {more} more processes"),
        };
        format!("{} (pid {}){more}", text::elide(&text::printable(&first.command), 100), first.pid)
    }
}
