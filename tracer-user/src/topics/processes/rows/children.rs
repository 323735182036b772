//! Notes on the children of traced processes: which were followed, and where calls may have been missed.

use crate::{
    model::{Children, Meta, Pids},
    text::{self, duration},
};

/// Says whether calls of children may have been missed. Children without probes count only if some process never loaded
/// CUDA, since that one is a launcher and the calls are its children's.
pub(crate) fn missed_calls(meta: &Meta) -> bool {
    let has_launcher = meta.probed_processes().any(|(_, process)| process.libraries.is_empty());
    meta.children.doubtful.count != 0 || (meta.children.untraced.count != 0 && has_launcher)
}

pub(crate) fn notes(meta: &Meta) -> Vec<String> {
    let Children { count, probed, longest_gap_ns, doubtful, untraced, workers } = &meta.children;
    let mut notes = Vec::new();
    if untraced.count != 0 {
        let pids = named(untraced);
        notes.push(format!("Child processes are not traced ({pids}). Leave out --no-children to trace them."));
    } else if count > workers || *probed != 0 {
        let gap = longest_gap_ns.map(|gap| format!(" A new one had its probes within {}.", duration(gap)));
        notes.push(format!(
            "Child processes followed: {}. Those with no calls to show are not listed.{}",
            text::count(*count),
            gap.unwrap_or_default()
        ));
    }
    notes.extend((*workers != 0).then(|| workers_note(meta)));
    if doubtful.count != 0 {
        notes.push(format!(
            "Calls may have been missed in children that ran before they had probes ({}). To see a program's first \
             call, start it under a `gputrace run` of its own.",
            named(doubtful)
        ));
    }
    notes
}

fn workers_note(meta: &Meta) -> String {
    let rows = meta.processes.values().filter(|process| process.worker);
    let listed = rows.map(|row| row.earlier_workers.saturating_add(1)).fold(0, u64::saturating_add);
    let unlisted = match meta.children.workers.saturating_sub(listed) {
        0 => String::new(),
        unlisted => format!(" Not listed here: {}.", text::count(unlisted)),
    };
    format!(
        "Forked workers: {}. A fork of a process that has used CUDA cannot use it, so they are sampled but not probed, \
         and NVTX ranges in them are not seen.{unlisted}",
        text::count(meta.children.workers)
    )
}

pub(crate) fn named(pids: &Pids) -> String {
    let first: Vec<_> = pids.first.iter().map(ToString::to_string).collect();
    match pids.count.saturating_sub(first.len() as u64) {
        0 => format!("PID {}", first.join(", ")),
        more => format!("PID {} and {more} more", first.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{model::Process, target::ProcessId};

    #[test]
    fn workers_without_a_row_are_counted_in_the_note() {
        let note = |workers| {
            let row = Process { worker: true, earlier_workers: 4, ..Process::default() };
            let children = Children { count: workers, workers, ..Children::default() };
            notes(&Meta { processes: [(ProcessId(4096), row)].into(), children, ..Meta::default() }).concat()
        };
        assert!(note(5).starts_with("Forked workers: 5.") && !note(5).contains("Not listed"));
        assert!(note(7).ends_with("Not listed here: 2."));
    }
}
