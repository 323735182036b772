//! Hidden waits by line.

use std::{cmp::Reverse, sync::Arc};

use serde::Serialize;

use crate::{
    model::{Recording, merge_fields},
    probes::api::Direction,
    report::{Place, Stack, StackCache, joined, pid},
    symbols::Cut,
    target::{Pid, ProcessId},
};

/// Parts of the names of PyTorch's functions, each with what the program calls it. The first that fits counts.
const OPERATIONS: [(&str, &str); 7] = [
    ("is_nonzero", "a tensor's truth value"),
    ("_local_scalar_dense", ".item()"),
    ("tensor_to_list", ".tolist()"),
    ("masked_select", "masked_select()"),
    ("nonzero", "nonzero(), or a mask as an index"),
    ("unique", "unique()"),
    ("THPVariable_cpu", ".cpu()"),
];

#[derive(Clone, Debug, Serialize)]
pub struct HiddenWait {
    #[serde(skip)]
    pub process: ProcessId,
    pub pid: Option<Pid>,
    pub operation: &'static str,
    pub direction: Direction,
    pub count: u64,
    pub total_ns: u64,
    pub max_ns: u64,
    pub lost_ns: u64,
    pub place: Option<Arc<Place>>,
    pub stack: Option<Arc<Stack>>,
    pub stack_end: Option<Cut>,
}

fn operation(direction: Direction, stack: Option<&Stack>) -> &'static str {
    let inner = || stack.iter().flat_map(|it| it.frames.iter().take_while(|frame| !frame.is_python()));
    let has = |part: &str| inner().any(|frame| frame.function.as_ref().is_some_and(|name| name.contains(part)));
    let known = OPERATIONS.iter().find(|(part, _)| has(part)).filter(|_| stack.is_some_and(Stack::has_python));
    match direction {
        Direction::HtoD => "a blocking copy to the GPU",
        _ => known.map_or("a copy to the host", |(_, name)| name),
    }
}

/// The row with the most time comes first.
pub fn hidden_waits(recording: &Recording, stacks: &mut StackCache) -> Vec<HiddenWait> {
    let rows = recording.total.hidden_waits.iter().map(|(&(process, direction, stack), totals)| {
        let stack = stacks.of(recording, stack);
        HiddenWait {
            process,
            pid: pid(recording, process),
            operation: operation(direction, stack.as_deref()),
            direction,
            count: totals.count,
            total_ns: totals.total_ns,
            max_ns: totals.max_ns,
            lost_ns: totals.lost_ns,
            place: stack.as_ref().and_then(|it| it.place.clone()),
            stack_end: stack.as_ref().and_then(|it| it.cut),
            stack,
        }
    });
    let mut rows = joined(rows, |row| Some((row.process, row.operation, row.place.clone())), HiddenWait::add);
    rows.sort_by_key(|row| Reverse(row.total_ns));
    rows
}

impl HiddenWait {
    fn add(&mut self, other: Self) {
        merge_fields!(self, other: count, total_ns, lost_ns; ..);
        self.max_ns = self.max_ns.max(other.max_ns);
    }
}
