//! Writes the metrics of handles, such as streams and events, that were created and not destroyed.

use std::collections::BTreeMap;

use super::exposition::Page;
use crate::report::{Report, json_name};

pub(super) fn write(report: &Report, page: &mut Page) {
    // A kind keeps its series once it has had a handle, so that it can be seen to fall to 0.
    let sites = report.intervals.iter().flat_map(|interval| interval.handles.keys());
    let mut kinds: BTreeMap<_, [f64; 2]> = sites.map(|site| (site.kind, [0.0; 2])).collect();
    for row in report.handles.iter().filter(|row| row.released_by.is_none()) {
        let [live, leaking] = kinds.entry(row.kind).or_default();
        *live += row.count as f64;
        *leaking += if row.leaking { row.count as f64 } else { 0.0 };
    }
    let each = |at: usize| kinds.iter().map(move |(kind, sums)| (vec![("kind", json_name(kind))], Some(sums[at])));
    page.metric("handles_live", "Handles created during the run and not destroyed.", each(0));
    page.metric("handles_leaking", "Live handles of the sites that leak.", each(1));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{probes::api::HandleKind, report::fixture::with_handles};

    #[test]
    fn a_kind_is_counted_until_its_last_handle_has_gone() {
        for (left, leaking) in [(300, 300), (5, 0), (0, 0)] {
            let mut page = Page::default();
            write(&Report::new(&with_handles(HandleKind::Stream, &[], &[1, left], |_, _| {})), &mut page);
            for (name, value) in [("live", left), ("leaking", leaking)] {
                let line = format!("gputrace_handles_{name}{{kind=\"stream\"}} {value}\n");
                assert!(page.to_string().contains(&line), "{page}");
            }
        }
    }
}
