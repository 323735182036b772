//! A child does not inherit its parent's probes. This keeps count, so that the report can say so.

use std::collections::BTreeSet;

use super::event::{Note, Process};
use crate::target::Pid;

/// Children remembered. A shell script can start any number.
const MAX_CHILDREN: usize = 10_000;
const CHILDREN_NAMED: usize = 8;

#[derive(Default)]
pub struct Children(BTreeSet<Pid>);

impl Children {
    pub fn seen(&mut self, child: Pid) {
        if self.0.len() < MAX_CHILDREN {
            self.0.insert(child);
        }
    }

    pub fn note(&self, traced: &[&Process]) -> Option<Note> {
        let untraced = self.0.iter().filter(|child| traced.iter().all(|process| process.pid != **child));
        let pids: Vec<_> = untraced.map(Pid::to_string).collect();
        let more = if pids.len() > CHILDREN_NAMED { " and more" } else { "" };
        let named = pids.chunks(CHILDREN_NAMED).next()?.join(", ");
        Some(Note {
            text: format!(
                "Child processes are not traced (PID {named}{more}). Attach to those that use CUDA with --pid."
            ),
            // A process that never loads CUDA is a launcher, and the calls are its children's.
            missed_calls: traced.iter().any(|process| process.libraries.is_empty()),
        })
    }
}
