//! Gives workers their rows in the list of processes. A data loader may restart its workers for days, so rows are reused.
//!
//! The ids of these rows lie above those of probed processes, so workers do not count against that limit.

use gputrace_ebpf::control::MAX_PROCESSES;

use crate::target::ProcessId;

/// Until there are this many rows, every worker gets a new one.
const UNSHARED_ROWS: usize = 32;
/// A worker that would need a row past these is only counted.
const MAX_ROWS: usize = 256;

struct Row {
    /// The probed process that its workers descend from.
    ancestor: ProcessId,
    /// How many workers have had it.
    workers: u64,
    /// The value of the count of releases when this row was released, or `None` while its worker lives.
    released: Option<u64>,
}

#[derive(Default)]
pub struct WorkerRows {
    rows: Vec<Row>,
    releases: u64,
}

impl WorkerRows {
    /// Returns the row of a new worker, and how many workers have had that row before.
    pub fn take(&mut self, ancestor: ProcessId) -> Option<(ProcessId, u64)> {
        let related = self.rows.iter().enumerate().filter(|(_, row)| row.ancestor == ancestor);
        let longest_free = related.filter_map(|(index, row)| Some((row.released?, index))).min();
        let index = match longest_free {
            Some((_, index)) if self.rows.len() >= UNSHARED_ROWS => index,
            _ if self.rows.len() == MAX_ROWS => return None,
            _ => {
                self.rows.push(Row { ancestor, workers: 0, released: None });
                self.rows.len() - 1
            }
        };
        let row = &mut self.rows[index];
        (row.workers, row.released) = (row.workers + 1, None);
        Some((ProcessId(MAX_PROCESSES as u16 + index as u16), row.workers - 1))
    }

    /// Frees the row of a worker that has ended.
    pub fn release(&mut self, id: ProcessId) {
        self.releases += 1;
        self.rows[usize::from(id.0) - MAX_PROCESSES as usize].released = Some(self.releases);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;

    #[test]
    fn workers_past_the_limit_have_no_row_until_a_relative_ends() {
        let (mut rows, [ancestor, stranger]) = (WorkerRows::default(), [0, 1].map(ProcessId));
        let taken: Vec<_> = std::iter::from_fn(|| rows.take(ancestor)).take(MAX_ROWS + 1).collect();
        assert_eq!(taken.len(), MAX_ROWS);
        rows.release(taken[7].0);
        rows.release(taken[3].0);
        assert_eq!([rows.take(stranger), rows.take(ancestor)], [None, Some((taken[7].0, 1))]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn rows_are_few_and_account_for_every_worker(
            steps in prop::collection::vec((0..3u16, prop::option::of(any::<prop::sample::Index>())), 0..400)
        ) {
            let (mut rows, mut live) = (WorkerRows::default(), Vec::<(ProcessId, u16)>::new());
            let (mut history, mut most_at_once) = (BTreeMap::<ProcessId, Vec<u16>>::new(), [0; 3]);
            for (ancestor, ending) in steps {
                if let Some(ending) = ending.filter(|_| !live.is_empty()) {
                    rows.release(live.swap_remove(ending.index(live.len())).0);
                    continue;
                }
                let (id, earlier) = rows.take(ProcessId(ancestor)).unwrap();
                prop_assert!(u32::from(id.0) >= MAX_PROCESSES && live.iter().all(|(other, _)| *other != id));
                prop_assert!(earlier == 0 || history.len() >= UNSHARED_ROWS);
                let before = history.entry(id).or_default();
                prop_assert_eq!(&*before, &vec![ancestor; earlier as usize]);
                before.push(ancestor);
                live.push((id, ancestor));
                let most = &mut most_at_once[usize::from(ancestor)];
                *most = live.iter().filter(|(_, of)| *of == ancestor).count().max(*most);
            }
            prop_assert!(history.len() <= UNSHARED_ROWS + most_at_once.iter().sum::<usize>());
        }
    }
}
